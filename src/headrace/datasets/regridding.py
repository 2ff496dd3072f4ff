"""Retrieving from stored datasets onto new coordinates: time grids, bin averages, interpolation, nearest neighbour."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.datasets.model import TIME, Dataset, Variable, gathered
from headrace.datasets.retrieval import Found, convert, find, labelled, report_absent, require_one_shape
from headrace.datasets.specs import Converter, Declared
from headrace.plan.diagnostics import Code, error
from headrace.plan.spans import Place
from headrace.quality import checks, resampling
from headrace.quality.checks import Array

if TYPE_CHECKING:
    from headrace.frames.services import Services

MOST_GRID_POINTS = 200_000_000
_FLAGS = {
    "QC_BAD: no value could be made": "bad",
    "QC_INDETERMINATE: some inputs were indeterminate": "indeterminate",
    "QC_INTERPOLATE: the inputs used are not those on either side": "indeterminate",
    "QC_EXTRAPOLATE: both inputs lie on one side": "indeterminate",
    "QC_NOT_USING_CLOSEST: the closest input was not good": "indeterminate",
    "QC_SOME_BAD_INPUTS: some inputs were bad": "indeterminate",
    "QC_ZERO_WEIGHT: no input had any weight": "indeterminate",
    "QC_OUTSIDE_RANGE: no input was in range": "bad",
    "QC_ALL_BAD_INPUTS: every input was bad": "bad",
    "QC_BAD_STD: the spread is far too wide": "bad",
    "QC_INDETERMINATE_STD: the spread is too wide": "indeterminate",
    "QC_BAD_GOODFRAC: under 5% of the inputs were good": "bad",
    "QC_INDETERMINATE_GOODFRAC: under 15% of the inputs were good": "indeterminate",
}
_NO_INPUT, _ALL_BAD = 1 | 128, 1 | 256


def selected(
    run: "Services", sources: Mapping[str, Dataset], declared: Sequence[Declared], span: tuple[Any, Any]
) -> Dataset:
    """Each variable from the first input that has it, on the result's coordinates, within `span`."""
    result = Dataset(origin=", ".join(source.origin for source in sources.values()))
    for item in sorted(declared, key=lambda item: not item.is_coordinate):
        offers = ((rule, key) for rule in item.rules for key in sources if re.match(rule.pattern, key))
        found = next(filter(None, (find(item, key, sources[key], [rule]) for rule, key in offers)), None)
        grid = next((rule for rule in item.rules if any(c.kind == "grid" for c in rule.converters)), None)
        if found is not None:
            result.variables[item.name] = labelled(found, {dim: dim for dim in item.dims})
        elif grid is not None:
            found = Found(item, grid, next(iter(sources)), Dataset(), item.name, [None])
            result.variables[item.name] = Variable((item.name,), np.array([]))
        else:
            continue
        convert(run, found._replace(span=span), result)
        if not item.is_coordinate:
            _align(found, result)
    report_absent(run, declared, set(result.variables), sources)
    require_one_shape(result)
    times = result.variables[TIME].values
    return result.take(TIME, np.flatnonzero((times >= span[0]) & (times <= span[1])))


def _align(found: Found, result: Dataset) -> None:
    """Match up by value the coordinates that no converter moved the variable onto."""
    variable = result.variables[found.declared.name]
    for axis, (dim, own) in enumerate(zip(variable.dims, found.axes, strict=False)):
        if own is not None and dim in result.variables and not np.array_equal(own, result.variables[dim].values):
            position = {value: n for n, value in enumerate(_plain(own).tolist())}
            indexes = np.array([position.get(value, -1) for value in _plain(result.variables[dim].values).tolist()])
            variable.data = gathered(variable.values, indexes.astype(int), axis)


def _plain(positions: Array) -> Array:
    return positions.astype("datetime64[ns]").astype(np.int64) if positions.dtype.kind == "M" else positions


