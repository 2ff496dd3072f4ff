from typing import TYPE_CHECKING

from headrace.datasets.specs import Layout
from headrace.frames.services import Services
from headrace.plan.check import StepChecker
from headrace.steps import step
from headrace.steps._datasets import DatasetStep, shaped

if TYPE_CHECKING:
    from headrace.datasets.model import Bundle


@step("store")
class Store(DatasetStep):
    """Write a dataset under a name made of its attributes and its earliest time, and pass it on.

    Parameters:
        layout: `{folder, file, fields, outputs}`. The first two are templates such as `{datastream}.{date}.{time}.nc`,
            and an output is `{format, extension, options, split}`.
        types: NumPy types by variable, to store them in where that loses nothing.
        replace: Replace a stored file even if it has more rows.
    """

    def __init__(
        self,
        c: StepChecker,
        layout: object = Layout(),
        types: dict[str, str] | None = None,
        replace: bool = False,
    ) -> None:
        self.layout: Layout = shaped(Layout, layout)
        self.types, self.replace = types or {}, replace
        self.output = c.inputs[0]

    def describe(self) -> list[str]:
        return [f"writes {self.layout.folder}/{self.layout.file} as {out.format}" for out in self.layout.outputs]

    def lower(self, run: Services, bundle: "Bundle") -> "Bundle":
        from headrace.datasets.casting import narrowed
        from headrace.datasets.storing import store
        from headrace.formats._shelves import shelf_of

        bundle.dataset = narrowed(bundle.dataset, self.types)
        store(shelf_of(run, self.layout), bundle.dataset, self.layout, self.replace)
        return bundle
