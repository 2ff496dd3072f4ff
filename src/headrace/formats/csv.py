"""Comma-separated text."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from headrace.files import shown
from headrace.formats import Format, declare
from headrace.formats.tables import ORDINAL, Table, Writer
from headrace.frames.builder import Builder
from headrace.frames.rows import Rows, Tally
from headrace.frames.services import Services
from headrace.frames.text import as_text
from headrace.frames.values import flattened, literal
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, HeadraceError, error, plural
from headrace.plan.spans import Place

_HEAD_BYTES = 1 << 16
_BATCH_ROWS = 50_000
MAX_CELL = 1 << 27
_BARE_TYPES = (t.INTEGER, t.FLOATING, t.BOOL, t.DATE)
_BARE_NAMES = re.compile(r"[\w .()/-]*")


class CsvTable(Table):
    """Delimited text with a header row. Every cell is Text, and rows with nothing in them are skipped.

    Parameters:
        separator: The character between cells.
        columns: Names for the columns, in place of those in the header.
        keep-empty-rows: Keep the rows in which every cell is empty.
    """

    untyped = True

    def __init__(
        self, path: Path, *, separator: str = ",", columns: list[str] | None = None, keep_empty_rows: bool = False
    ) -> None:
        self.keep_empty_rows = keep_empty_rows
        self.path, self.name, self.files = path, shown(path), [path]
        self.separator = _one_byte(separator)
        self.lenient = False  # read with Python's `csv`, which takes a quote inside a cell as text
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        self.quoted = b'"' in head
        self.line_end = "\r" if b"\r" in head and b"\n" not in head else "\n"
        self.estimated_rows = path.stat().st_size * head.count(self.line_end.encode()) // max(len(head), 1)
        first_line, self.header_lines, header = next((r for r in self._records() if any(r[2])), (0, 0, []))
        if not header:
            raise error(Code.INPUT, "the file is empty: it needs at least a header row", Place(self.name))
        self.type = t.Struct(dict.fromkeys(self._names(columns or header, len(header), first_line), t.TEXT))

    def _names(self, given: list[str], width: int, line: int) -> list[str]:
        at = Place(self.name, line)
        if len(given) != width:
            raise error(Code.INPUT, f"`columns` has {plural(len(given), 'name')}, but the header has {width}", at)
        seen: dict[str, int] = {}
        for number, name in enumerate(given, 1):
            if seen.setdefault(name or f"column_{number}", number) != number:
                message = f"columns {seen[name or f'column_{number}']} and {number} are both named `{name}`"
                raise error(Code.INPUT, message, at, help="rename one, or give all the names in the `columns` option")
        return list(seen)

    def _records(self) -> Iterator[tuple[int, int, list[str]]]:
        """Each record with its first and last line, by Python's parser."""
        csv.field_size_limit(MAX_CELL)
        with self.path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            reader = csv.reader(file, delimiter=self.separator, strict=True)
            last = 0
            try:
                for cells in reader:
                    "".join(cells).encode()
                    yield last + 1, reader.line_num, cells
                    last = reader.line_num
            except csv.Error as refusal:
                raise self._fault(last + 1, f"a quoted cell is not closed properly: {refusal}") from None
            except UnicodeEncodeError:
                raise self._fault(last + 1, "the text is not UTF-8") from None

    def _body(self) -> Iterator[list[str]]:
        width = len(self.type.fields)
        for first, _, cells in self._records():
            if len(cells) > width and first > self.header_lines:
                message = f"this row has {len(cells)} cells, but the header has {width}"
                raise self._fault(first, message, f"a cell that holds `{self.separator}` needs double quotes around it")
            if first > self.header_lines:
                yield cells + [""] * (width - len(cells))

    def _fault(self, line: int, message: str, help: str | None = None) -> HeadraceError:
        return error(Code.DATA, message, Place(self.name, line, excerpt=self._line(line)), help=help)

    def _line(self, number: int) -> str:
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            return next(itertools.islice(file, number - 1, None), "").rstrip("\n")

    def _cells(self) -> pl.LazyFrame:
        schema = {str(n): pl.String for n in range(len(self.type.fields))}
        if self.lenient:

            def batches(*_: Any) -> Iterator[pl.DataFrame]:
                body = self._body()
                while batch := list(itertools.islice(body, _BATCH_ROWS)):
                    yield pl.DataFrame(batch, schema=schema, orient="row")

            return register_io_source(batches, schema=schema).map_batches(lambda batch: batch, streamable=True)
        return pl.scan_csv(
            self.path,
            has_header=False,
            skip_lines=self.header_lines,
            schema=schema,
            separator=self.separator,
            eol_char=self.line_end,
            empty_string_is_null=False,
            missing_columns="insert",
            raise_if_empty=False,
            glob=False,
            credential_provider=None,
        )

    def scan(self, run: Services | None) -> pl.LazyFrame:
        return self.read(run, Tally())

    def read(self, run: Services | None, tally: Tally) -> pl.LazyFrame:
        empty = run.skipped("empty") if run else Tally()
        filled = pl.any_horizontal(pl.exclude(ORDINAL).str.len_bytes() > 0)

        def without_empty_rows(batch: pl.DataFrame) -> pl.DataFrame:
            if run:
                run.context.stop_if_failed()
            # A row can be empty only if every column has an empty cell, and most batches fail that at once.
            suspect = not self.keep_empty_rows and all((batch.to_series(n) == "").any() for n in range(1, batch.width))
            kept = batch.filter(filled) if suspect else batch
            empty.add(batch.height - kept.height)
            tally.add(kept.height)
            return kept

        # Nothing is pushed past this: Polars notices over-long rows and stray quotes only if it parses every cell.
        return self._cells().with_row_index(ORDINAL).map_batches(without_empty_rows, streamable=True)

    def never_holds(self, separator: str, run: Services) -> bool:
        """Whether no cell needs quotes between these separators, which is so if the file itself has none."""
        return separator == self.separator and not self.quoted and run.assume_absent(b'"', self.path)

    def recover(self, failure: Exception) -> bool:
        if self.lenient:
            return False
        try:
            self.scan(None).select(pl.len()).collect(engine="streaming")
        except pl.exceptions.PolarsError:
            for _ in self._body():
                pass
            self.lenient = True
        return self.lenient

    def place(self, ordinal: int, attribute: str) -> Place:
        column = list(self.type.fields).index(attribute)
        breaks = pl.sum_horizontal(pl.all().str.count_matches(self.line_end, literal=True)).sum()
        try:
            within_cells = self._cells().head(ordinal).select(breaks).collect(engine="streaming").item()
        except pl.exceptions.PolarsError as failure:
            return self.place(ordinal, attribute) if self.recover(failure) else super().place(ordinal, attribute)
        line = self.header_lines + ordinal + within_cells + 1
        text, separator = self._line(line), re.escape(self.separator)
        cells = list(re.finditer(f'(?:^|(?<={separator}))(?:"(?:[^"]|"")*"|[^{separator}]*)', text))
        if column >= len(cells):
            return Place(self.name, line, excerpt=text)
        return Place(self.name, line, cells[column].start() + 1, text, max(1, len(cells[column][0])))

    def __repr__(self) -> str:
        return f"{super().__repr__()} split at {self.separator!r}"


