"""Writing rows as XML elements."""

import re
from functools import partial
from typing import Any

import polars as pl

from headrace.formats.writers import TextWriter, lines_as_bytes
from headrace.formats.xml.names import to_name
from headrace.frames import documents as d
from headrace.frames.builder import Builder
from headrace.frames.context import RowFault
from headrace.frames.json import as_json
from headrace.frames.lists import each
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.frames.text import as_text
from headrace.frames.values import Record, Value
from headrace.plan import types as t

_IN_TEXT = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_IN_ATTRIBUTE = _IN_TEXT | {'"': "&quot;", "\n": "&#10;", "\t": "&#9;"}
_FORBIDDEN = "[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
_TABLE = str.maketrans(_IN_ATTRIBUTE)


class XmlWriter(TextWriter):
    """An element for each row, with a child for each attribute. A list repeats its element, and null is left out.

    A name that starts with `@` is written as an XML attribute, and `#text` as the element's own text.

    Parameters:
        root: The name of the root element.
        record: The name of each row's element.
    """

    line_end = "\n"

    def __init__(self, row: t.Struct, *, root: str = "rows", record: str = "row") -> None:
        self.root, self.record = to_name(root), record

    def cells(self, run: Services, b: Builder, rows: Rows) -> list[pl.Expr]:
        return [b.column(_element(b, self.record, rows.row, rows.type), full=True).alias("0")]

    def opening(self) -> bytes:
        return f'<?xml version="1.0" encoding="utf-8"?>\n<{self.root}>\n'.encode()

    def encode(self, batch: pl.DataFrame) -> bytes:
        return lines_as_bytes(batch)

    def row_texts(self, batch: pl.DataFrame) -> pl.Series:
        return batch.to_series()

    def closing(self) -> bytes:
        return f"</{self.root}>\n".encode()


def _element(b: Builder, name: str, value: Value, type: t.Type) -> pl.Expr:
    """The XML of a value, or null for null."""
    base, tag = type.base, to_name(name)
    if base == t.JSON or isinstance(base, t.MapOf) or (isinstance(base, t.Struct) and base.is_open):
        return b.apply(partial(_documents, name), [as_json(b, value, type)], pl.String)
    if isinstance(base, t.ListOf):
        assert not isinstance(value, Record)
        item = base.item
        if isinstance(item.base, t.ListOf):
            return b.apply(partial(_documents, name), [as_json(b, value, type)], pl.String)
        return each(b, value, item, t.TEXT, lambda inner, part: _element(inner, name, part, item)).list.join("")
    if not isinstance(value, Record):
        return pl.concat_str(pl.lit(f"<{tag}>"), _text(b, value, type, _IN_TEXT), pl.lit(f"</{tag}>"))
    assert isinstance(base, t.Struct)
    attributes, children = [], []
    for key, part in value.fields.items():
        if key.startswith("@"):
            text = _text(b, part, base.fields[key], _IN_ATTRIBUTE)
            attributes.append(pl.concat_str(pl.lit(f' {to_name(key[1:])}="'), text, pl.lit('"')))
        else:
            own = key == "#text"
            children.append(
                _text(b, part, base.fields[key], _IN_TEXT) if own else _element(b, key, part, base.fields[key])
            )
    whole = pl.concat_str(
        pl.lit(f"<{tag}"), *attributes, pl.lit(">"), *children, pl.lit(f"</{tag}>"), ignore_nulls=True
    )
    return whole if value.present is None else pl.when(value.present).then(whole)


def _text(b: Builder, value: Value, type: t.Type, escapes: dict[str, str]) -> pl.Expr:
    def escape(texts: pl.Series) -> pl.Series:
        def some(unusual: pl.Series) -> pl.Series:
            return _allowed(unusual).str.replace_many(escapes)

        return d.where(texts.str.contains('[&<>"\0-\x1f\ufffe\uffff]'), texts, some)

    text = as_text(b, value, type)
    return text if type.base in (*t.NUMBERS, t.BOOL, t.DATE) else b.apply(escape, [text], pl.String)


def _allowed(texts: pl.Series) -> pl.Series:
    for index in texts.str.contains(_FORBIDDEN).arg_true().head(1):
        code = ord(re.findall(_FORBIDDEN, texts[index])[0])
        raise RowFault(index, f"XML cannot hold the character U+{code:04X}", help="remove it with `str_replace`")
    return texts


def _documents(name: str, documents: pl.Series) -> pl.Series:
    return _allowed(pl.Series([_of_json(name, value) for value in d.decoded(documents, None)], dtype=pl.String))


def _of_json(name: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, list):
        return "".join(_of_json(name, {"item": item} if isinstance(item, list) else item) for item in value)
    attributes, content = "", ""
    for key, part in value.items() if isinstance(value, dict) else [("#text", value)]:
        if part is None:
            continue
        if key == "#text" or key.startswith("@"):
            text = (part if isinstance(part, str) else d.PLAIN.encode(part).decode()).translate(_TABLE)
            attributes, content = (
                (attributes, content + text)
                if key == "#text"
                else (f'{attributes} {to_name(key[1:])}="{text}"', content)
            )
        else:
            content += _of_json(key, part)
    return f"<{to_name(name)}{attributes}>{content}</{to_name(name)}>"
