import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.functions._geometry import geometry_of, replaced
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Lazy, sound
from headrace.plan.declarations import Kind, Step
from headrace.plan.diagnostics import Code, error, listing
from headrace.plan.spatial import crs_of
from headrace.steps import step

_MODES = {
    "ROUND": ("round", "round"), "ROUND_FLAT": ("round", "flat"), "ROUND_SQUARE": ("round", "square"),
    "MITRED": ("mitre", "square"), "MITRED_FLAT": ("mitre", "flat"), "MITRED_SQUARE": ("mitre", "square"),
}  # fmt: skip


@step("enlarge")
class Enlarge(Step):
    """Grow each row's geometry by a distance, as when a road's centre line is given its width.

    Parameters:
        distance: The distance in metres. It may read the row.
        mode: The corners, and after `_` the ends of lines: `'ROUND'`, `'ROUND_FLAT'`, `'MITRED'` or `'MITRED_FLAT'`.
        remove-overlaps: Give ground that several rows would cover only to the first of them.
        geom-expression: The attribute to grow, where the row has several geometries.

    Examples:
        input(value: {road: geom_from_wkt('LINESTRING (0 0, 0 9)', 'EPSG:32760')}) -> enlarge(2, 'MITRED_FLAT')
          -> select({measure(road) as area})
        => area | 36.0
    """

    keeps_count = True

    def __init__(
        self,
        c: StepChecker,
        distance: Lazy,
        mode: str = "ROUND",
        remove_overlaps: bool = False,
        geom_expression: Lazy | None = None,
    ) -> None:
        if mode.upper() not in _MODES:
            raise error(Code.ARGUMENT, f"`mode` cannot be '{mode}'", help=f"the modes are {listing(_MODES)}")
        style = x.literal(dict(zip(("vertex", "cap"), _MODES[mode.upper()], strict=True)))
        holder = sound(c.over_rows(geom_expression)) if geom_expression else c.row
        geometry = geometry_of(holder, "the row to enlarge", placed=True)
        path = x.path_from(c.row, geometry)
        if not path:
            raise error(Code.ARGUMENT, "`geom-expression` must name an attribute that is in one CRS")
        self.row, self.remove_overlaps = c.row, remove_overlaps
        self.grown = sound(c.over_rows(distance, then=lambda metres: c.call("buffer", geometry, metres, style)))
        self.shape = x.Var("grown", self.grown.type)
        self.result = c.scoped(lambda: replaced(c, c.row, path, self.shape))
        self.output: t.Struct = x.row_type(self.result)
        if remove_overlaps:
            self.kind = Kind.WHOLE_INPUT

    def lower(self, run: Services, rows: Rows) -> Rows:
        b = Builder.over(rows, self.row, run.context)
        grown = b.column(b.expr(self.grown), full=True)
        if self.remove_overlaps:
            grown = b.column(grown.map_batches(run.context.watched(self._apart), v.GEOMETRY))
        b.variables[self.shape] = grown
        return b.finish(rows.frame, b.lower(self.result), self.output)

    def _apart(self, column: pl.Series) -> pl.Series:
        from headrace.geo.metric import without_overlaps
        from headrace.geo.shapes import Shapes

        return without_overlaps(Shapes.of(column, crs_of(self.grown.type))).column()
