import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Lazy
from headrace.plan.declarations import Kind, Step
from headrace.steps import step


@step("number")
class Number(Step):
    """Add each row's position as an attribute.

    Parameters:
        name: The attribute's name.
        start: The first row's number.
        restart: Start again at each row where this expression's value differs from the row before.

    Examples:
        input(value: ['a', 'a', 'b'], name: 'x') -> unnest(x) -> number('n', restart: x)
        => x,n | a,1 | a,2 | b,1
    """

    kind = Kind.ORDER_DEPENDENT
    keeps_count = True

    def __init__(self, c: StepChecker, name: str = "number", start: int = 1, restart: Lazy | None = None) -> None:
        self.row, self.name, self.start = c.row, name, start
        self.restart = restart and c.over_rows(restart)
        self.output = t.Struct(c.inputs[0].fields | {name: t.INTEGER})

    def lower(self, run: Services, rows: Rows) -> Rows:
        assert self.output is not None
        b, counted = Builder.over(rows, self.row, run.context), run.context.new_name()
        b.change(lambda frame: frame.with_row_index(counted), makes=[counted])
        position = b.column(pl.col(counted).cast(pl.Int64))
        if self.restart:
            key = b.column(b.expr(self.restart), full=True)
            position -= pl.when(key.ne_missing(key.shift())).then(position).forward_fill().fill_null(0)
        return b.finish(rows.frame, v.Record(rows.row.fields | {self.name: position + self.start}), self.output)
