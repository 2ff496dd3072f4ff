"""Most columns of text or codes hold a few values. So do dear work once for each combination, and look it up."""

import threading
from collections.abc import Callable, Sequence
from functools import reduce
from math import prod

import polars as pl

_SAMPLE = 8192  # rows whose values go in the table
_FEW = 10  # comparisons that are quicker than hashing
_MOST_ENTRIES = 50_000


class Tabulated:
    """`compute` of a batch, which must work row by row and accept any combination of values.

    The first large batch decides the table. Rows with other values, or all rows if there are too many, are computed.
    """

    def __init__(self, names: Sequence[str], compute: Callable[[pl.DataFrame], pl.Series]) -> None:
        self._names, self._compute = names, compute
        self._guard = threading.Lock()
        self._decided = False
        self._table: tuple[pl.Expr, pl.Series] | None = None

    def __call__(self, columns: Sequence[pl.Series]) -> pl.Series:
        batch = pl.DataFrame(dict(zip(self._names, columns, strict=True)))
        if not self._decided and batch.height >= _SAMPLE and self._guard.acquire(blocking=False):
            self._table, self._decided = self._tabulate(batch), True
        if self._table is None:
            return self._compute(batch)
        position, results = self._table
        positions = batch.select(position).to_series()
        if not positions.has_nulls():
            return results[positions]
        if positions.null_count() > batch.height // 2:
            return self._compute(batch)
        missed = positions.is_null()
        others = self._compute(batch.filter(missed))
        return pl.concat([results, others]).gather(positions.fill_null(missed.cum_sum() + (len(results) - 1)))

    def _tabulate(self, batch: pl.DataFrame) -> tuple[pl.Expr, pl.Series] | None:
        values = [column.unique() for column in batch.gather_every(batch.height // _SAMPLE)]
        if prod(map(len, values)) > min(_MOST_ENTRIES, batch.height) or max(map(len, values)) > _SAMPLE // 4:
            return None
        position = _position(values[0])
        for distinct in values[1:]:
            position = position * len(distinct) + _position(distinct)
        frames = [distinct.to_frame() for distinct in values]
        return position, self._compute(reduce(lambda a, b: a.join(b, how="cross", maintain_order="left_right"), frames))


def _position(distinct: pl.Series) -> pl.Expr:
    """Where each row's value is among these; null if it is not."""
    column, position = pl.col(distinct.name), pl.lit(None, pl.UInt32)
    if len(distinct) > _FEW:
        return column.replace_strict(distinct, range(len(distinct)), default=None, return_dtype=pl.UInt32)
    for number, value in enumerate(distinct):
        found = column.is_null() if value is None else column == value
        position = pl.when(found).then(pl.lit(number, pl.UInt32)).otherwise(position)
    return position
