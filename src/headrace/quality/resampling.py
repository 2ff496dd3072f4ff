"""Moving samples onto a grid. Positions are sorted numbers, values run along their first axis, and NaN is a gap.

With a `period`, values lie on a circle, as directions do: 340 and 40 degrees average to 10.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from headrace.plan.diagnostics import Code, error
from headrace.quality.checks import Array

ALIGNMENTS = {"left": 0.0, "center": 0.5, "centre": 0.5, "right": 1.0}  # how much of a bin lies before its label
_SECONDS = {
    "ns": 1e-9, "us": 1e-6, "ms|l": 1e-3, "|s|sec|secs|second|seconds": 1, "m|t|min|mins|minute|minutes": 60,
    "h|hr|hrs|hour|hours": 3600, "d|day|days": 86400, "w|week|weeks": 604800,
}  # fmt: skip
_DIRECTION = re.compile(r"(?<![a-z])(\w*dir|\w*direction|wd|heading|bearing|azimuth|yaw|course|lon|longitude)(?![a-z])")
_NOT_DIRECTION = re.compile(r"(?<![a-z])(std|stdev|sd|sigma|deviation|spread|error|count|rate|nadir|qc)(?![a-z])")


def nanoseconds(duration: str) -> int:
    """The length of `10min`, `1.5h` or `900`, which is in seconds."""
    match = re.fullmatch(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+|(?=[A-Za-z]))\s*([A-Za-z]*)\s*", str(duration))
    for names, seconds in _SECONDS.items():
        if match and match[2] not in ("M", "MS") and match[2].lower() in names.split("|"):
            return round(float(match[1] or 1) * round(seconds * 1e9))
    raise error(
        Code.ARGUMENT, f"`{duration}` is not a length of time", help="write it as in `30s`, `10min`, `1h` or `1d`"
    )


def period_of(description: str, units: str = "degrees") -> float | None:
    """A full turn, if a variable's names and units say that it is a direction."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", description).lower()
    if not _DIRECTION.search(words) or _NOT_DIRECTION.search(words):
        return None
    if re.fullmatch(r"rad(ians?)?", units):
        return 2 * math.pi
    return 360.0 if re.fullmatch(r"(?i)°|deg(rees?)?[ _]?(t|true|m|mag\w*|n|north|e|east)?", units) else None


class Bins(NamedTuple):
    """Which samples fall in which bins: each entry is a sample, a bin, and the share of the sample that is in it."""

    samples: Array | slice
    bins: Array
    weights: Array | None
    size: int

    def total(self, values: Array) -> Array:
        """The weighted sum in each bin, of one value an entry."""
        columns = values.reshape(len(values), math.prod(values.shape[1:])).T
        sums = [np.bincount(self.bins, c if self.weights is None else c * self.weights, self.size) for c in columns]
        return np.stack(sums, axis=-1).reshape(self.size, *values.shape[1:]).astype(np.float64, copy=False)

    def mean(self, values: Array, period: float | None = None) -> Array:
        entries = values[self.samples]
        if period is None:
            return self._mean(entries)
        turn = 2 * math.pi / period
        east, north = self._mean(np.sin(entries * turn)), self._mean(np.cos(entries * turn))
        angle = np.round(np.arctan2(east, north) / turn, 10)
        return _like(np.where(np.hypot(east, north) > 1e-9, angle, np.nan), values, period)  # opposites cancel

    def spread(self, values: Array, mean: Array, period: float | None = None) -> Array:
        return np.asarray(np.sqrt(self._mean(_difference(values[self.samples], mean[self.bins], period) ** 2)))

    def _mean(self, entries: Array) -> Array:
        known = ~np.isnan(entries)
        with np.errstate(invalid="ignore"):
            return np.asarray(self.total(np.where(known, entries, 0)) / self.total(known))


def overlaps(starts: Array, ends: Array, bin_starts: Array, bin_ends: Array) -> Bins:
    """Samples that each cover a stretch, shared among the bins that they overlap. One of no length is a point."""
    point = ends <= starts
    first = np.searchsorted(bin_ends, starts, "right")
    last = np.where(point, np.searchsorted(bin_starts, starts, "right"), np.searchsorted(bin_starts, ends, "left"))
    counts = np.maximum(last - first, 0)
    samples = np.repeat(np.arange(len(starts)), counts)
    bins = first[samples] + np.arange(len(samples)) - np.repeat(np.cumsum(counts) - counts, counts)
    shared = np.minimum(ends[samples], bin_ends[bins]) - np.maximum(starts[samples], bin_starts[bins])
    weights = np.where(point[samples], 1.0, shared / np.where(point, 1, ends - starts)[samples])
    return Bins(samples, bins, weights, len(bin_starts))


def nearest(positions: Array, targets: Array, reach: float | None = None) -> Array:
    """The index of the closest sample to each target, the later one on a tie; -1 if none is within `reach`."""
    if not len(positions):
        return np.full(len(targets), -1)
    after = np.searchsorted(positions, targets).clip(max=len(positions) - 1)
    before = (after - 1).clip(min=0)
    closest = np.where(np.abs(positions[after] - targets) <= np.abs(positions[before] - targets), after, before)
    return closest if reach is None else np.where(np.abs(positions[closest] - targets) <= reach, closest, -1)


def interpolate(
    positions: Array,
    values: Array,
    targets: Array,
    reach: float | None = None,
    period: float | None = None,
    extrapolate: bool = False,
) -> tuple[Array, Array]:
    """Values on the line through the two samples around each target, and where both were on one side of it."""
    result, count = np.full((len(targets), *values.shape[1:]), np.nan), len(positions)
    outside = np.zeros(len(targets), bool)
    if count > 1:
        far = np.inf if reach is None else reach
        right = np.searchsorted(positions, targets).clip(1, count - 1)
        if extrapolate:
            shift = (targets - positions[right - 1] > far).astype(int) - (positions[right] - targets > far)
            right = (right + shift).clip(1, count - 1)
        behind, ahead = targets - positions[right - 1], positions[right] - targets
        outside = (behind < 0) | (ahead < 0)
        usable = (np.abs(behind) <= far) & (np.abs(ahead) <= far) & (behind + ahead > 0) & (extrapolate | ~outside)
        share = np.where(usable, behind / np.where(usable, behind + ahead, 1), np.nan)
        step = _difference(values[right], values[right - 1], period)
        result = values[right - 1] + share.reshape(-1, *[1] * (values.ndim - 1)) * step
        outside &= usable
    exact = nearest(positions, targets, 0)
    result[exact >= 0] = values[exact[exact >= 0]]
    return result if period is None else _like(result, values, period), outside & (exact < 0)


def _difference(a: Array, b: Array, period: float | None) -> Array:
    return np.asarray(a - b if period is None else (a - b + period / 2) % period - period / 2)


def _like(angles: Array, originals: Array, period: float) -> Array:
    """Angles from zero up, or on both sides of zero if the originals are."""
    signed = (originals < 0).any() and not (originals > period / 2).any()
    return np.asarray(period / 2 - (period / 2 - angles) % period if signed else angles % period)
