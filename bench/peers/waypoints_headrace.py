"""One load or read through the Python API, timed from the pipeline's text to the commit."""

import sys
import time

import polars as pl

import headrace as hr

PIPELINES = {
    "first": "input('rows') -> write_waypoint($store, tag)",
    "delta": "input('rows') -> write_waypoint($store, tag)",
    "changes": "read_waypoint($store, consumer: 'portal') -> save('rows.parquet')",
    "all": "read_waypoint($store) -> save('rows.parquet')",
}


def run(job, store, rows=None):
    hr.pipeline(PIPELINES[job], inputs={"rows": rows}, params={"store": store}).run(output="out")


job = sys.argv[1]
for warming in ("first", "changes", job):  # imports are no part of the load, here or in the peer
    run(warming, "out/warm", pl.DataFrame({"tag": [warming]}))
rows = pl.read_parquet(f"{job}.parquet") if job in ("first", "delta") else None
started = time.perf_counter()
run(job, "out/waypoint", rows)
print(f"seconds={time.perf_counter() - started}")
