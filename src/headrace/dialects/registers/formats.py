"""The formats inside a `<file>`, as the core's formats and their options."""

import re
from typing import Any

from headrace.dialects.registers.document import COMMON, Element
from headrace.dialects.registers.scope import Scope
from headrace.dialects.registers.values import METADATA
from headrace.plan.diagnostics import Code, error

WRITTEN_TAGS = ("text", "excel", "eiwm")
READ_TAGS = (*WRITTEN_TAGS, "xml", "json")
_TEXT_TEMPLATES = ("csv", "tsv", "tab", "csv relaxed", "tsv relaxed", "tab relaxed")
_PUNCTUATION = ("template", "separator", "quote", "encoding")
_LAYOUT = ("header-row", "first-data-row")

Options = dict[str, Any]  # one that is None is left to the core


def reading_options(element: Element, scope: Scope) -> tuple[str, Options]:
    if element.tag == "eiwm":
        element.allow([*COMMON, "where", "template"], ["pin"])
        scope.choice(element, "template", ("all",))
        return "eiwm", {"header": METADATA}
    if element.tag == "json":
        element.allow([*COMMON, "where"], ["pin"])
        return "json", {"flatten": True}
    if element.tag == "xml":
        element.allow([*COMMON, "where", "record"], ["pin"])
        records = scope.text(element, "record") or None
        return "xml", {"records": records, "attribute-prefix": "", "text-key": "", "flatten": True}
    own = ("include-sheet",) if element.tag == "excel" else _PUNCTUATION
    element.allow([*COMMON, "where", *_LAYOUT, *own], ["pin"])
    options = _layout(element, scope) | {"repeated-names": "number"}
    if element.tag == "excel":
        return "excel", options | {"all-text": True, "empty-cells": "text"}
    template, punctuation = _punctuation(element, scope)
    return "csv", options | punctuation | {"lazy-quotes": "relaxed" in template or None, "short-rows": "null"}


def writing_options(element: Element, scope: Scope) -> tuple[str, Options]:
    if element.tag == "eiwm":
        element.allow([*COMMON, "template", "template-id", "context", "include-empty-attributes"], ["pin"])
        scope.choice(element, "template", ("all",))
        return "eiwm", {"header": METADATA, "empty-attributes": scope.flag(element, "include-empty-attributes", True)}
    if element.tag == "excel":
        element.allow([*COMMON, "sheet"], ["pin"])
        return "excel", {"drop-empty-columns": True}
    element.allow([*COMMON, *_PUNCTUATION], ["pin"])
    return "csv", _punctuation(element, scope)[1] | {"line-end": "crlf", "drop-empty-columns": True}


def _punctuation(element: Element, scope: Scope) -> tuple[str, Options]:
    template = scope.choice(element, "template", _TEXT_TEMPLATES, "csv")
    options: Options = {name: scope.text(element, name) or None for name in ("separator", "quote", "encoding")}
    return template, options | {"separator": options["separator"] or (None if "csv" in template else "tab")}


def _layout(element: Element, scope: Scope) -> Options:
    """`header-row` is one row or a range such as `3:5`. A `first-data-row` of 0 is the row after the header."""
    options: Options = {"first-data-row": scope.count(element, "first-data-row") or None}
    if written := scope.text(element, "header-row"):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?::\s*([0-9]{1,9})\s*)?", written)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last:
            message = f"`header-row` is a row from 1, or a range such as `3:5`; not `{written}`"
            raise error(Code.ARGUMENT, message, element.need("header-row").span)
        options |= {"header-row": first, "header-height": last - first + 1 if last > first else None}
    return options
