"""Times one function's own step, from its arguments in memory to its results in memory: `step.py HOW FUNCTION`.

`headrace` and `loop` go from a frame to a column. `numpy` is handed arrays, and `calls`, the loop's bare calls, is
handed Python tuples. Headrace's time includes checking, translating, planning and starting any workers. Imports are
paid beforehand, by a call on a few rows.
"""

import gc
import inspect
import sys
import time
from types import SimpleNamespace

import functions
import polars as pl

how, name = sys.argv[1:]
function = getattr(functions, name)
table = pl.read_parquet("sites.parquet", columns=list(inspect.signature(function).parameters))
SLOW, SAMPLE = ("damage_states", "scalar_numpy"), 4000  # these loops are timed on a sample, and scaled up


def by_headrace(rows):
    import headrace as hr
    from headrace.frames.context import Context
    from headrace.frames.rows import Rows
    from headrace.frames.values import Record, pack

    text = f"input('sites') -> select({{result: f({', '.join(rows.columns)})}}) as own"
    node = hr.pipeline(text, inputs={"sites": rows}, functions={"f": function}).checked().plan.nodes["own"]
    context = Context()
    given = Rows(rows.lazy(), Record({column: pl.col(column) for column in rows.columns}), node.step.row.type)
    lowered = node.step.lower(SimpleNamespace(context=context), given)
    results = lowered.frame.select(pack(lowered.row.fields["result"])).collect(engine="streaming").to_series()
    context.close()
    return results


def by_loop(rows):
    results = [function(*row) for row in rows.iter_rows()]
    if isinstance(results[0], dict):
        return pl.DataFrame({key: [result[key] for result in results] for key in results[0]}).to_struct()
    return pl.Series(results, dtype=inspect.signature(function).return_annotation)


def by_calls(rows):
    return [function(*row) for row in rows]


def by_numpy(arrays):
    import by_numpy

    return getattr(by_numpy, name)(*arrays)


def prepared(rows):
    if how == "numpy":
        return [column.to_numpy().astype(str) if column.dtype == pl.String else column.to_numpy() for column in rows]
    return rows.rows() if how == "calls" else rows


run = globals()[f"by_{how}"]
run(prepared(table.head(10)))
timed = table.head(SAMPLE) if how in ("loop", "calls") and name in SLOW else table
arguments = prepared(timed)
gc.freeze()
started = time.perf_counter()
results = run(arguments)
seconds = (time.perf_counter() - started) * table.height / timed.height
if isinstance(results, dict):
    results = pl.DataFrame(results).to_struct()
results = pl.Series("result", results[:SAMPLE], strict=False)
(results.struct.unnest() if results.dtype == pl.Struct else results.to_frame()).write_csv("out/result.csv")
print(f"seconds={seconds}")
