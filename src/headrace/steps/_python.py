"""What the steps that run users' Python share: finding the function, and calling it on the row."""

from typing import Any

from headrace.files import local_path
from headrace.functions.frameworks.python import narrowed, restricted
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import AlreadyReported, Lazy
from headrace.plan.declarations import Kind
from headrace.plan.diagnostics import Code, error
from headrace.usercode.annotations import declared_parameters, declared_result
from headrace.usercode.calls import call
from headrace.usercode.routines import Adapter, Routine
from headrace.usercode.scripts import Script

_NAMING = """
        script: A Python file that defines the function.
        source: Python text that defines it, in place of a file.
        function: The function's name; `function` by default. Alone, it names one passed through the Python API."""
_EXTRA = "arguments: A struct whose fields are passed to the function, in order, after the others."


def documented(step: Any) -> Any:
    """Fill in the parameters that these steps have in common."""
    step.__doc__ = step.__doc__.replace("\n        {naming}", _NAMING).replace("{arguments}", _EXTRA)
    return step


def routine_of(
    c: StepChecker, script: str | None, source: Lazy | None, function: str | None, adapter: Adapter | None = None
) -> Routine:
    name, base = function or "function", c.env.settings.base
    if script is not None and source is None:
        return Routine(name, Script.of_file(local_path(script, base), base), adapter)
    if source is not None and script is None:
        text = c.constant(source.value(), "`source`", str)
        return Routine(name, Script.inline(text, source.span, base), adapter)
    if script is None and name in c.env.settings.functions:
        return Routine(name, c.env.settings.functions[name], adapter)
    hint = "write `script: 'file.py'`, and `function: 'name'` unless it is called `function`"
    raise error(Code.ARGUMENT, "this step needs a `script` or a `source`, and not both", help=hint)


def row_result(c: StepChecker, routine: Routine, written: str | None) -> t.Struct:
    """The rows that a step gives: as declared, else as annotated, else open."""
    declared = c.env.library.type(written) if written else declared_result(routine.written)
    row = declared and (declared.base.item if isinstance(declared.base, t.ListOf) else declared).base
    if written and not isinstance(row, t.Struct):
        hint = "write it as `'struct(name: text, cost: floating)'`"
        raise error(Code.TYPE, f"`result-type` must be a struct, not {declared}", help=hint)
    return row if isinstance(row, t.Struct) else t.OPEN_ROW


def first_argument(c: StepChecker, routine: Routine) -> x.Typed:
    """The row, cut down to the fields that the function's annotation declares, if it does."""
    if c.row.type.broken:
        raise AlreadyReported
    declared = next((parameter.type for parameter in declared_parameters(routine.written)), None)
    if declared is None or not isinstance(declared.base, t.Struct) or c.inputs[0].is_open:
        return c.row
    return narrowed(c.fit(c.row, declared, f"the row that `{routine.label}` takes"), declared)


def called(
    c: StepChecker, routine: Routine, first: x.Typed, arguments: Lazy | None, returns: t.Type, arity: int = 1
) -> x.Typed:
    """The function's result for each row. It takes `arity` arguments before those in `arguments`."""

    def build() -> x.Typed:
        extra = list(c.fields(c.over_rows(arguments), arguments.syntax).values()) if arguments else []
        routine.require_arity(arity + len(extra))
        result = call(c, routine, [first, *extra], t.unrestricted(returns), [])
        return restricted(c, result, returns, routine)

    return c.scoped(build)


def kind_of(routine: Routine) -> Kind:
    return Kind.ORDER_DEPENDENT if routine.survey.reason else Kind.ROW_LOCAL
