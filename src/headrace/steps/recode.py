from functools import cached_property
from typing import Any

import msgspec
import polars as pl

from headrace.frames import documents as d
from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.json import as_json
from headrace.frames.rows import Rows, Tally
from headrace.frames.services import Services
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Lazy, Scope, sound
from headrace.plan.declarations import Kind, Step
from headrace.plan.diagnostics import Code, plural, warning
from headrace.plan.splitting import Split, Way
from headrace.steps import step
from headrace.steps._documents import collected


@step("recode")
class Recode(Step):
    """Replace the text in an attribute by what a table gives for it. End the table's chain in `NAME.table`.

    In a list each item is replaced, and in an object each key. Text that the table lacks stays as it is. Where a key
    repeats in the table, the last row wins.

    Parameters:
        attribute: The name of the attribute.
        key: Text, over the table's row.
        value: The replacement, over the table's row. Where it is null, the row is ignored.
        text-items-only: Drop the items of a list that are not text.

    Examples:
        input(value: {kind: 'a'}) -> recode('kind', code, label) as named
        input(value: {code: 'a', label: 'Adobe'}) -> named.table
        => kind | Adobe
    """

    ports = ("in", "table")
    kind = Kind.KEYED
    waits_for = ("table",)
    keeps_count = True

    def __init__(self, c: StepChecker, attribute: str, key: Lazy, value: Lazy, text_items_only: bool = False) -> None:
        self.row, self.table_row = c.row, x.Var("table", c.inputs[1])
        self.attribute, self.text_items_only = attribute, text_items_only
        self.key = c.over_rows(key, Scope(self.table_row), lambda given: c.fit(given, t.TEXT, "`key` of `recode`"))
        self.value = sound(c.over_rows(value, Scope(self.table_row)))
        self.old = c.call("json_get", c.row, x.literal(attribute))
        self.plain = self.old.type.base == self.value.type.base == t.TEXT
        type = self.old.type if self.plain else t.JSON.or_null(t.may_be_absent(self.old.type))
        self.output = t.Struct(c.inputs[0].fields | {attribute: type})
        self._span = c.span

    def split(self) -> Split:
        return Split(Way.PARTS)

    def lower(self, run: Services, rows: Rows, table: Rows) -> Rows:
        assert self.output is not None
        b = Builder.over(table, self.table_row, run.context)
        value = b.keep(b.lower(self.value))
        if not self.plain:
            value = pl.when(v.is_present(value)).then(as_json(b, value, self.value.type))
        pairs = collected(b, table, {"key": b.expr(self.key), "value": value})
        codes = _Codes(pairs.unique("key", keep="last").drop_nulls(), self.text_items_only)
        b = Builder.over(rows, self.row, run.context)
        old = b.lower(self.old)
        if self.plain:
            new = b.apply(lambda texts: codes.found(texts).fill_null(texts), [v.pack(old)], pl.String, once=True)
        else:
            new = b.apply(codes.documents, [as_json(b, old, self.old.type)], pl.String, once=True)

        def report() -> None:
            if rows.tally.rows and not codes.hits.rows:
                message = f"nothing in `{self.attribute}` of {plural(rows.tally.rows, 'row')} is a key of the table"
                cause = "keys must match exactly: look for letter case, spaces and leading zeros"
                run.context.warn(warning(Code.DATA, message, self._span, causes=[cause]))

        run.context.pool(run.step, codes.hits)
        run.after_phase(report)
        return b.finish(rows.frame, v.Record(rows.row.fields | {self.attribute: new}), self.output)


class _Codes:
    def __init__(self, pairs: pl.DataFrame, text_items_only: bool) -> None:
        self.pairs, self.text_items_only = pairs, text_items_only
        self.hits = Tally()  # only whether there are any matters

    def found(self, texts: pl.Series) -> pl.Series:
        values = texts.to_frame("key").join(self.pairs, on="key", how="left", maintain_order="left")["value"]
        self.hits.add(values.count())
        return values

    def documents(self, column: pl.Series) -> pl.Series:
        first = column.str.head(1)
        column = d.where(first == '"', column, lambda strings: self.found(d.unquoted(strings)).fill_null(strings))
        return d.where(first.is_in(["[", "{"]), column, lambda some: d.reworked(some, self._container))

    @cached_property
    def _values(self) -> dict[str, msgspec.Raw]:
        return {key: msgspec.Raw(value) for key, value in self.pairs.iter_rows()}

    @cached_property
    def _names(self) -> dict[str, str]:
        named = self.pairs.filter(pl.col("value").str.starts_with('"'))
        return dict(zip(named["key"], d.unquoted(named["value"]), strict=True))

    def _container(self, value: Any) -> Any:
        texts = value if isinstance(value, dict) else [item for item in value if isinstance(item, str)]
        if not self.hits.rows and not self._values.keys().isdisjoint(texts):
            self.hits.add(1)
        if isinstance(value, dict):
            return dict(zip(map(self._names.get, value, value), value.values(), strict=True))
        if self.text_items_only or len(texts) == len(value):
            return list(map(self._values.get, texts, texts))
        return [self._values.get(item, item) if isinstance(item, str) else item for item in value]
