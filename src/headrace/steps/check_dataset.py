from collections.abc import Sequence
from typing import TYPE_CHECKING

from headrace.datasets.specs import Action, Check, Ready
from headrace.frames.services import Services
from headrace.plan.check import StepChecker
from headrace.plan.diagnostics import Code, error, listing
from headrace.steps import step
from headrace.steps._datasets import DatasetStep, shaped

if TYPE_CHECKING:
    from headrace.datasets.model import Bundle

_CHECKS = ("missing", "compare", "jump", "outlier", "order")
_ACTIONS = ("flag", "remove", "drop", "sort", "fail")


@step("check_dataset")
class CheckDataset(DatasetStep):
    """Run a quality check on a dataset's variables, of any rank. `quality` does the same for rows.

    Parameters:
        variables: Their names. `*coordinates` and `*measured` stand for all of a kind.
        check: `{kind, comparison, limit, attribute, dim, rising}`. The kinds are `missing`, `compare`, `jump`,
            `outlier` and `order`.
        actions: A list of `{kind, meaning, assessment, bit}`. The kinds are `flag`, `remove`, `drop`, `sort`
            and `fail`.
        title: The check's name in messages; the step's by default.
        exclude: Variables to leave out.
        always: Act even on variables that the check does not apply to, so that all have the same flags.
    """

    def __init__(
        self,
        c: StepChecker,
        variables: list[str],
        check: object,
        actions: object,
        title: str | None = None,
        exclude: list[str] | None = None,
        always: bool = False,
    ) -> None:
        self.variables, self.title, self.exclude, self.always = variables, title or c.local_name, exclude or [], always
        self.check, self.actions = Ready(shaped(Check, check)), Ready(shaped(Sequence[Action], actions))
        for spec, kinds in [(self.check.value, _CHECKS), *((action, _ACTIONS) for action in self.actions.value)]:
            if not spec.plugin and spec.kind not in kinds:
                raise error(Code.ARGUMENT, f"`{spec.kind}` is none of {listing(kinds)}")
        self.output = c.inputs[0]

    def lower(self, run: Services, bundle: "Bundle") -> "Bundle":
        from headrace.datasets.screening import chosen, screen

        for name in chosen(bundle.dataset, self.variables, self.exclude, self.title):
            run.context.stop_if_failed()
            screen(run, bundle, name, self.title, self.check.value, self.actions.value, self.always)
        return bundle
