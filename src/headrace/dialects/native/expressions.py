"""The expression parser: precedence climbing over `tokens`."""

from collections.abc import Callable
from typing import TypeVar

from headrace.dialects.native.tokens import Token, tokens_of, unexpected
from headrace.plan import syntax as s
from headrace.plan.diagnostics import Code, error
from headrace.plan.spans import Span

NAMES = ("name", "quoted")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}

Part = TypeVar("Part")


def parse_expression(text: Span) -> s.Expr:
    parser = ExpressionParser(text)
    expr = parser.expression()
    parser.expect("end", "an operator or the end of the expression")
    return expr


class ExpressionParser:
    def __init__(self, text: Span) -> None:
        s.make_room()
        self.tokens = tokens_of(text)
        self.position = 0
        self.depth = 0

    # Tokens

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)]

    def take(self) -> Token:
        token = self.peek()
        self.position += token.kind != "end"
        return token

    def accept(self, kind: str) -> bool:
        return self.peek().kind == kind and bool(self.take())

    def expect(self, kind: str, wanted: str) -> Token:
        if self.peek().kind != kind:
            raise unexpected(self.peek(), wanted)
        return self.take()

    def name(self, wanted: str = "a name") -> Token:
        token = self.peek()
        if token.kind not in NAMES:
            hint = "a name goes in double quotes; single quotes make text" if token.kind == "text" else None
            raise unexpected(token, wanted, hint)
        return self.take()

    def since(self, first: Span) -> Span:
        return first.to(self.tokens[self.position - 1].span)

    def deeper(self) -> None:
        self.depth += 1
        if self.depth > s.MAX_DEPTH:
            message = f"this nests or chains more than {s.MAX_DEPTH:,} deep"
            raise error(Code.LIMIT, message, self.peek().span, help="split it over several steps")

    def bracketed(self, part: Callable[[], Part]) -> tuple[Part, ...]:
        """An opening bracket, parts with commas between and perhaps after, and the closing bracket."""
        opening = self.take()
        closer = _CLOSERS[opening.kind]
        parts = []
        while not self.accept(closer):
            parts.append(part())
            if not self.accept(",") and self.peek().kind != closer:
                opened = f"the `{opening.kind}` at {opening.span.place()} is still open"
                raise unexpected(self.peek(), f"`,` or `{closer}`", causes=(opened,))
        return tuple(parts)

    # Grammar

    def expression(self) -> s.Expr:
        first = self.peek().span
        if not self._at_lambda():
            return self._binary(1)
        names = self.bracketed(self.name) if self.peek().kind == "(" else (self.take(),)
        self.take()
        self.deeper()
        body = self.expression()
        self.depth -= 1
        return s.Lambda(tuple(name.text for name in names), body, self.since(first))

    def _at_lambda(self) -> bool:
        ahead = 0
        if self.peek().kind == "(":
            ahead = 1
            while self.peek(ahead).kind in (*NAMES, ","):
                ahead += 1
        return self.peek(ahead).kind in ((")",) if ahead else NAMES) and self.peek(ahead + 1).kind == "->"

    def _binary(self, loosest: int) -> s.Expr:
        outer, first = self.depth, self.peek().span
        self.deeper()
        left = self._postfix()
        while (level := s.PRECEDENCE.get(self.peek().kind, 0)) >= loosest:
            symbol = self.take().kind
            self.deeper()
            right = self._binary(level + 1)
            left = s.call(symbol, self.since(first), left, right)
        self.depth = outer
        return left

    def _postfix(self) -> s.Expr:
        first = self.peek().span
        expr = self._primary()
        while self.accept("."):
            self.deeper()
            if self.accept("*"):
                return s.Star(expr, self.since(first))
            name = self.name("an attribute's name")
            expr = s.Attribute(expr, name.text, self.since(first))
        return expr

    def _primary(self) -> s.Expr:
        token = self.peek()
        if token.kind == "{":
            return s.StructOf(self.bracketed(self._struct_item), self.since(token.span))
        if token.kind == "[":
            values = self.bracketed(self.expression)
            return s.call("[]", self.since(token.span), *values)
        if token.kind not in (*NAMES, "(", "-", "*", "integer", "floating", "text", "true", "false", "parameter"):
            raise unexpected(token, "a value")
        self.take()
        if token.kind in NAMES:
            if self.peek().kind == "(":
                return s.Call(token.text, self.bracketed(self.argument), self.since(token.span))
            return s.Name(token.text, token.span)
        if token.kind == "(":
            inner = self.expression()
            self.expect(")", "an operator or `)`")
            return inner
        if token.kind == "-":
            if self.peek().kind in ("integer", "floating"):
                return self._number(self.take(), -1, token.span)
            operand = self._binary(s.PRECEDENCE["**"])
            return s.call("*", self.since(token.span), s.Literal(-1, token.span), operand)
        if token.kind in ("integer", "floating"):
            return self._number(token, 1, token.span)
        if token.kind == "*":
            return s.Star(None, token.span)
        if token.kind == "parameter":
            return s.Parameter(token.text, token.span)
        return s.Literal(token.text if token.kind == "text" else token.kind == "true", token.span)

    def _number(self, token: Token, sign: int, first: Span) -> s.Literal:
        if token.kind == "integer" and len(token.text) > 400:
            raise error(Code.LIMIT, "this number has too many digits", token.span)
        return s.Literal(sign * (int if token.kind == "integer" else float)(token.text), self.since(first))

    def key(self) -> str | None:
        if self.peek().kind in (*NAMES, "key") and self.peek(1).kind == ":":
            name = self.take().text
            self.take()
            return name
        return None

    def argument(self) -> s.Item:
        first, name = self.peek().span, self.key()
        return s.Item(name, self.expression(), self.since(first))

    def _struct_item(self) -> s.Item:
        item = self.argument()
        if item.name is None and self.accept("as"):
            return s.Item(self.name().text, item.value, self.since(item.span))
        return item
