"""Lists, tuples and dicts: walking them, looking things up in them, and changing those that the call made."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import polars as pl

from headrace.plan import types as t
from headrace.usercode.translate import graph as g
from headrace.usercode.translate import numbers as n
from headrace.usercode.translate import texts
from headrace.usercode.translate import values as v
from headrace.usercode.translate.boundary import entering
from headrace.usercode.translate.graph import Node
from headrace.usercode.translate.machine import DICTS, SEQUENCES, Machine, Varies, alive, constant, folded, is_data
from headrace.usercode.translate.values import (
    ABSENT,
    Cases,
    Column,
    Decline,
    Escape,
    Item,
    Known,
    Mapping,
    Passed,
    Series,
    Value,
)

MOST_ITEMS = 2000  # in a loop that is written out
_FEW_PLACES = 4
_FEW_KEYS = 10  # comparisons that are quicker than hashing


class _Other:
    """Stands for any key that a table lacks."""


OTHER = Known(_Other())


def is_dict(value: Value) -> bool:
    return isinstance(value, Mapping) or (isinstance(value, Known) and type(value.value) in DICTS)


def has(value: Value) -> Node:
    """Where a dict's entry is not absent."""
    if isinstance(value, Cases):
        return g.not_(value.where(*[number for number, option in enumerate(value.options) if option is ABSENT]))
    return g.lit(value is not ABSENT)


def entries(m: Machine, value: Value) -> list[tuple[Any, Item]]:
    if isinstance(value, Known):
        return [(key, Item(Known(part))) for key, part in value.value.items()]
    assert isinstance(value, Mapping)
    found = [(key, v.without_absent(part), has(part)) for key, part in value.entries.items()]
    return [(key, Item(part, present)) for key, part, present in found if part]


def view(m: Machine, value: Value, what: str) -> Series:
    """A dict's `keys`, `values` or `items`."""
    if isinstance(value, Mapping) and not value.ordered:
        raise Decline("walks a dict whose keys are in an order that varies")
    shape: Callable[[Value, Value], Value] = {"keys": lambda k, _: k, "values": lambda _, x: x}.get(what, v.tuple_of)
    found = Series("view", [Item(shape(Known(key), item.value), item.present) for key, item in entries(m, value)])
    if isinstance(value, Mapping):
        found.sources = [(value, value.keys_version if what == "keys" else value.version, what == "keys")]
    return found


def iterator(m: Machine, source: Value) -> Series:
    """What walking `source` gives. It must be used before the source changes."""
    if isinstance(source, Cases):
        return _transposed(m, source)
    source = view(m, source, "keys") if is_dict(source) else source
    if isinstance(source, Series):
        require_unchanged(source)
        if source.spent or source.kind == "set":
            raise Decline("walks a set, or an iterator for a second time")
        source.spent = source.kind == "iterator"
        found = Series("iterator", source.items)
        found.ragged_only_at_end = source.ragged_only_at_end
        found.sources = [*source.sources, (source, source.version, False)]
        return found
    if isinstance(source, Known) and is_data(source.value) and not isinstance(source.value, set | frozenset):
        if folded(len, source).value > MOST_ITEMS:
            raise Decline(f"loops more than {MOST_ITEMS:,} times")
        return Series("iterator", [Item(Known(item)) for item in source.value])
    if isinstance(source, Column) and source.kind is not str:
        raise Escape
    raise Decline(f"loops over {v.described(source)} that is not a constant list")


def _transposed(m: Machine, source: Cases) -> Series:
    """A choice between lists, as one list of choices."""
    walks = m.options(source, lambda number: iterator(m, alive(source.options[number])))
    found = Series("iterator", [])
    found.sources = [origin for walk in walks if walk for origin in walk.sources]
    found.ragged_only_at_end = not any(walk.gaps for walk in walks if walk)
    for at in range(max(len(walk.items) for walk in walks if walk)):
        column = [walk.items[at] if walk and at < len(walk.items) else None for walk in walks]
        present = [walk and (item.present if item else g.FALSE) for walk, item in zip(walks, column, strict=True)]
        value = v.cases(source.index, [item.value if item else None for item in column])
        found.items.append(Item(alive(value), g.pick(source.index, present)))  # type: ignore[arg-type]
    return found


