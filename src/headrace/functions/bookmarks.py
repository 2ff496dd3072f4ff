"""Naming an input inside an expression."""

import json
from typing import Any

from headrace.functions._declare import rule
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.checker import Checker
from headrace.plan.typed import Typed

RELATION = t.Handle("Relation", t.ANYTHING)


@rule()
def bookmark(c: Checker, id: Typed, options: dict[str, Any] | None = None) -> Typed:
    """An input, by bookmark id or location, for `input(...)` to read. `options` override the bookmark's keys.

    Examples:
        is_null(bookmark('sites', {location: 'other.csv'}))   => false : Bool
    """
    name, inherited = reference(c, id, "`id` of `bookmark`")
    return x.Const(json.dumps([name, inherited | (options or {})]), RELATION)


def reference(c: Checker, value: Typed, what: str) -> tuple[str, dict[str, Any]]:
    """The id or location and the options in a constant that is either text or a `bookmark(...)`."""
    text = c.constant(value, what, str)
    name, options = json.loads(text) if value.type.base == RELATION else (text, {})
    return name, options
