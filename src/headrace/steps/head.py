from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.plan.check import StepChecker
from headrace.plan.declarations import Kind, Step
from headrace.plan.diagnostics import Code, error
from headrace.steps import step


@step("head")
class Head(Step):
    """Keep only the first rows.

    Parameters:
        rows: How many.

    Examples:
        input(value: [1, 2, 3], name: 'n') -> unnest(n) -> head(2)
        => n | 1 | 2
    """

    kind = Kind.ORDER_DEPENDENT

    def __init__(self, c: StepChecker, rows: int) -> None:
        if rows < 0:
            raise error(Code.ARGUMENT, "`rows` cannot be negative")
        self.rows, self.output = rows, c.inputs[0]

    def lower(self, run: Services, rows: Rows) -> Rows:
        return rows._replace(frame=rows.frame.head(self.rows))
