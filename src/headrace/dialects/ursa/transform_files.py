"""Transforms that are written as Python, Markdown or Lua files, read into the keys that the YAML form has."""

import ast
import re
from typing import Any

from headrace.plan.diagnostics import Code, error
from headrace.plan.spans import Source, Span
from headrace.yaml_files import Node, parse_yaml

_TAG = re.compile(r"^[ \t#\"'-]*@(path|type|input|output)[ \t]+([^\s\"']+)", re.MULTILINE)


def transform_in(source: Source, suffix: str) -> Node | None:
    """The transform that a file defines. None for one that names no `path`, such as a helper module or a read-me."""
    keys = _markdown(source) if suffix == ".md" else _tagged(source)
    if "path" not in keys:
        return None
    if suffix != ".md":
        keys |= {"implementation": Node(source.text, source.span()), "language": _text(suffix[1:], keys["path"].span)}
    if suffix == ".py":
        keys |= _python_schema(source)
    return Node(keys, keys["path"].span)


def _text(value: str, span: Span) -> Node:
    return Node(value, span, value)


def _tagged(source: Source) -> dict[str, Node]:
    keys: dict[str, Node] = {}
    for match in _TAG.finditer(source.text):
        value = _text(match[2], source.span(*match.span(2)))
        if match[1] in ("input", "output"):
            keys.setdefault(f"{match[1]}s", Node({}, value.span)).value[match[2]] = value
        else:
            keys.setdefault(match[1], value)
    return keys


def _python_schema(source: Source) -> dict[str, Node]:
    """The constant `configurationSchema`. A mistake in the Python is left for the pipeline that uses it."""
    try:
        statements = ast.parse(source.text.removeprefix("\ufeff")).body
    except (SyntaxError, ValueError, RecursionError):
        return {}
    for statement in statements:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "configurationSchema":
            start = max(0, source.text.find("configurationSchema"))
            at = source.span(start, start + len("configurationSchema"))
            try:
                return {"configurationSchema": _as_node(ast.literal_eval(statement.value), at)}
            except ValueError:
                raise error(Code.PROJECT, "`configurationSchema` must be written out as a constant", at) from None
    return {}


def _as_node(value: Any, span: Span) -> Node:
    if isinstance(value, dict):
        return Node({key: _as_node(inner, span) for key, inner in value.items()}, span)
    return Node([_as_node(inner, span) for inner in value] if isinstance(value, list | tuple) else value, span)


def _markdown(source: Source) -> dict[str, Node]:
    text, keys = source.text, dict[str, Node]()

    def data(start: int, end: int) -> Node:
        return parse_yaml(source._replace(text="\n" * text.count("\n", 0, start) + text[start:end]))

    def fenced(heading: str) -> re.Match[str] | None:
        pattern = rf"^## +{heading} *\n(?:(?!## |```).*\n)*+```(\w*) *\n((?:(?!```).*\n)*+)```"
        return re.search(pattern, text, re.MULTILINE | re.IGNORECASE)

    front = re.match(r"(---) *\n((?:(?!---).*\n)*+)---", text)
    bare = re.search(r"^(## +Metadata) *\n((?:(?!## ).*\n?)*)", text, re.MULTILINE | re.IGNORECASE)
    for match in filter(None, (front, fenced("Metadata") or bare)):
        found = data(*match.span(2)).value
        keys |= found if isinstance(found, dict) else {}
    if schema := fenced("Configuration Schema"):
        keys["configurationSchema"] = data(*schema.span(2))
    if code := fenced("Implementation"):
        span = source.span(*code.span(2))
        keys |= {"implementation": _text(code[2], span), "language": _text(code[1].lower() or "lua", span)}
    return keys
