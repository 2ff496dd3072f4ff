"""Writing netCDF-4 by the CF conventions, as xarray would, in a fraction of the time."""

import math
import pickle
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from headrace.datasets.casting import in_own_type
from headrace.datasets.chunks import chunk_shape, fill_in
from headrace.datasets.model import TIME, Dataset, Variable
from headrace.datasets.times import to_counts
from headrace.extras import require
from headrace.plan.diagnostics import Code, error
from headrace.quality.checks import missing

LIBRARY = threading.RLock()  # the netCDF library serves one thread at a time
_OWN_DEFLATE_BYTES = 4 << 20  # past this much, compressing here repays the import of h5py
_PACKING = ("scale_factor", "add_offset", "_Unsigned", "missing_value", "least_significant_digit", "dtype")
_KEPT_ENCODING = (*_PACKING, "_FillValue", "units", "calendar")


def write_netcdf(dataset: Dataset, path: Path, options: Mapping[str, Any] = {}) -> None:
    """Options: `level` and `engine` of compression, `unlimited` time, and `xarray`, for `Dataset.to_netcdf`."""
    require("netCDF4", "ingest")
    level, engine = options.get("level", 1), options.get("engine", "zlib")
    unlimited = {*dataset.encoding.get("unlimited_dims", ()), *[TIME] * options.get("unlimited", True)}
    try:
        with LIBRARY:
            stored = {name: _encoded(dataset, name) for name in dataset.variables}
            if options.get("xarray") or engine != "zlib" or not all(stored.values()):
                _by_xarray(dataset, path, level, engine, unlimited, options.get("xarray", {}))
            else:
                _directly(dataset, {n: v for n, v in stored.items() if v}, path, level, unlimited)
    except (TypeError, ValueError, AttributeError, OverflowError, RuntimeError) as refusal:
        raise error(Code.OUTPUT, f"`{path.name}` cannot be written as netCDF", causes=[str(refusal)]) from None


def _encoded(dataset: Dataset, name: str) -> Variable | None:
    """The variable as it is stored, or None if it takes xarray to work that out."""
    variable = dataset.variables[name]
    attrs, kind, encoding = dict(variable.attrs), variable.kind, variable.encoding
    if "/" in name:
        raise ValueError(f"a name cannot hold a `/`, as `{name}` does")
    repacked = kind != "M" and np.dtype(encoding.get("dtype", variable.values.dtype)) != variable.values.dtype
    if repacked or kind not in "fiubMOU" or any(key in encoding for key in _PACKING[:-1]):
        return None
    values, fill = variable.values, variable.fill
    attrs.pop("_FillValue", None)
    if kind == "M":
        counts = to_counts(values, attrs.pop("units", encoding.get("units")))
        if counts is None:
            return None
        values, fill = counts[0], None
        attrs |= {"units": counts[1], "calendar": attrs.get("calendar", "proleptic_gregorian")}
    elif kind == "b":
        values, fill, attrs["dtype"] = values.astype(np.int8), None, "bool"
    elif kind in "OU":
        fill = fill if isinstance(fill, str) else None
        values = np.where(missing(values), fill or "", values.astype(object))
        if not all(isinstance(cell, str) for cell in values.flat):
            return None
    elif kind == "f" and fill is not None and not math.isnan(fill) and (gaps := np.isnan(values)).any():
        values = np.where(gaps, values.dtype.type(fill), values)
    labels = [label for label in sorted(dataset.labels) if set(dataset.variables[label].dims) <= set(variable.dims)]
    if labels and not dataset.is_coordinate(name):
        attrs.setdefault("coordinates", " ".join(labels))
    values = values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
    return Variable(variable.dims, values, in_own_type(attrs, values.dtype), {"_FillValue": fill})


class _Definition(NamedTuple):
    """All that a file is, but for its own attributes and the numbers in its chunks."""

    dims: dict[str, int | None]
    variables: Mapping[str, Variable]
    chunks: dict[str, tuple[int, ...]]
    level: int

    def key(self) -> bytes:
        parts = [
            (n, v.dims, v.values.dtype.str, v.attrs, v.fill, n in self.chunks or v.values)
            for n, v in self.variables.items()
        ]
        return pickle.dumps((self.dims, self.chunks, self.level, parts))

    def write(self, path: Path, attrs: Mapping[str, Any], with_chunks: bool) -> None:
        with require("netCDF4", "ingest").Dataset(path, "w", format="NETCDF4") as file:
            file.setncatts(attrs)
            for dim, size in self.dims.items():
                file.createDimension(dim, size)
            made = {}
            for name, variable in self.variables.items():
                made[name] = file.createVariable(
                    name,
                    str if variable.kind == "O" else variable.values.dtype,
                    variable.dims,
                    compression="zlib" if self.level and name in self.chunks else None,
                    complevel=self.level,
                    chunksizes=self.chunks.get(name),
                    fill_value=variable.fill,
                )
                made[name].setncatts(attributes(variable.attrs))
            for name, variable in self.variables.items():
                if variable.values.size and (with_chunks or name not in self.chunks):
                    made[name].set_auto_maskandscale(False)
                    made[name][...] = variable.values if variable.dims else variable.values[()]


