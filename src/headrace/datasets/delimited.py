"""Loggers' text files. Options are those of `pandas.read_csv`, which reads whatever Polars would read otherwise."""

import contextlib
import csv
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from headrace.datasets.model import Dataset, Variable
from headrace.extras import require
from headrace.plan.diagnostics import Code, error
from headrace.plan.spans import Place

_NO_VALUE = [
    "", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>", "N/A", "NA",
    "NULL", "NaN", "None", "n/a", "nan", "null",
]  # fmt: skip
_BLOCK_BYTES = 8 << 20
_TAIL_BYTES = 1 << 16
_RECORD = re.compile(rb'\s*"?[-+]?[0-9]')


class LastLine(NamedTuple):
    """A last line with no line end. It is `cut` if it stops short of the lines before it."""

    start: int
    text: str
    cut: bool


def doubtful_last_line(path: Path) -> LastLine | None:
    """The last line of a file of records, unless it is surely whole."""
    with path.open("rb") as file:
        offset = file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        tail = file.read().rstrip(b"\0")  # a logger that loses power may leave its last block empty
    if not tail or tail.endswith((b"\n", b"\r")) or b"\0" in tail:
        return None
    *before, last = tail.splitlines()[bool(offset) :] or [b""]
    records = [line for line in before[-200:] if line.strip()]
    numeric = [line for line in records if _RECORD.match(line)]
    if not (numeric and _RECORD.match(last)) and path.suffix.lower() not in (".csv", ".tsv"):
        return None
    records = numeric or records[0 if offset or len(before) > 200 else 1 :]
    if not records:
        return None
    separator = next((mark for mark in "\t;,|" if all(mark.encode() in line for line in records[-5:])), None)
    try:
        *rows, cells = (_cells(line, separator) for line in [*records, last])
    except csv.Error:
        return None
    line = LastLine(offset + len(tail) - len(last), last.decode(errors="replace"), cut=True)
    if len(cells) < min(map(len, rows[-5:])) or (last.count(b'"') % 2 and not records[-1].count(b'"') % 2):
        return line if len(rows[-1]) > 1 and not last.lstrip().startswith(b"#") else None
    widths = {_width(row[-1]) for row in rows if len(row) == len(cells) and re.search("[0-9]", row[-1])}
    gaps = {row[-1].strip() for row in rows if not re.search("[0-9]", row[-1])}
    if not widths or cells[-1].strip() in gaps or _width(cells[-1]) >= max(widths):
        return None
    if cells[-1].strip() and cells[-1].strip() in _NO_VALUE:
        return None
    # A whole number may well be shorter than those before it; fewer decimals, or no digit, is a cut.
    broken = not cells[-1][-1:].isdigit() or (min(widths) > (1, 0) and _width(cells[-1]) < min(widths))
    return line._replace(cut=broken or (len(widths) == 1 and len(rows) >= 10))


def _cells(line: bytes, separator: str | None) -> list[str]:
    text = line.decode("latin-1")
    return next(csv.reader([text], delimiter=separator)) if separator else text.split() or [""]


def _width(cell: str) -> tuple[int, int]:
    """Whether a number has decimals, and how many; or else its number of digits."""
    whole, *fraction = re.split("[.,]", cell.strip().lstrip("+-"), maxsplit=1)
    return (1, len(fraction[0])) if fraction else (0, len(whole))


def read_delimited(path: Path, origin: str, options: Mapping[str, Any], after: Mapping[str, Any] = {}) -> Dataset:
    """A column a variable, along the dimension `index`. `after` goes to `xarray.Dataset.from_dataframe`."""
    if not after and (columns := _quickly(path, options)) and "index" not in columns:
        columns = {"index": np.arange(len(next(iter(columns.values()))))} | columns
        return Dataset({name: Variable(("index",), data) for name, data in columns.items()}, origin=origin)
    pd = require("pandas", "ingest")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # it warns where it drops cells
            warnings.filterwarnings("ignore", "Falling back to the 'python' engine")
            table = pd.read_csv(path, **{"low_memory": False, "index_col": False, **_compatible(options)})
    except UnicodeError:
        hint = "name its `encoding` among the reader's options, such as `cp1252` or `utf-16`"
        raise error(
            Code.INPUT, f"this is not {options.get('encoding', 'UTF-8')} text", Place(origin), help=hint
        ) from None
    except (ValueError, TypeError, LookupError, EOFError, pd.errors.ParserWarning) as refusal:
        raise error(Code.INPUT, "this cannot be read as CSV", Place(origin), causes=[str(refusal).strip()]) from None
    if isinstance(table.index, pd.RangeIndex):  # spreadsheets leave rows of empty cells
        table = table.dropna(how="all").reset_index(drop=True)
    return Dataset.of(require("xarray", "ingest").Dataset.from_dataframe(table, **after), origin)


