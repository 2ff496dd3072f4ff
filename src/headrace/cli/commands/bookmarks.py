"""Listing, describing and evaluating bookmarks."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from headrace.cli.declare import RUNNING, command, option
from headrace.cli.printing import print_diagnostics, print_json, print_listing, table

_TARGET = option("target", metavar="BOOKMARK", help="the id of a bookmark, or a file")


@command("bookmark list")
def bookmark_list(arguments: Namespace) -> None:
    """List the project's bookmarks."""
    from headrace.api.bookmarks import bookmarks

    print_listing(bookmarks(arguments.project), ["name", "location", "summary"], arguments.json)


@command("bookmark info", _TARGET)
def bookmark_info(arguments: Namespace) -> None:
    """Show the attributes, rows, CRS and bounds of a bookmark or a file."""
    from headrace.api.bookmarks import bookmark

    about = bookmark(arguments.target, arguments.project)
    warnings = about.pop("warnings")
    if arguments.json:
        print_json(about | {"diagnostics": [item.to_json() for item in warnings]})
        return
    if warnings:
        print_diagnostics(warnings)
    attributes = about.pop("attributes")
    print(table([[key, _shown(value)] for key, value in about.items()]))
    print("\nAttributes:", table([list(pair) for pair in attributes.items()], "  "), sep="\n")


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{axis} {low:.10g} to {high:.10g}" for axis, (low, high) in value.items()) or "none"
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return f"{value:,.10g}" if isinstance(value, int | float) else str(value)


@command("bookmark evaluate|bookmark eval", _TARGET, *RUNNING)
def bookmark_evaluate(arguments: Namespace) -> None:
    """Save a bookmark's rows, as its keys have changed them, in `output/bookmark-eval`."""
    from headrace.cli.running import pipeline_of, run_pipeline
    from headrace.formats import format_of
    from headrace.plan.printer import show_value

    target = arguments.target
    name = re.sub(r'[<>:"/\\|?*]|^\.', "_", Path(target).stem if format_of(target) else target)
    arguments.target = f"input({show_value(target)}) -> save({show_value(name)})"
    arguments.output = arguments.output or Path("output", "bookmark-eval")
    run_pipeline(pipeline_of(arguments, is_text=True), arguments)