def require_unchanged(walk: Series) -> None:
    for source, version, keys_only in walk.sources:
        if version != (source.keys_version if keys_only and isinstance(source, Mapping) else source.version):
            raise Decline("changes a container while it is being walked")


def length(m: Machine, value: Value) -> Value:
    if isinstance(value, Known):
        return folded(len, value)
    if isinstance(value, Column) and value.kind is str:
        return texts.length(value.node)
    if isinstance(value, Passed) and isinstance(value.type, t.ListOf):
        return Column(int, g.expr(lambda items: items.list.len().cast(pl.Int64), value.node), bound=2**32)
    if isinstance(value, Column) or (isinstance(value, Series) and value.kind == "iterator"):
        raise Escape
    if not isinstance(value, Series | Mapping) or getattr(value, "kind", None) == "set":
        raise Decline(f"takes the length of {v.described(value)}")
    items = iterator(m, value).items if isinstance(value, Series) else [item for _, item in entries(m, value)]
    optional = [v.as_int(Column(bool, item.present)) for item in items if item.present is not g.TRUE]
    fixed = len(items) - len(optional)
    return (
        Column(int, g.expr(pl.sum_horizontal, g.lit(fixed), *optional), bound=len(items)) if optional else Known(fixed)
    )


def enumerated(m: Machine, key: Value, keys: Iterable[Any]) -> Value:
    """A key that varies as a choice among the constants `keys`, or `OTHER` where it equals none."""
    keys = list(keys)

    def one(part: Value) -> Value:
        if isinstance(part, Series) and part.kind == "tuple":
            alike = [known for known in keys if isinstance(known, tuple) and len(known) == len(part.items)]
            parts = [enumerated(m, inner, [known[at] for known in alike]) for at, inner in enumerate(part.values)]
            return m.each(lambda *chosen: Known(tuple(map(constant, chosen))), *parts)
        if isinstance(part, Known) and (is_data(part.value) or part is OTHER):
            return part
        if not isinstance(part, Column) or not all(map(is_data, keys)):
            raise Decline(f"looks up {v.described(part)}")
        possible = list(dict.fromkeys(part.kind(known) for known in keys if _can_equal(part.kind, known)))
        return alive(v.cases(_position_among(part, possible), [*map(Known, possible), OTHER]))

    return m.each(one, key)


def _can_equal(kind: type, known: Any) -> bool:
    try:
        return bool(isinstance(known, str) == (kind is str) and kind(known) == known and v.scalar_kind(kind(known)))
    except (TypeError, ValueError, OverflowError):
        return False


def _position_among(column: Column, keys: list[Any]) -> Node:
    if len(keys) <= _FEW_KEYS:
        index = g.position(len(keys))
        for number, key in reversed(list(enumerate(keys))):
            index = g.select(n.test(operator.eq, column.node, g.lit(key)), g.position(number), index)
        return index
    return g.expr(_hashed, column.node, keys=tuple(keys))


def _hashed(column: pl.Expr, keys: tuple[Any, ...]) -> pl.Expr:
    if isinstance(keys[0], str):
        return column.cast(pl.Enum(keys), strict=False).to_physical().cast(pl.UInt32).fill_null(len(keys))
    return column.replace_strict(list(keys), list(range(len(keys))), default=len(keys), return_dtype=pl.UInt32)


def _keys_of(value: Value) -> Iterable[Any]:
    return value.entries if isinstance(value, Mapping) else constant(value)


