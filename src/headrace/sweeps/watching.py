"""Finding the files that a run depends on."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from headrace.files import WATCHERS, Copy

_watches: list["Watch"] = []
_NOT_THE_USERS = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))


class Watch:
    """Notes the files that Headrace requires, and those that users' Python imports or opens beside itself."""

    def __init__(self, results: Collection[Path]) -> None:
        """Nothing in the folders `results` is taken for a file that users' Python depends on."""
        self.paths: dict[str, Path] = {}  # every file that was required, by its path or the location it was copied from
        self._results = set(results)
        self._required: set[str] = set()  # since `take`
        self._folders: set[str] = set()  # of users' Python
        self._opened: set[str] = set()
        self._modules = 0

    @contextmanager
    def watching(self) -> Iterator["Watch"]:
        WATCHERS.append(self.require)
        _watches.append(self)
        try:
            yield self
        finally:
            WATCHERS.remove(self.require)
            _watches.remove(self)

    def require(self, path: Path) -> None:
        name = (isinstance(path, Copy) and path.label) or os.path.abspath(path)
        self._required.add(name)
        self.paths[name] = path
        if name.endswith(".py"):
            self.follow(path.parent)

    def follow(self, folder: Path) -> bool:
        """Watch what Python reads in a folder. Gives whether that is new."""
        _listen()
        known = len(self._folders)
        self._folders.add(os.path.join(os.path.abspath(folder), ""))
        return len(self._folders) > known

    @contextmanager
    def looking_away(self) -> Iterator[None]:
        folders, self._folders = self._folders, set()
        try:
            yield
        finally:
            self._folders = folders

    def take(self) -> set[str]:
        """The files required since the last call."""
        taken, self._required = self._required, set()
        return taken

    def code(self) -> set[str]:
        """What users' Python has read. A module is loaded once for many runs, so this counts for all of them."""
        if self._folders and self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            for module in list(sys.modules.values()):
                self.opened(getattr(module, "__dict__", {}).get("__file__"))
        return {name for name in self._opened - self.paths.keys() if os.path.isfile(name)}

    def opened(self, path: Any) -> None:
        if self._folders and isinstance(path, str | os.PathLike):
            name = os.path.abspath(path)
            ours = {"__pycache__", ".headrace", "site-packages"}.intersection(name.split(os.sep))
            homes = [folder for folder in self._folders if name.startswith(folder)]
            installed = any(
                name.startswith(root) and not home.startswith(root) for root in _NOT_THE_USERS for home in homes
            )
            if homes and not ours and not installed and self._results.isdisjoint(Path(name).parents):
                self._opened.add(name)


@cache
def _listen() -> None:
    """Python cannot remove an audit hook, so it is added only once users' code is in play."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watches and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            for watch in _watches:
                watch.opened(arguments[0])

    sys.addaudithook(hear)
