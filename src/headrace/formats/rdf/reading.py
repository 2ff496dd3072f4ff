"""Reading triples. Every term comes out in one spelling, so that equal terms are equal text."""

import codecs
import hashlib
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from headrace.extras import require
from headrace.files import shown
from headrace.formats.compression import open_bytes
from headrace.formats.tables import ORDINAL, ORDINAL_TYPE, BatchTable
from headrace.formats.text import whole_lines
from headrace.frames.documents import lines_of
from headrace.frames.services import Services
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, HeadraceError, error
from headrace.plan.spans import Place
from headrace.plan.terms import BLANK_TERM, IRI_TERM, PARTS, XSD

_BATCH = 50_000
_PLAIN_LITERAL = rf'"(?:[^"\\\x00-\x1f\x7f]|\\[tbnrf"\\])*"(?:@[a-z]+(?:-[a-z0-9]+)*|\^\^{IRI_TERM})?'
_PLAIN_LINE = rf"^(?:{IRI_TERM}|{BLANK_TERM}) {IRI_TERM} (?:{IRI_TERM}|{BLANK_TERM}|{_PLAIN_LITERAL}) \.$"


class NTriplesTable(BatchTable):
    """N-Triples, as rows of `subject`, `predicate` and `object`. Each is Text, spelt as N-Triples spells it.

    Parameters:
        blank-prefix: Put before the label of each blank node, to keep those of two files apart.
    """

    type = t.Struct(dict.fromkeys(PARTS, t.TEXT))
    syntax, title = "N_TRIPLES", "N-Triples"

    def __init__(self, path: Path, *, blank_prefix: str = "") -> None:
        if not re.fullmatch(r"\w*", blank_prefix, re.ASCII):
            raise error(Code.ARGUMENT, "`blank-prefix` may hold only letters, digits and `_`")
        self.path, self.name, self.files, self.blank_prefix = path, shown(path), [path], blank_prefix

    def batches(self, run: Services | None) -> Iterator[pl.DataFrame]:
        position = 0
        for lines in self.lines():
            numbers = pl.int_range(position, position + len(lines), dtype=ORDINAL_TYPE, eager=True)
            position += len(lines)
            terms = lines.str.strip_suffix(" .").str.splitn(" ", 3).struct.rename_fields(["0", "1", "2"])
            frame = terms.struct.unnest().insert_column(0, numbers.alias(ORDINAL))
            frame = self.relabelled(frame.filter(lines.is_not_null()) if lines.has_nulls() else frame)
            if self.blank_prefix:
                frame = frame.with_columns(pl.col("0", "2").str.replace("^_:", f"_:{self.blank_prefix}"))
            yield frame

    def relabelled(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame

    def lines(self) -> Iterator[pl.Series]:
        """Batches of triples in the one spelling. A null stands for a line that holds none."""
        first = 1
        with self._open() as file:
            for block in whole_lines(file, self.name):
                try:
                    lines = lines_of(block).str.strip_suffix("\r")
                except pl.exceptions.PolarsError:
                    raise error(Code.DATA, "the text is not UTF-8, as N-Triples must be", Place(self.name)) from None
                odd = ~lines.str.contains(_PLAIN_LINE) | lines.str.ends_with(f"^^<{XSD}string> .")
                yield self._respelt(lines, odd.arg_true(), first) if odd.any() else lines
                first += len(lines)

    def _respelt(self, lines: pl.Series, places: pl.Series, first: int) -> pl.Series:
        """Lines that are spelt in some other way go through the full parser."""
        found: dict[int, list[str]] = {}
        for place, line in zip(places, lines.gather(places), strict=True):
            empty = line.lstrip(" \t")[:1] in ("", "#") and "\r" not in line
            found[place] = [] if empty else [f"{triple} ." for triple in self.parsed(line, first + place - 1)]
        if all(len(triples) < 2 for triples in found.values()):
            return lines.clone().scatter(places, [next(iter(triples), None) for triples in found.values()])
        return pl.Series([triple for n, line in enumerate(lines) for triple in found.get(n, [line])], dtype=pl.String)

    def parsed(self, source: Any, lines_before: int = 0, base: str | None = None) -> Iterator[Any]:
        oxigraph = require("pyoxigraph", "rdf")
        try:
            for quad in oxigraph.parse(source, getattr(oxigraph.RdfFormat, self.syntax), base_iri=base):
                if isinstance(quad.object, oxigraph.Triple):
                    raise error(Code.DATA, "a triple inside a triple (RDF 1.2) cannot be read", Place(self.name))
                yield quad
        except (SyntaxError, ValueError) as refusal:
            raise self._invalid(refusal, lines_before) from None

    def _invalid(self, refusal: Exception, lines_before: int) -> HeadraceError:
        line, reason = getattr(refusal, "lineno", None), str(getattr(refusal, "msg", refusal))
        place = Place(self.name, line and line + lines_before, getattr(refusal, "offset", None))
        reason = re.sub(r"^Parser error (at|between) .*?\d: ", "", reason)
        return error(Code.DATA, f"this is not valid {self.title}", place, causes=[reason])

    def _open(self) -> io.BufferedReader:
        file = open_bytes(self.path)
        if file.peek(3).startswith(codecs.BOM_UTF8):
            file.read(3)
        return file

    def place(self, ordinal: int, attribute: str) -> Place:
        return Place(self.name, ordinal + 1)

    def __repr__(self) -> str:
        return f"{super().__repr__()} {self.blank_prefix}"


class TurtleTable(NTriplesTable):
    """Turtle, as the rows that `ntriples` gives. Blank nodes get new labels, which are the same on every reading.

    Parameters:
        base: The IRI that relative ones start from. The default is the file's own.
        blank-prefix: Put before the label of each blank node, to keep those of two files apart.
    """

    syntax, title = "TURTLE", "Turtle"

    def __init__(self, path: Path, *, base: str | None = None, blank_prefix: str = "") -> None:
        super().__init__(path, blank_prefix=blank_prefix)
        self.base = base or path.absolute().as_uri()
        require("pyoxigraph", "rdf")

    def lines(self) -> Iterator[pl.Series]:
        self._labels: dict[str, str] = {}
        with self._open() as file:
            triples = self.parsed(file, base=self.base)
            while batch := [f"{triple} ." for triple in itertools.islice(triples, _BATCH)]:
                yield pl.Series(batch, dtype=pl.String)

    def relabelled(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The parser labels `[]` at random, so number the blank nodes as they appear."""
        terms = pl.concat([frame["0"], frame["2"]])
        stem = hashlib.sha256(self.name.encode(errors="replace")).hexdigest()[:8]
        blanks = terms.filter(terms.str.starts_with("_:")).unique(maintain_order=True)
        labels = {old: self._labels.setdefault(old, f"_:b{stem}n{len(self._labels)}") for old in blanks}
        return frame.with_columns(pl.col("0", "2").replace(labels)) if labels else frame

    def place(self, ordinal: int, attribute: str) -> Place:
        return Place(self.name, label=f"triple {ordinal + 1:,}")

    def __repr__(self) -> str:
        return f"{super().__repr__()} from {self.base}"


class RdfXmlTable(TurtleTable):
    """RDF/XML, as the rows that `ntriples` gives. The options are those of `turtle`. Entities are refused."""

    syntax, title = "RDF_XML", "RDF/XML"

    def lines(self) -> Iterator[pl.Series]:
        from xml.parsers import expat

        def refuse(*_: object) -> None:
            hint = "write out the IRIs that it stands for, or convert the file to Turtle"
            raise error(
                Code.DATA, "an XML entity is never expanded", Place(self.name, xml.CurrentLineNumber), help=hint
            )

        # This also finds a file that was cut short, and the line of a mistake: the RDF parser does neither.
        xml = expat.ParserCreate()
        xml.EntityDeclHandler = refuse
        try:
            with self._open() as file:
                xml.ParseFile(file)
        except expat.ExpatError as refusal:
            at = Place(self.name, refusal.lineno, refusal.offset + 1)
            raise error(Code.DATA, "this is not valid XML", at, causes=[expat.ErrorString(refusal.code)]) from None
        yield from super().lines()
