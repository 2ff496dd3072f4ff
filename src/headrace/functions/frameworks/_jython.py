"""What RiskScape gives a Jython file: the global `functions`, and a header that describes the function."""

import math
from typing import Any, NamedTuple

from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.checker import AlreadyReported, Checker
from headrace.plan.declarations import Function
from headrace.plan.diagnostics import Code, HeadraceError, did_you_mean, error
from headrace.plan.environment import Environment
from headrace.plan.parameters import Parameters
from headrace.plan.spans import Place, Source
from headrace.usercode.foreign import Foreign
from headrace.usercode.java import written
from headrace.usercode.routines import Routine
from headrace.usercode.scripts import Script


class Header(NamedTuple):
    description: str
    arguments: tuple[tuple[str | None, t.Type], ...] | None
    returns: t.Type | None


def jython_routine(env: Environment, script: Script, label: str) -> tuple[Routine, Header]:
    routine = Routine("function", script._replace(python2=True), given={"functions": _Functions(env)}, label=label)
    names = routine.namespace
    built = "function" not in names and "FUNCTION" in names
    if built:
        routine.name = "FUNCTION"
    listed = names.get("ARGUMENT_TYPES", ["floating"] if built else None)
    returns = names.get("RETURN_TYPE", "floating" if built else None)
    if not isinstance(listed, list | tuple | None) or not all(
        isinstance(n, str) for n in [*(listed or ()), returns or ""]
    ):
        hint = "give each as `Types.TEXT`, `Struct.of(...)`, or the id of a type in quotes"
        raise error(
            Code.TYPE, "`ARGUMENT_TYPES` or `RETURN_TYPE` holds what is not a type", Place(script.name), help=hint
        )
    arguments = None if listed is None else tuple((None, env.library.type(written(type))) for type in listed)
    return routine, Header(str(names.get("DESCRIPTION", "")), arguments, returns and env.library.type(written(returns)))


class _Functions(Foreign):
    """`functions`, whose `get(name).call(...)` calls a built-in or another of the project's functions."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._found: dict[str, _Callee] = {}

    def get(self, name: str) -> "_Callee":
        if name not in self._found:
            self._found[name] = _Callee(self._env, name)
        return self._found[name]


class _Callee(Foreign):
    def __init__(self, env: Environment, name: str) -> None:
        self._env, self._name = env, name

    def function(self) -> Function:
        found = self._env.function(self._name)
        if found is None:
            hint = did_you_mean(self._name, self._env.function_names())
            raise error(Code.UNKNOWN_FUNCTION, f"there is no function `{self._name}`", help=hint)
        return found

    def call(self, *values: Any) -> Any:
        function = self.function()
        if routine := getattr(function, "routine", None):
            skips = [isinstance(p.takes, t.Type) and not p.takes.is_nullable for p in function.parameters]
            pairs = list(zip(values, function.parameters, skips, strict=True))
            if any(value is None and skip for value, _, skip in pairs):
                return None
            return routine.function(*[float(v) if p.takes == t.FLOATING else v for v, p, _ in pairs])
        if function.category != "project" and self._name in _NORMAL and _are_ordinary(values):
            return _NORMAL[self._name](*values)
        c = Checker(self._env, Parameters({}), self._name, Source(self._name, self._name).span())
        reported = len(self._env.diagnostics)
        try:
            return self._env.evaluate(c.scoped(lambda: c.call(function, *map(x.literal, values))))
        except AlreadyReported:
            mistakes, self._env.diagnostics[reported:] = self._env.diagnostics[reported:], []
            raise HeadraceError(mistakes) from None


def _are_ordinary(values: tuple[Any, ...]) -> bool:
    return len(values) == 3 and all(type(value) in (int, float) for value in values) and values[0] > 0 < values[2]


def _normal_cdf(value: float, mean: float, spread: float) -> float:
    return 0.5 * math.erfc((mean - value) / spread / math.sqrt(2))


# Fragility functions call these on every row, and a query for each call would cost a thousand times more.
_NORMAL = {"norm_cdf": _normal_cdf, "lognorm_cdf": lambda value, *shape: _normal_cdf(math.log(value), *shape)}
