"""Identifiers for rows that have none."""

import polars as pl

from headrace.frames import identity
from headrace.frames.builder import Builder
from headrace.functions._declare import op, rule
from headrace.plan import types as t
from headrace.plan.checker import Checker
from headrace.plan.typed import Typed


@rule()
def random_id(c: Checker) -> Typed:
    """Up to 20 random digits, fixed by the run's seed. No two rows of one input or `generate` get the same.

    Examples:
        random_id() = random_id()   => false : Bool
    """
    return c.emit(_draw, t.TEXT, site=c.site())


@op(volatile=True, splits=True)
def _draw(b: Builder, *, site: str) -> pl.Expr:
    row = pl.col(b.identity) if b.identity else pl.lit(0)
    return b.mixed(identity.salt(b.context.seed, site), row).cast(pl.String)
