"""The normal and log-normal distributions."""

import math

import polars as pl

from headrace.frames.builder import Builder
from headrace.frames.values import divide
from headrace.functions._declare import Floating, builtin
from headrace.plan import types as t

_ROOT_TWO = math.sqrt(2)
_ROOT_TAU = math.sqrt(math.tau)


def standard_cdf(z: pl.Expr) -> pl.Expr:
    return (z * (-1 / _ROOT_TWO)).erfc() * 0.5


def standard_pdf(z: pl.Expr) -> pl.Expr:
    return (z * z * -0.5).exp() * (1 / _ROOT_TAU)


def standard_ppf(b: Builder, probability: pl.Expr) -> pl.Expr:
    """Abramowitz and Stegun's 26.2.23, good to 4.5e-4, then two Halley steps, which reach full precision."""
    p = b.column(probability)
    tail = b.column(pl.min_horizontal(p, 1 - p))
    r = b.column((tail.log() * -2).sqrt())
    z = b.column((2.515517 + r * (0.802853 + r * 0.010328)) / (1 + r * (1.432788 + r * (0.189269 + r * 0.001308))) - r)
    for _ in range(2):
        step = b.column((standard_cdf(z) - tail) / standard_pdf(z))
        z = b.column(z - step / (1 + z * step * 0.5))
    lower = pl.when(tail == 0).then(-math.inf).when(tail == 0.5).then(0.0).otherwise(z)
    return pl.when(p > 0.5).then(-lower).otherwise(lower)


def _score(b: Builder, x: pl.Expr, mean: pl.Expr, spread: pl.Expr) -> pl.Expr:
    return b.column(divide(b.column(x - mean), spread))


@builtin(t.FLOATING)
def norm_cdf(b: Builder, x: Floating, mean: Floating, stddev: Floating) -> pl.Expr:
    """The chance that a normal variable is at most `x`.

    Examples:
        round(norm_cdf(1.96, 0, 1), 6)   => 0.975002 : Floating
    """
    return standard_cdf(_score(b, x, mean, stddev))


@builtin(t.FLOATING)
def norm_pdf(b: Builder, x: Floating, mean: Floating, stddev: Floating) -> pl.Expr:
    """The density of a normal variable at `x`.

    Examples:
        round(norm_pdf(0, 0, 2), 6)   => 0.199471 : Floating
    """
    return standard_pdf(_score(b, x, mean, stddev)) / stddev


@builtin(t.FLOATING)
def norm_ppf(b: Builder, p: Floating, mean: Floating, stddev: Floating) -> pl.Expr:
    """The value that a normal variable stays below with chance `p`.

    Examples:
        round(norm_ppf(0.975, 0, 1), 12)   => 1.95996398454 : Floating
    """
    return standard_ppf(b, p) * stddev + mean


@builtin(t.FLOATING)
def lognorm_cdf(b: Builder, x: Floating, scale: Floating, shape: Floating) -> pl.Expr:
    """The chance that a log-normal variable is at most `x`. `scale` and `shape` are its logarithm's mean and spread.

    Examples:
        round(lognorm_cdf(1.0, 0.39, 0.4), 15)   => 0.16478012998031 : Floating
        lognorm_cdf(-1, 0, 1)                    => 0.0 : Floating
    """
    return standard_cdf(_score(b, x.clip(lower_bound=0.0).log(), scale, shape))


@builtin(t.FLOATING, nulls="skip")
def lognorm_pdf(b: Builder, x: Floating, scale: Floating, shape: Floating) -> pl.Expr:
    """The density of a log-normal variable at `x`.

    Examples:
        round(lognorm_pdf(1, 0, 1), 6)   => 0.398942 : Floating
    """
    return pl.when(x <= 0).then(0.0).otherwise(standard_pdf(_score(b, x.log(), scale, shape)) / (x * shape))


@builtin(t.FLOATING)
def lognorm_ppf(b: Builder, p: Floating, scale: Floating, shape: Floating) -> pl.Expr:
    """The value that a log-normal variable stays below with chance `p`.

    Examples:
        lognorm_ppf(0.5, 0, 1)   => 1.0 : Floating
    """
    return (standard_ppf(b, p) * shape + scale).exp()
