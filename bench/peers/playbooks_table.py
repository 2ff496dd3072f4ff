import polars as pl

states = pl.scan_csv("states.tsv", separator="\t", infer_schema=False)
(
    pl.scan_csv("zips.csv", infer_schema=False)
    .filter(pl.col("CLASSFP") != "H6")
    .join(states, left_on="STATE", right_on="code", how="left", maintain_order="left")
    .select(pl.format("FIPS:{}/{}", "STCOUNTYFP", "ZIP").alias("id"), "COUNTYNAME", state="name")
    .sink_csv("out/places.tsv", separator="\t")
)
