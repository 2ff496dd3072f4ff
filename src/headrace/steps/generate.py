from collections.abc import Iterator, Sequence
from itertools import pairwise

import polars as pl

from headrace.formats.tables import ORDINAL, ORDINAL_TYPE, BatchTable, Spread, Table
from headrace.frames.builder import Builder
from headrace.frames.rows import Rows, Tally
from headrace.frames.services import Services
from headrace.frames.values import Record
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.declarations import Step
from headrace.plan.diagnostics import Code, error
from headrace.steps import step
from headrace.steps.input import identify

MAX_ROWS = 10**12
_BATCH = 100_000


@step("generate")
class Generate(Step):
    """Start a chain with rows that are made from nothing. Each holds its number, counted from 1.

    Give them attributes with `select` and functions such as `random_choice` and `random_id`.

    Parameters:
        count: How many rows.
        name: The name of the number.

    Examples:
        generate(3) -> select({n, square: n * n})
        => n,square | 1,1 | 2,4 | 3,9
    """

    ports = ()

    def __init__(self, c: StepChecker, count: int, name: str = "n") -> None:
        if not 0 <= count <= MAX_ROWS:
            raise error(Code.ARGUMENT, f"`count` must be from 0 to {MAX_ROWS:,}, not {count:,}")
        self.count, self.name = count, name
        self.output = t.Struct({name: t.INTEGER})

    def table(self) -> Table:
        return _Positions(self.count)

    def lower(self, run: Services) -> Rows:
        assert self.output is not None
        count = self.count if run.limit is None else min(self.count, run.limit)
        b, position = Builder(run.context), run.context.new_name()
        identify(run, b, position)
        part = run.part_of(_Positions(count))
        frame = part.scan(run).rename({ORDINAL: position})
        return b.finish(frame, Record({self.name: pl.col(position) + 1}), self.output)._replace(tally=Tally(part.rows))


class _Positions(BatchTable):
    type = t.Struct({})
    splits_by = "by ranges of rows"

    def __init__(self, end: int, start: int = 0) -> None:
        self.start, self.end, self.rows = start, end, end - start

    def cut(self, count: int, spread: Spread) -> Sequence[Table]:
        return [_Positions(b, a) for a, b in pairwise(sorted({self.end * n // count for n in range(count + 1)}))]

    def batches(self, run: Services | None) -> Iterator[pl.DataFrame]:
        for start in range(self.start, self.end, _BATCH):
            if run:
                run.context.stop_if_failed()
            yield pl.int_range(start, min(start + _BATCH, self.end), dtype=ORDINAL_TYPE, eager=True).to_frame(ORDINAL)
