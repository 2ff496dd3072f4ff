"""The stored files as one run sees them: what is in the output folder, and over that what the run has staged."""

import hashlib
import shutil
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from headrace.datasets.naming import inside

if TYPE_CHECKING:
    from headrace.frames.services import Services


class Shelf:
    def __init__(self, run: "Services") -> None:
        self.run = run
        self.root = run.output_folder.absolute()
        self._changes: dict[PurePosixPath, Path | None] = {}

    @classmethod
    def of(cls, run: "Services") -> "Shelf":
        return run.context.shared(Shelf, lambda: cls(run))

    def room(self) -> Path:
        """An empty folder that goes when the run ends."""
        folder = self.run.scratch()
        folder.mkdir()
        return folder

    def shown(self, name: PurePosixPath) -> str:
        """Where a stored file is, or will be."""
        return str(self.root / name)

    def get(self, name: PurePosixPath) -> Path | None:
        """A path at which a stored file can be read, if there is one."""
        return self._changes[name] if name in self._changes else self._stored(name)

    def _stored(self, name: PurePosixPath) -> Path | None:
        return self.root / name if (self.root / name).exists() else None

    def find(self, pattern: str) -> list[PurePosixPath]:
        """The stored files that match a glob."""
        found = self._matching(inside(pattern)) | {name for name in self._changes if name.match(pattern)}
        return sorted(name for name in found if self._changes.get(name, True) and name.parts[0] != ".headrace")

    def _matching(self, pattern: PurePosixPath) -> set[PurePosixPath]:
        return {PurePosixPath(path.relative_to(self.root).as_posix()) for path in self.root.glob(str(pattern))}

    def put(self, source: Path, name: PurePosixPath, format: str, rows: int = 0, keep: bool = False) -> None:
        """Store a file or folder if the run succeeds. Unless `keep`, the source is moved."""
        staged = self._changes[name] = self._stage(inside(str(name)), format, rows)
        (shutil.move if not keep else shutil.copytree if source.is_dir() else shutil.copyfile)(source, staged)

    def _stage(self, name: PurePosixPath, format: str, rows: int) -> Path:
        staged = self.run.stage(self.root / name)
        if staged.is_dir():
            shutil.rmtree(staged)
        if not self._changes.get(name):
            self.run.wrote(name.name, Path(name), format, rows)
        return staged

    def remove(self, name: PurePosixPath) -> None:
        self.run.remove(self.root / inside(str(name)))
        self._changes.setdefault(name, None)

    def reserve(self, name: PurePosixPath) -> None:
        """Wait until no other run is storing under this name, and keep them out until this one ends."""
        self.run.hold(str(name))

    def note(self, name: PurePosixPath) -> Path:
        """Where Headrace keeps what it knows about a stored file."""
        return self.root / ".headrace" / "lengths" / hashlib.sha256(str(name).encode()).hexdigest()[:32]
