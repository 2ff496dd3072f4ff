"""What the command line prints. Results go to stdout; progress, summaries and diagnostics go to stderr."""

import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from headrace.plan.diagnostics import Diagnostic

_COLOURS = {r"\berror\[E\d+\]:": "1;31", r"\bwarning:": "1;33", r"(?<=\| ) *\^+$": "1;31", r"(?<= = )help:": "1;36"}


def print_json(data: Any) -> None:
    import json

    print(json.dumps(data, indent=2, default=str))


def print_diagnostics(diagnostics: Sequence[Diagnostic], as_json: bool = False) -> None:
    from headrace.plan.render import render

    if as_json:
        print_json({"status": "failed", "diagnostics": [item.to_json() for item in diagnostics]})
        return
    text = render(diagnostics)
    if sys.stderr.isatty() and os.name != "nt" and not os.environ.get("NO_COLOR"):
        for pattern, colour in _COLOURS.items():
            text = re.sub(pattern, f"\x1b[{colour}m\\g<0>\x1b[0m", text, flags=re.MULTILINE)
    print(text, file=sys.stderr)


def table(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    """Rows as aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


def print_listing(descriptions: Sequence[dict[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    if as_json:
        print_json(descriptions)
    elif descriptions:
        print(table([[description[column] for column in columns] for description in descriptions]))


def print_description(description: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(description)
        return
    rows = [
        [
            p["name"],
            p["takes"],
            "required" if p["required"] else f"default {p['default']}" if p["default"] else "optional",
            p["description"],
        ]
        for p in description["parameters"]
    ]
    examples = "\n".join(f"  {line}" for line in description["examples"])
    blocks = [
        description["usage"],
        description["description"],
        f"Parameters:\n{table(rows, '  ')}" if rows else "",
        examples and f"Examples:\n{examples}",
    ]
    print("\n\n".join(filter(None, blocks)))
