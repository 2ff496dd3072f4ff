"""The quality checks. Each gives an array that is true where a value fails. A missing value fails only `missing`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.plan.diagnostics import HeadraceError

Array = np.ndarray[Any, Any]
MOST_FLAGS = 31  # flags are kept in a signed 32-bit integer
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip


class QualityFailure(HeadraceError, ValueError):
    """A check that fails the run did."""


def missing(values: Array, fill: Any = None) -> Array:
    """NaN, no time, or the fill value. For text with no fill value, the empty text."""
    kind = values.dtype.kind
    if kind in "mM":
        return np.asarray(np.isnat(values))
    if kind in "OUST":
        return np.asarray(np.equal(values.astype(object), None) | (values != values) | (values == (fill or "")))  # type: ignore[call-overload]
    absent = np.isnan(values) if kind == "f" else np.zeros(values.shape, bool)
    return np.asarray(absent if fill is None or isinstance(fill, str) else absent | (values == fill))


def with_gaps(values: Array, fill: Any = None) -> Array:
    """Numbers with NaN in place of the fill value. The array itself, if it holds none."""
    if fill is None or values.dtype.kind not in "fiu" or not (filled := values == fill).any():
        return values
    return np.where(filled, np.nan, values)


def compare(values: Array, comparison: str, limit: Any, fill: Any = None) -> Array:
    failed = np.asarray(COMPARISONS[comparison](values, limit))
    return np.asarray(failed & ~missing(values, fill)) if failed.any() else failed


def jumps(values: Array, limit: float, axis: int = 0) -> Array:
    """More than `limit` from the value before. Times are measured in seconds."""
    if values.dtype.kind in "iub":
        values = values.astype(np.float64)  # an unsigned difference would wrap
    steps = np.abs(np.diff(values, axis=axis, prepend=values.take(range(min(1, values.shape[axis])), axis)))
    return np.asarray((steps / np.timedelta64(1, "s") if steps.dtype.kind == "m" else steps) > limit)


def outliers(values: Array, deviations: float, axis: int = 0) -> Array:
    """More than so many sample standard deviations from the mean, on either side."""
    count = np.isfinite(values).sum(axis, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        known = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
        mean = np.nansum(known, axis, keepdims=True) / count
        spread = np.sqrt(np.nansum((known - mean) ** 2, axis, keepdims=True) / (count - 1))
        return np.asarray(np.abs(values - mean) > deviations * spread)


def rises(values: Array, axis: int = 0) -> bool:
    """Whether most steps go up. A tie counts as rising."""
    ordered = np.moveaxis(values, axis, 0)
    return bool((ordered[1:] > ordered[:-1]).sum() >= (ordered[1:] < ordered[:-1]).sum())


def disorder(values: Array, rising: bool | None = None, axis: int = 0) -> Array:
    """Not strictly beyond the last value that passed, so `1 2 9 3 4 10` fails at 3 and 4."""
    rising = rises(values, axis) if rising is None else rising
    ordered, beaten = np.moveaxis(values, axis, 0), operator.le if rising else operator.ge
    failed = np.zeros(ordered.shape, bool)
    furthest = (np.fmax if rising else np.fmin).accumulate(ordered, axis=0)
    failed[1:] = beaten(ordered[1:], furthest[:-1])
    return np.moveaxis(failed, 0, axis)


def obstacle(values: Array, index: int, rising: bool) -> int:
    """The earlier position whose value makes `index` fail `disorder`: the same value, or else the furthest."""
    before = values[:index]
    furthest = (np.fmax if rising else np.fmin).reduce(before)
    same = np.flatnonzero(before == values[index])
    return int(same[0] if len(same) else np.flatnonzero(before == furthest)[0])


def flag_attributes(name: str, described: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a new flag variable for `name`, whose own attributes are `described`."""
    title = described.get("long_name")
    return {
        "long_name": f"Quality check results on field: {title}" if title else f"Quality check results for {name}",
        "units": "1",
        "flag_masks": [],
        "flag_meanings": [],
        "flag_assessments": [],
        "standard_name": "quality_flag",
    }


def listed(value: Any) -> list[Any]:
    """An attribute as a list. One of a single item comes back from a file as a scalar."""
    return [] if value is None else list(value) if isinstance(value, list | tuple | np.ndarray) else [value]


def next_bit(attributes: dict[str, Any]) -> int:
    """The number, from 1, after the highest bit that a flag variable uses."""
    return int(max(listed(attributes.get("flag_masks")), default=0)).bit_length() + 1


def with_flag(attributes: dict[str, Any], bit: int, meaning: str, assessment: str) -> dict[str, Any]:
    added = {
        "flag_masks": np.uint32(1 << (bit - 1)),
        "flag_meanings": meaning,
        "flag_assessments": assessment.capitalize(),
    }
    return attributes | {key: [*listed(attributes.get(key)), value] for key, value in added.items()}


def assessed(flags: Array, attributes: dict[str, Any], assessment: str) -> Array:
    """Where a flag of this assessment is set."""
    pairs = zip(listed(attributes.get("flag_masks")), listed(attributes.get("flag_assessments")), strict=False)
    mask = sum({int(bits) for bits, kind in pairs if str(kind).lower() == assessment})
    return np.asarray(np.nan_to_num(flags).astype(np.int64) & mask != 0)
