"""Reading the parts of a definition, with a message at the right place for each that is missing or misshapen."""

from collections.abc import Iterable
from typing import Any

from headrace.plan.diagnostics import Code, did_you_mean, error, listing
from headrace.yaml_files import Node

_SHAPES: dict[type, str] = {dict: "a map of keys and values", list: "a list", str: "text"}


def shaped(node: Node, kind: type, what: str) -> Any:
    """A node's value, which must be a dict, a list or text. Nothing counts as an empty dict or list."""
    if node.value is None and kind is not str:
        return kind()
    if kind is str and isinstance(node.value, int | float):
        return node.written
    if not isinstance(node.value, kind):
        raise error(Code.PROJECT, f"{what} must be {_SHAPES[kind]}", node.span)
    return node.value


def part(node: Node, key: str, what: str) -> Node:
    """A required key of a map."""
    parts: dict[str, Node] = shaped(node, dict, what)
    if key not in parts:
        raise error(Code.PROJECT, f"{what} needs `{key}`", node.key or node.span)
    return parts[key]


def optional(node: Node, key: str) -> Node:
    found: Node = node.value.get(key) or Node(None, node.span)
    return found


def only_keys(node: Node, known: Iterable[str], what: str) -> None:
    """Refuse a key that would be ignored, such as a misspelt `dependsOn`."""
    known = list(known)
    for key, value in shaped(node, dict, what).items():
        if key not in known:
            hint = did_you_mean(key, known) or f"its keys are {listing(known)}"
            raise error(Code.PROJECT, f"{what} has no key `{key}`", value.key, help=hint)
