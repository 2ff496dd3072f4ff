"""Columns of JSON text, a batch at a time.

A Json value is one line of valid JSON with no space around it. Polars' null is *absent*; the text `null` is null.
The work is done by msgspec, which parses only what it is asked for, and by Polars. Python itself sees a row only where
a quick test on the text finds something unusual in it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import Any

import msgspec
import polars as pl

from headrace.frames.context import RowFault
from headrace.schemas import can_name_a_field

MAX_DEPTH = 500  # arrays and objects inside one another
STRING = r'"(?:[^"\\]|\\.)*"'
ABSENT = msgspec.Raw(b"")  # what `decoded` gives, and `encoded` takes, for an absent value

_CHUNK, _CHUNK_BYTES = 2048, 1 << 19  # so few parsed values stay in the processor's cache, and die young
_ANY = msgspec.json.Decoder()
SHALLOW = msgspec.json.Decoder(dict[str, msgspec.Raw])
PLAIN = msgspec.json.Encoder()
SORTED = msgspec.json.Encoder(order="sorted")


def texts_of(column: pl.Series) -> list[bytes]:
    """The values of a column with no nulls, as bytes."""
    return column.cast(pl.Binary).to_list()


def lines_of(text: bytes | bytearray) -> pl.Series:
    """The lines of UTF-8 text, an empty one as null."""
    if not text:
        return pl.Series(dtype=pl.String)
    lines = pl.read_lines(bytes(text)).to_series()
    return lines.set(lines.str.len_bytes() == 0, None) if lines.str.len_bytes().min() == 0 else lines


def chunks(column: pl.Series) -> Iterator[tuple[int, list[bytes]]]:
    """A column with no nulls in short runs, each with the index of its first value."""
    texts = texts_of(column)
    step = max(1, min(_CHUNK, _CHUNK_BYTES * len(texts) // max(1, sum(map(len, texts)))))
    for start in range(0, len(texts), step):
        yield start, texts[start : start + step]


def parse_all(decode: Callable[[bytes], Any], texts: list[bytes], start: int = 0) -> list[Any]:
    try:
        return list(map(decode, texts))
    except msgspec.DecodeError:
        for index, text in enumerate(texts, start):
            try:
                decode(text)
            except msgspec.DecodeError as refusal:
                raise RowFault(index, f"this JSON cannot be read: {refusal}") from None
        raise


def decoded(column: pl.Series, absent: Any = ABSENT) -> list[Any]:
    """The Python values of a Json column."""
    values = parse_all(_ANY.decode, texts_of(column.fill_null("null")))
    for index in column.is_null().arg_true() if column.has_nulls() else ():
        values[index] = absent
    return values


def encoded(values: Iterable[Any], encoder: msgspec.json.Encoder = PLAIN) -> pl.Series:
    """A Json column of Python values. NaN and the infinities become null."""
    return lines_of(encoder.encode_lines(values))


def reworked(
    column: pl.Series,
    change: Callable[..., Any] | None,
    *others: pl.Series,
    encoder: msgspec.json.Encoder = PLAIN,
    shallow: bool = False,
) -> pl.Series:
    """`change(value, *others)` for each value that is not absent.

    With `shallow` the values are objects whose members stay unparsed, and so are written back exactly as they were.
    """

    def rework(present: pl.Series, *beside: pl.Series) -> pl.Series:
        parts, extras = [], [other.to_list() for other in beside]
        for start, texts in chunks(present):
            values = parse_all((SHALLOW if shallow else _ANY).decode, texts, start)
            if change:
                values = list(map(change, values, *[extra[start : start + len(texts)] for extra in extras]))
            parts.append(encoder.encode_lines(values))
        return lines_of(b"".join(parts))

    return where(column.is_not_null(), column, rework, *others)


def where(chosen: pl.Series, column: pl.Series, change: Callable[..., pl.Series], *others: pl.Series) -> pl.Series:
    """`column`, with the chosen values replaced by what `change` makes of them and of the others beside them."""
    if not chosen.any():
        return column
    if not chosen.has_nulls() and chosen.all():
        return change(column, *others)
    positions = chosen.arg_true()
    try:
        changed = change(*[series.gather(positions) for series in (column, *others)])
    except RowFault as fault:
        fault.index, fault.others = positions[fault.index], ()
        raise
    return column.clone().scatter(positions, changed)


def objects(column: pl.Series) -> pl.Series:
    """`column` with an empty object in place of anything that is not an object."""
    is_object = column.str.starts_with("{").fill_null(False)
    return column if is_object.all() else column.clone().set(~is_object, "{}")


class Members:
    """Reads some members of each object in one parse, which skips the others."""

    def __init__(self, wanted: Sequence[tuple[str, bool]]) -> None:
        """Each key comes with whether its text may stay as it was written. Otherwise equal values get equal text."""
        self.keys = [key for key, _ in wanted]
        verbatim = {key: all(raw for other, raw in wanted if other == key) for key in self.keys}
        self.slots = {key: f"m{n}" for n, key in enumerate(verbatim)}
        self.decode = _ANY.decode
        if all(map(can_name_a_field, verbatim)):
            fields = [(self.slots[key], msgspec.Raw if raw else Any, ABSENT) for key, raw in verbatim.items()]
            names = {slot: key for key, slot in self.slots.items()}
            self.decode = msgspec.json.Decoder(msgspec.defstruct("Members", fields, rename=names, gc=False)).decode

    def __call__(self, column: pl.Series) -> list[pl.Series]:
        parts: dict[str, list[bytes]] = {key: [] for key in self.slots}
        for start, texts in chunks(objects(column)):
            rows = parse_all(self.decode, texts, start)
            for key, slot in self.slots.items():
                values = [r.get(key, ABSENT) for r in rows] if type(rows[0]) is dict else map(attrgetter(slot), rows)
                parts[key].append(PLAIN.encode_lines(values))
        found = {key: lines_of(b"".join(texts)) for key, texts in parts.items()}
        return [found[key] for key in self.keys]


def needs_escapes(texts: pl.Series) -> pl.Series:
    return texts.str.contains(r'[\x00-\x1f"\\]')


def unquoted(column: pl.Series) -> pl.Series:
    """The content of each string, and the JSON text of any other value."""
    bare = column.str.strip_prefix('"').str.strip_suffix('"')
    escaped = column.str.contains("\\", literal=True)
    if not escaped.any():
        return bare
    return where(
        escaped & column.str.starts_with('"'), bare, lambda _, s: pl.Series(decoded(s), dtype=pl.String), column
    )


def mentions(column: pl.Series, keys: Iterable[str]) -> pl.Series:
    """False for the objects that certainly have none of these keys."""
    keys = list(keys)
    # A key can hide behind escapes, but only `\\u` can stand for a letter.
    disguise = "\\u" if all(re.fullmatch(r'[^\x00-\x1f"\\/]*', key) for key in keys) else "\\"
    return column.str.contains_any([*(f'"{key}"' for key in keys), disguise])


def without(column: pl.Series, keys: Sequence[str], only: pl.Series | None = None) -> pl.Series:
    """Each object, or `only` some, without these keys."""

    def drop(members: dict[str, Any]) -> dict[str, Any]:
        for key in keys:
            members.pop(key, None)
        return members

    chosen = mentions(column, keys) & column.str.starts_with("{")
    return where(chosen if only is None else chosen & only, column, lambda some: reworked(some, drop, shallow=True))


_STRING_OR_EXPONENT = re.compile(STRING + r"|(?<![\d.])-?\d+(?:\.\d+)?e[+-]?\d+")


def short_numbers(column: pl.Series) -> pl.Series:
    """Compact JSON with its numbers as JavaScript prints them: `7` for 7.0, and plain digits from 1e-6 to 1e21."""

    def shorten(some: pl.Series) -> pl.Series:
        some = some.str.replace_all(f"({STRING})|\\.0([,\\]}}]|$)", "${1}${2}")
        return where(some.str.contains(r"\de[+-]?\d+(?:[,\]}]|$)"), some, without_exponents)

    def without_exponents(some: pl.Series) -> pl.Series:
        return pl.Series([_STRING_OR_EXPONENT.sub(_short_number, text) for text in some], dtype=pl.String)

    return where(column.str.contains(r"(?:\.0|\de[+-]?\d+)(?:[,\]}]|$)"), column, shorten)


def _short_number(match: re.Match[str]) -> str:
    if match[0].startswith('"'):
        return match[0]
    digits, _, exponent = match[0].partition("e")
    return format(Decimal(match[0]), "f") if -7 < int(exponent) < 21 else f"{digits}e{int(exponent):+d}"


_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def too_deep(column: pl.Series) -> int | None:
    """The index of the first text whose brackets nest more than `MAX_DEPTH` deep. It need not be valid JSON."""
    long = (column.str.len_bytes() > MAX_DEPTH).arg_true()
    if long.is_empty():
        return None
    texts = column.gather(long)
    suspect = texts.str.count_matches("[", literal=True) + texts.str.count_matches("{", literal=True) > MAX_DEPTH
    for index, text in zip(
        long.filter(suspect), texts_of(texts.filter(suspect).str.replace_all(STRING, "")), strict=True
    ):
        brackets, depth = text.translate(bytes.maketrans(b"{}", b"[]"), _NOT_BRACKETS), 0
        while depth <= MAX_DEPTH and b"[]" in brackets:  # each round takes away the innermost level
            brackets, depth = brackets.replace(b"[]", b""), depth + 1
        if depth + brackets.count(b"[") > MAX_DEPTH:
            return int(index)
    return None
