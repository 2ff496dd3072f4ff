"""Reading a finished output back as a frame."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from headrace.formats.locations import open_table

_PARSERS = {
    "Integer": lambda text: text.cast(pl.Int64),
    "Floating": lambda text: text.cast(pl.Float64),
    "Bool": lambda text: text == "true",
    "Date": lambda text: text.str.to_date("%Y-%m-%d"),
    "Timestamp": lambda text: text.str.to_datetime(),
}


def read_output(path: Path, format: str, options: Mapping[str, Any], columns: Mapping[str, str]) -> pl.DataFrame:
    """The rows of a file that a run wrote. `columns` gives the types that a text format does not keep."""
    table = open_table(path.name, path.parent, {"format": format, **options})
    types = columns if table.untyped else {}
    cells = [typed_cell(pl.col(str(n)), types.get(name, "")).alias(name) for n, name in enumerate(table.type.fields)]
    return table.scan(None).select(cells).collect()


def typed_cell(cell: pl.Expr, type: str) -> pl.Expr:
    """Text that a run wrote, as the type that its record names."""
    if type.startswith("Nullable("):
        cell, type = pl.when(cell != "").then(cell), type.removeprefix("Nullable(")
    parse = _PARSERS.get(type.partition("(")[0].rstrip(")"))
    return parse(cell) if parse else cell
