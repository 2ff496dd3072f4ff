"""Instrument ingest beside tsdat 0.10: ten variables, three unit conversions and ten checks, to deflated netCDF.

tsdat's pins clash with ours, so `TSDAT_PYTHON` names the interpreter of an environment that has it.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

from bench.harness import PEERS, Workload, headrace

# name: raw column, raw units, units, mean, spread
VARIABLES = {
    "air_temperature": ("AirT", "degF", "degC", 55, 9),
    "water_temperature": ("SST", None, "degC", 12, 2),
    "pressure": ("Baro", "mbar", "kPa", 1010, 8),
    "humidity": ("RH", None, "%", 70, 8),
    "wind_speed": ("WS", "knots", "m/s", 14, 4),
    "wind_direction": ("WD", None, "degree", 180, 50),
    "wave_height": ("Hs", None, "m", 2, 0.4),
    "wave_period": ("Tp", None, "s", 9, 1.5),
    "salinity": ("Sal", None, "1", 34, 0.5),
    "voltage": ("Batt", None, "V", 12.5, 0.2),
}
HOOKS = """
import pandas as pd
import xarray as xr
from tsdat import DataReader, IngestPipeline


class LoggerReader(DataReader):
    def read(self, input_key: str) -> xr.Dataset:
        return pd.read_csv(input_key).to_xarray()


class Buoy(IngestPipeline):
    def hook_customize_dataset(self, dataset: xr.Dataset) -> xr.Dataset:
        dataset["wave_height"].data = dataset["wave_height"].data * 1.02
        return dataset

    def hook_finalize_dataset(self, dataset: xr.Dataset) -> xr.Dataset:
        return dataset
