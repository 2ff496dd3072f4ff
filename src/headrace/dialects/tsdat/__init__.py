"""tsdat's configs, of version 0.2 and of later ones. Both layouts become one `Recipe`, and that a plan."""

import os
import re
from pathlib import Path

from headrace.dialects import Program, Request
from headrace.plan.diagnostics import Diagnostic

_MARK = re.compile(rb"^(?:\xef\xbb\xbf)?(dataset_definition|retriever) *:", re.MULTILINE)


def claims(target: str) -> bool:
    if os.path.isdir(target):
        return bool(configs_in(Path(target)))
    if not target.lower().endswith((".yml", ".yaml")) or not os.path.isfile(target):
        return False
    with open(target, "rb") as file:
        return bool(_MARK.search(file.read(1 << 20).replace(b"\0", b"")))


def configs_in(project: Path) -> list[Path]:
    """The pipelines of a project folder."""
    return [path for path in sorted(project.glob("pipelines/**/*pipeline*.y*ml")) if claims(str(path))]


def load(request: Request) -> Program:
    from headrace.dialects.tsdat.lowering import program

    return program(request)


def batch(request: Request, clump: bool, every_match: bool) -> tuple[list[Request], list[Diagnostic]]:
    """The runs of a request, and what to say of files that get none."""
    from headrace.dialects.tsdat.dispatch import runs_of

    return runs_of(request, clump, every_match)
