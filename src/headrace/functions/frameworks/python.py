"""Python functions: a `[function]` section's file or source, or a callable passed through the API."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.files import local_path
from headrace.functions.casts import cast_to
from headrace.functions.frameworks import FRAMEWORKS
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.checker import Checker
from headrace.plan.declarations import Function, Parameter
from headrace.plan.diagnostics import Code, error
from headrace.plan.environment import Environment, FunctionDefinition
from headrace.plan.typed import Typed
from headrace.usercode.annotations import Declared, declared_parameters, declared_result
from headrace.usercode.calls import call
from headrace.usercode.routines import Routine
from headrace.usercode.scripts import Script

_LEFT_OUT = x.null()


def define(env: Environment, definition: FunctionDefinition) -> Function:
    base, arguments, returns = definition.base, definition.arguments, definition.returns
    if definition.source:
        script = Script.inline(definition.source.text, definition.source, base)
    else:
        script = Script.of_file(local_path(definition.location or "", base), base, definition.settings.get("location"))
    routine = Routine("function", script, label=definition.id)
    description = definition.description
    if definition.framework == "jython" or (definition.framework == "python" and _is_jython(script)):
        from headrace.functions.frameworks._jython import jython_routine

        routine, header = jython_routine(env, script, definition.id)
        arguments, returns = arguments or header.arguments, returns or header.returns
        description = description or header.description
    if arguments is None:
        return _function(routine, declared_parameters(routine.written), returns, description)
    routine.require_arity(len(arguments))
    written = [parameter.name for parameter in declared_parameters(routine.written)]
    parameters = [
        Declared(name or (written[n] if n < len(written) else f"argument{n + 1}"), type, not type.is_nullable)
        for n, (name, type) in enumerate(arguments)
    ]
    return _function(routine, parameters, returns, description, null_if_left_out=True)


def _is_jython(script: Script) -> bool:
    from headrace.usercode.python2 import is_evident

    return is_evident(script.text)


def define_callable(name: str, function: Callable[..., Any]) -> Function:
    """A function passed through the API. Its annotations give its types."""
    if not callable(function):
        raise error(Code.ARGUMENT, f"`functions[{name!r}]` is a {type(function).__name__}, which cannot be called")
    return _function(Routine(name, function), declared_parameters(function), None, function.__doc__)


class PythonFunction(Function):
    routine: Routine


def _function(
    routine: Routine,
    declared: Sequence[Declared],
    returns: t.Type | None,
    description: str | None,
    null_if_left_out: bool = False,
) -> Function:
    name, returns = routine.label, returns or declared_result(routine.written)
    parameters = [Parameter(item.name, item.type or Typed, item.required, _LEFT_OUT) for item in declared]

    def check(c: Checker, *given: Typed) -> Typed:
        count = len(given)
        while not null_if_left_out and count and given[count - 1] is _LEFT_OUT:
            count -= 1  # so that Python's own default applies
        if not null_if_left_out and _LEFT_OUT in given[:count]:
            skipped = declared[given.index(_LEFT_OUT)].name
            raise error(Code.ARGUMENT, f"`{name}` needs `{skipped}`, since it is given a later argument")
        pairs = list(zip(given[:count], declared, strict=False))
        arguments = [narrowed(value, item.type) if item.type else value for value, item in pairs]
        needed = [n for n, (_, item) in enumerate(pairs) if item.type and not item.type.is_nullable]
        result = call(c, routine, arguments, returns and t.unrestricted(returns), needed)
        return restricted(c, result, returns, routine) if returns else result

    function = PythonFunction(name, check, lambda: parameters, description, "project")
    function.routine = routine
    return function


def restricted(c: Checker, result: Typed, declared: t.Type, routine: Routine) -> Typed:
    """A result, checked against any range or set in its declared type."""
    if declared == t.unrestricted(declared):
        return result
    return cast_to(c, result, declared.or_null(result.type.is_nullable), f"the result of `{routine.label}`")


def narrowed(value: Typed, declared: t.Type) -> Typed:
    """A value that fits `declared`, without the struct fields that it does not name."""
    return x.convert(value, _narrowed(value.type, t.unrestricted(declared)))


def _narrowed(actual: t.Type, declared: t.Type) -> t.Type:
    have, want = actual.base, declared.base
    if isinstance(have, t.Struct) and isinstance(want, t.Struct) and not want.is_open:
        have = t.Struct({name: _narrowed(have.fields[name], part) for name, part in want.fields.items()})
    elif isinstance(have, t.ListOf) and isinstance(want, t.ListOf):
        have = t.ListOf(_narrowed(have.item, want.item))
    return actual if have == actual.base else have.or_null(actual.is_nullable)


for _name in ("python", "cpython", "jython"):
    FRAMEWORKS.add(_name, define)