"""


def _config(variant: int) -> dict:
    def manager(checker: str, *handlers: str, to: str = "DATA_VARS") -> dict:
        flag = {"parameters": {"assessment": "bad", "meaning": f"Failed {checker}"}}
        listed = [{"classname": f"tsdat.{name}", **(flag if name.startswith("Record") else {})} for name in handlers]
        return {
            "name": f"{checker} {to}",
            "checker": {"classname": f"tsdat.{checker}"},
            "handlers": listed,
            "apply_to": [to],
        }

    def limits(raw_units: str | None, units: str, mean: float, spread: float) -> dict:
        convert = {"degF": lambda x: (x - 32) / 1.8, "mbar": lambda x: x / 10, "knots": lambda x: x * 0.5144}
        at = convert.get(raw_units, lambda x: x)
        ends = {"valid": 4.0031, "fail": 3.0031, "warn": 2.0031}
        found = {
            f"{k}_{side}": at(mean + sign * n * spread)
            for k, n in ends.items()
            for side, sign in (("min", -1), ("max", 1))
        }
        return {"units": units, "valid_delta": at(mean + 3.0031 * spread) - at(mean), **found}

    time = {"classname": "tsdat.StringToDatetime", "format": "%d/%m/%Y %H:%M:%S" if variant else "%Y-%m-%d %H:%M:%S"}
    ranges = [f"Check{level}{side}" for level in ("Valid", "Fail", "Warn") for side in ("Min", "Max")]
    return {
        "classname": "tsdat.IngestPipeline",
        "triggers": [],
        "retriever": {
            "classname": "tsdat.DefaultRetriever",
            "readers": {".*": {"classname": "tsdat.CSVReader"}},
            "coords": {
                "time": {"name": "Stamp", "data_converters": [time | {"timezone": "Asia/Tokyo" if variant else "UTC"}]}
            },
            "data_vars": {
                name: {
                    "name": raw,
                    "data_converters": [{"classname": "tsdat.UnitsConverter", "input_units": given or units}],
                }
                for name, (raw, given, units, *_) in VARIABLES.items()
            },
        },
        "dataset": {
            "attrs": {
                "title": "Buoy",
                "description": "Buoy",
                "location_id": "sea",
                "dataset_name": "met",
                "data_level": "b1",
            },
            "coords": {
                "time": {
                    "dims": ["time"],
                    "dtype": "datetime64[s]",
                    "attrs": {"units": "Seconds since 1970-01-01 00:00:00"},
                }
            },
            "data_vars": {
                name: {"dims": ["time"], "dtype": "float64" if variant else "float32", "attrs": limits(*rest)}
                for name, (_, *rest) in VARIABLES.items()
            },
        },
        "quality": {
            "managers": [
                manager("CheckMissing", "FailPipeline", to="COORDS"),
                manager("CheckMonotonic", "FailPipeline", to="COORDS"),
                manager("CheckMissing", "RemoveFailedValues", "RecordQualityResults"),
                *(manager(name, "RecordQualityResults") for name in [*ranges, "CheckValidDelta"]),
            ]
        },
        "storage": {"classname": "tsdat.FileSystem"},
    }


def generate(folder: Path, size: int, variant: int, daily: bool) -> None:
    """`size` files of a row a minute, or one file of `size` rows. Variant 1 has local times, quoted, and doubles."""
    import numpy as np
    import polars as pl
    import yaml

    random, config = np.random.default_rng(variant), _config(variant)
    (folder / "raw").mkdir()
    for day in range(size if daily else 1):
        rows = 1440 if daily else size
        times = np.datetime64("2026-01-01", "ms") + (day * 86400 + np.arange(rows) * (60 if daily else 1)) * 1000
        form = config["retriever"]["coords"]["time"]["data_converters"][0]["format"]
        columns = {"Stamp": pl.Series(times).dt.strftime(form)}
        for raw, _, _, mean, spread in VARIABLES.values():
            values = random.normal(mean, spread, rows).round(2 + variant)
            values[:-1][random.random(rows - 1) < 0.01] = np.nan
            columns[raw] = pl.Series(values, nan_to_null=True)
        pl.DataFrame(columns).write_csv(
            folder / "raw" / f"{day:05}.csv", quote_style="non_numeric" if variant else None
        )
    (folder / "plain.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(config)), sort_keys=False))
    config["classname"], config["retriever"]["readers"] = "buoy.Buoy", {".*": {"classname": "buoy.LoggerReader"}}
    (folder / "custom.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(config)), sort_keys=False))
    (folder / "buoy.py").write_text(HOOKS)


def same_datasets(first: Path, second: Path) -> None:
    """The same files, with the same values, types, flags and compression."""
    import numpy as np
    import xarray as xr

    names = sorted(path.relative_to(first) for path in first.rglob("*.nc"))
    assert names and names == sorted(path.relative_to(second) for path in second.rglob("*.nc"))
    for name in names[:: max(1, len(names) // 20)]:
        ours, theirs = (xr.load_dataset(folder / name, decode_timedelta=False) for folder in (first, second))
        xr.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)
        for key, variable in ours.variables.items():
            stored = [
                [v.encoding[item] for item in ("dtype", "zlib", "shuffle", "complevel")]
                for v in (variable, theirs[key])
            ]
            assert stored[0] == stored[1], (key, stored)
            assert np.array_equal(variable.attrs.get("flag_meanings"), theirs[key].attrs.get("flag_meanings"))


def _workload(name: str, config: str, daily: bool, sizes: dict[str, int]) -> Workload:
    contenders = {
        "headrace": headrace("run", config, "raw"),
        "api": [
            sys.executable,
            "-c",
            f"import headrace as hr; assert hr.ingest.run({config!r}, ['raw'], output='out').ok",
        ],
        "tsdat": [os.environ.get("TSDAT_PYTHON", sys.executable), str(PEERS / "ingest_tsdat.py"), config],
    }
    data = "buoy-days" if daily else "buoy-rows"
    return Workload(name, sizes, partial(generate, daily=daily), contenders, same_datasets, data)


_DAYS, _ROWS = {"small": 1, "usual": 200, "large": 2000}, {"usual": 2_000_000, "large": 20_000_000}
WORKLOADS = [
    _workload("ingest-days", "plain.yaml", True, _DAYS),
    _workload("ingest-days-custom", "custom.yaml", True, _DAYS),
    _workload("ingest-long", "plain.yaml", False, _ROWS),
    _workload("ingest-long-custom", "custom.yaml", False, _ROWS),
]
