"""Apache Parquet."""

from pathlib import Path

import polars as pl

from headrace.files import shown
from headrace.formats import Format, declare
from headrace.formats.tables import FrameTable, Writer
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.frames.values import pack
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


class ParquetWriter(Writer):
    """A Parquet file. Structs and lists keep their shape.

    Parameters:
        compression: `zstd`, `snappy`, `gzip`, `lz4`, `brotli` or `uncompressed`.
    """

    def __init__(self, row: t.Struct, *, compression: str = "zstd") -> None:
        if compression not in _COMPRESSIONS:
            raise error(Code.ARGUMENT, f"`compression` must be one of {', '.join(_COMPRESSIONS)}")
        self.compression = compression

    def write(self, run: Services, rows: Rows, path: Path) -> None:
        columns = [pack(value).alias(name) for name, value in rows.row.fields.items()]
        run.sink(rows.frame.select(columns).sink_parquet(path, compression=self.compression, lazy=True))  # type: ignore[call-overload]


declare(Format("parquet", (".parquet", ".pq"), ParquetTable, ParquetWriter))
