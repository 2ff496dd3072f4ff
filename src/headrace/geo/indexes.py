"""Indexes that answer for many points without making an object of each."""

from collections.abc import Iterator

import numpy as np
import shapely

from headrace.geo.arrays import Array, Pairs, chunks, firsts, spread

_CHUNK = 1 << 20  # pairs
_ONE = 1 << 32
_MOST_EDGES = 400  # in a cell; with more, GEOS is quicker
_SIDES = ((np.minimum, -1e-4), (np.maximum, 1e-4))


class PointIndex:
    """Points in bands from south to north, and from west to east within each, for finding those in a box."""

    _STEPS = 1 << 30  # across a band

    def __init__(self, x: Array, y: Array, bounds: Array) -> None:
        self._x, self._y, self._bounds = x, y, bounds
        rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
        # Bands hold equal numbers of points, so that towns get narrow ones.
        self._edges = np.unique(np.sort(y[rows])[:: max(1, int(len(rows) ** 0.5))])
        keys = self._key(np.searchsorted(self._edges, y[rows], "right"), x[rows])
        order = np.argsort(keys)
        self._keys, self._rows = keys[order], rows[order]

    def _key(self, band: Array, x: Array) -> Array:
        west, _, east, _ = self._bounds
        step = np.clip((x - west) / (east - west or 1), 0, 1) * (self._STEPS - 1)
        return np.asarray(band * self._STEPS + step.astype(np.int64))

    def query(self, boxes: Array) -> Iterator[Pairs]:
        west, south, east, north = boxes.T
        first, last = (np.searchsorted(self._edges, y, "right") for y in (south, north))
        for some in chunks(last - first + 1, _CHUNK):
            box, rank = spread((last - first + 1)[some])
            box += some.start
            starts = np.searchsorted(self._keys, self._key(first[box] + rank, west[box]))
            counts = np.searchsorted(self._keys, self._key(first[box] + rank, east[box]), "right") - starts
            for part in chunks(counts, _CHUNK):
                run, place = spread(counts[part])
                i, j = box[part][run], self._rows[starts[part][run] + place]
                x, y = self._x[j], self._y[j]
                inside = (x >= west[i]) & (x <= east[i]) & (y >= south[i]) & (y <= north[i])
                yield i[inside], j[inside]


