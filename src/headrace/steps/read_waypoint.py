import os
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from headrace.files import shown
from headrace.formats.tables import Table
from headrace.frames import identity
from headrace.frames.builder import Builder
from headrace.frames.context import Cell, Origin
from headrace.frames.rows import Rows, Tally
from headrace.frames.services import Services
from headrace.frames.values import Record, dtype_of, type_of
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.diagnostics import Code, error
from headrace.plan.graph import Stream
from headrace.plan.spans import Place
from headrace.plan.splitting import Split, Way
from headrace.steps import step
from headrace.steps._waypoints import DETAILS, ChangeRead, WaypointStep, folder_of, nested, outdated, session
from headrace.waypoints.columns import CHANGE, INDEX, IS_LIVE, SOURCE, VERSION, Columns, conformed
from headrace.waypoints.folder import Cursor, Waypoint, beneath, missing
from headrace.waypoints.reading import Version

_SPAN = 1 << 40  # a record's ordinal is its waypoint's number times this, plus its index
_DETAILS = {INDEX: pl.Int64(), VERSION: pl.Int64(), CHANGE: pl.String()}


@step("read_waypoint")
class ReadWaypoint(WaypointStep):
    """Start a chain with the records of a waypoint, in index order, or with those that changed for a consumer.

    With a `consumer`, a later `write_waypoint` applies the deletions too, and deletes what a filter now rejects.
    The deleted records are also on the output `.deleted`. Every record is read if a later step needs them all.

    Parameters:
        location: The waypoint's folder. Every waypoint beneath it is read too, in the order of their paths.
        consumer: Read only what changed since this consumer's last run that succeeded.
        version: Read an earlier version.
        details: Add a struct of this name, with each record's `index`, `version`, waypoint's `name` and `change`.
    """

    ports = ()

    def __init__(
        self,
        c: StepChecker,
        location: str,
        consumer: str | None = None,
        version: int | None = None,
        details: str | None = None,
    ) -> None:
        self.location = location.replace("\\", "/").removesuffix("/*")
        self.consumer, self.version, self.details = consumer, version, details
        self._root = folder_of(c, self.location)
        self._checked = [self._open(waypoint) for waypoint in beneath(self._root)]
        if not self._checked:
            raise missing(self._root)
        if version is not None and (consumer is not None or len(self._checked) > 1):
            raise error(Code.ARGUMENT, "`version` reads one waypoint, and not for a `consumer`")
        if consumer is not None and not consumer.strip():
            raise error(Code.ARGUMENT, "a `consumer` needs a name")
        for store in self.stores():
            c.claim(str(store), f"the cursor of `{consumer}`")
        self._columns = Columns(ignore_case=all(found.manifest.ignore_case for found in self._checked))
        self._names = [{self._columns.admit(*column): own for own, column in v.columns.items()} for v in self._checked]
        row = nested({path: (pl.lit(None), type_of(dtype)) for path, dtype in self._columns.values()})[1]
        self.output = t.Struct(row.fields | ({details: DETAILS} if details else {}))
        if consumer is not None:
            self.side_outputs = {"deleted": self.output}

    def stores(self) -> list[Path]:
        return [found.waypoint.cursor_folder(self.consumer) for found in self._checked] if self.consumer else []

    def split(self) -> Split:
        return Split(Way.WHOLE_PLAN, why="follows each change to its loads") if self.consumer else super().split()

    def describe(self) -> list[str]:
        return [f"reads {found.waypoint.name}, at version {found.manifest.version}" for found in self._checked]

    def lower(self, run: Services) -> dict[str | None, Rows]:
        reads = session(run).reads
        versions = [self._pinned(run, checked) for checked in self._checked]
        table = _Records(f"waypoint {shown(self._root)}", versions)
        origin = Origin(table, run.context.new_name())
        schemas = [_DETAILS | {own: self._columns[name].dtype for name, own in names.items()} for names in self._names]
        cursors: Sequence[Cursor] | None = None
        changes = [pl.DataFrame(schema=schema) for schema in schemas]
        partly = False
        if self.consumer is not None:
            read = ChangeRead(run, self.consumer, self.location, [(v.waypoint, v.manifest) for v in versions])
            reads.append(read)
            if cursors := read.cursors():
                changes = [v.changes(cursor, s) for v, cursor, s in zip(versions, cursors, schemas, strict=True)]
            read.ordinal = None if read.reach.widener else origin.ordinal
            partly = bool(cursors) and read.reach.widener is None and read.traced
            if partly:
                read.touched = pl.concat([part[INDEX] + n * _SPAN for n, part in enumerate(changes)])
            table.name += _how(read, bool(cursors))
            read.move_cursors()
        if partly:
            live = [part.filter(IS_LIVE) for part in changes]
            frames, table.rows = [part.lazy() for part in live], sum(part.height for part in live)
        else:
            labels = [self._label(cursors and part) for part in changes]
            frames = [v.records(s).with_columns(label) for v, s, label in zip(versions, schemas, labels, strict=True)]
            table.rows = sum(version.manifest.records for version in versions)
        tally = Tally()
        frame = self._stacked(frames)
        if run.limit is not None:
            frame = frame.head(run.limit)
        frame = run.counted(frame, tally, filters_pass=run.limit is None)
        run.reading(table, tally, whole=run.limit is None)
        known = Tally(table.rows) if run.limit is None else tally
        outputs: dict[str | None, Rows] = {None: self._rows(run, frame, origin)._replace(tally=known)}
        if Stream(run.step, "deleted") in run.plan.consumers():
            deleted = self._stacked([part.lazy().filter(~IS_LIVE) for part in changes])
            outputs["deleted"] = self._rows(run, deleted, Origin(table, run.context.new_name()))
        return outputs

    def _open(self, waypoint: Waypoint) -> Version:
        head = waypoint.existing()
        return Version(waypoint, head if self.version is None else waypoint.at(head, self.version))

    def _pinned(self, run: Services, checked: Version) -> Version:
        """The version that the run reads: the latest, now that no file can be swept, if it fits the checked plan."""
        run.transaction.share(checked.waypoint.readers)
        now = self._open(checked.waypoint)
        if now.manifest == checked.manifest:
            return checked
        if now.columns != checked.columns:
            raise outdated(checked.waypoint)
        return now

    def _label(self, changes: pl.DataFrame | Sequence[Cursor] | None) -> pl.Expr:
        """`_change` for a read of every record."""
        if not isinstance(changes, pl.DataFrame):
            return pl.lit("added" if self.consumer else None, pl.String).alias(CHANGE)
        return pl.col(INDEX).replace_strict(changes[INDEX], changes[CHANGE], default="unchanged").alias(CHANGE)

    def _stacked(self, frames: list[pl.LazyFrame]) -> pl.LazyFrame:
        parts = []
        for number, (frame, names) in enumerate(zip(frames, self._names, strict=True)):
            named = frame.select(*_DETAILS, *[pl.col(own).alias(name) for name, own in names.items()])
            whole = conformed(named, _DETAILS | self._columns.schema())
            parts.append(whole.with_columns((pl.col(INDEX) + number * _SPAN).alias(SOURCE)))
        return pl.concat(parts)

    def _rows(self, run: Services, frame: pl.LazyFrame, origin: Origin) -> Rows:
        assert self.output is not None
        context = run.context
        names = {name: context.new_name() for name in (*_DETAILS, *self._columns)} | {SOURCE: origin.ordinal}
        parts = {}
        for name, (path, dtype) in self._columns.items():
            context.lineage[names[name]] = frozenset([Cell(origin, name)])
            column, type = pl.col(names[name]), type_of(dtype)
            parts[path] = (column if dtype == dtype_of(type) else column.cast(dtype_of(type)), type)
        fields = nested(parts)[0].fields
        if self.details:
            titles = pl.Series([_title(found.waypoint, self._root) for found in self._checked])
            title = (pl.col(origin.ordinal) // _SPAN).replace_strict(pl.Series(range(len(titles))), titles)
            index, version, change = (pl.col(names[name]) for name in _DETAILS)
            fields[self.details] = Record({"index": index, "version": version, "name": title, "change": change})
        b = Builder(context, [origin])
        if run.identified:
            b.identity = b.name(b.mixed(identity.salt(run.step), pl.col(origin.ordinal)))
        return b.finish(frame.rename(names), Record(fields), self.output)


class _Records(Table):
    def __init__(self, name: str, versions: list[Version]) -> None:
        self.name, self.versions = name, versions

    def place(self, ordinal: int, attribute: str) -> Place:
        return Place(self.versions[ordinal // _SPAN].waypoint.name, label=f"index {ordinal % _SPAN}")

    def recover(self, failure: Exception) -> bool:
        for version in self.versions:
            version.verify()
        return False


def _title(waypoint: Waypoint, root: Path) -> str:
    """A waypoint's path from the folder that was named, or that folder's own name."""
    real = Path(os.path.realpath(root))
    return waypoint.folder.relative_to(real).as_posix() if waypoint.folder != real else real.name


def _how(read: ChangeRead, resumed: bool) -> str:
    if read.reach.widener:
        return f" (every record, since `{read.reach.widener}` needs them all)"
    if not resumed:
        return " (every record, since this pipeline has not read it before)"
    return " (changes)" if read.traced else " (every record, since some give the same key)"
