"""What a Python name stands for while a function is read: one value for all rows, or one that varies."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from headrace.plan import types as t
from headrace.usercode.translate import graph as g
from headrace.usercode.translate.graph import Node

LARGEST, EXACT = 2**63 - 1, 2**53  # of an Integer; of the whole numbers that a float holds exactly
MOST_OPTIONS = 100_000
_MOST_MERGED = 200  # constants that a variable may be, before it is made a column
clock = itertools.count()


class Decline(Exception):
    """The function cannot be translated. The message follows "it"."""

    line: int | None = None
    file: str | None = None


class Escape(Exception):
    """The rows that reach this point are left to Python, which most often raises an exception for them."""


class Value:
    __slots__ = ()


class Known(Value):
    """A Python object that is the same for every row, and is never changed."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


NONE = Known(None)
ABSENT = Known(object())  # an unbound name, or a key that a dict lacks


class Column(Value):
    """A bool, int, float or str that varies. `numpy` says whether it is NumPy's kind; None if that varies too."""

    __slots__ = ("bound", "kind", "node", "numpy")

    def __init__(self, kind: type, node: Node, numpy: bool | None = False, bound: int = LARGEST + 1) -> None:
        self.kind, self.node, self.numpy = kind, node, numpy
        self.bound = 1 if kind is bool else bound  # an int is no further than this from zero


class Passed(Value):
    """A value of another type, such as a list or a date, that stays in its column."""

    __slots__ = ("node", "type")

    def __init__(self, node: Node, type: t.Type) -> None:
        self.node, self.type = node, type


class Cases(Value):
    """On each row, the option that `index` numbers. None is an option that no translated row takes."""

    __slots__ = ("index", "options")

    def __init__(self, index: Node, options: Sequence[Value | None]) -> None:
        self.index, self.options = index, options

    def where(self, *numbers: int) -> Node:
        return g.among(self.index, len(self.options), numbers)


class Item(NamedTuple):
    value: Value
    present: Node = g.TRUE


class Made(Value):
    """A container that the call made, on the rows where `born` holds. It has identity, as Python's do."""

    def __init__(self, born: Node | None) -> None:
        self.born, self.age = born, next(clock)
        self.version = 0
        self.frozen = False  # a copy of it is in use


class Series(Made):
    """A list, tuple, set, view or iterator. The last two hold the containers that they are drawn from."""

    def __init__(self, kind: str, items: Sequence[Item], born: Node | None = None) -> None:
        super().__init__(born)
        self.kind, self.items = kind, list(items)
        self.sources: list[tuple[Made, int, bool]] = []  # each with its version, and whether only its keys matter
        self.spent = False
        self.ragged_only_at_end = False  # each row has some of the first items, and none after those

    @property
    def gaps(self) -> bool:
        return not self.ragged_only_at_end and any(item.present is not g.TRUE for item in self.items)

    @property
    def values(self) -> list[Value]:
        if any(item.present is not g.TRUE for item in self.items):
            raise Decline("needs the positions in a list whose length varies")
        return [item.value for item in self.items]


class Mapping(Made):
    """A dict with constant keys. A key that only some rows have is `ABSENT` on the others."""

    def __init__(self, entries: dict[Any, Value], born: Node | None = None) -> None:
        super().__init__(born)
        self.entries = entries
        self.keys_version = 0
        self.ordered = True  # every row has its keys in the order of `entries`


def tuple_of(*values: Value) -> Series:
    return Series("tuple", [Item(value) for value in values])


def scalar_kind(value: Any) -> tuple[type, bool] | None:
    """The kind of column that holds this constant exactly, and whether it is NumPy's."""
    kind, numpy = type(value), sys.modules.get("numpy")
    if kind in (bool, float, str) or (kind is int and -LARGEST - 1 <= value <= LARGEST):
        return kind, False
    kinds = {numpy.float64: float, numpy.int64: int, numpy.bool_: bool, numpy.str_: str} if numpy else {}
    return (kinds[kind], True) if kind in kinds else None


def as_column(value: Value | None) -> Column | None:
    if isinstance(value, Known) and (found := scalar_kind(value.value)):
        plain = found[0](value.value)
        if found[0] is str and not plain.isascii():
            plain.encode()  # refuses a lone surrogate, which no column holds
        return Column(found[0], g.lit(plain), found[1], abs(plain) if found[0] is int else 1)
    return value if isinstance(value, Column) else None


def flag(condition: Node, numpy: bool | None = False) -> Value:
    return Known(condition.data) if condition.op == "lit" and numpy is False else Column(bool, condition, numpy)


def as_float(column: Column) -> Node:
    if column.kind is float:
        return column.node
    return _cast(column.node, float)


def as_int(column: Column) -> Node:
    return _cast(column.node, int) if column.kind is bool else column.node


def _cast(source: Node, kind: type) -> Node:
    if source.op == "lit":
        return g.lit(kind(source.data))
    if source.op == "table":
        return g.pick(source.args[0], [g.lit(kind(option)) for option in source.data])
    return g.expr(pl.Expr.cast, source, dtype=pl.Float64 if kind is float else pl.Int64)


def is_none(value: Value) -> bool:
    return isinstance(value, Known) and value.value is None


def options_of(value: Value) -> list[Value]:
    return [option for option in value.options if option] if isinstance(value, Cases) else [value]


