"""tsdat's helper functions."""

import os
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from headrace.datasets import naming, tables
from headrace.datasets.model import Dataset, add_note
from headrace.dialects.tsdat.current import code_version
from headrace.dialects.tsdat.recipe import datastream
from headrace.dialects.tsdat.sections import read_config
from headrace.extras import require
from headrace.plan.diagnostics import HeadraceError
from headrace.quality.checks import QualityFailure

ConfigError = DefinitionError = HeadraceError
DataQualityError = QCError = QualityFailure
_UNSTABLE = ("history", "code_version")


def get_version() -> str:
    """The release of tsdat whose behaviour is followed."""
    return "0.10.0"


def get_code_version() -> str:
    return code_version(Path.cwd())


def read_yaml(filepath: str | os.PathLike[str]) -> dict[str, Any]:
    return read_config(Path(filepath))


def get_datastream(**attrs: str) -> str:
    return attrs.get("datastream") or datastream(attrs)


def get_start_time(dataset: Any) -> Any:
    return require("pandas", "ingest").Timestamp(np.nanmin(dataset["time"].values))


def get_start_date_and_time_str(dataset: Any) -> tuple[str, str]:
    return DSUtil.datetime64_to_string(get_start_time(dataset))


def get_filename(dataset: Any, extension: str, title: str | None = None) -> str:
    parts = [DSUtil.get_datastream_name(dataset), *get_start_date_and_time_str(dataset), title, extension.lstrip(".")]
    return ".".join(filter(None, parts))


def record_corrections_applied(dataset: Any, variable_name: str, message: str) -> None:
    add_note(dataset[variable_name].attrs, message)


def assign_data(dataset: Any, data: Any, variable_name: str) -> Any:
    old = dataset[variable_name]
    if variable_name in dataset.coords:
        return dataset.assign_coords({variable_name: (old.dims, np.asarray(data), old.attrs)})
    old.data = data
    return dataset


def decode_cf(dataset: Any) -> Any:
    return tables.decoded(Dataset.of(dataset))


def assert_close(a: Any, b: Any, check_attrs: bool = True, check_fill_value: bool = True, **tolerances: Any) -> None:
    """Assert that two datasets have nearly the same values, and the same attributes but for history and version."""

    def in_seconds(dataset: Any) -> Any:
        times = {n: v for n, v in dataset.variables.items() if v.dtype.kind == "M"}
        return dataset.assign(
            {n: (v.dims, (v.values - np.datetime64(0, "s")) / np.timedelta64(1, "s")) for n, v in times.items()}
        )

    def described(item: Any) -> dict[str, Any]:
        found = {key: np.ravel(value).tolist() for key, value in item.attrs.items() if key not in _UNSTABLE}
        found.pop("_FillValue", None)
        fill = item.attrs.get("_FillValue", item.encoding.get("_FillValue"))
        return found | ({"_FillValue": [fill]} if check_fill_value and fill is not None and fill == fill else {})

    require("xarray.testing", "ingest").assert_allclose(in_seconds(a), in_seconds(b), **tolerances)
    pairs = [("the dataset", a, b), *((f"`{name}`", a[name], b[name]) for name in a.variables)]
    for what, first, second in pairs if check_attrs else ():
        ours, theirs = described(first), described(second)
        for key in ours.keys() | theirs.keys():
            if not _alike(ours.get(key, []), theirs.get(key, [])):
                raise AssertionError(f"`{key}` of {what} differs: {ours.get(key)} and {theirs.get(key)}")


def _alike(a: list[Any], b: list[Any]) -> bool:
    numeric = len(a) == len(b) and all(isinstance(item, int | float | np.number) for item in (*a, *b))
    return bool(np.allclose(a, b, rtol=1e-6, atol=0, equal_nan=True)) if numeric else a == b


class Template:
    def __init__(self, template: str, regex: str | None = None) -> None:
        self.template = template

    def __str__(self) -> str:
        return self.template

    def substitute(self, mapping: Mapping[str, Any] | None = None, allow_missing: bool = False, **fields: Any) -> str:
        fill = fields.pop("fill", None)
        values = {key: value() if callable(value) else value for key, value in {**(mapping or {}), **fields}.items()}
        if allow_missing and fill is None:
            values = {name: f"{{{name}}}" for name in naming.FIELD.findall(self.template)} | values
        return naming.filled(self.template, values, default=fill)


