"""Strings: methods, slices, conversions and formatting."""

import operator
import re
import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import polars as pl

from headrace.plan import types as t
from headrace.usercode.translate import graph as g
from headrace.usercode.translate import numbers as n
from headrace.usercode.translate import values as v
from headrace.usercode.translate.graph import Node
from headrace.usercode.translate.machine import Machine, Varies, constant, folded
from headrace.usercode.translate.values import Column, Decline, Escape, Known, Passed, Value

_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
_LONGEST = 2**32
_STRIPS = {"strip": "strip_chars", "lstrip": "strip_chars_start", "rstrip": "strip_chars_end"}
_WITH_TEXT = {
    "startswith": ("starts_with", bool), "endswith": ("ends_with", bool),
    "removeprefix": ("strip_prefix", str), "removesuffix": ("strip_suffix", str),
}  # fmt: skip
_DTYPES = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}
_PERCENT = re.compile(r"(%[-+ #0]*\d*(?:\.\d+)?[sdifeEgGxXr%])")


def of(method: str, *args: Node, **options: Any) -> Node:
    return g.text(_method, *args, method=method, **options)


def _method(text: pl.Expr, *others: pl.Expr, method: str, **options: Any) -> pl.Expr:
    result: pl.Expr = getattr(text.str, method)(*others, **options)
    return result


def length(text: Node) -> Column:
    return Column(int, g.expr(pl.Expr.cast, of("len_chars", text), dtype=pl.Int64), bound=_LONGEST)


def per_value(m: Machine, function: Callable[[Any], Any], kind: type, column: Column) -> Column:
    """Python's own function on each value, or for text on each different one. It is slower, and always right."""

    def forgiving(value: Any) -> Any:
        try:
            return None if value is None else function(value)
        except (ArithmeticError, ValueError, TypeError):
            return None

    def compute(values: pl.Series) -> pl.Series:
        distinct = values.unique() if column.kind is str else values
        results = pl.Series(list(map(forgiving, distinct.to_list())), dtype=_DTYPES[kind], strict=False)
        return values.replace_strict(distinct, results, default=None) if column.kind is str else results

    result = g.batch(compute, _DTYPES[kind], column.node)
    m.doubt(g.expr(pl.Expr.is_null, result))
    return Column(kind, result)


def method(m: Machine, name: str, receiver: Column, *values: Value) -> Value:
    text, columns = receiver.node, [v.as_column(value) for value in values]
    given = [column.node for column in columns if column and column.kind is str]
    simple = len(given) == len(values)
    if name in ("lower", "upper") and not values:
        return Column(str, of(f"to_{name}case", text))
    if name in _STRIPS and simple and len(given) < 2 and all(x.op == "lit" and x.data for x in given):
        return Column(str, of(_STRIPS[name], text, *(given or [g.lit(_SPACES)])))
    if name in _WITH_TEXT and simple and len(given) == 1:
        return Column(_WITH_TEXT[name][1], of(_WITH_TEXT[name][0], text, *given))
    try:
        arguments = [constant(value) for value in values]
    except Varies:
        raise Decline(f"calls `str.{name}` with an argument that varies") from None
    first = arguments[0] if arguments else None
    if name in ("startswith", "endswith") and len(arguments) == 1 and isinstance(first, tuple):
        if all(type(part) is str for part in first):
            return v.flag(g.any_of([of(_WITH_TEXT[name][0], text, g.lit(part)) for part in first]))
    elif name == "replace" and simple and len(given) == 2 and first:
        return Column(str, of("replace_many", text, patterns=(first,), replace_with=(arguments[1],)))
    elif name == "split" and simple and len(given) == 1 and first:
        return Passed(of("split", text, by=first), t.ListOf(t.TEXT))
    elif name == "split" and not arguments:
        return Passed(of("extract_all", text, pattern=f"[^{_SPACES}]+"), t.ListOf(t.TEXT))
    elif name in ("partition", "rpartition") and simple and first:
        parts = [lambda s, at=at: getattr(s, name)(*arguments)[at] for at in range(3)]
        return v.tuple_of(*[per_value(m, part, str, receiver) for part in parts])
    call = operator.methodcaller(name, *arguments)
    kind = int if name in ("index", "rindex") else type(folded(call, Known("")).value)
    if kind not in _DTYPES:
        raise Decline(f"calls `str.{name}` in this way")
    return per_value(m, call, kind, receiver)


def character(m: Machine, text: Node, index: Column) -> Column:
    m.doubt(outside(v.as_int(index), length(text).node))
    return Column(str, of("slice", text, v.as_int(index), g.lit(1)))


def outside(index: Node, count: Node) -> Node:
    """Whether an index, which may count from the end, is out of range."""
    return g.or_(n.test(operator.ge, index, count), n.test(operator.lt, index, g.expr(operator.neg, count)))


def sliced(m: Machine, text: Column, part: slice) -> Column:
    start, stop = part.start or 0, part.stop
    if (
        part.step is None
        and type(start) is int
        and 0 <= start < _LONGEST
        and type(stop) is int
        and 0 <= stop < _LONGEST
    ):
        return Column(str, of("slice", text.node, offset=start, length=max(0, stop - start)))
    if part.step is None and type(start) is int and abs(start) < _LONGEST:
        if stop is None:
            return Column(str, of("slice", text.node, offset=start) if start >= 0 else of("tail", text.node, n=-start))
        if type(stop) is int and -_LONGEST < stop < 0 <= start:
            return Column(str, of("slice", of("head", text.node, n=stop), offset=start))
    return per_value(m, operator.itemgetter(part), str, text)


