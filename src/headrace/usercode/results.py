"""What a function returned, as a column of its declared type. Nothing is silently made null."""

import datetime
import numbers
import re
import reprlib
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import cache
from itertools import accumulate, chain, repeat
from types import NoneType
from typing import Any

import polars as pl

from headrace.frames.lists import regrouped
from headrace.frames.values import dtype_of
from headrace.plan import types as t
from headrace.plan.spatial import Geometry

BRIEF = reprlib.Repr()
BRIEF.maxdict = BRIEF.maxlist = BRIEF.maxtuple = 20
BRIEF.maxstring = BRIEF.maxother = 100


class _Noticed(threading.local):
    endless = False  # a document has held a NaN or an infinity, which became null


NOTICED = _Noticed()


class Misfit(Exception):
    """The result at `index` is not of the declared type. `path` leads to the part at fault."""

    def __init__(self, index: int, value: Any, wanted: str) -> None:
        self.index, self.value, self.wanted = index, value, wanted
        self.path: list[str] = []

    def __str__(self) -> str:
        where = f" for `{'.'.join(self.path)}`" if self.path else ""
        return f"{'nothing' if self.value is None else BRIEF.repr(self.value)}{where}, where {self.wanted} is needed"


def column_of(values: list[Any], type: t.Type, excused: list[bool] | None = None) -> pl.Series:
    """The values as a packed column. `excused` marks those that are null because the struct around them is."""
    base, kinds = type.base, set(map(_type, values))
    if NoneType in kinds and not type.is_nullable and base != t.JSON:
        for index, (value, excuse) in enumerate(zip(values, excused or repeat(False), strict=False)):
            if value is None and not excuse:
                raise Misfit(index, None, _called(base))
    if isinstance(base, t.Struct):
        return _structs(values, kinds, base)
    if isinstance(base, t.ListOf):
        return _lists(values, kinds, base)
    if base == t.JSON:
        return _documents(values)
    if isinstance(base, Geometry):
        from headrace.geo.wkb import column_of_wkb

        return column_of_wkb(pl.Series(_each(values, _wkb, base), dtype=pl.Binary))
    exact, coerce = _SCALARS.get(base, ((), _unchanged))
    if not all(issubclass(kind, exact) and (kind is not bool or base == t.BOOL) for kind in kinds - {NoneType}):
        values = _each(values, coerce, base)
    dtype = dtype_of(base)
    try:
        return pl.Series(values, dtype=dtype)
    except _REFUSALS:
        _each(values, lambda value: pl.Series([value], dtype=dtype), base)
        raise


_type = type
_REFUSALS = (TypeError, ValueError, OverflowError, AttributeError, RecursionError, pl.exceptions.PolarsError)


def _each(values: list[Any], coerce: Callable[[Any], Any], type: t.Type) -> list[Any]:
    done: list[Any] = []
    try:
        done.extend(None if value is None else coerce(value) for value in values)
    except _REFUSALS:
        raise Misfit(len(done), values[len(done)], _called(type)) from None
    return done


def _called(type: t.Type) -> str:
    return "a dict" if isinstance(type, t.Struct) else "a list" if isinstance(type, t.ListOf) else str(type)


def _structs(values: list[Any], kinds: set[type], type: t.Struct) -> pl.Series:
    if not kinds <= {dict, NoneType}:
        values = _each(values, _mapping, type)
    absent = [value is None for value in values] if NoneType in kinds else None
    rows = [value or {} for value in values] if absent else values
    parts = {}
    for name, part in type.fields.items():
        try:
            given = rows if name == t.REST else list(map(dict.get, rows, repeat(name)))
            parts[name] = column_of(given, part, absent)
        except Misfit as misfit:
            misfit.path[:0] = [] if name == t.REST else [name]
            raise
    packed = pl.DataFrame(parts or {"_": pl.Series([None] * len(rows), dtype=pl.Boolean)}).to_struct()
    return packed.zip_with(~pl.Series(absent), packed.clear(len(rows))) if absent else packed


def _lists(values: list[Any], kinds: set[type], type: t.ListOf) -> pl.Series:
    if not kinds <= {list, tuple, NoneType}:
        values = _each(values, _sequence, type)
    lengths = [None if value is None else len(value) for value in values]
    try:
        items = column_of(list(chain.from_iterable(filter(None, values))), type.item)
    except Misfit as misfit:
        misfit.index = bisect_right(list(accumulate(length or 0 for length in lengths)), misfit.index)
        raise
    return regrouped(items, pl.Series(lengths, dtype=pl.Int64))


def _documents(values: list[Any]) -> pl.Series:
    from headrace.frames import documents

    try:
        column = documents.encoded(values, _encoder())
    except _REFUSALS:
        _each(values, _encoder().encode, t.JSON)
        raise
    if not NOTICED.endless:
        NOTICED.endless = _has_endless([values[n] for n in column.str.contains("null", literal=True).arg_true()])
    return column


def _has_endless(values: list[Any]) -> bool:
    """Whether there is a NaN or an infinity anywhere. In MessagePack they start with bytes that text cannot hold."""
    import msgspec

    try:
        return re.search(rb"\xcb[\x7f\xff][\xf0\xf8]\0{6}", msgspec.msgpack.encode(values, enc_hook=_plain)) is not None
    except _REFUSALS:
        return False


@cache
def _encoder() -> Any:
    import msgspec

    return msgspec.json.Encoder(enc_hook=_plain, decimal_format="number")


def _plain(value: Any) -> Any:
    """A value that JSON has no form for, as one that it has."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return _mapping(value) if isinstance(value, Mapping) else _sequence(value)


def _mapping(value: Any) -> dict[Any, Any]:
    names = getattr(value, "_fields", None) or getattr(value, "__dataclass_fields__", None)
    return {name: getattr(value, name) for name in names} if names else dict(value.items())


def _sequence(value: Iterable[Any]) -> list[Any]:
    if isinstance(value, str | bytes | Mapping):
        raise TypeError
    return list(value)


def _number(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    if not isinstance(value, numbers.Real | Decimal):
        raise TypeError
    return value


def _truth(value: Any) -> bool:
    return bool((0, 1).index(_number(value)))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else str(_number(value))


def _date(value: Any) -> datetime.date:
    return (
        datetime.date.fromisoformat(value)
        if isinstance(value, str)
        else datetime.date(value.year, value.month, value.day)
    )


def _wkb(value: Any) -> bytes:
    """From `(wkb, srid)`, the bytes alone, or a Shapely shape."""
    wkb = value[0] if isinstance(value, tuple) and value else getattr(value, "wkb", value)
    if not isinstance(wkb, bytes):
        raise TypeError
    return wkb


def _unchanged(value: Any) -> Any:
    return value


# For each type: the classes that need no work, and what to do with any other value.
_SCALARS: dict[t.Type, tuple[tuple[type, ...], Callable[[Any], Any]]] = {
    t.FLOATING: ((float, int), lambda value: float(_number(value))),
    t.INTEGER: ((int,), lambda value: int(_number(value))),
    t.BOOL: ((bool,), _truth),
    t.TEXT: ((str,), _text),
    t.ANYTHING: ((str,), lambda value: str(value).lower() if isinstance(value, bool) else str(value)),
    t.DATE: ((), _date),
}
