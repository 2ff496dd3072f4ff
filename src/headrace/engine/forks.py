"""Keeping the branches of a fork in step. Polars buffers, without bound, what a slow branch has not yet taken."""

import time

import polars as pl

from headrace.frames.context import Context
from headrace.frames.rows import Tally
from headrace.plan.graph import TypedPlan

_MOST_AHEAD = 500_000  # rows
_LONGEST_PAUSE = 2.0  # seconds a batch; past it, the memory budget takes over


class Pacer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._branches: list[Tally] = []
        self._patient = True

    def branch(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """`frame`, made to wait whenever it is far ahead of another branch."""
        taken = Tally()
        self._branches.append(taken)

        def pace(batch: pl.DataFrame) -> pl.DataFrame:
            taken.add(batch.height)
            deadline = time.monotonic() + _LONGEST_PAUSE
            while self._patient and taken.rows - min(other.rows for other in self._branches) > _MOST_AHEAD:
                self._context.stop_if_failed()
                self._patient = time.monotonic() < deadline
                time.sleep(0.002)
            return batch

        return frame.map_batches(pace, streamable=True, projection_pushdown=True, validate_output_schema=False)


def steps_that_merge_later(plan: TypedPlan) -> set[str]:
    """The steps whose rows reach a join or union. There one branch may have to finish first, so none can wait."""
    merging: set[str] = set()
    for name, node in reversed(plan.nodes.items()):
        if name in merging or len(node.inputs) > 1:
            merging.update(stream.step for _, stream in node.inputs)
    return merging
