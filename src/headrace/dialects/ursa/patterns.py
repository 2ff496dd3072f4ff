"""A generator's `extract`, which is a SPARQL SELECT over triple patterns, and its `load`, a template of triples."""

import re
from typing import NamedTuple

from headrace.plan import terms
from headrace.plan.diagnostics import Code, HeadraceError, did_you_mean, error
from headrace.plan.spans import Span
from headrace.yaml_files import Node

MAX_PATTERNS = 200
_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_PREFIXES = {"rdf": _RDF, "rdfs": "http://www.w3.org/2000/01/rdf-schema#", "xsd": terms.XSD}
_TOKEN = re.compile(
    r"""(?:\s|\#[^\n]*)*+
    (?: (?P<iri> <[^<>"\s]*> )
      | (?P<variable> [?$]\w+ )
      | (?P<blank> _:\w+ )
      | (?P<text> "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+' )
      | (?P<number> [+-]?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)? )
      | (?P<name> (?:[^\W\d][\w-]*)?: (?:[\w%.:-]*[\w%:-])? )
      | (?P<word> @?[A-Za-z][A-Za-z0-9_-]* )
      | (?P<symbol> \^\^ | . )
      | (?P<end> \Z )
    )""",
    re.VERBOSE,
)
_SUPPORTED = "`extract` takes triple patterns and `FILTER NOT EXISTS`; do the rest in a Python transform"


class Term(NamedTuple):
    """A variable's name, or a constant as N-Triples spells it. A blank node is a variable named `_:label`."""

    text: str
    is_variable: bool
    span: Span


Pattern = tuple[Term, Term, Term]


class Query(NamedTuple):
    selected: list[str]
    distinct: bool
    patterns: list[Pattern]
    absent: list[list[Pattern]]  # each `FILTER NOT EXISTS`
    prefixes: dict[str, str]


def variables_of(patterns: list[Pattern]) -> list[str]:
    return list(dict.fromkeys(term.text for pattern in patterns for term in pattern if term.is_variable))


def parse_query(text: str, node: Node) -> Query:
    parser = _Parser(text, node.span, _PREFIXES)
    parser.expect("select", "`SELECT`")
    distinct, named = parser.take("distinct") or parser.take("reduced"), []
    while parser.next.kind == "variable":
        named.append(parser.term())
    if not named:
        parser.expect("*", "a variable or `*`")
    parser.take("where")
    absent: list[list[Pattern]] = []
    patterns = parser.group(absent)
    parser.expect("", "the end of the query")
    bound = [name for name in variables_of(patterns) if not name.startswith("_:")]
    for term in named:
        if term.text not in bound:
            hint = did_you_mean(term.text, bound, "?")
            raise error(Code.UNKNOWN_ATTRIBUTE, f"no pattern binds `?{term.text}`", term.span, help=hint)
    selected = list(dict.fromkeys(term.text for term in named)) or bound
    return Query(selected, distinct, patterns, absent, parser.prefixes)


def parse_template(text: str, node: Node, prefixes: dict[str, str] | None = None) -> list[Pattern]:
    """Triples, alone or in braces, after any prefixes of their own. `INSERT` or `CONSTRUCT` may come before."""
    parser = _Parser(text, node.span, prefixes or _PREFIXES)
    if parser.take("insert") or parser.take("construct") or parser.next.text == "{":
        patterns = parser.group(None)
    else:
        patterns = parser.triples(None)
    parser.expect("", "the end of the template")
    for pattern in patterns:
        if pattern[0].text.startswith('"'):
            raise error(Code.TYPE, "a literal cannot be a subject", pattern[0].span)
    return patterns


class _Token(NamedTuple):
    kind: str
    text: str
    span: Span


