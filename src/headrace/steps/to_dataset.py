from typing import TYPE_CHECKING, Any

from headrace.formats.arrays import index_of, require_flat
from headrace.frames.descriptions import description
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.frames.values import pack
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Lazy
from headrace.plan.declarations import Kind, Step
from headrace.steps import step
from headrace.steps._columns import named_columns

if TYPE_CHECKING:
    from headrace.datasets.model import Bundle


@step("to_dataset")
class ToDataset(Step):
    """Turn the rows into one dataset, for `hook`, `check_dataset` and `store`.

    Parameters:
        index: The attributes that become its coordinates. With several, the rows are laid on their grid. The default
            is `time`, if there is one.
        attributes: The dataset's own attributes, as a struct.

    Examples:
        input(value: [1, 2], name: 'n') -> unnest(n) -> select({n, n * 1.5 as x}) -> to_dataset(n) -> to_rows()
        => n,x | 1,1.5 | 2,3.0
    """

    kind = Kind.WHOLE_INPUT
    waits_for = ("in",)

    def __init__(self, c: StepChecker, index: Lazy | None = None, attributes: dict[str, Any] | None = None) -> None:
        fields = c.inputs[0].fields
        require_flat(fields)
        self.index, self.attributes = (
            index_of(fields, list(named_columns(c, index)) if index else None),
            attributes or {},
        )
        self.output = t.DatasetOf(fields)

    def lower(self, run: Services, rows: Rows) -> "Bundle":
        from headrace.datasets.model import Bundle
        from headrace.datasets.rows import dataset_from

        columns = {name: pack(value) for name, value in rows.row.fields.items()}
        described = {name: description(run.context, column) for name, column in columns.items()}
        bundle = Bundle()
        frame = rows.frame.select([column.alias(name) for name, column in columns.items()]).collect()
        bundle.dataset = dataset_from(frame, self.index, described)
        bundle.dataset.attrs |= self.attributes
        return bundle
