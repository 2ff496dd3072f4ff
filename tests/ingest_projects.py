"""Small tsdat projects for the tests, in the working folder."""

from pathlib import Path

import pytest
import yaml

RAW = "stamp,T,dist\n2026-03-05 00:00,50,1.5\n2026-03-05 00:10,68,-9999\n2026-03-05 00:20,212,2.5\n"
STEM = "out/data/pier/pier.met.b1/pier.met.b1.20260305.000000"
TIME = {"classname": "tsdat.io.converters.StringToDatetime", "format": "%Y-%m-%d %H:%M"}


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def day(number, rows=3):
    return "stamp,T,dist\n" + "".join(
        f"2026-03-{number:02} {n // 60:02}:{n % 60:02},{50 + n},1.25\n" for n in range(rows)
    )


def manager(checker, *handlers, to="DATA_VARS", name=None, **parameters):
    """Each handler is a class's name, or that and its parameters. `flag` records."""
    flag = ("RecordQualityResults", {"assessment": "bad", "meaning": checker})
    listed = [flag if one == "flag" else (one, {}) if isinstance(one, str) else one for one in handlers]
    return {
        "name": name or checker,
        "checker": {
            "classname": checker if "." in checker else f"tsdat.qc.checkers.{checker}",
            "parameters": parameters,
        },
        "handlers": [
            {"classname": one if "." in one else f"tsdat.{one}", "parameters": given} for one, given in listed
        ],
        "apply_to": [to],
    }


def converted(name, units):
    return {"name": name, "data_converters": [{"classname": "tsdat.UnitsConverter", "input_units": units}]}


def project(changes=(), name="pipeline.yaml"):
    """Write a config of today's layout. `changes` sets values by path, and None removes one."""
    config = {
        "classname": "tsdat.IngestPipeline",
        "triggers": [],
        "retriever": {
            "classname": "tsdat.DefaultRetriever",
            "readers": {".*": {"classname": "tsdat.CSVReader"}},
            "coords": {"time": {"name": "stamp", "data_converters": [dict(TIME)]}},
            "data_vars": {"air": converted("T", "degF"), "range": converted("dist", "km")},
        },
        "dataset": {
            "attrs": {
                "title": "Pier",
                "description": "Pier",
                "location_id": "pier",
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
                "air": {"dims": ["time"], "dtype": "float32", "attrs": {"units": "degC", "valid_max": 45}},
                "range": {"dims": ["time"], "dtype": "float", "attrs": {"units": "m"}},
            },
        },
        "quality": {"managers": [manager("CheckMissing", "flag"), manager("CheckValidMax", "flag")]},
        "storage": {"classname": "tsdat.FileSystem", "parameters": {"storage_root": "out"}},
    }
    for path, value in dict(changes).items():
        *parents, key = path.split("/")
        holder = config
        for parent in parents:
            holder = holder[int(parent)] if isinstance(holder, list) else holder.setdefault(parent, {})
        holder.pop(key) if value is None else holder.update({key: value})
    return write(name, yaml.safe_dump(config, sort_keys=False))


def stored(path=f"{STEM}.nc", **options):
    return pytest.importorskip("xarray").load_dataset(path, decode_timedelta=False, **options)


def outputs(folder="out"):
    return sorted(path.name for path in Path(folder).rglob("*") if path.is_file() and ".headrace" not in path.parts)
