"""The threads that run queries. One is kept between runs: a new one costs a small run a third of its time."""

import os
import queue
import threading
from collections.abc import Callable

_STACK_BYTES = 256 << 20  # Polars recurses over a plan, and a pipeline may have thousands of steps

Job = tuple[Callable[[], None], threading.Event]
_idle: "list[queue.SimpleQueue[Job]]" = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def in_background(work: Callable[[], None]) -> threading.Event:
    """Start `work`, which must not raise, in a thread with a large stack. The event is set when it is done."""
    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = queue.SimpleQueue()
        previous = threading.stack_size(_STACK_BYTES)
        threading.Thread(target=_serve, args=(jobs,), name="headrace-run", daemon=True).start()
        threading.stack_size(previous)
    done = threading.Event()
    jobs.put((work, done))
    return done


def _serve(jobs: "queue.SimpleQueue[Job]") -> None:
    while True:
        work, done = jobs.get()
        work()
        del work  # so that an idle thread holds none of a run's rows
        _idle.append(jobs)
        done.set()
