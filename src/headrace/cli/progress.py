"""A progress bar, shown on a terminal once a run has taken a while."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from headrace.engine.options import Progress

_PATIENCE_SECONDS = 0.7


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    started = time.monotonic()
    with ExitStack() as stack:
        bar: Any = None

        def show(progress: Progress) -> None:
            nonlocal bar
            if time.monotonic() - started < _PATIENCE_SECONDS:
                return
            bar = bar or stack.enter_context(_bar())
            phase = f", phase {progress.phase} of {progress.phases}" if progress.phases > 1 else ""
            total = progress.total and max(progress.total, progress.rows + 1)
            bar.update(
                bar.task_ids[0],
                completed=progress.rows,
                total=total,
                description=f"{progress.rows:,} rows read{phase}",
                refresh=True,
            )

        yield show


def _bar() -> Any:
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.TaskProgressColumn(), "{task.description}", progress.TimeElapsedColumn())
    bar = progress.Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    )
    bar.add_task("", total=None)
    return bar
