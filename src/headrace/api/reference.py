"""The reference pages of the manual, from the declarations: `python -m headrace.api.reference docs/reference`."""

import itertools
import sys
from collections.abc import Callable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

from headrace.api import catalogue
from headrace.api.catalogue import Description
from headrace.plan.declarations import parameters_of

_GENERATED = "Generated from the declarations by `python -m headrace.api.reference docs/reference`."


def formats() -> list[Description]:
    """Each format, with a description of its `reader` and `writer` where it has them."""
    from headrace.formats import FORMATS

    def side(name: str, part: Callable[..., Any] | None) -> Description | None:
        return catalogue.described(name, part.__doc__, parameters_of(part, skip=1)) if part else None

    return [
        {
            "name": name,
            "extensions": " ".join(f.extensions),
            "reader": side(name, f.reader),
            "writer": side(name, f.writer),
        }
        for name, f in FORMATS.all().items()
        if name == f.name
    ]


def pages() -> dict[str, str]:
    writers = {"steps": _steps, "functions": _functions, "formats": _formats}
    return {f"{name}.md": "\n\n".join(filter(None, write())) + "\n" for name, write in writers.items()}


def _steps() -> Iterator[str]:
    steps = catalogue.steps()
    yield from ("# Steps", f"{_GENERATED} In an example, `|` separates the lines of the CSV file that it writes.")
    yield " · ".join(f"[{step['name']}](#{step['name']})" for step in steps)
    for step in steps:
        yield from (f"## {step['name']}", f"`{step['usage']}`", step["description"], _parameters(step), _examples(step))


def _functions() -> Iterator[str]:
    built_in = [function for function in catalogue.functions() if function["category"] != "project"]
    yield from ("# Functions", f"{_GENERATED} `?` marks an optional argument. An example gives `value : Type`.")
    for category, functions in itertools.groupby(sorted(built_in, key=itemgetter("category")), itemgetter("category")):
        yield f"## {category.replace('_', ' ').capitalize()}"
        for _, spellings in itertools.groupby(
            sorted(functions, key=_first_spelling(built_in)), itemgetter("description")
        ):
            first, *others = spellings
            yield f"### `{first['usage']}`" + "".join(f", `{other['name']}`" for other in others)
            yield from (first["description"], _examples(first))


def _first_spelling(functions: list[Description]) -> Callable[[Description], str]:
    names = {function["description"]: function["name"] for function in reversed(functions)}
    return lambda function: str(names[function["description"]])


def _formats() -> Iterator[str]:
    yield from ("# Formats", f"{_GENERATED} [Files and stores](../formats.md) has the options that all of them share.")
    for format in formats():
        yield f"## {format['name']}"
        yield " ".join(f"`{extension}`" for extension in format["extensions"].split())
        for verb, side in (("Reading", format["reader"]), ("Writing", format["writer"])):
            if side:
                yield from (f"**{verb}.** {side['description']}", _parameters(side))


def _parameters(description: Description) -> str:
    rows = []
    for p in description["parameters"]:
        default = "required" if p["required"] else f"`{p['default']}`" if p["default"] else ""
        cells = [f"`{p['name']}`", p["takes"].removeprefix("constant "), default, p["description"].replace("|", "\\|")]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(["| Name | Takes | Default | Meaning |", "|---|---|---|---|", *rows]) if rows else ""


def _examples(description: Description) -> str:
    return "\n".join(["```text", *description["examples"], "```"]) if description["examples"] else ""


if __name__ == "__main__":
    for file, text in pages().items():
        Path(sys.argv[1], file).write_text(text, encoding="utf-8", newline="\n")
