"""The classes that users extend. Options are annotated class attributes, as in a pydantic model."""

import copy
import importlib
import inspect
import re
import typing
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar, NamedTuple

from headrace.dialects.tsdat.sections import Section, section_of
from headrace.extras import require


class ParameterizedClass:
    """pydantic checks the options that a subclass declares. It is imported only for a class that has some."""

    def __init_subclass__(cls, **_: Any) -> None:
        """Takes pydantic's class keywords, such as `extra`."""

    def __init__(self, **options: Any) -> None:
        model = _model(type(self))  # type: ignore[arg-type]
        declared = {key: value for key, value in options.items() if model and key in model.model_fields}
        vars(self).update({key: section_of(value) for key, value in options.items()})
        if model is not None:
            vars(self).update(dict(model(**declared)))
        if "parameters" not in vars(self):
            self.parameters = copy.deepcopy(getattr(self, "parameters", Section()))

    def __repr_name__(self) -> str:
        return type(self).__name__


@cache
def _model(cls: type) -> Any:
    theirs = [base for base in reversed(cls.__mro__) if not base.__module__.startswith(("headrace.", "builtins"))]
    hints = {name: hint for base in theirs for name, hint in inspect.get_annotations(base, eval_str=True).items()}
    hints = {name: hint for name, hint in hints.items() if name[0] != "_" and typing.get_origin(hint) is not ClassVar}
    if not hints:
        return None
    pydantic = require("pydantic", "ingest")
    members = {name: value for base in theirs for name, value in vars(base).items()}
    return pydantic.create_model(
        cls.__name__,
        __config__=pydantic.ConfigDict(arbitrary_types_allowed=True, protected_namespaces=()),
        __validators__={name: value for name, value in members.items() if hasattr(value, "decorator_info")},
        **{name: (hint, members.get(name, getattr(cls, name, ...))) for name, hint in hints.items()},
    )


def class_named(classname: str) -> Any:
    module, _, name = classname.rpartition(".")
    return getattr(importlib.import_module(re.sub(r"^tsdat\b.*", "headrace.compat.tsdat", module)), name)


def instantiated(value: Any) -> Any:
    """A config with an object in place of each mapping that has a `classname`, innermost first."""
    if isinstance(value, list):
        return [instantiated(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    options = Section({key: instantiated(part) for key, part in value.items() if key != "classname"})
    return class_named(value["classname"])(**options) if "classname" in value else options


class DataReader(ParameterizedClass):
    def read(self, input_key: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `read`")


class ArchiveReader(DataReader):
    exclude = r".*\_\_MACOSX/.*|.*\.DS_Store"


class DataConverter(ParameterizedClass):
    def convert(self, data: Any, variable_name: str, dataset_config: Any, retrieved_dataset: Any, **more: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `convert`")


class DataWriter(ParameterizedClass):
    def write(self, dataset: Any, filepath: Any = None, **more: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no `write`")


class FileWriter(DataWriter):
    file_extension = ""


class DataHandler(ParameterizedClass):
    """A reader and a writer. Each takes its part of the handler's `parameters`."""

    reader: Any
    writer: Any

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for role in ("reader", "writer"):
            if isinstance(self.parameters, Mapping) and (given := self.parameters.get(role)):
                setattr(self, role, type(getattr(self, role))(parameters=given))


class FileHandler(DataHandler):
    """In 0.2, also the register of handlers by file name."""

    extension = ""
    READERS: ClassVar[dict[str, Any]] = {}

    @staticmethod
    def read(filename: str, **more: Any) -> Any:
        from headrace.compat.tsdat._builtins import CLASSES

        usual = {r".*\.nc$": CLASSES["NetCdfHandler"](), r".*\.csv$": CLASSES["CsvHandler"]()}
        handlers = [*FileHandler.READERS.items(), *usual.items()]
        return next((found.read(filename, **more) for text, found in handlers if re.match(text, str(filename))), None)


def register_filehandler(patterns: str | list[str]) -> Callable[[Any], Any]:
    def register(handler: Any) -> Any:
        FileHandler.READERS |= dict.fromkeys([patterns] if isinstance(patterns, str) else patterns, handler())
        return handler

    return register


class Retriever(ParameterizedClass):
    """For annotations. The plan does the retrieving."""


DefaultRetriever = StorageRetriever = Retriever


class RetrievedDataset(NamedTuple):
    coords: dict[str, Any]
    data_vars: dict[str, Any]

    @classmethod
    def from_xr_dataset(cls, dataset: Any) -> "RetrievedDataset":
        return cls(dict(dataset.coords), dict(dataset.data_vars))


class _Quality(ParameterizedClass):
    """In 0.2 it is given the dataset when it is made; later, when it is run."""

    def __init__(self, *given: Any, **options: Any) -> None:
        named = dict(zip(("ds", "previous_data", "definition", "parameters"), given, strict=False)) | options
        if "ds" not in named:
            super().__init__(**options)
            return
        self.ds, self._previous = named["ds"], named.get("previous_data")
        self.definition = self.quality_manager = named.get("definition", named.get("quality_manager"))
        self.params = self.parameters = named.get("parameters") or Section()

    @property
    def previous_data(self) -> Any:
        """The stored dataset before this one. It is read only if asked for."""
        if callable(self._previous):
            self._previous = self._previous()
        return self._previous

    @previous_data.setter
    def previous_data(self, dataset: Any) -> None:
        self._previous = dataset

    def run(self, *given: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `run`")


class QualityChecker(_Quality):
    pass


class QualityHandler(_Quality):
    def record_correction(self, variable_name: str) -> None:
        from headrace.datasets.model import add_note

        if note := self.params.get("correction"):
            add_note(self.ds[variable_name].attrs, note)


class _WithParameters:
    def __init__(self, parameters: Mapping[str, Any] | None = None) -> None:
        self.parameters = section_of(parameters or {})


class AbstractFileHandler(_WithParameters):
    def read(self, filename: str, **more: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `read`")

    def write(self, ds: Any, filename: str, config: Any = None, **more: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no `write`")


class Converter(_WithParameters):
    def run(self, data: Any, in_units: str, out_units: str) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `run`")
