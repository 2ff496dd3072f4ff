"""The row runner: calls a function as written, here while the work is small and on every core once it is not."""

import threading
from collections import deque
from concurrent.futures import Future, wait
from contextlib import nullcontext
from typing import Any, NamedTuple

import polars as pl

from headrace.frames.context import Context
from headrace.frames.values import dtype_of
from headrace.usercode.jobs import Failure, Job, prepare, timed
from headrace.usercode.pool import Parcel, Pool, cores
from headrace.usercode.randomness import Draws

WORKER_START_SECONDS = 0.15  # about what a worker takes to start; less work than this is done here
_HERE_SECONDS, _AWAY_SECONDS = 0.02, 0.08  # the work in one chunk of rows
_POLL_SECONDS = 0.1
_this_thread = threading.local()


def pool_of(context: Context) -> Pool:
    """The run's one pool. It has no process until it is given work."""
    return context.shared("worker pool", Pool, Pool.close)


def _keep_thread_state() -> None:
    """Python forgets a Polars thread between callbacks, which crashes libraries with state by thread, like pyproj.

    One more hold on the thread's state keeps it. Moving to a thread of our own would deadlock any call of Polars.
    """
    if not getattr(_this_thread, "kept", False):
        import ctypes

        ctypes.pythonapi.PyGILState_Ensure()
        _this_thread.kept = True


class _Compact(NamedTuple):
    """Pickles as the frame that these bytes hold."""

    stream: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return pl.read_ipc_stream, (self.stream,)


def _portable(chunk: pl.DataFrame) -> pl.DataFrame | _Compact:
    """A slice of a column of lists would take the text of the whole column with it to the worker."""
    if "List" not in (types := str(chunk.dtypes)) or "String" not in types or "Map" in types:
        return chunk
    own = chunk[pl.int_range(chunk.height, eager=True)]
    return _Compact(own.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue())


class Runner:
    """One job in one run. Polars calls it from several threads, each with its own batch."""

    def __init__(self, job: Job, context: Context) -> None:
        self.job, self.context = job, context
        self._turn = threading.Lock()  # one thread at a time runs the function in this process
        self._offered, self._rows, self._seconds = 0, 0, 0.0  # rows handed in, rows done, and the time that they took
        self._pace = _HERE_SECONDS  # seconds a row, lately
        self._parcel: Parcel | None = None
        self._starting: list[Future[Any]] = []
        self._stays_here = job.stateful or job.routine.survey.local or cores() == 1
        self._draws = Draws(job.routine, context.seed) if job.routine.survey.draws else None

    def patched(self, results: pl.Series | None, wanted: pl.Series, *arguments: pl.Series) -> pl.Series:
        """`results`, or else nulls, with the function's own result on the rows that are `wanted`."""
        if results is None:
            results = pl.Series(dtype=dtype_of(self.job.returns)).clear(len(wanted))
        if not wanted.any():
            return results
        batch = pl.DataFrame({str(n): column for n, column in enumerate(arguments or [wanted])})
        everywhere = not wanted.has_nulls() and wanted.all()
        wanted = wanted.fill_null(False)
        found = self._run(batch if everywhere else batch.filter(wanted))
        if isinstance(found, Failure):
            raise found.fault(wanted.arg_true()[found.index])
        return found if everywhere else found.gather(wanted.cum_sum().clip(1) - 1).zip_with(wanted, results)

    def _run(self, batch: pl.DataFrame) -> pl.Series | Failure:
        parts: list[pl.Series] = []
        away: deque[Future[Any]] = deque()
        sent = done = 0
        self._offered += batch.height
        try:
            while done < batch.height:
                self.context.stop_if_failed()
                if away or self._workers_ready():
                    pool = pool_of(self.context)
                    while sent < batch.height and len(away) < 2 * pool.size:
                        fair = -(-batch.height // pool.size)
                        chunk = batch.slice(sent, min(fair, self._chunk(_AWAY_SECONDS)))
                        away.append(pool.submit(timed, _portable(chunk), parcel=self._parcel))
                        sent += chunk.height
                    if not wait([away[0]], _POLL_SECONDS).done:
                        continue
                    part, seconds, endless = away.popleft().result()
                    part = self._with_source(part, batch.slice(done)) if isinstance(part, Failure) else part
                else:
                    part, seconds, endless = self._here(batch.slice(done, self._chunk(_HERE_SECONDS)))
                if isinstance(part, Failure):
                    return part._replace(index=done + part.index)
                if endless:
                    from headrace.frames.json import ENDLESS

                    self.context.warn(ENDLESS)
                parts.append(part)
                done += len(part)
                sent = max(sent, done)
                self._account(len(part), seconds)
        finally:
            for future in away:
                future.cancel()
        return pl.concat(parts)

    def _here(self, chunk: pl.DataFrame) -> tuple[pl.Series | Failure, float, bool]:
        _keep_thread_state()
        with self._turn, self._draws.in_place() if self._draws else nullcontext():
            return timed(self.job, chunk)

    def _with_source(self, failure: Failure, rows: pl.DataFrame) -> Failure:
        """A callable reaches a worker without its source lines, so let it fail here too for the traceback."""
        again = None if self.job.routine.folders else self._here(rows.slice(failure.index, 1))[0]
        return again._replace(index=failure.index) if isinstance(again, Failure) else failure

    def _chunk(self, seconds: float) -> int:
        """The rows that take about this long. It grows by steps, in case the first rows were the quick ones."""
        return max(1, min(int(seconds / self._pace), 8 * self._rows + 1))

    def _account(self, rows: int, seconds: float) -> None:
        with self._turn:
            first = not self._rows  # which may have paid for an import
            self._rows, self._seconds, self._pace = (
                self._rows + rows,
                self._seconds + seconds,
                max(seconds / rows, 1e-8),
            )
            if first or self._stays_here or self._parcel:
                return
            foreseen = self._seconds + (self._offered - self._rows) * self._pace * (self._seconds > _HERE_SECONDS)
            if foreseen > WORKER_START_SECONDS:
                self._start_workers()

    def _start_workers(self) -> None:
        """Start all but one, whose core goes on with the rows here. The last starts when the pool takes over."""
        try:
            self._parcel = Parcel(self.job.routine.pickled(self.job))
        except Exception:  # it holds something that cannot leave this process
            self._stays_here = True
            return
        pool = pool_of(self.context)
        self._starting = pool.warm(pool.size - 1, prepare, self._parcel) or [pool.submit(prepare, parcel=self._parcel)]

    def _workers_ready(self) -> bool:
        first = next((future for future in self._starting if future.done()), None)
        if first is None or first.cancelled() or first.exception():  # a worker that cannot load it is of no use
            return False
        pool = pool_of(self.context)
        pool.warm(pool.size, prepare, self._parcel)
        return True
