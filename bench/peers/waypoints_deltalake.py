"""The same loads into a Delta table: a merge that inserts new keys and updates the rows that differ."""

import sys
import time

import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake


def merge(table, rows):
    differs = " OR ".join(f"(t.{name} IS DISTINCT FROM s.{name})" for name in rows.column_names[1:])
    merger = table.merge(rows, "t.tag = s.tag", source_alias="s", target_alias="t")
    merger.when_matched_update_all(differs).when_not_matched_insert_all().execute()


job = sys.argv[1]
rows = pq.read_table("delta.parquet" if job == "delta" else "first.parquet")
merge(DeltaTable.create("out/warm", rows.schema), rows.slice(0, 1))
started = time.perf_counter()
if job == "append":
    write_deltalake("out/table", rows)
else:
    merge(DeltaTable("out/table") if job == "delta" else DeltaTable.create("out/table", rows.schema), rows)
print(f"seconds={time.perf_counter() - started}")
