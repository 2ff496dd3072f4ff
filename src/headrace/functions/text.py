"""Text functions. Patterns are regular expressions in the syntax of Rust's `regex` crate."""

import polars as pl

from headrace.frames.builder import Builder
from headrace.functions._declare import Integer, Text, builtin
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, error
from headrace.plan.printer import show_value


def check_pattern(pattern: str) -> None:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError as refusal:
        reason = str(refusal).rpartition("error: ")[2].partition("\n")[0]
        raise error(
            Code.ARGUMENT, f"{show_value(pattern)} is not a valid regular expression", causes=[reason]
        ) from None


@builtin(t.INTEGER, inline=True)
def str_length(text: Text) -> pl.Expr:
    """The number of characters.

    Examples:
        str_length('Pāua')   => 4 : Integer
    """
    return text.str.len_chars().cast(pl.Int64)


@builtin(t.BOOL, vet={"pattern": check_pattern})
def str_find(b: Builder, text: Text, pattern: Text) -> pl.Expr:
    """Whether the pattern matches anywhere in the text.

    Examples:
        str_find('Timber frame', '(?i)^timber')   => true : Bool
        str_find('a', '(')                        => error E0103
    """
    return b.column(text, full=True).str.contains(pattern)


@builtin(t.TEXT.or_null(), vet={"pattern": check_pattern})
def str_extract(b: Builder, text: Text, pattern: Text, group: int = 1) -> pl.Expr:
    """What a group of the pattern matched first, or null. Group 0 is the whole match.

    Examples:
        str_extract('P-101A', '([0-9]+)')   => 101 : Nullable(Text)
    """
    return b.column(text, full=True).str.extract(pattern, group)


@builtin(t.TEXT, nulls="skip", vet={"pattern": check_pattern})
def str_replace(b: Builder, text: Text, pattern: str, replacement: Text) -> pl.Expr:
    """The text with every match of a constant pattern replaced. `${1}` in the replacement is the first group.

    Examples:
        str_replace('Reinforced_Concrete', '_', ' ')    => Reinforced Concrete : Text
        str_replace('a1', '([a-z])([0-9])', '${2}${1}')   => 1a : Text
    """
    return b.column(text, full=True).str.replace_all(pattern, replacement)


@builtin(t.BOOL)
def starts_with(b: Builder, text: Text, prefix: Text) -> pl.Expr:
    """Whether the text begins with the prefix.

    Examples:
        starts_with('Masonry', 'Mas')   => true : Bool
    """
    return b.column(text, full=True).str.starts_with(prefix)


@builtin(t.BOOL)
def ends_with(b: Builder, text: Text, suffix: Text) -> pl.Expr:
    """Whether the text ends with the suffix.

    Examples:
        ends_with('map.tif', '.csv')   => false : Bool
    """
    return b.column(text, full=True).str.ends_with(suffix)


@builtin(t.ListOf(t.TEXT))
def str_split(b: Builder, text: Text, separator: Text) -> pl.Expr:
    """The pieces between the separators. The separator is plain text.

    Examples:
        str_split('a.b..c', '.')   => [a, b, , c] : List(Text)
    """
    return b.column(text, full=True).str.split(separator)


@builtin(t.TEXT, nulls="skip")
def str_slice(b: Builder, text: Text, start: Integer, length: Integer | None = None) -> pl.Expr:
    """The characters from `start`, counted from 0 or, if negative, from the end.

    Examples:
        str_slice('01001', 0, 2)   => 01 : Text
        str_slice('01001', -3)     => 001 : Text
    """
    return b.column(text, full=True).str.slice(start, None if length is None else length.clip(lower_bound=0))


@builtin(t.TEXT, inline=True)
def str_lower(text: Text) -> pl.Expr:
    """The text in lower case.

    Examples:
        str_lower('LEPĀ')   => lepā : Text
    """
    return text.str.to_lowercase()


@builtin(t.TEXT, inline=True)
def str_upper(text: Text) -> pl.Expr:
    """The text in upper case.

    Examples:
        str_upper('lepā')   => LEPĀ : Text
    """
    return text.str.to_uppercase()


@builtin(t.TEXT, inline=True)
def str_trim(text: Text) -> pl.Expr:
    """The text without white space at either end.

    Examples:
        str_trim('  a b ')   => a b : Text
    """
    return text.str.strip_chars()
