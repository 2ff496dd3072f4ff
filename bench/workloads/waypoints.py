"""Loading and reading a waypoint of 12 attributes. Each contender times the work itself, with its input in memory."""

import os
import shutil
from functools import partial
from pathlib import Path

from bench.harness import Workload, peer

SIZES = {"small": 10_000, "usual": 1_000_000, "large": 10_000_000}
LOAD = "input('rows') -> write_waypoint($store, tag)"
READ = "read_waypoint($store, consumer: 'portal') -> save('rows.parquet')"


def register(numbers, variant: int, edition: int = 0):
    """A row for each number. Variant 1 has keys in no order, gaps, and attributes that are numbers."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng([variant, edition])
    n = pl.col("n")

    def draw(most):
        return pl.lit(pl.Series(random.integers(0, most, len(numbers))))

    frame = pl.DataFrame({"n": numbers}).select(
        tag=pl.format("P-{}", (n * 2654435761 % 2**32) if variant else n.cast(pl.String).str.zfill(8)),
        description=pl.format("Centrifugal pump {} of train {}", draw(10**6), draw(40)),
        plant=pl.format("Plant {}", draw(8)),
        unit=pl.format("U{}", draw(300)),
        discipline=pl.format("Discipline {}", draw(12)),
        status=pl.format("Edition {}", pl.lit(edition)),
        maker=pl.format("Manufacturer {} Ltd", draw(500)),
        model=pl.format("M{}-{}", draw(9000), draw(20)),
        serial=pl.format("SN{}", draw(10**9)),
        drawing=pl.format("PID-{}-{}", draw(300), draw(90)),
        bore=draw(600),
        pressure=draw(4000) / 10,
        installed=pl.format("20{}-0{}-1{}", draw(15) + 10, draw(9) + 1, draw(10)),
    )
    if variant:
        return frame.with_columns(pl.when(draw(5) > 0).then(name).alias(name) for name in ("maker", "model", "bore"))
    return frame.cast(pl.String)


def _load(store: Path, rows) -> None:
    import headrace as hr

    hr.pipeline(LOAD, inputs={"rows": rows}, params={"store": store}).run(output=store.with_name("runs"))


def _catch_up(store: Path) -> None:
    import headrace as hr

    hr.pipeline(READ, params={"store": store}).run(output=store.with_name("runs"))
    shutil.rmtree(store.with_name("runs"))


def generate(folder: Path, keys: int, variant: int) -> None:
    """The first load; a delta that changes 0.8% of the keys, drawn at random, and adds 0.2%; and the stores between."""
    import numpy as np
    from deltalake import write_deltalake

    os.chdir(folder)
    first = register(np.arange(keys), variant)
    changed = np.random.default_rng(variant).choice(keys, keys // 125, replace=False)
    delta = register(np.concatenate([changed, np.arange(keys, keys + keys // 500)]), variant, 1)
    first.write_parquet("first.parquet")
    delta.write_parquet("delta.parquet")
    write_deltalake("loaded/table", first)
    _load(Path("loaded/waypoint"), first)
    shutil.copytree("loaded/waypoint", "out/waypoint", copy_function=os.link, ignore=shutil.ignore_patterns("lock"))
    _catch_up(Path("out/waypoint"))
    _load(Path("out/waypoint"), delta)
    Path("out").rename("changed")


def generate_aged(folder: Path, keys: int, variant: int) -> None:
    """The same delta as version 1,001. Each version before it adds 100 keys, and each fiftieth changes 1% too."""
    import numpy as np

    os.chdir(folder)
    random, store = np.random.default_rng(variant), Path("out/waypoint")
    _load(store, register(np.arange(keys), variant))
    for version in range(2, 1002):
        if version == 1001:
            _catch_up(store)
        changed = random.choice(keys, keys // 100 if version % 50 == 1 else 0, replace=False)
        _load(store, register(np.concatenate([changed, keys + 100 * version + np.arange(100)]), variant, version))
    shutil.rmtree("out/runs")
    Path("out").rename("changed")


def _start_from(stores: str, folder: Path, contender: str) -> None:
    """Link the data files, which nothing changes in place, and copy the rest."""

    def copy(source: str, target: str) -> None:
        (os.link if source.endswith(".parquet") else shutil.copy)(source, target)

    name = "table" if contender.startswith("delta-rs") else "waypoint"
    shutil.copytree(folder / stores / name, folder / "out" / name, copy_function=copy)


def _same_records(ours: Path, theirs: Path) -> None:
    import polars as pl
    from deltalake import DeltaTable

    import headrace as hr

    records = hr.waypoint(ours / "waypoint").to_polars().drop("_key", "_index", "_version")
    table = pl.read_parquet(DeltaTable(theirs / "table").file_uris())
    assert (records.height, records.hash_rows().sum()) == (table.height, table.hash_rows().sum())


def _delta_is_in_the_whole(delta: Path, whole: Path) -> None:
    import polars as pl

    changes, records = (pl.scan_parquet(folder / "rows.parquet") for folder in (delta, whole))
    changes = changes.collect()
    assert changes.height and records.filter(pl.col("tag").is_in(changes["tag"].implode())).collect().equals(changes)


def _ours(job: str) -> list[str]:
    return peer("waypoints_headrace.py", job)


_FIRST = {
    "headrace": _ours("first"),
    "delta-rs merge": peer("waypoints_deltalake.py", "first"),
    "delta-rs append": peer("waypoints_deltalake.py", "append"),  # which neither looks at keys nor numbers them
}
_DELTA = {"headrace": _ours("delta"), "delta-rs merge": peer("waypoints_deltalake.py", "delta")}
_READ = {"changes": _ours("changes"), "every record": _ours("all")}
_CHANGED = partial(_start_from, "changed")

WORKLOADS = [
    Workload("waypoint-first", SIZES, generate, _FIRST, _same_records, "waypoint"),
    Workload("waypoint-delta", SIZES, generate, _DELTA, _same_records, "waypoint", partial(_start_from, "loaded")),
    Workload("waypoint-read", SIZES, generate, _READ, _delta_is_in_the_whole, "waypoint", _CHANGED),
    Workload("waypoint-aged", SIZES, generate_aged, _READ, _delta_is_in_the_whole, None, _CHANGED),
]
