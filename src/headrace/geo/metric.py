"""Measuring, buffering and cutting in metres, whatever the CRS."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import shapely

from headrace.geo import crs as systems
from headrace.geo.arrays import Array, firsts, spread
from headrace.geo.grids import Grid, cut_by_grid
from headrace.geo.operations import alongside
from headrace.geo.shapes import Pieces, ShapeFault, Shapes, concatenated
from headrace.plan.spatial import LONLAT

_WIDEST_FOR_UTM = 6.0  # degrees
_FARTHEST_FOR_UTM = 100_000.0  # metres
MOST_PIECES = 50_000_000  # from one batch


def _in_metres(shapes: Shapes) -> Iterator[tuple[Array, Shapes]]:
    for frame, rows in shapes.on_earth().metric_frames():
        yield rows, (shapes if len(rows) == len(shapes) else shapes.take(rows)).to(frame)


def measure(shapes: Shapes, what: str) -> Array:
    """The `length` or `area` of each shape, or its `size`: whichever of the two suits it."""
    sizes = np.zeros(len(shapes))
    if shapes.xy:
        return sizes
    by_area = shapes.dimensions == 2 if what == "size" else np.full(len(shapes), what == "area")
    for rows, flat in _in_metres(shapes):
        sizes[rows] = np.where(by_area[rows], shapely.area(flat.raw), shapely.length(flat.raw))
    if shapes.crs and not systems.is_metric(shapes.crs):
        west, _, east, _ = shapes.bounds_in(LONLAT).T
        wide = np.flatnonzero(east - west > _WIDEST_FOR_UTM)
        globe = systems.globe()
        drawn = shapely.orient_polygons(shapes.take(wide).to(LONLAT).objects)
        for row, shape in zip(wide, shapely.segmentize(drawn, 0.1), strict=True):
            closed = by_area[row] and shapely.get_dimensions(shape) == 2
            area = abs(globe.geometry_area_perimeter(shape)[0]) if closed else 0.0
            outline = shape.boundary if shapely.get_dimensions(shape) == 2 else shape
            sizes[row] = area if by_area[row] else globe.geometry_length(outline)
    return sizes


def distance(a: Shapes, b: Shapes) -> pl.Series:
    """The least distance between each pair. Far apart, it is measured along the globe."""
    b = b.on_earth()
    metres = np.full(len(a), np.nan)
    for rows, flat in _in_metres(a):
        metres[rows] = flat_distance(flat, b.take(rows).to(flat.crs))
    if a.crs and not systems.is_metric(a.crs) and len(far := np.flatnonzero(~(metres < _FARTHEST_FOR_UTM))):
        first = a.take(far).to(LONLAT)
        second = alongside(first, b.take(far).to(LONLAT))
        if first.xy and second.xy:
            ends = np.stack([*first.xy, *second.xy])
        else:
            lines = shapely.shortest_line(first.objects, second.objects)
            ends = np.concatenate([shapely.bounds(shapely.get_point(lines, end)).T[:2] for end in (0, 1)])
        metres[far] = systems.globe().inv(*ends.tolist())[2]
    return pl.Series(metres, nan_to_null=True)


def flat_distance(a: Shapes, b: Shapes) -> Array:
    if a.xy and b.xy:
        return np.asarray(np.hypot(a.xy[0] - b.xy[0], a.xy[1] - b.xy[1]))
    return np.asarray(shapely.distance(a.objects, b.objects))


def buffer(shapes: Shapes, metres: pl.Series, cap: str, vertex: str) -> Shapes:
    objects = np.full(len(shapes), None)
    for rows, flat in _in_metres(shapes):
        grown = shapely.buffer(flat.raw, metres.to_numpy()[rows], cap_style=cap, join_style=vertex)
        objects[rows] = Shapes(flat.crs, grown).to(shapes.crs).raw
    return Shapes(shapes.crs, objects)


def without_overlaps(shapes: Shapes) -> Shapes:
    """Each shape less the ground that an earlier one covers."""
    objects = shapes.objects
    later, earlier = shapely.STRtree(objects).query(objects, predicate="intersects")
    later, earlier = later[earlier < later], earlier[earlier < later]
    result = objects.copy()
    starts = firsts(later)
    _, turns = spread(np.diff(starts, append=len(later)))
    for turn in range(turns.max(initial=-1) + 1):
        rows = later[turns == turn]
        result[rows] = shapely.difference(result[rows], objects[earlier[turns == turn]])
    return Shapes(shapes.crs, result)


def positive(metres: pl.Series) -> Array:
    sizes = metres.to_numpy()
    if len(rows := np.flatnonzero(~(sizes > 0) & metres.is_not_null().to_numpy())):
        raise ShapeFault(rows, lambda row: f"the size of a piece must be above 0 metres, not {sizes[row]}")
    return sizes


def refuse_too_many(counts: Array) -> None:
    if np.nansum(counts) > MOST_PIECES:
        message = f"cutting this finely would give over {MOST_PIECES:,} pieces at once"
        raise ShapeFault(np.nanargmax(counts, keepdims=True), lambda _: message, "the size is in metres")


def segment(shapes: Shapes, metres: pl.Series) -> Pieces:
    """Lines in lengths of `metres` and what is left over; polygons in squares from their south-west corner."""
    sizes = positive(metres)
    owners, parts = [np.flatnonzero((shapes.dimensions == 0) & ~np.isnan(shapes.bounds[:, 0]))], []
    parts.append(shapes.take(owners[0]))
    for rows, flat in _in_metres(shapes) if not shapes.xy else ():
        counts = np.zeros(len(shapes))
        counts[rows] = shapely.length(flat.raw) / sizes[rows] + shapely.area(flat.raw) / sizes[rows] ** 2
        refuse_too_many(counts)
        lines = np.flatnonzero(flat.dimensions == 1)
        cut, pieces = _cut_lines(flat.raw[lines], sizes[rows[lines]])
        owners.append(rows[lines[cut]])
        parts.append(Shapes(flat.crs, pieces).to(shapes.crs))
        for size in np.unique(sizes[rows[flat.dimensions == 2]]):
            areas = np.flatnonzero((flat.dimensions == 2) & (sizes[rows] == size))
            west, south = np.floor(flat.bounds[areas, :2].T * 1024) / 1024  # so that shifting rounds nothing
            cut, squares = cut_by_grid(flat.take(areas).shifted(-west, -south), Grid.square(0, 0, size, size))
            owners.append(rows[areas[cut]])
            parts.append(squares.shifted(west[cut], south[cut]).to(shapes.crs))
    return in_row_order(owners, parts, shapes.crs)


def segment_on_grid(shapes: Shapes, metres: pl.Series, crs: str | None, box: Array) -> Pieces:
    """Shapes cut by squares that line up with the north-west corner of `box`, in its CRS."""
    sizes, own = positive(metres), shapes.on_earth().to(crs)
    owners, parts = [], []
    for size in np.unique(sizes[sizes > 0]):
        rows = np.flatnonzero(sizes == size)
        east = north = size
        if crs and not systems.is_metric(crs):
            east, north = one_metre(crs, (box[0] + box[2]) / 2, (box[1] + box[3]) / 2) * size
        chosen, counts = own.take(rows), np.zeros(len(shapes))
        if not chosen.xy:
            counts[rows] = shapely.length(chosen.objects) / north + shapely.area(chosen.objects) / (east * north)
        refuse_too_many(counts)
        cut, pieces = cut_by_grid(chosen, Grid.square(box[0], box[3], east, -north))
        owners.append(rows[cut])
        parts.append(pieces.to(shapes.crs))
    return in_row_order(owners, parts, shapes.crs)


def one_metre(crs: str, x: float, y: float) -> Array:
    """A metre east and a metre north of a place, in the units of its CRS."""
    step = 1e-4 if systems.is_geographic(crs) else 1.0
    lon, lat = systems.transform(np.array([x, x + step, x]), np.array([y, y, y + step]), crs, LONLAT)
    return np.asarray(step / systems.globe().inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])[2])


def in_row_order(owners: list[Array], parts: list[Shapes], crs: str | None) -> Pieces:
    rows = np.concatenate([np.empty(0, np.int64), *owners])
    order = np.argsort(rows, kind="stable")
    return Pieces(rows[order], concatenated(parts, crs).take(order))


def _cut_lines(lines: Array, sizes: Array) -> tuple[Array, Array]:
    """The pieces of lines, and which line each came from."""
    parts, owners = shapely.get_parts(lines, return_index=True)
    kept = ~shapely.is_empty(parts)
    parts, owners = parts[kept], owners[kept]
    if not len(parts):
        return owners, parts
    points, part_of = shapely.get_coordinates(parts, return_index=True)
    # The parts are laid end to end with a gap between, so that one search and one interpolation serve them all.
    steps = np.where(np.diff(part_of) == 0, np.hypot(*np.diff(points, axis=0).T), 1.0)
    along = np.concatenate([[0], np.cumsum(steps)])
    first = firsts(part_of)
    begins, ends, size = along[first], along[np.append(first[1:], len(along)) - 1], sizes[owners]
    counts = np.maximum(np.ceil((ends - begins) / size - 1e-7), 1).astype(np.int64)
    part, rank = spread(counts)
    start = begins[part] + rank * size[part]
    stop = np.where(rank + 1 == counts[part], ends[part], begins[part] + (rank + 1) * size[part])
    inner = np.searchsorted(along, start, "right")
    vertices = np.maximum(np.searchsorted(along, stop, "left") - inner, 0) + 2
    piece, place = spread(vertices)
    at = np.where(place == 0, start[piece], along[np.minimum(inner[piece] + place - 1, len(along) - 1)])
    at = np.where(place + 1 == vertices[piece], stop[piece], at)
    x, y = (np.interp(at, along, axis) for axis in points.T)
    return owners[part], shapely.linestrings(x, y, indices=piece)
