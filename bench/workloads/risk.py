"""Risk models: sample a flood at every asset, apply a Python loss function, and total by region or by event."""

from functools import partial
from pathlib import Path

from bench.agreement import same_csv
from bench.harness import Workload, api, headrace, peer

WEST, SOUTH, SPAN = 1_700_000, 5_400_000, 40_000

PROJECT = """
[bookmark assets]
location = assets.parquet
set-attribute.geom = create_point(y, x)
crs-name = EPSG:2193

[bookmark events]
location = events.csv
set-attribute.depths = bookmark(file, {}, type: 'coverage(floating)')
set-attribute.chance = float(chance)

[function loss]
location = loss.py
framework = cpython
argument-types = [asset: struct(kind: text, value: floating), depth: floating]
return-type = floating
"""

LOSS = """
import math

MEDIANS = {"timber": 1.0, "brick": 1.6, "concrete": 2.5}


def function(asset, depth):
    if depth <= 0.05:
        return 0.0
    z = math.log(depth / MEDIANS[asset["kind"]]) / 0.6
    return asset["value"] * 0.5 * (1 + math.erf(z / math.sqrt(2)))
"""

TOTALS = """
  -> group(by: region, select: {region, count(*) as assets, count(depth) as wet,
                                if_null(sum(loss(asset, depth)), 0.0) as loss})
  -> save('totals.csv')
"""

PIPELINES = {
    "losses": """
        input('assets', name: 'asset')
          -> select({*, depth: sample_centroid(asset, bookmark('depth.tif')),
                        region: sample_centroid(asset, bookmark('regions.gpkg')).name})
    """
    + TOTALS,
    "regions": """
        input('points.parquet')
          -> join(on: intersects(geometry, region), rhs: <- input('regions.parquet', name: 'region'))
          -> group(by: region.name, select: {name, count(*) as assets, sum(value) as value}) -> save('totals.csv')
    """,
    "footprints": """
        input('buildings.gpkg', name: 'asset')
          -> select({*, depth: sample_closest(asset, bookmark('depth.tif')),
                        region: sample_closest(asset, bookmark('regions.gpkg'), 1000).name})
    """
    + TOTALS,
    "annual": """
        input('assets', name: 'asset') -> join(rhs: <- input('events', name: 'event'))
          -> select({event.chance, loss: loss(asset, sample_centroid(asset, event.depths))})
          -> group(by: chance, select: {chance, sum(loss) as loss})
          -> group({aal_trapz(loss, chance) as annual_loss}) -> save('annual.csv')
    """,
}


def _project(folder: Path) -> None:
    (folder / "project.ini").write_text(PROJECT)
    (folder / "loss.py").write_text(LOSS)
    for name, text in PIPELINES.items():
        (folder / f"{name}.txt").write_text(text)


def _flood(path: Path, cells: int, level: float, variant: int) -> None:
    """Rolling ground with a ragged shore. Variant 1 is in strips, with LZW, and is wetter."""
    import numpy as np
    import rasterio

    axis = np.linspace(0, SPAN, cells, dtype="float32")
    east, north = axis[None], axis[:, None]
    ground = 2 * np.sin(east / 1900) * np.cos(north / 2300) + np.sin(east / 170) * np.sin(north / 210) / 2
    ground += np.sin(east / 13) * np.cos(north / 17) / 8
    depth = np.round(level + variant / 2 - ground, 2)
    layout = {"compress": "lzw"} if variant else {"compress": "deflate", "tiled": True, "zlevel": 1}
    place = {"crs": "EPSG:2193", "transform": rasterio.Affine(SPAN / cells, 0, WEST, 0, -SPAN / cells, SOUTH + SPAN)}
    with rasterio.open(path, "w", "GTiff", cells, cells, 1, dtype="float32", nodata=-9999, **place, **layout) as file:
        file.write(np.where(depth > 0, depth, -9999).astype("float32"), 1)


def _assets(count: int, variant: int):
    """In no order. In variant 1, most are in forty towns."""
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(variant)
    places = random.uniform(0, SPAN, (count, 2))
    if variant:
        towns = random.uniform(0, SPAN, (40, 2))[random.integers(0, 40, count)] + random.normal(0, 700, (count, 2))
        places = np.where(random.random((count, 1)) < 0.8, towns % SPAN, places)
    kinds = pd.Series(["timber", "brick", "concrete"]).take(random.choice(3, count, p=[0.6, 0.3, 0.1])).array
    value = random.lognormal(13, 0.5, count).round()
    return pd.DataFrame({"x": WEST + places[:, 0], "y": SOUTH + places[:, 1], "kind": kinds, "value": value})


