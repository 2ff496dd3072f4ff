"""Parsing a setting: text with `{{ }}` islands of expressions.

The tree reuses the plan's nodes: a `Parameter` is a `$variable`, a `Name` is an `@attribute`, and all else is a `Call`.
"""

import re
from typing import NamedTuple

from headrace.dialects.registers.document import Setting
from headrace.plan import syntax as s
from headrace.plan.diagnostics import Code, HeadraceError, error
from headrace.plan.spans import Span

MAX_DEPTH = 100
_TOKEN = re.compile(
    r"""(?P<space> \s+ | <\#.*?\#> | /\*.*?\*/ )
      | (?P<comment> \# )
      | (?P<number> [0-9]+ (?:\.[0-9]+)? )
      | (?P<text> '(?:[^']|'')*+' )
      | (?P<variable> \$ (?: \[[^\]]*\] | \w+ ) )
      | (?P<attribute> @ (?: \[[^\]]*\] | \w+ ) )
      | (?P<word> [^\W\d]\w* )
      | (?P<symbol> \}\} | \?\? | [=!<>]= | <> | [-+*/%=<>()\[\],.] )
      | (?P<stray> . )""",
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = ("if", "then", "else", "and", "or", "not", "in", "equals")
_SPELLINGS = {"==": "=", "equals": "=", "<>": "!="}
_LEVELS = {
    "or": 1, "and": 2, "=": 4, "!=": 4, "<": 4, "<=": 4, ">": 4, ">=": 4, "in": 4, "not": 4, "??": 5,
    "+": 6, "-": 6, "*": 7, "/": 7, "%": 7,
}  # fmt: skip
_NOT_LEVEL, _MINUS_LEVEL = 3, 8
_STRAY_HELP = {
    "'": "this quote is never closed",
    '"': "text goes in single quotes",
    "$": "a variable is `$name` or `$[any name]`",
    "@": "an attribute is `@name` or `@[any name]`",
    "!": "negate with `not`; a sensitive variable is `$[!name]`",
}


class _Token(NamedTuple):
    kind: str  # a group of the pattern, or the symbol or keyword itself
    text: str
    span: Span


def parse_setting(setting: Setting) -> list[str | s.Expr]:
    """The literal text and the expressions, in order."""
    parts: list[str | s.Expr] = []
    parser, end = _Parser(setting), 0
    while (start := setting.text.find("{{", end)) >= 0:
        parts.append(setting.text[end:start])
        expr, end = parser.island(start)
        parts.append(expr)
    return [part for part in (*parts, setting.text[end:]) if part != ""]


class _Parser:
    def __init__(self, setting: Setting) -> None:
        self.text, self.spans = setting.text, setting.spans()
        self.tokens: list[_Token] = []
        self.depth = 0

    def island(self, start: int) -> tuple[s.Expr, int]:
        """The expression in the braces that open at `start`, and the position after them."""
        tokens: list[_Token] = []
        position = start + 2
        while not tokens or tokens[-1].kind != "}}":
            match = _TOKEN.match(self.text, position)
            if match is None:
                raise error(Code.SYNTAX, "this `{{` is never closed", self.spans.of(start, start + 2))
            kind, text, position = str(match.lastgroup), match[0], match.end()
            if kind == "comment":
                position = self._end_of_comment(position)
            elif kind != "space":
                if kind == "symbol" or (kind == "word" and text.lower() in _KEYWORDS):
                    kind = _SPELLINGS.get(text.lower(), text.lower())
                tokens.append(_Token(kind, text, self.spans.of(*match.span())))
        self.tokens = tokens[::-1]
        expr = self._expression()
        self._expect("}}", "an operator or `}}`")
        return expr, position

    def _end_of_comment(self, position: int) -> int:
        """XML turns a setting's line ends into spaces, so they are looked for in the file."""
        while position < len(self.text) and not self.text.startswith("}}", position):
            if "\n" in (self.text[position], self.spans.of(position, position + 1).text):
                break
            position += 1
        return position

    def _expression(self, within: int = 0) -> s.Expr:
        outer = self.depth
        left = self._operand()
        while (level := _LEVELS.get(self.tokens[-1].kind, 0)) > within:
            symbol = self._deeper().kind
            if symbol == "not":
                self._expect("in", "`in`")
            right = self._expression(level)
            span = left.span.to(right.span)
            left = s.call("in" if symbol == "not" else symbol, span, left, right)
            left = s.call("not", span, left) if symbol == "not" else left
        self.depth = outer
        return left

    def _operand(self) -> s.Expr:
        token = self._deeper()
        if token.kind == "if":
            condition = self._expression()
            self._expect("then", "`then`")
            then = self._expression()
            otherwise = self._expression() if self._take("else") else s.Literal("", then.span)
            return s.call("if", token.span.to(otherwise.span), condition, then, otherwise)
        if token.kind == "-" and self.tokens[-1].kind == "number":
            number = self.tokens.pop()
            token = _Token("number", f"-{number.text}", token.span.to(number.span))
        if token.kind in ("not", "-"):
            value = self._expression(_NOT_LEVEL if token.kind == "not" else _MINUS_LEVEL)
            zero = [s.Literal(0, token.span)] if token.kind == "-" else []
            return s.call(token.kind, token.span.to(value.span), *zero, value)
        expr = self._primary(token)
        while self._take("."):
            name = self._deeper()
            if not name.text.isidentifier():
                raise _unexpected(name, "a function's name")
            expr = self._call(name._replace(text=name.kind) if name.kind in ("=", "in") else name, expr)
        return expr

    def _primary(self, token: _Token) -> s.Expr:
        kind, text, span = token
        if kind == "number":
            return s.Literal(float(text) if "." in text or len(text) > 18 else int(text), span)
        if kind == "text":
            return s.Literal(text[1:-1].replace("''", "'"), span)
        if kind in ("variable", "attribute"):
            name = text[2:-1].strip() if text[1] == "[" else text[1:]
            return s.Parameter(name, span) if kind == "variable" else s.Name(name, span)
        if kind == "word" and text.lower() in ("true", "false", "null"):
            return s.Literal("" if text.lower() == "null" else text.lower() == "true", span)
        if kind == "word":
            return self._call(token)
        if kind == "[":
            items, last = self._listed("]")
            return s.call("collect", span.to(last), *items)
        if kind == "(":
            expr = self._expression()
            self._expect(")", "`)`")
            return expr
        raise _unexpected(token, "a value")

    def _call(self, name: _Token, *receiver: s.Expr) -> s.Expr:
        arguments, last = self._listed(")") if self._take("(") else ([], name.span)
        return s.call(name.text, name.span.to(last), *receiver, *arguments)

    def _listed(self, closer: str) -> tuple[list[s.Expr], Span]:
        items = [] if self.tokens[-1].kind == closer else [self._expression()]
        while self._take(","):
            items.append(self._expression())
        return items, self._expect(closer, f"`,` or `{closer}`").span

    def _deeper(self) -> _Token:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise error(Code.LIMIT, f"this expression nests more than {MAX_DEPTH} deep", self.tokens[-1].span)
        return self.tokens.pop() if len(self.tokens) > 1 else self.tokens[0]

    def _take(self, kind: str) -> bool:
        return self.tokens[-1].kind == kind and bool(self.tokens.pop())

    def _expect(self, kind: str, wanted: str) -> _Token:
        if self.tokens[-1].kind != kind:
            raise _unexpected(self.tokens[-1], wanted)
        return self.tokens.pop()


def _unexpected(token: _Token, wanted: str) -> HeadraceError:
    hint = _STRAY_HELP.get(token.text) if token.kind == "stray" else None
    return error(Code.SYNTAX, f"expected {wanted}, but found `{token.text[:40]}`", token.span, help=hint)
