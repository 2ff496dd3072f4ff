"""Running, checking and explaining a pipeline."""

import os
import sys
from argparse import Namespace

from headrace.cli.declare import LOADING, PARAMETERS, RUNNING, TARGET, command, option
from headrace.cli.printing import print_diagnostics, print_json


@command("run", *TARGET, *RUNNING)
def run(arguments: Namespace) -> int | None:
    """Check a pipeline and run it, or run a Python script."""
    from headrace.api.scripts import is_script
    from headrace.cli.running import pipeline_of, run_pipeline
    from headrace.cli.scripts import run_script_command

    if is_script(arguments.target):
        return run_script_command(arguments)
    run_pipeline(pipeline_of(arguments), arguments)
    return None


@command("model run", option("target", metavar="MODEL", help="the id of a model"), *RUNNING)
def model_run(arguments: Namespace) -> int | None:
    """Run one of the project's models."""
    return run(arguments)


@command(
    "pipeline evaluate|pipeline eval",
    option("target", metavar="PIPELINE", help="a pipeline's text, or its file"),
    *RUNNING,
)
def pipeline_evaluate(arguments: Namespace) -> None:
    """Run a pipeline given as text."""
    from headrace.cli.running import pipeline_of, run_pipeline

    run_pipeline(pipeline_of(arguments, is_text=not os.path.isfile(arguments.target)), arguments)


@command("check", *TARGET, *LOADING)
def check(arguments: Namespace) -> None:
    """Find every mistake that can be found without running."""
    from headrace.cli.running import pipeline_of
    from headrace.plan.diagnostics import plural

    plan = pipeline_of(arguments).checked().plan
    if arguments.json:
        print_json(
            {"status": "ok", "diagnostics": [item.to_json() for item in plan.warnings], "deferred": plan.deferred}
        )
        return
    if plan.warnings:
        print_diagnostics(plan.warnings)
    left = [f"left for the run: {item}" for item in plan.deferred]
    print(*left, f"no mistakes in {plural(len(plan.nodes), 'step')}", sep="\n", file=sys.stderr)


@command("explain", *TARGET, *LOADING)
def explain(arguments: Namespace) -> None:
    """Show a pipeline's inputs, steps, types and outputs."""
    from headrace.api.explain import explanation, explanation_text
    from headrace.cli.running import pipeline_of

    explained = explanation(pipeline_of(arguments).checked())
    if arguments.json:
        print_json(explained)
    else:
        print(explanation_text(explained))


@command(
    "expression eval|expression evaluate|expr eval|expr evaluate", option("target", metavar="EXPRESSION"), *PARAMETERS
)
def expression_eval(arguments: Namespace) -> None:
    """Print the value of an expression."""
    from headrace.api.expressions import evaluate
    from headrace.cli.running import request_of

    result = evaluate(request_of(arguments), arguments.seed, lambda diagnostic: print_diagnostics([diagnostic]))
    if arguments.json:
        print_json({"value": result.value, "text": result.text, "type": str(result.type)})
    else:
        print(result.text)
