"""Aggregating for many runs in one pass.

Runs that take the same rows through `select` and `filter` steps to a `group` are lowered side by side on one frame,
where a call that several of them make is computed once. A filter that differs becomes a flag. The rows are grouped by
the keys and by which flags are set, and each run later combines the parts that have its flag.

A value is then computed for rows that its own run filters out. If that fails, the runs are done apart.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.context import Context, PartContext
from headrace.frames.reducers import Reducer, Reduction, aggregated
from headrace.frames.rows import Rows, forked
from headrace.frames.services import Services
from headrace.plan import typed as x
from headrace.plan.declarations import Step
from headrace.plan.diagnostics import Diagnostic
from headrace.plan.graph import Node
from headrace.steps.filter import Filter
from headrace.steps.group import Columns, Group, carried
from headrace.steps.select import Select

MOST_MEMBERS = 64  # a flag is a bit of one UInt64

Spill = Callable[[pl.LazyFrame], Callable[[], pl.LazyFrame]]


def can_fuse(step: Step) -> bool:
    """Whether a step may be in a fused chain. Users' untranslated code must see its own run's rows and no others."""
    if type(step) is Group:
        parts = [value for _, value in (*step.keys, *step.aggregates)]
    elif type(step) is Select:
        parts = [step.result]
    elif type(step) is Filter:
        parts = [step.condition]
    else:
        return False
    return not step.waits_for and all(map(_only_draws, parts))


def _only_draws(node: x.Typed) -> bool:
    if isinstance(node, x.Call) and node.op.volatile and node.op.name != "draw":
        return False
    return not node.volatile or all(map(_only_draws, node.children))


class Member:
    """One run's chain, which ends in a group, and what the fused pass leaves for it."""

    def __init__(self, chain: Sequence[Node], seed: int) -> None:
        self.chain, self.seed = chain, seed
        group = chain[-1].step
        assert isinstance(group, Group)
        self.group = group
        self.contexts: list[Context] = []  # of the calls that it makes
        self.flag: str | None = None  # the column that is true on its rows
        self.columns: Columns
        self.reductions: list[Reduction]
        self.parts: _Parts

    @property
    def warnings(self) -> list[Diagnostic]:
        return [warning for context in self.contexts for warning in context.warnings]

    def finish(self, run: Services) -> Rows:
        """The group's rows, lowered in the member's own run."""
        source = self.parts.source
        after = Builder(run.context, source.origins, source.identity)
        reducer = Reducer(after)
        reducer.reductions = list(self.reductions)
        self.group.reduce(reducer, self.columns)
        frame = self.parts.of(self, [*self.reductions, *carried(source)])
        return after.finish(frame, after.lower(self.group.result), x.row_type(self.group.result))


class _Parts:
    """The stored aggregation of the members that have the same keys."""

    def __init__(self, b: Builder, source: Rows, members: list[Member]) -> None:
        self.source, self.members = source, members
        self.flags = list(dict.fromkeys(member.flag for member in members))
        self.size, self.bits = b.context.new_name(), b.context.new_name()

    def store(self, frame: pl.LazyFrame, spill: Spill) -> None:
        keys = list(self.members[0].columns.names)
        if len(self.flags) > 1:
            bits = [pl.col(flag).cast(pl.UInt64) * self._bit(flag) for flag in self.flags if flag]
            frame = frame.with_columns(sum(bits[1:], bits[0]).alias(self.bits))
            keys.append(self.bits)
        elif self.flags[0]:
            frame = frame.filter(self.flags[0])
        reductions = {reduction.name: reduction for member in self.members for reduction in member.reductions}
        counted = Reduction(self.size, pl.len(), "sum")
        self._load = spill(aggregated(frame, keys, [*reductions.values(), *carried(self.source), counted]))

    def of(self, member: Member, reductions: Sequence[Reduction]) -> pl.LazyFrame:
        frame, keys = self._load(), member.columns.names
        if len(self.flags) == 1:
            return frame.select(*keys, *(reduction.name for reduction in reductions))
        merged = [reduction._replace(expr=self._combined(reduction)) for reduction in reductions]
        return aggregated(frame.filter((pl.col(self.bits) & self._bit(member.flag)) != 0), keys, merged)

    def rows_of(self, member: Member) -> int:
        """How many rows reached a member's group."""
        return self._sizes[self.flags.index(member.flag)]

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        size = pl.col(self.size).cast(pl.Int64)
        own = [size.filter((pl.col(self.bits) & self._bit(flag)) != 0) for flag in self.flags]
        totals = [part.sum().alias(str(n)) for n, part in enumerate(own if len(own) > 1 else [size])]
        return self._load().select(totals).collect().row(0)

    @cached_property
    def _schema(self) -> pl.Schema:
        return self._load().collect_schema()

    def _bit(self, flag: str | None) -> pl.Expr:
        return pl.lit(1 << self.flags.index(flag), pl.UInt64)

    def _combined(self, reduction: Reduction) -> pl.Expr:
        nan = "nan_" if reduction.combine != "sum" and self._schema[reduction.name].is_float() else ""
        combined: pl.Expr = getattr(pl.col(reduction.name), nan + (reduction.combine or "first"))()
        return combined


