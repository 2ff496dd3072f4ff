"""Storage as hooks and scripts use it. During a run, what it saves joins that run's commit."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path, PurePosixPath
from typing import Any, Self, TypeVar

from headrace.api.datasets import within_a_run
from headrace.compat.tsdat._bases import FileHandler, instantiated
from headrace.compat.tsdat._helpers import DSUtil, get_start_time
from headrace.datasets import storing
from headrace.datasets.model import Dataset
from headrace.datasets.naming import inside, stamp_of
from headrace.datasets.shelf import Shelf
from headrace.dialects.tsdat import current, early, recipe
from headrace.dialects.tsdat.project import Project, read_early_storage
from headrace.dialects.tsdat.sections import Section, section_of
from headrace.formats._shelves import shelf_of

R = TypeVar("R")
PathLike = str | os.PathLike[str]


class Storage:
    """`section` is its config, which may be changed until a run starts."""

    def __init__(self, parameters: Mapping[str, Any] | None = None, handler: Any = None) -> None:
        self.section = Section(classname=f"tsdat.{type(self).__name__}", parameters=section_of(parameters or {}))
        self.project = Project(Path(), Section(), Path.cwd())
        self.run: Any = None  # the services of the run in progress
        if handler is not None:
            self.handler = handler

    @classmethod
    def of(cls, section: Section) -> Self:
        storage = cls()
        section["parameters"] = section_of(section.get("parameters") or {})
        storage.section = section
        return storage

    @property
    def parameters(self) -> Section:
        given: Section = self.section["parameters"]
        if "file_handlers" not in self.section:
            given.update(current.storage_parameters(self.section) | given)
            given["storage_root"] = Path(given["storage_root"])
        return given

    @property
    def handler(self) -> Any:
        return instantiated(self.section.get("handler") or {"classname": "tsdat.NetCDFHandler"})

    @handler.setter
    def handler(self, handler: Any) -> None:
        ready = {
            "classname": "tsdat.FileHandler",
            **{key: getattr(handler, key, None) for key in ("extension", "reader", "writer")},
        }
        self.section["handler"] = section_of(handler if isinstance(handler, Mapping) else ready)

    def _described(self, datastream: str = "") -> recipe.Storage:
        layout = early if "file_handlers" in self.section else current
        return layout.storage(self.project, self.section, recipe.datastream_fields(datastream))  # type: ignore[no-any-return]

    def _using(self, work: Callable[[Shelf], R], changes: bool = True) -> R:
        described = self._described()
        if self.run is not None:
            return work(shelf_of(self.run, described.layout))
        return within_a_run(described.root, lambda run: work(shelf_of(run, described.layout)), changes)

    def _store(self, dataset: Any) -> list[str]:
        layout = self._described(DSUtil.get_datastream_name(dataset)).layout
        return self._using(
            lambda shelf: [shelf.shown(name) for name in storing.store(shelf, Dataset.of(dataset), layout)]
        )

    def _put(self, source: PathLike, name: PurePosixPath) -> str:
        def put(shelf: Shelf) -> str:
            shelf.put(Path(source), name, "file", keep=True)
            return shelf.shown(name)

        return self._using(put)


class FileSystem(Storage):
    def save_data(self, dataset: Any, **_: Any) -> None:
        self._store(dataset)

    def fetch_data(self, start: datetime, end: datetime, datastream: str, metadata_kwargs: Any = None, **_: Any) -> Any:
        described, fields = self._described(), recipe.datastream_fields(datastream) | (metadata_kwargs or {})
        found, _files = self._using(
            lambda shelf: storing.fetch(shelf, described.layout, described.reader, fields, start, end), False
        )
        return found.to_xarray()

    def get_ancillary_filepath(
        self,
        title: str,
        root_dir: PathLike | None = None,
        extension: str = "png",
        dataset: Any = None,
        datastream: str | None = None,
        start: datetime | None = None,
        mkdirs: bool = True,
        **fields: str,
    ) -> Path:
        described = self._described(datastream or DSUtil.get_datastream_name(dataset))
        time = start or (None if dataset is None else get_start_time(dataset))
        attrs = {} if dataset is None else dataset.attrs
        name = storing.name_for(
            described.ancillary, attrs, time, title=title, extension=extension.lstrip("."), **fields
        )
        path = Path(root_dir or described.root) / name
        if mkdirs:
            path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def save_ancillary_file(
        self, filepath: PathLike, target_path: PathLike | None = None, datastream: str | None = None
    ) -> None:
        name = Path(filepath).name
        if target_path is None or (isinstance(target_path, str) and re.fullmatch(r"\w+\.[\w-]+\.\w{2,3}", target_path)):
            stream = str(target_path or datastream or DSUtil.get_datastream_name_from_filename(name))
            layout = self._described(stream).ancillary._replace(file="{name}")
            self._put(filepath, storing.name_for(layout, {}, stamp_of(name), name=name))
            return
        target, root = Path(target_path), self._described().root
        self._put(
            filepath,
            inside(str(target.absolute().relative_to(root) if target.absolute().is_relative_to(root) else target)),
        )

    @contextlib.contextmanager
    def uploadable_dir(self, datastream: str | None = None, **_: Any) -> Iterator[Path]:
        """A folder whose files are stored when the block ends: at the same paths, or among a datastream's plots."""
        with tempfile.TemporaryDirectory() as made:
            yield Path(made)
            for file in sorted(path for path in Path(made).rglob("*") if path.is_file()):
                if datastream and file.parent == Path(made):
                    self.save_ancillary_file(file, datastream=datastream)
                else:
                    self._put(file, PurePosixPath(file.relative_to(made).as_posix()))


