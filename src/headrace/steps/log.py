import polars as pl

from headrace.frames.builder import Builder
from headrace.frames.context import RowFault
from headrace.frames.rows import Rows, Tally
from headrace.frames.services import Services
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Lazy
from headrace.plan.declarations import Step
from headrace.plan.diagnostics import Code, error, listing, plural, warning
from headrace.plan.splitting import Split, whole
from headrace.steps import step

LEVELS = ("info", "warning", "error")
MOST_SHOWN = 100


@step("log")
class Log(Step):
    """Print a message for each row that meets a condition, and pass every row on. Past 100 they are only counted.

    Parameters:
        message: The text to print. It goes in the run's record too.
        where: The condition. Without it, every row is logged.
        level: `'info'`, `'warning'`, or `'error'`, which stops the run at the first such row.

    Examples:
        input(value: {bore: 80}) -> log('no bore', bore = 0)
        => bore | 80
    """

    keeps_count = True

    def __init__(self, c: StepChecker, message: Lazy, where: Lazy | None = None, level: str = "info") -> None:
        if level not in LEVELS:
            raise error(Code.ARGUMENT, f"`level` is one of {listing(LEVELS)}, not `{level}`")
        self.row, self.level, self._at = c.row, level, message.span.place()._replace(column=None, excerpt=None)
        self.condition = c.condition(where) if where else x.TRUE
        self.message = c.over_rows(message, then=lambda value: c.call("str", value))
        self.output: t.Struct = c.inputs[0]

    def split(self) -> Split:
        return whole("it reports the earliest rows")

    def lower(self, run: Services, rows: Rows) -> Rows:
        b, met = Builder.over(rows, self.row, run.context), Tally()
        first: list[tuple[int, str]] = []  # batches run side by side, so the earliest rows are known only at the end
        counted = run.context.new_name()
        b.change(lambda frame: frame.with_row_index(counted), makes=[counted])

        def note(messages: pl.Series, positions: pl.Series) -> pl.Series:
            said = messages.is_not_null().arg_true()
            if len(said) and self.level == "error":
                raise RowFault(said[0], messages[said[0]])
            met.add(len(said))
            first.extend(zip(positions[said[:MOST_SHOWN]], messages[said[:MOST_SHOWN]], strict=True))
            return messages

        def print_them() -> None:
            texts = [text for _, text in sorted(first)[:MOST_SHOWN]]
            texts += [f"and {plural(met.rows - MOST_SHOWN, 'more row')}"] if met.rows > MOST_SHOWN else []
            for text in texts:
                run.context.warn(warning(Code.DATA, text, self._at)._replace(severity=self.level))

        with b.only_where(b.column(b.expr(self.condition))):
            b.apply(note, [b.expr(self.message).fill_null(""), pl.col(counted)], pl.String, once=True)
        run.after_phase(print_them)
        return b.finish(rows.frame, rows.row, rows.type)
