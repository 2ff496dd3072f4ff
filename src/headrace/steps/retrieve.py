from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from headrace.datasets.specs import Declared, Ready
from headrace.formats.arrays import type_of_dtype
from headrace.frames.services import Services
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.diagnostics import Code, HeadraceError, error
from headrace.steps import step
from headrace.steps._datasets import DatasetStep, shaped

if TYPE_CHECKING:
    from headrace.datasets.model import Bundle


@step("retrieve")
class Retrieve(DatasetStep):
    """Make one dataset of the raw ones: rename, convert, merge, cast, and add what is declared.

    After `fetch_datasets`, each variable comes from the first input that has it, and nothing is merged.

    Parameters:
        variables: A list of `{name, dims, dtype, attrs, data, required, rules}`. A rule is
            `{names, pattern, converters}`, and a converter is `{kind, options}`.
        attributes: The dataset's attributes. `{now}` in `history` stands for the time of the run.
        inputs-attribute: An attribute in which to list the inputs.
        by-position: Name each variable's dimensions in the declared order, whatever the input calls them.
        cast: Give the variables their `dtype`.
        merge: `{join: 'inner'}` keeps only the times that all inputs have; `{compat: 'override'}` lets the first win.
        keep-inputs: Keep the raw datasets for a later hook.
    """

    def __init__(
        self,
        c: StepChecker,
        variables: object,
        attributes: dict[str, Any] | None = None,
        inputs_attribute: str | None = None,
        by_position: bool = False,
        cast: bool = True,
        merge: dict[str, Any] | None = None,
        keep_inputs: bool = False,
    ) -> None:
        self.variables = Ready(shaped(Sequence[Declared], variables))
        self.attributes, self.inputs_attribute = attributes or {}, inputs_attribute
        self.by_position, self.cast, self.merge, self.keep_inputs = by_position, cast, merge or {}, keep_inputs
        for declared in self.variables.value:
            _check_units(c, declared)
        try:
            self.output = t.DatasetOf({item.name: type_of_dtype(item.dtype) for item in self.variables.value})
        except TypeError as refusal:
            raise error(Code.TYPE, str(refusal)) from None

    def lower(self, run: Services, bundle: "Bundle") -> "Bundle":
        from datetime import datetime

        from headrace.datasets.casting import conformed
        from headrace.datasets.retrieval import retrieved

        attrs, sources = dict(self.attributes), bundle.source_datasets()
        if not sources:
            raise error(Code.INPUT, "there is no file to read", help="name the raw files after the pipeline")
        if "history" in attrs:
            attrs["history"] = str(attrs["history"]).replace("{now}", f"{datetime.now():%Y-%m-%d %H:%M:%S}")
        if self.inputs_attribute:
            attrs[self.inputs_attribute] = (
                list(sources) if len(sources) > 1 or self.by_position else next(iter(sources))
            )
        if bundle.span:
            from headrace.datasets.regridding import selected

            dataset = selected(run, sources, self.variables.value, bundle.span)
        else:
            dataset = retrieved(run, sources, self.variables.value, self.by_position, self.merge)
        if not self.keep_inputs:
            bundle.sources = {}
        del sources
        bundle.dataset = conformed(dataset, self.variables.value, attrs, self.cast)
        return bundle


def _check_units(c: StepChecker, declared: Declared) -> None:
    from headrace.quality.units import conversion

    for rule in declared.rules:
        for converter in rule.converters:
            pair = [str(converter.options.get("source") or ""), str(declared.attrs.get("units") or "")]
            skipped = converter.options.get("bare_numbers") and "1" in pair
            if converter.kind == "units" and all(pair) and not skipped and " since " not in "".join(pair):
                try:
                    conversion(*pair)
                except HeadraceError as mistake:
                    c.report(HeadraceError(item._replace(place=rule.place) for item in mistake.diagnostics))
