import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from headrace.cli.declare import COMMANDS
from headrace.cli.dispatch import dispatch


def test_help_imports_no_polars():
    script = "import sys; from headrace.cli import main; main(['--help']); main(['run', '-h']); assert 'polars' not in sys.modules"
    shown = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert "model run" in shown and "--dry-run" in shown


def test_every_command_has_help(capsys):
    dispatch(["--version"])
    for name in COMMANDS:
        assert dispatch([*name.split(), "--help"]) == 0
        assert f"usage: headrace {name}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("", "usage: headrace COMMAND"),
        ("modle run x", "did you mean `headrace model run`?"),
        ("model", "model info"),
        ("run", "TARGET"),
        ("run a -p novalue", "expected NAME=VALUE"),
        ("run a --limit -3", "expected a whole number"),
        ("run a --memory lots", "expected a size"),
    ],
)
def test_a_wrong_call_exits_with_2(cli, argv, message):
    outcome = cli(*argv.split())
    assert (outcome.status, outcome.stdout) == (2, "")
    assert message in outcome.stderr


def test_init_gives_a_project_that_runs_and_overwrites_nothing(cli):
    assert cli("init").status == 0
    assert cli("check", "main").stderr == "no mistakes in 6 steps\n"
    assert cli("run", "main", "-o", "out", "-p", "cost_per_m2=2").status == 0
    assert Path("out/by-ward.csv").read_text().splitlines()[1] == f"Hillside,2,{(1320 + 455.25) * 2}"
    assert cli("init").status == 1


def test_json_gives_results_and_diagnostics(cli):
    cli("init")
    done = json.loads(cli("--json", "run", "main", "--limit", "2").stdout)
    assert [(Path(item["path"]).is_file(), item["rows"]) for item in done["outputs"]] == [(True, 1), (True, 2)]
    failed = cli("pipeline", "eval", "input('sites') -> select(aera)", "--json")
    (mistake,) = json.loads(failed.stdout)["diagnostics"]
    assert (failed.status, mistake["code"], mistake["column"], mistake["help"]) == (
        1,
        "E0201",
        26,
        "did you mean `area`?",
    )


@pytest.mark.parametrize(
    ("argv", "text"),
    [
        ("pipeline step list", "unnest"),
        ("pipeline step info input", "limit"),
        ("pipeline step info sort", "direction"),
        ("function list --category maths", "square_root"),
        ("function info round", "round(number, ndigits?)"),
        ("expression eval -1*2", "-2"),
    ],
)
def test_describing(cli, argv, text):
    assert text in cli(*argv.split()).stdout


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(folder):
    import pty

    Path("n.csv").write_text("n\n" + "1\n" * 3_000_000)
    script = "import headrace.cli.progress as p, headrace.engine.execution as e, headrace.cli as c\n"
    script += "p._PATIENCE_SECONDS, e._POLL_SECONDS = 0, 0.005; c.console()"
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-c", script, "pipeline", "eval", "input('n.csv') -> select(float(n) / 3)"]
    process = subprocess.Popen(argv, stderr=theirs, stdout=subprocess.PIPE, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
        while chunk := terminal.read(4096):
            screen += chunk
        raise OSError
    assert process.communicate()[0].count(b"\n") == 1
    assert b"rows read" in screen and b"3,000,000 rows  from n.csv" in screen
