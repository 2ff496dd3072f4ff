"""Functions on ragged records: structs whose names ignore case, and whose fields hold one value or a list of them.

Null is an absent field, and empty text is one that is there but blank.
"""

from collections.abc import Callable

import polars as pl

from headrace.frames.builder import Builder
from headrace.frames.text import as_text
from headrace.frames.values import Value
from headrace.functions._declare import BoolArg, TextArg, op, rule
from headrace.functions.lists import map_list
from headrace.functions.logic import choose
from headrace.functions.operators import unless_null
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.checker import Checker, Lazy
from headrace.plan.diagnostics import Code, did_you_mean, listing, warning
from headrace.plan.typed import Typed


def _spelling(fields: dict[str, Typed], name: str) -> str:
    return name if name in fields else next((own for own in fields if own.lower() == name.lower()), name)


@rule()
def find_attr(c: Checker, struct: Typed, name: str, expected: bool = False) -> Typed:
    """The field of that name in any case, or a null Text if there is none. If it was `expected`, that is a warning.

    Examples:
        find_attr({"Tag No": 'P-1'}, 'tag no')   => P-1 : Text
        find_attr({a: 1}, 'b')                   => null : Nullable(Text)
    """
    fields = c.fields(struct)
    if (own := _spelling(fields, name)) in fields:
        return fields[own]
    if expected and (names := [known for known in fields if not known.startswith("_")]):
        causes, hint = [f"the attributes here are {listing(names)}"], did_you_mean(name, names)
        message = f"no record has the attribute `{name}`"
        c.env.report(warning(Code.UNKNOWN_ATTRIBUTE, message, c.span, causes=causes, help=hint))
    return x.null(t.TEXT)


@rule()
def set_attr(c: Checker, struct: Typed, name: str, value: Lazy, where: BoolArg | None = None) -> Typed:
    """The struct with the field of that name, in any case, replaced or added. With `where`, only where that is true.

    Examples:
        set_attr({Tag: 'a'}, 'TAG', 'b')               => {Tag=b} : {Tag=>Text}
        set_attr({a: 'x'}, 'a', ['y'], where: false)   => {a=[x]} : {a=>List(Text)}
    """
    fields, new = c.fields(struct), value.branch()
    name = _spelling(fields, name)
    if where is not None:
        new = choose(c, where, *_alike(c, [new, fields.get(name, x.null())]))
    return x.Pack(fields | {name: new})


@rule()
def drop_attr(c: Checker, struct: Typed, name: str, where: BoolArg | None = None) -> Typed:
    """The struct without the field of that name, in any case. With `where`, the field is null where that is true.

    Examples:
        drop_attr({a: 1, B: 2}, 'b')   => {a=1} : {a=>Integer}
    """
    fields = c.fields(struct)
    name = _spelling(fields, name)
    if where is not None and name in fields:
        return x.Pack(fields | {name: choose(c, where, x.null(), fields[name])})
    return x.Pack({own: part for own, part in fields.items() if own != name})


@rule()
def rename_attr(c: Checker, struct: Typed, name: str, to: str, where: BoolArg | None = None) -> Typed:
    """The struct with the field of that name, in any case, renamed. Where it is null, a field named `to` stays.

    Examples:
        rename_attr({a: 1, b: 2}, 'A', 'c')   => {c=1, b=2} : {c=>Integer, b=>Integer}
    """
    fields = c.fields(struct)
    name, taken = _spelling(fields, name), _spelling(fields, to)
    if name not in fields:
        return struct
    if where is None and (taken == name or taken not in fields):
        return x.Pack({to if own == name else own: part for own, part in fields.items()})
    moves = c.call("is_not_null", fields[name])
    moves = c.bind(moves if where is None else c.call("and", where, moves))
    moved = choose(c, moves, *_alike(c, [fields[name], fields.get(taken, x.null())]))
    renamed = fields | {name: choose(c, moves, x.null(), fields[name]), taken: moved}
    return x.Pack({own: part for own, part in renamed.items() if own != name or where is not None})


@rule()
def map_attrs(c: Checker, struct: Typed, function: Lazy) -> Typed:
    """A struct with the function applied to each field's name and value.

    Examples:
        map_attrs({a: 'x'}, (name, value) -> name + value)   => {a=ax} : {a=>Text}
    """
    return x.Pack({name: function.apply(x.literal(name), part) for name, part in c.fields(struct).items()})


