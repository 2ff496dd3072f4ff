"""A run that is killed, interrupted or out of room leaves no partial output, and the next run is right."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import headrace as hr
from headrace.engine.transaction import Transaction

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")

ROWS = 300_000
PIPELINE = """
input('numbers.csv') -> select({n: int(n), tag: $tag}) as tagged -> group({sum(n), max(tag)}) -> save('total')
tagged -> select({*, copy: range(0, $copies)}) -> unnest(copy) -> save('rows')
"""


@pytest.fixture
def old(folder):
    """A finished run in `out`; gives a check that its files are still as it left them."""
    pl.DataFrame({"n": range(ROWS)}).write_csv("numbers.csv")
    Path("pipeline.txt").write_text(PIPELINE)
    hr.run("pipeline.txt", params={"tag": "old", "copies": 1}, output="out")
    before = results()
    return lambda: results() == before


def results():
    return {path.name: path.read_bytes() for path in Path("out").glob("[!.]*")}


def command(copies, program=("-m", "headrace")):
    return [sys.executable, *program, "run", "pipeline.txt", "-o", "out", "-p", "tag='new'", "-p", f"copies={copies}"]


def statuses():
    return [json.loads(path.read_text())["status"] for path in sorted(Path("out/.headrace/runs").iterdir())]


def assert_next_run_is_right():
    run = hr.run("pipeline.txt", params={"tag": "next", "copies": 1}, output="out")
    assert run.outputs["total"].to_polars().rows() == [(sum(range(ROWS)), "next")]
    assert run.outputs["rows"].to_polars()["n"].to_list() == list(range(ROWS))
    assert sorted(results()) == ["rows.csv", "total.csv"]
    assert not list(Path("out/.headrace/staging").iterdir())


@pytest.mark.parametrize(("name", "status"), [("SIGKILL", -9), ("SIGTERM", 143), ("SIGINT", 130)])
def test_a_signal_in_mid_write(old, name, status):
    process = subprocess.Popen(command(100), stderr=subprocess.PIPE, text=True)
    while not any(path.stat().st_size > 10**6 for path in Path("out/.headrace/staging").glob("*/*.csv")):
        assert process.poll() is None
        time.sleep(0.002)
    process.send_signal(getattr(signal, name))
    _, stderr = process.communicate(timeout=60)
    assert process.returncode == status, stderr
    assert old()
    if name != "SIGKILL":
        assert stderr == "error[E0406]: the run was interrupted\n"
        assert statuses() == ["succeeded", "interrupted"]
    assert_next_run_is_right()


DIE_AT_RENAME = """
import os, pathlib, sys
from headrace.cli import main
left, replace = int(sys.argv[1]), pathlib.Path.replace
def counted(self, target):
    global left
    left -= 1
    if left < 0:
        os.kill(os.getpid(), 9)
    return replace(self, target)
pathlib.Path.replace = counted
main(sys.argv[2:])
"""


@pytest.mark.parametrize("renames", range(4))
def test_a_kill_at_each_step_of_the_commit(old, renames):
    assert subprocess.run(command(1, ("-c", DIE_AT_RENAME, str(renames)))).returncode == -9
    Transaction(Path("out"), "recovery").close()
    assert old() if renames == 0 else all(b"new" in content for content in results().values())
    assert len(statuses()) == (1 if renames == 0 else 2)
    assert_next_run_is_right()


def assert_no_room(process, old):
    assert process.returncode == 1
    assert "error[E0403]: there is no room left to write in `out`" in process.stderr, process.stderr
    assert old()
    assert statuses() == ["succeeded", "failed"]


def test_a_file_size_limit(old):
    import resource

    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))  # noqa: E731
    assert_no_room(subprocess.run(command(3), preexec_fn=limit, capture_output=True, text=True), old)
    assert_next_run_is_right()


def test_a_full_disk(old):
    Path("out").rename("saved")
    Path("out").mkdir()
    if subprocess.run(["sh", "-c", "mount -t tmpfs -o size=12m none out"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small file system")
    try:
        subprocess.run(["cp", "-a", "saved/.", "out"], check=True)
        assert_no_room(subprocess.run(command(10), capture_output=True, text=True), old)
        assert_next_run_is_right()
    finally:
        subprocess.run(["umount", "out"], check=True)


def test_a_late_fault_in_the_data_changes_nothing(old):
    with open("numbers.csv", "a") as file:
        file.write("seven\n")
    with pytest.raises(hr.HeadraceError, match=f"numbers.csv:{ROWS + 2}:1: error.E0402.: 'seven' is not a number"):
        hr.run("pipeline.txt", params={"tag": "new", "copies": 1}, output="out")
    assert old()
    assert statuses() == ["succeeded", "failed"]
    assert hr.Run.open("out").parameters["tag"] == "'old'"


def test_an_output_that_another_program_holds(old, monkeypatch):
    def replace(source, target, real=os.replace):
        if Path(target).name == "rows.csv":
            raise PermissionError(13, "in use")  # what Windows does
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(hr.HeadraceError, match="another program has it open"):
        hr.run("pipeline.txt", params={"tag": "new", "copies": 1}, output="out")
    assert old()


def test_two_runs_in_one_folder_leave_each_other_alone(old):
    processes = [subprocess.Popen(command(5)) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert pl.read_csv("out/rows.csv").height == ROWS * 5


def test_a_dry_run_keeps_nothing(old):
    run = hr.run("pipeline.txt", params={"tag": "new", "copies": 2}, output="out", dry_run=True)
    assert run.outputs["rows"].rows == ROWS * 2
    assert old()
    assert statuses() == ["succeeded"]
