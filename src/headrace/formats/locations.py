"""From what a user wrote to an open table."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from headrace.files import local_path, require_file, shown
from headrace.formats import format_named, format_of, options_for
from headrace.formats.tables import Table
from headrace.plan.diagnostics import Code, error


def open_table(
    location: str, base: Path, options: Mapping[str, Any], ignored: Callable[[str], bool] = lambda _: False
) -> Table:
    """Open a location and read its header. `options` holds `format`, if given, and that format's own.

    An option that the format does not have is an error unless `ignored` says otherwise.
    """
    path = local_path(location, base)
    require_file(path)
    options = dict(options)
    format = format_named(str(options.pop("format"))) if "format" in options else format_of(path.name)
    if format is None:
        raise error(
            Code.INPUT,
            f"the name `{path.name}` does not say what format it is",
            help="add `format: 'csv'`, for instance",
        )
    if format.reader is None:
        raise error(Code.INPUT, f"the format `{format.name}` can be written but not read")
    try:
        return format.reader(path, **options_for(format.reader, options, f"the {format.name} reader", ignored))
    except OSError as refusal:
        raise error(Code.INPUT, f"`{shown(path)}` cannot be read: {refusal.strerror or refusal}") from None
