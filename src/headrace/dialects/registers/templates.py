"""A `<read>` whose `template` names a register in the class library."""

import copy

from headrace.dialects.registers.document import Element, Setting, folded
from headrace.dialects.registers.scope import Scope
from headrace.plan.diagnostics import Code, error
from headrace.plan.spans import Span

_FORMATS = {"csv": "text", "tsv": "text", "tab": "text", "txt": "text", "eiwm": "eiwm", "xml": "xml", "json": "json"}


def with_template(read: Element, scope: Scope) -> Element:
    """The read with the register's file, format and pins. What it states itself wins."""
    template = scope.text(read, "template")
    if not template:
        return read
    span = read.need("template").span
    kind, prefix, path = [*template.split("/", 2), "", ""][:3]
    address, library = f"{prefix}:{path}", scope.library(span)
    if kind.lower() != "geicl" or library is None or library.node(address) is None:
        hint = "a template is `geicl/PREFIX/NODE/...`, in the library that `ClassLibraryPath` names"
        raise error(Code.PROJECT, f"there is no register `{template}`", span, help=hint)

    def given(name: str) -> str:
        return str(library.closest(address, name) or "")

    content = (given("ContentType") or given("FileName").rpartition(".")[2]).lower()
    layout = {"header-row": given("HeaderRow"), "first-data-row": given("FirstDataRow")}
    tag = _FORMATS.get(content, "excel")
    own = {"template": "tsv" if content in ("tsv", "tab") else "csv"} if tag == "text" else {}
    format = _made(tag, span, layout | own if tag in ("text", "excel") else {})
    file = _made("file", span, {"folder": given("FilePath"), "file": given("FileName")}, format)
    column = given("IDColumn")
    pinned = {"id": given("IDExpression") or (column and f"{{{{ @[{column}] }}}}"), "context": given("IDContext")}
    entries = [_made("metadata", span, {"name": name, "value": value}) for name, value in pinned.items() if value]
    return _over(read, _made("read", span, {}, file, _made("pin", span, {}, *entries)))


def _made(tag: str, span: Span, settings: dict[str, str], *children: Element) -> Element:
    element = Element(tag, span)
    element.settings = {folded(name): Setting(name, text, span) for name, text in settings.items() if text}
    element.children = list(children)
    return element


def _over(own: Element, inherited: Element) -> Element:
    """`own` laid over `inherited`. The inherited pins come first, so that its own overwrite them."""
    merged = copy.copy(own)
    merged.settings = inherited.settings | own.settings
    stated = [child for child in own.children if child.tag != "pin"]
    given = [child for child in inherited.children if child.tag != "pin"]
    laid = [next((_over(child, under) for under in given if under.tag == child.tag), child) for child in stated]
    merged.children = [*(laid or given), *inherited.named("pin"), *own.named("pin")]
    return merged
