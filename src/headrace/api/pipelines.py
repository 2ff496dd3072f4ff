"""A loaded pipeline, and the stages that it goes through."""

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace import dialects
from headrace.api.environment import environment
from headrace.api.scripts import current_script
from headrace.dialects import Program, Request
from headrace.engine.options import Progress, RunOptions
from headrace.plan.check import check_plan
from headrace.plan.diagnostics import Code, Diagnostic, HeadraceError, did_you_mean, error, warning
from headrace.plan.environment import Settings
from headrace.plan.graph import TypedPlan
from headrace.plan.parameters import Parameters
from headrace.plan.printer import show

if TYPE_CHECKING:
    from headrace.engine.record import Run


class Checked(NamedTuple):
    program: Program
    plan: TypedPlan
    parameters: dict[str, str]  # those that the plan uses, as text


class Pipeline:
    """A pipeline with its parameters and inputs. Every call reads its files afresh.

    Mistakes raise `HeadraceError`, whose `diagnostics` hold them all.
    """

    def __init__(self, request: Request, settings: Settings, dialect: str | None = None) -> None:
        self.request = request
        self.settings = settings
        self.dialect = dialect

    def check(self, params: Mapping[str, Any] | None = None) -> list[Diagnostic]:
        """Find every mistake that can be found without running. Gives the warnings."""
        return list(self.checked(params).plan.warnings)

    def explain(self, params: Mapping[str, Any] | None = None) -> str:
        """The inputs, steps, types, phases and outputs, as text."""
        from headrace.api.explain import explanation, explanation_text

        return explanation_text(explanation(self.checked(params)))

    def run(
        self,
        params: Mapping[str, Any] | None = None,
        *,
        output: str | os.PathLike[str] | None = None,
        seed: int | None = None,
        limit: int | None = None,
        dry_run: bool = False,
        max_rejected: int | None = None,
        on_warning: Callable[[Diagnostic], None] | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> "Run":
        """Check the pipeline and run it. Warnings go to `on_warning`, or else to Python's `warnings`."""
        program, plan, parameters = self.checked(params)
        from headrace.engine.execution import execute

        announce = on_warning or (lambda diagnostic: warnings.warn(str(diagnostic), stacklevel=2))
        for diagnostic in plan.warnings:
            announce(diagnostic)
        script = current_script()
        output, seed = script.output if output is None else output, script.seed if seed is None else seed
        options = RunOptions(
            program.output if output is None else Path(output),
            timestamped=output is None and program.timestamped,
            name=program.name,
            parameters=parameters,
            seed=seed,
            limit=limit,
            dry_run=dry_run,
            max_rejected=max_rejected,
            on_warning=announce,
            on_progress=on_progress,
        )
        script.runs.append(run := execute(plan, options))
        return run

    def checked(self, params: Mapping[str, Any] | None = None) -> Checked:
        request = self.request._replace(parameters={**self.request.parameters, **(params or {})})
        program = dialects.load(request, self.dialect)
        settings = self.settings._replace(
            base=program.base, detect_types=self.settings.detect_types or program.detect_types
        )
        env = environment(program.library, settings)
        env.diagnostics += program.warnings
        parameters = Parameters(program.parameters)
        plan = check_plan(program.plan, env, parameters)
        used = {name: show(program.parameters[name]) for name in sorted(parameters.used)}
        return Checked(program, plan._replace(warnings=(*plan.warnings, *_unused(program, parameters))), used)

    def __repr__(self) -> str:
        return f"<Pipeline {self.request.target!r}>"


def _unused(program: Program, parameters: Parameters) -> list[Diagnostic]:
    """A value given for a name that nothing knows is an error: the run would silently use a default."""
    known = {*parameters.used, *program.declared}
    if unknown := [name for name in program.undeclared if name not in known]:
        mistakes = [
            error(Code.PARAMETER, f"the pipeline has no parameter `{n}`", help=did_you_mean(n, known)) for n in unknown
        ]
        raise HeadraceError(mistake.diagnostics[0] for mistake in mistakes)
    return [
        warning(Code.PARAMETER, f"the parameter `{n}` is never used")
        for n in program.declared
        if n not in parameters.used
    ]
