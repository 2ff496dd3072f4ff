"""Every dialect's examples, on two worker processes."""

import gzip
import shutil
from pathlib import Path

import pytest

# These hold their own expected results, and here send their runs to the cluster.
from test_registers_conformance import *  # noqa: F403
from test_tutorial import *  # noqa: F403

pytestmark = pytest.mark.usefixtures("on_cluster")
EXAMPLES = Path(__file__).parents[1] / "examples"


def content(path):
    if path.suffix == ".nc":
        dataset = pytest.importorskip("xarray").load_dataset(path)
        dataset.attrs.pop("history", None)
        return repr(dataset.to_dict())
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        ("bridges", ["pipeline.txt"]),
        ("flood", ["flood"]),
        ("conformance/sifter", ["playbook/zipcode.yaml"]),
        ("conformance/ursa", ["sweep.py"]),
        ("conformance/tsdat", ["pipeline_config.yml", "buoy.csv"]),
        ("conformance/tsdat", ["run.py"]),
    ],
)
def test_same_files_as_in_one_process(cli, folder, monkeypatch, request, two_workers, source, arguments):
    home = request.getfixturevalue("shared") if "/" in source else EXAMPLES
    if "tsdat" in source:
        pytest.importorskip("cmocean")
    monkeypatch.setattr("headrace.api.scripts._running", [])
    found = []
    for name, more in [("here", []), ("there", ["--cluster", two_workers.scheduler.address])]:
        shutil.copytree(home / source, folder / name, copy_function=shutil.copyfile)
        monkeypatch.chdir(folder / name)
        outcome = cli("run", *arguments, "--seed", "3", "--output", "out", *more)
        assert outcome.status == 0, outcome.stderr
        files = [path for path in Path("out").rglob("*") if path.is_file() and ".headrace" not in path.parts]
        if "ursa" in source:  # its folders are named by the time, and its result is the table that it prints
            files = []
            assert "%" in outcome.stdout
        assert files or outcome.stdout
        found.append((outcome.stdout, {path: content(path) for path in files}))
    assert found[0] == found[1]
