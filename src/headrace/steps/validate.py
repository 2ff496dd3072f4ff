from typing import Any

import msgspec
import polars as pl

from headrace.frames import documents as d
from headrace.frames.builder import Builder
from headrace.frames.json import Style, as_json, sorted_columns
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.frames.values import Record
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.declarations import Step
from headrace.plan.diagnostics import Code, error, plural, warning
from headrace.plan.printer import shorten
from headrace.schemas.pruning import Pruner
from headrace.steps import step
from headrace.steps._documents import refusing, rejected_type, schema_at


@step("validate")
class Validate(Step):
    """Keep the rows that a JSON Schema accepts. The others are counted, and go to `NAME.rejected` as `{row, reason}`.

    Parameters:
        schema: A JSON or YAML file, or a folder of them. References are followed between files, and never fetched.
        class: The `title`, `$id` or `id` of the schema to use, where there are several.
        prune: `true` first drops the keys that the schema does not declare, at every depth, and gives open rows with
            sorted keys. `'strict'` counts only `properties` as declaring, and also drops a value that should be an
            object or a list of objects but is not. `'top'` drops only top-level keys.
        check: `'all'`, or `'required'` to check only that the top-level `required` keys are there.
        formats: Enforce `format`, which JSON Schema otherwise takes as a note.
    """

    def __init__(
        self,
        c: StepChecker,
        schema: str,
        class_: str | None = None,
        prune: object = False,
        check: str = "all",
        formats: bool = False,
    ) -> None:
        if prune not in (True, False, "strict", "top"):
            raise error(Code.ARGUMENT, f"`prune` is true, false, 'strict' or 'top', not {prune!r}")
        if check not in ("all", "required"):
            raise error(Code.ARGUMENT, f"`check` is 'all' or 'required', not '{check}'")
        found = schema_at(c, schema, class_)
        self.schema, self.prune, self.check, self.formats = found.root, prune, check, formats
        demanded = {"required": found.followed(found.root).get("required", [])}
        self._demanded = found if check == "all" else found._replace(root=demanded)
        self._validator = self._demanded.validator(formats)
        self._pruner = Pruner(found, prune is not True, prune == "top") if prune else None
        self._title, self._span = found.title, c.span
        self.output = t.OPEN_ROW if prune else c.inputs[0]
        self.side_outputs = {"rejected": rejected_type(c.inputs[0])}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_validator": None}  # which cannot be pickled

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _validator=state["_demanded"].validator(state["formats"]))

    def describe(self) -> list[str]:
        return [f"validates against {self._title}"]

    def lower(self, run: Services, rows: Rows) -> dict[str | None, Rows]:
        assert self.output is not None
        b = Builder(run.context, rows.origins, rows.identity)
        document = as_json(b, rows.row, rows.type, Style(repeats=self._pruner is not None))
        first: list[str] = []

        def judged(documents: pl.Series) -> pl.Series:
            outcome = self._judge(documents)
            first.extend(() if first else outcome["reason"].drop_nulls().head(1))
            return outcome.to_struct()

        both = b.apply(judged, [document], pl.Struct({"document": pl.String, "reason": pl.String}), once=True)
        pruned, reason = (b.column(both.struct.field(name)) for name in ("document", "reason"))
        sorted_columns(run.context).add(pruned.meta.output_name())
        accepted, rejected = refusing(run, b, rows, reason)

        def report() -> None:
            if count := rejected.tally.rows:
                message = f"{plural(count, 'row')} of {rows.tally.rows:,} did not fit `{self._title}`"
                run.context.warn(warning(Code.DATA, message, self._span, causes=[f"for instance, {first[0]}"]))

        run.context.pool(run.step, first)
        run.after_phase(report)
        row = Record({t.REST: pruned}) if self._pruner else rows.row
        after = Builder(run.context, rows.origins, rows.identity)
        return {None: after.finish(accepted, row, self.output), "rejected": rejected}

    def _judge(self, documents: pl.Series) -> pl.DataFrame:
        parts: list[bytes] = []
        reasons: dict[int, str] = {}
        for start, texts in d.chunks(documents):
            if self._pruner:
                try:
                    parts.append(self._pruner.lines(texts))
                except msgspec.DecodeError:
                    d.parse_all(msgspec.json.decode, texts, start)
                    raise
                texts = parts[-1].splitlines()
            verdicts = list(map(self._validator.is_valid, texts))
            if not all(verdicts):
                reasons |= {start + n: self._reason(texts[n]) for n, valid in enumerate(verdicts) if not valid}
        blank = pl.Series(dtype=pl.String).extend_constant(None, len(documents))
        pruned = d.lines_of(b"".join(parts)) if self._pruner else blank.clone()
        reason = blank.scatter(list(reasons), list(reasons.values())) if reasons else blank
        return pl.DataFrame({"document": pruned, "reason": reason})

    def _reason(self, text: bytes) -> str:
        fault: Any = next(iter(self._validator.iter_errors(text)))
        where = ".".join(map(str, fault.instance_path))
        return shorten(f"{where}: {fault.message}" if where else fault.message)
