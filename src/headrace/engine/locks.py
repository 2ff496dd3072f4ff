"""File locks that the operating system drops when their process dies."""

import sqlite3
from pathlib import Path


class Lock:
    """An exclusive lock on a file, between processes and between threads, on every system.

    It is an empty SQLite transaction, which costs a tenth of a locking library's time to import.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None

    def acquire(self, wait: float = 24 * 3600) -> bool:
        """Take the lock, waiting at most so many seconds."""
        try:
            connection = sqlite3.connect(self._path, timeout=wait, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as refusal:
            raise OSError(0, "cannot create a lock file", str(self._path)) from refusal
        try:
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as refusal:
            connection.close()
            if refusal.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                return False
            raise OSError(0, str(refusal), str(self._path)) from refusal
        self._connection = connection
        return True

    def release(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def __enter__(self) -> None:
        if not self.acquire():
            raise OSError(0, "another run has held this lock for a day", str(self._path))

    def __exit__(self, *_: object) -> None:
        self.release()
