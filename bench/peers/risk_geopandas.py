"""The risk workloads in GeoPandas, rasterio and NumPy, with no loop over rows."""

import sys

import numpy as np
import pandas as pd
import rasterio
from scipy.special import ndtr

MEDIANS = {"timber": 1.0, "brick": 1.6, "concrete": 2.5}


def read_depths(path):
    with rasterio.open(path) as file:
        cells = file.read(1)
        cells[cells == file.nodata] = np.nan
        return cells, file.transform


def cell_of(transform, x, y):
    column, row = ~transform * (np.asarray(x), np.asarray(y))
    return np.floor(row).astype(int), np.floor(column).astype(int)


def depth_in(cells, row, column):
    inside = (row >= 0) & (row < cells.shape[0]) & (column >= 0) & (column < cells.shape[1])
    depth = np.full(len(row), np.nan)
    depth[inside] = cells[row[inside], column[inside]]
    return depth


def loss_of(value, median, depth):
    wet, loss = depth > 0.05, np.zeros(len(depth))
    loss[wet] = value[wet] * ndtr(np.log(depth[wet] / median[wet]) / 0.6)
    return loss


def save_totals(assets, region):
    assets["loss"] = loss_of(assets.value.to_numpy(), assets.kind.map(MEDIANS).to_numpy(), assets.depth.to_numpy())
    totals = assets.groupby(region, dropna=False).agg(
        assets=("loss", "size"), wet=("depth", "count"), loss=("loss", "sum")
    )
    totals.rename_axis("region").to_csv("out/totals.csv")


def losses():
    import geopandas as gpd

    table = pd.read_parquet("assets.parquet")
    cells, transform = read_depths("depth.tif")
    table["depth"] = depth_in(cells, *cell_of(transform, table.x, table.y))
    assets = gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(table.x, table.y), crs=2193)
    # `within` has GeoPandas prepare the regions, which is many times quicker here than `intersects`.
    save_totals(assets.sjoin(gpd.read_file("regions.gpkg", use_arrow=True), how="left", predicate="within"), "name")


def footprints():
    import geopandas as gpd
    import shapely

    assets = gpd.read_file("buildings.gpkg", use_arrow=True)
    cells, transform = read_depths("depth.tif")
    centres = assets.centroid
    depth = depth_in(cells, *cell_of(transform, centres.x, centres.y))
    # For those with a dry centroid: the wet cells in the bounding box that the outline meets, nearest first.
    dry = np.flatnonzero(np.isnan(depth))
    west, south, east, north = assets.bounds.to_numpy()[dry].T
    (top, left), (bottom, right) = cell_of(transform, west, north), cell_of(transform, east, south)
    counts = (bottom - top + 1) * (right - left + 1)
    owner = np.repeat(np.arange(len(dry)), counts)
    down, across = np.divmod(
        np.arange(len(owner)) - np.repeat(counts.cumsum() - counts, counts), (right - left + 1)[owner]
    )
    pairs = pd.DataFrame({"asset": dry[owner], "row": top[owner] + down, "column": left[owner] + across})
    pairs = pairs.assign(depth=depth_in(cells, pairs.row.to_numpy(), pairs.column.to_numpy())).dropna()
    boxes = shapely.box(*transform * (pairs.column, pairs.row + 1), *transform * (pairs.column + 1, pairs.row))
    meets = shapely.intersects(assets.geometry.values[pairs.asset], np.asarray(boxes))
    pairs = pairs[meets].assign(gap=shapely.distance(centres.values[pairs.asset[meets]], np.asarray(boxes)[meets]))
    nearest = pairs.sort_values("gap", kind="stable").drop_duplicates("asset")
    depth[nearest.asset] = nearest.depth
    # The region under the centroid; or else, of those that the outline meets or is near, the nearest.
    regions = gpd.read_file("regions.gpkg", use_arrow=True)
    name = centres.to_frame().sjoin(regions, how="left", predicate="within").name
    for reach in (0, 1000):
        near = assets[name.isna()].sjoin(regions, **({"predicate": "dwithin", "distance": reach} if reach else {}))
        near["gap"] = shapely.distance(centres.values[near.index], regions.geometry.values[near.index_right])
        name = name.fillna(near.sort_values(["gap", "index_right"]).groupby(level=0).name.first())
    save_totals(assets.assign(depth=depth, name=name), "name")


def annual():
    assets, events = pd.read_parquet("assets.parquet"), pd.read_csv("events.csv").sort_values("chance")
    value, median = assets.value.to_numpy(), assets.kind.map(MEDIANS).to_numpy()
    totals = []
    for file in events.file:
        cells, transform = read_depths(file)
        totals.append(loss_of(value, median, depth_in(cells, *cell_of(transform, assets.x, assets.y))).sum())
    area = np.trapezoid([totals[0], *totals], [0, *events.chance])
    pd.DataFrame({"annual_loss": [area]}).to_csv("out/annual.csv", index=False)


globals()[sys.argv[1]]()
