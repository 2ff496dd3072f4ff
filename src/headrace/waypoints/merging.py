"""Merging a waypoint's files, so that reading it never takes more than a few."""

import os
from collections.abc import Sequence

import polars as pl

from headrace.waypoints.columns import IS_LIVE, VERSION
from headrace.waypoints.folder import DATA_TURN, Manifest, Stage
from headrace.waypoints.reading import Version, scan_file, sink_file

_MOST_FILES = 12
_SMALL = 50_000  # rows; later files of this size are no burden, however small the first


def tidied(version: Version, stage: Stage) -> Manifest:
    """The manifest of a new version, with its later files merged if they are many, and all if those are large."""
    manifest = version.manifest
    (first, size), *later = manifest.files.items()
    rows = sum(count for _, count in later)
    if rows > max(size // 2, _SMALL):
        return manifest._replace(files=_merged(version, list(manifest.files), stage))
    if len(manifest.files) > _MOST_FILES:
        return manifest._replace(files={first: size} | _merged(version, [name for name, _ in later], stage))
    return manifest


def compacted(version: Version, keep: int | None, stage: Stage) -> Manifest:
    """The same version in one file. With `keep`, only so many versions can still be read."""
    waypoint, head = version.waypoint, version.manifest
    oldest = head.oldest if keep is None else max(head.oldest, head.version - keep + 1)
    if oldest == head.oldest and len(head.files) == 1:
        return head
    passed = min([oldest, *(cursor.version for cursor in waypoint.cursors())]) if keep else 0
    files = _merged(version, list(head.files), stage, passed)
    floor = head.floor
    if oldest == head.version:
        (floor,) = files
    elif oldest > head.oldest:
        earlier = Version(waypoint, waypoint.at(head, oldest))
        (floor,) = _merged(earlier, list(earlier.manifest.files), stage, passed)
    return head._replace(files=files, oldest=oldest, floor=floor)


def _merged(version: Version, files: Sequence[str], stage: Stage, erased: int = 0) -> dict[str, int]:
    """Stage one file in place of these. Records deleted up to the version `erased` keep only their key and index."""
    name = f"merged/{version.manifest.version:010}-{os.urandom(4).hex()}.parquet"
    path = stage(version.waypoint.store / name, DATA_TURN)
    rows = version.state(files=files)
    if erased:
        remembered = IS_LIVE | (pl.col(VERSION) > erased)
        rows = rows.with_columns(pl.when(remembered).then(column).alias(column) for column in version.columns)
    sink_file(rows, path).collect(engine="streaming")
    return {name: scan_file(path).select(pl.len()).collect().item()}
