import sys

import numpy as np
import pandas as pd


def read(*columns):
    return pd.read_csv("buildings.csv", engine="pyarrow", usecols=list(columns))


if sys.argv[1] == "fork":
    rows = read("Use_Cat", "Cons_Frame", "REGION", "storeys", "area")
    rows = rows[rows.Use_Cat != "Outbuilding"].rename(columns={"Cons_Frame": "construction"})
    rows["floorspace"] = rows.pop("storeys") * rows.pop("area")
    rows.to_csv("out/raw_floorspace.csv", index=False)
    feet = np.floor(rows.floorspace * 10.76 + 0.5).astype("Int64")
    totals = feet.groupby([rows.REGION.rename("Region"), rows.construction.rename("Building type")], sort=False)
    totals.agg(total_square_footage="sum", Num_buildings="size").to_csv("out/aggregated-results.csv")
elif sys.argv[1] == "join":
    rows = read("ID", "REGION", "Cons_Frame", "area")
    rows = rows.merge(pd.read_csv("rates.csv"), left_on=["REGION", "Cons_Frame"], right_on=["region", "frame"])
    rows.assign(cost=rows.area * rows.rate).to_csv("out/costs.csv", columns=["ID", "REGION", "cost"], index=False)
else:
    rows = read("ID", "REGION", "area").sort_values(["area", "ID"], ascending=[False, True])
    rows.to_csv("out/sorted.csv", index=False)
