"""Which pipeline runs which raw files."""

import os
import re
from pathlib import Path

from headrace.dialects import Request
from headrace.dialects.tsdat import configs_in
from headrace.dialects.tsdat.current import is_value_added
from headrace.dialects.tsdat.lowering import DATES_HELP, project_of
from headrace.dialects.tsdat.sections import at, pattern, read_config, take
from headrace.files import shown
from headrace.plan.diagnostics import Code, Diagnostic, error, listing, warning
from headrace.plan.spans import Place


def runs_of(request: Request, clump: bool, every_match: bool) -> tuple[list[Request], list[Diagnostic]]:
    folder = os.path.isdir(request.target)
    if not folder and is_value_added(project_of(request)):
        dates = dict(zip(("begin", "end"), map(str, request.files), strict=False))
        run = request._replace(files=(), parameters={**request.parameters, **dates})
        if len(request.files) > 2 or not {"begin", "end"} <= run.parameters.keys():
            raise error(Code.ARGUMENT, "a value-added pipeline runs from a start to an end", help=DATES_HELP)
        return [run], []
    files = list(dict.fromkeys(Path(os.path.abspath(file)) for given in request.files for file in _files(given)))
    if not files:
        raise error(Code.ARGUMENT, "there are no raw files to run", help="name them after the config")
    chosen, problems = (
        _by_trigger(Path(request.target), files, every_match) if folder else ({request.target: files}, [])
    )
    runs = [
        request._replace(target=target, files=group)
        for target, own in chosen.items()
        for group in ([own] if clump else [[file] for file in own])
    ]
    return runs, problems


def _files(given: Path) -> list[Path]:
    """A file; the files in a folder; or those that match a pattern that the shell left alone, as Windows does."""
    if given.is_dir() and given.suffix != ".zarr":
        inside = (path for path in given.rglob("*") if path.is_file())
        return sorted(
            path for path in inside if not any(part.startswith(".") for part in path.relative_to(given).parts)
        )
    if not given.exists() and re.search(r"[*?]", str(given)):
        import glob

        return sorted(map(Path, glob.glob(str(given), recursive=True))) or [given]
    return [given]


def _by_trigger(project: Path, files: list[Path], every_match: bool) -> tuple[dict[str, list[Path]], list[Diagnostic]]:
    triggers = {}
    for path in configs_in(project):
        config = read_config(path)
        triggers[str(path)] = [pattern(text, at(config, "triggers")) for text in take(config, "triggers", list, [])]
    chosen: dict[str, list[Path]] = {}
    problems = []
    for file in files:
        matches = [path for path, own in triggers.items() if any(re.match(text, str(file)) for text in own)]
        if not matches:
            problems.append(
                warning(Code.INPUT, "no pipeline's trigger matches this file, so it was left out", Place(shown(file)))
            )
        elif len(matches) > 1 and not every_match:
            message = f"this file triggers {listing(shown(Path(path)) for path in matches)}"
            hint = "narrow the triggers, or add `--multidispatch` to run them all"
            problems += error(Code.PROJECT, message, Place(shown(file)), help=hint).diagnostics
            continue
        for target in matches:
            chosen.setdefault(target, []).append(file)
    return chosen, problems