def merge(condition: Node, a: Value | None, b: Value | None) -> Value | None:
    """`a` where the condition holds, and `b` elsewhere."""
    if a is None or condition is g.FALSE:
        return b
    if b is None or a is b or condition is g.TRUE:
        return a
    sides = [narrowed(a, condition), narrowed(b, g.not_(condition))]
    merged = cases(g.select(condition, g.position(0), g.position(1)), sides, distinct=True)
    return by_kind(merged) if isinstance(merged, Cases) and len(merged.options) > _MOST_MERGED else merged


def narrowed(value: Value, condition: Node) -> Value | None:
    """`value`, less the options that plainly cannot be taken where the condition holds."""
    if not isinstance(value, Cases) or len(value.options) > 4 or condition is g.TRUE:
        return value
    possible = [
        o if o and g.and_(condition, value.where(n)) is not g.FALSE else None for n, o in enumerate(value.options)
    ]
    return _chosen(value.index, possible)


def cases(index: Node, options: Sequence[Value | None], distinct: bool = False) -> Value | None:
    """The value that is `options[index]`, with no cases inside cases, and one column for each kind."""
    nested = [option for option in options if isinstance(option, Cases)]
    if nested or distinct:
        index, options = _flattened(index, options, nested)
    found = _chosen(index, options)
    varies = isinstance(found, Cases) and any(isinstance(option, Column) for option in options)
    return by_kind(found) if found and varies else found


def _chosen(index: Node, options: Sequence[Value | None]) -> Value | None:
    if index.op == "lit":
        only: Value | None = options[index.data]
        return only
    live = [option for option in options if option]
    first = _identity(live[0]) if live else None
    return Cases(index, options) if any(_identity(option) != first for option in live) else next(iter(live), None)


def _identity(value: Value) -> Any:
    if isinstance(value, Known):
        return (type(value.value), repr(value.value)) if scalar_kind(value.value) else id(value.value)
    return value


def _flattened(
    index: Node, options: Sequence[Value | None], nested: list[Cases]
) -> tuple[Node, Sequence[Value | None]]:
    if sum(len(inner.options) for inner in nested) > MOST_OPTIONS:
        raise Decline(f"chooses among more than {MOST_OPTIONS:,} values")
    if len(nested) > 1 and len(options) > 2 and all(inner.index is nested[0].index for inner in nested):
        width = len(nested[0].options)  # a table with two keys
        if all(len(inner.options) == width for inner in nested):
            pair = g.expr(lambda a, n, b: a * n + b, index, g.position(width), nested[0].index)
            return pair, [o for each in options for o in (each.options if isinstance(each, Cases) else [each] * width)]
    numbers: dict[Any, int] = {}
    flat: list[Value] = []

    def number(option: Value | None) -> Node | None:
        if isinstance(option, Cases):
            return g.pick(option.index, [number(inner) for inner in option.options])
        if option and numbers.setdefault(_identity(option), len(flat)) == len(flat):
            flat.append(option)
        return g.position(numbers[_identity(option)]) if option else None

    positions = [number(option) for option in options]
    return (g.pick(index, positions), flat) if flat else (index, options)


def by_kind(value: Value, floats: bool = False) -> Value:
    """`value` with its options of one kind joined in a column. With `floats`, all numbers are one kind."""
    if not isinstance(value, Cases):
        return value
    columns = [as_column(option) for option in value.options]
    if floats:
        columns = [c and (c if c.kind is str else Column(float, as_float(c), c.numpy)) for c in columns]
    groups: dict[Any, list[int]] = {}
    for number, (option, column) in enumerate(zip(value.options, columns, strict=True)):
        if option:
            groups.setdefault(column.kind if column else _identity(option), []).append(number)
    positions: list[Node | None] = [None] * len(columns)
    joined: list[Value | None] = []
    for numbers in groups.values():
        members = {number: column for number in numbers if (column := columns[number])}
        for number in numbers:
            positions[number] = g.position(len(joined))
        joined.append(_joined(value, members) if len(members) > 1 else value.options[numbers[0]])
    if len(joined) > 1:
        return Cases(g.pick(value.index, positions), joined)
    assert joined[0] is not None
    return joined[0]


def _joined(value: Cases, members: dict[int, Column]) -> Column:
    columns = list(members.values())
    nodes = [members[number].node if number in members else None for number in range(len(value.options))]
    numpy = columns[0].numpy if all(column.numpy is columns[0].numpy for column in columns) else None
    return Column(columns[0].kind, g.pick(value.index, nodes), numpy, max(column.bound for column in columns))


def described(value: Value) -> str:
    """For a reason to decline."""
    if isinstance(value, Known):
        return f"`{getattr(value.value, '__name__', None) or type(value.value).__name__}`"
    if isinstance(value, Passed):
        return f"a {value.type}"
    kind = value.kind.__name__ if isinstance(value, Column) else value.kind if isinstance(value, Series) else "dict"
    return f"`{kind}`" if isinstance(value, Column | Made) else "a function"


def without_absent(value: Value) -> Value | None:
    """A dict's entry on the rows that have it."""
    if isinstance(value, Cases):
        return _chosen(value.index, [None if option is ABSENT else option for option in value.options])
    return None if value is ABSENT else value
