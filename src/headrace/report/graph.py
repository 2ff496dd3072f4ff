"""The step graph as SVG: rows flow downwards, and a chain keeps its column."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.plan.diagnostics import plural
from headrace.plan.printer import shorten
from headrace.report.html import Markup, tag

_WIDTH, _HEIGHT, _ACROSS, _DOWN = 176, 38, 196, 56


def step_graph(steps: Sequence[Mapping[str, Any]]) -> Markup:
    """Each step has a `name`, a `kind`, its `inputs` and its `rows`, and comes after those that feed it."""
    places = _places(steps)
    fed = {source for step in steps for source in step["inputs"]}
    edges, boxes = [], []
    for step in steps:
        column, level = places[step["name"]]
        x, y = column * _ACROSS + _WIDTH // 2 + 1, level * _DOWN + 1
        for source in step["inputs"]:
            x0, y0 = places[source][0] * _ACROSS + _WIDTH // 2 + 1, places[source][1] * _DOWN + 1 + _HEIGHT
            turn = max(y0, y - _DOWN + _HEIGHT)
            edges.append(tag("path", d=f"M{x0} {y0}V{turn}C{x0} {y} {x} {turn} {x} {y}"))
        rows = "" if step.get("rows") is None else f", {plural(step['rows'], 'row')}"
        parts = [
            tag("title", step.get("text") or step["name"]),
            tag("rect", x=x - _WIDTH // 2, y=y, width=_WIDTH, height=_HEIGHT, rx=6),
            tag("text", shorten(step["name"], 26), x=x, y=y + 16),
            tag("text", step["kind"] + rows, x=x, y=y + 31, class_="note"),
        ]
        boxes.append(tag("g", parts, class_="first" if not step["inputs"] else "" if step["name"] in fed else "last"))
    width, height = (max([place[axis] for place in places.values()], default=0) for axis in (0, 1))
    picture = tag(
        "svg", edges, boxes, width=width * _ACROSS + _WIDTH + 2, height=height * _DOWN + _HEIGHT + 2, role="img"
    )
    return tag("div", picture, class_="wide")


def _places(steps: Sequence[Mapping[str, Any]]) -> dict[str, tuple[int, int]]:
    levels: dict[str, int] = {}
    readers: dict[str, list[str]] = {}
    for step in steps:
        levels[step["name"]] = 1 + max([levels[source] for source in step["inputs"]], default=-1)
        for source in step["inputs"]:
            readers.setdefault(source, []).append(step["name"])
    for step in reversed(steps):  # a side chain sits just above the step that it feeds
        if step["name"] in readers:
            levels[step["name"]] = min(levels[reader] for reader in readers[step["name"]]) - 1
    places: dict[str, tuple[int, int]] = {}
    taken: set[tuple[int, int]] = set()
    for step in steps:
        name = step["name"]
        # The cells below it are kept clear as far as its lowest reader, for the edge to pass through.
        span = range(levels[name], max([levels[reader] for reader in readers.get(name, ())], default=levels[name] + 1))
        column = min([places[source][0] for source in step["inputs"]], default=0)
        while any((column, level) in taken for level in span):
            column += 1
        taken.update((column, level) for level in span)
        places[name] = column, levels[name]
    return places