def _compatible(options: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(options)
    if options.pop("delim_whitespace", False):  # pandas 3 dropped it
        options["sep"] = r"\s+"
    separator = options.get("sep", options.get("delimiter", ","))
    if (
        options.get("engine") in ("python", "pyarrow")
        or separator is None
        or (len(separator) > 1 and separator != r"\s+")
    ):
        options["low_memory"] = True  # the only value that the other engines take
    if options.get("skipfooter"):
        options["low_memory"] = True
    return options


def _quickly(path: Path, options: Mapping[str, Any]) -> dict[str, Any] | None:
    """The columns by Polars; None where the file is irregular in any way, or the options are beyond the plainest."""
    given = dict(options)
    separator = given.pop("sep", None) or given.pop("delimiter", ",")
    skipped, header = given.pop("skiprows", 0), given.pop("header", 0)
    plain = str(given.pop("index_col", None)) in ("None", "False")
    plain = plain and str(given.pop("encoding", "utf-8")).lower() in ("utf-8", "utf8")
    if given or not plain or len(separator.encode()) != 1 or type(skipped) is not int or type(header) is not int:
        return None
    with contextlib.suppress(ValueError, csv.Error, pl.exceptions.PolarsError), path.open("rb") as file:
        *above, heading = (file.readline(1 << 20) for _ in range(skipped + header + 1))
        names = next(csv.reader([heading.decode("utf-8-sig")], delimiter=separator), [])
        if not all(line.strip() and not line.count(b'"') % 2 for line in [*above, heading]):
            return None
        if len({*names} - {""}) < max(2, len(names)) or any(b"\r" in line[:-2] for line in [*above, heading]):
            return None
        size, rows = path.stat().st_size, 0
        held: dict[str, Any] = dict.fromkeys(names)
        while block := file.read(min(_BLOCK_BYTES, size)) + file.readline():  # the text is never all in memory
            columns = _columns(block, separator)
            likely = (rows + len(columns[0])) * size // file.tell()
            for name, column in zip(names, columns, strict=True):
                held[name] = _extended(held[name], rows, column, likely)
            rows += len(columns[0])
        return {name: values[:rows] for name, values in held.items()} if rows else None
    return None


def _columns(block: bytes, separator: str) -> list[pl.Series]:
    """Raises `ValueError` for anything on which Polars and pandas might differ."""
    if b'"' in block and not _quoted_plainly(block, separator):
        raise ValueError
    options: Any = {"has_header": False, "separator": separator, "null_values": _NO_VALUE}
    try:
        frame = pl.read_csv(block, **options)
    except pl.exceptions.ComputeError:  # such as whole numbers at first, and then fractions
        frame = pl.read_csv(block, **options, infer_schema_length=None)
    columns = frame.get_columns()
    if all(column.has_nulls() for column in columns[1:]):  # blank lines, or rows of empty cells
        first = (
            pl.nth(0).str.strip_chars().fill_null("") == "" if columns[0].dtype == pl.String else pl.nth(0).is_null()
        )
        empty = [pl.nth(n).is_null() for n in range(1, len(columns))]
        columns = frame.filter(~pl.all_horizontal(first, *empty)).get_columns()
    columns = [column.cast(pl.Float64) if column.null_count() == len(column) else column for column in columns]
    for column in columns:
        if column.dtype not in (pl.String, pl.Int64, pl.Float64) or (
            column.dtype == pl.String and _may_be_numbers(column)
        ):
            raise ValueError
    return columns


def _quoted_plainly(block: bytes, separator: str) -> bool:
    """Whether quotes pair up, and each pair starts and ends a cell. Polars loses rows to one as in `6" pipe`."""
    content = np.frombuffer(b"\n" + block + b"\n", np.uint8)
    quotes = np.flatnonzero(content == ord('"'))
    beside = np.concatenate([content[quotes[::2] - 1], content[quotes[1::2] + 1]])
    return len(quotes) % 2 == 0 and bool(np.isin(beside, list(f'{separator}\r\n"'.encode())).all())


def _may_be_numbers(column: pl.Series) -> bool:
    """Polars takes for text what starts empty or has spaces around it, where pandas finds numbers."""
    first = column.drop_nulls()[0] if column.has_nulls() else column[0]
    return bool(re.fullmatch(r"(?i)\s*[-+]?([0-9.]+(e[-+]?[0-9]+)?|inf\w*|nan|)\s*", first))


def _extended(held: Any, rows: int, column: pl.Series, likely: int) -> Any:
    """A column's first `rows`, and then `column`. Numbers go in one array, with room for the `likely` total."""
    if held is not None and isinstance(held, pl.Series) != (column.dtype == pl.String):
        raise ValueError
    if column.dtype == pl.String:
        return column if held is None else held.append(column)
    values, end = column.to_numpy(), rows + len(column)
    if held is None or len(held) < end or not np.can_cast(values.dtype, held.dtype):
        earlier = values[:0] if held is None else held[:rows]
        held = np.empty(likely + likely // 8 + 1, np.result_type(earlier, values))
        held[:rows] = earlier
    held[rows:end] = values
    return held
