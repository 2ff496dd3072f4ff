"""Running users' scripts, and the import names that they see."""

import sys
import types

import pytest

import headrace as hr
from headrace.usercode.aliases import aliases


def test_a_script_runs_as_main_with_its_arguments_and_neighbours(cli, folder):
    (folder / "work").mkdir()
    (folder / "work/beside_the_script.py").write_text("WORD = 'hello'")
    (folder / "work/go.py").write_text("import sys, beside_the_script as b\nprint(__name__, b.WORD, sys.argv[1:])")
    outcome = cli("run", "work/go.py", "a.csv", "--fast", "-1", "--seed", "3", "b", "--", "--seed", "4")
    assert outcome == (0, "__main__ hello ['a.csv', '--fast', '-1', 'b', '--seed', '4']\n", "")


def test_seed_and_output_are_the_defaults_of_its_pipelines(folder):
    (folder / "go.py").write_text("import headrace as hr\nhr.pipeline(\"input(value: {a: 1}) -> save('one')\").run()")
    script = hr.run("go.py", seed=7, output="out")
    assert [run.seed for run in script.runs] == [7]
    assert script.outputs["one"].path == folder / "out/one.csv"


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        ("def f():\n    return {}['k']\nf()", 1, "go.py:2: error[E0404]: the script raised KeyError: 'k'"),
        ("x = 1\ny = (", 1, "go.py:2: error[E0404]: the script raised SyntaxError"),
        ("raise SystemExit(3)", 3, ""),
        ("raise SystemExit('no files')", 1, "no files"),
        ("raise SystemExit", 0, ""),
    ],
)
def test_how_a_script_ends(cli, folder, text, status, said):
    (folder / "go.py").write_text(text)
    outcome = cli("run", "go.py")
    assert outcome.status == status
    assert said in outcome.stderr
    assert "Traceback" not in outcome.stderr


def test_an_option_that_a_script_would_ignore_is_refused(cli, folder):
    (folder / "go.py").write_text("open('ran', 'w')")
    assert cli("run", "go.py", "--dry-run").status == 2
    assert cli("run", "go.py", "--limit", "0").status == 2
    assert not (folder / "ran").exists()


def test_aliases_hide_a_real_package_only_for_a_while(monkeypatch):
    real = types.ModuleType("ursactl")
    monkeypatch.setitem(sys.modules, "ursactl", real)
    with aliases(), aliases():
        import ursactl.no.such.place

        assert ursactl.no.such.place is sys.modules["headrace.compat.ursactl"]
        with pytest.raises(ImportError):
            from ursactl import missing  # noqa: F401
    assert sys.modules["ursactl"] is real
    assert "ursactl.no" not in sys.modules