def regrid(converter: Converter, found: Found, result: Dataset) -> None:
    name, variable = found.declared.name, result.variables[found.declared.name]
    if converter.kind == "grid":
        _grid(converter, found, result)
        return
    for dim in [dim for dim in converter.options.get("coords") or variable.dims if dim in variable.dims]:
        axis, variable = variable.dims.index(dim), result.variables[name]
        own = found.axes[axis]
        if own is None or dim not in result.variables:
            message = f"`{name}` has no coordinate to move onto `{dim}` by"
            raise error(Code.DATA, message, Place(found.source.origin))
        if converter.options.get("coords") or not np.array_equal(own, result.variables[dim].values):
            result.variables |= _Move(converter, found, variable, dim, result.variables[dim].values).variables()
            found.axes[axis] = result.variables[dim].values


def _setting(converter: Converter, found: Found, key: str, dim: str) -> Any:
    """`alignment`, `range` or `width`, which are given by input and by coordinate."""
    by_input = converter.options.get(key, {})
    return next((values.get(dim) for pattern, values in by_input.items() if re.match(pattern, found.key)), None)


def _length(value: Any, timed: bool) -> float | None:
    if value is None:
        return None
    return resampling.nanoseconds(value) if timed else float(re.sub(r"[A-Za-z ]+$", "", str(value)))


def _edges(converter: Converter, found: Found, dim: str, labels: Array, timed: bool) -> tuple[Array, Array] | None:
    width = _length(_setting(converter, found, "width", dim), timed)
    if width is None:
        return None
    before = width * resampling.ALIGNMENTS[str(_setting(converter, found, "alignment", dim) or "center").lower()]
    starts = labels - (round(before) if timed else before)
    return starts, starts + width


