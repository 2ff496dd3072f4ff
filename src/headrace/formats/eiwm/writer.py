"""Writing EIWM. Each object's text is put together on columns, with no tree of elements."""

import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

import polars as pl

from headrace.formats.eiwm.names import ASSOCIATION, CLASSIFIED, HEADER, LIST_NAMESPACE, NAMESPACE, TEMPLATE, UNITS
from headrace.formats.writers import TextWriter, leaves_of
from headrace.frames.builder import Builder
from headrace.frames.lists import each
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.frames.text import as_text
from headrace.frames.values import flattened
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, did_you_mean, error
from headrace.plan.printer import shorten, show_value

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_FORBIDDEN = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"  # in XML 1.0
_SPECIAL = f"[&<>\r{_FORBIDDEN[1:]}"
_OPENING = f'<?xml version="1.0" encoding="utf-8"?>\n<vl:VNETList xmlns="{NAMESPACE}" xmlns:vl="{LIST_NAMESPACE}">\n'


class EiwmWriter(TextWriter):
    """EIWM XML. `id`, `context`, `revision`, `name` and `class` make an object's header; the rest are characteristics.

    A list repeats its characteristic. A context is written outermost first, as `Site|Unit`. `units:NAME` makes `NAME`
    a property, and `association:TYPE` holds the IDs of associated objects.

    Parameters:
        header: The struct attribute that holds the header, where that is not the row itself. Its other fields are not
            written.
        template-id: The template's ID. Otherwise it is the header's `template-id` in the file's first row.
        empty-attributes: Whether to write attributes whose text is empty. A null is never written.
    """

    rereads = True

    def __init__(
        self, row: t.Struct, *, header: str | None = None, template_id: str = "", empty_attributes: bool = True
    ) -> None:
        self.template_id, self.empty_attributes = template_id, empty_attributes
        leaves, prefix = leaves_of(row), f"{header}." if header else ""
        self.header = {
            part: name for name in leaves for part in (*HEADER, TEMPLATE) if name.lower() == prefix.lower() + part
        }
        if "id" not in self.header:
            hint = did_you_mean(f"{prefix}id", leaves)
            raise error(Code.OUTPUT, f"an EIWM object needs an ID, and these rows have no `{prefix}id`", help=hint)
        own = [name for name in leaves if name not in self.header.values() and not (prefix and name.startswith(prefix))]
        self.names = [*self.header.values(), *own]
        by_case = {name.lower(): name for name in own}
        self.units = {name: by_case[key] for name in own if (key := UNITS + name.lower()) in by_case}
        self.associations = [name for name in own if name.lower().startswith(ASSOCIATION)]
        self.values = [name for name in own if name not in (*self.units.values(), *self.associations)]
        self.listed = {name for name in (*self.values, *self.associations) if isinstance(leaves[name].base, t.ListOf)}

    def cells(self, run: Services, b: Builder, rows: Rows) -> list[pl.Expr]:
        leaves = {name: (column, type) for name, column, type in flattened(rows.row, rows.type)}
        cells = [self._texts(b, *leaves[name], listed=name in self.listed) for name in self.names]
        position = self.names.index(self.header["id"])
        id = b.column(cells[position], full=True)
        bad = id.is_null() | id.str.contains(r"[{}|]|^\s*$")
        hint = "filter such records out, or mend their IDs, as `fixAnetId` does in a Registers pipeline"
        cells[position] = b.guard(id, pl.String, bad, _bad_id, id, help=hint)
        return [b.column(cell, full=True).alias(str(n)) for n, cell in enumerate(cells)]

    def _texts(self, b: Builder, column: pl.Expr, type: t.Type, listed: bool) -> pl.Expr:
        if not isinstance(type.base, t.ListOf):
            return as_text(b, column, type)
        item = type.base.item
        if item.base != t.TEXT:
            column = each(b, column, item, t.TEXT, lambda inner, part: as_text(inner, part, item))
        return column if listed else column.list.join("; ")

    def pieces(self, batches: Iterable[pl.DataFrame]) -> Iterator[bytes]:
        rest = (batch for batch in batches if batch.height)
        first = next(rest, None)
        template = self.template_id
        if not template and first is not None and TEMPLATE in self.header:
            template = first[0, self.names.index(self.header[TEMPLATE])]
        named = f"<ID>{_escaped(template)}</ID>\n" if template else ""
        yield f"{_OPENING}<Template>\n{named}".encode()
        for batch in itertools.chain([] if first is None else [first], rest):
            yield from map(self.encode, batch.iter_slices(20_000))
        yield b"</Template>\n</vl:VNETList>\n"

    def encode(self, batch: pl.DataFrame) -> bytes:
        columns = dict(zip(self.names, batch, strict=True))
        parts: list[pl.Expr] = [pl.lit("<Object>")]
        for part, tag in HEADER.items():
            if column := self.header.get(part):
                texts = columns[column]
                parts += [_spelt(texts, _context)] if part == "context" else _tagged(texts, f"<{tag}>", f"</{tag}>")
        for name in self.associations:
            kind = name[len(ASSOCIATION) :]
            parts.append(_spelt(columns[name], lambda target, kind=kind: _association(kind, target)))  # type: ignore[misc]
        for name in sorted(self.values, key=lambda name: name in self.units):
            parts += self._value(name, columns[name], columns.get(self.units.get(name, "")))
        lines = pl.select(pl.concat_str([*parts, pl.lit("</Object>")], ignore_nulls=True))
        buffer = io.BytesIO()
        lines.write_csv(buffer, include_header=False, quote_style="never")
        return buffer.getvalue()

    def _value(self, name: str, values: pl.Series, units: pl.Series | None) -> list[pl.Expr]:
        start = f"<Name>{_escaped(name)}</Name><Value>"
        before, after = pl.lit(f"<Characteristic>{start}"), pl.lit("</Value></Characteristic>")
        if units is not None:
            has_units = pl.lit(units.is_not_null())
            before = pl.when(has_units).then(pl.lit(f"<Property>{start}")).otherwise(before)
            after = ("</Value><Units>" + pl.lit(_safe(units)) + "</Units></Property>").fill_null(after)
        if name not in self.listed:
            return _tagged(values, before, after, self.empty_attributes)
        items = values.list.filter(pl.element() != "").list.eval(_escaping(pl.element()))
        joined = pl.select(pl.lit(items).list.join(after + before)).to_series()
        return _wrapped(joined, before, after, self.empty_attributes)


