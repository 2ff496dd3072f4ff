"""Where columns become Python's values, and a returned value becomes columns again."""

import json
from typing import Any

import polars as pl

from headrace.frames import values as columns
from headrace.frames.builder import Builder
from headrace.plan import types as t
from headrace.usercode.results import Misfit, column_of
from headrace.usercode.translate import graph as g
from headrace.usercode.translate import numbers as n
from headrace.usercode.translate import texts
from headrace.usercode.translate import values as v
from headrace.usercode.translate.graph import Node
from headrace.usercode.translate.machine import Machine, Varies, alive, constant
from headrace.usercode.translate.values import Cases, Column, Decline, Escape, Known, Mapping, Passed, Series, Value

KINDS: dict[t.Type, type] = {t.BOOL: bool, t.INTEGER: int, t.FLOATING: float, t.TEXT: str, t.ANYTHING: str}
_TYPES: dict[type, t.Type] = {bool: t.BOOL, int: t.INTEGER, float: t.FLOATING, str: t.TEXT}


def entering(source: Node, type: t.Type, missing: Value = v.NONE) -> Value:
    """The value that a function is given for a column of this type."""
    base = type.base
    value: Value
    if base == t.NOTHING:
        return missing
    if isinstance(base, t.Struct) and not base.is_open:
        absent = {name for name, part in base.fields.items() if t.may_be_absent(part)}
        value = Mapping(
            {
                name: entering(g.node("field", source, data=name), part, v.ABSENT if name in absent else v.NONE)
                for name, part in base.fields.items()
            }
        )
    elif isinstance(base, t.Enumeration):
        value = Column(str, g.expr(pl.Expr.cast, source, dtype=pl.String))
    elif base == t.JSON:
        return Passed(source, type)
    else:
        value = (
            Column(KINDS[base], g.node("input", source, data=KINDS[base])) if base in KINDS else Passed(source, base)
        )
    return alive(v.merge(g.node("present", source), value, missing)) if type.is_nullable else value


def known(value: Any, type: t.Type) -> Value:
    """The same, for a constant."""
    if isinstance(value, dict) and isinstance(type.base, t.Struct):
        return Mapping({name: known(value[name], part) for name, part in type.base.fields.items()})
    return Known(value)


def leaving(m: Machine, value: Value, type: t.Type) -> Node:
    """A returned value as the declared type. Python is left the rows where it is not, and says what is wrong."""
    base = type.base
    if base == t.JSON:
        return _json(m, value)
    value = v.by_kind(value, floats=base == t.FLOATING)
    if isinstance(value, Cases):
        split = value
        return g.pick(split.index, m.options(split, lambda at: leaving(m, alive(split.options[at]), type)))
    if isinstance(value, Known):
        return _constant(None if value is v.ABSENT else value.value, type)
    if isinstance(value, Column) and base in KINDS:
        return _scalar(m, value, base)
    if isinstance(value, Column) and value.kind is str and isinstance(base, t.Enumeration):
        label = g.expr(pl.Expr.cast, value.node, dtype=columns.dtype_of(base), strict=False)
        m.doubt(g.expr(pl.Expr.is_null, label))
        return label
    if isinstance(value, Passed) and base in (value.type, _with_nulls(value.type)):
        return value.node
    if isinstance(value, Mapping) and isinstance(base, t.Struct):
        parts = [value if name == t.REST else value.entries.get(name, v.NONE) for name in base.fields]
        fields = [leaving(m, part, wanted) for part, wanted in zip(parts, base.fields.values(), strict=True)]
        return g.node("record", *fields, data=tuple(base.fields))
    if isinstance(value, Series) and isinstance(base, t.ListOf) and value.kind in ("list", "tuple"):
        return _list(m, value, base)
    raise Decline(f"returns {v.described(value)} as {base}")


def _with_nulls(type: t.Type) -> t.Type:
    return t.ListOf(type.item.or_null()) if isinstance(type, t.ListOf) else type


def _constant(value: Any, type: t.Type) -> Node:
    try:
        (plain,) = column_of([value], type).to_list()
    except Misfit:
        raise Escape from None
    if plain is not None and type.base in KINDS:
        return g.lit(plain)
    return g.node("constant", data=(plain, type), key=(repr(plain), type))


def _scalar(m: Machine, value: Column, type: t.Type) -> Node:
    if type == t.ANYTHING and value.kind is bool:
        raise Decline("returns a boolean as Anything")
    if KINDS[type] is str:
        return texts.text_of(texts.formatted(m, value))
    column = n.number(value)
    if type == t.BOOL and column.kind is not bool:
        raise Decline("returns a number as Bool")
    return v.as_float(column) if type == t.FLOATING else column.node if type == t.BOOL else n.integer(m, column).node


