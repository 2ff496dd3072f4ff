"""From a pipeline's definition to a program: its seeders in order, then its generators as they depend on each other."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace.dialects import Program, Request, Written
from headrace.dialects.ursa import find_root
from headrace.dialects.ursa.definitions import only_keys, optional, part, shaped
from headrace.dialects.ursa.graphs import Graph
from headrace.dialects.ursa.patterns import parse_query, parse_template, variables_of
from headrace.dialects.ursa.project import FORMATS, RUN_DATASET, RUNS, Project
from headrace.dialects.ursa.transforms import BUILT_IN, Terms, Transform, users_transform
from headrace.files import read_source
from headrace.plan import syntax as s
from headrace.plan.diagnostics import Code, Diagnostic, HeadraceError, did_you_mean, error, listing, warning
from headrace.plan.printer import show_value
from headrace.plan.spans import Span
from headrace.yaml_files import Node, parse_yaml

_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")
_ABOUT = ("path", "kind", "name", "description", "tags")


def load_pipeline(request: Request) -> Program:
    if request.files or request.variables:
        hint = "give a parameter its value with `-p NAME=VALUE`"
        raise error(Code.ARGUMENT, "an Ursa pipeline takes no files or `v:` variables after its name", help=hint)
    project, path = _located(request)
    lowering = _Lowering(project, path, _given(request))
    plan = lowering.plan(project.find("pipeline", path))
    return Program(
        path,
        plan,
        project.root,
        runs_folder(project.root, path),
        timestamped=True,
        library=Terms(),
        warnings=lowering.warnings,
        filled={name: show_value(value) for name, value in sorted(lowering.values.items())},
    )


def runs_folder(root: Path, path: str) -> Path:
    """Where a pipeline's runs go."""
    return root.joinpath(RUNS, *(re.sub(r'[<>:"\\|?*\0]|^\.', "_", name) for name in path.split("/")))


def _located(request: Request) -> tuple[Project, str]:
    """The project, and the path of the pipeline. The target is that path, or a file that defines one pipeline."""
    file = Path(request.target) if request.project is None and os.path.isfile(request.target) else None
    root = find_root(request.project or (file.parent if file else Path())) or (file and file.absolute().parent)
    if root is None:
        raise error(Code.PROJECT, "there is no `pipelines` folder here or above, so this is no Ursa project")
    project = Project(root)
    paths = project.read(file, "pipeline") if file else [request.target]
    if len(paths) != 1:
        hint = f"run one by its path: {listing(paths)}"
        raise error(Code.PROJECT, f"`{file}` defines {len(paths)} pipelines", help=hint)
    return project, paths[0]


def _given(request: Request) -> dict[str, Any]:
    """The parameters' values. One that was typed is JSON, or else text."""
    values: dict[str, Any] = {}
    if request.parameters_file:
        document = parse_yaml(read_source(request.parameters_file))
        values = {name: node.plain for name, node in shaped(document, dict, "a file of parameters").items()}
    for name, value in request.parameters.items():
        if isinstance(value, Written):
            try:
                value = json.loads(value.text)
            except (ValueError, RecursionError):
                value = re.sub(r"^'(.*)'$", r"\1", value.text)
        try:
            values[name] = json.loads(json.dumps(value, allow_nan=False, default=_as_json))
        except (TypeError, ValueError) as refusal:
            raise error(Code.PARAMETER, f"the parameter `{name}` must be a JSON value", causes=[str(refusal)]) from None
    return values


def _as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


