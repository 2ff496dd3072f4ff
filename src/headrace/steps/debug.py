import sys

import polars as pl

from headrace.frames.builder import Builder
from headrace.frames.json import Style, as_json
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.plan.check import StepChecker
from headrace.plan.declarations import Step
from headrace.plan.splitting import Split, whole
from headrace.steps import step


@step("debug")
class Debug(Step):
    """Print each row as JSON on standard error, and pass it on.

    Parameters:
        label: Text to print before each row. The default is the step's name.

    Examples:
        input(value: {a: 1}) -> debug('seen')
        => a | 1
    """

    keeps_count = True

    def __init__(self, c: StepChecker, label: str | None = None) -> None:
        self.label = c.local_name if label is None else label
        self.output = c.inputs[0]

    def split(self) -> Split:
        return whole("it prints the rows in order")

    def lower(self, run: Services, rows: Rows) -> Rows:
        def show(documents: pl.Series) -> pl.Series:
            sys.stderr.write("".join(f"{self.label}: {text}\n" for text in documents))
            return documents.is_null()

        b = Builder(run.context, rows.origins, rows.identity)
        b.apply(
            show, [as_json(b, rows.row, rows.type, Style(sort_keys=True, short_numbers=True))], pl.Boolean, once=True
        )
        return b.finish(rows.frame, rows.row, rows.type)
