"""Calling users' Python on whole datasets, and saying where it failed."""

import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headrace.files import shown
from headrace.plan.diagnostics import Code, HeadraceError, did_you_mean, error
from headrace.plan.spans import Place

_NOT_THEIRS = (str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<")


def is_users(file: str) -> bool:
    return not file.startswith(_NOT_THEIRS) and "-packages" not in file


@contextmanager
def reported(what: str, origin: str | None = None) -> Iterator[None]:
    """Turn what users' code raises into an error at the deepest line of their own."""
    try:
        yield
    except (HeadraceError, MemoryError):
        raise
    except (Exception, SystemExit) as failure:
        own = [(f.filename, f.lineno) for f in traceback.extract_tb(failure.__traceback__) if is_users(f.filename)]
        if isinstance(failure, SyntaxError) and failure.filename:
            own.append((failure.filename, failure.lineno))
        at = Place(shown(Path(own[-1][0])), own[-1][1]) if own else None
        message = f"`{what}` raised {type(failure).__name__}: {str(failure).strip()}".removesuffix(": ")
        raise error(Code.USER_CODE, message, at, causes=[f"it was working on {origin}"] if origin else []) from failure


def require_dataset(value: Any, what: str) -> Any:
    if not hasattr(value, "data_vars"):
        hint = "end it with `return dataset`" if value is None else None
        raise error(Code.USER_CODE, f"`{what}` gave {type(value).__name__}, not an xarray Dataset", help=hint)
    return value


def call_hook(function: Callable[..., Any] | tuple[Path, str], dataset: Any, origin: str) -> Any:
    """Call a function, or the one of a name in a file. If it gives nothing, it changed the dataset in place."""
    name = function[1] if isinstance(function, tuple) else getattr(function, "__name__", "the hook")
    with reported(name, origin):
        if isinstance(function, tuple):
            defined = runpy.run_path(str(function[0]))
            if not callable(defined.get(name)):
                message = f"there is no function `{name}` here"
                raise error(Code.USER_CODE, message, Place(shown(function[0])), help=did_you_mean(name, defined))
            function = defined[name]
        result = function(dataset)  # type: ignore[operator]
    return dataset if result is None else require_dataset(result, name)