class _Parser:
    def __init__(self, text: str, span: Span, prefixes: dict[str, str]) -> None:
        self.prefixes, self.count = dict(prefixes), 0
        self._tokens, at = [], span.start
        for match in _TOKEN.finditer(text):
            kind = match.lastgroup or "end"
            # YAML has unquoted and unfolded the text, so look for each token in the file.
            found = span.source.text.find(match[kind], at, span.end)
            at = at if found < 0 else found + len(match[kind])
            self._tokens.append(_Token(kind, match[kind], span if found < 0 else span.source.span(found, at)))
        self._tokens.reverse()
        while self.take("prefix") or self.take("@prefix"):
            name = self._pop("name", "a prefix such as `schema:`").text
            self.prefixes[name.partition(":")[0]] = self._iri(self._pop("iri", "an IRI"))[1:-1]
            self.take(".")

    @property
    def next(self) -> _Token:
        return self._tokens[-1]

    def take(self, word: str) -> bool:
        found = self.next.text.lower() == word
        if found and word:
            self._tokens.pop()
        return found

    def expect(self, word: str, wanted: str) -> None:
        if not self.take(word):
            raise self._unexpected(wanted)

    def group(self, absent: list[list[Pattern]] | None) -> list[Pattern]:
        self.expect("{", "`{`")
        patterns = self.triples(absent)
        self.expect("}", "`.` or `}`")
        return patterns

    def triples(self, absent: list[list[Pattern]] | None) -> list[Pattern]:
        patterns: list[Pattern] = []
        while self.next.text not in ("}", ""):
            if absent is not None and self.take("filter"):
                self.expect("not", "`NOT EXISTS`")
                self.expect("exists", "`EXISTS`")
                absent.append(self.group(None))
                self.take(".")
                continue
            patterns += self._about(self.term())
            if not self.take(".") and self.next.text.lower() != "filter":
                break
        if not patterns:
            raise self._unexpected("a triple")
        return patterns

    def _about(self, subject: Term) -> list[Pattern]:
        patterns: list[Pattern] = []
        while not patterns or (self.take(";") and self.next.text not in (".", "}", "")):
            at = self.next
            if at.text != "a" and at.kind not in ("iri", "name", "variable"):
                raise self._unexpected("a predicate")
            predicate = Term(f"<{_RDF}type>", False, at.span) if self.take("a") else self.term()
            patterns.append((subject, predicate, self.term()))
            while self.take(","):
                patterns.append((subject, predicate, self.term()))
        self.count += len(patterns)
        if self.count > MAX_PATTERNS:
            raise error(Code.LIMIT, f"this has more than {MAX_PATTERNS} triples", subject.span)
        return patterns

    def term(self) -> Term:
        kind, text, span = self.next
        if kind in ("symbol", "end") or (kind == "word" and text not in ("true", "false")):
            raise self._unexpected("a variable, an IRI or a literal")
        token = self._tokens.pop()
        if kind in ("variable", "blank"):
            return Term(text.lstrip("?$"), True, span)
        if kind == "text":
            return Term(self._literal(terms.unescaped(text[1:-1])), False, span)
        if kind in ("iri", "name"):
            return Term(self._iri(token), False, span)
        datatype = (
            "boolean"
            if kind == "word"
            else "double"
            if "e" in text.lower()
            else "decimal"
            if "." in text
            else "integer"
        )
        return Term(terms.literal_term(text, f"<{terms.XSD}{datatype}>"), False, span)

    def _literal(self, text: str) -> str:
        if self.next.text.startswith("@") and self.next.kind == "word":
            return terms.literal_term(text, language=self._tokens.pop().text[1:])
        if self.take("^^"):
            return terms.literal_term(
                text, self._iri(self._pop("name" if self.next.kind == "name" else "iri", "a datatype"))
            )
        return terms.literal_term(text)

    def _iri(self, token: _Token) -> str:
        text = terms.unescaped(token.text)
        if token.kind == "name":
            prefix, _, local = text.partition(":")
            if prefix not in self.prefixes:
                hint = f"declare it first: `PREFIX {prefix}: <https://...>`"
                raise error(Code.SYNTAX, f"there is no prefix `{prefix}:`", token.span, help=hint)
            text = f"<{self.prefixes[prefix]}{local}>"
        if not re.fullmatch(terms.IRI_TERM, text):
            raise error(Code.SYNTAX, f"`{text}` is not an absolute IRI", token.span)
        return text

    def _pop(self, kind: str, wanted: str) -> _Token:
        if self.next.kind != kind:
            raise self._unexpected(wanted)
        return self._tokens.pop()

    def _unexpected(self, wanted: str) -> HeadraceError:
        kind, text, span = self.next
        found = "the end" if kind == "end" else f"`{text[:40]}`"
        hint = _SUPPORTED if kind == "word" or text in tuple("([{/|*+^") else None
        return error(Code.SYNTAX, f"expected {wanted}, but found {found}", span, help=hint)
