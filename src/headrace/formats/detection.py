"""Finding the Text columns that hold only numbers, for `type-detection`."""

from collections.abc import Collection

import polars as pl

from headrace.formats.decimals import pointed
from headrace.formats.tables import Table
from headrace.plan import types as t


def numeric_columns(table: Table, names: Collection[str]) -> dict[str, bool]:
    """Of `names`, the columns of numbers, and whether each has empty cells. This reads the whole table."""
    texts = [(str(n), name) for n, (name, type) in enumerate(table.type.fields.items()) if type.base == t.TEXT]
    columns = {name: pl.col(column).str.strip_chars() for column, name in texts if name in names}
    if table.decimal != ".":
        columns = {name: pointed(cell) for name, cell in columns.items()}
    counts = [
        count.alias(f"{n} {what}")
        for n, cell in enumerate(columns.values())
        for what, count in [
            ("numbers", cell.cast(pl.Float64, strict=False).is_finite().sum()),
            ("filled", (cell != "").sum()),
        ]
    ]
    try:
        rows, *found = table.scan(None).select(pl.len(), *counts).collect(engine="streaming").row(0)
    except pl.exceptions.PolarsError as failure:
        if table.recover(failure):
            return numeric_columns(table, names)
        raise
    pairs = zip(columns, found[::2], found[1::2], strict=True)
    return {name: filled < rows for name, numbers, filled in pairs if numbers == filled > 0}
