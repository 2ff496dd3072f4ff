"""The checked plan, as it travels to the workers. It is pickled, so every worker computes exactly the same thing."""

import hashlib
import io
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import polars as pl

from headrace.engine.cluster.neighbours import with_neighbours
from headrace.engine.cluster.printing import PROCESS
from headrace.engine.cluster.stages import Sealed
from headrace.engine.options import RunOptions
from headrace.formats.tables import Table
from headrace.plan.declarations import Registry
from headrace.plan.diagnostics import Code, error
from headrace.plan.graph import TypedPlan
from headrace.plan.syntax import make_room
from headrace.plan.typed import Op
from headrace.usercode.routines import Routine
from headrace.usercode.scripts import Script
from headrace.version import VERSION


def _lock() -> Any:
    return threading.Lock()


_LOCKS = {type(threading.Lock()): _lock, type(threading.RLock()): threading.RLock}  # a copy gets new ones


class Ticket(NamedTuple):
    """What a task needs to find its job."""

    job: Sealed
    build: str
    directory: Path  # the client's working folder
    topic: str  # where to report progress, and what users' code prints
    process: bytes  # the client's


class Job(NamedTuple):
    plan: TypedPlan
    options: RunOptions
    folder: Path  # where the results go
    tables: list[Table]  # every table in the plan; elsewhere they are sent as their places in this list
    loaded: dict[Sealed, Any]
    lasting: dict[Any, Any]  # see `Context.lasting`

    def handles(self, sealed: Sealed | None) -> Any:
        with _loading:
            if sealed and sealed not in self.loaded:
                self.loaded.clear()
                self.loaded[sealed] = self.loads(unseal(sealed))
            return self.loaded[sealed] if sealed else {}

    def dumps(self, value: Any) -> bytes:
        places = {id(table): n for n, table in enumerate(self.tables)}

        class Pickler(_PlanPickler):
            def persistent_id(self, item: Any) -> int | None:
                return places.get(id(item))

        Pickler(buffer := io.BytesIO()).dump(value)
        return buffer.getvalue()

    def loads(self, data: bytes) -> Any:
        tables = self.tables

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, place: int) -> Table:
                return tables[place]

        return Unpickler(io.BytesIO(data)).load()


class _PlanPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends a primitive or a registry by its name where it has one, and notes the tables and paths that it meets."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.tables: list[Table] = []
        self.paths: set[Path] = set()

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Table):
            self.tables.append(item)
        elif type(item) in _LOCKS:
            return _LOCKS[type(item)], ()
        elif isinstance(item, Path):
            self.paths.add(item)
        elif isinstance(item, Op | Registry):
            module = sys.modules.get(item._package if isinstance(item, Registry) else item.lower.__module__)
            for name, value in vars(module).items() if module else ():
                if value is item:
                    return getattr, (module, name)
        return super().reducer_override(item)


def build() -> str:
    """What must be the same on every worker. Rows are routed by Polars' hash, which may differ between processors."""
    sample = pl.select(pl.struct(text=pl.lit("a"), number=pl.lit(1, pl.Int64)).hash()).item()
    return f"Headrace {VERSION} with Polars {pl.__version__} (hash {sample % 2**16:04x})"


def seal(data: bytes, path: Path) -> Sealed:
    path.write_bytes(data)
    return Sealed(path, hashlib.sha256(data).hexdigest())


def unseal(sealed: Sealed) -> bytes:
    try:
        data = sealed.path.read_bytes()
    except OSError as refusal:
        raise error(Code.CLUSTER, f"a worker cannot read `{sealed.path}`: {refusal.strerror}") from None
    if hashlib.sha256(data).hexdigest() != sealed.digest:
        raise error(Code.CLUSTER, f"`{sealed.path}` was changed during the run")
    return data


class _JobPickler(_PlanPickler):
    """Also sends users' Python whole, since a worker may have no way to import it."""

    def __init__(self, file: Any, scratch: Callable[[str], Path]) -> None:
        super().__init__(file)
        self.scratch = scratch
        self.undo = ExitStack()

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Script):
            return Script, tuple(with_neighbours(item, self.scratch(".python")))
        if isinstance(item, Routine):
            self.undo.enter_context(item.by_value())
            return Routine, (item.name, item.source, item.adapter, None, item.label), {"given": item.given}
        return super().reducer_override(item)


def publish(
    plan: TypedPlan, options: RunOptions, folder: Path, scratch: Callable[[str], Path]
) -> tuple[Job, Ticket, set[Path]]:
    """Write a job where the workers will find it. Also gives the paths that its plan holds."""
    options = options._replace(on_warning=None, on_progress=None, max_rejected=None, cluster=None)
    pickler = _JobPickler(buffer := io.BytesIO(), scratch)
    for node in plan.nodes.values():
        try:
            with pickler.undo:
                pickler.dump(node)
        except (pickle.PicklingError, TypeError, AttributeError, pl.exceptions.PolarsError) as refusal:
            hint = "its functions and inputs must not hold open files or connections"
            message = f"the step `{node.name}` cannot be sent to a worker"
            raise error(Code.CLUSTER, message, node.written.span, causes=[str(refusal)], help=hint) from None
    paths = set(pickler.paths)
    pickler.dump(job := Job(plan, options, folder, pickler.tables[:], {}, {}))
    return (
        job,
        Ticket(
            seal(buffer.getvalue(), scratch(".job")), build(), Path.cwd(), f"headrace-{os.urandom(8).hex()}", PROCESS
        ),
        paths,
    )


def load(ticket: Ticket) -> Job:
    """A copy of the job that is the caller's own."""
    if build() != ticket.build:
        raise error(Code.CLUSTER, f"a worker has {build()}, but this machine has {ticket.build}")
    make_room()
    unpickler = pickle.Unpickler(io.BytesIO(unseal(ticket.job)))
    while not isinstance(found := unpickler.load(), Job):
        pass
    return found


_loaded: dict[Path, Job] = {}
_loading = threading.Lock()


def shared(ticket: Ticket) -> Job:
    """This worker's one copy of the job."""
    with _loading:
        if ticket.job.path not in _loaded:
            for path in [path for path in _loaded if not path.exists()]:  # of runs that have ended
                del _loaded[path]
            _loaded[ticket.job.path] = load(ticket)
        return _loaded[ticket.job.path]
