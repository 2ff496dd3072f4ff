"""Apache Parquet."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from headrace.files import shown
from headrace.formats import Format, declare, one_of
from headrace.formats.tables import FrameTable, Writer
from headrace.frames.builder import Builder
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.frames.values import dtype_of, pack
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, HeadraceError, error
from headrace.plan.spans import Place

_COMPRESSIONS = ("zstd", "snappy", "gzip", "lz4", "brotli", "uncompressed")


class ParquetTable(FrameTable):
    """A Parquet file. Every column is nullable, and only the columns and row groups that are needed are read."""

    def __init__(self, path: Path) -> None:
        self.name, self.files = shown(path), [path]
        try:
            super().__init__(
                self.name, pl.scan_parquet(path, glob=False, hive_partitioning=False, credential_provider=None)
            )
            self.rows = self.frame.select(pl.len()).collect().item()
        except pl.exceptions.PolarsError as refusal:
            raise self._unreadable(refusal) from None

    def recover(self, failure: Exception) -> bool:
        try:
            self.scan(None).sink_batches(lambda batch: None)
        except (pl.exceptions.PolarsError, OSError) as refusal:
            raise self._unreadable(refusal) from None
        return False

    def _unreadable(self, refusal: Exception) -> HeadraceError:
        return error(
            Code.INPUT, "this cannot be read as Parquet", Place(self.name), causes=[str(refusal).partition("\n")[0]]
        )


class ColumnWriter(Writer):
    """A format that keeps types, and that Polars writes."""

    def __init__(self, row: t.Struct) -> None:
        self.schema = {name: dtype_of(type) for name, type in row.fields.items()}

    def sink(self, frame: pl.LazyFrame, path: Path) -> pl.LazyFrame:
        raise NotImplementedError

    def cells(self, run: Services, b: Builder, rows: Rows) -> list[pl.Expr]:
        return [pack(value).alias(str(n)) for n, value in enumerate(rows.row.fields.values())]

    def write(self, run: Services, rows: Rows, path: Path) -> None:
        columns = [pack(value).alias(name) for name, value in rows.row.fields.items()]
        run.sink(self.sink(rows.frame.select(columns), path))

    def write_file(self, batches: Iterable[pl.DataFrame], path: Path) -> None:
        names = {str(n): name for n, name in enumerate(self.schema)}
        frame = register_io_source(lambda *_: (batch.rename(names) for batch in batches), schema=self.schema)
        self.sink(pl.concat(batches).rename(names).lazy() if isinstance(batches, list) else frame, path).collect()


class ParquetWriter(ColumnWriter):
    """A Parquet file. Structs and lists keep their shape.

    Parameters:
        compression: `zstd`, `snappy`, `gzip`, `lz4`, `brotli` or `uncompressed`.
    """

    def __init__(self, row: t.Struct, *, compression: str = "zstd") -> None:
        super().__init__(row)
        self.compression: Any = one_of("compression", compression, *_COMPRESSIONS)

    def sink(self, frame: pl.LazyFrame, path: Path) -> pl.LazyFrame:
        return frame.sink_parquet(path, compression=self.compression, lazy=True)


declare(Format("parquet", (".parquet", ".pq"), ParquetTable, ParquetWriter))
