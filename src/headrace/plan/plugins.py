"""Python code that a plan names by path. Nothing is imported until the run calls it."""

import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple


class Plugin(NamedTuple):
    """The function `module:name`, which takes the run's services, what the step hands it, and `arguments`."""

    path: str
    label: str  # the user's name for what it calls
    arguments: Mapping[str, Any] = {}

    def __call__(self, run: Any, *given: Any) -> Any:
        module, _, name = self.path.partition(":")
        return getattr(importlib.import_module(module), name)(run, *given, **self.arguments)

    def __repr__(self) -> str:
        return repr(self.label)
