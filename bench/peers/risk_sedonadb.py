"""The region join in SedonaDB."""

import pyarrow.csv
import sedonadb

database = sedonadb.connect()
database.read_parquet("points.parquet").to_view("points")
database.read_parquet("regions.parquet").to_view("regions")
totals = database.sql(
    """SELECT r.name, count(*) AS assets, sum(p.value) AS value
       FROM points p JOIN regions r ON ST_Intersects(p.geometry, r.geometry) GROUP BY r.name"""
)
pyarrow.csv.write_csv(totals.to_arrow_table(), "out/totals.csv")
