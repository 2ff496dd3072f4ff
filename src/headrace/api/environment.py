"""Assembling what the checker needs."""

from headrace.engine.tuning import tune
from headrace.plan.environment import Environment, Library, Settings


def environment(library: Library, settings: Settings) -> Environment:
    tune()
    from headrace.frames.evaluate import evaluate
    from headrace.functions import FUNCTIONS
    from headrace.functions.frameworks import define
    from headrace.steps import STEPS

    return Environment(FUNCTIONS, STEPS, define, evaluate, library, settings)
