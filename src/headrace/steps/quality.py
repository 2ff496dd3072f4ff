from datetime import UTC, datetime
from functools import partial
from typing import Any

import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.descriptions import description
from headrace.frames.rows import Rows, forked
from headrace.frames.services import Services
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Lazy
from headrace.plan.declarations import Kind, Step
from headrace.plan.diagnostics import Code, did_you_mean, error, listing
from headrace.steps import step
from headrace.steps._columns import is_time, named_columns, require_number

_ORDERS = {"increasing": True, "decreasing": False, "monotonic": None}
_CHECKS = ("range", "missing", "jump", "outlier", *_ORDERS, "condition")
_ACTIONS = ("flag", "remove", "drop", "fail")


@step("quality")
class Quality(Step):
    """Check values, and flag those that fail, remove them, drop their rows, or fail the run.

    A null or NaN fails only the check `missing`. Flags are bits of an Integer named `qc_` and the attribute's name;
    0 means that every check passed. Dropped rows are offered on the output `rejected`.

    Parameters:
        columns: An attribute, or a list of them.
        check: `missing`; `range`; `jump`, more than `limit` from the value before; `outlier`, more than `limit`
            standard deviations from the mean; `increasing`, `decreasing` or `monotonic`, all strictly. `min`, `max`
            and `fails` need none.
        action: `flag`, `remove` (the value becomes null), `drop` or `fail`, or a list of them.
        min: The lowest value that passes.
        max: The highest.
        limit: For `jump` and `outlier`. A jump in time is in seconds.
        fails: A condition of your own, true where the value fails.
        by: A key, or a struct of keys. Each key's rows are a series of their own.
        missing: A value that stands for no value, such as -9999.
        meaning: What the check is called, in messages and in a netCDF file.
        assessment: `bad` or `indeterminate`.
        bit: The flag's bit, from 1. The default is the next that is free.

    Examples:
        input(value: [3, 80, 5], name: 'n') -> unnest(n) -> quality(n, max: 50, action: ['remove', 'flag'])
        => n,qc_n | 3,0 | ,1 | 5,0
        input(value: [1, 2, 9, 3, 10], name: 'n') -> unnest(n) -> quality(n, 'increasing', action: 'drop')
        => n | 1 | 2 | 9 | 10
    """

    def __init__(
        self,
        c: StepChecker,
        columns: Lazy,
        check: str | None = None,
        action: object = "flag",
        min: object = None,
        max: object = None,
        limit: float | None = None,
        fails: Lazy | None = None,
        by: Lazy | None = None,
        missing: object = None,
        meaning: str | None = None,
        assessment: str = "bad",
        bit: int | None = None,
    ) -> None:
        bounded = min is not None or max is not None
        if check is None and not bounded and not fails:
            raise error(Code.ARGUMENT, "`quality` needs a `check`, a `min`, a `max` or `fails`")
        self.check = _one_of("check", check or ("condition" if fails else "range"), _CHECKS)
        self.actions = [_one_of("action", one, _ACTIONS) for one in (action if isinstance(action, list) else [action])]
        self.assessment = _one_of("assessment", assessment.lower(), ("bad", "indeterminate"))
        uses = {"`min` or `max`": (bounded, ["range"]), "`limit`": (limit is not None, ["jump", "outlier"])}
        for what, (given, owners) in (uses | {"`fails`": (fails is not None, ["condition"])}).items():
            if given != (self.check in owners):
                raise error(Code.ARGUMENT, f"the check `{self.check}` {'takes no' if given else 'needs'} {what}")
        if bit is not None and not 1 <= bit <= 31:
            raise error(Code.ARGUMENT, "`bit` must be from 1 to 31")
        self.columns, fields = named_columns(c, columns), dict(c.inputs[0].fields)
        self.row, self.limit, self.missing, self.bit, self._span = c.row, limit, missing, bit, c.span
        self.fails, self.by = fails and c.condition(fails), by and c.over_rows(by)
        self.bounds: dict[str, tuple[Any, Any]] = {}
        for name, type in self.columns.items():
            if self.check not in ("missing", "condition"):
                require_number(name, type, or_time=self.check != "outlier")
            if isinstance(type.base, t.Struct | t.ListOf | t.MapOf):
                raise error(Code.TYPE, f"`{name}` is {type}, and a check is of single values")
            if missing is not None and (
                type.base not in (*t.NUMBERS, t.TEXT) or isinstance(missing, str) != (type.base == t.TEXT)
            ):
                raise error(Code.TYPE, f"`{name}` is {type}, so `{missing}` cannot be its missing value")
            low, high = self.bounds[name] = _bound(min, type), _bound(max, type)
            if low is not None and high is not None and low > high:
                raise error(Code.ARGUMENT, f"`min`, {min}, is above `max`, {max}")
            fields[name] = type.or_null("remove" in self.actions)
            if "flag" in self.actions:
                if fields.get(f"qc_{name}", t.INTEGER).base != t.INTEGER:
                    raise error(Code.TYPE, f"`qc_{name}` must be an Integer to hold flags")
                fields[f"qc_{name}"] = t.INTEGER
        self.meaning = meaning or _meaning(self.check, min, max, limit, c.local_name)
        self.output = t.Struct(fields)
        self.kind = {"outlier": Kind.WHOLE_INPUT}.get(self.check, Kind.ROW_LOCAL)
        self.kind = Kind.ORDER_DEPENDENT if self.check in ("jump", *_ORDERS) else self.kind
        if "drop" in self.actions:
            self.side_outputs = {"rejected": t.Struct({"row": c.inputs[0], "reason": t.TEXT})}

    def lower(self, run: Services, rows: Rows) -> dict[str | None, Rows]:
        assert self.output is not None
        b = Builder.over(rows, self.row, run.context)
        fields, reasons = dict(rows.row.fields), []
        for name in self.columns:
            column = v.pack(rows.row.fields[name])
            failed = b.column(self._failed(b, name, column).fill_null(False), full=True)
            reasons.append(pl.when(failed).then(pl.lit(f"`{name}` failed the check `{self.meaning}`")))
            if "fail" in self.actions:
                b.keep_rows(self._stopping(b, name, column, failed))
            if "remove" in self.actions:
                kept = fields[name] = b.column(pl.when(~failed).then(column))
                description(run.context, kept).update(description(run.context, column))
            if "flag" in self.actions:
                fields[f"qc_{name}"] = self._flags(b, name, column, fields.get(f"qc_{name}"), failed)
        if "drop" not in self.actions:
            return {None: b.finish(rows.frame, v.Record(fields), self.output)}
        reason = b.column(pl.coalesce(reasons), full=True)
        frame, b = forked(b.applied(rows.frame)), Builder.over(rows, self.row, run.context)
        refused = run.counted(
            frame.filter(reason.is_not_null()), run.skipped(f"failed `{self.meaning}`", rejected=True)
        )
        rejected = b.finish(refused, v.Record({"row": rows.row, "reason": reason}), self.side_outputs["rejected"])
        return {None: b.finish(frame.filter(reason.is_null()), v.Record(fields), self.output), "rejected": rejected}

    def _in_series(self, b: Builder, expr: pl.Expr) -> pl.Expr:
        return expr.over([b.name(key) for key in v.columns_of(b.lower(self.by))]) if self.by else expr

    def _failed(self, b: Builder, name: str, column: pl.Expr) -> pl.Expr:
        if self.fails:
            return b.expr(self.fails)
        judge = partial(self._judge, name)
        if self.kind is Kind.ROW_LOCAL:
            return b.apply(judge, [column], pl.Boolean)
        return self._in_series(b, column.map_batches(b.context.watched(judge), return_dtype=pl.Boolean))

    def _judge(self, name: str, column: pl.Series) -> pl.Series:
        import numpy as np

        from headrace.quality import checks

        if self.check == "missing" and not column.dtype.is_numeric():
            blank = column.is_in(["", self.missing]) if column.dtype == pl.String else False
            return column.is_null() | blank
        values = checks.with_gaps(column.to_numpy(), self.missing)
        if self.check == "missing":
            return pl.Series(checks.missing(values))
        if self.check == "range":
            ends = [(how, end) for how, end in zip("<>", self.bounds[name], strict=True) if end is not None]
            return pl.Series(np.logical_or.reduce([checks.compare(values, how, end) for how, end in ends]))
        if self.check in _ORDERS:
            return pl.Series(checks.disorder(values, _ORDERS[self.check]))
        return pl.Series((checks.jumps if self.check == "jump" else checks.outliers)(values, self.limit or 0))

    def _stopping(self, b: Builder, name: str, column: pl.Expr, failed: pl.Expr) -> pl.Expr:
        """True, unless a row failed. Then the run stops, and for a check of order names the row before too."""
        shown = [column]
        if self.kind is Kind.ORDER_DEPENDENT:
            number = pl.col(b.origins[0].ordinal) + 1 if b.origins else pl.int_range(1, pl.len() + 1)
            number = b.column(number, full=True)
            passed = ~failed & column.is_not_null() if self.check in _ORDERS else column.is_not_null()
            before = [pl.when(passed).then(part).forward_fill().shift() for part in (column, number)]
            shown += [number, *(b.column(self._in_series(b, part)) for part in before)]

        def message(value: Any, row: int = 0, earlier: Any = None, earlier_row: int | None = None) -> str:
            detail = "it has no value" if value is None else f"it is {value}"
            if earlier_row and earlier == value:
                detail = f"rows {earlier_row:,} and {row:,} both hold {value}"
            elif earlier_row:
                detail = f"row {row:,} holds {value}, which follows {earlier} in row {earlier_row:,}"
            return f"`{name}` failed the check `{self.meaning}`: {detail}"

        return b.guard(pl.lit(True), pl.Boolean, failed, message, *shown)

    def _flags(self, b: Builder, name: str, column: pl.Expr, before: v.Value | None, failed: pl.Expr) -> pl.Expr:
        from headrace.quality import checks

        earlier = pl.lit(0, pl.Int64) if before is None else v.pack(before)
        attrs = description(b.context, earlier)
        if before is not None and not attrs and self.bit is None:
            message = f"`qc_{name}` comes from elsewhere, so its free bits are not known"
            raise error(Code.ARGUMENT, message, self._span, help="give this check a `bit`")
        bit = self.bit or checks.next_bit(attrs)
        if bit > checks.MOST_FLAGS:
            raise error(Code.LIMIT, f"`{name}` has more than {checks.MOST_FLAGS} checks to flag", self._span)
        flags = b.column(earlier.fill_null(0) | (failed.cast(pl.Int64) * (1 << (bit - 1))))
        attrs = attrs or checks.flag_attributes(name, description(b.context, column))
        description(b.context, flags).update(checks.with_flag(attrs, bit, self.meaning, self.assessment))
        return flags


def _one_of(what: str, value: Any, known: tuple[str, ...]) -> str:
    if value not in known:
        hint = did_you_mean(str(value), known) or f"it can be {listing(known)}"
        raise error(Code.ARGUMENT, f"there is no {what} `{value}`", help=hint)
    return str(value)


def _bound(value: Any, type: t.Type) -> Any:
    """A limit as NumPy compares it with a column. A time may be given as ISO text."""
    if value is None or (not is_time(type) and isinstance(value, int | float)):
        return value
    import numpy as np

    try:
        time = datetime.fromisoformat(str(value))
    except ValueError:
        time = None
    if time is None or not is_time(type) or isinstance(value, int | float):
        raise error(Code.TYPE, f"`{value}` cannot be a limit for {type.base}")
    return np.datetime64(time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time)


def _meaning(check: str, low: Any, high: Any, limit: float | None, step_name: str) -> str:
    if check == "range":
        return " or ".join(f"{side} {end}" for side, end in (("below", low), ("above", high)) if end is not None)
    wording = {"jump": f"a jump of more than {limit}", "outlier": f"more than {limit} deviations from the mean"}
    return step_name if check == "condition" else wording.get(check, check)
