"""Writing netCDF-4 by the CF conventions, as xarray would, in a fraction of the time."""

import math
import os
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from headrace.datasets.casting import in_own_type
from headrace.datasets.model import TIME, Dataset, Variable
from headrace.datasets.times import to_counts
from headrace.extras import require
from headrace.plan.diagnostics import Code, error
from headrace.quality.checks import Array, missing

LIBRARY = threading.RLock()  # the netCDF library serves one thread at a time
_CHUNK_BYTES = 1 << 20
_OWN_DEFLATE_BYTES = 4 << 20  # past this much, compressing here repays the import of h5py
_PACKING = ("scale_factor", "add_offset", "_Unsigned", "missing_value", "least_significant_digit", "dtype")
_KEPT_ENCODING = (*_PACKING, "_FillValue", "units", "calendar")


def write_netcdf(dataset: Dataset, path: Path, options: Mapping[str, Any] = {}) -> None:
    """Options: `level` and `engine` of compression, `unlimited` time, and `xarray`, for `Dataset.to_netcdf`."""
    netcdf = require("netCDF4", "ingest")
    level, engine = options.get("level", 1), options.get("engine", "zlib")
    unlimited = {*dataset.encoding.get("unlimited_dims", ()), *[TIME] * options.get("unlimited", True)}
    try:
        with LIBRARY:
            stored = {name: _encoded(dataset, name) for name in dataset.variables}
            if options.get("xarray") or engine != "zlib" or not all(stored.values()):
                _by_xarray(dataset, path, level, engine, unlimited, options.get("xarray", {}))
            else:
                _directly(netcdf, dataset, {n: v for n, v in stored.items() if v}, path, level, unlimited)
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


def _directly(
    netcdf: Any, dataset: Dataset, variables: Mapping[str, Variable], path: Path, level: int, unlimited: set[str]
) -> None:
    numeric = {name: v.values for name, v in variables.items() if v.kind != "O" and v.dims and v.values.size}
    own = numeric if level and sum(values.nbytes for values in numeric.values()) > _OWN_DEFLATE_BYTES else {}
    own = {name: values for name, values in own.items() if name not in dataset.sizes or variables[name].dims == (name,)}
    with netcdf.Dataset(path, "w", format="NETCDF4") as file:
        used = {label for v in variables.values() for label in str(v.attrs.get("coordinates", "")).split()}
        spare = " ".join(sorted(dataset.labels - used))
        file.setncatts(attributes(dataset.attrs | ({"coordinates": spare} if spare else {})))
        for dim, size in dataset.sizes.items():
            file.createDimension(dim, None if dim in unlimited else size)
        made = {}
        for name, variable in variables.items():
            chunked = name in numeric and (level or unlimited & set(variable.dims))
            made[name] = file.createVariable(
                name,
                str if variable.kind == "O" else variable.values.dtype,
                variable.dims,
                compression="zlib" if level and name in numeric else None,
                complevel=level,
                chunksizes=_chunk_shape(variable.values) if chunked else None,
                fill_value=variable.fill,
            )
            made[name].setncatts(attributes(variable.attrs))
        for name, variable in variables.items():
            if name not in own and variable.values.size:
                made[name].set_auto_maskandscale(False)
                made[name][...] = variable.values if variable.dims else variable.values[()]
    if own:
        _deflate_into(path, own, level)


def _chunk_shape(values: Array) -> tuple[int, ...]:
    """Whole rows, about a megabyte in all, in chunks of equal length."""
    count = -(-values.nbytes // _CHUNK_BYTES)
    return (-(-len(values) // count), *values.shape[1:])


def _deflate_into(path: Path, arrays: Mapping[str, Array], level: int) -> None:
    """Shuffle and deflate the chunks on every core. The library would do the same on one, five times slower."""
    import zlib

    h5py, isal = require("h5py", "ingest"), require("isal.isal_zlib", "ingest")
    compress = isal.compress if level == 1 else zlib.compress

    def packed(part: Array, rows: int) -> bytes:
        if len(part) < rows:
            part = np.concatenate([part, np.zeros((rows - len(part), *part.shape[1:]), part.dtype)])
        shuffled = np.ascontiguousarray(np.ascontiguousarray(part).view(np.uint8).reshape(-1, part.itemsize).T)
        return bytes(compress(shuffled.reshape(-1).data, level))

    threads = int(os.environ.get("POLARS_MAX_THREADS") or os.cpu_count() or 1)
    with h5py.File(path, "r+") as file, ThreadPoolExecutor(threads) as pool:
        for name, values in arrays.items():
            stored, rows = file[name], _chunk_shape(values)[0]
            if stored.shape != values.shape:
                stored.resize(values.shape)
            starts = range(0, len(values), rows)
            chunks = pool.map(packed, [values[start : start + rows] for start in starts], [rows] * len(starts))
            for start, chunk in zip(starts, chunks, strict=True):
                stored.id.write_direct_chunk((start, *[0] * (values.ndim - 1)), chunk)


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
