"""Indexes that answer for many points without making an object of each."""

from collections.abc import Callable, Iterator

import numpy as np
import shapely

from headrace.geo.arrays import Array, Pairs, chunks, spread

_CHUNK = 1 << 20  # pairs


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
    """Which polygons hold a point, for the points that are not near an edge.

    A fine grid is laid over the polygons, and the cells that an edge passes through are marked. Along a row, a run of
    unmarked cells lies wholly inside or wholly outside each polygon, so one exact test answers for the run.
    """

    def __init__(self, polygons: Array, bounds: Array, exact: Callable[[Array, Array], Pairs]) -> None:
        west, south, east, north = bounds
        cells = min(max(len(polygons) * 2048, 1 << 18), 1 << 22)
        self._size = size = max(
            ((east - west) * (north - south) / cells) ** 0.5, max(east - west, north - south) / 8192
        )
        self._west, self._south = west - 2.37 * size, south - 2.37 * size  # no round number falls on a cell's edge
        self._shape = int((north - south) / size) + 6, int((east - west) / size) + 6
        edges = self._edges(polygons)
        starts = ~edges
        starts[:, 1:] &= edges[:, :-1]
        row, column = np.nonzero(starts)
        self._run = np.cumsum(starts, dtype=np.int32)
        self._run[edges.ravel()] = 0  # runs count from 1
        runs, self._polygons = exact(self._west + (column + 0.5) * size, self._south + (row + 0.5) * size)
        self._counts = np.bincount(runs + 1, minlength=len(row) + 1)
        self._starts = np.cumsum(self._counts) - self._counts
        self._first = np.where(self._counts > 0, np.append(self._polygons, -1)[self._starts], -1)

    def _edges(self, polygons: Array) -> Array:
        marked = np.zeros(self._shape, bool)
        flat, width = marked.ravel(), self._shape[1]
        for some in chunks(shapely.get_num_coordinates(polygons), 1 << 16):
            rings = shapely.get_rings(shapely.get_parts(polygons[some]))
            points = shapely.get_coordinates(rings)
            x, y = (points[:, 0] - self._west) / self._size, (points[:, 1] - self._south) / self._size
            dx, dy = np.diff(x, append=0), np.diff(y, append=0)
            last = np.cumsum(shapely.get_num_coordinates(rings)) - 1
            dx[last] = dy[last] = 0
            steps = (np.maximum(np.abs(dx), np.abs(dy)) * 1.01).astype(np.int64) + 1
            if steps.max(initial=1) > 1:  # cut the edges until none is as long as a cell
                edge, rank = spread(steps)
                dx, dy = (dx / steps)[edge], (dy / steps)[edge]
                x, y = x[edge] + rank * dx, y[edge] + rank * dy
            columns, rows = (
                [(at + np.minimum(d, 0) - 1e-4).astype(np.int32), (at + np.maximum(d, 0) + 1e-4).astype(np.int32)]
                for at, d in ((x, dx), (y, dy))
            )
            for row in rows:
                flat[row * width + columns[0]] = flat[row * width + columns[1]] = True
        return marked

    def runs(self, x: Array, y: Array) -> Array:
        """Each point's run, or 0 for a point near an edge. The rim of the grid stands for all that is beyond it."""
        height, width = self._shape
        column = np.fmin(np.fmax((x - self._west) / self._size, 0), width - 1).astype(np.int32)
        row = np.fmin(np.fmax((y - self._south) / self._size, 0), height - 1).astype(np.int32)
        return np.asarray(self._run.take(row * width + column))

    def first(self, runs: Array) -> Array:
        return self._first.take(runs)

    def pairs(self, runs: Array) -> Pairs:
        i, rank = spread(self._counts.take(runs))
        return i, self._polygons[self._starts[runs[i]] + rank]
