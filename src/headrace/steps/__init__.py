"""The steps, a module each. A step is declared once: parameters, type rule, lowering, kind, doc and examples.

A docstring's `Examples:` are run by the tests: a pipeline,
then `=> ` and the CSV that it writes, with `|` between lines.
"""

from collections.abc import Callable
from typing import TypeVar

from headrace.plan.declarations import Registry, Step

STEPS: Registry[type[Step]] = Registry(__name__)

Declared = TypeVar("Declared", bound=type[Step])


def step(name: str) -> Callable[[Declared], Declared]:
    def declare(declared: Declared) -> Declared:
        STEPS.add(name, declared)
        return declared

    return declare
