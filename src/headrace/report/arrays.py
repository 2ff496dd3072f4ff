"""Comparing gridded files: netCDF and Zarr datasets, and rasters."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from headrace.extras import require
from headrace.files import shown
from headrace.plan.diagnostics import Code, error, listing
from headrace.plan.printer import shorten
from headrace.report.differences import Finding, Rules

_OF_THE_RUN = ("history", "code_version", "date_created")  # attributes that say when or by what a file was made


def dataset_differences(old: Path, new: Path, rules: Rules) -> list[Finding]:
    with _dataset(old) as before, _dataset(new) as after:
        findings = list(_attribute_differences("the file", before.attrs, after.attrs, rules))
        for side, one, other in (("old", before, after), ("new", after, before)):
            if extra := [name for name in one.variables if name not in other.variables and name not in rules.ignore]:
                findings.append(Finding(f"only the {side} one has {listing(extra)}"))
        for name, variable in before.variables.items():
            if name in after.variables and name not in rules.ignore:
                other = after.variables[name]
                other = other.transpose(*variable.dims) if set(other.dims) == set(variable.dims) else other
                findings += _attribute_differences(f"`{name}`", variable.attrs, other.attrs, rules)
                findings += _value_differences(f"`{name}`", variable.dims, variable.values, other.values, rules)
    return findings


def _dataset(path: Path) -> Any:
    try:
        return require("xarray", "ingest").open_dataset(path, engine="zarr" if path.is_dir() else "netcdf4")
    except (OSError, ValueError) as refusal:
        raise error(Code.INPUT, f"`{shown(path)}` cannot be read as a dataset", causes=[str(refusal)]) from None


def raster_differences(old: Path, new: Path, rules: Rules) -> list[Finding]:
    rasterio = require("rasterio", "geo")
    with rasterio.open(old) as before, rasterio.open(new) as after:
        if before.crs != after.crs or not before.transform.almost_equals(after.transform, abs(before.res[0]) * 1e-6):
            return [
                Finding(
                    "the grids differ", [f"{file.crs}: {file.bounds}, cells of {file.res}" for file in (before, after)]
                )
            ]
        cells = [
            (file.read(masked=True).astype(float).T * file.scales + file.offsets).T.filled(float("nan"))
            for file in (before, after)
        ]
    return list(_value_differences("the raster", ("band", "row", "column"), cells[0], cells[1], rules))


def _attribute_differences(owner: str, old: dict[str, Any], new: dict[str, Any], rules: Rules) -> Iterator[Finding]:
    numpy = require("numpy", "ingest")

    def plain(value: Any) -> str:
        return repr(numpy.asarray(value).tolist())

    names = [name for name in old | new if name not in (*_OF_THE_RUN, *rules.ignore)]
    changes = [
        f"{name}: {a} became {b}" for name in names if (a := plain(old.get(name))) != (b := plain(new.get(name)))
    ]
    if changes:
        yield Finding(f"the attributes of {owner} differ", [shorten(change, 300) for change in changes[: rules.most]])


def _value_differences(what: str, axes: Sequence[str], old: Any, new: Any, rules: Rules) -> Iterator[Finding]:
    numpy = require("numpy", "ingest")
    if old.shape != new.shape:
        yield Finding(f"the shape of {what} changed from {old.shape} to {new.shape}")
        return
    if "f" in (old.dtype.kind, new.dtype.kind) and {old.dtype.kind, new.dtype.kind} <= set("fiub"):
        same = numpy.isclose(old, new, rules.relative, rules.absolute, equal_nan=True)
    else:
        same = (old == new) | ((old != old) & (new != new))  # a missing time is unequal to itself
    if count := int(numpy.size(same) - numpy.count_nonzero(same)):
        first = numpy.flatnonzero(~numpy.asarray(same))[: rules.most]
        places = [numpy.unravel_index(number, old.shape) for number in first]
        examples = [
            f"{', '.join(map('{} {}'.format, axes, at)) or 'value'}: {old[at]} became {new[at]}" for at in places
        ]
        yield Finding(f"{count:,} of the {old.size:,} values of {what} changed", examples)
