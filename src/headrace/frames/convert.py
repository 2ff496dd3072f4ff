"""Lowering the conversions that cannot fail."""

import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.lists import each
from headrace.frames.text import as_text
from headrace.frames.values import Record, Value
from headrace.plan import types as t
from headrace.plan.spatial import Geometry, systems_in


def convert(b: Builder, value: Value, source: t.Type, target: t.Type) -> Value:
    have, want = source.base, target.base
    if have == t.NOTHING:
        return v.literal(None, target)
    if want == t.ANYTHING:
        return as_text(b, value, source)
    if want != have and want in (t.JSON, t.OPEN_ROW):
        from headrace.frames.json import as_json

        text = as_json(b, value, source)
        return text if want == t.JSON else Record({t.REST: text}, value.present if isinstance(value, Record) else None)
    if isinstance(value, Record):
        assert isinstance(have, t.Struct) and isinstance(want, t.Struct)
        fields = {
            name: convert(b, value.fields[name], have.fields[name], part)
            if name in have.fields
            else v.literal(None, part)
            for name, part in want.fields.items()
        }
        return Record(fields, value.present)
    if isinstance(have, Geometry):
        from headrace.frames.geometry import converted

        return converted(b, value, have, want)
    dtype = v.dtype_of(want)
    if v.dtype_of(have) == dtype and systems_in(have) == systems_in(want):
        return value
    if isinstance(have, t.ListOf) and isinstance(want, t.ListOf) and want.item.base not in t.NUMBERS:
        item, wanted = have.item, want.item
        return each(b, value, item, wanted, lambda inner, part: convert(inner, part, item, wanted))
    return (
        value.cast(dtype)
        if not isinstance(dtype, pl.Datetime)
        else value.dt.cast_time_unit(dtype.time_unit).cast(dtype)
    )
