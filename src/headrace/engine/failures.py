"""Turning whatever stopped a run into a clear error."""

import errno
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from headrace.formats.tables import Table
from headrace.frames.context import RowFault
from headrace.plan.diagnostics import Code, HeadraceError, error

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class TryAgain(Exception):
    """The run must start again: an input has switched to a more tolerant reader, or an assumption was false."""


def explained(failure: BaseException, tables: Iterable[Table], output: Path) -> BaseException:
    """What to raise for `failure`. One that is a fault of Headrace's own is given back as it is."""
    try:
        if isinstance(failure, RowFault):
            return failure.located()
        if not isinstance(failure, pl.exceptions.PolarsError | pl.exceptions.PanicException | OSError):
            return failure
        if getattr(failure, "errno", None) in _FULL or any(f"(os error {code})" in str(failure) for code in _FULL):
            hint = "free some space or choose another `--output`; no result was changed"
            return error(Code.OUTPUT, f"there is no room left to write in `{output}`", help=hint)
        if [table for table in tables if isinstance(failure, Exception) and table.recover(failure)]:
            return TryAgain()
    except HeadraceError as cause:
        return cause
    if isinstance(failure, OSError):
        return error(Code.OUTPUT, f"`{failure.filename or output}`: {failure.strerror or failure}")
    return error(Code.DATA, "the run stopped", causes=[str(failure).partition("\n\n")[0]])
