"""A parameter's `properties` and `choices`, which check its value and spare the user the quotes."""

import re
from typing import NamedTuple

from headrace.dialects.native.expressions import parse_expression
from headrace.dialects.native.ini import Entry
from headrace.plan import syntax as s
from headrace.plan.diagnostics import Code, HeadraceError, did_you_mean, error, listing
from headrace.plan.printer import show
from headrace.plan.spans import Span

_BETWEEN_COMMAS = re.compile(r"""(?:[^,'"]|'[^']*'|"[^"]*"|['"])+""")
_LABEL = re.compile(r'^\s*"[^"]*"\s*:')


class Properties(NamedTuple):
    name: str
    given: dict[str, str]  # each property, and what follows its colon
    choices: list[str]

    @classmethod
    def read(cls, name: str, properties: list[Entry], choices: list[Entry]) -> "Properties":
        pairs = [part.partition(":") for entry in properties for part in _BETWEEN_COMMAS.findall(entry.text)]
        labelled = [entry.text for entry in choices if _LABEL.match(entry.text)]
        listed = [
            part for entry in choices if entry.text not in labelled for part in _BETWEEN_COMMAS.findall(entry.text)
        ]
        values = [_LABEL.sub("", text).strip() for text in (*labelled, *listed)]
        return cls(name, {key.strip().lower(): value.strip() for key, _, value in pairs}, values)

    def value(self, written: Span | s.Expr) -> s.Expr:
        """The expression that a value stands for."""
        if "multiselect" not in self.given:
            return self._single(written)
        parsed = _parsed(written) if isinstance(written, Span) else written
        span = written if isinstance(written, Span) else written.span
        parts: list[Span | s.Expr]
        if isinstance(parsed, s.Literal) and isinstance(parsed.value, list):
            parts = [s.Literal(item, span) for item in parsed.value]
        elif isinstance(written, Span):
            inside = written.text.strip().startswith("[")
            start, end = (written.text.index("[") + 1, written.text.rfind("]")) if inside else (0, len(written.text))
            matches = _BETWEEN_COMMAS.finditer(written.source.text, written.start + start, written.start + end)
            parts = [written.source.span(*match.span()) for match in matches if match[0].strip()]
        else:
            parts = list(s.listed(written))
        return s.call("[]", span, *map(self._single, parts))

    def _single(self, written: Span | s.Expr) -> s.Expr:
        given = self.given
        if not isinstance(written, Span):
            expr = written
        elif given.keys() & {"text", "file", "bookmark", "bookmark-template"}:
            parsed = _parsed(written)
            whole = isinstance(parsed, s.Parameter) or (isinstance(parsed, s.Literal) and isinstance(parsed.value, str))
            whole |= isinstance(parsed, s.Call) and parsed.name in ("bookmark", "null_of")
            expr = parsed if parsed and whole else s.Literal(written.text.strip(), written)
        else:
            expr = parse_expression(written)
        if "secret" in given and isinstance(expr, s.Literal):
            expr = expr._replace(secret=self.name)
        self._validate(expr)
        if not (isinstance(expr, s.Literal) and isinstance(expr.value, str)):
            return expr
        if template := given.get("bookmark-template"):
            options = s.StructOf(s.items(expr.span, location=expr), expr.span)
            return s.call("bookmark", expr.span, s.Literal(template.strip("'"), expr.span), options)
        return s.call("bookmark", expr.span, expr) if "bookmark" in given else expr

    def _validate(self, expr: s.Expr) -> None:
        def refuse(wanted: str, help: str | None = None) -> HeadraceError:
            return error(Code.PARAMETER, f"`${self.name}` must be {wanted}, not {show(expr)}", expr.span, help=help)

        bare = [choice.strip("'") for choice in self.choices]
        if bare and isinstance(expr, s.Literal) and not any(_same(expr.value, choice) for choice in bare):
            raise refuse(f"one of {listing(bare)}", did_you_mean(str(expr.value), bare))
        if not self.given.keys() & {"numeric", "integer", "min", "max"} or isinstance(expr, s.Parameter):
            return
        for item in s.listed(expr):
            number = item.value if isinstance(item, s.Literal) else None
            if isinstance(number, bool) or not isinstance(number, int if "integer" in self.given else int | float):
                raise refuse("a whole number" if "integer" in self.given else "a number")
            for bound, wanted, sign in (("min", "at least", 1), ("max", "at most", -1)):
                limit = _number(self.given.get(bound, ""))
                if limit is not None and sign * number < sign * limit:
                    raise refuse(f"{wanted} {self.given[bound]}")


def _parsed(text: Span) -> s.Expr | None:
    try:
        return parse_expression(text)
    except HeadraceError:
        return None


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _same(value: object, choice: str) -> bool:
    return choice == (str(value).lower() if isinstance(value, bool) else value) or _number(choice) == value
