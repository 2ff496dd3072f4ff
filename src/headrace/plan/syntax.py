"""The untyped plan: what a dialect's parser gives. Every node has a span in the user's file."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from headrace.plan.spans import Span
from headrace.plan.types import Type

MAX_DEPTH = 1000  # brackets inside brackets, or operators in a row


class Literal(NamedTuple):
    """A constant: text, a number, a boolean, or a list or dict of those. `type` is needed only for other values."""

    value: Any
    span: Span
    type: Type | None = None
    secret: str | None = None  # for a sensitive value, the parameter that is printed in its place


class Name(NamedTuple):
    name: str
    span: Span


class Parameter(NamedTuple):
    name: str
    span: Span


class Star(NamedTuple):
    """The whole row, or with a `base` every field of that struct."""

    base: "Expr | None"
    span: Span


class Attribute(NamedTuple):
    base: "Expr"
    name: str
    span: Span


class Item(NamedTuple):
    """A struct's item or a call's argument, with its name if it was given one."""

    name: str | None
    value: "Expr"
    span: Span


class Call(NamedTuple):
    """A call. An operator is a function named by its symbol, and `[]` builds a list."""

    name: str
    arguments: tuple[Item, ...]
    span: Span


class StructOf(NamedTuple):
    items: tuple[Item, ...]
    span: Span


class Lambda(NamedTuple):
    parameters: tuple[str, ...]
    body: "Expr"
    span: Span


Expr: TypeAlias = Literal | Name | Parameter | Star | Attribute | Call | StructOf | Lambda

PRECEDENCE = {
    "or": 1, "and": 2, "=": 3, "!=": 3, "<": 3, "<=": 3, ">": 3, ">=": 3, "+": 4, "-": 4, "*": 5, "/": 5, "**": 6,
}  # fmt: skip


class StepNode(NamedTuple):
    """One use of a step. `name` is unique in its plan."""

    kind: str
    name: str
    arguments: tuple[Item, ...]
    span: Span


class Edge(NamedTuple):
    """Rows flow from `source` to `target`. A port of None is the step's main input or output."""

    source: str
    target: str
    span: Span
    target_port: str | None = None
    source_port: str | None = None


class Plan(NamedTuple):
    """Steps and the edges between them. With `save_leaves`, a step that feeds no other is saved under its name."""

    steps: tuple[StepNode, ...]
    edges: tuple[Edge, ...]
    save_leaves: bool = False


def make_room() -> None:
    """Let Python recurse over the deepest expressions that a parser may give."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 16 * MAX_DEPTH))


def items(span: Span, *positional: Expr, **named: Expr) -> tuple[Item, ...]:
    """Arguments or struct items, for dialects that build a plan directly."""
    pairs = [*((None, value) for value in positional), *named.items()]
    return tuple(Item(name, value, span) for name, value in pairs)


def call(name: str, span: Span, /, *positional: Expr, **named: Expr) -> Call:
    return Call(name, items(span, *positional, **named), span)


def listed(expr: Expr) -> list[Expr]:
    """The items of `[a, b]`, or any other expression alone."""
    return [item.value for item in expr.arguments] if isinstance(expr, Call) and expr.name == "[]" else [expr]


def substitute(expr: Expr, value_of: Callable[[Parameter], Expr]) -> Expr:
    """`expr` with each `$parameter` replaced by its expression."""

    def each(parts: tuple[Item, ...]) -> tuple[Item, ...]:
        return tuple([Item(part.name, substitute(part.value, value_of), part.span) for part in parts])

    if isinstance(expr, Parameter):
        return value_of(expr)
    if isinstance(expr, Call):
        return Call(expr.name, each(expr.arguments), expr.span)
    if isinstance(expr, StructOf):
        return StructOf(each(expr.items), expr.span)
    if isinstance(expr, Lambda):
        return expr._replace(body=substitute(expr.body, value_of))
    if isinstance(expr, Attribute | Star) and expr.base is not None:
        return expr._replace(base=substitute(expr.base, value_of))
    return expr


def implicit_name(expr: Expr) -> str | None:
    """The name that an item takes when it is given none: `round(sum(site.cost))` is `round_sum_cost`."""
    if isinstance(expr, Name | Attribute):
        return expr.name
    if isinstance(expr, Call) and expr.name not in PRECEDENCE and expr.name != "[]":
        inner = implicit_name(expr.arguments[0].value) if expr.arguments else None
        return f"{expr.name}_{inner}" if inner else expr.name
    return None
