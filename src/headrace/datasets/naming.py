"""File names from templates such as `{datastream}.{date}[.{title}].{extension}`.

A field is a text attribute of the dataset, or a part of its earliest time. Square brackets hold what is left out when
its field is not set.
"""

import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from headrace.plan.diagnostics import Code, did_you_mean, error

TIME_FIELDS = {
    "year": "%Y", "yyyy": "%Y", "month": "%m", "mm": "%m", "day": "%d", "dd": "%d", "hour": "%H", "HH": "%H",
    "minute": "%M", "MM": "%M", "second": "%S", "SS": "%S", "date": "%Y%m%d", "start_date": "%Y%m%d",
    "time": "%H%M%S", "start_time": "%H%M%S", "date_time": "%Y%m%d.%H%M%S",
}  # fmt: skip
FIELD = re.compile(r"\{(\w+)\}")


def filled(template: str, fields: Mapping[str, Any], time: datetime | None = None, default: str | None = None) -> str:
    """`default` stands for the fields that are not set, which are otherwise an error."""

    def value(name: str) -> Any:
        name = "extension" if name == "ext" else name
        return time.strftime(TIME_FIELDS[name]) if time and name in TIME_FIELDS else fields.get(name)

    def field(match: re.Match[str]) -> str:
        if (text := value(match[1])) is None and default is None:
            message = f"the name `{template}` needs `{match[1]}`, which is not set"
            raise error(Code.OUTPUT, message, help=did_you_mean(match[1], [*fields, *TIME_FIELDS]))
        return str(default if text is None else text)

    kept = re.sub(r"\[([^][]*)\]", lambda m: m[1] if all(map(value, FIELD.findall(m[1]))) else "", template)
    return FIELD.sub(field, kept)


def inside(name: str) -> PurePosixPath:
    """A path that must stay under the output folder."""
    path = PurePosixPath(name.replace("\\", "/"))
    if PureWindowsPath(name).anchor or {"..", ".headrace"} & set(path.parts) or "\0" in name:
        raise error(Code.OUTPUT, f"`{name}` is not a name inside the output folder")
    return path


def stamp_of(name: str) -> datetime | None:
    """The time in a file's name."""
    match = re.search(r"(?<!\d)(\d{4})-?(\d\d)-?(\d\d)[._T-]?(\d\d)(\d\d)(\d\d)(?!\d)", name)
    try:
        return datetime(*map(int, match.groups())) if match else None  # type: ignore[arg-type]
    except ValueError:
        return None
