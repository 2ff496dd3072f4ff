"""What every reader and writer provides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from headrace.frames.rows import Rows, Tally
from headrace.frames.services import Services
from headrace.frames.values import dtype_of, type_of
from headrace.plan import types as t
from headrace.plan.spans import Place

ORDINAL = "ordinal"


class Table:
    """An input whose header has been read."""

    name: str  # as messages and the run record show it
    type: t.Struct
    files: Sequence[Path] = ()  # what the run record takes checksums of
    untyped = False  # every cell is Text, so `type-detection` applies
    rows: int | None = None  # where it is known without reading; filters may then be pushed into the scan
    estimated_rows: int | None = None  # for the progress bar

    def scan(self, run: Services | None) -> pl.LazyFrame:
        """The rows: `ORDINAL`, then a column for each field of `type`, named `0`, `1`, ... See `numbered`.

        `run` is None when the rows are read outside a run.
        """
        raise NotImplementedError

    def read(self, run: Services, tally: Tally) -> pl.LazyFrame:
        """`scan`, with the rows counted as they flow."""
        return run.counted(self.scan(run), tally, filters_pass=self.rows is not None)

    def place(self, ordinal: int, attribute: str) -> Place:
        """Where a cell is, for a message."""
        return Place(self.name, label=f"row {ordinal + 1:,}")

    def recover(self, failure: Exception) -> bool:
        """Called when Polars fails. Raise a clear error if this input is why; give True to have the run tried again."""
        return False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.type})"


def numbered(frame: pl.LazyFrame) -> pl.LazyFrame:
    """A frame of a table's columns in order, in the shape that `Table.scan` gives."""
    names = frame.collect_schema().names()
    return frame.rename({name: str(n) for n, name in enumerate(names)}).with_row_index(ORDINAL)


class FrameTable(Table):
    """A Polars frame, whose columns are widened to Headrace's types."""

    def __init__(self, name: str, frame: pl.LazyFrame) -> None:
        self.name = name
        self.frame = frame
        self.type = t.Struct({column: type_of(dtype) for column, dtype in frame.collect_schema().items()})

    def scan(self, run: Services | None) -> pl.LazyFrame:
        return numbered(self.frame).cast({str(n): dtype_of(type) for n, type in enumerate(self.type.fields.values())})


def memory_table(name: str, data: Any) -> Table:
    """A table of any frame that speaks Arrow, or of a dict of columns or a list of rows."""
    if isinstance(data, pl.LazyFrame):
        return FrameTable(name, data)
    frame = data if isinstance(data, pl.DataFrame) else pl.DataFrame(data, infer_schema_length=None)
    table = FrameTable(name, frame.lazy())
    table.rows = frame.height
    return table


class Writer:
    """Writes rows of one type. It is made at check time, and refuses there what its format cannot hold."""

    def write(self, run: Services, rows: Rows, path: Path) -> None:
        """Arrange for `rows` to be written to `path`, with `run.sink` and `run.after_phase`."""
        raise NotImplementedError

    def columns(self) -> dict[str, t.Type]:
        """The types of the file's columns, where the file itself does not keep them."""
        return {}

    def reading_options(self) -> dict[str, Any]:
        """The reader's options that read back what this writes."""
        return {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"
