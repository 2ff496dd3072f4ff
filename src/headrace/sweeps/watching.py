"""Finding the files that a run depends on."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from headrace.files import WATCHERS

_watches: list["Watch"] = []
_NOT_THE_USERS = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))


class Watch:
    """Notes the files that Headrace requires, and those that users' Python imports or opens beside itself."""

    def __init__(self) -> None:
        self._required: set[str] = set()  # since `take`
        self._ever_required: set[str] = set()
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
        name = os.path.abspath(path)
        self._required.add(name)
        self._ever_required.add(name)
        if name.endswith(".py"):
            _listen()
            self._folders.add(os.path.join(os.path.dirname(name), ""))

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
        return {name for name in self._opened - self._ever_required if os.path.isfile(name)}

    def opened(self, path: Any) -> None:
        if self._folders and isinstance(path, str | os.PathLike):
            name = os.path.abspath(path)
            ours = {"__pycache__", ".headrace", "site-packages"}.intersection(name.split(os.sep))
            homes = [folder for folder in self._folders if name.startswith(folder)]
            installed = any(
                name.startswith(root) and not home.startswith(root) for root in _NOT_THE_USERS for home in homes
            )
            if homes and not ours and not installed:
                self._opened.add(name)


@cache
def _listen() -> None:
    """Python cannot remove an audit hook, so it is added only once users' code is in play."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watches and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            for watch in _watches:
                watch.opened(arguments[0])

    sys.addaudithook(hear)
