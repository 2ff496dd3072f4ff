"""Users' own functions, a module a framework. Each registers how to turn a definition into a `Function`."""

from collections.abc import Callable

from headrace.plan.declarations import Function, Registry
from headrace.plan.diagnostics import Code, did_you_mean, error, listing
from headrace.plan.environment import Environment, FunctionDefinition

FRAMEWORKS: Registry[Callable[[Environment, FunctionDefinition], Function]] = Registry(__name__)


def define(env: Environment, name: str) -> Function | None:
    """The user's function of that name, if there is one."""
    if name in env.settings.functions:
        from headrace.functions.frameworks.python import define_callable

        return define_callable(name, env.settings.functions[name])
    definition = env.library.function(name)
    if definition is None:
        return None
    framework = FRAMEWORKS.get(definition.framework)
    if framework is None:
        known = FRAMEWORKS.all()
        message = f"the function `{name}` has the unknown framework `{definition.framework}`"
        hint = did_you_mean(definition.framework, known) or f"the frameworks are {listing(known)}"
        raise error(Code.PROJECT, message, definition.span, help=hint)
    return framework(env, definition)
