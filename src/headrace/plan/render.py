"""Diagnostics as text."""

import re
from collections.abc import Sequence

from headrace.plan.diagnostics import Diagnostic, plural
from headrace.plan.spans import Place

_EXCERPT_WIDTH = 160
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def render(diagnostics: Sequence[Diagnostic]) -> str:
    """The drill-down from the model to each cause, then each mistake with its source line."""
    errors = [item for item in diagnostics if item.severity == "error"]
    blocks = [_drill_down(errors), *map(render_one, diagnostics)]
    if len(errors) > 1:
        blocks.append(plural(len(errors), "error"))
    return "\n\n".join(filter(None, blocks))


def render_one(diagnostic: Diagnostic) -> str:
    place = diagnostic.place
    kind = f"error[{diagnostic.code.value}]" if diagnostic.severity == "error" else diagnostic.severity
    lines = [f"{f'{place}: ' if place else ''}{kind}: {diagnostic.message}"]
    gutter = " " * len(str(place.line)) if place and place.line else " "
    if place and place.excerpt is not None:
        lines += _excerpt(place, gutter)
    notes = [f"cause: {cause}" for cause in diagnostic.causes]
    if diagnostic.help:
        notes.append(f"help: {diagnostic.help}")
    lines += [f"{gutter} = " + note.replace("\n", f"\n{gutter}   ") for note in notes]
    return printable("\n".join(lines))


def printable(text: str) -> str:
    """`text` without the control characters that a terminal would obey."""
    return _CONTROL.sub("\ufffd", text)


def _excerpt(place: Place, gutter: str) -> list[str]:
    line = (place.excerpt or "").replace("\t", " ")
    offset = (place.column or 1) - 1
    if offset > _EXCERPT_WIDTH - 20:
        line, offset = "..." + line[offset - 60 :], 63
    if len(line) > _EXCERPT_WIDTH:
        line = line[:_EXCERPT_WIDTH] + "..."
    carets = " " * offset + "^" * min(place.width, _EXCERPT_WIDTH - offset) if place.column else ""
    return [f"{gutter} |", f"{place.line or gutter} | {line}", f"{gutter} | {carets}".rstrip()]


def _drill_down(errors: Sequence[Diagnostic]) -> str:
    lines = []
    previous: tuple[str, ...] = ()
    for item in errors:
        if not item.trail:
            continue
        path = (*item.trail, item.message)
        for depth, entry in enumerate(path):
            if path[: depth + 1] != previous[: depth + 1]:
                indent = "  " * depth
                lines.append((f"{indent}- " if depth else "") + entry.replace("\n", f"\n{indent}  "))
        previous = path
    return printable("\n".join(lines))
