"""What the waypoint steps of one run share: their locks, and the way from each change read to the loads that it feeds.

Only live records flow. A load stores which source record each of its rows was made from, so it can delete what a
changed or deleted source record no longer gives. That needs each row to come from one record: any other step between
the two widens the read to every record.
"""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from headrace.files import local_path
from headrace.frames.services import Services
from headrace.frames.values import Record, Value, pack, unpack
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.declarations import Kind, Step
from headrace.plan.diagnostics import Code, Outdated, error, warning
from headrace.plan.graph import Stream
from headrace.plan.splitting import Split, whole
from headrace.waypoints.columns import FieldPath
from headrace.waypoints.folder import Cursor, Manifest, Waypoint

DETAILS = t.Struct({"index": t.INTEGER, "version": t.INTEGER, "name": t.TEXT, "change": t.TEXT.or_null()})


class WaypointStep(Step):
    def split(self) -> Split:
        return whole("a waypoint has one reader or writer in a run")


class Loading(WaypointStep):
    _waypoint: Waypoint  # not part of the plan's hash, so that a project can be moved

    @property
    def waypoint(self) -> Waypoint:
        return self._waypoint

    def stores(self) -> list[Path]:
        return [self._waypoint.store]


class Reach(NamedTuple):
    """Where the rows of a change read go."""

    loads: dict[str, Waypoint]  # by step
    widener: str | None  # the first step that needs every record
    plan: str  # a hash of all that is done with them


class ChangeRead:
    """A change read as it runs. Its cursors move once the loads that it feeds have left their marks."""

    def __init__(self, run: Services, consumer: str, location: str, sources: Sequence[tuple[Waypoint, Manifest]]):
        self._run, self._consumer, self._sources = run, consumer, sources
        self.name = f"{consumer} of {location}"
        self.reach = _reach(run, run.step)
        self.ordinal: str | None = None  # the column that names each row's source record, if rows keep to one
        self.touched: pl.Series | None = None  # the source records that changed, unless all are read
        self._plan = _digest(self.reach.plan, [manifest.id for _, manifest in sources])
        self._feeds = {step: self._feed_in(waypoint.head()) for step, waypoint in self.reach.loads.items()}

    @property
    def traced(self) -> bool:
        return all(feed.get("traced") for feed in self._feeds.values())

    def cursors(self) -> list[Cursor] | None:
        """A cursor for each source, or None if the pipeline, its sources or its targets are not as they were left."""
        found = [waypoint.cursor(self._consumer) for waypoint, _ in self._sources]
        valid = [cursor for cursor in found if cursor and (cursor.plan, cursor.targets) == (self._plan, self._marks())]
        return valid if len(valid) == len(found) else None

    def loaded(self, step: str, manifest: Manifest) -> None:
        self._feeds[step] = self._feed_in(manifest)
        self.move_cursors()

    def move_cursors(self) -> None:
        for waypoint, manifest in self._sources if session(self._run).commits else ():
            cursor = Cursor(self._consumer, manifest.version, manifest.keys, self._plan, self._marks())
            waypoint.move(cursor, self._run.transaction.stage)

    def _feed_in(self, manifest: Manifest | None) -> dict[str, Any]:
        return manifest.feeds.get(self.name, {}) if manifest else {}

    def _marks(self) -> list[str | None]:
        return [feed.get("mark") for feed in self._feeds.values()]


class Session:
    def __init__(self, run: Services) -> None:
        self.commits = not run.dry_run and run.limit is None
        self.reads: list[ChangeRead] = []
        steps = [node.step for node in run.plan.nodes.values() if isinstance(node.step, WaypointStep)]
        if not self.commits:
            return

        def waiting(store: Path) -> None:
            run.context.stop_if_failed()
            run.context.warn(warning(Code.OUTPUT, f"waiting for another run that is writing in `{store}`"))

        run.transaction.hold([store for step in steps for store in step.stores()], waiting)
        for waypoint in (step.waypoint for step in steps if isinstance(step, Loading)):
            with run.transaction.alone(waypoint.readers) as unread:
                if unread and (head := waypoint.head()):
                    waypoint.sweep(head)


def session(run: Services) -> Session:
    # The waiting is done outside `shared`, whose lock an interruption needs.
    made: list[Session] = run.context.shared(Session, list)
    if not made:
        made.append(Session(run))
    return made[0]


def outdated(waypoint: Waypoint) -> Outdated:
    message = f"another run changed the columns of `{waypoint.name}` as this one began"
    return Outdated(error(Code.INPUT, message, help="run again").diagnostics)


def folder_of(c: StepChecker, location: str) -> Path:
    if not location.strip() or "\0" in location or "://" in location:
        raise error(Code.ARGUMENT, f"a waypoint's location is a local folder, not `{location}`")
    return local_path(location, c.env.settings.base)


def leaves(row: Value, type: t.Type, path: FieldPath = ()) -> Iterator[tuple[FieldPath, pl.Expr, t.Type]]:
    """What a waypoint stores of a row, each in a column. A struct that may be null stays whole."""
    if isinstance(row, Record) and isinstance(type, t.Struct):
        for name, part in type.fields.items():
            yield from leaves(row.fields[name], part, (*path, name))
    else:
        yield path, pack(row), type


def nested(parts: dict[FieldPath, tuple[pl.Expr, t.Type]]) -> tuple[Record, t.Struct]:
    """The row, and its type, that has these leaves."""
    values: dict[str, Value] = {}
    types: dict[str, t.Type] = {}
    for name in dict.fromkeys(path[0] for path in parts):
        if (name,) in parts:
            values[name], types[name] = unpack(*parts[name,]), parts[name,][1]
        else:
            values[name], types[name] = nested({path[1:]: part for path, part in parts.items() if path[0] == name})
    return Record(values), t.Struct(types)


def _reach(run: Services, start: str) -> Reach:
    prints = run.plan.fingerprints()
    reached = {start}
    loads: dict[str, Waypoint] = {}
    widener = None
    for name, node in run.plan.nodes.items():
        feeding = [stream for _, stream in node.inputs if stream.step in reached]
        if feeding and feeding != [Stream(start, "deleted")]:
            reached.add(name)
            step = node.step
            if isinstance(step, Loading):
                loads[name] = step.waypoint
            passes = step.kind is Kind.ROW_LOCAL and len(node.inputs) == 1 and step.output is not None
            if not getattr(step, "takes_changes", passes):
                widener = widener or name
    # A file's name and format are left out, so that each run may save its changes under a new name.
    saved = {name for name in reached - loads.keys() if run.plan.nodes[name].step.output is None}
    return Reach(loads, widener, _digest(sorted(prints[name] for name in reached - saved)))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
