"""Transforms as steps of the plan: the built-in ones, and users' Python."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from headrace.dialects.ursa.definitions import optional, part, shaped
from headrace.dialects.ursa.graphs import Graph, Solutions
from headrace.plan import syntax as s
from headrace.plan import terms
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, error, listing
from headrace.plan.environment import Library
from headrace.plan.spans import Span
from headrace.yaml_files import Node

TYPES = ("seeder", "mapper", "reducer")
Settings = dict[str, Any]


class Transform(NamedTuple):
    """`lower` gets the extracted rows (none for a seeder), the configuration, and the variables that `load` uses."""

    type: str
    schema: Any
    inputs: Sequence[str]
    outputs: Sequence[str] | None  # None if they are not declared
    lower: Callable[[Graph, Any, Settings, Sequence[str]], Solutions]


def _identity(g: Graph, rows: None, settings: Settings, used: Sequence[str]) -> Solutions:
    opening = terms.term_of(terms.IRI(settings.get("prefix", "urn:headrace:entity:")))[:-1]
    entity = g.call("+", g.call("+", g.literal(opening), g.call("random_id")), g.literal(">"))
    numbers = g.step("generate", count=g.literal(int(settings["count"])))
    step = g.select(numbers, {"entity": entity, "index": g.call("rdf_literal", g.name("n"))})
    return Solutions(step, ["entity", "index"], ["entity"])


def _choice(g: Graph, rows: Solutions, settings: Settings, used: Sequence[str]) -> Solutions:
    choices, weights = settings["choices"], settings.get("weights")
    if isinstance(choices, dict):
        weights, choices = list(choices.values()), list(choices)
    if weights is not None and (len(weights) != len(choices) or not any(weights)):
        raise error(Code.ARGUMENT, "there must be one weight for each choice, and some above zero", g.span)
    listed = [terms.term_of(terms.IRI(choice["iri"]) if isinstance(choice, dict) else choice) for choice in choices]
    drawn = g.call("random_choice", g.literal(listed), *([g.literal(weights)] if weights else []))
    variables = list(dict.fromkeys([*rows.variables, "choice"]))
    key = None if "choice" in rows.variables else rows.key
    return Solutions(g.select(rows.step, {"choice": drawn}, rows.variables), variables, key)


def _pairing(g: Graph, rows: Solutions, settings: Settings, used: Sequence[str]) -> Solutions:
    chance = settings.get("sameValueMatchChance", 0)
    # Fitted to a published table of results: see docs/ursa.md.
    share = chance if settings.get("rule") == "literal" else chance / (1 + chance**2 / 2)
    once = g.step("distinct", rows.step, by=g.name("entity"))
    paired = g.step("pair", once, by=g.name("value"), same=g.literal(share), name=g.literal("#partner"))
    step = g.select(paired, {"partner": g.name("#partner", "entity")}, rows.variables)
    return Solutions(step, list(dict.fromkeys([*rows.variables, "partner"])), ["entity"], ["partner"])


def _schema(*required: str, **properties: Any) -> dict[str, Any]:
    needed = {"required": list(required)} if required else {}
    return {"type": "object", "properties": properties, "additionalProperties": False, **needed}


_IRI = {"type": "string", "pattern": f"^{terms.SCHEME}"}
_WEIGHT = {"type": "number", "minimum": 0}
_CHOICES = {
    "type": "array",
    "minItems": 1,
    "items": _schema("iri", iri=_IRI) | {"type": ["string", "number", "boolean", "object"]},
}
_WEIGHTED = _schema(
    "choices",
    choices=_CHOICES | {"type": ["array", "object"], "minProperties": 1, "additionalProperties": _WEIGHT},
    weights={"type": "array", "items": _WEIGHT},
)
_COUNTED = _schema("count", count={"type": "number", "multipleOf": 1, "minimum": 0}, prefix=_IRI)
_PAIRED = _schema(sameValueMatchChance=_WEIGHT | {"maximum": 1}, rule={"enum": ["fitted", "literal"]})

BUILT_IN = {
    "seeders/identity": Transform("seeder", _COUNTED, [], ["entity", "index"], _identity),
    "mappers/random-choice": Transform("mapper", _schema("choices", choices=_CHOICES), [], ["choice"], _choice),
    "mappers/weighted-choice": Transform("mapper", _WEIGHTED, [], ["choice"], _choice),
    "reducers/pairing": Transform("reducer", _PAIRED, ["entity", "value"], ["partner"], _pairing),
}


def users_transform(node: Node, path: str, used_at: Span) -> Transform:
    what = f"the transform `{path}`"
    kind, code = part(node, "type", what), part(node, "implementation", what)
    if kind.value not in TYPES:
        raise error(Code.PROJECT, f"a transform's `type` is one of {listing(TYPES)}", kind.span)
    text = shaped(code, str, "`implementation`")
    language = optional(node, "language").value or ("py" if re.search(r"^\s*def \w+\(", text, re.M) else "lua")
    if language not in ("py", "python"):
        hint = f"write it in Python (see docs/ursa.md), or use one of {listing(BUILT_IN)}"
        message = f"{what} is written in {str(language).title()}, which Headrace does not run"
        raise error(Code.USER_CODE, message, used_at, causes=[f"it is defined at {node.span.place()}"], help=hint)
    if not re.search(r"\btransform\b", text):
        raise error(Code.USER_CODE, f"{what} must define a function named `transform`", node.span)
    inputs, outputs = (list(shaped(optional(node, key), dict, f"`{key}`")) for key in ("inputs", "outputs"))

    def lower(g: Graph, rows: Solutions | None, settings: Settings, used: Sequence[str]) -> Solutions:
        source = rows.step if rows else g.step("generate", count=g.literal(1))
        if kind.value == "reducer":
            source = g.step("group", source, select=g.struct({"rows": g.call("to_list", s.Star(None, g.span))}))
        ending = _CALLER.format(type=kind.value, settings=settings, used=list(used))
        result = g.literal(f"struct({', '.join(f'{name}: nullable(text)' for name in used or ['n'])})")
        step = g.step(
            "flat_map",
            source,
            source=s.Literal(text + ending, code.span),
            function=g.literal("_call"),
            result_type=result,
        )
        return Solutions(step, used, None, used)

    return Transform(kind.value, optional(node, "configurationSchema").plain, inputs, outputs or None, lower)


_CALLER = """

from headrace.usercode import triples as _triples

def _call(row):
    return _triples.{type}(transform, row, {settings!r}, {used!r})
"""


class Terms(Library):
    """Knows the one kind of type that the plan names: a struct of terms."""

    def type(self, text: str) -> t.Type:
        return t.Struct(dict.fromkeys(re.findall(r"(\w+): nullable", text), t.TEXT.or_null()))
