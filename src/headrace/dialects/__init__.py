"""The pipeline languages. A dialect is a parser and a lowering to the untyped plan; it touches no rows.

Each sub-package has `load(request) -> Program`, and `claims(target) -> bool`, which is quick to import and to call.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from headrace.plan import syntax as s
from headrace.plan.declarations import modules_of
from headrace.plan.diagnostics import Code, Diagnostic, did_you_mean, error, listing
from headrace.plan.environment import Library
from headrace.plan.parameters import Written as Written


class Request(NamedTuple):
    """What a user asked to run."""

    target: str
    is_text: bool = False  # the target is a pipeline's text
    files: Sequence[Path] = ()
    parameters: Mapping[str, Any] = {}  # each a `Written`, or a Python value
    parameters_file: Path | None = None
    variables: Mapping[str, str] = {}  # from `v:NAME=VALUE`
    project: Path | None = None
    part: int = 0  # which pipeline, of a target that holds several
    evaluate: Callable[[s.Expr], Any] | None = None  # gives a constant expression's value; the API supplies it


class Program(NamedTuple):
    """A loaded pipeline."""

    name: str
    plan: s.Plan
    base: Path  # what relative paths start from
    output: Path  # where results go unless `--output` is given
    timestamped: bool = False  # and whether each run gets a folder of its own there
    library: Library = Library()
    parameters: Mapping[str, s.Expr] = {}
    undeclared: Sequence[str] = ()  # parameters that the caller gave and only the plan itself can vouch for
    declared: Sequence[str] = ()  # parameters that get a warning if nothing uses them
    filled: Mapping[str, str] = {}  # parameters that the dialect itself put into the plan, as text for the record
    detect_types: bool = False
    warnings: Sequence[Diagnostic] = ()
    secrets: Sequence[str] = ()  # sensitive values, masked wherever they would be shown or recorded
    afterwards: Path | None = None  # a Python script to call once the results are in place
    has_next: bool = False  # the target has a further part, which is checked and run once this one has committed


def load(request: Request, dialect: str | None = None) -> Program:
    """Load a target in the dialect that is named, or else the one that claims it."""
    names = list(modules_of(__name__))
    if dialect is None:
        others = () if request.is_text or request.target.endswith(".txt") else (n for n in names if n != "native")
        dialect = next((name for name in others if _module(name).claims(request.target)), "native")
    if dialect not in names:
        hint = did_you_mean(dialect, names) or f"the dialects are {listing(names)}"
        raise error(Code.ARGUMENT, f"there is no dialect `{dialect}`", help=hint)
    program: Program = _module(dialect).load(request)
    return program


def _module(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")
