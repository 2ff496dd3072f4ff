"""The types that a Python function's annotations declare."""

import dataclasses
import datetime
import inspect
import typing
from collections import abc
from types import NoneType, UnionType
from typing import Any, NamedTuple

from headrace.plan import types as t
from headrace.plan.diagnostics import Code, error

_SIMPLE: dict[Any, t.Type] = {
    str: t.TEXT, int: t.INTEGER, float: t.FLOATING, bool: t.BOOL,
    datetime.date: t.DATE, datetime.datetime: t.Timestamp(),
}  # fmt: skip
_LISTS = (list, abc.Sequence, abc.Iterable, abc.Iterator, abc.Generator)


class Declared(NamedTuple):
    name: str
    type: t.Type | None  # None if it takes whatever it is given, null included
    required: bool


def declared_parameters(function: Any) -> list[Declared]:
    """The parameters that can be given by position."""
    hints = _hints(function)
    return [
        Declared(item.name, type_of(hints.get(item.name, Any), result=False), item.default is item.empty)
        for item in inspect.signature(function).parameters.values()
        if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD)
    ]


def declared_result(function: Any) -> t.Type | None:
    return type_of(_hints(function).get("return", Any), result=True)


def _hints(function: Any) -> dict[str, Any]:
    owner = getattr(function, "func", function)
    try:
        return typing.get_type_hints(owner if inspect.isroutine(owner) or inspect.isclass(owner) else owner.__call__)
    except NameError as unknown:
        message = f"the annotations of `{getattr(owner, '__name__', owner)}` cannot be read: {unknown}"
        raise error(Code.TYPE, message, help="define the types that they name at the top level of the module") from None


def type_of(hint: Any, *, result: bool) -> t.Type | None:
    """The type for an annotation, or None for one that does not settle it, such as `dict`."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        options = [type_of(part, result=result) for part in parts if part is not NoneType]
        common = t.common_type(*filter(None, options))
        return common.or_null(NoneType in parts) if all(options) and common != t.ANYTHING else None
    if origin is typing.Literal:
        return type_of(typing.Union[tuple(map(type, parts))], result=result)  # noqa: UP007
    if origin in _LISTS or (origin is tuple and parts[1:] == (...,)):
        item = type_of(parts[0], result=result) if parts else None
        return item and t.ListOf(item)
    if typing.is_typeddict(hint) or (result and (dataclasses.is_dataclass(hint) or hasattr(hint, "_fields"))):
        fields = {name: type_of(part, result=result) for name, part in _hints(hint).items()}
        optional = getattr(hint, "__optional_keys__", ())
        loose = t.JSON if result else t.ANYTHING.or_null()
        return t.Struct({name: (part or loose).or_null(name in optional) for name, part in fields.items()})
    return _SIMPLE.get(hint) if isinstance(hint, type) else None
