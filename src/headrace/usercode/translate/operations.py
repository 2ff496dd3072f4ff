"""Python's operators on values of any kind."""

import ast
import operator
from functools import partial, reduce

import polars as pl

from headrace.plan import types as t
from headrace.usercode.translate import containers as c
from headrace.usercode.translate import graph as g
from headrace.usercode.translate import numbers as n
from headrace.usercode.translate import texts
from headrace.usercode.translate import values as v
from headrace.usercode.translate.graph import Node
from headrace.usercode.translate.machine import Machine, Varies, alive, folded
from headrace.usercode.translate.values import Cases, Column, Decline, Escape, Known, Mapping, Passed, Series, Value

_MOST_REPEATS = 10_000


def truth(m: Machine, value: Value) -> Node:
    if isinstance(value, Cases):
        return g.pick(value.index, m.options(value, lambda number: truth(m, alive(value.options[number]))))
    if isinstance(value, Known):
        return g.lit(callable(value.value) or folded(bool, value).value)
    if isinstance(value, Column):
        return value.node if value.kind is bool else n.test(operator.ne, value.node, g.lit(value.kind()))
    if isinstance(value, Series) and value.kind == "iterator":
        return g.TRUE
    return truth(m, c.length(m, value))


def binary(m: Machine, apply: n.Operator, left: Value, right: Value) -> Value:
    if apply is operator.mod and isinstance(left, Known) and isinstance(left.value, str):
        return m.scalars(partial(texts.percent, m, left.value), right)
    floats = any(_only_floats(side) for side in (left, right))
    return m.scalars(partial(_binary, m, apply), left, right, floats=floats)


def _only_floats(value: Value) -> bool:
    return all(column.kind is float for column in map(v.as_column, v.options_of(value)) if column)


def _binary(m: Machine, apply: n.Operator, left: Value, right: Value) -> Value:
    kinds = {_sequence_kind(side) for side in (left, right)}
    if apply is operator.add and len(kinds) == 1 and None not in kinds:
        return Series(kinds.pop() or "", [*c.iterator(m, left).items, *c.iterator(m, right).items], m.active)
    if apply is operator.mul and _sequence_kind(left) and isinstance(right, Known) and type(right.value) is int:
        found = Series(_sequence_kind(left) or "", [], m.active)
        c.extend(m, found, c.iterator(m, left).items * min(right.value, _MOST_REPEATS))
        return found
    if apply is operator.or_ and c.is_dict(left) and c.is_dict(right):
        merged = Mapping({}, m.active)
        c.update(m, merged, left)
        c.update(m, merged, right)
        return merged
    if isinstance(left, Known) and isinstance(right, Known):
        if _too_dear(apply, left.value, right.value):
            raise Escape
        return folded(apply, left, right)
    a, b = v.as_column(left), v.as_column(right)
    if a and b and str in (a.kind, b.kind):
        if apply is operator.add and a.kind is b.kind:
            return texts.joined([a.node, b.node])
        if apply in (operator.mul, operator.mod):
            raise Decline("repeats or formats text that varies")
    return n.arithmetic(m, apply, n.number(left), n.number(right))


def _too_dear(apply: n.Operator, left: object, right: object) -> bool:
    """Whether working this out could take without end, on a branch that no row may take."""
    grows = apply in (operator.pow, operator.lshift) or (apply is operator.mul and isinstance(left, str))
    return grows and isinstance(left, int | str) and isinstance(right, int) and right > _MOST_REPEATS


def _sequence_kind(value: Value) -> str | None:
    kind = value.kind if isinstance(value, Series) else type(value.value).__name__ if isinstance(value, Known) else None
    return kind if kind in ("list", "tuple") else None


def unary(m: Machine, op: ast.unaryop, value: Value) -> Value:
    if isinstance(op, ast.Not):
        return v.flag(g.not_(truth(m, value)))
    python = operator.methodcaller({ast.USub: "__neg__", ast.UAdd: "__pos__"}.get(type(op), "__invert__"))
    return m.scalars(lambda x: folded(python, x) if isinstance(x, Known) else n.unary(m, op, n.number(x)), value)


