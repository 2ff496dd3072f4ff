"""What steps have learned about columns, such as their units, for the formats that can keep it."""

from typing import Any

import polars as pl

from headrace.frames.context import Context


def description(context: Context, column: pl.Expr) -> dict[str, Any]:
    """A column's attributes, which may be added to. They follow it until a step computes a new column from it."""
    known: dict[str, dict[str, Any]] = context.shared("descriptions", dict)
    return known.setdefault(column.meta.output_name(), {}) if column.meta.is_column() else {}
