"""Reading Python's statements. Both sides of a branch are read, and each variable becomes a choice between them."""

import ast
import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from headrace.usercode.translate import containers as c
from headrace.usercode.translate import graph as g
from headrace.usercode.translate import operations as o
from headrace.usercode.translate import values as v
from headrace.usercode.translate.expressions import Exit, Expressions
from headrace.usercode.translate.graph import Node
from headrace.usercode.translate.values import ABSENT, Decline, Escape, Known, Series, Value

_MOST_TURNS = 100  # of a `while` whose end depends on the row


class Statements(Expressions):
    def block(self, body: Sequence[ast.stmt]) -> None:
        """Read statements. Afterwards `active` holds the rows that came to the end."""
        for statement in body:
            self._guarded(partial(self.read, statement))

    def _guarded(self, action: Callable[[], object]) -> None:
        entered = self.active
        try:
            if entered is not g.FALSE:
                action()
        except Escape:
            self.doubts.append(entered)
            self.active = g.FALSE

    def branch(self, condition: Node, then: Callable[[], object], otherwise: Callable[[], object]) -> None:
        frame, outer, before = self.frame, self.active, self.frame.names
        ends: list[Exit] = []
        whole = True
        for side, action in ((condition, then), (g.not_(condition), otherwise)):
            frame.names = dict(before)
            self.active = entered = g.and_(outer, side)
            self._guarded(action)
            ends.append((self.active, frame.names))
            whole &= self.active is entered
        self._rejoin(ends, condition)
        self.active = outer if whole else self.active

    def _rejoin(self, ends: list[Exit], condition: Node | None = None) -> None:
        """Bring together rows that came by different ways. For two ways, `condition` may tell them apart."""
        live = [end for end in ends if end[0] is not g.FALSE]
        self.active = g.any_of([rows for rows, _ in live])
        names = dict((live or ends)[-1][1])
        for rows, others in reversed(live[:-1]):
            names = {name: v.merge(condition or rows, others[name], value) or ABSENT for name, value in names.items()}
        self.frame.names = names

    def _if(self, node: ast.If) -> None:
        self.branch(self.condition(node.test), partial(self.block, node.body), partial(self.block, node.orelse))

    def _match(self, node: ast.Match) -> None:
        subject = self.value(node.subject)

        def attempt(cases: list[ast.match_case]) -> None:
            if cases:
                found = self._matches(cases[0].pattern, subject)
                if cases[0].guard:
                    found = g.and_(found, self.under(found, partial(self.condition, cases[0].guard)) or g.FALSE)
                self.branch(found, partial(self.block, cases[0].body), partial(attempt, cases[1:]))

        attempt(node.cases)

    def _matches(self, pattern: ast.pattern, subject: Value) -> Node:
        if isinstance(pattern, ast.MatchValue):
            return o.truth(self, o.compare(self, ast.Eq(), subject, self.value(pattern.value)))
        if isinstance(pattern, ast.MatchSingleton):
            return o.truth(self, o.compare(self, ast.Is(), subject, Known(pattern.value)))
        if isinstance(pattern, ast.MatchOr):
            return g.any_of([self._matches(option, subject) for option in pattern.patterns])
        if isinstance(pattern, ast.MatchAs) and pattern.pattern is None and pattern.name is None:
            return g.TRUE
        raise Decline("matches a pattern that is not a constant")

    def _for(self, node: ast.For) -> None:
        walk = c.iterator(self, self.value(node.iter))

        def body(value: Value) -> None:
            c.require_unchanged(walk)
            self.assign(node.target, value)
            self.block(node.body)

        self._loop((partial(self.branch, x.present, partial(body, x.value), lambda: None) for x in walk.items), node)
        c.require_unchanged(walk)

    def _while(self, node: ast.While) -> None:
        ended: list[Exit] = []

        def turn(number: int) -> None:
            if (
                number > c.MOST_ITEMS
                or len(ended) + len(self.frame.loops[-1][0]) + len(self.frame.returns) > _MOST_TURNS
            ):
                raise Decline("has a `while` loop whose length depends on the row")
            going_on = self.condition(node.test)
            if going_on is not g.TRUE:
                ended.append((g.and_(self.active, g.not_(going_on)), dict(self.frame.names)))
            self.active = g.and_(self.active, going_on)
            self.block(node.body)

        self._loop(map(partial(partial, turn), itertools.count()), node, ended)

    def _loop(
        self, turns: Iterable[Callable[[], object]], node: ast.For | ast.While, ended: Sequence[Exit] = ()
    ) -> None:
        frame, entered, returns = self.frame, self.active, len(self.frame.returns)
        breaks: list[Exit] = []
        for turn in turns:
            if self.active is g.FALSE:
                break
            before, exits = self.active, len(breaks) + len(frame.returns) + len(ended)
            frame.loops.append((breaks, []))
            self._guarded(turn)
            self._rejoin([*frame.loops.pop()[1], (self.active, frame.names)])
            if self.active is not g.FALSE and exits == len(breaks) + len(frame.returns) + len(ended):
                self.active = before
        self._rejoin([*ended, (self.active, frame.names)])
        self.block(node.orelse)
        self._rejoin([*breaks, (self.active, frame.names)])
        if self.active is not g.FALSE and returns == len(frame.returns) and not node.orelse:
            self.active = entered

    def _break(self, node: ast.Break | ast.Continue) -> None:
        self.frame.loops[-1][isinstance(node, ast.Continue)].append((self.active, dict(self.frame.names)))
        self.active = g.FALSE

    _continue = _break

    def _return(self, node: ast.Return) -> None:
        self.frame.returns.append((self.active, self.value(node.value) if node.value else v.NONE))
        self.active = g.FALSE

    def _raise(self, node: ast.Raise) -> None:
        raise Escape

    def _assert(self, node: ast.Assert) -> None:
        self.doubt(g.not_(self.condition(node.test)))

    def _try(self, node: ast.Try) -> None:
        """The handlers are not read: the rows that raise are left to Python, which runs them."""
        if node.finalbody:
            raise Decline("uses `finally`")
        self.block([*node.body, *node.orelse])

    def _pass(self, node: ast.stmt) -> None:
        pass

    _global = _pass

    def _expr(self, node: ast.Expr) -> None:
        self.value(node.value)

    def _assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.value(node.value))

    def _augassign(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Subscript):
            container, key = self.value(target.value), self.value(target.slice)
            c.store(self, container, key, self._updated(node, c.item(self, container, key)))
        elif isinstance(target, ast.Name):
            self.assign(target, self._updated(node, self._name(target)))
        else:
            raise Decline("assigns to an attribute")

    def _updated(self, node: ast.AugAssign, old: Value) -> Value:
        given = self.value(node.value)
        if isinstance(old, Series) and old.kind == "list" and isinstance(node.op, ast.Add):
            c.extend(self, old, c.iterator(self, given).items)
            return old
        if not all(
            v.as_column(x) or (isinstance(x, Known) and isinstance(x.value, int | None)) for x in v.options_of(old)
        ):
            raise Decline("changes a container in place")
        return self.operated(node.op, old, given)

    def _delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            self.value(target)
            self.assign(target, ABSENT)

    def _functiondef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Decline("decorates a function")
        self.frame.names[node.name] = self.closure(node)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            inside = isinstance(node, ast.ImportFrom)
            name = (node.module or "") if isinstance(node, ast.ImportFrom) else alias.name
            if name.partition(".")[0] not in ("math", "numpy", "scipy", "bisect") or (
                hasattr(node, "level") and node.level
            ):
                raise Decline(f"imports `{name}`")
            function: Any = self.frame.function
            load = function.__builtins__["__import__"]
            try:
                module = load(name, {}, {}, [alias.name] if inside or alias.asname else [])
                found = getattr(module, alias.name) if inside else module
            except (ImportError, AttributeError):
                raise Escape from None
            self.frame.names[alias.asname or alias.name.partition(".")[0]] = Known(found)

    _importfrom = _import