def entry(m: Machine, container: Value, key: Value) -> Value:
    """The value under a key in a dict, or in a choice of dicts; `ABSENT` where there is none."""
    dicts = [option for option in v.options_of(container) if is_dict(option)]

    def one(table: Value, known: Value) -> Value:
        if not is_dict(table) or not isinstance(known, Known):
            raise Escape
        try:
            if isinstance(table, Mapping):
                return table.entries.get(known.value, ABSENT)
            return Known(constant(table)[known.value]) if known.value in constant(table) else ABSENT
        except TypeError:
            raise Escape from None

    is_known = all(isinstance(option, Known) for option in v.options_of(key))
    keys = () if is_known else dict.fromkeys(known for table in dicts for known in _keys_of(table))
    return m.each(one, container, enumerated(m, key, keys))


def is_table(value: Value) -> bool:
    """Whether it is a dict wherever it is not None."""
    options = [option for option in v.options_of(value) if not v.is_none(option)]
    return bool(options) and all(map(is_dict, options))


def item(m: Machine, container: Value, key: Value) -> Value:
    """`container[key]`."""
    if is_table(container):
        return m.present(entry(m, container, key))
    sizes = {_size(option) for option in v.options_of(container)} if isinstance(key, Column) else set()
    if len(sizes) == 1 and (size := sizes.pop()):  # rows of one table, so the index is checked once
        key = _place(m, size, key)
    return m.each(partial(_item, m), container, key)


def _size(value: Value) -> int | None:
    if isinstance(value, Known) and type(value.value) in (list, tuple):
        return len(value.value)
    return (
        len(value.items)
        if isinstance(value, Series) and not any(x.present is not g.TRUE for x in value.items)
        else None
    )


def _item(m: Machine, container: Value, key: Value) -> Value:
    if is_dict(container):
        return item(m, container, key)
    if isinstance(key, Series) and isinstance(container, Known) and hasattr(container.value, "ndim"):
        sizes = zip(key.values, container.value.shape, strict=True)
        places = [m.each(partial(_place, m, size), part) for part, size in sizes]
        return m.each(lambda *chosen: folded(operator.getitem, container, v.tuple_of(*chosen)), *places)
    if isinstance(container, Known) and isinstance(key, Known):
        return folded(operator.getitem, container, key)
    if isinstance(container, Column) and container.kind is str:
        if isinstance(key, Known) and isinstance(key.value, slice):
            return texts.sliced(m, container, key.value)
        return texts.character(m, container.node, _index(key))
    if isinstance(container, Passed) and isinstance(container.type, t.ListOf) and v.as_column(key):
        count, at = alive(v.as_column(length(m, container))).node, v.as_int(_index(key))
        m.doubt(texts.outside(at, count))
        if isinstance(container.type.item.base, t.Struct | t.ListOf):
            raise Decline("walks a list of structs or of lists, such as a group's rows")
        return entering(
            g.expr(lambda items, at: items.list.get(at, null_on_oob=True), container.node, at), container.type.item
        )
    if isinstance(container, Series) and container.kind in ("list", "tuple") and isinstance(key, Known):
        found = folded(operator.getitem, Known(container.values), key).value
        return Series(container.kind, [Item(part) for part in found], m.active) if isinstance(found, list) else found
    if isinstance(container, Known | Series) and isinstance(key, Column):
        size = len(container.values) if isinstance(container, Series) else folded(len, container).value
        return m.each(partial(_item, m, container), _place(m, size, key))
    raise Decline(f"indexes {v.described(container)} with {v.described(key)}")


def _index(key: Value) -> Column:
    column = n.number(key)
    if column.kind is float or (column.kind is bool and column.numpy is not False):
        raise Escape
    return column


def _place(m: Machine, count: int, key: Value) -> Value:
    """A varying index into `count` items, as a choice among their positions."""
    if not isinstance(key, Column):
        return key
    if count > v.MOST_OPTIONS:
        raise Decline(f"indexes a list of more than {v.MOST_OPTIONS:,} items")
    at = v.as_int(_index(key))
    m.doubt(g.not_(g.expr(pl.Expr.is_between, at, g.lit(-count), g.lit(count - 1))))
    if count <= _FEW_PLACES:
        index = g.position(0)
        for number in range(1, count):
            here = g.any_of([n.test(operator.eq, at, g.lit(form)) for form in (number, number - count)])
            index = g.select(here, g.position(number), index)
    else:
        wrapped = g.select(n.test(operator.lt, at, g.lit(0)), g.expr(operator.add, at, g.lit(count)), at)
        index = g.expr(lambda at, last: at.clip(0, last).cast(pl.UInt32), wrapped, last=count - 1)
    return alive(v.cases(index, [Known(number) for number in range(count)]))


