import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.functions.random import uniform
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.checker import Lazy, sound
from headrace.plan.declarations import Kind, Step
from headrace.plan.diagnostics import Code, error
from headrace.steps import step


@step("pair")
class Pair(Step):
    """Match the rows in twos at random. Each row gains its partner, who has it as theirs; one left over gains null.

    Parameters:
        by: A key, for `same`. Null is a key like any other.
        same: The share of pairs, from 0 to 1, whose two rows have the same key. With 0, rows that cannot be matched
            with another key are left over. Above 0 they are matched among themselves, so the share may be higher.
        name: The name of the attribute that holds the partner's row.

    Examples:
        generate(2) -> pair()
        => n,partner.n | 1,2 | 2,1
    """

    kind = Kind.WHOLE_INPUT
    keeps_count = True

    def __init__(
        self, c: StepChecker, by: Lazy | None = None, same: float | None = None, name: str = "partner"
    ) -> None:
        if (by is None) != (same is None):
            raise error(Code.ARGUMENT, "`by` and `same` go together", help="as in `pair(by: team, same: 0)`")
        if not 0 <= (same or 0) <= 1:
            raise error(Code.ARGUMENT, f"`same` is a share from 0 to 1, not {same}")
        if name in c.inputs[0].fields:
            raise error(Code.TYPE, f"the rows already have an attribute `{name}`", help="choose another `name`")
        self.row, self.name, self.same = c.row, name, 1 if same is None else same
        self.key = sound(c.over_rows(by)) if by else x.TRUE
        self.draws = [uniform(c), uniform(c)]
        self.output = t.Struct(c.inputs[0].fields | {name: c.inputs[0].or_null()})

    def lower(self, run: Services, rows: Rows) -> Rows:
        assert self.output is not None
        context, b = run.context, Builder.over(rows, self.row, run.context)
        key, order, coin = (b.name(b.expr(value)) for value in (self.key, *self.draws))
        copies = {column.meta.output_name(): context.new_name() for column in v.columns_of(rows.row)}
        paired = context.new_name()

        def with_partners(batch: pl.DataFrame) -> pl.DataFrame:
            found = partners(batch.select(key=key, order=order, coin=coin), self.same)
            theirs = [batch[name].gather(found).alias(copy) for name, copy in copies.items()]
            return batch.hstack([*theirs, found.is_not_null().alias(paired)])

        frame = b.applied(rows.frame).select(list(dict.fromkeys([*rows.names(), key, order, coin])))
        schema = frame.collect_schema()
        added = {copy: schema[name] for name, copy in copies.items()} | {paired: pl.Boolean()}
        frame = frame.map_batches(context.watched(with_partners), schema={**schema, **added})
        partner = v.map_columns(rows.row, lambda column: pl.col(copies[column.meta.output_name()]))
        assert isinstance(partner, v.Record)
        row = v.Record(rows.row.fields | {self.name: v.Record(partner.fields, pl.col(paired))})
        return Builder(context, rows.origins, rows.identity).finish(frame, row, self.output)


def partners(rows: pl.DataFrame, same: float) -> pl.Series:
    """The position of each row's partner, or null. `rows` has a `key`, and two uniform draws: `order` and `coin`.

    A coin for each possible pair says how many are to be mixed. Those are drawn first, and the rest pair off by key.
    """
    if rows.height < 2:
        return pl.Series(dtype=pl.get_index_type()).extend_constant(None, rows.height)
    shuffled = rows.with_row_index("at").sort("order").with_row_index("turn")
    groups = shuffled.group_by("key", maintain_order=True).agg("turn").select("turn").with_row_index("key")
    pool = groups.with_columns(rank=pl.int_ranges(pl.col("turn").list.len())).explode("turn", "rank")  # key by key
    largest = groups.select(pl.col("turn").list.len().max()).item()
    count = min(int((shuffled["coin"].head(rows.height // 2) >= same).sum()), rows.height - largest)
    # No key may give more than one row for each mixed pair.
    mixed = pool.filter(pl.col("rank") < count).sort("turn").head(2 * count)
    pairs = [_mixed_pairs(mixed.head(count), mixed.tail(count))]
    if same > 0:
        last = mixed["turn"].max() if count else 0
        rest = pool.filter((pl.col("rank") >= count) | (pl.col("turn") > last))
        key, turn = pl.col("key"), pl.col("turn")
        rest = rest.with_columns(next=pl.when(key.shift(-1) == key).then(turn.shift(-1)))
        leaders = rest.filter(pl.int_range(pl.len()).over("key") % 2 == 0)
        pairs.append(leaders.drop_nulls("next").select(a="turn", b="next"))
        odd = leaders.filter(pl.col("next").is_null())["turn"].sort()
        half = len(odd) // 2 if same < 1 else 0
        pairs.append(pl.DataFrame({"a": odd.head(half), "b": odd.slice(half, half)}))
    first, second = (shuffled["at"].gather(side) for side in pl.concat(pairs))
    return first.clear(rows.height).scatter(first, second).scatter(second, first)


def _mixed_pairs(left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
    """The rows side by side. A pair of one key swaps a row with a pair that lacks that key, which mends both."""
    a, a_key, b, b_key = (side[name].clone() for side in (left, right) for name in ("turn", "key"))
    for key in a_key.filter(a_key == b_key).unique().sort():
        alike = ((a_key == key) & (b_key == key)).arg_true()
        others = ((a_key != key) & (b_key != key)).arg_true().head(len(alike))
        for one, other in ((a, b), (a_key, b_key)):
            given, taken = other.gather(alike), one.gather(others)
            other.scatter(alike, taken)
            one.scatter(others, given)
    return pl.DataFrame({"a": a, "b": b})
