"""What the steps on dataset streams share."""

import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headrace.datasets.specs import Ready
from headrace.files import shown
from headrace.formats.tables import Table
from headrace.frames.rows import Tally
from headrace.frames.services import Services
from headrace.plan import types as t
from headrace.plan.declarations import Kind, Step
from headrace.plan.diagnostics import Code, did_you_mean, error, listing


class DatasetStep(Step):
    """A step that takes a whole dataset. It does its work when it is lowered."""

    kind = Kind.WHOLE_INPUT
    takes_datasets = True


def shaped(spec: Any, value: Any) -> Any:
    """A value of `datasets.specs`, from a native struct with the same fields. A dialect gives such values ready."""
    if isinstance(value, Ready):
        return value.value
    options = [part for part in typing.get_args(spec) if part is not types.NoneType]
    if isinstance(spec, types.UnionType):
        return shaped(options[0], value)
    if typing.get_origin(spec) is Sequence:
        return [
            shaped(options[0], item)
            for item in (value if isinstance(value, list | tuple) and not hasattr(value, "_fields") else [value])
        ]
    if not hasattr(spec, "_fields") or isinstance(value, spec):
        return {k: v for k, v in value.items() if v is not None} if isinstance(value, Mapping) else value
    fields = [name for name in spec._fields if name not in ("plugin", "place", "remote")]
    if not isinstance(value, Mapping):
        raise error(Code.TYPE, f"expected a struct of {listing(fields)}, not `{value}`")
    given = {key.replace("-", "_"): part for key, part in value.items() if part is not None}
    for key in given.keys() - set(fields):
        raise error(Code.ARGUMENT, f"`{key}` is none of {listing(fields)}", help=did_you_mean(key, fields))
    if absent := [name for name in fields if name not in given and name not in spec._field_defaults]:
        raise error(Code.ARGUMENT, f"this struct needs {listing(absent)}")
    hints = typing.get_type_hints(spec)
    return spec(**{key: shaped(hints[key], part) for key, part in given.items()})


class _File(Table):
    def __init__(self, path: Path) -> None:
        self.name, self.files, self.type = shown(path), [path], t.Struct({})


def record_input(run: Services, path: Path, rows: int = 0) -> Tally:
    run.reading(_File(path), tally := Tally(rows), whole=True)
    return tally
