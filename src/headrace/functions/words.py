"""Functions that tidy and cut text, as registers of names and codes need."""

import polars as pl

from headrace.frames.builder import Builder
from headrace.functions._declare import Text, builtin
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, error

MAX_PADDING = 1000


@builtin(t.TEXT, inline=True)
def str_squish(text: Text) -> pl.Expr:
    """The text without white space at either end, and with one space for each run of it inside.

    Examples:
        str_squish(' feed   pump ')   => feed pump : Text
    """
    return text.str.strip_chars().str.replace_all(r"\s{2,}|[^\S ]", " ")


@builtin(t.TEXT, inline=True)
def str_title(text: Text) -> pl.Expr:
    """The text with a capital at the start of each word, and the rest in lower case.

    Examples:
        str_title('FEED pump')   => Feed Pump : Text
    """
    return text.str.to_titlecase()


@builtin(t.INTEGER.or_null())
def str_position(b: Builder, text: Text, part: Text) -> pl.Expr:
    """How many characters come before the first place where the text holds the plain text `part`; null if none does.

    Examples:
        str_position('Pāua-7', '-')   => 4 : Nullable(Integer)
    """
    text = b.column(text, full=True)
    before = text.str.splitn(part, 2).struct.field("field_0").str.len_chars().cast(pl.Int64)
    return pl.when(part == "").then(text.str.len_bytes() * 0).when(text.str.contains(part, literal=True)).then(before)


@builtin(t.TEXT)
def str_substitute(b: Builder, text: Text, old: Text, new: Text) -> pl.Expr:
    """The text with the plain text `old` replaced by `new` everywhere. An empty `old` changes nothing.

    Examples:
        str_substitute('a.b.c', '.', '$1')   => a$1b$1c : Text
    """
    text = b.column(text, full=True)
    return pl.when(old == "").then(text).otherwise(text.str.split(old).list.join(new))


def _check_width(width: int) -> None:
    if not 0 <= width <= MAX_PADDING:
        raise error(Code.ARGUMENT, f"numbers are padded to between 0 and {MAX_PADDING:,} digits, not {width}")


@builtin(t.TEXT, vet={"width": _check_width})
def pad_numbers(b: Builder, text: Text, width: int) -> pl.Expr:
    """The text with zeros before each run of digits that is shorter than `width`, so that it sorts by its numbers.

    Examples:
        pad_numbers('P-7A1234', 3)   => P-007A1234 : Text
    """
    run = pl.element()
    padded = pl.when(run.str.contains("^[0-9]")).then(run.str.zfill(width)).otherwise(run)
    general = pl.first().str.extract_all("[0-9]+|[^0-9]+").list.eval(padded).list.join("")

    def pad(texts: pl.Series) -> pl.Series:
        if texts.str.contains("^[0-9]+$").all():
            return texts.str.zfill(width)
        return texts.to_frame().select(general).to_series()

    return b.apply(pad, [text], pl.String)
