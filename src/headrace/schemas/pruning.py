"""Dropping the keys that a schema does not declare.

`Pruner.pruned` states the rules. The same rules become msgspec types, which prune while they parse; a document that
those types refuse goes the slow way.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec

from headrace.schemas import can_name_a_field
from headrace.schemas.loading import Schema

_DROP = object()
ENCODER = msgspec.json.Encoder(order="deterministic")  # sorts dicts; the fields of the types are made in order
_ANY = msgspec.json.Decoder()


class Shape:
    """What to keep of an object."""

    def __init__(self) -> None:
        self.members: dict[str, tuple[Shape | None, bool]] = {}  # the shape of each, and whether it is its items'
        self.patterns: list[re.Pattern[str]] = []
        self.others: Any = False  # whether to keep the other keys, or a validator that decides


class Pruner:
    """With `strictly`, only `properties` declares a key, an object with none becomes empty, and a value that should
    be an object or a list of objects but is not, null included, is dropped. With `top_only`, values stay whole.
    """

    def __init__(self, schema: Schema, strictly: bool, top_only: bool = False) -> None:
        self._schema, self.strictly, self.top_only = schema, strictly, top_only
        self._shapes: dict[int, Shape] = {}
        self._types: dict[Shape, Any] = {}
        self.root = self._shape(schema.root)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pruner, (self._schema, self.strictly, self.top_only)

    def lines(self, texts: list[bytes]) -> bytes:
        """Each document pruned, with sorted keys, on a line."""
        try:
            return ENCODER.encode_lines(list(map(self._decode, texts)))
        except msgspec.ValidationError:
            return ENCODER.encode_lines(list(map(self._one, texts)))

    def _one(self, text: bytes) -> Any:
        try:
            return self._decode(text)
        except msgspec.ValidationError:
            return self.pruned(_ANY.decode(text))

    def pruned(self, document: dict[str, Any], shape: Shape | None = None) -> dict[str, Any]:
        shape, kept = shape or self.root, {}
        for key, value in document.items():
            if key in shape.members:
                value = self._member(value, *shape.members[key])
            elif not self._keeps(shape, key, value):
                continue
            if value is not _DROP:
                kept[key] = value
        return kept

    def _member(self, value: Any, shape: Shape | None, listed: bool) -> Any:
        if shape is None:
            return value
        if listed and isinstance(value, list):
            return [item for item in (self._member(item, shape, False) for item in value) if item is not _DROP]
        if not listed and isinstance(value, dict):
            return self.pruned(value, shape)
        return _DROP if self.strictly else value

    def _keeps(self, shape: Shape, key: str, value: Any) -> bool:
        if any(pattern.search(key) for pattern in shape.patterns):
            return True
        return shape.others if isinstance(shape.others, bool) else bool(shape.others.is_valid(ENCODER.encode(value)))

    def _shape(self, node: Any) -> Shape:
        node = self._schema.followed(node) if self.strictly else node
        if id(node) in self._shapes:
            return self._shapes[id(node)]
        shape = self._shapes[id(node)] = Shape()
        parts = [node] if self.strictly else list(self._parts(node, set()))
        for part in parts:
            for key, member in part.get("properties", {}).items():
                disputed = key in shape.members or self.top_only
                shape.members[key] = (None, False) if disputed else self._rule(member)
            if not self.strictly:
                shape.patterns += map(_pattern, part.get("patternProperties", ()))
            others = part.get("additionalProperties", False)
            if others is not False and not self.top_only:
                judge = self.strictly and isinstance(others, dict) and others
                own = {key: self._schema.root[key] for key in ("$schema", "$defs") if key in self._schema.root}
                shape.others = self._schema._replace(root=others | own).validator() if judge else True
        if not self.strictly and not any("properties" in part or "additionalProperties" in part for part in parts):
            shape.others = shape.others or not shape.patterns
        return shape

    def _parts(self, node: Any, seen: set[int]) -> Iterator[dict[str, Any]]:
        """A schema, and every other that may apply to the same value."""
        if isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            yield node
            others = [part for key in ("allOf", "anyOf", "oneOf") for part in node.get(key, ())]
            others += [node.get("if"), node.get("then"), node.get("else"), *node.get("dependentSchemas", {}).values()]
            for other in [*others, self._schema.target(node) if "$ref" in node else None]:
                yield from self._parts(other, seen)

    def _rule(self, member: Any) -> tuple[Shape | None, bool]:
        node = self._schema.followed(member)
        if _allows(node, "object"):
            return self._shape(member), False
        if _allows(node, "array") and _allows(self._schema.followed(node.get("items")), "object"):
            return self._shape(node["items"]), True
        return None, False

    @cached_property
    def _decode(self) -> Any:
        return msgspec.json.Decoder(self._type(self.root)).decode

    def _type(self, shape: Shape) -> Any:
        if shape not in self._types:
            self._types[shape] = REFUSES  # met again inside itself
            if shape.others is True and all(inner is None for inner, _ in shape.members.values()):
                self._types[shape] = dict[str, Any]
            elif shape.others is False and not shape.patterns and all(map(can_name_a_field, shape.members)):
                self._types[shape] = struct_of({key: self._field(*rule) for key, rule in shape.members.items()})
        return self._types[shape]

    def _field(self, shape: Shape | None, listed: bool) -> tuple[Any, Any]:
        if shape is None:
            return Any, msgspec.UNSET
        kind = self._type(shape)
        return (list[kind] if listed else kind) | None, None if self.strictly else msgspec.UNSET  # type: ignore[valid-type]


REFUSES = msgspec.defstruct("Refuses", [("never", int)], rename={"never": "\u2400 no document has this key \u2400"})


def struct_of(fields: dict[str, tuple[Any, Any]]) -> Any:
    """A type that reads these keys, each with its type and default, skips all others, and writes them in order."""
    names = {f"m{n}": key for n, key in enumerate(sorted(fields))}
    slots = [(slot, *fields[key]) for slot, key in names.items()]
    return msgspec.defstruct("Pruned", slots, rename=names, omit_defaults=True, kw_only=True, gc=False)


def _allows(node: dict[str, Any], kind: str) -> bool:
    kinds = node.get("type")
    return kinds == kind or (isinstance(kinds, list) and kind in kinds)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error:
        return re.compile("")  # one that only the validator can read: keep the keys, and let it judge them