class CsvWriter(Writer):
    """Delimited text with a header row. A nested attribute is written under its dotted path, and null as an empty cell.

    Parameters:
        separator: The character between cells.
    """

    def __init__(self, row: t.Struct, *, separator: str = ",") -> None:
        self.separator = _one_byte(separator)
        leaves = [(name, type) for name, _, type in flattened(literal(None, row), row)]
        self.leaves = dict(leaves)
        if not leaves:
            raise error(Code.OUTPUT, "these rows have no attributes to write")
        if len(self.leaves) < len(leaves):
            names = [name for name, _ in leaves]
            raise error(Code.OUTPUT, f"two columns would both be named `{max(names, key=names.count)}`")

    def columns(self) -> dict[str, t.Type]:
        return self.leaves

    def reading_options(self) -> dict[str, Any]:
        return {"separator": self.separator, "keep-empty-rows": True}

    def write(self, run: Services, rows: Rows, path: Path) -> None:
        b = Builder(run.context)
        leaves = list(flattened(rows.row, rows.type))
        # Not having to look in every cell for something to quote makes a whole run a twentieth quicker.
        bare = len(leaves) > 1 and _BARE_NAMES.fullmatch("".join(self.leaves)) and self.separator in ",;|\t"
        bare = bare and all(self._is_bare(run, column, type) for _, column, type in leaves)
        cells = []
        for name, column, type in leaves:
            cell = column if type.base in (t.INTEGER, t.BOOL, t.DATE) else b.column(as_text(b, column, type))
            if len(leaves) == 1:
                cell = cell.cast(pl.String).fill_null("")  # written as "", since a blank line is no row
            elif type.base not in _BARE_TYPES and not bare:
                cell = pl.when(cell.str.len_bytes() > 0).then(cell)  # Polars would write '' as ""
            cells.append(cell.alias(name))
        style: Any = "never" if bare else "necessary"
        frame = b.applied(rows.frame).select(cells)
        run.sink(frame.sink_csv(path, separator=self.separator, quote_style=style, check_extension=False, lazy=True))

    def _is_bare(self, run: Services, column: pl.Expr, type: t.Type) -> bool:
        if type.base in _BARE_TYPES:
            return True
        table = run.context.verbatim.get(column.meta.output_name())
        return isinstance(table, CsvTable) and table.never_holds(self.separator, run)


def _one_byte(separator: str) -> str:
    separator = "\t" if separator in ("\\t", "tab") else separator
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise error(Code.ARGUMENT, f"the separator must be one ASCII character other than a quote, not `{separator}`")
    return separator


declare(Format("csv", (".csv",), CsvTable, CsvWriter))
