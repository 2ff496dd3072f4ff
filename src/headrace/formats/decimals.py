"""Numbers in files whose decimal mark is a comma."""

import polars as pl

from headrace.frames.context import RowFault
from headrace.plan.printer import show_value

_WITH_COMMA = r"^\s*[-+]?(\d*|[1-9]\d{0,2}([. \u00a0\u202f]\d{3})+),\d+([eE][-+]?\d+)?\s*$"
_GROUPED = r"^\s*[-+]?[1-9]\d{0,2}(\.\d{3})+\s*$"


def pointed(text: pl.Expr) -> pl.Expr:
    """`1,5` as `1.5` and `1.234,5` as `1234.5`. Other text is left as it is."""
    plain = text.str.replace_all("[. \u00a0\u202f]", "").str.replace(",", ".", literal=True)
    return pl.when(text.str.contains(_WITH_COMMA)).then(plain).otherwise(text)


def with_decimal_points(texts: pl.Series, mark: str) -> pl.Series:
    """Texts made ready to parse. `mark` is `,` if that was stated, `comma` if it was seen, or else `either`."""
    quick = texts.str.replace(",", ".", literal=True)
    if not texts.str.contains(".", literal=True).any() and _all_numbers(quick):
        return quick
    grouped = texts.str.contains(_GROUPED)
    if mark == ",":
        texts = texts.str.replace_all(".", "", literal=True).zip_with(grouped, texts)
    elif grouped.any() and (mark == "comma" or texts.str.contains(_WITH_COMMA).any()):
        faults = (
            (n, f"{show_value(texts[n])} is ambiguous among decimal commas: the point may mark thousands")
            for n in grouped.arg_true()
        )
        hint = "give the input the option `decimal: ','` if it does, or `decimal: '.'` if not"
        raise RowFault(*next(faults), help=hint, others=faults)
    return texts.to_frame("text").select(pointed(pl.col("text"))).to_series()


def _all_numbers(texts: pl.Series) -> bool:
    return texts.cast(pl.Float64, strict=False).count() == (texts != "").sum()
