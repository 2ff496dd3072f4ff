"""Evaluating one expression."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.api.environment import environment
from headrace.dialects import Request
from headrace.dialects.native.expressions import parse_expression
from headrace.dialects.native.models import ParameterValues
from headrace.dialects.native.project import Project
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.check import check_expression
from headrace.plan.diagnostics import Diagnostic
from headrace.plan.environment import Settings
from headrace.plan.parameters import Parameters
from headrace.plan.spans import Source


class Result(NamedTuple):
    value: Any
    text: str
    type: t.Type


def evaluate(
    request: Request, seed: int | None = None, on_warning: Callable[[Diagnostic], None] | None = None
) -> Result:
    """The value of the native expression that is the request's target."""
    project = Project.find(request.project)
    expr = parse_expression(Source("<expression>", request.target).span())
    env = environment(project, Settings(project.base))
    value = check_expression(expr, env, Parameters(ParameterValues(project, None, request)))
    from headrace.frames.context import Context
    from headrace.frames.evaluate import evaluate as evaluated

    context = Context(int.from_bytes(os.urandom(4)) if seed is None else seed, on_warning)
    for diagnostic in env.diagnostics:
        context.warn(diagnostic)
    result = x.Var("result", value.type)
    both = evaluated(
        x.Let([(result, value)], x.Pack({"value": result, "text": x.Convert(result, t.ANYTHING.or_null())})), context
    )
    return Result(both["value"], "null" if both["text"] is None else both["text"], value.type)