class _Last:
    """The last file that this process wrote. A day's file is nearly always defined as the day before's was."""

    key = b""
    attrs: list[bytes] = []  # each pickled
    blank: tuple[int, bytes] | None = None  # that file with no chunks and only so many of its attributes


def _directly(dataset: Dataset, variables: Mapping[str, Variable], path: Path, level: int, unlimited: set[str]) -> None:
    used = {label for v in variables.values() for label in str(v.attrs.get("coordinates", "")).split()}
    spare = " ".join(sorted(dataset.labels - used))
    attrs, sizes = attributes(dataset.attrs | ({"coordinates": spare} if spare else {})), dataset.sizes
    numeric = {name: v for name, v in variables.items() if v.kind != "O" and v.dims and v.values.size}
    chunks = {
        name: chunk_shape(v.values, v.dims[0] in unlimited)
        for name, v in numeric.items()
        if level or unlimited & set(v.dims)
    }
    definition = _Definition(
        {dim: None if dim in unlimited else n for dim, n in sizes.items()}, variables, chunks, level
    )
    arrays = {name: (numeric[name].values, shape[0]) for name, shape in chunks.items()}
    if not level or any(name in sizes and v.dims != (name,) for name, v in variables.items()):  # HDF5 renames those
        definition.write(path, attrs, with_chunks=True)
    elif sum(values.nbytes for values, _ in arrays.values()) > _OWN_DEFLATE_BYTES:
        definition.write(path, attrs, with_chunks=False)
        fill_in(path, arrays, level)
    elif (later := _from_blank(definition, attrs, path)) is not None:
        fill_in(path, arrays, level, later)
    else:
        definition.write(path, attrs, with_chunks=True)


def _from_blank(definition: _Definition, attrs: dict[str, Any], path: Path) -> dict[str, str] | None:
    """If the last file was defined the same, start this one as a blank of it, and give the attributes still to add."""
    key, items = definition.key(), list(attrs.items())
    before, _Last.attrs = _Last.attrs, [pickle.dumps(item) for item in items]
    if key != _Last.key:
        _Last.key, _Last.blank = key, None
        return None
    same = next((n for n, item in enumerate(_Last.attrs) if item not in before[n : n + 1]), len(items))
    if _Last.blank and _Last.blank[0] > same:
        _Last.blank = None
    count = _Last.blank[0] if _Last.blank else same
    if not all(
        isinstance(text, str) and text and f"{name}{text}".isascii() and name.isidentifier()
        for name, text in items[count:]
    ):
        return None
    if _Last.blank:
        path.write_bytes(_Last.blank[1])
    else:
        definition.write(path, dict(items[:count]), with_chunks=False)
        _Last.blank = count, path.read_bytes()
    return dict(items[count:])


def attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes as a file can hold them: numbers, text, and lists of either."""
    return {str(name): _attribute(value) for name, value in attrs.items() if value is not None}


def _attribute(value: Any) -> Any:
    if isinstance(value, str | float | np.number):
        return value
    array = np.asarray(value) if isinstance(value, int | list | tuple | np.ndarray | np.bool_) else None
    if array is None or array.ndim > 1:
        return str(value)
    if array.dtype.kind in "fiub":
        return array.astype(np.int8) if array.dtype.kind == "b" else array
    texts = [str(item) for item in array.flat]
    return texts[0] if len(texts) == 1 else texts


def for_xarray(dataset: Dataset) -> Any:
    """The dataset with its attributes and encoding as xarray's writers want them."""
    variables = {}
    for name, variable in dataset.variables.items():
        result = variables[name] = variable.holding(variable.values)
        result.encoding = {key: value for key, value in variable.encoding.items() if key in _KEPT_ENCODING}
        if variable.kind == "M":  # xarray makes no time of one that is coarser than its units
            result.data = variable.values.astype("datetime64[ns]")
        if variable.kind in "OU":
            result.data = np.where(missing(variable.values), "", variable.values.astype(object))
            result.encoding.pop("dtype", None)
        moved = ("_FillValue", "units", "calendar") if variable.kind in "Mm" else ("_FillValue",)
        result.encoding |= {key: result.attrs.pop(key) for key in moved if key in result.attrs}
        result.encoding.setdefault("_FillValue", None)
        result.attrs = attributes(in_own_type(result.attrs, variable.values.dtype))
    plain = dataset.with_variables(variables)
    plain.attrs, plain.encoding = attributes(dataset.attrs), {}
    return plain.to_xarray()


def _by_xarray(
    dataset: Dataset, path: Path, level: int, engine: str, unlimited: set[str], options: Mapping[str, Any]
) -> None:
    plain, options = for_xarray(dataset), dict(options)
    given = options.pop("encoding", {})
    for name, variable in plain.variables.items():
        if level and variable.dtype.kind not in "OU" and variable.ndim and "NETCDF3" not in options.get("format", ""):
            variable.encoding |= {"compression": engine, "complevel": level}
        variable.encoding |= given.get(name, {})
    plain.to_netcdf(path, **{"engine": "netcdf4", "unlimited_dims": unlimited & set(plain.dims), **options})


def stored_length(path: Path) -> int:
    with LIBRARY, require("netCDF4", "ingest").Dataset(path) as file:
        dims = file.dimensions
        return len(dims[TIME] if TIME in dims else next(iter(dims.values()), "1"))
