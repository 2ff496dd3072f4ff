"""Three ways to get twelve results from Polars.

`scripts` runs a one-result script for each pair of values, `loop` runs its query for each in one process, and
`together` reads the file once and shares it by hand.
"""

import itertools
import subprocess
import sys
from pathlib import Path

GRID = list(itertools.product([0, 40, 80, 160], [1500.0, 2000.0, 2500.0]))

if sys.argv[1] == "scripts":
    texts = [subprocess.check_output([sys.executable, __file__, str(n)]) for n in range(len(GRID))]
    Path("out/costs.csv").write_bytes(texts[0] + b"".join(text.partition(b"\n")[2] for text in texts[1:]))
    sys.exit()

import polars as pl  # noqa: E402

buildings = pl.scan_csv("buildings.csv").filter(pl.col("Use_Cat") != "Outbuilding")
if sys.argv[1] == "together":
    buildings = buildings.select("REGION", "Cons_Frame", "storeys", "area").collect(engine="streaming").lazy()


def costs(smallest, rate):
    return (
        buildings.filter(pl.col("area") > smallest)
        .group_by("REGION", "Cons_Frame")
        .agg(cost=(pl.col("storeys") * pl.col("area") * rate).sum(), buildings=pl.len())
        .select(pl.lit(smallest).alias("smallest"), pl.lit(rate).alias("rate"), pl.all())
        .collect(engine="streaming")
    )


if sys.argv[1].isdigit():
    print(costs(*GRID[int(sys.argv[1])]).write_csv(), end="")
else:
    pl.concat([costs(*values) for values in GRID]).write_csv("out/costs.csv")