class FileSystemS3(FileSystem):
    pass


class ZarrLocalStorage(FileSystem):
    pass


class S3Path(str):
    """A location in a bucket."""

    bucket_name: str
    bucket_path: str

    def __new__(cls, bucket_name: str, bucket_path: str = "", region_name: str | None = None) -> Self:
        path = super().__new__(cls, f"s3://{bucket_name}/{bucket_path.lstrip('/')}")
        path.bucket_name, path.bucket_path = bucket_name, bucket_path
        return path


class _Temporary:
    """`storage.tmp` of 0.2. Its files are removed when their block ends."""

    @contextlib.contextmanager
    def get_temp_filepath(self, filename: str | None = None, disposable: bool = True) -> Iterator[str]:
        with tempfile.TemporaryDirectory() as made:
            yield os.path.join(made, Path(filename or "file").name)

    @contextlib.contextmanager
    def fetch(self, file_path: PathLike, local_dir: Any = None, disposable: bool = True) -> Iterator[str]:
        with self.get_temp_filepath(os.fspath(file_path)) as copy:
            yield shutil.copyfile(file_path, copy)


class _Copies(list[str]):
    """Fetched files. Used as a block, it removes them at its end."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for path in self:
            os.remove(path)


class DatastreamStorage(Storage):
    """The storage of 0.2."""

    tmp = _tmp = _Temporary()

    def __init__(self, parameters: Mapping[str, Any] | None = None) -> None:
        super().__init__(parameters)
        usual = {"file_extension": ".nc", "file_pattern": r".*\.nc", "classname": "tsdat.NetCdfHandler"}
        self.section["file_handlers"] = section_of({"input": {"netcdf": usual}, "output": {"netcdf": usual}})

    @staticmethod
    def from_config(storage_config_file: PathLike) -> "DatastreamStorage":
        section = read_early_storage(Path(storage_config_file))
        section.setdefault("file_handlers", Section())
        return (AwsStorage if str(section.get("classname")).endswith("AwsStorage") else FilesystemStorage).of(section)

    @property
    def _root(self) -> str:
        return os.path.normpath(self.run.output_folder if self.run else self._described().root)

    @property
    def handler_registry(self) -> Self:
        return self

    def read(self, filename: str, **_: Any) -> Any:
        """Read a file with the first input handler that takes it."""
        for section in self.section["file_handlers"].get("input", {}).values():
            texts = section["file_pattern"]
            if any(re.match(text, str(filename)) for text in ([texts] if isinstance(texts, str) else texts)):
                return instantiated({key: section.get(key) for key in ("classname", "parameters")}).read(filename)
        return FileHandler.read(filename)

    def save(self, dataset_or_path: Any, new_filename: str | None = None) -> list[str]:
        if not isinstance(dataset_or_path, str | os.PathLike):
            return self._store(dataset_or_path)
        name = Path(new_filename or dataset_or_path).name
        folder = DSUtil.get_datastream_directory(DSUtil.get_datastream_name_from_filename(name))
        return [self._put(dataset_or_path, inside(f"{folder}/{name}"))]

    def _names(self, shelf: Shelf, datastream: str, start: str, end: str, filetype: str | None) -> list[PurePosixPath]:
        outputs = self.section["file_handlers"].get("output", {})

        def wanted(name: str) -> bool:
            if filetype in outputs:
                return name.endswith(outputs[filetype]["file_extension"]) and ".raw." not in name
            return filetype is None or (".raw." in name if filetype == "raw" else DSUtil.is_image(name))

        names = shelf.find(f"{DSUtil.get_datastream_directory(datastream)}/*")
        return [name for name in names if start <= DSUtil.get_date_from_filename(name.name) < end and wanted(name.name)]

    def find(self, datastream_name: str, start_time: str, end_time: str, filetype: str | None = None) -> list[str]:
        def paths(shelf: Shelf) -> list[str]:
            return [shelf.shown(name) for name in self._names(shelf, datastream_name, start_time, end_time, filetype)]

        return self._using(paths, changes=False)

    def exists(self, datastream_name: str, start_time: str, end_time: str, filetype: str | None = None) -> bool:
        return bool(self.find(datastream_name, start_time, end_time, filetype))

    def fetch(
        self,
        datastream_name: str,
        start_time: str,
        end_time: str,
        local_path: str | None = None,
        filetype: str | None = None,
    ) -> _Copies:
        def copies(shelf: Shelf) -> _Copies:
            folder = Path(local_path or (shelf.room() if self.run else tempfile.mkdtemp()))
            names = self._names(shelf, datastream_name, start_time, end_time, filetype)
            return _Copies(str(shutil.copyfile(str(shelf.get(name)), folder / name.name)) for name in names)

        return self._using(copies, changes=False)

    def delete(self, datastream_name: str, start_time: str, end_time: str, filetype: str | None = None) -> None:
        self._using(
            lambda shelf: list(map(shelf.remove, self._names(shelf, datastream_name, start_time, end_time, filetype)))
        )

    def previous(self, dataset: Any) -> Any:
        """The latest stored dataset that starts in the day before this one."""
        start, kind = get_start_time(dataset), next(iter(self.section["file_handlers"]["output"]))
        window = (f"{time:%Y%m%d.%H%M%S}" for time in (start - timedelta(days=1), start))
        with self.fetch(DSUtil.get_datastream_name(dataset), next(window), next(window), filetype=kind) as copies:
            return self.read(copies[-1]) if copies else None


class FilesystemStorage(DatastreamStorage):
    pass


class AwsStorage(DatastreamStorage):
    pass
