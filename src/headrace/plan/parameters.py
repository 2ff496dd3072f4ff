"""Expanding `$parameters`. Each stands for an expression, checked where it is used."""

from collections.abc import Mapping
from typing import NamedTuple

from headrace.plan import syntax as s
from headrace.plan.diagnostics import Code, did_you_mean, error


class Written(NamedTuple):
    """A parameter's value as it is typed after `-p NAME=`. In the native language, that is an expression."""

    text: str


class Parameters:
    """Parameter values by name. A sub-pipeline's `outer` holds its caller's, which come before its `defaults`."""

    def __init__(
        self,
        values: Mapping[str, s.Expr],
        outer: "Parameters | None" = None,
        defaults: Mapping[str, s.Expr] | None = None,
    ) -> None:
        self.values = values
        self.outer = outer
        self.defaults = defaults or {}
        self.used: set[str] = set()
        self._open: list[str] = []

    def expand(self, expr: s.Expr) -> s.Expr:
        return s.substitute(expr, self._value_of)

    def _find(self, name: str) -> s.Expr | None:
        if name in self.values:
            self.used.add(name)
            return self.values[name]
        return (self.outer and self.outer._find(name)) or self.defaults.get(name)

    def _value_of(self, parameter: s.Parameter) -> s.Expr:
        name = parameter.name
        value = self._find(name)
        if value is None:
            hint = did_you_mean(name, self.values, "$") or f"give it one with `-p {name}=VALUE`"
            raise error(Code.PARAMETER, f"the parameter `${name}` has no value", parameter.span, help=hint)
        if name in self._open:
            raise error(Code.PARAMETER, f"the parameter `${name}` is defined in terms of itself", parameter.span)
        self._open.append(name)
        try:
            return self.expand(value)
        finally:
            self._open.pop()