class InteriorIndex:
    """Which polygon holds a point, by winding numbers on a fine grid.

    Each edge adds its polygon's weight to all that lies to its left, and takes it from all to its right. A sweep along
    the rows gives the total at each cell's centre; the few edges between there and a point give the total at the point.
    A weight has a 1 in its high half and the polygon's number in its low half, so a total of one weight names it.
    """

    UNSURE = -2  # for a point in several polygons, or too near an edge for rounded arithmetic

    def __init__(self, polygons: Array, bounds: Array, cells: int) -> None:
        west, south, east, north = bounds
        self._size = size = max(
            ((east - west) * (north - south) / cells) ** 0.5, max(east - west, north - south) / 8192
        )
        self._west, self._south = west - 2.37 * size, south - 2.41 * size  # no round number falls on a cell's centre
        self._height, self._width = int((north - south) / size) + 6, int((east - west) / size) + 6
        # How near an edge counts as on it, in cells: well above what rounding can do.
        self._slack = max(np.abs(bounds).max() / size, 8192) * 1e-14
        self._totals = np.zeros(self._height * self._width, np.int64)
        vertices, keys, count = [], [], 0
        for some in chunks(shapely.get_num_coordinates(polygons), 1 << 15):
            vertices.append(self._vertices(polygons[some], some.start))
            keys += [(cell << 32) + (edge + count) for cell, edge in self._add_edges(*vertices[-1])]
            count += len(vertices[-1][0])
        np.cumsum(self._totals, out=self._totals)
        self._x, self._y, self._weights = map(np.concatenate, zip(*vertices, strict=True))
        ordered = np.concatenate(keys)
        ordered.sort()
        self._edges, ordered = ordered.astype(np.uint32), ordered >> 32
        starts = firsts(ordered)
        self._starts = np.append(starts, len(ordered))
        self._crossed = np.zeros(len(self._totals), np.int32)  # for a cell with edges, its place in `_starts`, from 1
        self._crossed[ordered[starts]] = np.arange(1, len(starts) + 1)

    def _vertices(self, polygons: Array, first: int) -> tuple[Array, Array, Array]:
        """Vertices in cells, less than a cell apart, and the weight of the edge from each; 0 at the end of a ring."""
        parts, polygon = shapely.get_parts(polygons, return_index=True)
        rings, part = shapely.get_rings(parts, return_index=True)
        outer, counts = np.diff(part, prepend=-1) > 0, shapely.get_num_coordinates(rings)
        weights = np.repeat(np.where(shapely.is_ccw(rings) == outer, 1, -1) * (_ONE + first + polygon[part]), counts)
        weights[np.cumsum(counts)[counts > 0] - 1] = 0
        points = shapely.get_coordinates(rings)
        x, y = (points[:, 0] - self._west) / self._size, (points[:, 1] - self._south) / self._size
        dx, dy = (np.diff(axis, append=0) * (weights != 0) for axis in (x, y))
        steps = (np.maximum(np.abs(dx), np.abs(dy)) * 1.01).astype(np.int64) + 1
        if steps.max(initial=1) == 1:
            return x, y, weights
        edge, rank = spread(steps)
        return x[edge] + rank * (dx / steps)[edge], y[edge] + rank * (dy / steps)[edge], weights[edge]

    def _add_edges(self, x: Array, y: Array, weights: Array) -> Iterator[Pairs]:
        """Note where edges cross the middle of a row, and give each edge with the cells that it may pass through."""
        level = (y - 0.5).astype(np.int64)
        edge = np.flatnonzero((level[:-1] != level[1:]) & (weights[:-1] != 0))
        row, rise = np.maximum(level[edge], level[edge + 1]), y[edge + 1] - y[edge]
        at = x[edge] + (row + 0.5 - y[edge]) / rise * (x[edge + 1] - x[edge])
        np.add.at(
            self._totals, row * self._width + (at + 0.5).astype(np.int64), np.where(rise < 0, 1, -1) * weights[edge]
        )
        real = weights[:-1] != 0
        (left, right), (low, high) = (
            [(side(axis[:-1], axis[1:]) + margin).astype(np.int64) for side, margin in _SIDES] for axis in (x, y)
        )
        wide, tall, cell = real & (right > left), real & (high > low), low * self._width + left
        for step, reaches in ((0, real), (1, wide), (self._width, tall), (self._width + 1, wide & tall)):
            edge = np.flatnonzero(reaches)
            yield cell[edge] + step, edge

    def at(self, x: Array, y: Array) -> Array:
        """The number of the polygon at each place, -1 for none, or `UNSURE`. The rim stands for all beyond it."""
        x = np.fmin(np.fmax((x - self._west) / self._size, 0), self._width - 1)
        y = np.fmin(np.fmax((y - self._south) / self._size, 0), self._height - 1)
        cell = y.astype(np.int64) * self._width + x.astype(np.int64)
        totals, crossed = self._totals.take(cell), self._crossed.take(cell)
        near = np.flatnonzero(crossed)
        starts = self._starts[crossed[near] - 1]
        counts = self._starts[crossed[near]] - starts
        totals[near[counts > _MOST_EDGES]] = -1
        near, starts, counts = (values[counts <= _MOST_EDGES] for values in (near, starts, counts))
        for some in chunks(counts, 1 << 15):
            self._walk(totals, near[some], x[near[some]], y[near[some]], starts[some], counts[some])
        return np.where(totals >> 32 == 1, totals - _ONE, np.where(totals == 0, -1, self.UNSURE))

    def _walk(self, totals: Array, rows: Array, x: Array, y: Array, starts: Array, counts: Array) -> None:
        """Change the totals at these rows by the edges between the cell's centre and the point."""
        point, rank = spread(counts)
        edge = self._edges.take(starts.take(point) + rank).astype(np.int64)
        east, north = np.floor(x) + 0.5, np.floor(y) + 0.5
        px, py, east, north = (values.take(point) for values in (x - east, y - north, east, north))
        ax, ay = self._x.take(edge) - east, self._y.take(edge) - north
        bx, by = self._x.take(edge + 1) - east, self._y.take(edge + 1) - north
        first, second = px * ay - py * ax, px * by - py * bx
        # Only an edge whose ends are on either side of the path's line, or on it, can matter.
        kept = np.flatnonzero((np.minimum(first, second) <= self._slack) & (np.maximum(first, second) >= -self._slack))
        point, edge, first, second = point[kept], edge[kept], first[kept], second[kept]
        from_centre = ax[kept] * by[kept] - ay[kept] * bx[kept]
        from_point = from_centre + first - second
        change = (from_point > 0).astype(np.int64) - (from_centre > 0)
        np.add.at(totals, rows[point], change * self._weights[edge])
        unsure = np.minimum.reduce(np.abs([first, second, from_centre, from_point])) <= self._slack
        totals[rows[point[unsure]]] = -1
