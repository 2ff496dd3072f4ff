from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Lazy
from headrace.plan.declarations import Step
from headrace.steps import step
from headrace.steps._python import called, documented, first_argument, kind_of, routine_of, row_result


@step("map")
@documented
class Map(Step):
    """Make each row into a new one with a Python function, which takes a dict and returns a dict.

    A row for which it returns `None` is dropped, and counted.

    Parameters:
        {naming}
        result-type: The type of the new rows. The default is the function's annotation, or else open rows.
        {arguments}

    Examples:
        input(value: {a: 2}) -> map(source: 'def function(row): return dict(b=row["a"] ** 3)',
                                    result-type: 'struct(b: integer)')
        => b | 8
    """

    def __init__(
        self,
        c: StepChecker,
        script: str | None = None,
        source: Lazy | None = None,
        function: str | None = None,
        result_type: str | None = None,
        arguments: Lazy | None = None,
    ) -> None:
        routine = routine_of(c, script, source, function)
        returns = row_result(c, routine, result_type).or_null()
        self.row = c.row
        self.result = called(c, routine, first_argument(c, routine), arguments, returns)
        self.output = x.row_type(x.assume_present(self.result))
        self.kind = kind_of(routine)

    def lower(self, run: Services, rows: Rows) -> Rows:
        assert self.output is not None
        b = Builder.over(rows, self.row, run.context)
        return present_rows(run, b, rows, b.lower(self.result), self.output)


def present_rows(run: Services, b: Builder, rows: Rows, row: v.Value, type: t.Struct) -> Rows:
    """The rows where the struct `row` is not null. The others are counted as left out."""
    row = b.keep(row, full=True)
    present, dropped = b.column(v.is_present(row), full=True), run.skipped("the function returned None")
    b.change(lambda frame: run.counted(frame, dropped, only=~present))
    b.keep_rows(present)
    return b.finish(rows.frame, row, type)
