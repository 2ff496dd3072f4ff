"""Places in users' files."""

from typing import NamedTuple


class Source(NamedTuple):
    """A text that the user wrote, and the name to show for it."""

    name: str
    text: str

    def span(self, start: int = 0, end: int | None = None) -> "Span":
        return Span(self, start, len(self.text) if end is None else end)

    def __repr__(self) -> str:
        return f"Source({self.name!r})"


class Span(NamedTuple):
    """A stretch of a source, by character offsets."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def to(self, last: "Span") -> "Span":
        """The stretch from this span to the end of `last`."""
        return Span(self.source, self.start, last.end) if last.source is self.source else self

    def place(self) -> "Place":
        text = self.source.text
        line_start = text.rfind("\n", 0, self.start) + 1
        line_end = text.find("\n", self.start)
        if line_end < 0:
            line_end = len(text)
        return Place(
            self.source.name,
            line=text.count("\n", 0, self.start) + 1,
            column=self.start - line_start + 1,
            excerpt=text[line_start:line_end].rstrip("\r"),
            width=max(1, min(self.end, line_end) - self.start),
        )


class Place(NamedTuple):
    """A position as a message shows it. `label` stands in where a file has no lines: `row 7`, `Sheet!B7`."""

    file: str
    line: int | None = None
    column: int | None = None
    excerpt: str | None = None
    width: int = 1
    label: str | None = None

    def __str__(self) -> str:
        position = "".join(f":{part}" for part in (self.line, self.column) if part is not None)
        return self.file + position + (f", {self.label}" if self.label else "")
