"""The Python API: assembles an environment, picks the dialect and runs the stages."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from headrace.api.pipelines import Pipeline
from headrace.api.scripts import is_script, run_script
from headrace.dialects import Request, Written
from headrace.plan.environment import Settings

__all__ = ["Pipeline", "expr", "load", "pipeline", "run"]

PathLike = str | os.PathLike[str]
_RUN_OPTIONS = ("output", "seed", "limit", "dry_run", "max_rejected", "cluster", "allow_deletions")


def load(
    target: PathLike,
    files: Iterable[PathLike] = (),
    *,
    params: Mapping[str, Any] | None = None,
    variables: Mapping[str, str] | None = None,
    inputs: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    project: PathLike | None = None,
    dialect: str | None = None,
    format: str | None = None,
    detect_types: bool = False,
    translate: bool = True,
) -> Pipeline:
    """A pipeline from any target: a file in any dialect, or the id of a model in `project.ini`.

    `params` are Python values, so a `str` is Text; wrap an expression in `expr`. `inputs` are frames by the name that
    `input(...)` reads them under. `format` is the default format of the outputs.
    """
    request = Request(
        os.fspath(target),
        files=[Path(file) for file in files],
        parameters=params or {},
        variables=variables or {},
        project=None if project is None else Path(project),
    )
    return Pipeline(request, Settings(Path(), format, detect_types, translate, inputs or {}, functions or {}), dialect)


def pipeline(text: str, **options: Any) -> Pipeline:
    """A pipeline from native text. It takes the options of `load`, and sees the `project.ini` in the working folder."""
    loaded = load(text, **options)
    return Pipeline(loaded.request._replace(is_text=True), loaded.settings, loaded.dialect)


def run(target: PathLike, files: Iterable[PathLike] = (), **options: Any) -> Any:
    """Load a target and run it, giving its `Run`. It takes the options of `load` and of `Pipeline.run`.

    A `.py` script takes `files` as its arguments, and `seed`, `output` and `cluster`. It gives a `Script`.
    """
    if is_script(target):
        return run_script(target, files, **options)
    for_run = {name: options.pop(name) for name in _RUN_OPTIONS if name in options}
    return load(target, files, **options).run(**for_run)


def expr(text: str) -> Written:
    """A parameter's value as an expression, such as `expr("depth * 2")`."""
    return Written(text)
