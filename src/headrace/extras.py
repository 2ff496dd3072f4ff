"""Importing the heavy libraries that come with an extra."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from headrace.plan.diagnostics import Code, HeadraceError, error

_LIBRARIES = {
    "geo": ("shapely", "pyproj", "pyogrio", "rasterio", "scipy"),
    "ingest": ("xarray", "netCDF4", "pint", "zarr", "h5py", "pydantic"),
    "rdf": ("pyoxigraph",),
    "pandas": ("pandas", "pyarrow"),
}


def require(module: str, extra: str) -> Any:
    """The module, or an error that names the install command."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as missing:
        raise _not_installed(missing, extra) from None


@contextmanager
def naming_extras() -> Iterator[None]:
    """Give the same error for a plain `import` of an extra's library."""
    try:
        yield
    except ModuleNotFoundError as missing:
        extra = next(
            (extra for extra, names in _LIBRARIES.items() if (missing.name or "").split(".")[0] in names), None
        )
        if extra is None:
            raise
        raise _not_installed(missing, extra) from None


def _not_installed(missing: ModuleNotFoundError, extra: str) -> HeadraceError:
    hint = f'in the Headrace folder, run `pip install ".[{extra}]"`'
    return error(Code.MISSING_EXTRA, f"this needs `{missing.name}`, which is not installed", help=hint)