@rule()
def align_attrs(c: Checker, *structs: Typed) -> Typed:
    """One struct of all the fields. Those whose names differ only in case become one, which has the first value.

    Examples:
        align_attrs({Tag: null_of('text'), TAG: 'a'}, {b: 1})   => {Tag=a, b=1} : {Tag=>Text, b=>Integer}
    """
    groups: dict[str, tuple[str, list[Typed]]] = {}
    for struct in structs:
        for name, part in c.fields(struct).items():
            groups.setdefault(name.lower(), (name, []))[1].append(part)
    fields = {}
    for name, parts in groups.values():
        *earlier, value = _alike(c, parts)
        for part in map(c.bind, reversed(earlier)):
            given = c.call("is_not_null", part)
            if part.type.base == t.TEXT:  # a blank gives way to a value
                given = c.call("or", c.call("!=", part, x.literal("")), c.call("is_null", value := c.bind(value)))
                given = c.call("and", c.call("is_not_null", part), given)
            value = choose(c, given, x.assume_present(part), value)
        fields[name] = value
    return x.Pack(fields)


def _alike(c: Checker, values: list[Typed]) -> list[Typed]:
    """The values in types that fit together: single ones as lists if any is a list, and unrelated ones as Text."""
    if t.common_type(*[value.type for value in values]).base != t.ANYTHING:
        return values
    listed = any(isinstance(value.type.base, t.ListOf) for value in values)
    convert: Callable[[Typed], Typed] = (
        (lambda value: c.call("text_values", value)) if listed else (lambda value: c.emit(_plain, t.TEXT, value))
    )
    return [unless_null(c, [value], convert) for value in values]


@op(nulls="propagate")
def _plain(b: Builder, value: Value) -> pl.Expr:
    type = b.call.children[0].type
    if isinstance(value, pl.Expr) and type.base == t.FLOATING:
        return value.cast(pl.String).str.strip_suffix(".0")
    return as_text(b, value, type)


def _texts(c: Checker, value: Typed) -> Typed:
    """A Text, or a flat list of them."""
    base = value.type.base
    if not isinstance(base, t.ListOf):
        return value if base == t.TEXT else c.emit(_plain, t.TEXT, value)
    if isinstance(base.item.base, t.ListOf):
        return _texts(c, c.emit(_flat, base.item.base.or_null(), value))
    return value if base.item.base == t.TEXT else map_list(c, value, lambda item: _texts(c, item))


@op(nulls="propagate", inline=True)
def _flat(b: Builder, lists: pl.Expr) -> pl.Expr:
    return lists.list.eval(pl.element().explode(empty_as_null=False, keep_nulls=False))


@rule()
def text_values(c: Checker, *values: Typed) -> Typed:
    """One list of the values and the items of lists, as text, without those that are null or empty.

    Examples:
        text_values('a', '', [2.0, 2.5])   => [a, 2, 2.5] : List(Text)
    """
    return c.emit(_filled, t.ListOf(t.TEXT), *[_texts(c, value) for value in values or [x.literal("")]])


@op(nulls="see")
def _filled(b: Builder, *parts: pl.Expr) -> pl.Expr:
    empty = pl.lit([], pl.List(pl.String))
    lists = [
        part.fill_null(empty) if isinstance(typed.type.base, t.ListOf) else pl.list(part)
        for part, typed in zip((b.column(part, full=True) for part in parts), b.call.children, strict=True)
    ]
    return (pl.concat_list(lists) if len(lists) > 1 else lists[0]).list.filter(pl.element().str.len_bytes() > 0)


@rule()
def str_join(c: Checker, separator: TextArg, *values: Typed) -> Typed:
    """The values and the items of lists, as text, with the separator between those that are not null or empty.

    A whole Floating has no `.0`.

    Examples:
        str_join('-', 'P', '', 101.0, ['a', 'b'])   => P-101-a-b : Text
        str_length(str_join('-', int('')))          => 0 : Integer
    """
    parts, known = [_texts(c, value) for value in values], c.folded(separator)
    if isinstance(known, x.Const) and not any(isinstance(part.type.base, t.ListOf) for part in parts):
        return c.emit(_joined, t.TEXT, *(parts or [x.literal("")]), separator=known.value or "")
    return c.emit(_joined_list, t.TEXT, c.call("text_values", *parts), separator)


@op(nulls="see")
def _joined(b: Builder, *parts: pl.Expr, separator: str) -> pl.Expr:
    if len(parts) == 1:
        return parts[0].fill_null("")
    given = [pl.when(part != "").then(part) for part in parts] if separator else parts
    return pl.concat_str(given, separator=separator, ignore_nulls=True)


@op(nulls="see")
def _joined_list(b: Builder, items: pl.Expr, separator: pl.Expr) -> pl.Expr:
    return items.list.join(separator.fill_null(""))
