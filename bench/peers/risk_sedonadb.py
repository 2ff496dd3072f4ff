"""The region join in SedonaDB."""

import csv

import sedonadb

database = sedonadb.connect()
database.read_parquet("points.parquet").to_view("points")
database.read_parquet("regions.parquet").to_view("regions")
totals = database.sql(
    """SELECT r.name, count(*) AS assets, sum(p.value) AS value
       FROM points p JOIN regions r ON ST_Intersects(p.geometry, r.geometry) GROUP BY r.name"""
)
table = totals.to_arrow_table().to_pydict()
with open("out/totals.csv", "w", newline="") as file:
    csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])
