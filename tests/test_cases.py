"""Runs every case in `cases/**/*.cases`. A file holds cases like this:

    === a null condition drops the row
    --- file sites.csv              a file to make; `file NAME, escaped` reads \\r, \\xe9 and the like, and adds no line end
    --- pipeline                    short for `file pipeline.txt`
    --- command                     arguments to `headrace`; the default is `run pipeline.txt --output out`
    --- output wet.csv              the text of a file in `out`; `output NAME, any order` sorts the lines after the first
    --- stdout                      the whole of it
    --- stderr                      lines that each appear in it
    --- error                       the same, and the command must exit with 1 and leave no result

Files before the first `===` are made for every case.
"""

import re
import shlex
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "cases"


def sections(text):
    _, *parts = re.split(r"^--- (.*)\n", text, flags=re.MULTILINE)
    return [(title, body.rstrip("\n") + "\n") for title, body in zip(parts[::2], parts[1::2], strict=True)]


def all_cases():
    for path in sorted(CASES.rglob("*.cases")):
        common, *parts = re.split(r"^=== (.*)\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
        for name, body in zip(parts[::2], parts[1::2], strict=True):
            yield pytest.param(sections(common) + sections(body), id=f"{path.stem}: {name}")


def make_file(folder, title, body):
    name, _, how = title.partition(", ")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    content = body[:-1].encode().decode("unicode_escape").encode("latin-1") if how == "escaped" else body.encode()
    (folder / name).write_bytes(content)


@pytest.mark.parametrize("case", list(all_cases()))
def test_case(case, cli, folder):
    command, expectations = "run pipeline.txt --output out", []
    for title, body in case:
        kind, _, rest = title.partition(" ")
        if kind in ("file", "pipeline"):
            make_file(folder, rest or "pipeline.txt", body)
        elif kind == "command":
            command = body
        else:
            expectations.append((kind, rest, body))
    assert expectations
    outcome = cli(*shlex.split(command))
    fails = any(kind == "error" for kind, _, _ in expectations)
    assert outcome.status == int(fails), outcome.stderr
    if fails:
        assert not list(folder.glob("out/[!.]*"))
    for kind, rest, body in expectations:
        if kind == "output":
            name, _, order = rest.partition(", ")
            got, want = (text.splitlines() for text in ((folder / "out" / name).read_text(encoding="utf-8"), body))
            assert got[:1] + sorted(got[1:]) == want[:1] + sorted(want[1:]) if order else got == want, "\n".join(got)
        elif kind == "stdout":
            assert outcome.stdout == body
        else:
            assert kind in ("stderr", "error")
            for line in body.splitlines():
                assert line in outcome.stderr, outcome.stderr
