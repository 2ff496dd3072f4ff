"""A cluster as a `concurrent.futures` executor, for work that is in pieces already: sweep runs, files to ingest."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

from headrace.engine.cluster.connect import connected, threads_of
from headrace.engine.cluster.directory import working_in
from headrace.engine.cluster.failures import portable
from headrace.engine.cluster.preflight import check_workers, writable_probe
from headrace.plan.diagnostics import Code, Diagnostic, HeadraceError, error
from headrace.usercode.routines import Routine


class ClusterExecutor(Executor):
    """Each call runs in the client's working folder. Dask runs it again if its worker dies."""

    def __init__(self, client: Any, threads: int, functions: Iterable[Callable[..., Any]]) -> None:
        self.threads = threads
        self._inner = client.get_executor(pure=False)
        self._routines = [Routine("function", function) for function in functions]

    def submit(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Future[Any]:
        with ExitStack() as stack:
            for routine in self._routines:
                stack.enter_context(routine.by_value())
            try:
                call = cloudpickle.dumps(partial(function, *args, **options))
            except (pickle.PicklingError, TypeError, AttributeError) as refusal:
                raise error(Code.CLUSTER, "this cannot be sent to a worker", causes=[str(refusal)]) from None
        future: Future[Any] = self._inner.submit(headrace_call, Path.cwd(), call)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._inner.shutdown(wait and not cancel_futures)


def headrace_call(directory: Path, call: bytes) -> Any:
    try:
        with working_in(directory):
            return pickle.loads(call)()
    except HeadraceError as failure:
        cause = portable(failure)
    raise cause


@contextmanager
def executor_on(
    cluster: Any,
    files: Iterable[Path],
    output: Path | None,
    warn: Callable[[Diagnostic], None],
    functions: Iterable[Callable[..., Any]] = (),
) -> Iterator[ClusterExecutor]:
    """An executor whose workers all see `files`, and can write in `output`. `functions` are sent with their modules."""
    with connected(cluster) as client:
        executor = ClusterExecutor(client, threads_of(client, warn), functions)
        with writable_probe(output) as probe:
            check_workers(client, files, probe, output)
        try:
            yield executor
        finally:
            executor.shutdown(cancel_futures=True)
