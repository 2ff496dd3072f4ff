"""Pipelines that read stored datasets onto a grid."""

import numpy as np
import pytest
from ingest_projects import STEM, project, stored, write

pytest.importorskip("xarray")
NAN = np.nan


@pytest.fixture
def regridded(cli):
    """Run a converter over samples every ten minutes from 23:55, in one file that starts the day before."""
    times = np.datetime64("2026-03-04T23:55") + np.arange(6) * 10
    rows = zip(times, [0, 10, 20, 100, 40, ""], [0, 340, 40, 350, 10, 90], strict=True)
    write("a.csv", "stamp,T,dist\n" + "".join(f"{str(t).replace('T', ' ')},{x},{d}\n" for t, x, d in rows))
    source = {"retriever/data_vars": {"air": {"name": "T"}, "range": {"name": "dist"}}}
    source |= {"dataset/data_vars/range/attrs": {"units": "degree", "standard_name": "wind_from_direction"}}
    assert cli("run", project(source), "a.csv").status == 0

    def run(converter, interval="20min", alignment="LEFT", reach="600s", dates=("20260305", "20260305.010000")):
        def variable(dtype="float"):
            return {"dims": ["time"], "dtype": dtype}

        parameters = {"alignment": {"time": alignment}, "range": {"time": reach}, "width": {"time": interval}}
        grid = {"classname": "tsdat.transform.CreateTimeGrid", "interval": interval}
        changes = {
            "classname": "tsdat.TransformationPipeline",
            "parameters": {"datastreams": ["pier.met.b1"]},
            "retriever": {
                "classname": "tsdat.StorageRetriever",
                "parameters": {"transformation_parameters": parameters},
                "coords": {"time": {"name": "time", "data_converters": [grid]}},
                "data_vars": {
                    n: {"name": n, "data_converters": [{"classname": f"tsdat.{converter}"}]} for n in ("air", "range")
                },
            },
            "dataset/attrs/data_level": "c1",
            "dataset/data_vars": {
                "air": variable(),
                "range": variable(),
                "air_std": variable(),
                "qc_air": variable("int32"),
            },
            "quality/managers": [],
        }
        outcome = cli("run", project(changes, "vap.yaml"), *dates)
        return stored(STEM.replace("b1", "c1") + ".nc") if outcome.status == 0 else outcome.stderr

    return run


def near(values):
    return pytest.approx(values, nan_ok=True)


def test_bin_average(regridded):
    dataset = regridded("transform_v2.BinAverage")
    assert dataset.range.values.tolist() == near([10, 0, 90])  # 340 and 40 average to 10
    assert dataset.air.values.tolist() == near([15, 70, NAN])
    assert dataset.air_std.values.tolist() == near([5, 30, NAN])
    assert dataset.qc_air.values.tolist() == [0, 32, 1 + 256 + 2048 + 4096]


def test_samples_are_weighted_by_their_overlap(regridded):
    assert regridded("transform_v2.BinAverage", "15min").air.values[0] == near((10 + 20 / 2) / 1.5)


def test_the_arm_transforms_leave_out_what_is_flagged_bad(regridded):
    assert regridded("transform.BinAverage").air.values.tolist() == near([15, 40, NAN])


def test_interpolation_reads_a_file_that_starts_before_the_window(regridded):
    dataset = regridded("transform_v2.LinearInterpolate")
    assert dataset.air.values.tolist() == near([5, 60, NAN])
    assert dataset.range.values.tolist() == near([350, 15, 50])


def test_nearest_neighbour_keeps_within_range(regridded):
    assert regridded("transform_v2.NearestNeighbor", "14min", reach="2min").air.values.tolist() == near(
        [NAN, 20, NAN, NAN, NAN]
    )


def test_dates_are_checked(regridded):
    assert "from a start to an end" in regridded("transform_v2.BinAverage", dates=())
    assert "`2026-03-05` is not a date" in regridded("transform_v2.BinAverage", dates=("2026-03-05", "20260306"))
    assert "nothing is stored for `pier.met.b1`" in regridded("transform_v2.BinAverage", dates=("20270305", "20270306"))
