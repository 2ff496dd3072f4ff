"""The plan as it grows: its steps, and the named streams that run through them."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from headrace.dialects.sifter.options import text_of
from headrace.dialects.sifter.templates import Templates
from headrace.dialects.sifter.terms import Terms
from headrace.plan import syntax as s
from headrace.plan.diagnostics import Code, Diagnostic, HeadraceError, did_you_mean, error, listing
from headrace.plan.spans import Span
from headrace.yaml_files import Node

JSON_STYLE = {"sort-keys": True, "short-numbers": True, "escape-html": True}


class Stream(NamedTuple):
    """The output of a step, and the input or pipeline that it belongs to."""

    step: str
    owner: str
    port: str | None = None
    from_json: bool = False  # its numbers were parsed from JSON, so gpython would see them all as floats
    integers: tuple[str, ...] = ()  # except under these keys


class Graph:
    def __init__(self, name: str, base: Path, templates: Templates, diagnostics: list[Diagnostic]) -> None:
        self.name, self.base, self.templates, self.diagnostics = name, base, templates, diagnostics
        self.steps: dict[str, s.StepNode] = {}
        self.edges: list[s.Edge] = []
        self.makers: dict[str, Callable[[], Stream]] = {}
        self.documents: dict[str, list[tuple[Stream, Span]]] = {}  # the streams that go to each JSON file
        self.streams: dict[str, Stream] = {}
        self._open: list[str] = []

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """Keep a mistake, and go on to find the others."""
        try:
            yield
        except HeadraceError as mistake:
            self.diagnostics += [item for item in mistake.diagnostics if item not in self.diagnostics]

    def named(self, node: Node) -> Stream:
        name = text_of(node, "`from`")
        if name not in self.makers:
            causes = [f"the inputs and pipelines are {listing(self.makers)}"]
            hint = did_you_mean(name, self.makers)
            raise error(Code.GRAPH, f"there is no input or pipeline `{name}`", node.span, causes=causes, help=hint)
        if name in self._open:
            loop = " <- ".join([*self._open[self._open.index(name) :], name])
            raise error(Code.GRAPH, f"these pipelines feed each other: {loop}", node.span)
        return self.stream(name)

    def stream(self, name: str) -> Stream:
        if name not in self.streams:
            self._open.append(name)
            made = Stream("", name)
            with self.noting():
                made = self.makers[name]()
            self.streams[self._open.pop()] = made
        return self.streams[name]

    def start(self, owner: str, label: str, kind: str, e: Terms, /, *positional: Any, **named: Any) -> Stream:
        """Add a step, named after its owner and what it is for."""
        name = stem = "_".join(filter(None, [owner, label]))
        for number in range(2, len(self.steps) + 3):
            name = f"{stem}_{number}" if name in self.steps else name
        self.steps[name] = s.StepNode(kind, name, e.items(*positional, **named), e.span)
        return Stream(name, owner)

    def then(self, rows: Stream, label: str, kind: str, e: Terms, /, *positional: Any, **named: Any) -> Stream:
        step = self.start(rows.owner, label, kind, e, *positional, **named)
        self.feed(rows, step)
        return rows._replace(step=step.step, port=None)

    def feed(self, rows: Stream, target: Stream, port: str | None = None) -> None:
        self.edges.append(s.Edge(rows.step, target.step, self.steps[target.step].span, port, rows.port))

    def literal_rows(self, owner: str, label: str, e: Terms, rows: list[Any]) -> Stream:
        listed = self.start(owner, label, "input", e, value=e.call("json_items", e.json(rows)), name="row")
        each = self.then(listed, "unnest", "unnest", e, e.name("row"))
        return self.then(each, "rows", "select", e, e.struct({}, e.name("row")))._replace(from_json=True)

    def write_json(self, rows: Stream, file: str, span: Span) -> None:
        self.documents.setdefault(file.lstrip("/"), []).append((rows, span))

    def plan(self) -> s.Plan:
        for file, feeds in self.documents.items():
            rows, e = feeds[0][0], Terms(feeds[0][1])
            if len(feeds) > 1:
                rows = self.start(rows.owner, "shared", "union", e)
                for stream, _ in feeds:
                    self.feed(self.then(stream, "documents", "select", e, e.call("json_merge", e.row)), rows)
            self.save(rows, e, file, "ndjson", JSON_STYLE)
        return s.Plan(tuple(self.steps.values()), tuple(self.edges))

    def save(self, rows: Stream, e: Terms, file: Any, format: str, options: dict[str, Any], **more: Any) -> None:
        self.then(rows, "save", "save", e, file, format=format, options=options or None, exact_name=True, **more)
