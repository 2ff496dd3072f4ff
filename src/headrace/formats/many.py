"""Several files or sheets as one table, and attributes that say where each row came from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from headrace.formats.tables import ORDINAL, ORDINAL_TYPE, BatchTable, Table
from headrace.frames.builder import Builder
from headrace.frames.context import Context
from headrace.frames.convert import convert
from headrace.frames.services import Services
from headrace.frames.values import dtype_of, pack, unpack
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, error
from headrace.plan.spans import Place

PART_SPAN = 1 << 40  # a row's ordinal is its own table's, plus this for each table before that one
FACTS = {"file": t.TEXT, "path": t.TEXT, "sheet": t.TEXT, "sheet-number": t.INTEGER, "row": t.INTEGER}
_MERGED_ROWS = 50_000


class ManyTable(BatchTable):
    """The rows of `parts` in turn. Columns line up by name, and one that a part lacks is null there.

    `attributes` names the attribute to add for any of `FACTS`.
    """

    def __init__(self, name: str, parts: Sequence[Table], attributes: Mapping[str, str] | None = None) -> None:
        self.name, self.attributes = name, dict(attributes or {})
        self.parts: list[Table] = [inner for part in parts for inner in getattr(part, "parts", [part])]
        self.files = list(dict.fromkeys(path for part in parts for path in part.files))
        self.warnings = [item for part in parts for item in part.warnings]
        self.untyped = all(part.untyped for part in self.parts)
        marks = {part.decimal for part in self.parts} or {"."}
        self.decimal = marks.pop() if len(marks) == 1 else "either"
        sizes = [part.estimated_rows if part.rows is None else part.rows for part in self.parts]
        self.estimated_rows = None if None in sizes else sum(filter(None, sizes))
        fields = _union(list(dict.fromkeys(part.type for part in self.parts)))
        self._own = dict(fields)
        for fact, attribute in self.attributes.items():
            if attribute in fields:
                hint = f"give `{fact}-attribute` another name"
                raise error(Code.INPUT, f"there is already a column `{attribute}`", Place(name), help=hint)
            absent = fact != "row" and any(fact not in part.facts() for part in self.parts)
            fields[attribute] = FACTS[fact].or_null(absent)
        self.type = t.Struct(dict(sorted(fields.items(), key=lambda field: field[0] != t.REST)))

    def scan(self, run: Services | None) -> pl.LazyFrame:
        if all(isinstance(part, BatchTable) for part in self.parts):
            return super().scan(run)
        return pl.concat([self.scan_part(run, number) for number in range(len(self.parts))])

    def scan_part(self, run: Services | None, number: int) -> pl.LazyFrame:
        """The rows that `scan` gives for one of the parts."""
        return self._lined_up(self.parts[number].scan(run), number)

    def batches(self, run: Services | None) -> Iterator[pl.DataFrame]:
        held: list[pl.DataFrame] = []  # small files travel together, since each batch has a fixed cost
        rows = 0
        for number, part in enumerate(self.parts):
            assert isinstance(part, BatchTable)
            for batch in part.batches(run):
                if part.type == self.type:
                    held.append(batch.replace_column(0, batch[ORDINAL] + number * PART_SPAN))
                else:
                    held.append(self._lined_up(batch.lazy(), number).collect(engine="in-memory"))
                rows += batch.height
                if rows >= _MERGED_ROWS:
                    yield pl.concat(held, rechunk=len(held) > 1)
                    held, rows = [], 0
        if held:
            yield pl.concat(held, rechunk=True)

    def _lined_up(self, frame: pl.LazyFrame, number: int) -> pl.LazyFrame:
        part, b = self.parts[number], Builder(Context())
        columns = {name: pl.col(str(n)) for n, name in enumerate(part.type.fields)}
        facts: dict[str, Any] = {**part.facts(), "row": pl.col(ORDINAL) + part.first_row}
        for fact, attribute in self.attributes.items():
            value: Any = facts.get(fact)
            columns[attribute] = (value if fact == "row" else pl.lit(value)).cast(dtype_of(FACTS[fact]))
        for name, want in self._own.items():
            have = part.type.fields.get(name)
            if have is None:
                columns[name] = pl.lit("{}" if name == t.REST else None, dtype_of(want))
            elif have.base != want.base:
                target = t.ANYTHING if want.base == t.TEXT else want
                columns[name] = pack(convert(b, unpack(columns[name], have), have, target))
        ordinal = pl.col(ORDINAL).cast(ORDINAL_TYPE) + number * PART_SPAN
        return b.applied(frame).select(ordinal, *(columns[n].alias(str(k)) for k, n in enumerate(self.type.fields)))

    def place(self, ordinal: int, attribute: str) -> Place:
        part = self.parts[ordinal // PART_SPAN]
        if attribute in part.type.fields:
            return part.place(ordinal % PART_SPAN, attribute)
        return part.place(ordinal % PART_SPAN, next(iter(part.type.fields)))._replace(column=None)

    def recover(self, failure: Exception) -> bool:
        return super().recover(failure) or any([part.recover(failure) for part in self.parts])  # noqa: C419 - ask all

    def __repr__(self) -> str:
        return f"{super().__repr__()} of {self.parts} with {self.attributes}"


def _union(rows: Sequence[t.Struct]) -> dict[str, t.Type]:
    """The fields of any of these. One whose types are unrelated, as numbers and text are, is Text."""
    fields: dict[str, t.Type] = {}
    for name in dict.fromkeys(name for row in rows for name in row.fields):
        common = t.common_type(*(row.fields.get(name, t.NOTHING.or_null(name != t.REST)) for row in rows))
        fields[name] = t.TEXT.or_null(common.is_nullable) if common.base == t.ANYTHING else common
    return fields
