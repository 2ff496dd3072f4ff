"""Variables, datasets, and what a dataset stream carries."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace.extras import require
from headrace.plan.spans import Place
from headrace.quality.checks import Array

TIME = "time"


@dataclass(slots=True)
class Variable:
    """An array with named dimensions. Nothing of ours changes `data` in place, so variables may share it."""

    dims: tuple[str, ...]
    data: Any  # a NumPy array; or a Polars Series of text, which costs no Python object a value
    attrs: dict[str, Any] = field(default_factory=dict)
    encoding: dict[str, Any] = field(default_factory=dict)

    @property
    def values(self) -> Array:
        if not isinstance(self.data, np.ndarray):
            text = self.data
            self.data = np.where(text.is_null().to_numpy(), np.nan, text.to_numpy())
        return self.data

    @property
    def kind(self) -> str:
        return self.data.dtype.kind if isinstance(self.data, np.ndarray) else "O"

    @property
    def fill(self) -> Any:
        return self.attrs.get("_FillValue", self.encoding.get("_FillValue"))

    def holding(self, data: Any, dims: tuple[str, ...] | None = None) -> "Variable":
        data = np.asarray(data) if isinstance(data, np.generic) else data
        return Variable(self.dims if dims is None else dims, data, dict(self.attrs), dict(self.encoding))

    @classmethod
    def of(cls, variable: Any) -> "Variable":
        """From an xarray Variable or DataArray."""
        return cls(tuple(variable.dims), np.asarray(variable.values), dict(variable.attrs), dict(variable.encoding))

    def to_xarray(self) -> Any:
        values = self.values if self.values.flags.writeable else self.values.copy()
        attrs = {
            key: value.copy() if isinstance(value, list | np.ndarray) else value for key, value in self.attrs.items()
        }
        return require("xarray", "ingest").Variable(self.dims, values, attrs, dict(self.encoding))


@dataclass(slots=True)
class Dataset:
    variables: dict[str, Variable] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)  # coordinates that are not their own dimension
    encoding: dict[str, Any] = field(default_factory=dict)
    origin: str = "the dataset"  # as messages name it
    rows: dict[str, Array] = field(default_factory=dict)  # by dimension, the positions in `origin`, once they moved

    def is_coordinate(self, name: str) -> bool:
        return name in self.labels or self.variables[name].dims == (name,)

    @property
    def sizes(self) -> dict[str, int]:
        return {dim: size for v in self.variables.values() for dim, size in zip(v.dims, v.data.shape, strict=True)}

    @property
    def length(self) -> int:
        """The number of times, or else the size of the first dimension."""
        if TIME in self.variables and self.variables[TIME].dims == (TIME,):
            return len(self.variables[TIME].data)
        sizes = self.sizes
        return sizes.get(TIME, next(iter(sizes.values()), 1))

    def with_variables(self, variables: dict[str, Variable]) -> "Dataset":
        return Dataset(
            variables, dict(self.attrs), self.labels & variables.keys(), self.encoding, self.origin, self.rows
        )

    def take(self, dim: str, indexes: Array) -> "Dataset":
        taken = self.with_variables(
            {
                name: v.holding(v.values.take(indexes, v.dims.index(dim))) if dim in v.dims else v
                for name, v in self.variables.items()
            }
        )
        taken.rows = self.rows | {dim: self.rows[dim][indexes] if dim in self.rows else indexes}
        return taken

    def row(self, dim: str, index: int) -> int:
        """The number, from 1, that a position had in the input."""
        return int(self.rows[dim][index] if dim in self.rows else index) + 1

    def place(self, variable: Variable, flat_index: int) -> Place:
        if not variable.dims:
            return Place(self.origin)
        index = np.unravel_index(flat_index, variable.data.shape)
        axis = variable.dims.index(TIME) if TIME in variable.dims else 0
        return Place(self.origin, label=f"row {self.row(variable.dims[axis], int(index[axis])):,}")

    @classmethod
    def of(cls, dataset: Any, origin: str = "the dataset") -> "Dataset":
        """From an xarray Dataset."""
        variables = {str(name): Variable.of(variable) for name, variable in dataset.variables.items()}
        labels = {str(name) for name in dataset.coords if name not in dataset.dims}
        return cls(variables, dict(dataset.attrs), labels, dict(dataset.encoding), origin)

    def to_xarray(self) -> Any:
        dataset = require("xarray", "ingest").Dataset(
            {name: variable.to_xarray() for name, variable in self.variables.items()}, attrs=dict(self.attrs)
        )
        dataset.encoding = dict(self.encoding)
        return dataset.set_coords(self.labels) if self.labels else dataset


@dataclass(slots=True)
class Bundle:
    """What flows between dataset steps: the inputs by name, and then the dataset that is made of them."""

    sources: dict[str, Any] = field(default_factory=dict)  # each a Dataset, ours or xarray's
    span: tuple[np.datetime64, np.datetime64] | None = None  # the times that were asked for
    _ours: Dataset = field(default_factory=Dataset)
    _theirs: Any = None  # the dataset as users' code last left it

    @property
    def dataset(self) -> Dataset:
        if self._theirs is not None:
            before, self._ours, self._theirs = self._ours, Dataset.of(self._theirs, self._ours.origin), None
            moved = [dim for dim in before.sizes if not _same(before.variables.get(dim), self._ours.variables.get(dim))]
            self._ours.rows = {dim: rows for dim, rows in before.rows.items() if dim not in moved}
        return self._ours

    @dataset.setter
    def dataset(self, dataset: Dataset) -> None:
        self._ours, self._theirs = dataset, None

    @property
    def xarray(self) -> Any:
        """The dataset for users' code, which may change it in place."""
        if self._theirs is None:
            self._theirs = self._ours.to_xarray()
        return self._theirs

    @xarray.setter
    def xarray(self, dataset: Any) -> None:
        self._theirs = dataset

    @property
    def origin(self) -> str:
        """What is being worked on, as messages name it."""
        known = self._ours.variables or not self.sources
        return self._ours.origin if known else ", ".join(getattr(s, "origin", key) for key, s in self.sources.items())

    def source_datasets(self) -> dict[str, Dataset]:
        return {key: s if isinstance(s, Dataset) else Dataset.of(s, key) for key, s in self.sources.items()}

    def source_xarrays(self) -> dict[str, Any]:
        self.sources = {key: s.to_xarray() if isinstance(s, Dataset) else s for key, s in self.sources.items()}
        return self.sources

    def forked(self) -> "Bundle":
        return copy.deepcopy(self)


