"""Why sampling found nothing."""

import threading

import numpy as np

from headrace.geo import crs as systems
from headrace.geo.arrays import Array, extent, overlap
from headrace.geo.coverages import Coverage
from headrace.geo.shapes import Shapes
from headrace.plan.spatial import LONLAT, crs_label

_SWAP_HELP = (
    "`create_point`, WKT and `crs-name` follow the CRS's official order, which for EPSG:4326 is latitude first; "
    "swap the arguments, or change `crs-longitude-first` in the bookmark"
)
_CRS_HELP = "give the right `crs-name` in the bookmark"


class Misses:
    """What one call has sampled, kept only until it finds something."""

    def __init__(self) -> None:
        self.found = False
        self.tried = 0
        self._box, self._crs = np.full(4, np.nan), None
        self._targets: dict[str, tuple[str | None, Array, bool]] = {}
        self._lock = threading.Lock()

    def add(self, shapes: Shapes, coverage: Coverage, found: bool) -> None:
        self.found |= found
        if not self.found:
            with self._lock:
                self.tried += int(np.isfinite(shapes.bounds[:, 0]).sum())
                self._box, self._crs = extent(np.vstack([shapes.bounds, self._box])), shapes.crs  # type: ignore[assignment]
                self._targets[coverage.name] = coverage.crs, coverage.bounds, coverage.holds_points

    def absorb(self, other: "Misses") -> None:
        self.found, self.tried = self.found or other.found, self.tried + other.tried
        self._box, self._crs = extent(np.vstack([other._box, self._box])), self._crs or other._crs
        self._targets |= other._targets

    def explained(self) -> tuple[str, list[str], str | None]:
        """The coverage's name, the two extents and the likely cause, and what to do."""
        name, (crs, box, holds_points) = min(self._targets.items())
        others = f" and {len(self._targets) - 1:,} more" if len(self._targets) > 1 else ""
        if np.isnan(box).any():
            return f"`{name}`{others}", ["it has no features"], None
        cause, hint = _cause(self._box, self._crs, box, crs, holds_points)
        extents = [f"the geometries span {_shown(self._box, self._crs)}", f"`{name}` spans {_shown(box, crs)}"]
        return f"`{name}`{others}", [*extents, cause], hint


def _meet(box: Array, crs: str | None, other: Array, other_crs: str | None) -> bool:
    if crs != other_crs:
        box, other = _in_degrees(box, crs), _in_degrees(other, other_crs)
    turns = (0, 360, -360) if crs != other_crs or systems.is_geographic(crs) else (0,)
    return any(overlap(box + np.array([east, 0, east, 0]), other) for east in turns)


def _in_degrees(box: Array, crs: str | None) -> Array:
    x, y = np.meshgrid(np.linspace(box[0], box[2], 9), np.linspace(box[1], box[3], 9))
    x, y = systems.transform(x.ravel(), y.ravel(), crs, LONLAT)
    return extent(np.stack([x, y, x, y], axis=1)[np.abs(y) <= 90])


def _cause(box: Array, crs: str | None, other: Array, other_crs: str | None, points: bool) -> tuple[str, str | None]:
    if _meet(box, crs, other, other_crs):
        if points:
            return "the extents overlap, but it holds points, and none is touched", "give a `buffer-distance`"
        return "the extents overlap, so it has no data at just these places", None
    if _meet(box[[1, 0, 3, 2]], crs, other, other_crs):
        return "the geometries' axes are probably swapped: the other way round, the extents overlap", _SWAP_HELP
    if _meet(box, crs, other[[1, 0, 3, 2]], other_crs):
        return "its axes are probably swapped: the other way round, the extents overlap", _SWAP_HELP
    if crs != other_crs and (overlap(box, other) or overlap(box[[1, 0, 3, 2]], other)):
        return "one has the wrong CRS: their numbers overlap, but their CRSs differ", _CRS_HELP
    for whose, numbers, system in (("the geometries have", box, crs), ("it has", other, other_crs)):
        small = bool(np.abs(numbers).max() <= 360)
        if system and small != systems.is_geographic(system):
            looks = "look like degrees" if small else "are too large for degrees"
            return f"{whose} the wrong CRS: the coordinates {looks}", _CRS_HELP
    return "the extents do not overlap: they are of different places, or one has the wrong CRS", None


def _shown(box: Array, crs: str | None) -> str:
    east, north = ("longitude", "latitude") if systems.is_geographic(crs) else ("easting", "northing")
    text = f"{east} {box[0]:.8g} to {box[2]:.8g}, {north} {box[1]:.8g} to {box[3]:.8g}"
    return f"{text} ({crs_label(crs)})"
