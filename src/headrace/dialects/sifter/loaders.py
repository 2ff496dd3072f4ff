"""A playbook's `inputs`."""

import re
import shlex
from collections.abc import Callable
from typing import Any

from headrace.dialects.sifter.options import Options, list_of, mapping_of, text_of
from headrace.dialects.sifter.streams import Graph, Stream
from headrace.dialects.sifter.terms import Terms
from headrace.plan.diagnostics import Code, error
from headrace.yaml_files import Node

Reading = tuple[str, dict[str, Any]]  # a format and its options


def delimited(separator: str, columns: list[str]) -> dict[str, Any]:
    """The options for a table of which nothing is guessed, trimmed or dropped."""
    names = {"header": False, "columns": columns} if columns else {}
    return {"separator": separator, **names, "exact-names": True, "repeated-names": "number", "keep-empty-rows": True}


def _table(o: Options) -> Reading:
    options = delimited(o.separator(), o.texts("columns")) | {"comment": o.text("comment", "#")[0]}
    options |= {"extra-cells": o.text("extraColumns")} if o.get("extraColumns") else {"long-rows": "skip"}
    return "csv", options | _given({"skip-rows": o.count("rowSkip"), "lazy-quotes": o.flag("lazyQuotes")})


def _transpose(o: Options) -> Reading:
    return "csv", delimited(o.separator(), []) | _given({"skip-rows": o.count("rowSkip")})


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


_XML = {"attribute-prefix": "-", "text-key": "#content", "wrap": True}
_FILES: dict[str, tuple[list[str], Callable[[Options], Reading]]] = {
    "table": (["sep", "columns", "rowSkip", "comment", "lazyQuotes", "extraColumns"], _table),
    "json": (["multiline", "transform"], lambda o: ("json" if o.flag("multiline") else "ndjson", {})),
    "xml": (["level"], lambda o: ("xml", {"level": o.count("level"), **_XML})),
    "transpose": (["sep", "rowSkip", "useDB", "useTable"], _transpose),
    "sqlite": (["query"], lambda o: ("sqlite", {"query": o.text("query"), "all-text": True})),
    "sqldump": (["tables"], lambda o: ("sqldump", _given({"tables": o.texts("tables")}))),
    "avro": ([], lambda o: ("avro", {"tag-unions": True})),
}
_FILE_LOADERS = [name + suffix for name in _FILES for suffix in ("", "Load")]
LOADERS = [*_FILE_LOADERS, "glob", "embedded", "plugin", "gripper", "gripperLoad"]


def load_input(g: Graph, name: str, node: Node) -> Stream:
    kind, body = Options(node, name, [*LOADERS, "description"]).one_of(LOADERS, "loader")
    e = Terms(body.key or body.span)
    if kind == "embedded":
        rows = list_of(body, "`embedded`")
        for row in rows:
            mapping_of(row, "a row of `embedded`")
        return g.literal_rows(name, "", e, [row.plain or {} for row in rows])
    if kind == "plugin":
        words = command_words(g, Options(body, kind, ["commandLine"]).need("commandLine"), rendered=True)
        return g.start(name, "", "command", e, words, folder=g.base.as_posix(), skip_invalid=True)._replace(
            from_json=True
        )
    if kind.startswith("gripper"):
        raise error(Code.INPUT, "Headrace cannot read from a GRIP server", e.span, help="export its rows as NDJSON")
    if kind != "glob":
        return _read(g, name, kind, body, None, {})
    o = Options(body, kind, [*_FILE_LOADERS, "input", "path", "storeFilename", "storeFilepath", "parallelize"])
    stored = _given({"file-attribute": o.text("storeFilename", ""), "path-attribute": o.text("storeFilepath", "")})
    return _read(g, name, *o.one_of(_FILE_LOADERS, "loader"), o.need("path", "input"), stored)


def _read(g: Graph, name: str, kind: str, body: Node, pattern: Node | None, more: dict[str, Any]) -> Stream:
    known, reading = _FILES[kind.removesuffix("Load")]
    o = Options(body, kind, ["path", "input", *known])
    location = pattern or o.need("path", "input")
    e, (format, options) = Terms(location.span), reading(o)
    rows = g.start(name, "", "input", e, g.templates.path(location), format=format, options=options | more or None)
    if kind.startswith("transpose"):
        return g.then(rows, "transpose", "transpose", e)
    if format == "sqlite" or (pattern and format == "csv"):  # a null there is a value that was never given
        rows = g.then(rows, "present", "select", e, e.call("omit_values", e.row, None))
    return rows._replace(from_json=format in ("json", "ndjson"))


def command_words(g: Graph, node: Node, rendered: bool) -> list[str]:
    """A command line's words. Each is a template of its own, so a value with spaces stays one word."""
    text = text_of(node, "`commandLine`")
    if rendered:
        text = re.sub(r"\{\{.*?\}\}", lambda tag: tag[0].replace(" ", "\0"), text)
    try:
        words = [word.replace("\0", " ") for word in shlex.split(text)]
    except ValueError as refusal:
        raise error(Code.SYNTAX, f"this command line cannot be split into words: {refusal}", node.span) from None
    if not rendered:
        return words
    variables = g.templates.variables
    parts = (node._replace(value=word, written=word) for word in words)
    return [g.templates.constant(part, lambda name, _: variables.looks_like_a_path(name)) for part in parts]
