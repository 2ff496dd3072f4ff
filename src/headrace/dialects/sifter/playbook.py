"""A whole playbook, as a plan."""

import os
import re
import sys
from functools import cache, partial
from pathlib import Path

from headrace.dialects import Program, Request
from headrace.dialects.sifter import lookups, writers  # noqa: F401 - they declare transforms
from headrace.dialects.sifter.loaders import LOADERS, load_input
from headrace.dialects.sifter.options import Options, list_of, mapping_of
from headrace.dialects.sifter.streams import Graph, Stream
from headrace.dialects.sifter.templates import Templates
from headrace.dialects.sifter.terms import Terms
from headrace.dialects.sifter.transforms import TRANSFORMS
from headrace.dialects.sifter.variables import Variables
from headrace.files import read_source
from headrace.plan.diagnostics import Code, Diagnostic, HeadraceError, error, warning
from headrace.plan.spans import Source
from headrace.yaml_files import Node, parse_yaml

_ROOT = ["class", "name", "docs", "memMB", "outdir", "config", "params", "inputs", "pipelines", "outputs"]


def load_playbook(request: Request) -> Program:
    if request.files:
        raise error(
            Code.ARGUMENT,
            f"a playbook takes no further file, but was given `{request.files[0]}`",
            help="set its variables with `-p NAME=VALUE`",
        )
    source, base = _source(request)
    node = parse_yaml(source)
    if steps := mapping_of(node, "a playbook").get("steps"):
        hint = "move each loader under `inputs`, and its `transform` list under `pipelines`, starting with `from`"
        raise error(
            Code.SYNTAX, "this playbook has `steps`, the form that Sifter dropped in 2022", steps.key, help=hint
        )
    root, diagnostics = Options(node, "a playbook", _ROOT), list[Diagnostic]()
    if unknown := request.variables.keys() - {"escape-html"}:
        raise error(
            Code.ARGUMENT, f"a playbook has no switch `v:{min(unknown)}`", help="set its variables with `-p NAME=VALUE`"
        )
    templates = Templates(Variables(root, base, request, diagnostics), request.variables.get("escape-html") == "true")
    g = Graph(root.text("name", "sifter"), base, templates, diagnostics)
    _Playbook(g, root).lower()
    outdir = root.get("outdir")
    output = Path(os.path.normpath(base / templates.constant(outdir))) if outdir else Path()
    plan = g.plan()
    if any(item.severity == "error" for item in diagnostics):
        raise HeadraceError(sorted(diagnostics, key=lambda item: (item.place and item.place.line) or 0))
    return Program(g.name, plan, base, output, warnings=diagnostics)


def _source(request: Request) -> tuple[Source, Path]:
    if request.is_text or request.target == "-":
        return Source("<playbook>", request.target if request.is_text else _standard_input()), Path.cwd()
    return read_source(Path(request.target)), Path(os.path.abspath(request.target)).parent


@cache
def _standard_input() -> str:
    return sys.stdin.read()


class _Playbook:
    def __init__(self, g: Graph, root: Options) -> None:
        self.g, self.root = g, root
        self.inputs = _inputs(root)
        self.created: list[tuple[Stream, str, Options]] = []  # the pipelines that end in `objectCreate`

    def lower(self) -> None:
        g, pipelines = self.g, self.root.mapping("pipelines")
        for name, node in self.inputs.items():
            g.makers[name] = partial(load_input, g, name, node)
        for name, node in pipelines.items():
            g.makers[name] = partial(self._pipeline, name, node)
        for name in pipelines:
            g.stream(name)
        for name, node in self.root.mapping("outputs").items():
            with g.noting():
                writers.write_output(g, name, node, list(self.inputs))
        used = {edge.source for edge in g.edges if not edge.source_port}
        used |= {rows.step for feeds in g.documents.values() for rows, _ in feeds}
        for rows, name, o in self.created:
            if rows.step not in used:
                g.write_json(rows, f"{g.name}.{name}.{g.templates.constant(o.need('class'))}.json.gz", o.span)
        for name in [name for name in self.inputs if name not in g.streams]:
            with g.noting():  # only to find its mistakes
                load_input(Graph(g.name, g.base, g.templates, g.diagnostics), name, self.inputs[name])
            g.diagnostics.append(warning(Code.GRAPH, f"nothing reads the input `{name}`", self.inputs[name].key))

    def _pipeline(self, name: str, node: Node) -> Stream:
        g, rows = self.g, Stream("", name)
        steps = list_of(node, f"the pipeline `{name}`")
        if not steps:
            raise error(Code.GRAPH, f"the pipeline `{name}` has no steps", node.key)
        for position, step in enumerate(steps):
            with g.noting():
                kind, body = Options(step, "a step", ["from", *TRANSFORMS, "docs"]).one_of(
                    ["from", *TRANSFORMS], "transform"
                )
                if (kind == "from") != (position == 0):
                    self._misplaced(kind, body)
                elif kind == "from":
                    hidden = body.written == name and name in self.inputs
                    rows = (load_input(g, name, self.inputs[name]) if hidden else g.named(body))._replace(owner=name)
                else:
                    keys, lower = TRANSFORMS[kind]
                    o = Options(body, kind, mapping_of(body, f"`{kind}`") if keys is None else keys, exact=keys is None)
                    rows = lower(g, rows, o, Terms(o.span))
                    self.created += [(rows, name, o)] if kind == "objectCreate" and step is steps[-1] else []
        return rows

    def _misplaced(self, kind: str, body: Node) -> None:
        if kind != "from":
            raise error(
                Code.GRAPH, "a pipeline must start with `from`", body.key, help="add `- from: INPUT` above this"
            )
        self.g.diagnostics.append(warning(Code.GRAPH, "a `from` after the first step does nothing", body.key))


def _inputs(root: Options) -> dict[str, Node]:
    """The inputs by name. A loader directly under `inputs` is named after the variable in its path."""
    inputs = {}
    loaders = {name.casefold() for name in LOADERS}
    for name, node in root.mapping("inputs").items():
        options = {key.casefold(): part for key, part in node.value.items()} if isinstance(node.value, dict) else {}
        path = options.get("input") or options.get("path")
        if name.casefold() in loaders and path:
            variable = re.search(r"\{\{\s*(?:config|params)\.([\w-]+)", path.written)
            inputs[variable[1] if variable else name] = node._replace(value={name: node})
        else:
            inputs[name] = node
    return inputs
