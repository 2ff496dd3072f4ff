import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.descriptions import description
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Lazy
from headrace.plan.declarations import Step
from headrace.quality.units import conversion
from headrace.steps import step
from headrace.steps._columns import named_columns, require_number


@step("units")
class Units(Step):
    """Convert attributes from one unit to another. Temperatures are absolute values. A netCDF file keeps the unit.

    Parameters:
        columns: An attribute, or a list of them.
        from: Their unit, such as `ft`, `degF`, `km/h` or `m s-1`.
        to: The unit to convert to; by default the same, which only labels them.
        missing: A value that stands for no value, such as -9999. It becomes null, and is not converted.

    Examples:
        input(value: [1.5, -9999], name: 'd') -> unnest(d) -> units(d, 'km', 'm', missing: -9999) -> select({d, 1 as n})
        => d,n | 1500.0,1 | ,1
    """

    keeps_count = True

    def __init__(
        self, c: StepChecker, columns: Lazy, from_: str, to: str | None = None, missing: float | None = None
    ) -> None:
        self.columns, self.row, self.missing = named_columns(c, columns), c.row, missing
        self.conversion = conversion(from_, to or from_)
        for name, type in self.columns.items():
            require_number(name, type)
        changed = {
            name: t.FLOATING.or_null(old.is_nullable or missing is not None) for name, old in self.columns.items()
        }
        self.output = t.Struct(c.inputs[0].fields | changed)

    def lower(self, run: Services, rows: Rows) -> Rows:
        assert self.output is not None
        b, fields = Builder.over(rows, self.row, run.context), dict(rows.row.fields)
        for name in self.columns:
            before = v.pack(fields[name])
            value = (before if self.missing is None else pl.when(before != self.missing).then(before)).cast(pl.Float64)
            converted = (
                self.conversion(value) if self.conversion.linear else b.apply(self._by_arrays, [value], pl.Float64)
            )
            column = fields[name] = b.copy(converted)
            description(run.context, column).update(description(run.context, before), units=self.conversion.target)
        return b.finish(rows.frame, v.Record(fields), self.output)

    def _by_arrays(self, column: pl.Series) -> pl.Series:
        return column.zip_with(column.is_null(), pl.Series(self.conversion(column.to_numpy(writable=True))))
