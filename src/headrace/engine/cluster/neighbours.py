"""Copying the modules that a user's script imports from beside it, for workers that cannot see its folder."""

import ast
import shutil
from collections.abc import Iterator
from pathlib import Path

from headrace.plan.diagnostics import HeadraceError
from headrace.usercode.scripts import Script


def with_neighbours(script: Script, home: Path) -> Script:
    """`script`, able to import its neighbours from copies in the new folder `home`."""
    waiting, seen = set(_imports(script)), set()
    while waiting:
        seen.add(name := waiting.pop())
        for folder in map(Path, script.folders):
            files = [path for path in (folder / f"{name}.py", *(folder / name).glob("**/*.py")) if path.is_file()]
            for file in files:
                (copy := home / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
                waiting |= set(_imports(script._replace(text=file.read_text("utf-8", "replace")))) - seen
            if files:
                break
    # The originals come first, so that a module finds the data files beside it wherever a worker can.
    return script._replace(folders=(*script.folders, str(home))) if home.exists() else script


def _imports(script: Script) -> Iterator[str]:
    try:
        tree = script.tree()
    except HeadraceError:  # reported if and when it is imported
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
