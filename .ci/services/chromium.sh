debian chromium  # for the report
