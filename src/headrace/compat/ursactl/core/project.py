import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from headrace.compat.ursactl.core import dataset as data
from headrace.compat.ursactl.core import pipeline as pipe
from headrace.compat.ursactl.core.exc import UrsaBadProjectName, UrsaCtlError, UrsaProjectNotDefined
from headrace.dialects.ursa import find_root, project
from headrace.plan.diagnostics import Code, HeadraceError, error

__all__ = ["Project"]


class Project:
    """An Ursa project folder: the one that is named, or the nearest to the working folder, or else to the script."""

    description = None
    is_archived = False

    def __init__(self, uuid: str | os.PathLike[str] | None = None) -> None:
        root = find_root(Path()) or find_root(Path(sys.argv[0]).parent)
        if uuid is not None:
            named = find_root(Path(uuid)) if os.path.isdir(uuid) else None
            root = named or (root if root and os.fspath(uuid) in (root.name, root.parent.name) else None)
        if root is None:
            hint = "a project is a folder that holds `pipelines`, itself or under `ursa`"
            mistake = error(Code.PROJECT, f"there is no project {'here' if uuid is None else f'`{uuid}`'}", help=hint)
            raise (UrsaProjectNotDefined if uuid is None else UrsaBadProjectName)(mistake.diagnostics)
        self.folder = root
        self.uuid, self.name, self.project = str(root), (root.parent if root.name == "ursa" else root).name, self

    def pipeline(self, path: str) -> pipe.Pipeline:
        with self._definitions() as found:
            return pipe.Pipeline(self, path, found.find("pipeline", path).plain)

    def pipelines(self) -> Iterator[pipe.Pipeline]:
        with self._definitions() as found:
            return iter([pipe.Pipeline(self, path, node.plain) for path, node in found.defined["pipeline"].items()])

    def dataset(self, path: str) -> data.Dataset:
        with self._definitions() as found:
            return data.Dataset(self, found.dataset(path))

    def datasets(self) -> Iterator[data.Dataset]:
        """Those with a sidecar, then those that runs have made."""
        with self._definitions() as found:
            return iter([data.Dataset(self, stored) for stored in found.datasets()])

    def Pipeline(self, uuid: str) -> pipe.Pipeline:  # noqa: N802
        return self.pipeline(uuid)

    def Dataset(self, uuid: str) -> data.Dataset:  # noqa: N802
        return self.dataset(uuid)

    @contextmanager
    def _definitions(self) -> Iterator[project.Project]:
        try:
            yield project.Project(self.folder)
        except HeadraceError as mistake:
            raise UrsaCtlError(mistake.diagnostics) from None

    def __repr__(self) -> str:
        return f"<Project {self.folder}>"
