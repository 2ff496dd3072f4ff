"""Staging files, and putting all of them in place or none.

A run writes in a folder of its own under `.headrace/staging`. To commit it writes a journal of renames and deletions,
then carries them out. The next run finishes any journal that it finds, and removes the folders of dead runs.
"""

import itertools
import json
import os
import shutil
import threading
from pathlib import Path

from headrace.engine.locks import Lock
from headrace.plan.diagnostics import Code, error

STATE_FOLDER = ".headrace"
JOURNAL_VERSION = 1


class Transaction:
    def __init__(self, home: Path, name: str) -> None:
        """Begin, keeping state under the folder `home`."""
        self._state = home.absolute() / STATE_FOLDER
        self.folder = self._state / "staging" / name
        self._actions: dict[Path, tuple[int, Path | None]] = {}  # by target: its turn, and the staged file or None
        self._numbers = itertools.count()
        self._guard = threading.Lock()
        self._alive = Lock(self.folder / "alive")
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with Lock(self._state / "lock"):
            self._recover()
            self.folder.mkdir()
            self._alive.acquire()

    def scratch(self, suffix: str = "") -> Path:
        return self.folder / f"{next(self._numbers)}{suffix}"

    def stage(self, target: Path, turn: int = 0) -> Path:
        """Where to write the file or folder that becomes `target`. Lower turns are put in place first."""
        with self._guard:
            staged = self._actions.get(target.absolute(), (0, None))[1] or self.scratch(".part" + target.suffix)
            self._actions[target.absolute()] = (turn, staged)
        return staged

    def staged(self, target: Path) -> Path | None:
        return self._actions.get(target.absolute(), (0, None))[1]

    def remove(self, target: Path, turn: int = 0) -> None:
        self._actions.setdefault(target.absolute(), (turn, None))

    def commit(self) -> None:
        with Lock(self._state / "lock"):
            self._recover()
            ordered = sorted(self._actions.items(), key=lambda action: action[1][0])
            for target, (_, staged) in ordered:
                _refuse_if_held(target, staged)
            entries = [
                {"to": self._relative(target), "from": staged and self._relative(self._beside(target, staged))}
                for target, (_, staged) in ordered
            ]
            draft = self.scratch()
            draft.write_text(json.dumps({"version": JOURNAL_VERSION, "entries": entries}), encoding="utf-8")
            draft.replace(self.folder / "journal.json")
            _replay(self.folder)

    def close(self) -> None:
        """End the transaction. Staged files are dropped, unless a journal is left for the next run to finish."""
        self._alive.release()
        if not (self.folder / "journal.json").exists():
            shutil.rmtree(self.folder, ignore_errors=True)

    def _recover(self) -> None:
        for folder in sorted(self.folder.parent.iterdir()):
            if folder == self.folder or not folder.is_dir():
                continue
            alive = Lock(folder / "alive")
            try:
                if not alive.acquire(wait=0):
                    continue
            except OSError:  # its own run removed it just now
                continue
            alive.release()
            if (folder / "journal.json").exists():
                _replay(folder)
            shutil.rmtree(folder, ignore_errors=True)

    def _beside(self, target: Path, staged: Path) -> Path:
        """The staged file, on the same file system as its target so that a rename will do."""
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.parent.stat().st_dev == staged.stat().st_dev:
            return staged
        return Path(shutil.move(staged, target.with_name(f".{target.name}.staged")))

    def _relative(self, path: Path) -> str:
        """Paths inside the home folder are kept relative, so that a folder moved after a crash still recovers."""
        home = self._state.parent
        return str(path.relative_to(home) if path.is_relative_to(home) else path)


def _refuse_if_held(target: Path, staged: Path | None) -> None:
    """Find now, while the old results are whole, what would stop a rename."""
    if target.is_dir() and staged is not None and not staged.is_dir():
        raise error(Code.OUTPUT, f"`{target}` is a folder, so a file cannot take its place")
    try:
        if target.exists():
            os.replace(target, target)  # Windows refuses while another program has it open
    except PermissionError:
        message = f"`{target}` cannot be replaced: another program has it open, or it is protected"
        raise error(Code.OUTPUT, message, help="close it and run again; the old results are untouched") from None


def _replay(folder: Path) -> None:
    """Carry out a journal. Doing so again, from any point, gives the same result."""
    home, path = folder.parents[2], folder / "journal.json"
    journal = json.loads(path.read_text(encoding="utf-8"))
    if journal["version"] > JOURNAL_VERSION:
        raise error(
            Code.OUTPUT, f"`{path}` was left by a newer Headrace", help="run once with that version to finish it"
        )
    for number, entry in enumerate(journal["entries"]):
        target, staged = home / entry["to"], entry["from"] and home / entry["from"]
        if staged and not staged.exists():
            continue
        if target.is_dir():
            target.replace(folder / f"old-{number}")
        if staged:
            target.parent.mkdir(parents=True, exist_ok=True)
            staged.replace(target)
        else:
            target.unlink(missing_ok=True)
    path.unlink()
