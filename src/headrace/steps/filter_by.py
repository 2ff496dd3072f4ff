from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Lazy
from headrace.steps import step
from headrace.steps._python import called, documented, first_argument, kind_of, routine_of
from headrace.steps.filter import Filter
from headrace.usercode.adapters import truth


@step("filter_by")
@documented
class FilterBy(Filter):
    """Keep the rows for which a Python function, given the row as a dict, returns a true value.

    Parameters:
        {naming}
        {arguments}

    Examples:
        input(value: [1, 2, 3], name: 'n') -> unnest(n) -> filter_by(source: 'def function(row): return row["n"] % 2')
        => n | 1 | 3
    """

    def __init__(
        self,
        c: StepChecker,
        script: str | None = None,
        source: Lazy | None = None,
        function: str | None = None,
        arguments: Lazy | None = None,
    ) -> None:
        routine = routine_of(c, script, source, function, truth)
        self.row = c.row
        self.condition = called(c, routine, first_argument(c, routine), arguments, t.BOOL)
        self.output = c.inputs[0]
        self.kind = kind_of(routine)