def _grid(converter: Converter, found: Found, result: Dataset) -> None:
    if found.span is None:
        raise error(Code.ARGUMENT, "a time grid needs a pipeline that is run from a start to an end")
    name, step = found.declared.name, resampling.nanoseconds(converter.options["interval"])
    start, end = _plain(np.array(found.span))
    if not step or (end - start) / step > MOST_GRID_POINTS:
        raise error(Code.LIMIT, f"the grid of `{name}` would have more than {MOST_GRID_POINTS:,} times")
    labels = start + step * np.arange(-((start - end) // step))
    result.variables[name] = Variable((name,), labels.astype("datetime64[ns]"))
    if edges := _edges(converter, found, name, labels, timed=True):
        for suffix in ("bound", "bounds"):
            result.variables[f"{name}_{suffix}"] = Variable(
                (name, "bound"), np.stack(edges, 1).astype("datetime64[ns]")
            )


class _Move:
    """One variable's move along one dimension. Inside, that dimension is first and in order."""

    def __init__(self, converter: Converter, found: Found, variable: Variable, dim: str, targets: Array) -> None:
        self.converter, self.found, self.variable, self.dim = converter, found, variable, dim
        self.axis, self.timed = variable.dims.index(dim), targets.dtype.kind == "M"
        own = _plain(np.asarray(found.axes[self.axis]))
        self.order = np.argsort(own, kind="stable")
        self.positions, self.targets = own[self.order], _plain(targets)
        self.values = self._along(checks.with_gaps(variable.values, found.declared.attrs.get("_FillValue")))
        self.reach = _length(_setting(converter, found, "range", dim), self.timed)
        flags = found.source.variables.get(f"qc_{found.raw_name}")
        usable = flags is not None and flags.data.shape == variable.data.shape
        self.bad, self.doubtful = (
            self._along(checks.assessed(flags.values, flags.attrs, kind))
            if flags and usable
            else np.zeros(self.values.shape, bool)
            for kind in ("bad", "indeterminate")
        )
        if converter.options.get("skip_bad") and self.bad.any():
            self.values = np.where(self.bad, np.nan, self.values)
        attrs = variable.attrs | dict(found.declared.attrs)
        names = [
            found.declared.name,
            found.raw_name,
            *(str(attrs.get(key, "")) for key in ("standard_name", "long_name")),
        ]
        units = str(variable.attrs.get("units", attrs.get("units")))
        self.period = next(filter(None, (resampling.period_of(text, units) for text in names)), None)

    def _along(self, values: Array) -> Array:
        return np.moveaxis(values, self.axis, 0)[self.order]

    def variables(self) -> dict[str, Variable]:
        kind, name = self.converter.kind, self.found.declared.name
        if kind == "automatic":
            coarser = len(self.positions) > 1 < len(self.targets) and _spacing(self.targets) > _spacing(self.positions)
            kind = "mean" if coarser else "linear"
        if self.values.dtype.kind not in "fiub":
            kind = "nearest"
        values, flags, metrics = {"mean": self._mean, "linear": self._linear, "nearest": self._nearest}[kind]()
        attrs = checks.flag_attributes(name, dict(self.found.declared.attrs))
        for bit, (meaning, assessment) in enumerate(_FLAGS.items(), 1):
            attrs = checks.with_flag(attrs, bit, meaning, assessment)
        made = {name: (values, self.variable.attrs), f"qc_{name}": (flags.astype(np.int32), attrs)}
        for metric, (array, units) in metrics.items():
            made[f"{name}_{metric}"] = array, {"long_name": f"Metric {metric} for field {name}", "units": units}
        return {
            key: Variable(self.variable.dims, np.moveaxis(a, 0, self.axis), dict(b)) for key, (a, b) in made.items()
        }

    def _nearest(self) -> tuple[Array, Array, dict[str, Any]]:
        indexes = resampling.nearest(self.positions, self.targets, self.reach)
        flags = gathered(self.bad * 1 + self.doubtful * 2, indexes)
        return gathered(self.values, indexes), np.nan_to_num(flags, nan=_NO_INPUT), {}

    def _linear(self) -> tuple[Array, Array, dict[str, Any]]:
        def at_targets(values: Array, period: float | None = None) -> tuple[Array, Array]:
            middles = self.positions if stated is None else stated[0] + (stated[1] - stated[0]) // 2
            return resampling.interpolate(middles, values.astype(np.float64), self.targets, self.reach, period, True)

        stated = self._stated_bounds()
        values, outside = at_targets(self.values, self.period)
        doubtful = np.nan_to_num(at_targets(self.doubtful | self.bad)[0]) != 0
        flags = 2 * doubtful + 8 * outside.reshape(-1, *[1] * (values.ndim - 1))
        return values, np.where(np.isnan(values), _NO_INPUT, flags), {}

    def _stated_bounds(self) -> tuple[Array, Array] | None:
        raw_dim = self.found.source.variables[self.found.raw_name].dims[self.axis]
        bounds = self.found.source.variables.get(f"{raw_dim}_bounds")
        if bounds is None or bounds.data.shape != (len(self.order), 2):
            return None
        starts, ends = _plain(bounds.values)[self.order].T
        return starts, ends

    def _sample_bounds(self) -> tuple[Array, Array]:
        """Each sample stands for the stretch around it. One that follows an outage does not stand for the outage."""
        if len(self.positions) < 2:
            return self.positions, self.positions
        steps = np.diff(self.positions)
        usual = _spacing(self.positions)
        widths = np.concatenate([steps[:1], steps])
        widths = np.where(widths > 1.5 * usual, usual, widths)
        half = (widths // 2).astype(np.int64) if self.timed else widths / 2
        return self.positions - half, self.positions + half

    def _mean(self) -> tuple[Array, Array, dict[str, Any]]:
        edges = _edges(self.converter, self.found, self.dim, self.targets, self.timed)
        if edges is None:
            raise error(Code.ARGUMENT, f"averaging `{self.found.declared.name}` needs a `width` for `{self.dim}`")
        bins = resampling.overlaps(*(self._stated_bounds() or self._sample_bounds()), *edges)
        values = self.values.astype(np.float64, copy=False)
        mean, counting = bins.mean(values, self.period), bins._replace(weights=None)
        bad, doubtful = counting.mean(self.bad * 1.0), counting.mean(self.doubtful * 1.0)
        flags = 2 * (doubtful > 0) + 32 * ((bad > 0) & (bad < 1)) + _ALL_BAD * (bad == 1)
        flags = (flags + 2048 * (1 - bad < 0.05) + 4096 * (1 - bad < 0.15)) | np.isnan(mean)
        good = bins.mean(np.where(np.isnan(values) & ~self.bad, np.nan, 1.0 - self.bad))
        spread = bins.spread(values, mean, self.period), self.variable.attrs.get("units", "1")
        return mean, np.where(np.isnan(bad), _NO_INPUT, flags), {"std": spread, "goodfraction": (good, "1")}


def _spacing(positions: Array) -> Any:
    return np.median(np.diff(positions))