def _list(m: Machine, value: Series, type: t.ListOf) -> Node:
    optional = any(item.present is not g.TRUE for item in value.items)
    if not value.items:
        return _constant([], type)
    if isinstance(type.item.base, t.ListOf) or (optional and type.item.is_nullable):
        raise Decline(f"returns a {type} that it built")
    parts = []
    for item in value.items:
        if part := m.under(item.present, lambda item=item: leaving(m, item.value, type.item)):  # type: ignore[misc]
            parts.append(g.select(item.present, part, _constant(None, type.item.or_null())))
    if not parts:
        return _constant([], type)
    listed = g.node("built", *parts, data=_listed)
    return g.expr(lambda items: items.list.drop_nulls(), listed) if optional else listed


def _listed(b: Builder, *items: columns.Value) -> pl.Expr:
    return pl.concat_list([b.column(columns.pack(item), full=True) for item in items])


def _json(m: Machine, value: Value) -> Node:
    """The JSON text of a value; null where it is an absent key."""
    if isinstance(value, Cases):
        split = value
        return g.pick(split.index, m.options(split, lambda at: _json(m, alive(split.options[at]))))
    if value is v.ABSENT:
        return _constant(None, t.TEXT.or_null())
    try:
        return g.lit(column_of([constant(value)], t.JSON)[0])
    except Misfit:
        raise Escape from None
    except Varies:
        pass
    if isinstance(value, Column):
        if value.kind is float:
            return g.node("built", value.node, data=_float_as_json)
        return g.node("built", value.node, data=_text_as_json) if value.kind is str else g.expr(_printed, value.node)
    if isinstance(value, Mapping) and value.ordered and all(type(key) is str for key in value.entries):
        keys = [g.lit(json.dumps(key, ensure_ascii=False) + ":") for key in value.entries]
        parts = [
            g.expr(pl.concat_str, key, _json(m, part)) for key, part in zip(keys, value.entries.values(), strict=True)
        ]
        return g.expr(_enclosed, *parts, brackets="{}")
    if isinstance(value, Series) and value.kind in ("list", "tuple"):
        texts = [m.under(item.present, lambda item=item: _json(m, item.value)) for item in value.items]  # type: ignore[misc]
        nothing = _json(m, v.ABSENT)
        parts = [
            g.select(item.present, text or nothing, nothing) for item, text in zip(value.items, texts, strict=True)
        ]
        return g.expr(_enclosed, *parts, brackets="[]")
    raise Decline(f"returns {v.described(value)} in an open row")


def _printed(column: pl.Expr) -> pl.Expr:
    return column.cast(pl.String)


def _float_as_json(b: Builder, number: pl.Expr) -> pl.Expr:
    from headrace.frames.json import as_json

    return as_json(b, b.column(number), t.FLOATING)


def _text_as_json(b: Builder, text: pl.Expr) -> pl.Expr:
    from headrace.frames.json import as_json

    return as_json(b, b.column(text), t.TEXT)


def _enclosed(*parts: pl.Expr, brackets: str) -> pl.Expr:
    inside = pl.concat_str(parts, separator=",", ignore_nulls=True)
    return pl.concat_str(pl.lit(brackets[0]), inside, pl.lit(brackets[1]))


def type_of(value: Value) -> t.Type:
    """The type of a result that was not declared."""
    if isinstance(value, Cases):
        return _common([type_of(option) for option in v.options_of(value)])
    if isinstance(value, Known) and (value is v.ABSENT or value.value is None):
        return t.NOTHING.or_null()
    if column := v.as_column(value):
        return _TYPES[column.kind]
    if isinstance(value, Passed):
        return value.type
    if isinstance(value, Known) and isinstance(value.value, dict):
        value = Mapping({key: Known(part) for key, part in value.value.items()})
    if isinstance(value, Mapping) and all(type(key) is str for key in value.entries):
        return t.Struct({key: type_of(part) for key, part in value.entries.items()})
    if isinstance(value, Series):
        return t.ListOf(_common([type_of(item.value) for item in value.items]))
    if isinstance(value, Known) and isinstance(value.value, list | tuple):
        return t.ListOf(_common([type_of(Known(item)) for item in value.value]))
    raise Decline(f"returns {v.described(value)}")


def _common(types: list[t.Type]) -> t.Type:
    common = t.common_type(*dict.fromkeys(types))
    if "Anything" in str(common):
        raise Decline("returns values of unrelated types")
    return common
