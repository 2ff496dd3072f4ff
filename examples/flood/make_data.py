"""Invents the town in `data/`. Usage: python make_data.py [BUILDINGS] [FOLDER]"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyproj
import rasterio

WEST, NORTH, CELL, CELLS = 1_820_000, 5_532_000, 25, 160  # a square of 4 km, in New Zealand's grid
WARDS = ["Millside", "Weir End", "Ferry Flat", "Tailrace", "Highbank", "Sluice Gate"]
RIVER_LEVELS = {10: 1.2, 50: 2.0, 200: 2.9, 1000: 3.8}  # metres above the bank, by return period
to_degrees = pyproj.Transformer.from_crs(2193, 4326, always_xy=True).transform


def ground(east, south):
    """Metres above the river's bank, at places measured from the north-west corner."""
    river = 2000 + 500 * np.sin(east / 600)
    return np.abs(south - river) / 260 + 0.3 * np.sin(east / 170) * np.cos(south / 210)


def write_floods(folder):
    height = ground(*np.meshgrid(*[(np.arange(CELLS) + 0.5) * CELL] * 2))
    place = {"crs": "EPSG:2193", "transform": rasterio.Affine(CELL, 0, WEST, 0, -CELL, NORTH)}
    for years, level in RIVER_LEVELS.items():
        centimetres = np.where(height < level, np.round((level - height) * 100), -32768).astype("int16")
        how = {"dtype": "int16", "nodata": -32768, "compress": "deflate", "predictor": 2}
        with rasterio.open(folder / f"depth-{years}.tif", "w", "GTiff", CELLS, CELLS, 1, **place, **how) as file:
            file.write(centimetres, 1)
            file.scales = [0.01]
    lines = [f"{years},data/depth-{years}.tif\n" for years in RIVER_LEVELS]
    (folder / "floods.csv").write_text("return_period,file\n" + "".join(lines))


def write_wards(folder):
    features = []
    for n, name in enumerate(WARDS):
        east = (n % 3 + np.array([0, 0, 1, 1, 0])) * CELL * CELLS / 3
        south = (n // 3 + np.array([0, 1, 1, 0, 0])) * CELL * CELLS / 2
        ring = np.round(to_degrees(WEST + east, NORTH - south), 6).T.tolist()
        shape = {"type": "Polygon", "coordinates": [ring]}
        features.append(json.dumps({"type": "Feature", "properties": {"name": name}, "geometry": shape}))
    text = '{"type": "FeatureCollection", "features": [\n' + ",\n".join(features) + "\n]}\n"
    (folder / "wards.geojson").write_text(text)


def write_buildings(folder, count):
    random = np.random.default_rng(1)
    longitude, latitude = to_degrees(WEST + random.uniform(50, 3950, count), NORTH - random.uniform(50, 3950, count))
    columns = {
        "id": np.arange(1, count + 1),
        "latitude": latitude.round(6),
        "longitude": longitude.round(6),
        "construction": random.choice(["timber", "brick", "concrete"], count, p=[0.6, 0.3, 0.1]),
        "value": random.lognormal(13, 0.4, count).round(-3).astype(int),
        "floor_height": random.choice([0.15, 0.4, 0.6], count),
    }
    pl.DataFrame(columns).write_csv(folder / "buildings.csv")


if __name__ == "__main__":
    data = Path(sys.argv[2]) if len(sys.argv) > 2 else Path(__file__).with_name("data")
    data.mkdir(parents=True, exist_ok=True)
    write_floods(data)
    write_wards(data)
    write_buildings(data, int(sys.argv[1]) if len(sys.argv) > 1 else 800)
