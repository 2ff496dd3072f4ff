"""Users' Python functions: each one's own step beside a row loop and a NumPy rewrite, and two whole jobs."""

import shutil
from functools import partial
from pathlib import Path

from bench.agreement import same_csv
from bench.harness import PEERS, Workload, api, headrace, peer

TRANSLATED = ("branching", "tables", "curve", "impact", "label", "scalar_numpy", "damage_states")
AS_WRITTEN = ("solver", "pseudonym", "trivial")
WHOLE = {"damage_states": ("frame, depth, cost", "numpy"), "solver": ("depth, cost", "loop")}
SIZES = {"small": 4000, "usual": 2_000_000, "large": 20_000_000}


def generate(folder: Path, rows: int, variant: int) -> None:
    """Variant 1 is mostly dry, has taller buildings, and has 300 kinds of frame that the tables do not know."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(variant)
    frames = ["Timber", "Masonry", "Steel", "Reinforced Concrete", *[f"Mixed type {n}" for n in range(300 * variant)]]
    weights = np.array([50, 30, 10, 10, *[0.2] * (300 * variant)])
    sites = {
        "frame": pl.Series(frames).gather(random.choice(len(frames), rows, p=weights / weights.sum())),
        "use": pl.Series(["Residential", "Commercial", "School", "Outbuilding"]).gather(random.integers(0, 4, rows)),
        "storeys": random.integers(1, 30 if variant else 5, rows),
        "depth": random.normal(-1 if variant else 1.2, 1.5, rows).round(2 + variant),
        "cost": random.lognormal(12, 0.8, rows).round(2),
    }
    pl.DataFrame(sites).write_parquet(folder / "sites.parquet")
    shutil.copy(PEERS / "python_functions" / "functions.py", folder / "science.py")
    for name, (arguments, _) in WHOLE.items():
        (folder / f"{name}.py").write_text(f"from science import {name} as function\n")
        group = f"group(by: use, select: {{use, sum({name}({arguments})) as loss}})"
        (folder / f"{name}.txt").write_text(f"input('sites.parquet') -> {group} -> save('loss')")
    (folder / "project.ini").write_text("".join(f"[function {name}]\nlocation = {name}.py\n" for name in WHOLE))


def _own_step(name: str, *peers: str) -> Workload:
    contenders = {how: peer("python_functions/step.py", how, name) for how in ("headrace", *peers)}
    agree = partial(same_csv, ordered=True, tolerance=1e-6)
    return Workload(f"python-{name}", SIZES, generate, contenders, agree, data="sites")


def _whole(name: str, how: str) -> Workload:
    contenders = {"headrace": headrace("run", f"{name}.txt"), "api": api(f"{name}.txt")}
    contenders[how] = peer("python_functions/whole.py", how, name)
    return Workload(f"python-job-{name}", SIZES, generate, contenders, same_csv, data="sites")


WORKLOADS = [
    *(_own_step(name, "numpy", "loop", "calls") for name in TRANSLATED),
    *(_own_step(name, "loop", "calls") for name in AS_WRITTEN),
    *(_whole(name, how) for name, (_, how) in WHOLE.items()),
]