class DSUtil:
    """The helpers of 0.2."""

    record_corrections_applied = staticmethod(lambda ds, variable, correction: add_note(ds[variable].attrs, correction))

    @staticmethod
    def datetime64_to_string(datetime64: Any) -> tuple[str, str]:
        time: datetime = np.datetime64(datetime64, "s").item()
        return f"{time:%Y%m%d}", f"{time:%H%M%S}"

    @staticmethod
    def datetime64_to_timestamp(variable_data: Any) -> Any:
        return np.asarray(variable_data).astype(np.int64)

    @staticmethod
    def get_datastream_name(ds: Any = None, config: Any = None) -> str:
        attrs = ds.attrs if ds is not None else {}
        found = attrs.get("datastream_name") or attrs.get("datastream")
        return str(found or (config.dataset_definition.attrs["datastream_name"] if config else datastream(attrs)))

    @staticmethod
    def get_start_time(ds: Any) -> tuple[str, str]:
        return get_start_date_and_time_str(ds)

    @staticmethod
    def get_end_time(ds: Any) -> tuple[str, str]:
        return DSUtil.datetime64_to_string(np.nanmax(ds["time"].values))

    @staticmethod
    def get_fill_value(ds: Any, variable_name: str) -> Any:
        return ds[variable_name].attrs.get("_FillValue")

    @staticmethod
    def get_non_qc_variable_names(ds: Any) -> list[str]:
        return [name for name in ds.data_vars if not name.startswith("qc_")]

    @staticmethod
    def get_coordinate_variable_names(ds: Any) -> list[str]:
        return list(ds.coords)

    @staticmethod
    def get_metadata(ds: Any) -> dict[str, Any]:
        return tables.metadata(Dataset.of(ds))

    @staticmethod
    def get_plot_filename(dataset: Any, plot_description: str, extension: str) -> str:
        return get_filename(dataset, extension, plot_description)

    @staticmethod
    def get_dataset_filename(dataset: Any, file_extension: str = ".nc") -> str:
        return get_filename(dataset, file_extension)

    @staticmethod
    def get_raw_start_time(raw_ds: Any, time_var_definition: Any) -> tuple[str, str]:
        raw = raw_ds[time_var_definition.get_input_name()].values
        return DSUtil.datetime64_to_string(np.nanmin(time_var_definition.run_converter(raw)))

    @staticmethod
    def get_raw_filename(raw_dataset: Any, old_filename: str, config: Any) -> str:
        stamp = DSUtil.get_raw_start_time(raw_dataset, config.dataset_definition.get_variable("time"))
        return ".".join([config.pipeline_definition.input_datastream_name, *stamp, "raw", Path(old_filename).name])

    @staticmethod
    def get_date_from_filename(filename: str) -> str:
        return ".".join(Path(filename).name.split(".")[3:5])

    @staticmethod
    def get_datastream_name_from_filename(filename: str) -> str:
        return ".".join(Path(filename).name.split(".")[:3])

    @staticmethod
    def get_datastream_directory(datastream_name: str, root: str = "") -> str:
        return os.path.join(root, datastream_name.partition(".")[0], datastream_name)

    @staticmethod
    def is_image(filename: str) -> bool:
        return Path(filename).suffix.lower() in (
            ".png",
            ".jpg",
            ".jpeg",
            ".gif",
            ".svg",
            ".tif",
            ".tiff",
            ".bmp",
            ".webp",
        )

    @staticmethod
    def plot_qc(ds: Any, variable_name: str, filename: str | None = None) -> None:
        """Draw a series above a row of marks for each of its checks."""
        pyplot = require("matplotlib.pyplot", "ingest")
        figure, (series, marks) = pyplot.subplots(2, sharex=True, figsize=(15, 10), layout="constrained")
        ds[variable_name].plot(ax=series, x="time")
        flags = ds[f"qc_{variable_name}"].transpose("time", ...)
        for row, mask in enumerate(np.ravel(flags.attrs["flag_masks"])):
            failed = (flags.values & int(mask) != 0).reshape(len(flags), -1).any(axis=1)
            marks.plot(ds["time"].values[failed], [row] * failed.sum(), "|", markersize=20)
        meanings = np.ravel(flags.attrs["flag_meanings"])
        marks.set_yticks(range(len(meanings)), meanings)
        marks.set_ylim(-0.5, len(meanings) - 0.5)
        if filename is None:
            pyplot.show()
        else:
            figure.savefig(filename)
        pyplot.close(figure)
