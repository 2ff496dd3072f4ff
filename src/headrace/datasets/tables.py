"""Datasets as tables: CSV in three layouts, and Parquet. What is missing is an empty cell, or null."""

import csv
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from headrace.datasets.model import TIME, Dataset
from headrace.extras import require
from headrace.plan.diagnostics import Code, error
from headrace.quality.checks import with_gaps


def decoded(dataset: Dataset) -> Any:
    """The xarray Dataset that reading the stored file would give: NaN for the fill value, which is in `encoding`."""
    variables = {name: variable.holding(variable.values) for name, variable in dataset.variables.items()}
    for variable in variables.values():
        if variable.kind == "M" and "units" in variable.attrs:
            variable.encoding["units"] = variable.attrs.pop("units")
        for key in variable.attrs:
            variable.encoding.pop(key, None)
    return require("xarray", "ingest").decode_cf(dataset.with_variables(variables).to_xarray(), decode_timedelta=False)


def _frame(dataset: Dataset, names: Iterable[str], order: list[str] | None = None) -> Any:
    """These variables as a pandas frame, indexed by their coordinates."""
    chosen = {name: dataset.variables[name] for name in names}
    dims = list(dict.fromkeys(dim for variable in chosen.values() for dim in variable.dims)) or [TIME]
    chosen = {dim: dataset.variables[dim] for dim in dims if dim in dataset.variables} | chosen
    plain = {name: v.holding(with_gaps(v.values, v.fill)) for name, v in chosen.items()}
    dims = [dim for dim in order if dim in dims] if order else sorted(dims, key=lambda dim: dim != TIME)
    return Dataset(plain).to_xarray().to_dataframe(dims)


def _measured(dataset: Dataset) -> list[str]:
    return [name for name, variable in dataset.variables.items() if variable.dims != (name,)]


def _by_dims(dataset: Dataset) -> dict[tuple[str, ...], list[str]]:
    """The variables that share a table. Scalars join those along time."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in _measured(dataset):
        dims = tuple(sorted(dataset.variables[name].dims, key=lambda dim: dim != TIME))
        groups.setdefault(dims or (TIME,), []).append(name)
    return groups or {(TIME,): [TIME]}


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _plain_attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in attrs.items()}


def metadata(dataset: Dataset) -> dict[str, Any]:
    variables = {name: _plain_attributes(variable.attrs) for name, variable in dataset.variables.items()}
    return {"attributes": _plain_attributes(dataset.attrs), "variables": variables}


def write_parquet(dataset: Dataset, path: Path, options: Mapping[str, Any]) -> None:
    _frame(dataset, _measured(dataset), options.get("order")).to_parquet(path, **options.get("write", {}))


def write_csv(dataset: Dataset, path: Path, options: Mapping[str, Any]) -> None:
    """One table, with the attributes beside it in `NAME.yaml`."""
    if len(dataset.sizes) > 1:
        message = f"one CSV file cannot hold {len(dataset.sizes)} dimensions"
        raise error(Code.OUTPUT, message, help="store this dataset as netCDF")
    _frame(dataset, _measured(dataset)).to_csv(path, **options.get("write", {}))
    text = require("yaml", "ingest").safe_dump(json.loads(json.dumps(metadata(dataset), default=str)), sort_keys=False)
    Path(f"{path}.yaml").write_text(text, encoding="utf-8")


def read_sidecar(path: Path, dataset: Dataset) -> None:
    if (sidecar := Path(f"{path}.yaml")).is_file():
        stated = require("yaml", "ingest").safe_load(sidecar.read_bytes()) or {}
        dataset.attrs |= stated.get("attributes") or {}
        for name, attrs in (stated.get("variables") or {}).items():
            if name in dataset.variables:
                dataset.variables[name].attrs |= attrs


def write_csv_set(dataset: Dataset, path: Path, options: Mapping[str, Any]) -> None:
    """A file of global attributes, one of the variables' attributes, and a long table for each set of dimensions."""
    described = metadata(dataset)
    with path.with_suffix(".hdr.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(described["attributes"].items())
    rows = [{"name": name, **described["variables"][name]} for name in _measured(dataset)]
    with path.with_suffix(".attrs.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    for dims, names in _by_dims(dataset).items():
        label = ".".join(dims[1:] if dims[0] == TIME and len(dims) > 1 else dims)
        target = path.with_suffix(f".{_safe(label)}.{len(dims)}d.csv")
        _frame(dataset, names, options.get("order")).to_csv(target, **options.get("write", {}))


def _safe(label: str) -> str:
    return re.sub(r"[^\w.-]", "_", label)


def write_annotated(dataset: Dataset, path: Path, options: Mapping[str, Any]) -> None:
    """For each set of dimensions: `header=N`, then `attribute=value` and `variable:attribute=value`, then the table."""
    described, stem = metadata(dataset), path.name.removesuffix(".csv").removesuffix(".a2e")
    for dims, names in _by_dims(dataset).items():
        frame = _frame(dataset, names).reset_index()
        pairs = [(key, _stated(value)) for key, value in described["attributes"].items()]
        for name in filter(dataset.variables.__contains__, frame):
            pairs += [(f"{name}:dtype", frame[name].dtype)] if dataset.variables[name].kind not in "OU" else []
            pairs += [(f"{name}:{key}", _stated(value)) for key, value in described["variables"][name].items()]
        target = path.with_name(f"{stem}.{_safe('.'.join(dims))}.{len(dims)}d.a2e.csv")
        with target.open("w", encoding="utf-8", newline="") as file:
            file.writelines(f"{key}={value}\n" for key, value in [("header", len(pairs) + 1), *pairs])
            frame.to_csv(file, index=False, date_format="%Y-%m-%d %H:%M:%S.%f", lineterminator="\n")


def _stated(value: Any) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)


def read_annotated(path: Path, origin: str) -> Dataset:
    with path.open(encoding="utf-8-sig") as file:
        count = int(file.readline().partition("=")[2].rstrip(",\n"))
        pairs = [line.rstrip("\n").partition("=")[::2] for _, line in zip(range(count - 1), file, strict=False)]
        types = {key[:-6]: value.strip('"') for key, value in pairs if key.endswith(":dtype")}
        times = [name for name, dtype in types.items() if dtype.startswith("datetime")]
        others = {name: dtype for name, dtype in types.items() if name not in times}
        frame = require("pandas", "ingest").read_csv(file, dtype=others, parse_dates=times, date_format="ISO8601")
    rank = re.search(r"\.(\d)d\.a2e\.csv$", path.name)
    dims = path.name[: rank.start()].split(".")[-int(rank[1]) :] if rank else [frame.columns[0]]
    dataset = Dataset.of(require("xarray", "ingest").Dataset.from_dataframe(frame.set_index(dims)), origin)
    for key, text in pairs:
        name, _, attribute = key.rpartition(":")
        try:
            value = json.loads(text)
        except ValueError:
            value = text.strip('"')
        if not name:
            dataset.attrs[attribute] = value
        elif attribute != "dtype" and name in dataset.variables:
            dataset.variables[name].attrs[attribute] = value
    return dataset
