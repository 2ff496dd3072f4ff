from typing import TYPE_CHECKING

import polars as pl

from headrace.frames import identity
from headrace.frames.builder import Builder
from headrace.frames.descriptions import description
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.frames.values import Record, dtype_of
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.diagnostics import Code, did_you_mean, error, listing, warning
from headrace.steps import step
from headrace.steps._datasets import DatasetStep

if TYPE_CHECKING:
    from headrace.datasets.model import Bundle


@step("to_rows")
class ToRows(DatasetStep):
    """Turn a dataset into rows, one for each combination of its coordinates. What is missing becomes null.

    Parameters:
        variables: The names of the variables to give. The default is all that are known before the run.
    """

    def __init__(self, c: StepChecker, variables: list[str] | None = None) -> None:
        known, self._span, self.chosen = c.inputs[0].fields, c.span, variables is not None
        for name in set(variables or ()) - known.keys():
            if not name.startswith("qc_"):
                hint = did_you_mean(name, known) or "name what a hook adds in its `adds`"
                raise error(Code.UNKNOWN_ATTRIBUTE, f"the dataset is not known to have `{name}`", help=hint)
        self.output = t.Struct({name: known.get(name, t.INTEGER).or_null() for name in variables or known})

    def lower(self, run: Services, bundle: "Bundle") -> Rows:
        from headrace.datasets.rows import frame_of

        assert self.output is not None
        dataset, fields = bundle.dataset, self.output.fields
        if absent := [name for name in fields if name not in dataset.variables]:
            raise error(
                Code.DATA, f"the dataset has no {listing(absent)}", self._span, help="name the `variables` to give"
            )
        if not self.chosen and (extra := [name for name in dataset.variables if name not in fields]):
            hint = "name them in `variables`, and what a hook adds in its `adds`"
            run.context.warn(warning(Code.DATA, f"these rows leave out {listing(extra)}", self._span, help=hint))
        variables = {name: dataset.variables[name] for name in fields}
        dims = dict.fromkeys(dim for v in sorted(variables.values(), key=lambda v: -len(v.dims)) for dim in v.dims)
        frame = frame_of(variables, {dim: dataset.sizes[dim] for dim in dims})
        columns = {name: run.context.new_name() for name in fields}
        for name, type in fields.items():
            column, wanted = frame[name], dtype_of(type)
            if column.dtype.is_float() and wanted.is_integer() and (column != column.floor()).any():
                hint = f"declare its new type in the hook: `adds: {{{name}: 'floating'}}`"
                raise error(Code.DATA, f"`{name}` was Integer, and now has fractions", self._span, help=hint)
            kept = {key: value for key, value in variables[name].attrs.items() if key != "_FillValue"}
            description(run.context, pl.col(columns[name])).update(kept)
        b = Builder(run.context)
        if run.identified:
            b.identity = b.name(b.mixed(identity.salt(run.step), pl.int_range(pl.len())))
        typed = pl.DataFrame([frame[name].cast(dtype_of(type)).alias(columns[name]) for name, type in fields.items()])
        return b.finish(typed.lazy(), Record({name: pl.col(column) for name, column in columns.items()}), self.output)
