import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.convert import convert
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.declarations import Step
from headrace.plan.splitting import Split, Way
from headrace.steps import step


@step("union")
class Union(Step):
    """All the rows of every chain that ends here, one chain after another.

    Attributes match by name, inside nested structs too. One that a chain lacks is null for its rows.

    Examples:
        input(value: {a: 1}) -> union() as both
        input(value: {b: 'x', a: 2.5}) -> both
        => a,b | 1.0, | 2.5,x
    """

    many_inputs = True

    def __init__(self, c: StepChecker) -> None:
        common = t.common_type(*c.inputs)
        assert isinstance(common, t.Struct)
        self.output = common

    def split(self) -> Split:
        return Split(Way.EVERY_INPUT)

    def lower(self, run: Services, *inputs: Rows) -> Rows:
        assert self.output is not None
        context = run.context
        row = v.map_columns(
            _with_flags(v.literal(None, self.output), self.output), lambda _: pl.col(context.new_name())
        )
        names = [column.meta.output_name() for column in v.columns_of(row)]
        origins = tuple(dict.fromkeys(origin for rows in inputs for origin in rows.origins))
        identity = context.new_name() if run.identified else None
        frames = []
        for branch, rows in enumerate(inputs):
            b = Builder(context, rows.origins, rows.identity)
            b.extend_identity(pl.lit(branch))
            own = _with_flags(convert(b, rows.row, rows.type, self.output), self.output)
            sources = {name: b.name(column) for name, column in zip(names, v.columns_of(own), strict=True)}
            for name, source in sources.items():
                context.lineage[name] = context.cells_of([name, source])
            sources |= {origin.ordinal: origin.ordinal for origin in rows.origins}
            sources |= {identity: b.identity} if identity and b.identity else {}
            sources = sources or {"": b.name(pl.lit(None, pl.Boolean))}
            frames.append(b.applied(rows.frame).select(pl.col(source).alias(name) for name, source in sources.items()))
        return Builder(context, origins, identity).finish(pl.concat(frames, how="diagonal"), row, self.output)


def _with_flags(value: v.Value, type: t.Type) -> v.Value:
    """`value` with a presence flag on exactly the structs that its type lets be null."""
    if not isinstance(value, v.Record):
        return value
    assert isinstance(type.base, t.Struct)
    fields = {name: _with_flags(value.fields[name], part) for name, part in type.base.fields.items()}
    return v.Record(fields, v.is_present(value) if type.is_nullable else None)
