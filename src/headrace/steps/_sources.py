"""An input's table, and what its bookmark does to each row."""

import os
from typing import Any, NamedTuple

import polars as pl

from headrace.formats import option_value
from headrace.formats.locations import open_table
from headrace.formats.tables import Table, memory_table
from headrace.frames.builder import Builder
from headrace.frames.rows import Rows, forked
from headrace.frames.services import Services
from headrace.frames.values import Record
from headrace.functions.casts import cast_to
from headrace.plan import syntax as s
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Scope, sound
from headrace.plan.diagnostics import Code, did_you_mean, error, warning
from headrace.plan.environment import Bookmark


class Source(NamedTuple):
    """`result` makes a row from the table's `row`; `condition` then reads that result as `mapped`."""

    table: Table
    row: x.Var
    result: x.Typed
    result_row: x.Var
    condition: x.Typed | None
    skip_invalid: bool

    def mapped(self, run: Services, rows: Rows) -> dict[str | None, Rows]:
        """The bookmark's rows and, with `skip-invalid`, those that it rejects."""
        outputs: dict[str | None, Rows] = {}
        b = Builder.over(rows, self.row, run.context)
        b.faults = [] if self.skip_invalid else None
        result = b.keep(b.lower(self.result))
        frame = rows.frame
        if b.faults is not None:
            reason = b.column(pl.coalesce([*b.faults, pl.lit(None, pl.String)]), full=True)
            frame = forked(b.applied(frame))
            b = Builder.over(rows, self.row, run.context)
            refused = run.counted(frame.filter(reason.is_not_null()), run.skipped("invalid", rejected=True))
            rejected = t.Struct({"row": rows.type, "reason": t.TEXT})
            outputs["rejected"] = b.finish(refused, Record({"row": rows.row, "reason": reason}), rejected)
            b.keep_rows(reason.is_null())
        if self.condition is not None:
            b.variables[self.result_row] = result
            b.keep_rows(b.expr(self.condition))
        mapped = b.finish(frame, result, x.row_type(self.result))
        return {None: mapped if outputs or self.condition else mapped._replace(tally=rows.tally), **outputs}


def open_source(c: StepChecker, location: str, overrides: dict[str, Any]) -> Source:
    settings = c.env.settings
    bookmark = c.env.library.bookmark(location)
    if bookmark is None or location in settings.inputs:
        bookmark = Bookmark(location, location, settings.base, c.span, {}, {})
    options = bookmark.options | {key.replace("_", "-"): value for key, value in overrides.items()}
    if "location" in options:
        bookmark = bookmark._replace(location=str(options.pop("location")), base=settings.base)
    detect = option_value("type-detection", options.pop("type-detection", settings.detect_types), bool)
    skip_invalid = option_value("skip-invalid", options.pop("skip-invalid", False), bool)
    table = _open(c, bookmark, options)
    for doubt in table.warnings:
        c.env.report(doubt)
    row = x.Var("*", table.type)
    result = c.scoped(lambda: _mapping(c, bookmark, table, row, detect))
    result_row = x.Var("*", result.type)
    condition = bookmark.filter and c.condition(c.parameters.expand(bookmark.filter), Scope(result_row))
    return Source(table, row, result, result_row, condition, skip_invalid)


def _open(c: StepChecker, bookmark: Bookmark, options: dict[str, Any]) -> Table:
    inputs, location = c.env.settings.inputs, bookmark.location
    if location in inputs:
        try:
            return memory_table(location, inputs[location])
        except (TypeError, ValueError, pl.exceptions.PolarsError) as refusal:
            raise error(Code.INPUT, f"the input `{location}` is not a table", causes=[str(refusal)]) from None
    if not set(location) & set(".*?/\\") and location != "-" and not os.path.exists(bookmark.base / location):
        hint = did_you_mean(location, [*c.env.library.bookmark_names(), *inputs])
        raise error(Code.INPUT, f"there is no bookmark or file `{location}`", bookmark.span, help=hint)

    def ignored(key: str) -> bool:
        if key in bookmark.options:
            c.env.report(
                warning(Code.PROJECT, f"the key `{key}` means nothing to this format, and is ignored", bookmark.span)
            )
        return key in bookmark.options

    return open_table(location, bookmark.base, options, ignored)


def _mapping(c: StepChecker, bookmark: Bookmark, table: Table, row: x.Var, detect: bool) -> x.Typed:
    def attribute(expr: s.Expr) -> x.Typed:
        return c.over_rows(c.parameters.expand(expr), Scope(row))

    fields = c.fields(row) | {name: attribute(expr) for name, expr in bookmark.attributes.items()}
    if bookmark.type is not None:
        return cast_to(c, sound(x.Pack(fields)), bookmark.type)
    if detect and table.untyped:
        from headrace.formats.detection import numeric_columns

        for name, has_gaps in numeric_columns(table, table.type.fields.keys() - bookmark.attributes.keys()).items():
            number = c.call("float", fields[name])
            fields[name] = number if has_gaps else x.assume_present(number)
    return x.Pack(fields)
