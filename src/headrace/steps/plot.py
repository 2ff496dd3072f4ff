import posixpath
from pathlib import Path

import polars as pl

from headrace.extras import require
from headrace.formats.split import name_problem
from headrace.frames.builder import Builder
from headrace.frames.figures import KINDS, MOST_BARS, MOST_SERIES, Chart, drawn
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Lazy, sound
from headrace.plan.declarations import Kind, Step
from headrace.plan.diagnostics import Code, did_you_mean, error, listing, plural, warning
from headrace.plan.printer import show
from headrace.plan.spatial import Geometry
from headrace.plan.typed import Typed
from headrace.steps import step


@step("plot")
class Plot(Step):
    """Draw the rows as a chart, in a PNG or SVG file. It needs the `plot` extra.

    Parameters:
        kind: `'bar'`, `'line'`, `'scatter'`, `'histogram'` or `'map'`.
        x: What goes across: a bar's label, a number or time, or a map's geometry.
        y: A number: the height, or a map's colour. Bars with the same label add up, and with no `y` count their rows.
        series: Rows with the same value share a colour and an entry in the legend.
        name: The file's name; the step's name by default. It is PNG unless it ends in `.svg`.
        title: The text above the chart.
        x-label: The text below it; the `x` expression by default.
        y-label: The text beside it; the `y` expression by default.
        bins: A histogram's number of bars.
        log: The axes that are logarithmic: `'x'`, `'y'` or `'xy'`.
    """

    kind = Kind.WHOLE_INPUT

    def __init__(
        self,
        c: StepChecker,
        kind: str,
        x: Lazy,
        y: Lazy | None = None,
        series: Lazy | None = None,
        name: str | None = None,
        title: str = "",
        x_label: str | None = None,
        y_label: str | None = None,
        bins: int = 30,
        log: str = "",
    ) -> None:
        if kind not in KINDS:
            raise error(
                Code.ARGUMENT,
                f"there is no kind of plot `{kind}`",
                help=did_you_mean(kind, KINDS) or f"the kinds are {listing(KINDS)}",
            )
        if y is None and kind in ("line", "scatter"):
            raise error(Code.ARGUMENT, f"a {kind} plot needs `y`")
        if unused := {"histogram": y, "map": series}.get(kind):
            raise error(Code.ARGUMENT, f"a {kind} has no use for this", unused.span)
        if log not in ("", "x", "y", "xy") or not 1 <= bins <= 10_000:
            raise error(Code.ARGUMENT, "`log` must be 'x', 'y' or 'xy', and `bins` from 1 to 10,000")
        self.file = posixpath.normpath((name or c.local_name).replace("\\", "/"))
        self.file += "" if self.file.lower().endswith((".png", ".svg")) else ".png"
        if problem := name_problem(self.file):
            raise error(Code.OUTPUT, f"`{self.file}` {problem}", help="choose the folder with `--output`")
        c.claim(self.file.casefold(), f"`{self.file}`")
        self.row, self._span = c.row, c.span
        self.values = {"x": sound(c.over_rows(x, then=lambda value: _across(c, kind, value, x)))}
        if y is not None:
            self.values["y"] = c.over_rows(y, then=lambda value: c.fit(value, t.FLOATING, "`y`", y.span))
        if series is not None:
            self.values["series"] = c.over_rows(series, then=lambda value: c.call("str", value))
        labels = [show(axis.syntax).strip('"') if axis else "rows" for axis in (x, y)]
        place = self.values["x"].type.base
        self.chart = Chart(
            kind, {}, title, labels[0] if x_label is None else x_label, labels[1] if y_label is None else y_label,
            bins, "x" in log, "y" in log, place.crs if isinstance(place, Geometry) else None,
        )  # fmt: skip
        require("matplotlib", "plot")

    def describe(self) -> list[str]:
        return [f"writes {self.file}"]

    def lower(self, run: Services, rows: Rows) -> None:
        b, run = Builder.over(rows, self.row, run.context), run.pinned()
        columns = {name: b.column(b.expr(value), full=True) for name, value in self.values.items()}
        frame = b.applied(rows.frame).select(**columns)
        frame = frame.with_columns(series=pl.col("series").fill_null("null") if "series" in columns else pl.lit(""))
        if self.chart.kind == "bar":
            height = pl.col("y").sum() if "y" in columns else pl.len()
            frame = frame.group_by("series", pl.col("x").fill_null("null"), maintain_order=True).agg(y=height)
        spill, target, format = run.scratch(".arrow"), Path(self.file), self.file[-3:].lower()
        staged = run.stage(target)
        run.sink(frame.sink_ipc(spill, lazy=True))
        run.after_phase(
            lambda: staged.write_bytes(drawn(self._filled(run, pl.scan_ipc(spill, glob=False).collect()), format))
        )
        run.writing(self.file[:-4], target, format, rows.tally, {})

    def _filled(self, run: Services, frame: pl.DataFrame) -> Chart:
        for column, what, most in (("series", "series", MOST_SERIES), ("x", "bars", MOST_BARS)):
            if (column == "series" or self.chart.kind == "bar") and (found := frame[column].n_unique()) > most:
                message = f"this plot would have {found:,} {what}, and can show {most}"
                raise error(Code.LIMIT, message, self._span, help="filter or group the rows first")
        if absent := frame["x"].null_count():
            run.context.warn(
                warning(Code.DATA, f"the plot leaves out {plural(absent, 'row')} whose `x` is null", self._span)
            )
        parts = frame.drop_nulls("x").partition_by("series", as_dict=True)
        return self.chart._replace(series={key[0]: part for key, part in parts.items()})


def _across(c: StepChecker, kind: str, value: Typed, written: Lazy) -> Typed:
    base = sound(value).type.base
    if kind == "bar":
        return c.call("str", value)
    if kind == "map":
        return c.fit(value, Geometry(), "`x` of a map", written.span)
    if kind != "histogram" and (base == t.DATE or isinstance(base, t.Timestamp)):
        return value
    return c.fit(value, t.FLOATING, "`x`", written.span)