def _same(a: Variable | None, b: Variable | None) -> bool:
    return a is not None and b is not None and a.kind == b.kind and np.array_equal(a.values, b.values)


def shown_value(value: Any) -> str:
    if isinstance(value, np.datetime64):
        whole = np.isnat(value) or value == value.astype("datetime64[s]")
        return str(value.astype("datetime64[s]") if whole else value).replace("T", " ").replace("Na ", "no time")
    return f"`{value}`" if isinstance(value, str) else str(value)


def gap_of(values: Array) -> tuple[Any, Any]:
    """A dtype that holds these values and gaps, and its gap."""
    kind = values.dtype.kind
    if kind in "mM":
        return values.dtype, values.dtype.type("NaT")
    return (values.dtype if kind == "f" else np.float64 if kind in "iub" else object), np.nan


def gathered(values: Array, indexes: Array, axis: int = 0) -> Array:
    """The values at these positions along an axis, with a gap for each -1."""
    if (indexes >= 0).all():
        return values.take(indexes, axis)
    dtype, gap = gap_of(values)
    along = np.moveaxis(values, axis, 0)
    result = np.full((len(indexes), *along.shape[1:]), gap, dtype)
    result[indexes >= 0] = along[indexes[indexes >= 0]]
    return np.moveaxis(result, 0, axis)


def add_note(attrs: dict[str, Any], note: str) -> None:
    """Say in a variable's attributes what was corrected."""
    earlier = attrs.get("corrections_applied", [])
    attrs["corrections_applied"] = [*([earlier] if isinstance(earlier, str) else earlier), note]


def text_attributes(attrs: Mapping[str, Any]) -> dict[str, str]:
    return {name: value for name, value in attrs.items() if isinstance(value, str)}
