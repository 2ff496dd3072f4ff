"""The core steps on a CSV file of buildings: the tutorial's last pipeline, a join and a sort."""

import sys
from functools import partial
from pathlib import Path

from bench.agreement import same_csv
from bench.harness import Workload, api, headrace, peer

PIPELINES = {
    "fork": """
        input('buildings.csv') -> filter(Use_Cat != 'Outbuilding')
          -> select({Use_Cat, Cons_Frame as construction, REGION, int(storeys) * float(area) as floorspace}) as rows
          -> select({*, round(floorspace * 10.76) as square_footage})
          -> group(by: {construction, REGION},
                   select: {REGION as Region, construction as "Building type",
                            sum(square_footage) as total_square_footage, count(*) as Num_buildings})
          -> save('aggregated-results.csv', format: 'csv')
        rows -> save('raw_floorspace.csv')
    """,
    "join": """
        input('buildings.csv') -> join(on: REGION = r.region and Cons_Frame = r.frame) as priced
          -> select({ID, REGION, float(area) * r.rate as cost}) -> save('costs')
        input('rates.csv') -> select({r: {*, float(rate) as rate}}) -> priced.rhs
    """,
    "sort": """
        input('buildings.csv') -> select({int(ID) as ID, REGION, float(area) as area})
          -> sort([area, ID], direction: ['desc', 'asc']) -> save('sorted')
    """,
}


def generate(folder: Path, rows: int, variant: int) -> None:
    """Variant 1 has 5,000 regions, some with quoted commas, an unused column of notes, and gaps in the areas."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(variant)
    frames = pl.Series(["Masonry", "Timber", "Steel", "Reinforced Concrete", "Earth"])
    uses = pl.Series(["Residential", "Outbuilding", "Commercial", "Tourist Fale", "School"])
    regions = pl.Series([f"District {n}{', North' * (variant and n % 9 == 0)}" for n in range(5000 if variant else 12)])
    with (folder / "buildings.csv").open("wb") as file:
        for start in range(0, rows, 5_000_000):
            count = min(5_000_000, rows - start)
            part = pl.DataFrame(
                {
                    "ID": np.arange(start, start + count),
                    "Cons_Frame": frames.gather(random.choice(5, count, p=[0.7, 0.2, 0.04, 0.04, 0.02])),
                    "Use_Cat": uses.gather(random.choice(5, count, p=[0.55, 0.34, 0.05, 0.04, 0.02])),
                    "area": random.lognormal(4.5, 0.7, count).round(1 + variant),
                    "storeys": random.choice([1, 2, 3], count, p=[0.9, 0.08, 0.02]),
                    "REGION": regions.gather(random.integers(0, len(regions), count)),
                }
            )
            if variant:
                note = pl.format("surveyed on visit {}", pl.col("ID") % 977)
                part = part.with_columns(area=pl.when(pl.col("ID") % 50 > 0).then("area"), note=note)
            part.write_csv(file, include_header=start == 0)
    rates = regions.to_frame("region").join(frames.to_frame("frame"), how="cross")
    rates.with_columns(rate=random.integers(900, 4000, rates.height) / 2).write_csv(folder / "rates.csv")
    for name, text in PIPELINES.items():
        (folder / f"{name}.txt").write_text(text)
    (folder / "long.txt").write_text(
        "input('buildings.csv') -> select({*, n: int(storeys), x: float(area)})"
        + "".join(f" -> select({{*, x: if(n > {k}, x * 1.5, x + n), n: n + 1}}) -> filter(x > 0)" for k in range(99))
    )


def _workload(name: str, ordered: bool = False) -> Workload:
    contenders = {"headrace": headrace("run", f"{name}.txt"), "api": api(f"{name}.txt")}
    contenders |= {library: peer(f"tables_{library}.py", name) for library in ("polars", "duckdb", "pandas")}
    sizes = {"small": 3904, "usual": 5_000_000, "large": 50_000_000}
    return Workload(name, sizes, generate, contenders, partial(same_csv, ordered=ordered), data="buildings")


_START = {
    "headrace": headrace("run", "fork.txt"),
    "import polars": [sys.executable, "-c", "import polars"],
    "200 steps": headrace("run", "long.txt", "--limit", "1"),
}

WORKLOADS = [
    _workload("fork"),
    _workload("join"),
    _workload("sort", ordered=True),
    Workload("start", {"small": 3904}, generate, _START, None, data="buildings"),
]
