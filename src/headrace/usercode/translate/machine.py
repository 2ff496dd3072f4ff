"""Which rows have reached the point being read, and which are left to Python.

Every branch is read for all rows at once. A row on which Python would raise, or would give what a column cannot (a
huge integer, a complex number), is *doubted*: the run calls the real function for it. So a translation need only be
right on ordinary rows, and know which those are.
"""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from types import MappingProxyType, NoneType
from typing import Any, TypeVar

from headrace.usercode.translate import graph as g
from headrace.usercode.translate import values as v
from headrace.usercode.translate.graph import Node
from headrace.usercode.translate.values import Cases, Column, Decline, Escape, Known, Made, Value

R = TypeVar("R")
_MOST_STEPS = 400_000
_MOST_COMBINED = 4096  # results worked out while checking, for an operation on several tables
SEQUENCES: tuple[type[Any], ...] = (
    list,
    tuple,
    range,
    set,
    frozenset,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
DICTS = (dict, OrderedDict, MappingProxyType)
_DATA = (NoneType, bool, int, float, str, slice, *SEQUENCES, *DICTS)


def is_data(value: Any) -> bool:
    """Whether Python's operators, applied to this, run none of the user's code."""
    kind = type(value)
    return kind in _DATA or kind.__module__ == "numpy" or (isinstance(value, tuple) and "_fields" in vars(kind))


class Machine:
    def __init__(self) -> None:
        self.doubts: list[Node] = []
        self._active: Node | Callable[[], Node] = g.TRUE  # left as a callable until it is needed
        self._steps = 0
        self._oldest_changeable = -1

    @property
    def active(self) -> Node:
        if not isinstance(self._active, Node):
            self._active = self._active()
        return self._active

    @active.setter
    def active(self, rows: Node) -> None:
        self._active = rows

    def step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Decline("is too long once its loops and tables are written out")

    def doubt(self, condition: Node) -> None:
        if condition is not g.FALSE:
            self.doubts.append(g.and_(self.active, condition))

    def call(self, function: Value, *arguments: Value) -> Value:
        raise NotImplementedError

    def under(self, condition: Node, action: Callable[[], R]) -> R | None:
        """What `action` gives on the rows where the condition holds; None if no row comes out of it."""
        outer = self.active
        self.active = g.and_(outer, condition)
        entered = self.active
        try:
            return None if entered is g.FALSE else action()
        except Escape:
            self.doubts.append(entered)
            return None
        finally:
            self.active = outer

    def either(self, condition: Node, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        return alive(v.merge(condition, self.under(condition, then), self.under(g.not_(condition), otherwise)))

    def options(self, split: Cases, action: Callable[[int], R]) -> list[R | None]:
        """`action(number)` for each option, on the rows that take it."""
        outer, failed = self.active, []
        results: list[R | None] = [None] * len(split.options)
        for number, option in enumerate(split.options):
            self.step()
            self._active = partial(lambda n: g.and_(outer, split.where(n)), number)
            try:
                results[number] = action(number) if option else None
            except (Escape, Decline) as failure:
                if isinstance(failure, Decline) and not (option and v.is_none(option)):
                    raise
                failed.append(number)
        self.active = outer
        if all(result is None for result in results):
            raise Escape
        self.doubt(split.where(*failed) if failed else g.FALSE)
        return results

    def each(self, operation: Callable[..., Value], *values: Value) -> Value:
        """An operation that takes no `Cases`, applied to every combination of options."""
        split = next((value for value in values if isinstance(value, Cases)), None)
        if split is None:
            return operation(*values)

        def option(number: int) -> Value:
            chosen = [alive(x.options[number]) if isinstance(x, Cases) and _together(x, split) else x for x in values]
            return self.each(operation, *chosen)

        return alive(v.cases(split.index, self.options(split, option)))

    def scalars(self, operation: Callable[..., Value], *values: Value, floats: bool = False) -> Value:
        """`each`, except that tables become columns first where a column is involved anyway."""
        sizes = {value.index: len(value.options) for value in values if isinstance(value, Cases)}
        varies = any(isinstance(option, Column) for value in values for option in v.options_of(value))
        if varies or (len(sizes) > 1 and prod(sizes.values()) > _MOST_COMBINED):
            values = tuple(v.by_kind(value, floats) for value in values)
        return self.each(operation, *values)

    def present(self, value: Value) -> Value:
        """`value`, leaving to Python the rows on which it is unbound or missing."""
        if isinstance(value, Cases) and v.ABSENT in value.options:
            return self.each(self.present, value)
        if value is v.ABSENT:
            raise Escape
        return value

    def changing(self, container: Made) -> Node:
        """The rows on which a change to the container now takes effect, of those that have it."""
        if container.frozen or container.age < self._oldest_changeable:
            raise Decline("changes a container that something else is still reading")
        container.version += 1
        return g.TRUE if self.active in (container.born, g.TRUE) else self.active

    @contextmanager
    def eagerly(self) -> Iterator[None]:
        """Around code that Python would run on demand, and so must change nothing."""
        outer, self._oldest_changeable = self._oldest_changeable, next(v.clock)
        try:
            yield
        finally:
            self._oldest_changeable = outer


def _together(a: Cases, b: Cases) -> bool:
    return a.index is b.index and len(a.options) == len(b.options)


def alive(value: R | None) -> R:
    if value is None:
        raise Escape
    return value


class Varies(Exception):
    """A value that was hoped to be constant is not."""


def constant(value: Value, copied: list[Made] | None = None) -> Any:
    """The Python object for a value that is the same on every row. `copied` gathers the containers inside it."""
    if isinstance(value, Known) and value is not v.ABSENT:
        return value.value
    if copied is not None and isinstance(value, Made):
        copied.append(value)
    if isinstance(value, v.Mapping):
        return {key: constant(part, copied) for key, part in value.entries.items() if part is not v.ABSENT}
    kind = {"list": list, "tuple": tuple}.get(value.kind) if isinstance(value, v.Series) else None
    if kind is None or not isinstance(value, v.Series) or any(item.present is not g.TRUE for item in value.items):
        raise Varies
    return kind(constant(item.value, copied) for item in value.items)


def folded(function: Callable[..., Any], *values: Value, **named: Value) -> Known:
    """Call a pure function while checking. Raises `Varies` unless every argument is constant."""
    copied: list[Made] = []
    arguments = [constant(value, copied) for value in values]
    keywords = {name: constant(value, copied) for name, value in named.items()}
    for argument in (*arguments, *keywords.values()):
        if not is_data(argument) and argument not in (int, float, str):
            raise Decline(f"computes with {v.described(Known(argument))}")
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*arguments, **keywords)
    except Exception:
        raise Escape from None
    if isinstance(result, Iterator):
        raise Decline("makes an iterator")
    for container in copied if not v.scalar_kind(result) else ():
        container.frozen = True
    return Known(result)
