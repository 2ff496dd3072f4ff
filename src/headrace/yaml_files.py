"""YAML as plain data with a span on every part. No tag builds an object, and dates stay text."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from headrace.plan.diagnostics import Code, error
from headrace.plan.spans import Source, Span

MAX_DEPTH = 200
MAX_NODES = 5_000_000  # once aliases are expanded
_LOADER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TYPED = {f"tag:yaml.org,2002:{name}": f"construct_yaml_{name}" for name in ("null", "bool", "int", "float")}


class Node(NamedTuple):
    """`value` is a dict of nodes by their keys' text, a list of nodes, or a scalar."""

    value: Any
    span: Span
    written: str = ""  # a scalar's text, before it was read as a number or a boolean
    key: Span | None = None  # where its key is, in a mapping
    size: int = 1

    @property
    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: part.plain for key, part in self.value.items()}
        return [part.plain for part in self.value] if isinstance(self.value, list) else self.value


def plain_data(source: Source) -> Any:
    """The first document's data. Of a key that repeats, the last value counts."""
    return parse_yaml(source, repeats=True).plain


def parse_yaml(source: Source, repeats: bool = False) -> Node:
    """The first document. A key that repeats is a mistake, unless `repeats` allows it."""
    return next(_Parser(source, repeats).documents(), Node(None, source.span(0, 0)))


def parse_documents(source: Source) -> list[Node]:
    """Every document, of a file in which `---` divides them."""
    return list(_Parser(source, repeats=False).documents())


class _Parser:
    def __init__(self, source: Source, repeats: bool) -> None:
        self.source, self.repeats = source, repeats
        self.starts = [0, *itertools.accumulate(len(line) + 1 for line in source.text.split("\n"))]
        self.anchors: dict[str, Node] = {}

    def _span(self, start: Any, end: Any) -> Span:
        first, last = (self.starts[min(mark.line, len(self.starts) - 1)] + mark.column for mark in (start, end))
        return self.source.span(min(first, len(self.source.text)), min(last, len(self.source.text)))

    def documents(self) -> Iterator[Node]:
        try:
            self.loader = _LOADER(self.source.text)
            while event := self.loader.get_event():
                if isinstance(event, yaml.NodeEvent):
                    yield self._node(event, 0)
        except yaml.MarkedYAMLError as refusal:
            at = self._span(refusal.problem_mark, refusal.problem_mark)
            line = at.place().excerpt or ""
            hint = 'a value that starts with `{{` needs quotes: "{{...}}"' if ": {{" in line else None
            hint = "indent with spaces, not tabs" if "\t" in line[: len(line) - len(line.lstrip())] else hint
            raise error(Code.SYNTAX, f"this is not valid YAML: {refusal.problem}", at, help=hint) from None
        except yaml.YAMLError as refusal:
            raise error(Code.SYNTAX, f"this is not valid YAML: {refusal}", self.source.span(0, 0)) from None

    def _node(self, event: Any, depth: int) -> Node:
        span = self._span(event.start_mark, event.end_mark)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise error(Code.SYNTAX, f"there is no anchor `&{event.anchor}` before this", span)
            return self.anchors[event.anchor]
        node = (
            self._scalar(event, span) if isinstance(event, yaml.ScalarEvent) else self._collection(event, span, depth)
        )
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, span: Span) -> Node:
        tag = event.tag or self.loader.resolve(yaml.ScalarNode, event.value, event.implicit)
        try:
            value = getattr(self.loader, _TYPED[tag])(yaml.ScalarNode(tag, event.value))
        except (KeyError, ValueError, IndexError):
            value = event.value
        return Node(value, span, event.value)

    def _collection(self, event: Any, span: Span, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise error(Code.LIMIT, f"this YAML nests more than {MAX_DEPTH} deep", span)
        parts = []
        while not isinstance(inner := self.loader.get_event(), yaml.CollectionEndEvent):
            parts.append(self._node(inner, depth + 1))
        size = 1 + sum(part.size for part in parts)
        if size > MAX_NODES:
            raise error(Code.LIMIT, f"this YAML expands to more than {MAX_NODES:,} values", span)
        span = span.to(self._span(inner.end_mark, inner.end_mark))
        return Node(parts if isinstance(event, yaml.SequenceStartEvent) else self._mapping(parts), span, size=size)

    def _mapping(self, parts: list[Node]) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in zip(parts[::2], parts[1::2], strict=True):
            if isinstance(key.value, dict | list):
                hint = 'a value that starts with `{{` needs quotes: "{{...}}"'
                raise error(Code.SYNTAX, "a key must be text", key.span, help=hint)
            if key.span.text == "<<":
                for other in value.value if isinstance(value.value, list) else [value]:
                    merged = (other.value if isinstance(other.value, dict) else {}) | merged
            elif key.written in own and not self.repeats:
                raise error(Code.SYNTAX, f"the key `{key.written}` appears twice", key.span)
            else:
                own[key.written] = value._replace(key=key.span)
        return merged | own
