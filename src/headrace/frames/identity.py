"""Row identities and random draws: SplitMix64 on columns, so that no draw depends on batches, cores or versions."""

import hashlib

import polars as pl

_GOLDEN = 0x9E3779B97F4A7C15


def unsigned(value: int) -> pl.Expr:
    return pl.lit(value % 2**64, dtype=pl.UInt64)


def salt(*parts: object) -> pl.Expr:
    """A 64-bit constant for a seed, a call site or a source."""
    return unsigned(int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little"))


def state(stream: pl.Expr, position: pl.Expr) -> pl.Expr:
    """The generator's state after `position` steps from `stream`."""
    return stream + (position.cast(pl.UInt64) + unsigned(1)) * unsigned(_GOLDEN)


def rounds() -> list[tuple[pl.Expr, pl.Expr]]:
    """The output function as (divisor, multiplier) rounds of `z = (z ^ z // divisor) * multiplier`."""
    constants = [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]
    return [(unsigned(2**shift), unsigned(multiplier)) for shift, multiplier in constants]


def uniform(bits: pl.Expr) -> pl.Expr:
    """A Floating in [0, 1) from the top 53 bits."""
    return (bits // unsigned(2**11)).cast(pl.Float64) * 2.0**-53
