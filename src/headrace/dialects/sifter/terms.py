"""Short ways to write the plan's expressions."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from headrace.plan import syntax as s
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, error
from headrace.plan.spans import Span

_EXPRESSIONS = (s.Literal, s.Name, s.Star, s.Attribute, s.Call, s.StructOf, s.Lambda)


class Terms:
    """Makes expressions that all point at one span. Wherever one takes an expression, a Python constant will do."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.row = s.Star(None, span)

    def of(self, value: Any) -> s.Expr:
        return value if isinstance(value, _EXPRESSIONS) else s.Literal(value, self.span)

    def items(self, *positional: Any, **named: Any) -> tuple[s.Item, ...]:
        """Arguments. A named one that is None is left out."""
        given = {
            name.strip("_").replace("_", "-"): self.of(value) for name, value in named.items() if value is not None
        }
        return s.items(self.span, *map(self.of, positional), **given)

    def call(self, function: str, /, *positional: Any, **named: Any) -> s.Expr:
        return s.Call(function, self.items(*positional, **named), self.span)

    def name(self, name: str) -> s.Expr:
        return s.Name(name, self.span)

    def key(self, name: str) -> s.Expr:
        """The row's value for a literal key, which may be absent."""
        return self.call("json_get", self.row, name)

    def path(self, path: str) -> s.Expr:
        return self.key(path) if is_plain(path) else self.call("json_path", self.row, path)

    def struct(self, fields: Mapping[str, Any], over: s.Expr | None = None) -> s.Expr:
        """A struct of `fields`, laid over the attributes of another."""
        if t.REST in fields:
            raise error(Code.ARGUMENT, f"`{t.REST}` cannot be set as a key", self.span)
        spread = (
            [] if over is None else [s.Item(None, over if over is self.row else s.Star(over, self.span), self.span)]
        )
        return s.StructOf((*spread, *[s.Item(n, self.of(value), self.span) for n, value in fields.items()]), self.span)

    def json(self, value: Any) -> s.Expr:
        return self.call("parse_json", self.json_text(value))

    def json_text(self, value: Any) -> s.Expr:
        try:
            return self.of(json.dumps(value, ensure_ascii=False, allow_nan=False))
        except ValueError:
            raise error(Code.ARGUMENT, "JSON has no NaN or Infinity", self.span) from None

    def on_text(self, value: s.Expr, change: Callable[[s.Expr], s.Expr], otherwise: s.Expr | None = None) -> s.Expr:
        """`change` applied where a value is a string."""
        return self.call("map_text", value, s.Lambda(("text",), change(self.name("text")), self.span), else_=otherwise)

    def text_only(self, value: s.Expr) -> s.Expr:
        """A string's text, and null for any other value."""
        return self.on_text(value, lambda text: text, self.of(None))

    def joined(self, pieces: list[s.Expr]) -> s.Expr:
        """Pieces of text, one after another. It is a literal if they all are."""
        merged: list[s.Expr] = []
        for piece in pieces:
            if merged and isinstance(last := merged[-1], s.Literal) and isinstance(piece, s.Literal):
                merged[-1] = self.of(last.value + piece.value)
            elif not isinstance(piece, s.Literal) or piece.value:
                merged.append(piece)
        result = merged[0] if merged else self.of("")
        for piece in merged[1:]:
            result = self.call("+", result, piece)
        return result


def is_plain(path: str) -> bool:
    """Whether a field path is just a key."""
    return not any(mark in path for mark in ".[")
