import sys

import polars as pl

buildings = pl.scan_csv("buildings.csv")
if sys.argv[1] == "fork":
    rows = (
        buildings.filter(pl.col("Use_Cat") != "Outbuilding")
        .select(
            "Use_Cat",
            pl.col("Cons_Frame").alias("construction"),
            "REGION",
            floorspace=pl.col("storeys") * pl.col("area"),
        )
        .cache()
    )
    totals = rows.group_by(pl.col("REGION").alias("Region"), pl.col("construction").alias("Building type")).agg(
        total_square_footage=(pl.col("floorspace") * 10.76 + 0.5).floor().cast(pl.Int64).sum(), Num_buildings=pl.len()
    )
    sinks = [
        totals.sink_csv("out/aggregated-results.csv", lazy=True),
        rows.sink_csv("out/raw_floorspace.csv", lazy=True),
    ]
    pl.collect_all(sinks, engine="streaming")
elif sys.argv[1] == "join":
    priced = buildings.join(pl.scan_csv("rates.csv"), left_on=["REGION", "Cons_Frame"], right_on=["region", "frame"])
    priced.select("ID", "REGION", cost=pl.col("area") * pl.col("rate")).sink_csv("out/costs.csv")
else:
    ordered = buildings.select("ID", "REGION", "area").sort("area", "ID", descending=[True, False], nulls_last=True)
    ordered.sink_csv("out/sorted.csv")
