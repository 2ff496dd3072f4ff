"""The pipeline parser: chains of steps, resolved to named steps and edges."""

import itertools
from typing import NamedTuple

from headrace.dialects.native.expressions import NAMES, ExpressionParser
from headrace.dialects.native.tokens import unexpected
from headrace.plan import syntax as s
from headrace.plan.diagnostics import Code, Diagnostic, HeadraceError, error
from headrace.plan.spans import Span

_MAX_MISTAKES = 20


class _Link(NamedTuple):
    """One element of a chain: a definition, by its number, or a reference, by name."""

    step: int | str
    port: str | None
    span: Span


class _Definition(NamedTuple):
    kind: str
    name: str | None
    arguments: tuple[s.Item, ...]
    span: Span


def parse_pipeline(text: Span) -> s.Plan:
    return _PipelineParser(text).plan()


class _PipelineParser(ExpressionParser):
    def __init__(self, text: Span) -> None:
        super().__init__(text)
        self.definitions: list[_Definition] = []
        self.edges: list[tuple[_Link, _Link]] = []
        self.mistakes: list[Diagnostic] = []

    def plan(self) -> s.Plan:
        while self.peek().kind != "end" and len(self.mistakes) < _MAX_MISTAKES:
            try:
                self._top_chain()
            except HeadraceError as mistake:
                self.mistakes += mistake.diagnostics
                self._skip_to_next_step()
        if not self.definitions and not self.mistakes:
            raise error(
                Code.SYNTAX, "the pipeline has no steps", self.peek().span, help="start with `input('FILE.csv')`"
            )
        names = self._names()
        if self.mistakes:
            raise HeadraceError(self.mistakes)

        def name(link: _Link) -> str:
            return names[link.step] if isinstance(link.step, int) else link.step

        steps = [s.StepNode(d.kind, names[n], d.arguments, d.span) for n, d in enumerate(self.definitions)]
        edges = [s.Edge(name(a), name(b), _blamed(a, b), b.port, a.port) for a, b in self.edges]
        return s.Plan(tuple(steps), tuple(edges), save_leaves=True)

    def _top_chain(self) -> None:
        before = len(self.edges)
        last = self._chain()
        if isinstance(last.step, str) and len(self.edges) == before:
            hint = f"a step needs brackets, as in `{last.step}(...)`, and a reference needs a `->`"
            raise error(Code.SYNTAX, f"`{last.step}` stands alone", last.span, help=hint)

    def _skip_to_next_step(self) -> None:
        """After a mistake, go on at the next `-> name(` that begins or ends a line."""
        self.depth = 0
        while self.peek().kind != "end":
            before, arrow = self.tokens[self.position - 1], self.take()
            if arrow.kind == "->" and self.peek().kind == "name" and self.peek(1).kind == "(":
                apart = "\n" in before.span.to(self.peek().span).text
                if apart and before.kind != "name":
                    return

    def _chain(self) -> _Link:
        last = self._link()
        if last.port in ("lhs", "rhs"):
            last = last._replace(port=None)
        while self.accept("->"):
            following = self._link()
            self.edges.append((last, following))
            last = following._replace(port=None)
        return last

    def _link(self) -> _Link:
        if self.peek().kind not in NAMES:
            raise unexpected(self.peek(), "a step")
        head = self.take()
        if self.peek().kind != "(":
            return _Link(head.text, self._port(), self.since(head.span))
        number = len(self.definitions)
        self.definitions.append(_Definition(head.text, None, (), head.span))
        arguments = tuple(filter(None, self.bracketed(lambda: self._step_argument(_Link(number, None, head.span)))))
        span, port = self.since(head.span), self._port()
        name = self.name("a name for the step").text if self.accept("as") else None
        self.definitions[number] = _Definition(head.text, name, arguments, span)
        return _Link(number, port or self._port(), head.span)

    def _port(self) -> str | None:
        return self.name("the name of an input or output").text if self.accept(".") else None

    def _step_argument(self, step: _Link) -> s.Item | None:
        start, port = self.position, self.key()
        if (self.peek().kind, self.peek(1).kind) != ("<", "-"):
            self.position = start
            return self.argument()
        self.position += 2
        self.deeper()
        self.edges.append((self._chain(), step._replace(port=port)))
        self.depth -= 1
        return None

    def _names(self) -> list[str]:
        """A step without a name is named after its kind, and repeats get `_2`, `_3`, ... in source order."""
        taken: dict[str, Span] = {}
        for definition in self.definitions:
            if (
                definition.name is not None
                and (first := taken.setdefault(definition.name, definition.span)) != definition.span
            ):
                message = f"another step is already named `{definition.name}`"
                self.mistakes += error(
                    Code.GRAPH, message, definition.span, causes=[f"it is at {first.place()}"]
                ).diagnostics
        numbers = {definition.kind: itertools.count(1) for definition in self.definitions}
        names = []
        for kind, name, _, span in self.definitions:
            if name is None:
                candidates = (kind if n == 1 else f"{kind}_{n}" for n in numbers[kind])
                name = next(candidate for candidate in candidates if candidate not in taken)
                taken[name] = span
            names.append(name)
        return names


def _blamed(source: _Link, target: _Link) -> Span:
    """Where to point if an edge is wrong: at a reference if it has one."""
    return source.span if isinstance(source.step, str) and isinstance(target.step, int) else target.span
