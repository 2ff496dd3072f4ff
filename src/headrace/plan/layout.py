"""Steps as native text for people to read and edit: broken over lines, and with `name: value` in structs."""

from collections.abc import Sequence

from headrace.plan import syntax as s
from headrace.plan.printer import is_key, show, show_name

WIDTH = 110


def laid_out(step: s.StepNode) -> str:
    return _bracketed(f"{step.kind}(", step.arguments, ")", "  ", WIDTH - 25)


def _expression(expr: s.Expr, indent: str, room: float, within: int = 0) -> str:
    if isinstance(expr, s.Literal) and not expr.secret and isinstance(expr.value, dict | list):
        pairs = expr.value.items() if isinstance(expr.value, dict) else [(None, item) for item in expr.value]
        items = tuple(s.Item(name, s.Literal(value, expr.span), expr.span) for name, value in pairs)
        expr = s.StructOf(items, expr.span) if isinstance(expr.value, dict) else s.Call("[]", items, expr.span)
    if isinstance(expr, s.StructOf):
        return _bracketed("{", expr.items, "}", indent, room)
    if isinstance(expr, s.Lambda) and not within:
        names = ", ".join(map(show_name, expr.parameters))
        head = f"{names} -> " if len(expr.parameters) == 1 else f"({names}) -> "
        return head + _expression(expr.body, indent, room - len(head))
    if isinstance(expr, s.Call) and expr.name not in s.PRECEDENCE:
        opening, closing = "[]" if expr.name == "[]" else (f"{show_name(expr.name)}(", ")")
        return _bracketed(opening, expr.arguments, closing, indent, room)
    if isinstance(expr, s.Call) and (level := s.PRECEDENCE[expr.name]) >= within and len(show(expr)) > room:
        left, right = (_expression(item.value, indent, room - 4, level + n) for n, item in enumerate(expr.arguments))
        return f"{left}\n{indent}  {expr.name} {right}"
    return show(expr, within)


def _bracketed(opening: str, items: Sequence[s.Item], closing: str, indent: str, room: float) -> str:
    """On one line if it fits. Otherwise a lone item stays against the brackets, and several get a line each."""

    def item_text(item: s.Item, indent: str, room: float) -> str:
        key = "" if item.name is None else f"{item.name if is_key(item.name) else show_name(item.name)}: "
        return key + _expression(item.value, indent, room - len(key))

    flat = opening + ", ".join([item_text(item, indent, float("inf")) for item in items]) + closing
    if len(flat) <= room or not items:
        return flat
    if len(items) == 1 and items[0].name is None:
        return opening + item_text(items[0], indent, room - len(opening) - 1) + closing
    inner = indent + "  "
    lines = [f"{inner}{item_text(item, inner, WIDTH - len(inner) - 1)},\n" for item in items]
    return f"{opening}\n{''.join(lines)}{indent}{closing}"