def parsed(m: Machine, kind: type, text: Node) -> Column:
    """`int` or `float` of a string. Python takes more forms than Polars, so what Polars refuses is left to it."""
    result = g.expr(pl.Expr.cast, text, dtype=_DTYPES[kind], strict=False)
    m.doubt(g.expr(pl.Expr.is_null, result))
    return Column(kind, result)


def joined(parts: Sequence[Node]) -> Value:
    parts = [part for part in parts if part is not g.lit("")]
    if all(part.op == "lit" for part in parts):
        return Known("".join(part.data for part in parts))
    return Column(str, parts[0] if len(parts) == 1 else g.text(pl.concat_str, *parts))


def concatenated(m: Machine, parts: Sequence[Value]) -> Value:
    """Strings joined. Where all are from small tables, so is the result."""
    if len(parts) <= 4:
        return m.scalars(lambda *chosen: joined([text_of(part) for part in chosen]), *parts)
    return joined([text_of(v.by_kind(part)) for part in parts])


def text_of(value: Value) -> Node:
    column = v.as_column(value)
    if column is None or column.kind is not str:
        raise Escape
    return column.node


def formatted(m: Machine, value: Value, spec: str = "", conversion: str | None = None) -> Value:
    """A field of an f-string."""

    def python(item: Any) -> str:
        return format({"s": str, "r": repr, "a": ascii}[conversion](item) if conversion else item, spec)

    def one(item: Value) -> Value:
        if not isinstance(item, Column):
            return _constant_text(python, item)
        if item.numpy is not False and (conversion in ("r", "a") or (item.kind is bool and spec)):
            raise Decline("prints one of NumPy's scalars in a form of its own")
        if not spec and conversion in (None, "s"):
            return Column(str, _plain_text(m, item))
        fixed = re.fullmatch(r"\.(\d)f", spec)
        if fixed and not conversion and item.kind is float:
            return Column(str, _fixed(m, item.node, int(fixed[1])))
        return per_value(m, python, str, item)

    return m.scalars(one, value)


def _constant_text(python: Callable[[Any], str], item: Value) -> Value:
    try:
        return folded(python, item)
    except Varies:
        raise Decline(f"prints {v.described(item)}") from None


def _plain_text(m: Machine, item: Column) -> Node:
    if item.kind is bool:
        return g.select(item.node, g.lit("True"), g.lit("False"))
    if item.kind is float:  # the two agree wherever Python uses no exponent
        tiny = g.and_(g.not_(n.beyond(item.node, 1e-4)), n.test(operator.ne, item.node, g.lit(0.0)))
        m.doubt(g.or_(tiny, n.beyond(item.node, 1e15)))
    return item.node if item.kind is str else g.expr(pl.Expr.cast, item.node, dtype=pl.String)


def _fixed(m: Machine, x: Node, digits: int) -> Node:
    whole = n.scaled_whole(m, x, digits)
    count = g.expr(lambda x: x.abs().cast(pl.Int64, strict=False).cast(pl.String), whole)
    text = of("pad_start", count, length=digits + 1, fill_char="0")
    sign = g.select(n.test(operator.lt, g.expr(operator.truediv, g.lit(1.0), whole), g.lit(0.0)), g.lit("-"), g.lit(""))
    parts = [of("head", text, n=-digits), g.lit("."), of("tail", text, n=digits)] if digits else [text]
    return g.expr(pl.concat_str, sign, *parts)


def format_call(m: Machine, template: str, values: Sequence[Value], named: dict[str, Value]) -> Value:
    """`template.format(...)`."""
    pieces = folded(lambda text: list(string.Formatter().parse(text)), Known(template)).value
    given = {**named, **{str(number): value for number, value in enumerate(values)}}
    names = [name for _, name, _, _ in pieces if name is not None]
    parts: list[Value] = []
    count = 0
    for text, name, spec, conversion in pieces:
        parts.append(Known(text))
        if name is not None:
            key, count = name or str(count), count + (not name)
            if key not in given or "{" in spec or ("" in names and any(map(str.isdigit, names))):
                raise Decline("formats with a nested or unusual field")
            parts.append(formatted(m, given[key], spec, conversion))
    return concatenated(m, parts)


def percent(m: Machine, template: str, value: Value) -> Value:
    """`template % value`."""
    is_tuple = isinstance(value, v.Series) and value.kind == "tuple"
    values = list(value.values) if isinstance(value, v.Series) and is_tuple else [value]
    pieces = _PERCENT.split(template)
    if "%" in "".join(pieces[::2]) or len(values) != len([piece for piece in pieces[1::2] if piece != "%%"]):
        raise Decline("formats with `%` in an unusual way")

    def field(spec: str, item: Value) -> Value:
        if not isinstance(item, Column):
            return _constant_text(lambda given: spec % (given,), item)
        if spec in ("%s", "%r"):
            return formatted(m, item, conversion=spec[1])
        if (spec == "%d" and item.kind is int) or (re.fullmatch(r"%\.\df", spec) and item.kind is float):
            return formatted(m, item, spec[1:].removesuffix("d"))
        if item.numpy is not False and (item.kind is bool or spec.endswith("r")):
            raise Decline("prints one of NumPy's scalars in a form of its own")
        return per_value(m, spec.__mod__, str, item)

    parts: list[Value] = [Known(pieces[0])]
    for spec, text in zip(pieces[1::2], pieces[2::2], strict=True):
        parts += [Known("%") if spec == "%%" else m.scalars(partial(field, spec), values.pop(0)), Known(text)]
    return concatenated(m, parts)
