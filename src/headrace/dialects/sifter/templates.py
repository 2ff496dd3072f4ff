"""Handlebars templates, compiled to expressions that give Text."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from headrace.dialects.sifter.options import text_of
from headrace.dialects.sifter.terms import Terms
from headrace.dialects.sifter.variables import Variables
from headrace.plan import syntax as s
from headrace.plan.diagnostics import Code, HeadraceError, did_you_mean, error
from headrace.plan.spans import Span
from headrace.yaml_files import Node

_TAG = re.compile(
    r"""\\(?P<escaped>\{\{) | \{\{!--.*?--\}\} | \{\{![^}]*\}\}
      | (?:\s*\{\{~|\{\{) (?P<raw>\{)? \s* (?P<mark>[#/^&])?
        (?P<body>(?:"[^"]*"|'[^']*'|\[[^\]]*\]|[^{}~])*+) (?(raw)\}) (?:~\}\}\s*|\}\})
      | (?P<broken>\{\{)""",
    re.VERBOSE | re.DOTALL,
)
_SEGMENT = r"""\[[^\]]*\]|[^\s!"#%-,./;->@\[-^`{-~]+"""
_WORD = re.compile(
    rf"""\s*(?: "(?P<double>[^"]*)" | '(?P<single>[^']*)' | (?P<number>-?\d+(?:\.\d+)?)(?![^\s)]) | (?P<bracket>[()])
      | (?P<path> @?(?:\.\./)*(?:(?:\./)?(?:{_SEGMENT})(?:[./](?:{_SEGMENT}))*|\.\.?) ) )""",
    re.VERBOSE,
)
_BLOCKS = {"if": 1, "unless": 1, "with": 1, "each": 1, "equal": 2}
_MAX_DEPTH = 50


class _Tag(NamedTuple):
    kind: str  # `text`, `value`, `raw`, `#`, `/` or `else`
    body: str
    span: Span


class _Frame(NamedTuple):
    """What `this` is inside a block, and the loop's `@` names."""

    this: s.Expr
    data: "dict[str, s.Expr]" = {}


class Templates:
    def __init__(self, variables: Variables, escape: bool) -> None:
        self.variables, self.escape = variables, escape

    def over_rows(self, node: Node) -> s.Expr:
        return _Template(self, node, True, lambda *_: False).compiled()

    def constant(self, node: Node, is_path: Callable[[str, bool], bool] = lambda *_: False) -> str:
        """The text of a template that has no row. `is_path` is given a variable's name, and whether it comes first."""
        expr = _Template(self, node, False, is_path).compiled()
        if not isinstance(expr, s.Literal):
            raise error(Code.NOT_CONSTANT, "only variables, `#if` and `#equal` can be used here", node.span)
        return str(expr.value)

    def path(self, node: Node) -> str:
        """An absolute path. One that does not start with a variable starts from the working folder."""
        text = self.constant(node, lambda _, first: first)
        return text if "://" in text else os.path.abspath(text).replace(os.sep, "/")


class _Template:
    def __init__(self, owner: Templates, node: Node, has_row: bool, is_path: Callable[[str, bool], bool]) -> None:
        self.owner, self.node, self.has_row, self.is_path = owner, node, has_row, is_path
        self.tags = self._tags(text_of(node, "a template"))
        self.position = 0

    def _tags(self, text: str) -> list[_Tag]:
        tags, at, whole = [], 0, self.node.span
        cursor = whole.start
        for match in _TAG.finditer(text):
            tags.append(_Tag("text", text[at : match.start()] + (match["escaped"] or ""), whole))
            at, written = match.end(), match[0].strip()
            found = whole.source.text.find(written, cursor, whole.end)
            span = whole if found < 0 else whole.source.span(found, cursor := found + len(written))
            if match["broken"]:
                raise error(Code.SYNTAX, "this `{{` is not closed properly", span)
            if (body := match["body"]) is not None:
                kind = "raw" if match["raw"] or match["mark"] == "&" else match["mark"] or "value"
                kind = "else" if kind == "^" or (kind == "value" and re.match(r"else\b(?![./-])", body)) else kind
                tags.append(_Tag(kind, body.strip(), span))
        return [tag for tag in [*tags, _Tag("text", text[at:], whole)] if tag.body or tag.kind != "text"]

    def compiled(self) -> s.Expr:
        expr = self._sequence([], 0)
        if self.position < len(self.tags):
            raise error(Code.SYNTAX, "no block is open here", self.tags[self.position].span)
        return expr

    def _sequence(self, frames: list[_Frame], depth: int) -> s.Expr:
        pieces = []
        while self.position < len(self.tags) and (tag := self.tags[self.position]).kind not in ("/", "else"):
            e = Terms(tag.span)
            self.position += 1
            if tag.kind == "text":
                pieces.append(e.of(tag.body))
            elif tag.kind == "#":
                pieces.append(self._block(tag, tag.body, frames, depth))
                self._close(tag)
            else:
                text = _printed(e, self._value(tag, self._words(tag, tag.body), frames))
                escaped = self.owner.escape and tag.kind == "value" and self.has_row
                pieces.append(e.call("escape_html", text) if escaped else text)
        return Terms(self.node.span).joined(pieces)

    def _close(self, opening: _Tag) -> None:
        name = opening.body.split()[0]
        if self.position == len(self.tags) or self.tags[self.position][:2] != ("/", name):
            raise error(Code.SYNTAX, f"this block needs its `{{{{/{name}}}}}`", opening.span)
        self.position += 1

    def _block(self, tag: _Tag, text: str, frames: list[_Frame], depth: int) -> s.Expr:
        if depth > _MAX_DEPTH:
            raise error(Code.LIMIT, f"blocks nest more than {_MAX_DEPTH} deep", tag.span)
        e, (name, _, rest) = Terms(tag.span), text.partition(" ")
        if name not in _BLOCKS:
            raise error(
                Code.UNKNOWN_FUNCTION, f"there is no block `#{name}`", tag.span, help=did_you_mean(name, _BLOCKS)
            )
        values = self._arguments(tag, self._words(tag, rest), frames)
        if len(values) != _BLOCKS[name]:
            raise error(Code.ARGUMENT, f"`#{name}` takes {'two values' if name == 'equal' else 'one value'}", tag.span)
        if name == "each":
            body = self._each(e, values[0], frames, depth)
        else:
            body = self._sequence([*frames, _Frame(values[0])] if name == "with" else frames, depth + 1)
        other = e.of("")
        if self.position < len(self.tags) and (branch := self.tags[self.position]).kind == "else":
            self.position += 1
            chained = branch.body.removeprefix("else").strip()
            other = self._block(branch, chained, frames, depth + 1) if chained else self._sequence(frames, depth + 1)
        body, other = (other, body) if name == "unless" else (body, other)
        texts = [_printed(e, value) for value in values]
        if all(isinstance(value, s.Literal) for value in values):
            known = [value.value for value in (texts if name == "equal" else values) if isinstance(value, s.Literal)]
            return body if (known[0] == known[1] if name == "equal" else known[0]) else other
        return e.call("if", e.call("=", *texts) if name == "equal" else e.call("truthy", values[0]), body, other)

    def _each(self, e: Terms, value: s.Expr, frames: list[_Frame], depth: int) -> s.Expr:
        name, entries = f"entry{depth or ''}", e.call("json_entries", value, arrays=True)
        key, this, index = (s.Attribute(e.name(name), part, e.span) for part in ("key", "value", "index"))
        last = e.call("=", e.call("+", index, 1), e.call("length", entries))
        data = {"key": key, "index": index, "first": e.call("=", index, 0), "last": last}
        body = self._sequence([*frames, _Frame(this, data)], depth + 1)
        return e.call("printed", e.call("map", entries, s.Lambda((name,), body, e.span)))

    def _words(self, tag: _Tag, text: str) -> list[re.Match[str]]:
        words, at = [], 0
        while at < len(text):
            if (word := _WORD.match(text, at)) is None:
                hint = "put a key with spaces or punctuation in brackets, as in `{{row.[Gene Name]}}`"
                raise error(Code.SYNTAX, f"a template cannot have `{text[at:].strip()}` here", tag.span, help=hint)
            words.append(word)
            at = word.end()
        return words

    def _value(self, tag: _Tag, words: list[re.Match[str]], frames: list[_Frame]) -> s.Expr:
        if not words:
            raise error(Code.SYNTAX, "there is nothing between these braces", tag.span)
        e, name = Terms(tag.span), words[0]["path"]
        if name == "log":
            return e.of("")
        if name not in ("split-select", "lookup"):
            # `row.xs[0]` is `row.xs` with an argument, which Handlebars ignores. Real playbooks rely on that.
            if any(not word[0].startswith("[") for word in words[1:]):
                raise self._no_helper(tag, words)
            return self._arguments(tag, words[:1], frames)[0]
        values = self._arguments(tag, words[1:], frames)
        if len(values) != (2 if name == "lookup" else 3):
            example = 'lookup row.scores "a"' if name == "lookup" else 'split-select row.id "-" 1'
            raise error(Code.ARGUMENT, f"`{name}` is used as in `{{{{{example}}}}}`", tag.span)
        if name == "lookup":
            return e.call("json_lookup", values[0], _printed(e, values[1]))
        text = _printed(e, values[0])
        return e.call("if_null", e.call("list_get", e.call("str_split", text, values[1]), values[2]), text)

    def _no_helper(self, tag: _Tag, words: list[re.Match[str]]) -> HeadraceError:
        name = words[0][0]
        hint = "put a key with spaces in brackets, as in `{{row.[Gene Name]}}`" if "." in name else None
        hint = hint or did_you_mean(name, ["split-select", "lookup", "log"])
        return error(Code.UNKNOWN_FUNCTION, f"there is no helper `{name}`", tag.span, help=hint)

    def _arguments(self, tag: _Tag, words: list[re.Match[str]], frames: list[_Frame]) -> list[s.Expr]:
        e, values, depth, start = Terms(tag.span), [], 0, 0
        for n, word in enumerate(words):
            depth += {"(": 1, ")": -1}.get(word["bracket"], 0)
            if not 0 <= depth <= _MAX_DEPTH:
                break
            if word["bracket"] == "(" and depth == 1:
                start = n + 1
            elif word["bracket"] == ")" and not depth:
                values.append(self._value(tag, words[start:n], frames))
            elif word["path"] and not depth:
                values.append(self._path(e, word["path"], frames))
            elif word["number"] and not depth:
                values.append(e.of((float if "." in word["number"] else int)(word["number"])))
            elif not depth:
                values.append(e.of(word["double"] or word["single"] or ""))
        if depth:
            raise error(Code.SYNTAX, "the round brackets here do not pair up", tag.span)
        return values

    def _path(self, e: Terms, path: str, frames: list[_Frame]) -> s.Expr:
        if path in ("true", "false"):
            return e.of(path == "true")
        ups = path.count("../") + (path == "..")
        parts = re.findall(_SEGMENT, path)
        frames = frames[: max(0, len(frames) - ups)]
        if path.startswith("@root"):
            parts, frames = parts[1:], []
        elif path.startswith("@"):
            for frame in reversed(frames):
                if path[1:] in frame.data:
                    found: s.Expr = frame.data[path[1:]]
                    return found
            raise error(Code.UNKNOWN_ATTRIBUTE, f"there is no `{path}` here", e.span)
        local = parts[:1] == ["this"] or path.startswith("./")
        parts = parts[parts[:1] == ["this"] :]
        if frames and (local or not parts or parts[0] not in ("row", "config", "params")):
            return _reach(e, frames[-1].this, parts)
        if parts and parts[0] in ("config", "params") and len(parts) == 2:
            name = parts[1].strip("[]")
            return e.of(self.owner.variables.text(name, e.span, self.is_path(name, self.position == 1)))
        if parts[:1] == ["row"] and self.has_row:
            return _reach(e, e.row, parts[1:])
        if parts[:1] == ["row"]:
            raise error(Code.NOT_CONSTANT, "there is no row here: this is settled before any is read", e.span)
        owner = "params" if path in self.owner.variables.known else "row"
        hint = f"did you mean `{{{{{owner}.{parts[-1] if parts else 'KEY'}}}}}`?"
        raise error(
            Code.UNKNOWN_ATTRIBUTE,
            f"a template cannot see `{path}`: only `row.`, `params.` and `config.`",
            e.span,
            help=hint,
        )


def _reach(e: Terms, value: s.Expr, parts: list[str]) -> s.Expr:
    """A segment of digits is a position in a list, or a key of an object."""
    keys: list[str] = []
    for key in (part[1:-1] if part.startswith("[") else part for part in parts):
        if key.isdecimal() and (keys or value is not e.row):
            value, keys = e.call("json_lookup", e.call("json_get", value, *keys) if keys else value, key), []
        else:
            keys.append(key)
    return e.call("json_get", value, *keys) if keys else value


def _printed(e: Terms, value: s.Expr) -> s.Expr:
    if isinstance(value, s.Literal):
        return e.of(str(value.value).lower() if isinstance(value.value, bool) else str(value.value))
    return e.call("printed", value)
