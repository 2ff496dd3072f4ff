"""Importing the two GDAL bindings without the libraries that they would import only in case they are wanted."""

import importlib
import importlib.util
import sys
import threading
from functools import cache
from types import ModuleType
from typing import Any

from headrace.extras import require

# Together these take longer to import than a model of 200,000 buildings takes to run.
_UNWANTED = {"pyogrio": ("pandas", "geopandas", "pyproj"), "rasterio": ("boto3",)}
_IMPORTING = threading.RLock()


class _Deferred(ModuleType):
    """Stands for an installed library. It imports the real one when anything but its version is asked for."""

    def __getattr__(self, name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(self.__name__)
        _withdraw(self)
        return getattr(importlib.import_module(self.__name__), name)


def _withdraw(module: ModuleType) -> None:
    if sys.modules.get(module.__name__) is module:
        del sys.modules[module.__name__]


@cache
def binding(name: str) -> Any:
    """`pyogrio` or `rasterio`."""
    with _IMPORTING:
        unwanted = [other for other in _UNWANTED[name] if other not in sys.modules and importlib.util.find_spec(other)]
        deferred = {other: _Deferred(other) for other in unwanted}
        sys.modules.update(deferred)
        try:
            return require(name, "geo")
        finally:
            for module in deferred.values():
                _withdraw(module)
