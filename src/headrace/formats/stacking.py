"""Reading many finished outputs as one table."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from headrace.formats.reading import typed_cell

PLACE = "\0place"  # no user's column has this name
_PLAIN_CSV = {
    "separator": ",", "quote": '"', "encoding": "utf-8", "decimal": ".", "header-row": 1,
    "keep-empty-rows": True, "exact-names": True,
}  # fmt: skip


def stacked(outputs: Sequence[Any], *, typed: bool) -> pl.LazyFrame:
    """The rows of each `Output` in turn, with its place in the list as `PLACE`. Columns are matched by name.

    Unless `typed`, the cells of CSV files may be left as they were written.
    """
    return pl.concat(_parts(outputs, typed), how="diagonal_relaxed")


def _parts(outputs: Sequence[Any], typed: bool) -> Iterator[pl.LazyFrame]:
    for columns, alike in itertools.groupby(enumerate(outputs), lambda pair: _plain_columns(pair[1])):
        if columns:
            yield _scan_together({os.path.abspath(output.path): n for n, output in alike}, dict(columns), typed)
            continue
        for n, output in alike:
            is_parquet = output.format == "parquet"
            rows = (
                pl.scan_parquet(output.path, glob=False, hive_partitioning=False) if is_parquet else output.to_polars()
            )
            yield rows.lazy().with_columns(pl.lit(n, pl.UInt32).alias(PLACE))


def _plain_columns(output: Any) -> list[tuple[str, str]]:
    """The columns of a CSV file that was written with the default options; else none."""
    options, columns = output.details.get("options", {}), output.details.get("columns", {})
    plain = output.format == "csv" and output.path.suffix == ".csv" and not any("\n" in name for name in columns)
    return list(columns.items()) if plain and all(_PLAIN_CSV.get(k) == v for k, v in options.items()) else []


def _scan_together(places: dict[str, int], columns: dict[str, str], typed: bool) -> pl.LazyFrame:
    rows = pl.scan_csv(
        list(places),
        has_header=False,
        skip_lines=1,
        schema={str(n): pl.String for n in range(len(columns))},
        empty_string_is_null=not typed,
        raise_if_empty=False,
        include_file_paths=PLACE,
        glob=False,
        credential_provider=None,
    )
    cells = [typed_cell(pl.nth(n), type if typed else "").alias(name) for n, (name, type) in enumerate(columns.items())]
    spelled = {name: n for path, n in places.items() for name in (path, path.replace(os.sep, "/"))}
    return rows.select(*cells, pl.col(PLACE).replace_strict(spelled, return_dtype=pl.UInt32))
