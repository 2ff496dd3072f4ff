"""tsdat's own examples and templates, run unchanged against the files that they expect."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

xr = pytest.importorskip("xarray")
MIRROR = Path(os.environ.get("HEADRACE_MIRROR") or Path(__file__).resolve().parents[3] / ".mirror")


def checked_out(name, revision, folder, *paths):
    repository = MIRROR / f"tsdat+{name}" / "repo"
    if not repository.is_dir():
        pytest.skip(f"there is no copy of tsdat/{name} in ../.mirror or $HEADRACE_MIRROR")
    archive = folder / "copy.tar"
    subprocess.run(["git", "-C", repository, "archive", "-o", archive, revision, *paths], check=True)
    shutil.unpack_archive(archive, folder)


def headrace(*arguments):
    """In a process of its own, since these projects change Matplotlib's settings and share module names."""
    return subprocess.run([sys.executable, "-m", "headrace", *map(str, arguments)], capture_output=True, text=True)


def assert_same(made, expected, loose=()):
    """The values, the flags and their meanings, the fill values and the attributes, as both files store them."""
    ours, theirs = (xr.load_dataset(path, decode_timedelta=False) for path in (made, expected))
    assert set(ours.variables) == set(theirs.variables)
    for name, wanted in theirs.variables.items():
        found = ours.variables[name]
        assert found.dims == wanted.dims, name
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found.values, wanted.values, rtol=1e-6, err_msg=name)
        else:
            np.testing.assert_array_equal(found.values, wanted.values, err_msg=name)
        for key, value in wanted.attrs.items():
            if key not in loose and str(value):
                assert np.ravel(found.attrs[key]).tolist() == pytest.approx(np.ravel(value).tolist()), (name, key)
    for key in theirs.attrs.keys() - {"history", "code_version", *loose}:
        assert np.ravel(ours.attrs[key]).tolist() == np.ravel(theirs.attrs[key]).tolist(), key


def files_in(folder):
    return sorted(p.as_posix() for p in Path(folder).rglob("*") if p.is_file() and ".headrace" not in p.parts)


@pytest.mark.parametrize("command", [["run.py"], ["pipeline_config.yml", "buoy.csv"]], ids=["script", "config"])
def test_the_wave_buoy(shared, folder, command):
    pytest.importorskip("cmocean")
    shutil.copytree(shared / "conformance/tsdat", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    folder.chmod(0o700)
    done = headrace("run", *command)
    assert done.returncode == 0, done.stderr
    raw, data, plot = files_in("storage")
    assert [raw, data, plot] == Path("expected/files.txt").read_text().split()
    assert_same(data, Path("expected", Path(data).name))
    assert Path(plot).read_bytes().startswith(b"\x89PNG")
    assert Path(raw).read_bytes() == Path("buoy.csv").read_bytes()


@pytest.mark.parametrize("site", ["humboldt", "morro"])
@pytest.mark.parametrize("example", ["buoy", "imu", "lidar", "waves"])
def test_example_of_0_2(folder, example, site):
    pytest.importorskip("seaborn")
    home = Path(f"examples/a2e_{example}_ingest")
    checked_out("tsdat", "v0.2.15", folder, "examples", "tests/expected")
    (raw,) = (home / "data" / site).iterdir()
    done = headrace("run", home / "config" / f"{site}_config.yml", raw)
    # The lidar's plot hook asks pandas for `1H`, which pandas 3 has dropped.
    assert done.returncode == 0 or (example == "lidar" and "Invalid frequency" in done.stderr), done.stderr
    (made,) = (home / "storage").rglob("*.nc")
    # The buoy's files list the inputs by their paths on the machine that made them.
    assert_same(made, Path("tests/expected", made.name), loose=["input_files"] * (example == "buoy"))
    assert raw.exists()


def test_ingest_template_of_0_2(folder):
    checked_out("ingest-template", "c3e22925fef87f008e76379ba238770ca36f13c3", folder, "ingest", "utils")
    shutil.copyfile("ingest/example_ingest_pnnl/tests/test_pipeline.py", "ingest/example_ingest_pnnl/tests/theirs.py")
    Path("drive.py").write_text(
        "import ingest.example_ingest_pnnl.tests.theirs as t\nt.test_example_ingest_pnnl_pipeline()"
    )
    done = headrace("run", "drive.py")
    assert done.returncode == 0, done.stderr
    (made,) = Path("storage").rglob("*.nc")
    assert_same(made, next(Path("ingest").rglob(made.name)), loose=["valid_range"])  # theirs is the text `-90.f`
    assert len(list(Path("storage").rglob("*.png"))) == 1


@pytest.mark.parametrize(("template", "by_trigger"), [("pipeline-template", True), ("ingest-template", False)])
def test_template_of_today(folder, template, by_trigger):
    pytest.importorskip("act")
    checked_out(template, "HEAD", folder, "pipelines", "shared", "utils")
    Path("drive.py").write_text(
        "import pipelines.example_pipeline.test.test_pipeline as t\nt.test_example_pipeline_pipeline()"
    )
    (raw,) = Path("pipelines").rglob("*.csv")
    done = headrace("run", *([".", raw] if by_trigger else ["drive.py"]))
    assert done.returncode == 0, done.stderr
    stem = "morro/morro.buoy_z06-waves.a1/morro.buoy_z06-waves.a1.20201201.000000"
    plots = [f"storage/root/ancillary/{stem}.{title}.png" for title in ("wave_data_plots", "wave_height")]
    assert files_in("storage") == [*plots, f"storage/root/data/{stem}.nc"]
    # Their file dates from 0.4, which listed a flag even for a check that had no limit. Their own test skips attributes.
    stale = ["flag_masks", "flag_meanings", "flag_assessments"]
    assert_same(f"storage/root/data/{stem}.nc", next(Path("pipelines").rglob("*.nc")), loose=stale)
