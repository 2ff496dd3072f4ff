"""A whole job as a script: `whole.py loop|numpy FUNCTION` reads the sites, and sums the function's result by use."""

import inspect
import sys

import functions
import polars as pl

how, name = sys.argv[1:]
names = list(inspect.signature(getattr(functions, name)).parameters)
sites = pl.read_parquet("sites.parquet")
if how == "loop":
    function = getattr(functions, name)
    loss = [function(*row) for row in sites.select(names).iter_rows()]
else:
    import by_numpy

    loss = getattr(by_numpy, name)(*[column.to_numpy() for column in sites.select(names)])
sites.with_columns(loss=pl.Series(loss, dtype=pl.Float64)).group_by("use").agg(pl.sum("loss")).write_csv("out/loss.csv")
