"""Open rows in a table: a column for each key that any row has, which is known only once all rows have come."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from headrace.formats.tables import Writer
from headrace.frames import documents as d
from headrace.frames.builder import Builder
from headrace.frames.json import as_json
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.frames.values import Record, dtype_of
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, error

TABLE_FORMATS = ("csv", "tsv", "excel", "parquet", "arrow")
MAX_COLUMNS = 200_000
_EXACT = 2**53


class WideningWriter(Writer):
    """With `typed`, a key whose values are all numbers, or all booleans, keeps that type. Any other is Text."""

    def __init__(self, make: Callable[[t.Struct], Writer], row: t.Struct, typed: bool) -> None:
        self.make, self.typed = make, typed
        self.first = list(row.fields)[: list(row.fields).index(t.REST)]
        self.options = {k: v for k, v in make(t.Struct({"a": t.TEXT})).reading_options().items() if k != "columns"}

    def reading_options(self) -> dict[str, Any]:
        return self.options

    def cells(self, run: Services, b: Builder, rows: Rows) -> list[pl.Expr]:
        return [as_json(b, rows.row, rows.type).alias("0")]

    def write_output(self, run: Services, batches: Iterable[pl.DataFrame], path: Path) -> None:
        row = self._row_type(batches)
        writer, b = self.make(row), Builder(run.context)
        names = [run.context.new_name() for _ in row.fields]
        record = Record(dict(zip(row.fields, map(pl.col, names), strict=True)))
        cells = [cell.alias(str(n)) for n, cell in enumerate(writer.cells(run, b, Rows(pl.LazyFrame(), record, row)))]
        read = d.Members([(key,) for key in row.fields])
        schema = dict(zip(names, map(dtype_of, row.fields.values()), strict=True))

        def table() -> Iterator[pl.DataFrame]:
            for batch in batches:
                columns = zip(read(batch.to_series()), schema.items(), strict=True)
                frame = pl.DataFrame({name: _cells(column, dtype) for column, (name, dtype) in columns})
                yield b.applied(frame.lazy()).select(cells).collect(engine="in-memory")

        writer.write_output(run, _Again(table), path)

    def _row_type(self, batches: Iterable[pl.DataFrame]) -> t.Struct:
        kinds: dict[str, set[Any]] = {name: set() for name in self.first}
        for batch in batches:
            for _, texts in d.chunks(batch.to_series()):
                documents = d.parse_all(d.ANY.decode, texts)
                seen = {
                    (key, _kind(value) if self.typed else str): 0 for row in documents for key, value in row.items()
                }
                for key, kind in seen:
                    kinds.setdefault(key, set()).add(kind)
                if len(kinds) > MAX_COLUMNS:
                    hint = "save them as `ndjson`, or `select` the attributes to write"
                    raise error(Code.LIMIT, f"these rows have over {MAX_COLUMNS:,} different keys", help=hint)
        return t.Struct(
            {key: _type(found - {type(None)}).or_null() for key, found in kinds.items()} or {"value": t.TEXT}
        )

    def __repr__(self) -> str:
        return f"WideningWriter({self.make(t.Struct({'a': t.TEXT}))})"


class _Again:
    def __init__(self, make: Callable[[], Iterator[pl.DataFrame]]) -> None:
        self._make = make

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self._make()


def _kind(value: Any) -> Any:
    if type(value) is int and abs(value) > _EXACT:
        return "long" if -(2**63) <= value < 2**63 else str
    return type(value)


def _type(kinds: set[Any]) -> t.Type:
    choices: dict[t.Type, set[Any]] = {t.BOOL: {bool}, t.INTEGER: {int, "long"}, t.FLOATING: {int, float}}
    return next((type for type, admitted in choices.items() if kinds and kinds <= admitted), t.TEXT)


def _cells(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    texts = d.unquoted(column.set(column == "null", None))
    return texts == "true" if dtype == pl.Boolean else texts.cast(dtype)
