"""Finding, before any work starts, the workers that could not do it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distributed import Client

from headrace.files import shown
from headrace.plan.diagnostics import Code, Diagnostic, HeadraceError, error, listing

_SHARE = "every worker needs the inputs and the output folder at the same paths, on shared storage"


def _inspector() -> Callable[..., dict[str, Any]]:
    """Being nested, the function travels whole, and so runs where Headrace is missing or is another version."""

    def inspect(directory: str, files: list[str], staging: str | None) -> dict[str, Any]:
        import importlib.metadata
        import os
        import platform

        try:
            from headrace.version import VERSION

            versions = {"Headrace": VERSION, "Polars": importlib.metadata.version("polars")}
        except ImportError:
            versions = {}
        paths = [os.path.join(directory, file) for file in files]
        return {
            "versions": {"Python": ".".join(platform.python_version_tuple()[:2]), **versions},
            "sizes": [os.path.getsize(path) if os.access(path, os.R_OK) else None for path in paths],
            "writes": staging is None or os.access(staging, os.W_OK),
        }

    return inspect


@contextmanager
def writable_probe(output: Path | None) -> Iterator[Path | None]:
    """A new folder inside `output`. Only a worker that shares its storage will find it."""
    if output is None:
        yield None
        return
    output.mkdir(parents=True, exist_ok=True)
    (probe := output.absolute() / f".probe-{os.urandom(6).hex()}").mkdir()
    try:
        yield probe
    finally:
        probe.rmdir()


def check_workers(client: Client, files: Iterable[Path], staging: Path | None, output: Path | None) -> None:
    """Every worker has our versions, sees `files` as they are here, and can write in `staging`, new in `output`."""
    paths = [path for path in dict.fromkeys(files) if path.is_file()]
    arguments = os.getcwd(), list(map(str, paths)), staging and str(staging)
    ours = _inspector()(*arguments)
    faults: dict[tuple[str, str], list[str]] = {}
    for worker, theirs in client.run(_inspector(), *arguments, on_error="return").items():
        for fault in _faults(ours, theirs, paths, output):
            faults.setdefault(fault, []).append(worker)
    mistakes: list[Diagnostic] = []
    for (message, hint), workers in list(faults.items())[:20]:
        causes = [f"this is so on {listing(sorted(workers), 3)}"]
        mistakes += error(Code.CLUSTER, message, causes=causes, help=hint).diagnostics
    if mistakes:
        raise HeadraceError(mistakes)


def _faults(ours: dict[str, Any], theirs: Any, paths: list[Path], output: Path | None) -> Iterable[tuple[str, str]]:
    same = "install the same versions everywhere"
    if isinstance(theirs, OSError):  # it has just died, and Dask will do without it
        return
    if isinstance(theirs, BaseException):
        yield f"a worker cannot run Headrace's code: {theirs!r}", same
        return
    for name, version in ours["versions"].items():
        if (found := theirs["versions"].get(name)) != version:
            has = f"has {name} {found}" if found else f"does not have {name}"
            yield f"a worker {has}, but this machine has {version}", same
            return
    for path, size, found in zip(paths, ours["sizes"], theirs["sizes"], strict=True):
        if found != size and (label := getattr(path, "label", None)):
            yield f"a worker cannot see the copy of `{label}`", "set TMPDIR to a folder on shared storage"
        elif found != size:
            yield f"a worker {'cannot see' if found is None else 'sees another file at'} `{shown(path)}`", _SHARE
    if output and not theirs["writes"]:
        yield f"a worker cannot write in the output folder `{shown(output)}`", _SHARE
