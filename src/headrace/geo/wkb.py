"""Geometry columns, and what can be read from WKB without making an object of each shape.

A column is a struct of `x`, `y` and `wkb`. A point has no `wkb`. Any other shape has a digest of it in `x` and `y`, so
that rows can be grouped by a detailed shape without reading it.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace.extras import require
from headrace.geo.arrays import Array, cached

_POINT = b"\x01\x01\0\0\0"
_ONE_RING = b"\x01\x03\0\0\0\x01\0\0\0"
_ONE_PART = b"\x01\x06\0\0\0\x01\0\0\0" + _ONE_RING
_MOST_BYTES = 1024  # past this, a ring is seldom star-shaped, and Shapely's cost for each object no longer matters
_LARGEST_RECALLED = 1 << 17  # rows
_RECENT: "deque[tuple[Array, Rings]]" = deque(maxlen=4)


def _column(x: pl.Series, y: pl.Series, wkb: pl.Series) -> pl.Series:
    packed = pl.DataFrame({"x": x, "y": y, "wkb": wkb}).to_struct()
    return packed.zip_with(x.is_not_null(), packed.clear(len(x))) if x.null_count() else packed


def column_of_points(x: Array, y: Array) -> pl.Series:
    return _column(pl.Series(x, nan_to_null=True), pl.Series(y), pl.Series(dtype=pl.Binary).clear(len(x)))


def column_of_wkb(wkb: pl.Series) -> pl.Series:
    points = ((wkb.bin.size() == 21) & wkb.bin.starts_with(_POINT)).fill_null(True)
    coordinates = []
    for offset in (5, 13):
        number = wkb.bin.slice(offset, 8).bin.reinterpret(dtype=pl.Float64)
        coordinates.append(
            number if points.all() else number.zip_with(points, (wkb.hash(offset) // 2048).cast(pl.Float64))
        )
    return _column(coordinates[0], coordinates[1], wkb.clear(len(wkb)).zip_with(points, wkb))


def wkb_of_column(column: pl.Series) -> pl.Series:
    x, y, wkb = column.struct.unnest()
    if wkb.null_count() == column.null_count():
        return wkb
    points = _encoded(_POINT, np.stack([x.to_numpy(), y.to_numpy()], axis=1))
    return points.zip_with(wkb.is_null() & column.is_not_null(), wkb)


def column_of_rings(x: Array, y: Array) -> pl.Series:
    """Polygons from a row of closed coordinates each."""
    head = _ONE_RING + x.shape[1].to_bytes(4, "little")
    return column_of_wkb(_encoded(head, np.stack([x, y], axis=2).reshape(len(x), 2 * x.shape[1])))


def _encoded(head: bytes, numbers: Array) -> pl.Series:
    pa = require("pyarrow", "geo")
    records = np.empty(len(numbers), [("head", f"V{len(head)}"), ("numbers", "<f8", numbers.shape[1:])])
    records["head"], records["numbers"] = head, numbers
    buffers = [None, pa.py_buffer(records.view(np.uint8))]
    return pl.Series(pa.Array.from_buffers(pa.binary(records.itemsize), len(records), buffers))


@dataclass(frozen=True)
class Rings:
    """Small polygons of one ring, such as most buildings: their rows, and each ring's run of `x` and `y`."""

    rows: Array
    starts: Array
    counts: Array
    x: Array
    y: Array

    @classmethod
    def recalled(cls, wkb: pl.Series, digests: Array) -> "Rings":
        """`among`, done once for a batch that is validated and then sampled several times."""
        for known, rings in list(_RECENT):
            if np.array_equal(known, digests, equal_nan=True):
                return rings
        rings = cls.among(wkb)
        if len(wkb) <= _LARGEST_RECALLED:
            _RECENT.append((digests, rings))
        return rings

    @classmethod
    def among(cls, wkb: pl.Series) -> "Rings":
        value = pl.col("wkb")
        header = pl.when(value.bin.starts_with(_ONE_RING)).then(13).when(value.bin.starts_with(_ONE_PART)).then(22)
        count = value.bin.slice(header - 4, 4).bin.reinterpret(dtype=pl.UInt32).cast(pl.Int64)
        sound = (value.bin.size() == header + 16 * count) & (count >= 4) & (value.bin.size() <= _MOST_BYTES)
        found = wkb.to_frame("wkb").with_row_index().filter(sound).select("index", count, body=value.bin.slice(header))
        counts = found["wkb"].to_numpy()
        numbers = np.empty(0)
        if len(counts):
            require("pyarrow", "geo")
            body = found["body"].rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
            numbers = np.frombuffer(body.buffers()[2], "<f8", 2 * counts.sum())
        return cls(found["index"].to_numpy(), np.cumsum(counts) - counts, counts, *numbers.reshape(-1, 2).T.copy())

    @cached
    def bounds(self) -> Array:
        sides = [side.reduceat(axis, self.starts) for side in (np.minimum, np.maximum) for axis in (self.x, self.y)]
        return np.stack(sides, axis=1)

    def _around(self, x: Array, y: Array) -> tuple[Array, Array, Array]:
        """The vertices from a place for each ring, and twice the area that each edge sweeps about that place."""
        dx, dy = self.x - np.repeat(x, self.counts), self.y - np.repeat(y, self.counts)
        swept = np.zeros(len(dx))
        np.subtract(dx[:-1] * dy[1:], dx[1:] * dy[:-1], out=swept[:-1])
        swept[self.starts + self.counts - 1] = 0
        return dx, dy, swept

    @cached
    def centroids(self) -> tuple[Array, Array]:
        """NaN for a ring with no area."""
        x, y = self.x[self.starts], self.y[self.starts]
        dx, dy, swept = self._around(x, y)
        weight = 3 * np.add.reduceat(swept, self.starts)
        weight[weight == 0] = np.nan
        moments = [np.add.reduceat((d[:-1] + d[1:]) * swept[:-1], self.starts) / weight for d in (dx, dy)]
        return x + moments[0], y + moments[1]

    def surely_valid(self) -> Array:
        """Which rings are closed, and go once round their centroid without turning back. Those cannot cross."""
        _, dy, swept = self._around(*self.centroids)
        ends = self.starts + self.counts - 1
        above = dy > 0
        crossings = np.append(above[:-1] != above[1:], False)
        crossings[ends] = False
        turns = np.add.reduceat(np.sign(swept), self.starts)
        closed = (self.x[self.starts] == self.x[ends]) & (self.y[self.starts] == self.y[ends])
        once = np.add.reduceat(crossings, self.starts, dtype=np.int32) == 2
        valid: Array = closed & once & (np.abs(turns) == self.counts - 1)
        return valid
