"""Parsing delimited text record by record, for headers and for the blocks that Polars cannot be trusted with."""

import csv
import io
import re
from collections.abc import Callable, Iterator

from headrace.formats.csv.syntax import Syntax
from headrace.formats.text import ENCODING_HELP, MAX_LINE, too_long
from headrace.plan.diagnostics import Code, HeadraceError, error
from headrace.plan.spans import Place


class Unclosed(HeadraceError):
    """A quoted cell has no proper end."""


class Records:
    """The records of one block, each with the line that it starts on. A blank line gives no cells; a comment, nothing.

    A quoted cell that is open at the end of the block draws on `more`. `line` is the number of lines read so far.
    """

    def __init__(
        self, block: bytes, more: Iterator[bytes], line: int, syntax: Syntax, place: Callable[[int], Place]
    ) -> None:
        self.line = line
        self._block, self._more, self._syntax, self._place = block, more, syntax, place
        self._first = 0  # where the record at hand began, or 0 between records

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        csv.field_size_limit(MAX_LINE)
        try:
            for cells in self._syntax.reader(self._lines(), strict=True):
                first, self._first = self._first, 0
                yield first, cells
        except csv.Error as refusal:
            if "field limit" in str(refusal):
                raise too_long(self._place(self._first)) from None
            hint = "if quotes are just text in this file, set `quote: 'none'`; if not all are doubled, `lazy-quotes`"
            message = f"a quoted cell is not closed properly: {refusal}"
            raise Unclosed(error(Code.DATA, message, self._place(self._first), help=hint).diagnostics) from None

    def _lines(self) -> Iterator[str]:
        comment, block = self._syntax.comment, self._block
        mend = _mender(self._syntax) if self._syntax.lazy_quotes and self._syntax.quote else None
        while block:
            try:
                text = block.decode()
            except UnicodeDecodeError as refusal:
                at = self._place(self.line + block.count(b"\n", 0, refusal.start) + 1)
                raise error(Code.DATA, "the text is not UTF-8", at, help=ENCODING_HELP) from None
            for line in io.StringIO(text, newline=""):
                self.line += 1
                inside = self._first > 0
                if inside or not (comment and line.startswith(comment)):
                    self._first = self._first or self.line
                    yield mend(line, inside) if mend else line
            block = next(self._more, b"") if self._first else b""


def _mender(syntax: Syntax) -> Callable[[str, bool], str]:
    """For lazy quotes: a function that doubles each quote in a quoted cell that does not end the cell."""
    quote = syntax.quote or ""
    q, mark = re.escape(quote), re.escape(syntax.mark)
    quoted = re.compile(rf"(?:^|(?<={mark})){q}((?:[^{q}]|{q}{q}|{q}(?!{mark}|\r?$))*+)({q}?)")
    lone = re.compile(f"{q}{q}?")

    def mend(line: str, inside: bool) -> str:
        if quote not in line:
            return line
        mended = quoted.sub(lambda cell: quote + lone.sub(quote * 2, cell[1]) + cell[2], quote * inside + line)
        return mended[inside:]

    return mend
