"""Looking into waypoints, and looking after them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.engine.transaction import Transaction
from headrace.engine.tuning import tune
from headrace.plan.diagnostics import Code, error
from headrace.waypoints.folder import Manifest, Waypoint, beneath

if TYPE_CHECKING:
    import polars as pl

_SUMMARY = ("version", "time", "operation", "added", "updated", "deleted", "records")


class StoredWaypoint:
    """A waypoint on disk. Every call reads it afresh."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._waypoint = Waypoint(Path(folder))

    def describe(self) -> dict[str, Any]:
        """Its latest version, its size on disk, its columns, and how far each consumer has read."""
        waypoint = self._waypoint
        head = waypoint.existing()
        return {
            "path": waypoint.name,
            **_summary(head),
            "keys": head.keys,
            "oldest": head.oldest,
            "bytes": sum(path.stat().st_size for path in waypoint.store.glob("[cm]*/*.parquet")),
            "files": [str(Path(waypoint.name, waypoint.store.name, name)) for name in head.files],
            "columns": list(head.columns),
            "consumers": {cursor.consumer: cursor.version for cursor in waypoint.cursors()},
        }

    def history(self) -> list[dict[str, Any]]:
        """Each version that can still be read, oldest first."""
        return [_summary(manifest) for manifest in self._waypoint.history(self._waypoint.existing())]

    def to_polars(self, version: int | None = None, limit: int | None = None) -> "pl.DataFrame":
        """The records in index order, with their `_key`, `_index` and `_version`."""
        tune()
        from headrace.engine.locks import Lock
        from headrace.waypoints.columns import INDEX, KEY, VERSION
        from headrace.waypoints.reading import Version

        waypoint = self._waypoint
        waypoint.existing()
        with Lock(waypoint.readers).shared():
            head = waypoint.existing()
            found = Version(waypoint, head if version is None else waypoint.at(head, version))
            with found.verified():
                return found.records().select(KEY, INDEX, VERSION, *found.columns).slice(0, limit).collect()

    def restore(self, version: int, *, dry_run: bool = False) -> dict[str, Any]:
        """Make the records what they were at `version`, as a new version that consumers see like any other load."""
        from headrace.waypoints.loading import restored

        with self._held() as (transaction, head):
            manifest = restored(self._waypoint, head, version, transaction.scratch(), transaction.stage)
            if not dry_run:
                transaction.commit()
        return _summary(manifest or head._replace(added=0, updated=0, deleted=0))

    def compact(self, keep: int | None = None) -> None:
        """Merge the latest version into one file. With `keep`, drop all but so many versions."""
        from headrace.waypoints.merging import compacted
        from headrace.waypoints.reading import Version

        if keep is not None and keep < 1:
            raise error(Code.ARGUMENT, "at least one version must be kept")
        waypoint = self._waypoint
        with self._held() as (transaction, head):
            with (latest := Version(waypoint, head)).verified():
                manifest = compacted(latest, keep, transaction.stage)
            if manifest != head:
                waypoint.publish(manifest, transaction.stage)
                transaction.commit()
            with transaction.alone(waypoint.readers) as unread:
                if unread:
                    waypoint.sweep(manifest, history=True)

    @contextmanager
    def _held(self) -> Iterator[tuple[Transaction, Manifest]]:
        tune()
        waypoint = self._waypoint
        waypoint.existing()
        transaction = Transaction(waypoint.store, os.urandom(8).hex())
        try:
            transaction.hold([waypoint.store])
            yield transaction, waypoint.existing()
        finally:
            transaction.close()

    def __repr__(self) -> str:
        return f"<Waypoint {self._waypoint.name!r}>"


def waypoint(folder: str | os.PathLike[str]) -> StoredWaypoint:
    """The waypoint in a folder, to read, restore or compact."""
    return StoredWaypoint(folder)


def waypoints_beneath(root: Path) -> list[StoredWaypoint]:
    return [StoredWaypoint(found.folder) for found in beneath(root)]


def _summary(manifest: Manifest) -> dict[str, Any]:
    return {name: getattr(manifest, name) for name in _SUMMARY}
