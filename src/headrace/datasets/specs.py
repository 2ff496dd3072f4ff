"""What the dataset steps are told to do. These are plain values, which a dialect can build."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from headrace.plan.plugins import Plugin
from headrace.plan.printer import show_name, show_value
from headrace.plan.spans import Place

COORDINATES, MEASURED = "*coordinates", "*measured"  # stand for all variables of a kind


class Reader(NamedTuple):
    """How to read the files whose path starts with a match of `pattern`."""

    pattern: str = ".*"
    format: str = "csv"  # or netcdf, parquet, zarr, annotated-csv, archive
    options: Mapping[str, Any] = {}
    members: Sequence["Reader"] = ()  # for an archive
    plugin: Plugin | None = None  # (path or bytes, origin) gives a dataset, datasets by name, or None


class Converter(NamedTuple):
    kind: str  # units, time, epoch, grid, mean, linear or nearest
    options: Mapping[str, Any] = {}
    plugin: Plugin | None = None  # (what was found, the dataset so far) changes the variable in that


class Rule(NamedTuple):
    """Where a variable comes from, in the inputs whose name starts with a match of `pattern`."""

    names: Sequence[str]
    pattern: str = ".*"
    converters: Sequence[Converter] = ()
    place: Place | None = None


class Declared(NamedTuple):
    """A variable of the result. One whose only dimension is itself is a coordinate."""

    name: str
    dims: Sequence[str] = ()
    dtype: str | None = None
    attrs: Mapping[str, Any] = {}
    data: Any = None
    rules: Sequence[Rule] = ()
    required: bool = False

    @property
    def is_coordinate(self) -> bool:
        return tuple(self.dims) == (self.name,)


class Check(NamedTuple):
    """A check. Its limit is `limit`, or else the variable's `attribute` (the `item` of it, if that is a list)."""

    kind: str  # missing, compare, jump, outlier or order
    comparison: str = "<"
    limit: float | None = None
    attribute: str | None = None
    item: int = 0
    dim: str | None = None
    rising: bool | None = None
    whole: bool = False  # every value fails if one does
    sees_fill: bool = False  # the fill value is judged as if it had been measured
    plugin: Plugin | None = None  # (bundle, name) gives the failures or None


class Action(NamedTuple):
    """What is done about the values that fail a check."""

    kind: str  # flag, remove, drop, sort or fail
    meaning: str = ""
    assessment: str = "bad"
    bit: int | None = None
    note: str | None = None  # joins `corrections_applied`, or the message of a failure
    ascending: bool = True
    tolerance: float = 0
    shown: int = 5
    plugin: Plugin | None = None  # (bundle, name, failures)


class Output(NamedTuple):
    format: str = "netcdf"  # or csv, csv-set, annotated-csv, parquet, zarr
    extension: str = "nc"
    options: Mapping[str, Any] = {}
    split: str | None = None  # a file for each such length of time
    plugin: Plugin | None = None  # (dataset, path); with no arguments it gives the extension, if that is empty


class Layout(NamedTuple):
    """Where files go, under the output folder. `datasets.naming` describes the templates."""

    folder: str = "{datastream}"
    file: str = "{datastream}.{date}.{time}.{extension}"
    outputs: Sequence[Output] = (Output(),)
    remote: tuple[str, str] | None = None  # an `s3://` location, and the output folder that it stands in for
    fields: Mapping[str, str] = {}  # for the templates, beside the dataset's own attributes


class Ready:
    """Values of this module as a step's argument. It prints as the native struct would, and only once."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @cached_property
    def _text(self) -> str:
        return _shown(self.value)

    def __repr__(self) -> str:
        return self._text


def _shown(value: Any) -> str:
    if hasattr(value, "_fields") and not isinstance(value, Plugin):
        usual = value._field_defaults
        value = {k: v for k, v in value._asdict().items() if k != "place" and (k not in usual or v != usual[k])}
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{show_name(str(k))}: {_shown(v)}" for k, v in value.items() if v is not None) + "}"
    if isinstance(value, Plugin):
        return repr(value)
    return "[" + ", ".join(map(_shown, value)) + "]" if isinstance(value, list | tuple) else show_value(value)
