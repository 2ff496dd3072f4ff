"""File locks that the operating system drops when their process dies."""

import contextlib
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_DAY = 24 * 3600
_PAUSE = 0.1
_EXCLUSIVE = "PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE"
_SHARED = "BEGIN; SELECT count(*) FROM sqlite_master"


class Lock:
    """A lock on a file, between processes and between threads, on every system.

    It is an empty SQLite transaction, which costs a tenth of a locking library's time to import.
    """

    def __init__(self, path: Path, on_wait: Callable[[], object] = lambda: None) -> None:
        self._path = path
        self._on_wait = on_wait
        self._connection: sqlite3.Connection | None = None

    def acquire(self, wait: float = _DAY, *, shared: bool = False) -> bool:
        """Take the lock, waiting at most so many seconds. A shared one keeps out only those who want it alone."""
        deadline = time.monotonic() + wait
        while not self._try(min(wait, _PAUSE), shared):  # in short waits, since SQLite's own takes no signal
            self._on_wait()
            if time.monotonic() >= deadline:
                return False
        return True

    def _try(self, wait: float, shared: bool) -> bool:
        try:
            connection = sqlite3.connect(self._path, timeout=wait, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as refusal:
            raise OSError(0, "cannot create a lock file", str(self._path)) from refusal
        try:
            connection.executescript(_SHARED if shared else _EXCLUSIVE)
        except sqlite3.Error as refusal:
            connection.close()
            if refusal.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                return False
            raise OSError(0, str(refusal), str(self._path)) from refusal
        self._connection = connection
        return True

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        """Share the lock. One who may not write in its folder goes without."""
        with contextlib.suppress(OSError):
            self.acquire(shared=True)
        try:
            yield
        finally:
            self.release()

    def release(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def __enter__(self) -> None:
        if not self.acquire():
            raise OSError(0, "another run has held this lock for a day", str(self._path))

    def __exit__(self, *_: object) -> None:
        self.release()
