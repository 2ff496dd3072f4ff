"""Running a user's Python script, as `python script.py` would, with the import aliases in force."""

import os
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.files import require_file, shown
from headrace.plan.diagnostics import Code, HeadraceError, error
from headrace.plan.spans import Place

if TYPE_CHECKING:
    from headrace.engine.record import Output, Run


class Script:
    """A run of a script. `seed`, `output` and `cluster` are the defaults of the pipelines that it runs."""

    def __init__(self, seed: int | None = None, output: Path | None = None, cluster: Any = None) -> None:
        self.seed, self.output, self.cluster = seed, output, cluster
        self.runs: list[Run] = []
        self.namespace: dict[str, Any] = {}  # the script's globals, once it has finished

    def connected(self, cluster: Any) -> AbstractContextManager[Any]:
        """A client of `cluster`, or else of the script's own; None if there is neither, or for False."""
        if cluster is None or cluster is False:
            return nullcontext(self.cluster if cluster is None else None)
        from headrace.engine.cluster.connect import connected

        return connected(cluster)

    @property
    def outputs(self) -> "dict[str, Output]":
        """What its runs wrote. Of several outputs with one name, the last."""
        return {name: output for run in self.runs for name, output in run.outputs.items()}


_running: list[Script] = []


def current_script() -> Script:
    """The script that is running, or else one with no defaults that nobody keeps."""
    return _running[-1] if _running else Script()


def is_script(target: str | os.PathLike[str]) -> bool:
    return os.fspath(target).lower().endswith(".py")


def run_script(
    path: str | os.PathLike[str],
    arguments: Iterable[str | os.PathLike[str]] = (),
    *,
    seed: int | None = None,
    output: str | os.PathLike[str] | None = None,
    cluster: Any = None,
) -> Script:
    """Run a script as `__main__`. An exception becomes an error at the script's line; `sys.exit(N)` passes through."""
    import runpy

    from headrace.usercode.aliases import aliases

    require_file(Path(path))
    file = os.path.abspath(path)
    script = Script(seed, None if output is None else Path(output).absolute(), current_script().cluster)
    argv, search = sys.argv, sys.path[:]
    sys.argv = [file, *(os.fspath(argument) for argument in arguments)]
    sys.path.insert(0, os.path.dirname(file))
    _running.append(script)
    try:
        with script.connected(cluster) as script.cluster, aliases():
            script.namespace = runpy.run_path(file, run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise
    except (HeadraceError, BrokenPipeError):
        raise
    except Exception as failure:
        raise _located(failure, file) from failure
    finally:
        _running.remove(script)
        sys.argv, sys.path[:] = argv, search
    return script


def _located(failure: Exception, file: str) -> HeadraceError:
    """The failure at the deepest line of the user's own files, with the calls that led there."""
    import traceback

    folder = os.path.join(os.path.dirname(file), "")
    frames = traceback.extract_tb(failure.__traceback__)
    own = [(f.filename, f.lineno) for f in frames if f.filename.startswith(folder) and "-packages" not in f.filename]
    message = str(failure)
    if isinstance(failure, SyntaxError) and failure.filename:
        own.append((failure.filename, failure.lineno))
        message = failure.msg
    name, line = own.pop() if own else (file, None)
    return error(
        Code.USER_CODE,
        f"the script raised {type(failure).__name__}: {message}".removesuffix(": "),
        Place(shown(Path(name)), line or 0),
        causes=[f"called from {shown(Path(caller))}:{number}" for caller, number in reversed(own[-5:])],
    )
