"""How many parts to cut rows into. The settings are read from Dask's configuration, under `headrace`."""

from itertools import pairwise
from typing import NamedTuple

import dask.config
from dask.utils import parse_bytes

from headrace.engine.cluster.stages import Piece, Stored
from headrace.engine.record import size_of
from headrace.formats.tables import Table

_PARTS_A_THREAD = 4  # so that a slow part does not leave the other workers idle for long
_BYTES_A_CELL = 10


class Sizing(NamedTuple):
    threads: int
    largest_part: int
    smallest_part: int
    broadcast_limit: int

    @classmethod
    def configured(cls, threads: int) -> "Sizing":
        defaults = {"largest-part": "64MiB", "smallest-part": "64KiB", "broadcast-limit": "64MiB"}
        return cls(threads, *(parse_bytes(dask.config.get(f"headrace.{key}", size)) for key, size in defaults.items()))

    def parts(self, size: int) -> int:
        wanted = min(size // max(1, self.smallest_part), self.threads * _PARTS_A_THREAD)
        count = max(1, wanted, -(-size // max(1, self.largest_part)))
        return count if count < self.threads else -(-count // self.threads) * self.threads


def size_in_memory(table: Table) -> int:
    """A rough guess at a table's bytes."""
    cells = (table.rows or table.estimated_rows or 0) * max(1, len(table.type.fields))
    return max(cells * _BYTES_A_CELL, sum(map(size_of, table.files)))


def sliced(stored: Stored, count: int) -> list[Piece]:
    """The one piece that a single worker stored, cut into at most `count`."""
    (whole,) = stored.pieces
    count = max(1, min(count, whole.rows))
    starts = [whole.rows * n // count for n in range(count + 1)]
    return [Piece(whole.path, end - start, whole.size // count, start) for start, end in pairwise(starts)]
