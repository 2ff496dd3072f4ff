from typing import Any

import polars as pl

from headrace.frames import identity
from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.descriptions import description
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Lazy
from headrace.plan.declarations import Kind, Step
from headrace.plan.diagnostics import Code, error, listing
from headrace.steps import step
from headrace.steps._columns import is_time, named_columns, require_number

MOST_TIMES = 200_000_000
_METHODS = ("mean", "linear", "nearest")


@step("resample")
class Resample(Step):
    """Put a series on a regular grid, from its first time to its last. A time with nothing to go on gives nulls.

    The grid counts from 1970 in UTC. Nulls and NaN are passed over. Flags (`qc_...`) are combined, not averaged.

    Parameters:
        time: The attribute that holds the time, or any number to resample along.
        every: The grid's step, such as `'10min'`, `'1h'` or `'1d'`; along a number, a number.
        method: `mean` of each bin, `linear` interpolation, or the `nearest` value.
        columns: The attributes to keep; all the others by default.
        by: An attribute, or a list of them. Each key's rows are a series of their own.
        align: Where a bin's label is: `left`, `center` or `right`. A bin holds its start, and not its end.
        within: For `linear` and `nearest`, how far away a sample may be.
        directions: The attributes that are compass directions in degrees, so that 340 and 40 average to 10. By
            default, those with a word such as `dir`, `direction`, `heading` or `bearing` in their name.

    Examples:
        input(value: [{t: 0, wind_dir: 340}, {t: 5, wind_dir: 40}], name: 'r') -> unnest(r) -> select({r.*})
          -> resample(t, 10)
        => t,wind_dir | 0,10.0
    """

    kind = Kind.WHOLE_INPUT

    def __init__(
        self,
        c: StepChecker,
        time: Lazy,
        every: object,
        method: str = "mean",
        columns: Lazy | None = None,
        by: Lazy | None = None,
        align: str = "left",
        within: object = None,
        directions: Lazy | None = None,
    ) -> None:
        from headrace.quality import resampling

        if method not in _METHODS or align not in resampling.ALIGNMENTS:
            raise error(
                Code.ARGUMENT, f"`method` is one of {listing(_METHODS)}, and `align` `left`, `center` or `right`"
            )
        (self.time, time_type), *more = named_columns(c, time).items()
        require_number(self.time, time_type, or_time=True)
        self.keys, self.timed = named_columns(c, by) if by else {}, is_time(time_type)
        others = {
            name: type for name, type in c.inputs[0].fields.items() if name != self.time and name not in self.keys
        }
        self.columns = named_columns(c, columns) if columns else others
        if more or self.columns.keys() - others.keys() or self.time in self.keys:
            raise error(
                Code.ARGUMENT, "there is one `time`, and no attribute can be in two of `time`, `by` and `columns`"
            )
        self.every, self.within = self._length(every), None if within is None else self._length(within)
        self.method, self.before = method, resampling.ALIGNMENTS[align] if method == "mean" else 0
        self.flags = [name for name, type in self.columns.items() if name.startswith("qc_") and type.base == t.INTEGER]
        for name, type in (self.columns | self.keys).items():
            if isinstance(type.base, t.Struct) or (
                method != "nearest" and name in self.columns and type.base not in t.NUMBERS
            ):
                hint = "convert it with `float(...)`, make it a key with `by`, or name the others in `columns`"
                raise error(Code.TYPE, f"`{name}` is {type}, which `{method}` cannot resample", help=hint)
        self.directions = list(
            named_columns(c, directions) if directions else filter(resampling.period_of, self.columns)
        )
        self.guessed, self.row, self._span = not directions, c.row, c.span
        if not self.timed:
            time_type = t.INTEGER if time_type.base == t.INTEGER and isinstance(self.every, int) else t.FLOATING
        elif time_type.base == t.DATE and self.every % resampling.nanoseconds("1d"):
            time_type = t.Timestamp()
        made = {n: type if method == "nearest" or n in self.flags else t.FLOATING for n, type in self.columns.items()}
        self.output = t.Struct(
            self.keys | {self.time: time_type.base} | {n: type.or_null() for n, type in made.items()}
        )

    def _length(self, given: Any) -> Any:
        from headrace.quality.resampling import nanoseconds

        length = nanoseconds(given) if self.timed else given
        if not isinstance(length, int | float) or not length > 0:
            raise error(Code.ARGUMENT, f"`{given}` is not a step along `{self.time}` that is more than zero")
        return length

    def describe(self) -> list[str]:
        return [f"takes {listing(self.directions)} for directions"] if self.directions else []

    def lower(self, run: Services, rows: Rows) -> Rows:
        from headrace.quality.resampling import period_of

        assert self.output is not None
        context, untimed = run.context, run.skipped("no time", rejected=True)
        given = {name: v.pack(rows.row.fields[name]) for name in self.output.fields}
        names = {name: context.new_name() for name in given}
        schema = {names[name]: v.dtype_of(type) for name, type in self.output.fields.items()}
        for name, column in given.items():
            description(context, pl.col(names[name])).update(description(context, column))
        units = {
            name: description(context, given[name]).get("units", "deg") for name in self.directions if name in given
        }
        periods = {
            name: period_of("direction", unit) or (None if self.guessed else 360) for name, unit in units.items()
        }

        def whole(frame: pl.DataFrame) -> pl.DataFrame:
            times = frame[names[self.time]]
            known = times.is_finite().fill_null(False) if times.dtype.is_float() else times.is_not_null()
            untimed.add(frame.height - int(known.sum()))
            frame = frame if known.all() else frame.filter(known)
            series = frame.partition_by([names[key] for key in self.keys]) if self.keys else [frame][: frame.height]
            parts = [self._series(part, names, periods).cast(schema) for part in series]  # type: ignore[arg-type]
            return pl.concat(parts) if parts else pl.DataFrame(schema=schema)

        frame = rows.frame.select([column.alias(names[name]) for name, column in given.items()]).map_batches(
            context.watched(whole),
            schema=schema,
            predicate_pushdown=False,
            projection_pushdown=False,
            slice_pushdown=False,
        )
        b = Builder(context)
        if run.identified:
            b.identity = b.name(b.mixed(identity.salt(run.step), pl.int_range(pl.len())))
        return b.finish(frame, v.Record({name: pl.col(column) for name, column in names.items()}), self.output)

    def _series(self, frame: pl.DataFrame, names: dict[str, str], periods: dict[str, float | None]) -> pl.DataFrame:
        import numpy as np

        from headrace.quality import resampling

        if self.method != "mean":
            frame = frame.sort(names[self.time], maintain_order=True)
        times = frame[names[self.time]]
        positions = (times.dt.epoch("ns") if self.timed else times).to_numpy()
        shift = self.every * self.before
        moved = positions + (round(shift) if self.timed else shift) if shift else positions
        exact = moved.dtype.kind == "i" and isinstance(self.every, int)
        steps = (moved // self.every if exact else np.floor(moved / self.every + 1e-9)).astype(np.int64)
        first, last = int(steps.min()), int(steps.max())
        first += self.method == "linear" and bool(first * self.every < positions[0] - 1e-9)
        if last - first >= MOST_TIMES:
            message = f"the grid from {times.min()!s} to {times.max()!s} would have more than {MOST_TIMES:,} times"
            raise error(Code.LIMIT, message, self._span, help="look for a wrong time, or take a longer step")
        labels = np.arange(first, last + 1) * self.every
        labels = labels if isinstance(self.every, int) else labels.round(12)
        bins = resampling.Bins(slice(None), steps - first, None, len(labels))
        made = {name: frame[names[name]].new_from_index(0, len(labels)) for name in self.keys}
        made[self.time] = (
            pl.Series(labels).cast(pl.Datetime("ns", getattr(times.dtype, "time_zone", None)))
            if self.timed
            else pl.Series(labels)
        )
        for name in self.columns:
            column = frame[names[name]]
            if self.method == "mean" and name in self.flags:
                flags = np.zeros(len(labels), np.int64)
                np.bitwise_or.at(flags, bins.bins, column.fill_null(0).to_numpy())
                made[name] = pl.Series(flags)
            elif self.method == "mean":
                made[name] = pl.Series(
                    bins.mean(column.cast(pl.Float64).to_numpy(), periods.get(name)), nan_to_null=True
                )
            else:
                known = column.is_not_nan().fill_null(False) if column.dtype.is_float() else column.is_not_null()
                made[name] = self._sampled(
                    positions[known.to_numpy()], column.filter(known), labels, name, periods.get(name)
                )
        return pl.DataFrame({names[name]: column for name, column in made.items()})

    def _sampled(self, positions: Any, column: pl.Series, labels: Any, name: str, period: float | None) -> pl.Series:
        from headrace.quality import resampling

        if self.method == "nearest" or name in self.flags:
            indexes = pl.Series(resampling.nearest(positions, labels, self.within))
            return column.gather(indexes.replace(-1, None))
        values, _ = resampling.interpolate(positions, column.cast(pl.Float64).to_numpy(), labels, self.within, period)
        return pl.Series(values, nan_to_null=True)
