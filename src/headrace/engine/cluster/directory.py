"""Running a task in the client's working folder, so that relative paths and messages mean what they do there."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

R = TypeVar("R")


class _Tenancy:
    """A process has one working folder, so tasks that want another one wait their turn."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.folder: Path | None = None
        self.tasks = 0
        self.home = ""


_TENANCY = _Tenancy()


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """A worker that lacks the folder stays where it is: a plan with only absolute paths does not need it."""
    state = _TENANCY
    with state.changed:
        state.changed.wait_for(lambda: not state.tasks or state.folder == folder)
        if not state.tasks:
            state.folder, state.home = folder, ""
            with suppress(OSError):
                state.home = os.getcwd()
            with suppress(OSError):
                os.chdir(folder)
        state.tasks += 1
    try:
        yield
    finally:
        with state.changed:
            state.tasks -= 1
            if not state.tasks:
                with suppress(OSError):
                    os.chdir(state.home)
                state.changed.notify_all()


def called_in(folder: Path, function: Callable[..., R], /, *args: Any, **options: Any) -> R:
    with working_in(folder):
        return function(*args, **options)
