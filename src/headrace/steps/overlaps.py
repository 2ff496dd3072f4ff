from typing import Any

import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.lists import regrouped
from headrace.frames.rows import Rows, Tally
from headrace.frames.services import Services
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Lazy, Scope, sound
from headrace.plan.declarations import Kind, Step
from headrace.plan.diagnostics import Code, error, plural, warning
from headrace.plan.splitting import Split, Way
from headrace.steps import step
from headrace.steps._documents import collected


@step("overlaps")
class Overlaps(Step):
    """Add the list of a table's rows whose range overlaps the row's. Both ends count. End a chain in `NAME.table`.

    The list keeps the table's order. It is absent where the table lacks the row's key, or a bound is null.

    Parameters:
        range: `{start, end}`, and optionally a `key` that must be equal, over the row.
        table-range: The same over the table's row.
        name: The name of the list.

    Examples:
        input(value: {at: 5}) -> overlaps({start: at, end: at}, {start: low, end: high}, 'zones') as found
        input(value: {low: 1, high: 5}) -> found.table
        => at,zones | 5,"[{low=1, high=5}]"
    """

    ports = ("in", "table")
    kind = Kind.KEYED
    waits_for = ("table",)
    keeps_count = True

    def __init__(self, c: StepChecker, range: Lazy, table_range: Lazy, name: str) -> None:
        self.row, self.table_row, self.name = c.row, x.Var("table", c.inputs[1]), name
        sides = [sound(c.over_rows(range)), sound(c.over_rows(table_range, Scope(self.table_row)))]
        ours, theirs = (c.field_types(side) for side in sides)
        if ours.keys() != theirs.keys() or ours.keys() - {"key"} != {"start", "end"}:
            raise error(Code.TYPE, "both ranges must be `{start: ..., end: ...}`, or both have a `key` too")
        bound = t.common_type(*[side[end] for side in (ours, theirs) for end in ("start", "end")]).base
        if bound not in (*t.NUMBERS, t.DATE) and not isinstance(bound, t.Timestamp):
            hint = "convert text with `int(...)` or `float(...)`"
            raise error(Code.TYPE, "the ends of the ranges must all be numbers, dates or timestamps", help=hint)
        fields = dict.fromkeys(["start", "end"], bound.or_null())
        if "key" in ours:
            key = t.related_type(ours["key"], theirs["key"])
            if key is None:
                raise error(Code.TYPE, f"a key of {ours['key']} never equals one of {theirs['key']}")
            fields["key"] = key
        self.ranges = [x.convert(side, t.Struct(fields)) for side in sides]
        self.output = t.Struct(c.inputs[0].fields | {name: t.Omissible(t.ListOf(c.inputs[1]))})
        self._span = c.span

    def split(self) -> Split:
        return Split(Way.PARTS)

    def lower(self, run: Services, rows: Rows, table: Rows) -> Rows:
        assert self.output is not None
        b = Builder.over(table, self.table_row, run.context)
        index = _Index(collected(b, table, _bounds(b, self.ranges[1]) | {"row": v.pack(table.row)}))
        b, found = Builder.over(rows, self.row, run.context), Tally()

        def look(keys: pl.Series, starts: pl.Series, ends: pl.Series) -> pl.Series:
            lists = index.overlapping(keys, starts, ends)
            found.add(int(lists.list.len().sum()))
            return lists

        def report() -> None:
            if rows.tally.rows and not found.rows:
                message = f"none of {plural(rows.tally.rows, 'row')} overlaps any of the table's {table.tally.rows:,}"
                cause = "look at the spelling of the keys, and the units of the ranges"
                run.context.warn(warning(Code.DATA, message, self._span, causes=[cause]))

        dtype = v.dtype_of(self.output.fields[self.name])
        lists = b.apply(look, list(_bounds(b, self.ranges[0]).values()), dtype, once=True)
        run.context.pool(run.step, found)
        run.after_phase(report)
        return b.finish(rows.frame, v.Record(rows.row.fields | {self.name: lists}), self.output)


def _bounds(b: Builder, range: x.Typed) -> dict[str, Any]:
    fields = b.record(range).fields
    ends = {name: v.pack(fields[name]) for name in ("start", "end")}
    if x.row_type(range).fields["start"].base == t.FLOATING:
        ends = {name: end.fill_nan(None) for name, end in ends.items()}
    return {"key": v.pack(fields.get("key", pl.lit(0))), **ends}


class _Index:
    """Ranges on one line, each key's after the last one's, in groups of like length.

    Within a group, those that can overlap a range lie together when sorted by start, and few of them miss it.
    """

    def __init__(self, table: pl.DataFrame) -> None:
        table = table.drop_nulls(["key", "start", "end"])
        self.rows = table["row"]
        self.keys = table.select(pl.col("key").unique()).with_row_index("line")
        self.points = pl.concat([table["start"], table["end"]]).unique().sort()
        ranges = self._placed(table["key"], table["start"], table["end"])
        size = ((pl.col("end") - pl.col("start")).clip(1).log(4)).cast(pl.Int8)
        groups = ranges.sort("start").with_columns(size=size).partition_by("size")
        self.groups = [group.with_columns(reach=pl.col("end").cum_max()) for group in groups]

    def _placed(self, keys: pl.Series, starts: pl.Series, ends: pl.Series) -> pl.DataFrame:
        lines = keys.to_frame("key").join(self.keys, on="key", how="left", maintain_order="left")["line"]
        base = (lines.cast(pl.Int64) * (len(self.points) + 2)).set(starts.is_null() | ends.is_null(), None)
        first, last = self.points.search_sorted(starts, "left"), self.points.search_sorted(ends, "right")
        return pl.DataFrame({"start": base + first, "end": base + last - 1}).with_row_index("n").drop_nulls()

    def overlapping(self, keys: pl.Series, starts: pl.Series, ends: pl.Series) -> pl.Series:
        asked = self._placed(keys, starts, ends)
        pairs = [asked.select("n", hit="n").clear()]
        for group in self.groups:
            low, high = (
                group["reach"].search_sorted(asked["start"], "left"),
                group["start"].search_sorted(asked["end"], "right"),
            )
            near = asked.select("n", "start", at=pl.int_ranges(low, high)).explode("at", empty_as_null=False)
            hits = near.select("n", hit=group["n"].gather(near["at"]))
            pairs.append(hits.filter(group["end"].gather(near["at"]) >= near["start"]))
        found = pl.concat(pairs).sort("n", "hit")
        counts = found["n"].search_sorted(asked["n"], "right") - found["n"].search_sorted(asked["n"], "left")
        lengths = pl.Series(dtype=counts.dtype).extend_constant(None, len(keys)).scatter(asked["n"], counts)
        return regrouped(self.rows.gather(found["hit"]), lengths)