def among_constants(m: Machine, key: Value, container: Value) -> Value | None:
    """`key in container`, if that is a dict or holds only constants."""
    if is_table(container):
        return v.flag(has(entry(m, container, key)))
    if isinstance(container, Series) and container.kind != "iterator":
        require_unchanged(container)
        container = Series("tuple", container.items)
    try:
        members = constant(container)
    except Varies:
        return None
    if not isinstance(members, SEQUENCES) or (isinstance(members, range) and len(members) > v.MOST_OPTIONS):
        return None
    if not all(v.scalar_kind(member) or isinstance(member, tuple | None) for member in members):
        return None
    if any(member != member for member in members):
        raise Decline("looks for NaN in a list")
    lookup = Known(frozenset(members))
    found = enumerated(m, key, members)
    return m.each(lambda known: Known(known is not OTHER and folded(operator.contains, lookup, known).value), found)


def store(m: Machine, container: Value, key: Value, value: Value) -> Value:
    """`container[key] = value`, or with `ABSENT`, `del container[key]`."""

    def one(target: Value, place: Value) -> Value:
        if not isinstance(target, v.Made) or getattr(target, "kind", "list") != "list":
            raise Decline(f"changes {v.described(target)} that it did not make")
        try:
            known = constant(place)
        except Varies:
            raise Decline("stores under a key that varies") from None
        if isinstance(target, Mapping):
            folded(hash, place)
            old, rows = target.entries.get(known, ABSENT), m.changing(target)
            if has(old) is not g.TRUE or value is ABSENT:
                target.keys_version += 1
                target.ordered &= value is ABSENT or known not in target.entries or known == [*target.entries][-1]
            target.entries[known] = alive(v.merge(rows, value, old))
        elif isinstance(target, Series):
            if value is ABSENT or isinstance(known, slice):
                raise Decline("removes items from a list")
            old = _item(m, target, Known(known))
            target.items[known] = Item(alive(v.merge(m.changing(target), value, old)))
        return v.NONE

    return m.each(one, container, key)


def extend(m: Machine, target: Series, items: Sequence[Item]) -> None:
    rows = m.changing(target)
    target.items += [Item(part.value, g.and_(rows, part.present)) for part in items]
    if len(target.items) > MOST_ITEMS:
        raise Decline(f"makes a list of more than {MOST_ITEMS:,} items")


def update(m: Machine, target: Value, source: Value) -> Value:
    """`target.update(source)`."""
    if isinstance(source, Cases):
        return m.each(partial(update, m, target), source)
    if is_dict(source):
        if isinstance(target, Mapping) and isinstance(source, Mapping):
            target.ordered &= source.ordered
        pairs = [Item(v.tuple_of(Known(key), part.value), part.present) for key, part in entries(m, source)]
    else:
        pairs = iterator(m, source).items
    for pair in pairs:
        m.under(pair.present, partial(lambda given: store(m, target, *unpacked(m, given, 2)), pair.value))
    return v.NONE


def unpacked(m: Machine, value: Value, count: int) -> list[Value]:
    """The items of a sequence that must have `count` of them."""
    if isinstance(value, Passed) and isinstance(value.type, t.ListOf):
        m.doubt(n.test(operator.ne, alive(v.as_column(length(m, value))).node, g.lit(count)))
        return [_item(m, value, Known(at)) for at in range(count)]
    items = iterator(m, value).items
    if len(items) < count:
        raise Escape
    # Rows with other items than the first `count` are left to Python, whether or not it would raise.
    m.doubt(g.any_of([*(g.not_(part.present) for part in items[:count]), *(part.present for part in items[count:])]))
    return [part.value for part in items[:count]]
