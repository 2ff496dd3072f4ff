import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import AlreadyReported
from headrace.plan.declarations import Kind, Step
from headrace.plan.diagnostics import Code, error, listing
from headrace.plan.splitting import Split, Way
from headrace.steps import step


@step("without")
class Without(Step):
    """Keep the rows of the left input that match no row of the right one, in the attributes that both have.

    A chain enters on the left; end another in `NAME.rhs`. Null matches nothing.

    Examples:
        generate(3) -> without() as rest
        input(value: {n: 2}) -> rest.rhs
        => n | 1 | 3
    """

    ports = ("lhs", "rhs")
    kind = Kind.KEYED

    def __init__(self, c: StepChecker) -> None:
        left, right = c.inputs
        if left.broken or right.broken:
            raise AlreadyReported
        self.rows = [x.Var("lhs", left), x.Var("rhs", right)]
        types = {n: t.related_type(type, right.fields[n]) for n, type in left.fields.items() if n in right.fields}
        if not types:
            raise error(Code.TYPE, "the two sides have no attribute in common", help="rename one with `select`")
        if unrelated := [name for name, type in types.items() if type is None]:
            raise error(Code.TYPE, f"the two sides have different types for {listing(unrelated)}")
        self.keys = [[x.convert(x.field(row, n), type) for n, type in types.items() if type] for row in self.rows]
        self.output = left

    def split(self) -> Split:
        return Split(Way.BY_KEY, list(zip(self.rows, self.keys, strict=True)))

    def lower(self, run: Services, left: Rows, right: Rows) -> Rows:
        frames, keys = list[pl.LazyFrame](), []
        for rows, row, values in zip((left, right.renamed(run.context)), self.rows, self.keys, strict=True):
            b = Builder.over(rows, row, run.context)
            keys.append([b.copy(v.pack(b.lower(value))) for value in values])
            frames.append(b.applied(rows.frame))
        kept = frames[0].join(frames[1], left_on=keys[0], right_on=keys[1], how="anti", maintain_order="left")
        return Builder(run.context, left.origins, left.identity).finish(kept, left.row, left.type)