def lower_together(context: Context, rows: Rows, members: Sequence[Member], spill: Spill) -> None:
    """Aggregate `rows` for every member. Their chains have the same kinds of step in the same order."""
    b = _Remembering(context, rows)
    current: list[v.Value] = [rows.row for _ in members]
    for nodes in list(zip(*(member.chain for member in members), strict=True))[:-1]:
        conditions = []
        for n, (member, node) in enumerate(zip(members, nodes, strict=True)):
            step = node.step
            assert isinstance(step, Select | Filter)
            b.turn_to(member, step.row, current[n])
            if isinstance(step, Select):
                row = b.keep(b.lower(step.result), full=True)
                assert isinstance(row, v.Record)
                current[n] = v.Record(row.fields)
            else:
                conditions.append(b.name(b.expr(step.condition)))
        _filter(b, members, conditions)
    reductions: dict[int, Reduction] = {}
    alike: dict[Any, list[Member]] = {}
    for member, row in zip(members, current, strict=True):
        b.turn_to(member, member.group.row, row)
        member.columns = member.group.columns(b)
        reducer = _PooledReducer(Builder(context, rows.origins, rows.identity), reductions)
        member.group.reduce(reducer, member.columns)
        member.reductions = reducer.reductions
        combines = all(reduction.combine for reduction in member.reductions)
        alike.setdefault((member.columns.names, None if combines else member.flag), []).append(member)
    b.context = context
    frame = b.applied(rows.frame)
    frame = forked(frame) if len(alike) > 1 else frame
    for together in alike.values():
        parts = _Parts(b, rows, together)
        parts.store(frame, spill)
        for member in together:
            member.parts = parts


def _filter(b: Builder, members: Sequence[Member], conditions: list[str]) -> None:
    """Apply one filter of each member, and drop the rows that none of them keeps."""
    if len(set(conditions)) == 1:
        b.keep_rows(pl.col(conditions[0]))
    elif conditions:
        flags = []
        for member, condition in zip(members, conditions, strict=True):
            kept = pl.col(condition).fill_null(False)
            member.flag = b.name(kept & pl.col(member.flag) if member.flag else kept)
            flags.append(member.flag)
        b.keep_rows(pl.any_horizontal(list(dict.fromkeys(flags))))


class _PooledReducer(Reducer):
    """Gives a reduction the name that it has for the other members."""

    def __init__(self, after: Builder, pool: dict[Any, Reduction]) -> None:
        super().__init__(after)
        self._pool = pool

    def reduce(self, expr: pl.Expr, combine: Any = None) -> pl.Expr:
        found = self._pool.setdefault(_Same(expr), Reduction(self.after.context.new_name(), expr, combine))
        if not any(known is found for known in self.reductions):
            self.reductions.append(found)
        return pl.col(found.name)


class _Same:
    """An expression as a key."""

    def __init__(self, expr: pl.Expr) -> None:
        self.expr, self.text = expr, str(expr)  # the text tells 0.0 from -0.0, which Polars' equality does not

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.text == other.text and self.expr.meta.eq(other.expr)


class _Lowered(NamedTuple):
    value: v.Value
    contexts: list[Context]


class _Remembering(Builder):
    """Lowers each distinct call once, and makes each distinct column once."""

    def __init__(self, context: Context, rows: Rows) -> None:
        super().__init__(context, rows.origins, rows.identity)
        self._whole = context
        self._calls: dict[Any, _Lowered] = {}
        self._columns: dict[_Same, pl.Expr] = {}
        self._member: Member

    def turn_to(self, member: Member, variable: x.Var, row: v.Value) -> None:
        self._member = member
        self.variables[variable] = row

    def column(self, expr: pl.Expr, *, full: bool = False) -> pl.Expr:
        if expr.meta.is_column() or (not full and expr.meta.is_literal()):
            return expr
        key = _Same(expr)
        if key not in self._columns:
            self._columns[key] = super().column(expr, full=full)
        return self._columns[key]

    def _lower_call(self, node: x.Call) -> v.Value:
        member = self._member
        call = self._key(node, {}), member.seed if node.volatile else None
        conditions = tuple(map(_Same, self._conditions))
        # A value that was computed under fewer conditions serves as well.
        known = (self._calls.get((call, conditions[:n])) for n in range(len(conditions) + 1))
        if found := next(filter(None, known), None):
            member.contexts += found.contexts
            return found.value
        outer, first = self.context, len(member.contexts)
        self.context = PartContext(self._whole, member.seed)
        member.contexts.append(self.context)
        value = self.keep(super()._lower_call(node))
        self.context = outer
        self._calls[call, conditions] = _Lowered(value, member.contexts[first:])
        return value

    def _key(self, node: x.Typed, bound: dict[x.Var, int]) -> Any:
        """What an expression computes, in terms of the columns that it reads."""
        root = node
        while isinstance(root, x.Field):
            root = root.base
        if isinstance(root, x.Var) and root not in bound:
            return str(node.type), *map(_Same, v.columns_of(self.lower(node)))
        if isinstance(node, x.Var):
            return bound[node]
        if isinstance(node, x.Let | x.Lambda):
            bound = bound | {variable: len(bound) + n for n, variable in enumerate(node.variables)}
        return type(node), node._detail(), *map(partial(self._key, bound=bound), node.children)
