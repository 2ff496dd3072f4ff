"""Validation, and the steps and `outputs` that write files."""

import posixpath
from typing import Any

from headrace.dialects.sifter.options import Options
from headrace.dialects.sifter.streams import JSON_STYLE, Graph, Stream
from headrace.dialects.sifter.terms import Terms
from headrace.dialects.sifter.transforms import CODE, python_step, transform
from headrace.plan import syntax as s
from headrace.plan.diagnostics import Code, error
from headrace.yaml_files import Node

_TABLE = ("output", "path", "columns", "sep", "header", "skipColumnHeader")
_GRAPH = ("schema", "title", "clean", "flat", "edgeFix")
_WRITERS = {"json": ("path",), "table": _TABLE, "tableWrite": _TABLE, "graph": ("path", *_GRAPH)}
_EDGE_NAMESPACE = "caliper-idp.org"


def _schema(g: Graph, o: Options) -> str:
    """The schema's location. Without the option, it is the variable `schema`."""
    if node := o.get("schema"):
        return g.templates.path(node)
    if "schema" not in g.templates.variables.known:
        o.need("schema")
    return g.templates.variables.text("schema", o.span, as_path=True)


def _keep_rejects(g: Graph, step: Stream, e: Terms) -> Stream:
    file = f"rejected/{g.name}.{step.step}.ndjson"
    g.save(step._replace(port="rejected"), e, file, "ndjson", {}, skip_empty=True)
    return step


@transform("objectValidate", "schema", "title", "uri")
def _object_validate(g: Graph, rows: Stream, o: Options, e: Terms) -> Stream:
    schema, at = _schema(g, o), Terms(o.need("title", "uri").span)
    if o.get("title"):
        return _keep_rejects(g, g.then(rows, "validate", "validate", at, schema, o.text("title"), prune="strict"), e)
    return _keep_rejects(
        g, g.then(rows, "validate", "validate", at, posixpath.join(schema, o.text("uri")), prune="strict"), e
    )


@transform("objectCreate", "class", "schema")
def _object_create(g: Graph, rows: Stream, o: Options, e: Terms) -> Stream:
    node = o.need("class")
    arguments = _schema(g, o), g.templates.constant(node)
    return _keep_rejects(
        g, g.then(rows, "create", "validate", Terms(node.span), *arguments, prune="top", check="required"), e
    )


@transform("emit", "name", "useName")
def _emit(g: Graph, rows: Stream, o: Options, e: Terms) -> Stream:
    name = g.templates.over_rows(o.need("name"))
    if not o.flag("useName"):
        name = e.joined([e.of(f"{g.name}.{rows.owner}."), name])
    elif isinstance(name, s.Literal):
        name = e.of(name.value.rpartition(".")[2])
    else:
        name = e.call("if_null", e.call("list_get", e.call("str_split", name, "."), -1), "")
    file = e.joined([name, e.of(".json.gz")])
    if isinstance(file, s.Literal):
        g.write_json(rows, file.value, e.span)
    else:
        g.save(rows, e, file, "ndjson", JSON_STYLE)
    return rows


@transform("tableWrite", *_TABLE)
def _table_write(g: Graph, rows: Stream, o: Options, e: Terms) -> Stream:
    o.need("columns")
    columns = o.texts("columns")
    cells = {name: e.call("json_text", e.key(name), sort_keys=True, short_numbers=True) for name in columns}
    if len(cells) < len(columns):
        raise error(Code.ARGUMENT, "a column is listed twice", o.need("columns").span)
    options: dict[str, Any] = {"separator": o.separator()}
    options |= {"header": False} if o.flag("skipColumnHeader") else {}
    options |= {"preamble": o.text("header")} if o.get("header") else {}
    file = g.templates.constant(o.need("path", "output")).lstrip("/")
    g.save(g.then(rows, "cells", "select", e, e.struct(cells)), e, file, "csv", options)
    return rows


@transform("graphBuild", *_GRAPH)
def _graph_build(g: Graph, rows: Stream, o: Options, e: Terms) -> Stream:
    _graph(g, rows, o, e, f"{g.name}.{rows.owner}")
    return g.then(rows, "nothing", "filter", e, False)


def _graph(g: Graph, rows: Stream, o: Options, e: Terms, stem: str) -> None:
    schema, at = (_schema(g, o), o.text("title")), Terms(o.need("title").span)
    rows = _keep_rejects(
        g, g.then(rows, "graph", "validate", at, *schema, prune="strict" if o.flag("clean") else None), e
    )
    g.write_json(
        _keep_rejects(g, g.then(rows, "vertices", "vertices", at, *schema), e), f"{stem}.vertex.json.gz", e.span
    )
    edges = g.then(rows, "edges", "edges", at, *schema, namespace=_EDGE_NAMESPACE)._replace(from_json=False)
    if fix := o.get("edgeFix"):
        edges = python_step(g, edges, Options(fix, "edgeFix", CODE), Terms(fix.key or fix.span), "map")
    g.write_json(edges, f"{stem}.edge.json.gz", e.span)


def write_output(g: Graph, name: str, node: Node, inputs: list[str]) -> None:
    """An entry of `outputs`. With no `from`, it writes the playbook's only input."""
    kind, body = Options(node, name, [*_WRITERS, "description"]).one_of(_WRITERS, "writer")
    o = Options(body, kind, ["from", *_WRITERS[kind]])
    rows = g.stream(inputs[0]) if len(inputs) == 1 and not o.get("from") else g.named(o.need("from"))
    rows, e = rows._replace(owner=name), Terms(o.span)
    if kind == "json":
        g.write_json(rows, g.templates.constant(o.need("path")), e.span)
    elif kind == "graph":
        _graph(g, rows, o, e, g.templates.constant(o.need("path")))
    else:
        _table_write(g, rows, o, e)
