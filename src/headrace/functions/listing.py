"""Listing files and sheets before a run, so that an expression can choose among them."""

import contextlib
from pathlib import Path

from headrace.files import shown
from headrace.formats.locations import Finding, files_at
from headrace.functions._declare import rule
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.checker import Checker
from headrace.plan.diagnostics import HeadraceError
from headrace.plan.typed import Typed


def _paths(c: Checker, folder: str, files: str, recursive: bool, ignore_case: bool) -> list[Path]:
    return list(files_at(folder, c.env.settings.base, Finding(files, recursive, ignore_case, True), None)[1])


@rule()
def list_files(c: Checker, folder: str, files: str = "*", recursive: bool = False, ignore_case: bool = False) -> Typed:
    """The `path` and `file` name of each file that `input` would read with these options. See its `skip-files`.

    Examples:
        list_files('nowhere')   => [] : List({path=>Text, file=>Text})
    """
    found = [{"path": shown(path), "file": path.name} for path in _paths(c, folder, files, recursive, ignore_case)]
    return x.Const(found, t.ListOf(t.Struct({"path": t.TEXT, "file": t.TEXT})))


@rule()
def list_sheets(c: Checker, folder: str, files: str = "*", recursive: bool = False, ignore_case: bool = False) -> Typed:
    """The same for each sheet of the workbooks among them, with its name as `sheet` and its `number`.

    Examples:
        length(list_sheets('nowhere'))   => 0 : Integer
    """
    from headrace.formats.excel.reader import sheet_names

    found = []
    for path in _paths(c, folder, files, recursive, ignore_case):
        with contextlib.suppress(HeadraceError, OSError):  # reading it will say what is wrong
            sheets = enumerate(sheet_names(path), 1)
            found += [{"path": shown(path), "file": path.name, "sheet": name, "number": n} for n, name in sheets]
    return x.Const(found, t.ListOf(t.Struct({"path": t.TEXT, "file": t.TEXT, "sheet": t.TEXT, "number": t.INTEGER})))
