"""The manual's examples run, its links lead somewhere, and its reference is what the declarations give.

In a page, a block with `title="NAME"` is saved as that file, and each `$` line of a `console` block is run. What follows
the line must be printed, in that order; `...` stands for lines left out.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from headrace.api import reference

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/*.md")]
BLOCK = re.compile(r'^```(\w*)(?: title="(.*)")?\n((?:.*\n)*?)```$', re.MULTILINE)


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.skipif(os.name != "posix", reason="the examples are written for a POSIX shell")
@pytest.mark.parametrize(
    "page", sorted(p for p in PAGES if "```console\n$ " in p.read_text(encoding="utf-8")), ids=name
)
def test_examples(page, folder):
    shutil.copytree(ROOT / "examples", "examples")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, title, body in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(body, encoding="utf-8")
        for command, shown in re.findall(
            r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body if language == "console" else "", re.MULTILINE
        ):
            done = subprocess.run(
                command, shell=True, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            assert done.returncode == ("error[" in shown or " became " in shown), done.stdout
            printed = iter(done.stdout.splitlines())
            assert all(line in printed for line in shown.splitlines() if line != "..."), f"{command}\n{done.stdout}"


@pytest.mark.parametrize("page", sorted(PAGES), ids=name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_current(folder):
    for file, text in reference.pages().items():
        hint = "run `python -m headrace.api.reference docs/reference`"
        assert (ROOT / "docs/reference" / file).read_text(encoding="utf-8") == text, hint
