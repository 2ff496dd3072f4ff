"""Joining datasets on their coordinates."""

from collections.abc import Sequence

import numpy as np

from headrace.datasets.model import Dataset, Variable, gap_of, shown_value
from headrace.plan.diagnostics import Code, error, listing
from headrace.plan.spans import Place
from headrace.quality.checks import Array, missing


def merged(datasets: Sequence[Dataset], later_wins: bool = False, join: str = "outer") -> Dataset:
    """The sorted union of the coordinates, with gaps where no input has a value. One input stays as it is.

    Values that disagree are an error unless `later_wins`. With the `inner` join, only what all share is kept.
    """
    if len(datasets) == 1:
        return datasets[0]
    names = list(dict.fromkeys(name for dataset in datasets for name in dataset.variables))
    origins = list(dict.fromkeys(dataset.origin for dataset in datasets))
    result = Dataset(attrs=dict(datasets[0].attrs), origin=origins[0])
    if len(origins) > 1:
        result.origin = f"the merger of {listing(origins, 3)}".replace("`", "")
    holders = {name: [dataset for dataset in datasets if name in dataset.variables] for name in names}
    axes = {name: _axis(name, held) for name, held in holders.items() if held[0].variables[name].dims == (name,)}
    positions = {
        (dim, id(dataset)): np.searchsorted(values, dataset.variables[dim].values)
        for dim, (values, changed) in axes.items()
        if changed
        for dataset in holders[dim]
    }
    for name, held in holders.items():
        first = held[0].variables[name]
        if name in axes:
            result.variables[name] = first.holding(axes[name][0])
            continue
        shape = [len(axes[dim][0]) if dim in axes else n for dim, n in zip(first.dims, first.data.shape, strict=True)]
        parts = [(d, [positions.get((dim, id(d))) for dim in first.dims]) for d in held]
        result.variables[name] = _combined(name, shape, parts, later_wins)
    result.labels = set().union(*(dataset.labels for dataset in datasets))
    for dim in axes if join == "inner" else ():
        shared = [np.isin(result.variables[dim].values, dataset.variables[dim].values) for dataset in holders[dim]]
        result = result.take(dim, np.flatnonzero(np.logical_and.reduce(shared)))
    return result


def _axis(dim: str, datasets: Sequence[Dataset]) -> tuple[Array, bool]:
    """A coordinate's merged values, and whether any input must be moved to fit them."""
    each = [dataset.variables[dim].values for dataset in datasets]
    if all(np.array_equal(values, each[0]) for values in each[1:]):
        return each[0], False
    for dataset, values in zip(datasets, each, strict=True):
        if (absent := missing(values)).any():
            at = dataset.place(dataset.variables[dim], int(absent.argmax()))
            raise error(Code.DATA, f"`{dim}` is missing, so this row cannot be merged with the other inputs", at)
        order = np.argsort(values, kind="stable")
        for n in np.flatnonzero(values[order][1:] == values[order][:-1])[:1]:
            rows = f"rows {dataset.row(dim, order[n]):,} and {dataset.row(dim, order[n + 1]):,}"
            message = f"{rows} both have the `{dim}` {shown_value(values[order[n]])}, so the inputs cannot be merged"
            raise error(Code.DATA, message, Place(dataset.origin))
    return np.unique(np.concatenate(each)), True


def _combined(
    name: str, shape: list[int], parts: Sequence[tuple[Dataset, list[Array | None]]], later_wins: bool
) -> Variable:
    first = parts[0][0].variables[name]
    if len(parts) == 1 and all(axis is None for axis in parts[0][1]):
        return first
    arrays = [dataset.variables[name].values for dataset, _ in parts]
    textual = any(values.dtype.kind in "OUS" for values in arrays)
    own = np.dtype(object) if textual else np.result_type(*{values.dtype for values in arrays})
    result, giver = np.zeros(shape, own), np.full(shape, -1, np.int32)
    covered = np.zeros(shape, bool)
    for number, ((dataset, axes), values) in enumerate(zip(parts, arrays, strict=True)):
        variable = dataset.variables[name]
        fits = all(axis is not None or n == size for axis, n, size in zip(axes, values.shape, shape, strict=False))
        if variable.dims != first.dims or not fits:
            message = f"`{name}` has another shape here than in {parts[0][0].origin}"
            raise error(Code.DATA, message, Place(dataset.origin))
        cells = np.ix_(*[np.arange(size) if axis is None else axis for axis, size in zip(axes, shape, strict=True)])
        known, taken = ~missing(values, variable.fill), giver[cells] >= 0
        if not later_wins and (clash := known & taken & (result[cells] != values)).any():
            index = int(clash.argmax())
            other, theirs = parts[np.ravel(giver[cells])[index]][0].origin, np.ravel(result[cells])[index]
            message = f"`{name}` is {shown_value(values.flat[index])} here, but {shown_value(theirs)} in {other}"
            hint = "inputs that overlap must agree; run them one at a time, or leave one out"
            raise error(Code.DATA, message, dataset.place(variable, index), help=hint)
        result[cells] = np.where(known | ~taken, values, result[cells])
        giver[cells] = np.where(known, number, giver[cells])
        covered[cells] = True
    if not covered.all():
        dtype, gap = gap_of(result)
        result = result.astype(dtype, copy=False)
        result[~covered] = gap
    return first.holding(result)
