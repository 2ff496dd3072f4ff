"""Lending a run's services to code that stores or fetches datasets on its own."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from headrace.api.environment import environment
from headrace.api.scripts import current_script
from headrace.engine.options import RunOptions
from headrace.plan import syntax as s
from headrace.plan import types as t
from headrace.plan.check import check_plan
from headrace.plan.environment import Library, Settings
from headrace.plan.parameters import Parameters
from headrace.plan.plugins import Plugin
from headrace.plan.spans import Source

R = TypeVar("R")


def within_a_run(folder: Path, work: Callable[[Any], R], changes: bool) -> R:
    """Call `work` with the services of a run in `folder`. What it stages is committed only if it `changes` things."""
    results: list[R] = []
    span = Source("the call", "").span()
    plugin = Plugin(f"{__name__}:_call", "the call", {"work": lambda run: results.append(work(run))})
    steps = (
        s.StepNode("read_datasets", "start", s.items(span, s.Literal([], span)), span),
        s.StepNode("hook", "work", s.items(span, s.Literal(plugin, span, t.Opaque("Plugin", None))), span),
    )
    plan = check_plan(
        s.Plan(steps, (s.Edge("start", "work", span),)), environment(Library(), Settings()), Parameters({})
    )
    from headrace.engine.execution import execute

    execute(plan, RunOptions(current_script().output or folder, name="storage", dry_run=not changes))
    return results[0]


def _call(run: Any, _bundle: Any, *, work: Callable[[Any], None]) -> None:
    work(run)
