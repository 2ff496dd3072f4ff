"""Writing EIWM. Each object's text is put together on columns, with no tree of elements."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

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

Piece = str | pl.Expr  # of an object's text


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

    rereads = concurrent = True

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
        """Each value as the markup between its tags, or null if it is not written. Little is left for each file."""
        leaves = {name: (column, type) for name, column, type in flattened(rows.row, rows.type)}
        cells: list[pl.Expr] = []
        for name in self.names:
            texts, dtype = _texts(b, *leaves[name], listed=name in self.listed), pl.String()
            if name == self.header["id"]:
                id = b.column(texts, full=True)
                hint = "filter such records out, or mend their IDs"
                texts = b.guard(id, dtype, id.is_null() | id.str.contains(r"[{}|]|^\s*$"), _bad_id, id, help=hint)
            if name == self.header.get("context"):
                cell = b.apply(partial(_spelt, _context), [texts], dtype)
            elif name in self.associations:
                cell = b.apply(partial(_spelt, partial(_association, name[len(ASSOCIATION) :])), [texts], dtype)
            else:
                empty = self.empty_attributes if name in self.values else name in self.units.values()
                cell = b.apply(partial(_safe, empty), [texts], pl.List(dtype) if name in self.listed else dtype)
            cells.append(cell.alias(str(len(cells))))
        return cells

    def pieces(self, batches: Iterable[pl.DataFrame]) -> Iterator[bytes]:
        rest = (batch for batch in batches if batch.height)
        first = next(rest, None)
        template = _escaped(self.template_id)
        if not template and first is not None and TEMPLATE in self.header:
            template = first[0, self.names.index(self.header[TEMPLATE])]
        yield (f"{_OPENING}<Template>\n" + (f"<ID>{template}</ID>\n" if template else "")).encode()
        for batch in itertools.chain([] if first is None else [first], rest):
            yield from map(self.encode, batch.iter_slices(20_000))
        yield b"</Template>\n</vl:VNETList>\n"

    def encode(self, batch: pl.DataFrame) -> bytes:
        columns = dict(zip(self.names, batch, strict=True))
        parts: list[Piece] = ["<Object>"]
        for part, tag in HEADER.items():
            if name := self.header.get(part):
                parts += _wrapped(columns[name], *(("", "") if part == "context" else (f"<{tag}>", f"</{tag}>")))
        parts += [pl.col(columns[name].name) for name in self.associations]
        for name in sorted(self.values, key=lambda name: name in self.units):
            parts += _wrapped(columns[name], *_tags(name, columns[self.units[name]] if name in self.units else None))
        runs = itertools.groupby([*parts, "</Object>\n"], lambda part: isinstance(part, str))
        merged = [part for fixed, run in runs for part in ([pl.lit("".join(map(str, run)))] if fixed else run)]
        text: bytes = batch.select(pl.concat_str(merged, ignore_nulls=True).str.join("").cast(pl.Binary)).item()
        return text


def _texts(b: Builder, column: pl.Expr, type: t.Type, listed: bool) -> pl.Expr:
    if not isinstance(type.base, t.ListOf):
        return as_text(b, column, type)
    item = type.base.item
    if item.base != t.TEXT:
        column = each(b, column, item, t.TEXT, lambda inner, part: as_text(inner, part, item))
    return column if listed else column.list.join("; ")


def _bad_id(id: str | None) -> str:
    if id is None or not id.strip():
        return "this record has no ID, which an EIWM object needs"
    return f"the ID {show_value(shorten(id, 80))} holds `{{`, `}}` or `|`, which EIWM does not allow"


def _safe(empty: bool, texts: pl.Series) -> pl.Series:
    """Texts, or lists of them, escaped. Unless `empty` ones are written, they become null."""
    listed = isinstance(texts.dtype, pl.List)
    value = pl.element() if listed else pl.first()
    if (texts.explode() if listed else texts).str.contains(_SPECIAL).any():
        value = value.str.replace_all(_FORBIDDEN, "").str.replace_many(_ENTITIES)
    if listed:
        value = pl.first().list.eval(value).list.filter(pl.element() != "")
    size = value.list.len() if listed else value.str.len_bytes()
    return texts.to_frame().select(value if empty else pl.when(size > 0).then(value)).to_series()


def _escaped(text: str) -> str:
    return re.sub(_SPECIAL, lambda special: _ENTITIES.get(special[0], ""), text)


def _tags(name: str, units: pl.Series | None) -> tuple[Piece, Piece]:
    """What comes before and after a value. It is a property in the rows that give its units."""
    start = f"<Name>{_escaped(name)}</Name><Value>"
    before, after = f"<Characteristic>{start}", "</Value></Characteristic>"
    if units is None:
        return before, after
    given = pl.col(units.name)
    return (
        pl.when(given.is_null()).then(pl.lit(before)).otherwise(pl.lit(f"<Property>{start}")),
        ("</Value><Units>" + given + "</Units></Property>").fill_null(after),
    )


def _wrapped(values: pl.Series, before: Piece, after: Piece) -> list[Piece]:
    """The pieces of an element for each value, and nulls where there is none."""
    if values.null_count() == len(values):
        return []
    value = pl.col(values.name)
    tags = [pl.lit(tag) if isinstance(tag, str) else tag for tag in (before, after)]
    text = value.list.join(tags[1] + tags[0]) if isinstance(values.dtype, pl.List) else value
    if not values.has_nulls():
        return [before, text, after]
    return [pl.when(value.is_not_null()).then(tags[0]), text, pl.when(value.is_not_null()).then(tags[1])]


def _spelt(spell: Callable[[str], str], values: pl.Series) -> pl.Series:
    """The markup of each value, or of each list's items, worked out once for each distinct one."""
    listed = isinstance(values.dtype, pl.List)
    distinct = (values.explode() if listed else values).drop_nulls().unique()
    markup = pl.Series([spell(value) for value in distinct], dtype=pl.String)
    spelt = (pl.element() if listed else pl.first()).replace_strict(distinct, markup, return_dtype=pl.String)
    return values.to_frame().select(pl.first().list.eval(spelt).list.join("") if listed else spelt).to_series()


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