def _regions(assets, margin: float):
    """1,500 regions with winding borders of about 700 vertices each, which are smaller where assets are dense."""
    import geopandas as gpd
    import numpy as np
    import shapely

    frame = shapely.box(WEST - margin, SOUTH - margin, WEST + SPAN + margin, SOUTH + SPAN + margin)
    seeds = shapely.multipoints(assets[["x", "y"]][:1500].to_numpy())
    cells = shapely.intersection(shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=frame)), frame)

    def wind(xy):
        for length in (160, 23):
            xy = xy + np.sin(xy[:, ::-1] / length) * length * 0.4
        return xy

    borders = shapely.transform(shapely.segmentize(cells, 6), wind)
    return gpd.GeoDataFrame({"name": [f"Region {n}" for n in range(1500)]}, geometry=borders, crs=2193)


def generate_points(folder: Path, count: int, variant: int) -> None:
    import geopandas as gpd

    _project(folder)
    assets = _assets(count, variant)
    assets.to_parquet(folder / "assets.parquet")
    points = gpd.GeoDataFrame(assets[["kind", "value"]], geometry=gpd.points_from_xy(assets.x, assets.y), crs=2193)
    points.to_parquet(folder / "points.parquet")
    _flood(folder / "depth.tif", 4000, 0.0, variant)
    regions = _regions(assets, 200)
    regions.to_file(folder / "regions.gpkg")
    regions.to_parquet(folder / "regions.parquet")


def generate_footprints(folder: Path, count: int, variant: int) -> None:
    """Rectangles and, for one in three, L shapes, at any angle. In variant 1 they are multipolygons."""
    import geopandas as gpd
    import numpy as np
    import shapely

    _project(folder)
    _flood(folder / "depth.tif", 4000, 0.0, variant)
    assets, random = _assets(count, variant), np.random.default_rng(variant + 2)
    outlines = [[0, 1, 1 + 1j, 1j], [0, 1, 1 + 0.5j, 0.5 + 0.5j, 0.5 + 1j, 1j]]
    shapes = np.empty(count, object)
    for outline, rows in zip(outlines, (np.arange(count) % 3 > 0, np.arange(count) % 3 == 0), strict=True):
        width, depth, angle = random.uniform([8, 8, 0], [25, 18, 6.28], (rows.sum(), 3)).T[:, :, None]
        corners = (np.real(outline) * width + 1j * np.imag(outline) * depth) * np.exp(1j * angle)
        corners += (assets.x + 1j * assets.y).to_numpy()[rows, None]
        shapes[rows] = shapely.polygons(np.stack([corners.real, corners.imag], axis=2))
    _regions(assets, 0).to_file(folder / "regions.gpkg")  # some buildings are just outside them all
    shapes = shapely.multipolygons(shapes[:, None]) if variant else shapes
    gpd.GeoDataFrame(assets[["kind", "value"]], geometry=shapes, crs=2193).to_file(
        folder / "buildings.gpkg", SPATIAL_INDEX="NO"
    )


def generate_events(folder: Path, count: int, variant: int) -> None:
    """A hundred rasters of 2,000 by 2,000 cells, which are 1.6 GB when unpacked."""
    _project(folder)
    _assets(count, variant).to_parquet(folder / "assets.parquet")
    for event in range(100):
        _flood(folder / f"event-{event}.tif", 2000, event / 60 - 1.5, variant)
    lines = [f"{0.2 * 0.94**event},event-{event}.tif\n" for event in range(100)]
    (folder / "events.csv").write_text("chance,file\n" + "".join(lines))


def _workload(name: str, generate, usual: int, data: str, *libraries: str) -> Workload:
    contenders = {"headrace": headrace("run", f"{name}.txt"), "api": api(f"{name}.txt")}
    contenders |= {library: peer(f"risk_{library}.py", name) for library in libraries}
    sizes = {"small": 5000, "usual": usual, "large": 10 * usual}
    return Workload(name, sizes, generate, contenders, partial(same_csv, tolerance=1e-7), data=data)


WORKLOADS = [
    _workload("losses", generate_points, 2_000_000, "points", "geopandas"),
    _workload("regions", generate_points, 2_000_000, "points", "sedonadb"),
    _workload("footprints", generate_footprints, 200_000, "footprints", "geopandas"),
    _workload("annual", generate_events, 1_000_000, "events", "geopandas"),
]
