"""Looking at finished results: the HTML report, and comparing two sets of results."""
