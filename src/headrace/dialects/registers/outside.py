"""The variables that come from outside a pipeline: the command line, `regi.json` and the environment."""

import os
from pathlib import Path
from typing import NamedTuple

from headrace.dialects import Request, Written
from headrace.dialects.registers.library import read_json
from headrace.files import read_source
from headrace.plan.diagnostics import Code, error
from headrace.plan.spans import Place

# Only these are taken from the environment, so that `$path` is never the system's `PATH`.
_FROM_ENVIRONMENT = {
    name.lower()
    for name in (
        "ClassLibraryPath", "Staging", "LogPath", "Root-Context", "Publish", "Archive-Path", "Publish-Interpreted",
        "Write-Reporting-Data-History", "Default-Capture-Method", "File-Path-Logic",
    )
}  # fmt: skip


class Given(NamedTuple):
    text: str
    by_caller: bool = False


def outside_variables(request: Request) -> dict[str, Given]:
    """By name in lower case. The caller's come first, then the nearest `regi.json`'s, then the environment's."""
    names = {name: name.lower().replace("_", "-") for name in os.environ}
    found = {own: Given(os.environ[name]) for name, own in names.items() if own in _FROM_ENVIRONMENT}
    for folder in reversed(Path(os.path.abspath(request.target)).parents):
        if os.path.isfile(folder / "regi.json"):
            source = read_source(folder / "regi.json")
            for name, value in read_json(source).items():
                if isinstance(value, dict | list):
                    raise error(Code.PROJECT, f"`{name}` must be text, a number, or true or false", Place(source.name))
                found[name.lower()] = Given(_as_text(value))
    for name, value in (*request.parameters.items(), *request.variables.items()):
        found[name.lower()] = Given(_as_text(value), by_caller=True)
    return found


def _as_text(value: object) -> str:
    if isinstance(value, Written):
        return value.text
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
