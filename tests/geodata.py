"""Making spatial files for tests, and running a pipeline to a frame."""

import warnings

import geopandas as gpd
import numpy as np
import rasterio

import headrace as hr


def write_raster(path, cells, west=0.0, north=10.0, size=1.0, crs="EPSG:2193", scale=None, **profile):
    cells = np.asarray(cells)
    profile = {"driver": "GTiff", "transform": rasterio.Affine(size, 0, west, 0, -size, north), **profile}
    with rasterio.open(
        path, "w", width=cells.shape[1], height=cells.shape[0], count=1, dtype=cells.dtype, crs=crs, **profile
    ) as file:
        file.write(cells, 1)
        if scale:
            file.scales = [scale]


def write_layer(path, shapes, crs="EPSG:2193", **columns):
    layer = gpd.GeoDataFrame({"id": np.arange(len(shapes)), **columns}, geometry=list(shapes), crs=crs)
    layer.to_parquet(path) if str(path).endswith(".parquet") else layer.to_file(path)
    return layer


def run(text, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # they are in the run's record
        return hr.pipeline(text, **options).run(output="out")


def rows(text, **options):
    """The rows that a pipeline ends with, by way of Parquet, which keeps types and lists."""
    return run(text + " -> save('rows.parquet')", **options).outputs["rows"].to_polars()


def column(file, expression):
    """An expression's value for each feature `f` of a file."""
    return rows(f"input('{file}', name: 'f') -> select({{v: {expression}}})")["v"].to_list()


def warnings_of(finished):
    return ["\n".join([item["message"], *item["causes"]]) for item in finished.record["diagnostics"]]