def _bad_id(id: str | None) -> str:
    if id is None or not id.strip():
        return "this record has no ID, which an EIWM object needs"
    return f"the ID {show_value(shorten(id, 80))} holds `{{`, `}}` or `|`, which EIWM does not allow"


def _escaping(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all(_FORBIDDEN, "").str.replace_many(_ENTITIES)


def _safe(texts: pl.Series) -> pl.Series:
    return pl.select(_escaping(pl.lit(texts))).to_series() if texts.str.contains(_SPECIAL).any() else texts


def _escaped(text: str) -> str:
    return re.sub(_SPECIAL, lambda special: _ENTITIES.get(special[0], ""), text)


def _tagged(texts: pl.Series, before: pl.Expr | str, after: pl.Expr | str, empty: bool = False) -> list[pl.Expr]:
    tags = [pl.lit(tag) if isinstance(tag, str) else tag for tag in (before, after)]
    return _wrapped(_safe(texts), tags[0], tags[1], empty)


def _wrapped(texts: pl.Series, before: pl.Expr, after: pl.Expr, empty: bool) -> list[pl.Expr]:
    """The pieces of an element for each text that is written, and nulls for the others."""
    written = texts.is_not_null() if empty else texts.ne_missing("") & texts.is_not_null()
    if written.all():
        return [before, pl.lit(texts), after]
    return [pl.when(written).then(before), pl.lit(texts), pl.when(written).then(after)]


def _spelt(values: pl.Series, spell: Callable[[str], str]) -> pl.Expr:
    """The markup of each value, or of each list's items, worked out once for each distinct one."""
    listed = isinstance(values.dtype, pl.List)
    distinct = (values.explode() if listed else values).drop_nulls().unique()
    markup = pl.Series([spell(value) for value in distinct], dtype=pl.String)
    spelt = (pl.element() if listed else pl.lit(values)).replace_strict(distinct, markup, return_dtype=pl.String)
    return pl.lit(values).list.eval(spelt).list.join("") if listed else spelt


def _context(path: str) -> str:
    """Contexts nest with the innermost first."""
    names = [name for name in reversed(path.split("|")) if name.strip()]
    return "".join(f"<Context><ID>{_escaped(name)}</ID>" for name in names) + "</Context>" * len(names)


def _association(kind: str, target: str) -> str:
    context, _, id = target.rpartition("|")
    if not id:
        return ""
    other = f"<Object><ID>{_escaped(id)}</ID>{_context(context)}</Object>"
    inner = f"<ClassID>{_escaped(target)}</ClassID>" if kind.lower() == CLASSIFIED else other
    quoted = _escaped(kind).replace('"', "&quot;")
    return f'<Association type="{quoted}">{inner}</Association>'
