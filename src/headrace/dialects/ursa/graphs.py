"""A growing RDF graph as steps of the plan: patterns become joins, and templates become new triples.

The graph is kept as parts, each a stream with a term or an attribute for subject, predicate and object. A pattern reads
only the parts that can match it, and repeats are looked for only where they can arise.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from headrace.dialects.ursa.patterns import Pattern, Query, Term, variables_of
from headrace.plan import syntax as s
from headrace.plan.spans import Span
from headrace.plan.terms import PARTS

_RIGHT, _ANY = "#right", "#any"  # no variable has these names


class Solutions(NamedTuple):
    """A stream whose attributes are variables, each holding a term."""

    step: str
    variables: Sequence[str]
    key: Sequence[str] | None  # variables that no two rows share, if any are known
    nullable: Sequence[str] = ()


class _Part(NamedTuple):
    step: str
    terms: Pattern


class Graph:
    def __init__(self) -> None:
        self.steps: list[s.StepNode] = []
        self.edges: list[s.Edge] = []
        self._parts: list[_Part] = []
        self._stem, self._count = "", 0
        self.span: Span

    def begin(self, stem: str, span: Span) -> None:
        """Name the next steps after a seeder or generator. Draws follow from names, so others cannot move them."""
        self._stem, self._count, self.span = stem, 0, span

    # Steps

    def step(self, kind: str, *inputs: str, **arguments: s.Expr) -> str:
        self._count += 1
        name = f"{self._stem} {self._count}"
        self.steps.append(s.StepNode(kind, name, s.items(self.span, **arguments), self.span))
        ports = [None] * len(inputs) if kind == "union" else [None, "rhs"]
        self.edges += [s.Edge(source, name, self.span, port) for source, port in zip(inputs, ports, strict=False)]
        return name

    def select(self, source: str, values: Mapping[str, s.Expr], keep: Iterable[str] = ()) -> str:
        return self.step("select", source, select=self.struct({name: self.name(name) for name in keep} | dict(values)))

    def where(self, source: str, conditions: Sequence[s.Expr]) -> str:
        return self.step("filter", source, filter=self._all(conditions)) if conditions else source

    def literal(self, value: object) -> s.Expr:
        return s.Literal(value, self.span)

    def name(self, first: str, *more: str) -> s.Expr:
        return reduce(lambda base, name: s.Attribute(base, name, self.span), more, s.Name(first, self.span))  # type: ignore[arg-type,return-value]

    def call(self, function: str, *arguments: s.Expr) -> s.Expr:
        return s.call(function, self.span, *arguments)

    def struct(self, values: Mapping[str, s.Expr]) -> s.Expr:
        items = (values or {_ANY: self.literal(True)}).items()
        return s.StructOf(tuple(s.Item(name, value, self.span) for name, value in items), self.span)

    def _all(self, conditions: Sequence[s.Expr]) -> s.Expr:
        return reduce(lambda a, b: self.call("and", a, b), conditions)

    def _value(self, term: Term) -> s.Expr:
        return self.name(term.text) if term.is_variable else self.literal(term.text)

    # Reading

    def solve(self, query: Query) -> Solutions | None:
        """The rows of a query over the graph so far. None if nothing in the graph can match."""
        if not self._can_match(query.patterns):
            return None
        step, bound = self._joined(query.patterns), variables_of(query.patterns)
        for patterns in filter(self._can_match, query.absent):
            shared = [name for name in variables_of(patterns) if name in bound]
            left = step if shared else self.select(step, {_ANY: self.literal(True)}, bound)
            step = self.step("without", left, self.select(self._joined(patterns), {}, shared))
        step, whole = self.select(step, {}, query.selected), set(bound) == set(query.selected)
        if query.distinct and not whole:
            step = self.step("distinct", step)
        return Solutions(step, query.selected, query.selected if whole or query.distinct else None)

    def _can_match(self, patterns: list[Pattern]) -> bool:
        return all(map(self._parts_for, patterns))

    def _parts_for(self, pattern: Pattern) -> list[_Part]:
        def agree(a: Term, b: Term) -> bool:
            return a.is_variable or b.is_variable or a.text == b.text

        return [part for part in self._parts if all(map(agree, part.terms, pattern))]

    def _joined(self, patterns: list[Pattern]) -> str:
        """The patterns in their order, except that one which shares no variable with those before it waits."""
        step, bound, waiting = self._matches(patterns[0]), variables_of(patterns[:1]), patterns[1:]
        while waiting:
            pattern = next((p for p in waiting if set(variables_of([p])) & set(bound)), waiting[0])
            waiting.remove(pattern)
            own = variables_of([pattern])
            right = self.select(self._matches(pattern), {_RIGHT: s.Star(None, self.span)})
            equal = [self.call("=", self.name(name), self.name(_RIGHT, name)) for name in own if name in bound]
            step = self.step("join", step, right, on=self._all(equal or [self.literal(True)]))
            step = self.select(step, {name: self.name(_RIGHT, name) for name in own if name not in bound}, bound)
            bound = list(dict.fromkeys([*bound, *own]))
        return step

    def _matches(self, pattern: Pattern) -> str:
        """A row of the pattern's variables for each triple that it matches."""
        found = []
        for part in self._parts_for(pattern):
            values: dict[str, s.Expr] = {}
            conditions = []
            for held, wanted in zip(part.terms, pattern, strict=True):
                if wanted.is_variable and wanted.text not in values:
                    values[wanted.text] = self._value(held)
                elif wanted.is_variable or held.is_variable:
                    other = values[wanted.text] if wanted.is_variable else self._value(wanted)
                    conditions.append(self.call("=", self._value(held), other))
            found.append(self.select(self.where(part.step, conditions), values))
        return self.step("union", *found) if len(found) > 1 else found[0]

    # Writing

    def add(self, rows: Solutions, template: list[Pattern]) -> None:
        """Add a template's triples for each row, less those with a null and those that the graph has already."""
        blanks = [name for name in variables_of(template) if name.startswith("_:")]
        fresh = {name: self.call("+", self.literal("_:b"), self.call("random_id")) for name in blanks}
        source = self.select(rows.step, fresh, rows.variables) if blanks else rows.step
        for pattern in template:
            used = variables_of([pattern])
            step = self.where(source, [self.call("is_not_null", self.name(n)) for n in used if n in rows.nullable])
            step = self.select(step, {}, used)
            if not set(used) & set(blanks):
                if rows.key is None or not set(rows.key) <= set(used):
                    step = self.step("distinct", step)
                if self._parts_for(pattern):
                    step = self.step("without", step, self._matches(pattern))
            self._parts.append(_Part(step, pattern))

    def add_triples(self, step: str, is_set: bool) -> None:
        """Add a stream of `subject`, `predicate` and `object`."""
        subject, predicate, object = (Term(name, True, self.span) for name in PARTS)
        self.add(Solutions(step, PARTS, PARTS if is_set else None), [(subject, predicate, object)])

    def triples(self) -> str:
        """The whole graph as one stream."""
        parts = [
            self.select(step, dict(zip(PARTS, map(self._value, terms), strict=True))) for step, terms in self._parts
        ]
        return self.step("union", *parts) if len(parts) > 1 else parts[0]
