"""The classes that other tools' scripts import. They only delegate to `headrace.api`."""