class _Lowering:
    def __init__(self, project: Project, path: str, values: Mapping[str, Any]) -> None:
        self.project, self.path, self.values = project, path, values
        self.graph = Graph()
        self.used: set[str] = set()
        self.warnings: list[Diagnostic] = []

    def plan(self, pipeline: Node) -> s.Plan:
        """The plan, or an error that holds the mistake of each seeder and generator that has one."""
        only_keys(pipeline, (*_ABOUT, "seeders", "generators"), "a pipeline")
        listed = part(pipeline, "seeders", "a pipeline")
        seeders = {f"seeder {n}": node for n, node in enumerate(shaped(listed, list, "`seeders`"), 1)}
        if not seeders:
            raise error(Code.PROJECT, "a pipeline needs at least one seeder", listed.key)
        generators = _ordered(shaped(optional(pipeline, "generators"), dict, "`generators`"))
        mistakes: list[Diagnostic] = []
        for n, (label, node) in enumerate([*seeders.items(), *generators.items()]):
            self.graph.begin(f"{self.path}: {label if n < len(seeders) else f'{label},'}", node.key or node.span)
            try:
                self._seeder(node, n) if n < len(seeders) else self._generator(node.value["generator"], seeds=False)
            except HeadraceError as mistake:
                mistakes += mistake.diagnostics
        for name in [] if mistakes else sorted(self.values.keys() - self.used):
            hint = did_you_mean(name, self.used)
            mistakes += error(Code.PARAMETER, f"the pipeline has no parameter `{name}`", help=hint).diagnostics
        if mistakes:
            raise HeadraceError(mistakes)
        g = self.graph
        g.begin(self.path, pipeline.value["path"].span)
        g.step("save", g.triples(), name=g.literal(RUN_DATASET))
        return s.Plan(tuple(g.steps), tuple(g.edges))

    def _seeder(self, node: Node, number: int) -> None:
        only_keys(node, ("generator", "dataset"), "a seeder")
        if len(node.value or ()) != 1:
            raise error(Code.PROJECT, "a seeder has a `generator` or a `dataset`, and not both", node.span)
        if "generator" in node.value:
            self._generator(node.value["generator"], seeds=True)
            return
        g, (path, at) = self.graph, self._path(node.value["dataset"], "a dataset")
        stored = self.project.dataset(path, at)
        if stored.content_type not in FORMATS:
            message = f"the dataset `{path}` is `{stored.content_type}`, so it cannot seed a graph"
            raise error(Code.INPUT, message, at, help=f"a seeder's dataset is one of {listing(FORMATS)}")
        if self._filled(optional(node.value["dataset"], "configuration")):
            self.warnings.append(warning(Code.PROJECT, "a dataset's `configuration` is ignored", at))
        options = g.literal({"blank-prefix": f"s{number}_" if number else ""})
        location, format = g.literal(str(stored.file)), g.literal(FORMATS[stored.content_type])
        g.add_triples(g.step("input", relation=location, format=format, options=options), stored.is_set)

    def _generator(self, use: Node, *, seeds: bool) -> None:
        g, (path, at) = self.graph, self._path(use, "a generator")
        generator, what = self.project.find("generator", path, at), f"the generator `{path}`"
        only_keys(generator, (*_ABOUT, "transform", "extract", "load"), "a generator")
        applied = part(generator, "transform", what)
        transform = self._transform(*self._path(applied, "`transform`"))
        if seeds and transform.type != "seeder":
            raise error(Code.PROJECT, f"{what} is a {transform.type}, so it belongs under `generators`", at)
        settings = self._settings(transform, [optional(node, "configuration") for node in (applied, use)], at)
        extract = None if transform.type == "seeder" else part(generator, "extract", what)
        query = extract and parse_query(shaped(extract, str, "`extract`"), extract)
        selected, load = query.selected if query else [], part(generator, "load", what)
        template = parse_template(shaped(load, str, "`load`"), load, query and query.prefixes)
        if extract and (missing := [f"?{name}" for name in transform.inputs if name not in selected]):
            raise error(Code.UNKNOWN_ATTRIBUTE, f"the transform needs {listing(missing)} from `extract`", extract.key)
        known = [*selected, *(transform.outputs or ())]
        for term in (term for pattern in template for term in pattern if transform.outputs):
            if term.is_variable and term.text not in known and not term.text.startswith("_:"):
                message = f"neither `extract` nor the transform gives `?{term.text}`"
                causes = [f"they give {listing(f'?{name}' for name in known)}"]
                raise error(Code.UNKNOWN_ATTRIBUTE, message, term.span, causes=causes)
        rows = query and g.solve(query)
        if query and rows is None:
            hint = "if another generator makes what it looks for, name that one in `dependsOn`"
            self.warnings.append(warning(Code.DATA, f"nothing before {what} can match its `extract`", at, help=hint))
            return
        used = [name for name in variables_of(template) if not name.startswith("_:")]
        g.add(transform.lower(g, rows, settings, used), template)

    def _path(self, node: Node, what: str) -> tuple[str, Span]:
        only_keys(node, ("path", "configuration"), what)
        path = part(node, "path", what)
        shaped(path, str, "`path`")
        return str(self._filled(path)), path.span

    def _transform(self, path: str, at: Span) -> Transform:
        if path in BUILT_IN and path not in self.project.defined["transform"]:
            return BUILT_IN[path]
        return users_transform(self.project.find("transform", path, at, tuple(BUILT_IN)), path, at)

    def _settings(self, transform: Transform, layers: list[Node], at: Span) -> dict[str, Any]:
        """The configuration, in which a later layer overrides key by key, checked against the transform's schema."""
        nodes = {key: node for layer in layers for key, node in shaped(layer, dict, "`configuration`").items()}
        settings = {key: self._filled(node) for key, node in nodes.items()}
        if transform.schema is None:
            return settings
        import jsonschema_rs

        def refuse(uri: str) -> None:
            raise ValueError("a schema cannot refer to another file")

        try:
            json.dumps(settings, allow_nan=False)
            faults = list(jsonschema_rs.Draft4Validator(transform.schema, retriever=refuse).iter_errors(settings))
        except (ValueError, jsonschema_rs.ReferencingError) as refusal:
            cause = str(refusal).partition("\n")[0]
            raise error(
                Code.PROJECT, "the configuration cannot be checked against its schema", at, causes=[cause]
            ) from None
        if not faults:
            return settings
        keys = list(transform.schema.get("properties", ()))
        key = next((str(key) for key in faults[0].instance_path), None) or next((k for k in nodes if k not in keys), "")
        message = (
            f"the configuration is not valid: {f'in `{key}`, ' * bool(faults[0].instance_path)}{faults[0].message}"
        )
        hint = None if key in keys else did_you_mean(key, keys)
        raise error(Code.ARGUMENT, message, nodes[key].span if key in nodes else at, help=hint)

    def _filled(self, node: Node) -> Any:
        """A value with its placeholders filled. Text that is just one placeholder takes the parameter's type."""
        if isinstance(node.value, dict):
            return {key: self._filled(inner) for key, inner in node.value.items()}
        if isinstance(node.value, list):
            return [self._filled(inner) for inner in node.value]
        if not isinstance(node.value, str):
            return node.value

        def value(match: re.Match[str]) -> Any:
            if (name := match[1]) not in self.values:
                given = did_you_mean(name, self.values)
                hint = f"{given} It was given under that name" if given else f"give it one with `-p {name}=VALUE`"
                raise error(Code.PARAMETER, f"the parameter `{name}` has no value", node.span, help=hint)
            self.used.add(name)
            return self.values[name]

        def text(match: re.Match[str]) -> str:
            return found if isinstance(found := value(match), str) else json.dumps(found)

        whole = _PLACEHOLDER.fullmatch(node.value)
        return value(whole) if whole else _PLACEHOLDER.sub(text, node.value)


def _ordered(generators: dict[str, Node]) -> dict[str, Node]:
    """Each generator after those that it depends on, and otherwise as the file has them."""
    needs: dict[str, set[str]] = {}
    for label, node in generators.items():
        only_keys(node, ("generator", "dependsOn", "description"), f"`{label}`")
        part(node, "generator", f"`{label}`")
        listed = optional(node, "dependsOn")
        needs[label] = set()
        for item in [listed] if isinstance(listed.value, str) else shaped(listed, list, "`dependsOn`"):
            if (other := shaped(item, str, "a label")) not in generators:
                hint = did_you_mean(other, generators)
                raise error(Code.GRAPH, f"this pipeline has no generator labelled `{other}`", item.span, help=hint)
            needs[label].add(other)
    ordered: dict[str, Node] = {}
    while waiting := [label for label in generators if label not in ordered]:
        ready = next((label for label in waiting if needs[label] <= ordered.keys()), None)
        if ready is None:
            message = f"{listing(waiting)} cannot start: `dependsOn` goes round in a circle"
            raise error(Code.GRAPH, message, generators[waiting[0]].key)
        ordered[ready] = generators[ready]
    return ordered
