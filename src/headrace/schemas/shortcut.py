"""A schema as msgspec types that validate while they parse and prune, which costs nothing more than the parse.

The types may refuse a valid document, which then goes to the validator. They must never accept an invalid one, so
wherever a keyword has no exact counterpart, the value that it governs is refused.
"""

import math
import operator
import re
from functools import reduce
from typing import Annotated, Any, Literal

import msgspec

from headrace.schemas import can_name_a_field
from headrace.schemas.loading import Schema
from headrace.schemas.pruning import REFUSES, Pruner, Shape, struct_of

_BOUNDS = {"minimum": "ge", "maximum": "le", "exclusiveMinimum": "gt", "exclusiveMaximum": "lt"}
_OF_OBJECTS = {"properties", "required", "additionalProperties"}
_UNDERSTOOD = {"type", "enum", "const", "items", "minItems", "maxItems", "minLength", "maxLength", "pattern"}
_UNDERSTOOD |= _OF_OBJECTS | set(_BOUNDS)
_OTHERS = frozenset(
    "allOf anyOf oneOf not if then else multipleOf uniqueItems contains prefixItems additionalItems propertyNames "  # noqa: SIM905
    "patternProperties minProperties maxProperties dependencies dependentRequired dependentSchemas unevaluatedItems "
    "unevaluatedProperties contentEncoding contentMediaType".split()
)
_LONGEST_MATCHED = 200  # characters; Python's patterns backtrack, and the validator's do not
_PIECE = re.compile(
    r"""\[(?:\^(?:[\w .,:/+-]|\\[^\w\s])+|(?:[\w .,:/+-]|\\[^\w\s]|\\[dw])+)\] | \\[^\w\s<>] | \\[dw]
      | \((?:\?:)?(?!\?) | \)(?![*+{]) | (?:[*+?]|\{\d+(?:,\d*)?\})(?![*+?{]) | [\w .,:;/@=%|^$-]""",
    re.VERBOSE | re.ASCII,
)


class _Unsure(Exception):
    """No type says exactly what this part of the schema says."""


def proving_decoder(schema: Schema, pruner: Pruner, formats: bool) -> Any:
    """A function from JSON text to the pruned document, which raises `ValidationError` unless that is surely valid."""
    return msgspec.json.Decoder(_Types(schema, pruner, formats).shaped(schema.root, pruner.root)).decode


