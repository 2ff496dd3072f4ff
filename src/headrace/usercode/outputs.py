"""`model_output`, with which a whole-table script or a post-processing script adds a file to the results."""

from collections.abc import Callable
from pathlib import Path

from headrace.formats.split import name_problem, tidied


class ModelOutput:
    """Gives the path to write a result to. The file takes its name in the output folder if all goes well."""

    def __init__(self) -> None:
        self._stage: Callable[[Path], Path] | None = None
        self._staged: dict[Path, Path] = {}

    def begin(self, stage: Callable[[Path], Path]) -> None:
        self._stage, self._staged = stage, {}

    def __call__(self, name: str) -> str:
        if self._stage is None:
            raise RuntimeError("call `model_output` inside `function`: there is no run yet while the file loads")
        if problem := name_problem(str(name)):
            raise ValueError(f"{str(name)!r} {problem}")
        target = Path(tidied(str(name)))
        if target not in self._staged:
            self._staged[target] = self._stage(target)
        return str(self._staged[target])

    def written(self) -> list[Path]:
        """The results, by their paths inside the output folder. The script need not have written every one."""
        return [target for target, staged in self._staged.items() if staged.exists()]
