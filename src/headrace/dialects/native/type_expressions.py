"""Type expressions, such as `nullable(struct(depth: floating))`."""

from collections.abc import Callable, Iterable

from headrace.dialects.native.expressions import ExpressionParser, parse_expression
from headrace.plan import syntax as s
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, did_you_mean, error
from headrace.plan.spans import Span
from headrace.plan.spatial import Geometry

SIMPLE: dict[str, t.Type] = {
    "text": t.TEXT, "integer": t.INTEGER, "smallint": t.INTEGER, "floating": t.FLOATING, "smallfloat": t.FLOATING,
    "decimal": t.FLOATING, "boolean": t.BOOL, "bool": t.BOOL, "date": t.DATE, "timestamp": t.Timestamp(),
    "anything": t.ANYTHING, "nothing": t.NOTHING, "json": t.JSON,
    **dict.fromkeys(("geometry", "point", "line", "polygon"), Geometry()),
}  # fmt: skip
WRAPPERS: dict[str, Callable[[t.Type], t.Type]] = {
    "nullable": t.Type.or_null,
    "list": t.ListOf,
    "relation": lambda inner: t.Handle("Relation", inner),
    "coverage": lambda inner: t.Handle("Coverage", inner),
}


class TypeReader:
    """Reads type expressions. `named` gives the type of a project's id, or None."""

    def __init__(self, named: Callable[[str], t.Type | None], ids: Iterable[str]) -> None:
        self._named = named
        self._ids = ids

    def parse(self, text: Span) -> t.Type:
        return self._named(text.text.strip()) or self._read(parse_expression(text))

    def parse_arguments(self, text: Span) -> tuple[tuple[str | None, t.Type], ...]:
        """A list such as `[site: building, nullable(floating)]`."""
        parser = ExpressionParser(text)
        if parser.peek().kind != "[":
            parser.expect("[", "a list of types in square brackets")
        items = parser.bracketed(parser.argument)
        parser.expect("end", "the end of the list")
        return tuple((item.name, self._read(item.value)) for item in items)

    def _read(self, expr: s.Expr) -> t.Type:
        if isinstance(expr, s.Call) and expr.name not in s.PRECEDENCE:
            return self._compound(expr)
        name = (
            expr.name
            if isinstance(expr, s.Name)
            else str(expr.value)
            if isinstance(expr, s.Literal)
            else expr.span.text
        )
        if found := self._named(name) or SIMPLE.get(name.lower()):
            return found
        raise error(Code.TYPE, f"there is no type `{name}`", expr.span, help=did_you_mean(name, [*SIMPLE, *self._ids]))

    def _compound(self, expr: s.Call) -> t.Type:
        kind, parts = expr.name.lower(), [item.value for item in expr.arguments]
        values = [part.value for part in parts if isinstance(part, s.Literal)]
        if kind == "struct" and all(item.name is not None for item in expr.arguments):
            return t.Struct({item.name or "": self._read(item.value) for item in expr.arguments})
        if kind in (*WRAPPERS, "lookup") and len(parts) == 1:
            return WRAPPERS.get(kind, lambda found: found)(self._read(parts[0]))
        if kind == "enum" and values and len(set(map(str, values))) == len(parts):
            return t.Enumeration(map(str, values))
        if kind in ("range", "set") and len(values) == len(parts) - 1 > 0:
            inner = self._read(parts[0])
            accepted = {t.TEXT: (str,), t.INTEGER: (int,), t.FLOATING: (int, float)}.get(inner, ())  # type: ignore[call-overload]
            if all(type(value) in accepted for value in values):
                if kind == "set":
                    return t.Restricted(inner, values=values)
                if len(values) == 2 and inner in t.NUMBERS:
                    return t.Restricted(inner, (values[0], values[1]))
        forms = (
            "`struct(a: T)`, `list(T)`, `nullable(T)`, `enum('a', 'b')`, `range(integer, 0, 3)`, `set(text, 'a', 'b')`"
        )
        raise error(Code.TYPE, "this is not a type", expr.span, help=f"the compound types are {forms}")
