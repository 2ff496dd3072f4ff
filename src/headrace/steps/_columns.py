"""Arguments that name attributes of the row."""

from headrace.plan import syntax as s
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import CAST_HELP, Lazy, sound
from headrace.plan.diagnostics import Code, error


def named_columns(c: StepChecker, argument: Lazy) -> dict[str, t.Type]:
    """The type of each attribute in `a` or `[a, b]`."""
    found = {}
    for expr in s.listed(argument.syntax):
        if not isinstance(expr, s.Name):
            raise error(
                Code.ARGUMENT, "this must be the name of an attribute", expr.span, help="compute it in a `select` first"
            )
        found[expr.name] = sound(c.over_rows(expr)).type
    return found


def is_time(type: t.Type) -> bool:
    return isinstance(type.base, t.Timestamp) or type.base == t.DATE


def require_number(name: str, type: t.Type, or_time: bool = False) -> None:
    if type.base not in t.NUMBERS and not (or_time and is_time(type)):
        wanted = "a number or a time" if or_time else "a number"
        raise error(
            Code.TYPE, f"`{name}` must be {wanted}, not {type}", help=CAST_HELP if type.base == t.TEXT else None
        )
