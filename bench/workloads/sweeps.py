"""Sweeps against a loop, and Ursa's people against rdflib."""

import shutil
import subprocess
import sys
from pathlib import Path

from bench.agreement import same_csv
from bench.harness import Workload, headrace, peer
from bench.workloads import tables

FLOOD = Path(__file__).parents[2] / "examples" / "flood"
PIPELINE = """
    input('buildings.csv') -> filter(Use_Cat != 'Outbuilding' and float(area) > $smallest)
      -> select({REGION, Cons_Frame, cost: int(storeys) * float(area) * $rate})
      -> group(by: {REGION, Cons_Frame}, select: {*, cost: sum(cost), buildings: count(*)}) -> save('costs')
"""
GRID = {"smallest": [0, 40, 80, 160], "rate": [1500.0, 2000.0, 2500.0]}
_API = "import headrace as hr; hr.pipeline({!r}).sweep({!r}, output='out')"

PEOPLE = """
path: people/base
seeders: [{generator: {path: seeders/people, configuration: {count: "{{count}}"}}}]
generators:
  gender: {generator: {path: mappers/people/gender}}
---
path: people/pairer
seeders: [{dataset: {path: "{{dataset}}"}}]
generators:
  pair: {generator: {path: reducers/people/pairer, configuration: {sameValueMatchChance: "{{chance}}"}}}
---
path: people/all
seeders: [{generator: {path: seeders/people, configuration: {count: "{{count}}"}}}]
generators:
  gender: {generator: {path: mappers/people/gender}}
  pair: {generator: {path: reducers/people/pairer, configuration: {sameValueMatchChance: 0.5}}, dependsOn: [gender]}
"""
EIGHTEEN = """
import time
import polars
from ursactl.core.project import Project

started = time.perf_counter()
with Project().pipeline("people/base").sweep(sweep_parameters={"count": [1000, 2000, 4000]}) as base:
    grid = {"dataset": [run.dataset.path for run in base.pipeline_runs], "chance": [0.0, 0.25, 0.5, 0.75, 1.0]}
with Project().pipeline("people/pairer").sweep(sweep_parameters=grid) as paired:
    assert all(run.dataset.content for run in paired.pipeline_runs)
print(f"seconds={time.perf_counter() - started}")
"""


def people(folder: Path, count: int, variant: int) -> None:
    (folder / "pipelines").mkdir()
    (folder / "pipelines/people.yaml").write_text(PEOPLE)
    (folder / "count.yaml").write_text(f"count: {count}")
    (folder / "eighteen.py").write_text(EIGHTEEN)


def same_people(ours: Path, theirs: Path) -> None:
    """The draws differ, so compare how many triples there are of each predicate."""
    import polars as pl

    def counts(folder: Path) -> list:
        lines = pl.scan_lines(folder / "dataset.nt").select(pl.first().str.split(" ").list.get(1, null_on_oob=True))
        return sorted(lines.drop_nulls().group_by(pl.first()).len().collect().rows())

    assert counts(ours) == counts(theirs)


def flood(folder: Path, buildings: int, variant: int) -> None:
    shutil.copytree(FLOOD, folder, dirs_exist_ok=True)
    subprocess.run([sys.executable, "make_data.py", str(buildings), "data"], cwd=folder, check=True)


def tiny(folder: Path, runs: int, variant: int) -> None:
    """Variant 1 ends in a sort, so that its runs cannot be fused."""
    tables.generate(folder, 20, 0)
    ending = "sort(y)" if variant else "group(by: REGION, select: {REGION, y: sum(y)})"
    text = f"input('buildings.csv') -> select({{REGION, y: float(area) * $k}}) -> {ending} -> save('y')"
    (folder / "tiny.txt").write_text(text)
    (folder / "sets.csv").write_text("k\n" + "".join(f"{k}\n" for k in range(runs)))


def same_costs(ours: Path, theirs: Path) -> None:
    for folder in (ours, theirs):
        (folder / "sweep-runs.csv").unlink(missing_ok=True)
    same_csv(ours, theirs)


_SWEPT = [word for name, values in GRID.items() for word in ("--sweep", f"{name}={','.join(map(str, values))}")]

WORKLOADS = [
    Workload(
        "sweep",
        {"small": 3904, "usual": 5_000_000, "large": 50_000_000},
        tables.generate,
        {
            "headrace": headrace("pipeline", "eval", PIPELINE, *_SWEPT),
            "api": [sys.executable, "-c", _API.format(PIPELINE, GRID)],
            "polars scripts": peer("sweeps_polars.py", "scripts"),
            "polars loop": peer("sweeps_polars.py", "loop"),
            "polars together": peer("sweeps_polars.py", "together"),
        },
        same_costs,
        data="buildings",
    ),
    Workload(
        "sweep-flood",
        {"small": 800, "usual": 500_000, "large": 5_000_000},
        flood,
        {
            "12 values": headrace("run", "flood", "--sweep", "raise_floors=0..1.1:0.1"),
            "one run": headrace("run", "flood"),
        },
        None,
    ),
    Workload(
        "sweep-tiny",
        {"usual": 1000, "large": 10_000},
        tiny,
        {"headrace": headrace("run", "tiny.txt", "--sweep-table", "sets.csv")},
        None,
    ),
    Workload(
        "people",
        {"small": 4000, "usual": 1_000_000, "large": 10_000_000},
        people,
        {"headrace": headrace("run", "people/all", "--parameters", "count.yaml"), "rdflib": peer("people_rdflib.py")},
        same_people,
    ),
    Workload(
        "people-sweeps", {"small": 4000}, people, {"18 runs": headrace("run", "eighteen.py")}, None, data="people"
    ),
]
