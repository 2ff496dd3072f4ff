"""Writing rows with geometry as a raster."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import shapely

from headrace.geo import crs as systems
from headrace.geo.arrays import Array, Pairs, extent, joined
from headrace.geo.gdal import binding
from headrace.geo.grids import Grid
from headrace.geo.metric import one_metre
from headrace.geo.shapes import Shapes
from headrace.plan.diagnostics import Code, error

MOST_CELLS = 1 << 34
_BLOCK = 512


def box_of(bounds: Any) -> list[float] | None:
    """West, south, east and north, from those numbers or from a constant geometry."""
    if isinstance(bounds, dict) and bounds.get("wkb"):
        bounds = list(shapely.from_wkb(bounds["wkb"]).bounds)
    numbers = isinstance(bounds, list) and len(bounds) == 4 and all(type(n) in (int, float) for n in bounds)
    if bounds is not None and not (numbers and bounds[0] < bounds[2] and bounds[1] < bounds[3]):
        raise error(Code.ARGUMENT, "`bounds` must be a polygon, or `[west, south, east, north]`")
    return bounds  # type: ignore[no-any-return]


def burn(
    rows: Iterable[pl.DataFrame],
    path: Path,
    crs: str | None,
    box: list[float] | None,
    metres: float,
    statistic: str,
    names: list[str],
) -> int:
    """Write a GeoTIFF from a geometry column, `0`, and one for each band. Gives how many rows filled no cell."""
    grid = _grid(rows, crs, box, metres)
    assert grid.size
    width, height = grid.size
    parts, total, used = [], 0, 0
    for batch in rows:
        i, cell = _cells(Shapes.of(batch["0"], crs), grid)
        parts.append(batch.drop("0")[i].with_columns(cell=pl.Series(cell)))
        total, used = total + batch.height, used + len(np.unique(i))
    if total and not used:
        raise error(Code.OUTPUT, f"none of {total:,} rows is inside `bounds`", help="it must be in the rows' CRS")
    values, number = pl.exclude("cell", "block"), pl.col("cell")
    block = (number // width // _BLOCK * width + number % width // _BLOCK).alias("block")
    reduced = pl.when(values.count() > 0).then(getattr(values, statistic)())
    cells = pl.concat(parts).group_by("cell").agg(reduced).with_columns(block) if parts else None
    rasterio = binding("rasterio")
    layout = {"tiled": True, "blockxsize": _BLOCK, "blockysize": _BLOCK, "compress": "deflate", "bigtiff": "if_safer"}
    placed = {"crs": crs, "transform": rasterio.Affine(*grid[:6]), "nodata": np.nan, "dtype": "float64"}
    with rasterio.open(path, "w", "GTiff", width, height, len(names), **placed, **layout) as file:
        file.descriptions = names
        for _, part in cells.sort("block").group_by("block", maintain_order=True) if cells is not None else ():
            row, column = np.divmod(part["cell"].to_numpy(), width)
            top, left = row[0] // _BLOCK * _BLOCK, column[0] // _BLOCK * _BLOCK
            tile = np.full((len(names), min(_BLOCK, height - top), min(_BLOCK, width - left)), np.nan)
            tile[:, row - top, column - left] = part.select(values).to_numpy().T
            file.write(tile, window=((top, top + tile.shape[1]), (left, left + tile.shape[2])))
    return total - used


def _grid(rows: Iterable[pl.DataFrame], crs: str | None, box: list[float] | None, metres: float) -> Grid:
    whole, thin = np.array(box or [np.nan] * 4, float), False
    for batch in rows if box is None else ():
        shapes = Shapes.of(batch["0"], crs)
        whole, thin = extent(np.vstack([shapes.bounds, whole])), thin or bool(np.isin(shapes.dimensions, (0, 1)).any())
    if np.isnan(whole).any():
        raise error(Code.OUTPUT, "there is no geometry to give the GeoTIFF its extent", help="give `bounds`")
    west, south, east, north = whole
    step = np.array([metres, metres], float)
    if crs and not systems.is_metric(crs):
        step = one_metre(crs, (west + east) / 2, (south + north) / 2) * metres
    spans = np.array([east - west, north - south]) / step
    size = np.floor(spans) + 1 if thin else np.maximum(np.ceil(spans - 1e-6), 1)  # a point on the far edge needs a cell
    if size.prod() > MOST_CELLS or size.max() >= 2**31:
        message = (
            f"the GeoTIFF would be {size[0]:,.0f} by {size[1]:,.0f} cells, over the limit of {MOST_CELLS:,} in all"
        )
        raise error(Code.LIMIT, message, help="`grid-resolution` is in metres")
    return Grid(step[0], 0, west, 0, -step[1], north, (int(size[0]), int(size[1])))


def _cells(shapes: Shapes, grid: Grid) -> Pairs:
    """Pairs of a shape and a cell that it fills."""
    assert grid.size
    pairs: list[tuple[Array, Array]] = []
    for dimension in () if shapes.xy else (0, 1, 2):
        rows = np.flatnonzero(shapes.dimensions == dimension)
        own = shapes.take(rows).parsed()
        shapely.prepare(own.objects)
        for owner, column, row in grid.cells(grid.narrowed(grid.windows(own.bounds), own)):
            if dimension == 2:
                kept = shapely.intersects_xy(own.objects[owner], *grid.place(column + 0.5, row + 0.5))
            else:
                kept = grid.cut(own.take(owner), column, row)[0]
            pairs.append((rows[owner[kept]], row[kept] * grid.size[0] + column[kept]))
    column, row = np.floor(grid.position(*shapes.centres))
    small = (column >= 0) & (column < grid.size[0]) & (row >= 0) & (row < grid.size[1])
    small[joined(pairs)[0]] = False
    return joined([*pairs, (np.flatnonzero(small), (row[small] * grid.size[0] + column[small]).astype(np.int64))])
