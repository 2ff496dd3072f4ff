"""`loop` runs the query once for each pair of values. `together` reads the file once, and shares it by hand."""

import itertools
import sys

import polars as pl

buildings = pl.scan_csv("buildings.csv").filter(pl.col("Use_Cat") != "Outbuilding")
if sys.argv[1] == "together":
    buildings = buildings.select("REGION", "Cons_Frame", "storeys", "area").collect(engine="streaming").lazy()


def costs(smallest, rate):
    return (
        buildings.filter(pl.col("area") > smallest)
        .group_by("REGION", "Cons_Frame")
        .agg(cost=(pl.col("storeys") * pl.col("area") * rate).sum(), buildings=pl.len())
        .select(pl.lit(smallest).alias("smallest"), pl.lit(rate).alias("rate"), pl.all())
    )


grid = itertools.product([0, 40, 80, 160], [1500.0, 2000.0, 2500.0])
pl.concat([costs(*values).collect(engine="streaming") for values in grid]).write_csv("out/costs.csv")
