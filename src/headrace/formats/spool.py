"""Holding rows until all have come, and giving them back by key, in order and in bounded memory."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

KEY = "key"
_RUN_BYTES = 96 << 20


class _Run(NamedTuple):
    """Some rows, sorted by key. The rows of `keys[n]` start at `starts[n]`."""

    rows: pl.DataFrame | Path
    keys: list[int]
    starts: list[int]

    def between(self, low: int, high: int) -> pl.DataFrame | None:
        start, end = (self.starts[bisect.bisect_left(self.keys, key)] for key in (low, high))
        if start == end:
            return None
        if isinstance(self.rows, Path):
            return pl.scan_ipc(self.rows, glob=False).slice(start, end - start).collect()
        return self.rows.slice(start, end - start)


class _Stored:
    """The rows of one key, read afresh each time that they are gone through."""

    def __init__(self, runs: list[_Run], key: int) -> None:
        self.runs, self.key = runs, key

    def __iter__(self) -> Iterator[pl.DataFrame]:
        parts = (run.between(self.key, self.key + 1) for run in self.runs)
        return (part.drop(KEY) for part in parts if part is not None)


class Spool:
    """Takes batches whose column `KEY` holds small whole numbers. What memory will not hold goes to scratch files."""

    def __init__(self, scratch: Callable[[str], Path]) -> None:
        self._scratch = scratch
        self._runs: list[_Run] = []
        self._held: list[pl.DataFrame] = []
        self._bytes = 0
        self._most_rows = 0

    def add(self, batch: pl.DataFrame) -> None:
        self._held.append(batch)
        self._bytes += int(batch.estimated_size()) + 16 * batch.height * batch.width
        if self._bytes > _RUN_BYTES:
            run, path = self._sorted(), self._scratch(".arrow")
            assert isinstance(run.rows, pl.DataFrame)
            run.rows.write_ipc(path, record_batch_size=1 << 13)
            self._runs.append(run._replace(rows=path))

    def _sorted(self) -> _Run:
        rows = pl.concat(self._held).sort(KEY, maintain_order=True)
        self._held, self._bytes, self._most_rows = [], 0, max(self._most_rows, rows.height)
        lengths, keys = rows[KEY].rle().struct.unnest()
        return _Run(rows, keys.to_list(), [0, *lengths.cum_sum()])

    def groups(self) -> Iterator[tuple[int, int, Iterable[pl.DataFrame]]]:
        """Each key in rising order, with the number of its rows and their batches."""
        if self._held:
            self._runs.append(self._sorted())
        counts: dict[int, int] = {}
        for run in self._runs:
            for key, (start, end) in zip(run.keys, itertools.pairwise(run.starts), strict=True):
                counts[key] = counts.get(key, 0) + end - start
        keys: list[int] = []
        total = 0
        for key in sorted(counts):
            if keys and total + counts[key] > self._most_rows:
                yield from self._together(keys, counts)
                keys, total = [], 0
            keys.append(key)
            total += counts[key]
        yield from self._together(keys, counts)

    def _together(self, keys: list[int], counts: dict[int, int]) -> Iterator[tuple[int, int, Iterable[pl.DataFrame]]]:
        if len(keys) <= 1:
            yield from ((key, counts[key], _Stored(self._runs, key)) for key in keys)
            return
        parts = [part for run in self._runs if (part := run.between(keys[0], keys[-1] + 1)) is not None]
        rows = (pl.concat(parts).sort(KEY, maintain_order=True) if parts[1:] else parts[0]).drop(KEY)
        del parts
        start = 0
        for key in keys:
            yield key, counts[key], [rows.slice(start, counts[key])]
            start += counts[key]