class _Types:
    def __init__(self, schema: Schema, pruner: Pruner, formats: bool) -> None:
        self.schema, self.strictly = schema, pruner.strictly
        self.others = _OTHERS | ({"format"} if formats else set())
        self.made: dict[tuple[int, int], Any] = {}

    def _keywords(self, node: Any) -> dict[str, Any]:
        """What a schema asserts, through its references."""
        for _ in range(100):
            if node is True:
                return {}
            if not isinstance(node, dict) or not self.others.isdisjoint(node):
                break
            found = {key: value for key, value in node.items() if key in _UNDERSTOOD}
            if "$ref" not in node:
                return found
            if found:
                break
            node = self.schema.target(node)
        raise _Unsure

    def shaped(self, node: Any, shape: Shape) -> Any:
        key = id(self.schema.followed(node)), id(shape)
        try:
            words = self._keywords(node)
            if key not in self.made:
                self.made[key] = REFUSES  # met again inside itself
                self.made[key] = self._object(words, shape)
        except _Unsure:
            return REFUSES
        return self.made[key]

    def _object(self, words: dict[str, Any], shape: Shape) -> Any:
        properties, required = words.get("properties", {}), words.get("required", [])
        if "object" not in _kinds(words, ["object"]) or "enum" in words or "const" in words:
            raise _Unsure
        if shape.others is True and not (properties or required) and words.get("additionalProperties", True) is True:
            return dict[str, Any]
        if (
            shape.others is not False
            or not properties.keys() >= set(required)
            or not all(map(can_name_a_field, properties))
        ):
            raise _Unsure
        fields = {}
        for name, node in properties.items():
            try:
                fields[name] = self._field(node, *shape.members[name], name in required)
            except _Unsure:
                fields[name] = REFUSES, msgspec.NODEFAULT if name in required else msgspec.UNSET
        return struct_of(fields)

    def _field(self, node: Any, shape: Shape | None, listed: bool, required: bool) -> tuple[Any, Any]:
        default = msgspec.NODEFAULT if required else msgspec.UNSET
        if shape is None:
            return self._plain(node, 0), default
        words = self._keywords(node)
        if listed and ("enum" in words or "const" in words):
            raise _Unsure
        kind = _list(self.shaped(words["items"], shape), words) if listed else self.shaped(node, shape)
        if self.strictly and not required:
            return kind | None, None  # pruning drops a null
        nullable = not self.strictly and "null" in _kinds(words, []) and "enum" not in words and "const" not in words
        return kind | None if nullable else kind, default

    def _plain(self, node: Any, depth: int) -> Any:
        """The type of a value that is kept whole."""
        words = self._keywords(node)
        if not words:
            return Any
        kinds, options = _kinds(words, ["string", "number", "boolean", "null"]), list[Any]()
        if "enum" in words or "const" in words:
            if words.keys() - {"type"} not in ({"enum"}, {"const"}):
                raise _Unsure
            values = words.get("enum", [words.get("const")])
            texts = tuple(value for value in values if isinstance(value, str) and "string" in kinds)
            kinds = ["null"] if None in values and "null" in kinds else []
            options += [Literal[texts]] if texts else []
        for kind in kinds:
            if kind == "string":
                options.append(_string(words))
            elif kind == "number" or (kind == "integer" and "number" not in kinds):
                options += _numbers(words, kind == "number")
            elif kind == "array" and depth < 8:
                options.append(_list(self._plain(words.get("items", True), depth + 1), words))
            elif kind == "object" and _OF_OBJECTS.isdisjoint(words):
                options.append(dict[str, Any])
            elif kind in ("boolean", "null"):
                options.append(bool if kind == "boolean" else type(None))
        if not options:
            raise _Unsure
        return reduce(operator.or_, options)


def _kinds(words: dict[str, Any], default: list[str]) -> list[str]:
    kinds = words.get("type", default)
    return [kinds] if isinstance(kinds, str) else kinds


def _limited(kind: Any, **limits: Any) -> Any:
    limits = {name: limit for name, limit in limits.items() if limit is not None}
    try:
        return Annotated[kind, msgspec.Meta(**limits)] if limits else kind
    except (TypeError, ValueError, re.error):
        raise _Unsure from None


def _list(item: Any, words: dict[str, Any]) -> Any:
    return _limited(list[item], min_length=words.get("minItems"), max_length=words.get("maxItems"))


def _string(words: dict[str, Any]) -> Any:
    most, pattern = words.get("maxLength"), words.get("pattern")
    if pattern is not None:
        pieces = _PIECE.findall(pattern)
        if (
            "".join(pieces) != pattern
            or "--" in pattern
            or sum(piece[0] in "*+" or piece.endswith(",}") for piece in pieces) > 3
        ):
            raise _Unsure
        narrower = {"$": r"\Z", ".": "[^\n\r\u2028\u2029]"}
        pattern = "(?a)" + "".join(narrower.get(piece, piece) for piece in pieces)
        most = _LONGEST_MATCHED if most is None else min(most, _LONGEST_MATCHED)
    return _limited(str, min_length=words.get("minLength"), max_length=most, pattern=pattern)


def _numbers(words: dict[str, Any], fractions: bool) -> list[Any]:
    bounds = {short: words[name] for name, short in _BOUNDS.items() if name in words}
    if any(isinstance(bound, bool) or not abs(bound) < 2**53 for bound in bounds.values()):
        raise _Unsure
    whole = {name: (math.ceil if name in ("ge", "lt") else math.floor)(bound) for name, bound in bounds.items()}
    return [_limited(int, **whole), *([_limited(float, **bounds)] if fractions else [])]
