"""Plans and expressions as native text that parses back to the same thing."""

import math
import re
from collections.abc import Callable
from typing import Any

from headrace.plan import syntax as s

RESERVED = frozenset({"and", "or", "as", "true", "false"})
_PLAIN_NAME = re.compile(r"[^\W\d]\w*")


def show_name(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) and name not in RESERVED else _quote(name, '"')


def is_key(name: str) -> bool:
    """Whether `name: ...` needs no quotes."""
    return name not in RESERVED and bool(re.fullmatch(r"[^\W\d]\w*(-\w+){0,16}", name))


def show_value(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str):
        return _quote(value, "'")
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(show_value, value)) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{show_name(name)}: {show_value(item)}" for name, item in value.items()) + "}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return "null_of('nothing')" if value is None else repr(value)


def show(expr: s.Expr, within: int = 0) -> str:
    """`expr` as text, bracketed if it binds looser than the precedence `within`."""
    if isinstance(expr, s.Literal):
        return f"${expr.secret}" if expr.secret else show_value(expr.value)
    if isinstance(expr, s.Name):
        return show_name(expr.name)
    if isinstance(expr, s.Parameter):
        return f"${expr.name}"
    if isinstance(expr, s.Star):
        return "*" if expr.base is None else f"{show(expr.base, 9)}.*"
    if isinstance(expr, s.Attribute):
        return f"{show(expr.base, 9)}.{show_name(expr.name)}"
    if isinstance(expr, s.StructOf):
        parts = [show(i.value, 1) + ("" if i.name is None else f" as {show_name(i.name)}") for i in expr.items]
        return "{" + ", ".join(parts) + "}"
    if isinstance(expr, s.Lambda):
        text = f"({', '.join(map(show_name, expr.parameters))}) -> {show(expr.body)}"
        return f"({text})" if within else text
    if level := s.PRECEDENCE.get(expr.name):
        left, right = expr.arguments
        text = f"{show(left.value, level)} {expr.name} {show(right.value, level + 1)}"
        return f"({text})" if level < within else text
    arguments = _show_arguments(expr.arguments)
    return f"[{arguments}]" if expr.name == "[]" else f"{show_name(expr.name)}({arguments})"


def show_step(step: s.StepNode) -> str:
    return f"{step.kind}({_show_arguments(step.arguments)})"


def show_plan(plan: s.Plan, show_step: Callable[[s.StepNode], str] = show_step) -> str:
    """The plan as chains. An edge continues a chain where it is a step's only feed, from the step before."""
    feeds: dict[str, list[s.Edge]] = {}
    for edge in plan.edges:
        feeds.setdefault(edge.target, []).append(edge)
    lines: list[str] = []
    loose: list[s.Edge] = []
    previous = None
    for step in plan.steps:
        text = show_step(step) + ("" if step.name == step.kind else f" as {show_name(step.name)}")
        edges = feeds.get(step.name, [])
        if len(edges) == 1 and edges[0].target_port is None:
            if (edges[0].source, edges[0].source_port) != (previous, None):
                lines += ["", _end(edges[0].source, edges[0].source_port)]
            lines.append(f"  -> {text}")
        else:
            lines += ["", text]
            loose += edges
        previous = step.name
    lines += [f"\n{_end(e.source, e.source_port)} -> {_end(e.target, e.target_port)}" for e in loose]
    return "\n".join(lines).lstrip("\n") + "\n"


def shorten(text: str, most: int = 400) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def _end(name: str, port: str | None) -> str:
    return show_name(name) + (f".{port}" if port else "")


def _show_arguments(arguments: tuple[s.Item, ...]) -> str:
    return ", ".join([("" if item.name is None else f"{item.name}: ") + show(item.value) for item in arguments])


def _quote(text: str, mark: str) -> str:
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark
