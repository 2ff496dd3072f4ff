"""Importing the heavy libraries that come with an extra."""

import importlib
from typing import Any

from headrace.plan.diagnostics import Code, error


def require(module: str, extra: str) -> Any:
    """The module, or an error that names the install command."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as missing:
        hint = f'in the Headrace folder, run `pip install ".[{extra}]"`'
        raise error(Code.MISSING_EXTRA, f"this needs `{missing.name}`, which is not installed", help=hint) from None
