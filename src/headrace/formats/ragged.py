"""Records whose attributes only the data can name, gathered into columns of Text."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from headrace.formats.tables import ORDINAL, ORDINAL_TYPE, BatchTable, Table
from headrace.frames.services import Services
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, error
from headrace.plan.spans import Place

MAX_ATTRIBUTES = 20_000


class RaggedTable(BatchTable):
    """A table that is read whole when it is opened. An attribute that any record repeats is a list."""

    untyped = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._cells: dict[str, tuple[list[int], list[str]]] = {}  # each value, and the row that it is in

    def add(self, name: str, row: int, value: str, *, once: bool = False) -> None:
        if name not in self._cells:
            if len(self._cells) >= MAX_ATTRIBUTES:
                raise error(Code.LIMIT, f"this has more than {MAX_ATTRIBUTES:,} attributes", Place(self.name))
            self._cells[name] = [], []
        rows, values = self._cells[name]
        if not (once and rows[-1:] == [row] and values[-1] == value):
            rows.append(row)
            values.append(value)

    def seal(self, ordinals: pl.Series, first: dict[str, tuple[pl.Series, t.Type]]) -> None:
        """Make the columns, after the `first` ones, for a row at each ordinal."""
        columns, every = dict(first), pl.select(row=pl.int_range(len(ordinals)))
        for name in list(self._cells):
            given = pl.DataFrame(dict(zip(("row", "value"), self._cells.pop(name), strict=True)))
            repeats = given["row"].n_unique() < given.height
            given = given.group_by("row").agg("value") if repeats else given
            column = every.join(given, on="row", how="left", maintain_order="left")["value"]
            columns[name] = column, (t.ListOf(t.TEXT) if repeats else t.TEXT).or_null()
        self.type, self.estimated_rows = t.Struct({name: type for name, (_, type) in columns.items()}), len(ordinals)
        numbered = {str(n): column for n, (column, _) in enumerate(columns.values())}
        self._frame = pl.DataFrame({ORDINAL: ordinals.cast(ORDINAL_TYPE), **numbered})

    def batches(self, run: Services | None) -> Iterator[pl.DataFrame]:
        return self._frame.iter_slices(100_000)


class FlatTable(RaggedTable):
    """The open rows of another table. A nested value is named by its dotted path, and numbers are kept as written."""

    def __init__(self, source: Table) -> None:
        import json

        super().__init__(source.name)
        self._source, self.files, self.warnings, self.first_row = (
            source,
            source.files,
            source.warnings,
            source.first_row,
        )
        assert isinstance(source, BatchTable)
        ordinals: list[int] = []
        for batch in source.batches(None):
            for ordinal, document in batch.iter_rows():
                self._take("", json.loads(document, parse_int=str, parse_float=str), len(ordinals))
                ordinals.append(ordinal)
        self.seal(pl.Series(ordinals, dtype=ORDINAL_TYPE), {})

    def _take(self, path: str, value: Any, row: int) -> None:
        if isinstance(value, dict):
            for key, part in value.items():
                self._take(f"{path}.{key}" if path and key else path or key, part, row)
        elif isinstance(value, list):
            for part in value:
                self._take(path, part, row)
        else:
            self.add(path, row, value if isinstance(value, str) else "" if value is None else str(value).lower())

    def place(self, ordinal: int, attribute: str) -> Place:
        return self._source.place(ordinal, t.REST)

    def __repr__(self) -> str:
        return f"{super().__repr__()} of {self._source}"
