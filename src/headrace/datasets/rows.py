"""Between datasets and tables. A table has a row for each combination of the coordinates."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from headrace.datasets.model import Dataset, Variable
from headrace.plan.diagnostics import Code, error, listing
from headrace.quality.checks import Array, missing

MOST_CELLS = 2_000_000_000
ROW = "row"


def table_dims(shapes: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    """The dimensions whose table holds the most of these variables; of equals, the first with the most dimensions."""
    bounds = ("_bounds", "_bnds", "_bound")
    candidates = [dims for name, dims in shapes.items() if not name.endswith(bounds)]
    return max(candidates, key=lambda dims: sum(set(own) <= set(dims) for own in shapes.values()), default=())


def column_of(values: Array, fill: Any = None) -> pl.Series:
    """A flat array as a column, with null for what is missing."""
    kind = values.dtype.kind
    if kind in "OUST":
        cells = [cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in values.tolist()]
        return pl.Series([None if cell is None or cell != cell else str(cell) for cell in cells], dtype=pl.String)
    if kind in "Mm":
        return pl.Series(
            values.astype("datetime64[ns]") if kind == "M" else values / np.timedelta64(1, "s"), nan_to_null=True
        )
    if values.dtype == np.float32:  # by its shortest text, so that 0.1 stays 0.1
        column = pl.Series(values).cast(pl.String).cast(pl.Float64)
    else:
        column = pl.Series(values.astype(values.dtype.newbyteorder("="), copy=False))
    gaps = missing(values, fill)
    return column.scatter(np.flatnonzero(gaps), None) if gaps.any() else column


def frame_of(variables: Mapping[str, Variable], sizes: Mapping[str, int]) -> pl.DataFrame:
    """Columns over these dimensions, the last varying fastest. A variable repeats along those that it lacks."""
    columns = {}
    for name, variable in variables.items():
        if set(variable.dims) == set(sizes):
            flat = variable.values.transpose([variable.dims.index(dim) for dim in sizes]).ravel()
            columns[name] = column_of(flat, variable.fill)
            continue
        places = np.arange(variable.values.size).reshape(variable.values.shape)
        places = places.transpose([variable.dims.index(dim) for dim in sizes if dim in variable.dims])
        places = places.reshape([size if dim in variable.dims else 1 for dim, size in sizes.items()])
        spread = np.broadcast_to(places, list(sizes.values())).ravel()
        columns[name] = column_of(variable.values.ravel(), variable.fill).gather(spread)
    return pl.DataFrame(columns)


def dataset_from(frame: pl.DataFrame, index: Sequence[str], described: Mapping[str, Mapping[str, Any]]) -> Dataset:
    """A dimension for each `index` column. With several, the rows are laid on their grid; with none, along `row`."""
    dims, cells = tuple(index) or (ROW,), None
    variables = {}
    if len(index) > 1:
        axes = {name: frame[name].unique().sort() for name in index}
        if empty := [name for name, axis in axes.items() if axis.has_nulls()]:
            raise error(Code.DATA, f"{listing(empty)} is null in some rows, so they have no place on the grid")
        shape = [len(axis) for axis in axes.values()]
        if math.prod(shape) > MOST_CELLS:
            raise error(Code.LIMIT, f"the grid of {listing(index)} would have more than {MOST_CELLS:,} cells")
        places = np.ravel_multi_index(
            [axis.search_sorted(frame[name]).to_numpy() for name, axis in axes.items()], shape
        )
        cells = np.full(math.prod(shape), -1)
        cells[places] = np.arange(frame.height)
        for row in np.flatnonzero(cells[places] != np.arange(frame.height))[:1]:
            keys = ", ".join(f"{name} {frame[name][int(row)]}" for name in index)
            raise error(
                Code.DATA, f"more than one row has {keys}", help="add to the `index`, or `group` the rows first"
            )
        variables = {name: _variable(axis, (name,), described) for name, axis in axes.items()}
    for column in frame:
        if column.name not in variables:
            spread = column if cells is None else column.gather(pl.Series(cells).replace(-1, None))
            variables[column.name] = variable = _variable(spread, dims, described)
            variable.data = variable.values if cells is None else variable.values.reshape(shape)
    for name, variable in variables.items():
        if "flag_masks" in getattr(variables.get(f"qc_{name}"), "attrs", ()):
            variable.attrs["ancillary_variables"] = f"qc_{name}"
    return Dataset(variables)


def _variable(column: pl.Series, dims: tuple[str, ...], described: Mapping[str, Mapping[str, Any]]) -> Variable:
    attrs = dict(described.get(column.name, {}))
    if "flag_masks" in attrs:
        column = column.cast(pl.Int32)
    if column.dtype == pl.Date:
        column = column.cast(pl.Datetime("us"))
    if column.has_nulls() and (column.dtype.is_integer() or column.dtype == pl.Boolean):
        column = column.cast(pl.Int8) if column.dtype == pl.Boolean else column
        attrs["_FillValue"] = column.lower_bound().item() + 1
        column = column.fill_null(attrs["_FillValue"])
    if column.dtype.is_float() and dims != (column.name,):
        attrs["_FillValue"] = np.nan
    numeric = column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Datetime)
    return Variable(dims, column.to_numpy() if numeric else column.cast(pl.String), attrs)