def compare(m: Machine, op: ast.cmpop, left: Value, right: Value) -> Value:
    if isinstance(op, ast.In | ast.NotIn):
        found = contains(m, left, right)
    elif isinstance(op, ast.Is | ast.IsNot):
        found = m.each(_identical, left, right)
    else:
        found = m.scalars(partial(_compare, m, n.ORDERINGS.get(type(op), operator.eq)), left, right)
    if isinstance(op, ast.NotIn | ast.IsNot | ast.NotEq):
        return m.each(partial(_negated, m), found)
    return found


def _negated(m: Machine, value: Value) -> Value:
    column = v.as_column(value)
    if column is None:
        raise Decline("compares arrays")
    return v.flag(g.not_(column.node), column.numpy)


def _identical(left: Value, right: Value) -> Value:
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Known) and (one.value is None or isinstance(one.value, bool | type)):
            if isinstance(other, Column) and other.kind is bool and isinstance(one.value, bool):
                if other.numpy is None:
                    break
                return v.flag(g.FALSE if other.numpy else other.node if one.value else g.not_(other.node))
            return Known(isinstance(other, Known) and other.value is one.value)
    raise Decline("compares identities")


def _compare(m: Machine, how: n.Operator, left: Value, right: Value) -> Value:
    if isinstance(left, Known) and isinstance(right, Known) and isinstance(left.value, type):
        return _identical(left, right)
    try:
        return folded(how, left, right)
    except Varies:
        pass
    a, b = v.as_column(left), v.as_column(right)
    if a and b and (a.kind is str) == (b.kind is str):
        return n.compare(m, how, a, b)
    if (a and b) or any(isinstance(side, Known) and side.value is None for side in (left, right)):
        if how is not operator.eq:
            raise Escape
        return Known(False)
    if how is operator.eq and _sequence_kind(left) and _sequence_kind(left) == _sequence_kind(right):
        xs, ys = c.iterator(m, left).values, c.iterator(m, right).values
        return v.flag(reduce(g.and_, map(partial(_same, m), xs, ys), g.lit(len(xs) == len(ys))))
    if any(isinstance(side, Known) and type(side.value) is int and not v.as_column(side) for side in (left, right)):
        raise Escape
    raise Decline(f"compares {v.described(left)} with {v.described(right)}")


def _same(m: Machine, a: Value, b: Value) -> Node:
    """Equality as containers test it. They take one NaN to equal itself, so those rows are left to Python."""

    def nan(value: Value) -> Value:
        column = v.as_column(value)
        return v.flag(n.is_nan(column.node) if column and column.kind is float else g.FALSE)

    m.doubt(g.and_(truth(m, m.scalars(nan, a)), truth(m, m.scalars(nan, b))))
    return truth(m, compare(m, ast.Eq(), a, b))


def contains(m: Machine, key: Value, container: Value) -> Value:
    if found := c.among_constants(m, key, container):
        return found
    if isinstance(container, Cases):
        return m.each(partial(contains, m, key), container)
    text = v.as_column(container)
    if text:
        return m.scalars(partial(_substring, container), key)
    if isinstance(container, Passed) and container.type.base in (t.ListOf(t.TEXT), t.ListOf(t.TEXT.or_null())):
        listed = container.node
        return m.scalars(lambda x: v.flag(g.expr(_listed, listed, texts.text_of(x))), key)
    return v.flag(g.any_of([g.and_(x.present, _same(m, key, x.value)) for x in c.iterator(m, container).items]))


def _listed(items: pl.Expr, wanted: pl.Expr) -> pl.Expr:
    return items.list.contains(wanted)


def _substring(whole: Value, part: Value) -> Value:
    if isinstance(whole, Known) and isinstance(part, Known):
        return folded(operator.contains, whole, part)
    return v.flag(texts.of("contains", texts.text_of(whole), texts.text_of(part), literal=True))
