"""Headrace: declarative data pipelines, checked before they run and compiled to Polars."""

import importlib
from typing import TYPE_CHECKING, Any

from headrace.version import VERSION as __version__  # noqa: N811

if TYPE_CHECKING:
    from headrace.api import Pipeline, expr, load, pipeline, run
    from headrace.api.results import compare, write_report
    from headrace.api.sweep_results import Sweep
    from headrace.api.waypoints import waypoint
    from headrace.compat.ursactl.core.project import Project
    from headrace.engine.record import Output, Run
    from headrace.plan.diagnostics import Diagnostic, HeadraceError
    from headrace.plan.terms import IRI

# Each name is imported on first use, so that `headrace --help` is quick.
_HOMES = {
    "Diagnostic": "plan.diagnostics",
    "HeadraceError": "plan.diagnostics",
    "IRI": "plan.terms",
    "Output": "engine.record",
    "Pipeline": "api",
    "Project": "compat.ursactl.core.project",
    "Run": "engine.record",
    "Sweep": "api.sweep_results",
    "compare": "api.results",
    "expr": "api",
    "load": "api",
    "pipeline": "api",
    "run": "api",
    "waypoint": "api.waypoints",
    "write_report": "api.results",
}

__all__ = [
    "IRI",
    "Diagnostic",
    "HeadraceError",
    "Output",
    "Pipeline",
    "Project",
    "Run",
    "Sweep",
    "__version__",
    "compare",
    "expr",
    "load",
    "pipeline",
    "run",
    "waypoint",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name == "ingest":
        return importlib.import_module("headrace.ingest")
    if name not in _HOMES:
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")
    return getattr(importlib.import_module(f"headrace.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
