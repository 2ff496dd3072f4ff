"""Reading EIWM."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from headrace.files import shown
from headrace.formats.compression import open_bytes
from headrace.formats.eiwm.names import ASSOCIATION, HEADER, TEMPLATE, UNITS
from headrace.formats.ragged import RaggedTable
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, error, listing, warning
from headrace.plan.spans import Place

_VALUES = ("Characteristic", "Property")
_PARTS = {tag: part for part, tag in HEADER.items()}


class EiwmTable(RaggedTable):
    """EIWM XML: a row for each object, named as the writer names it. An attribute that any object repeats is a list.

    Parameters:
        header: Put the object's header in a struct of this name, apart from its characteristics.
    """

    def __init__(self, path: Path, *, header: str | None = None) -> None:
        super().__init__(shown(path))
        self.files = [path]
        self._lines: list[int] = []
        self._heads: dict[str, list[str | None]] = {part: [] for part in (*HEADER, TEMPLATE)}
        self._unknown: dict[str, int] = {}
        for element, template in _objects(path):
            self._take(element, template)
        if self._unknown:
            at = Place(self.name, min(self._unknown.values()))
            self.warnings = [warning(Code.INPUT, f"the objects' {listing(self._unknown)} elements are not read", at)]
        heads = pl.DataFrame(self._heads, dict.fromkeys(self._heads, pl.String))
        self._heads.clear()
        first: dict[str, tuple[pl.Series, t.Type]] = {part.name: (part, t.TEXT.or_null()) for part in heads}
        if header:
            first = {header: (heads.to_struct(), t.Struct(dict.fromkeys(first, t.TEXT.or_null())))}
        if taken := sorted(first.keys() & self._cells.keys()):
            hint = "keep the header apart with the `header` option"
            raise error(Code.INPUT, f"a characteristic is also named `{taken[0]}`", Place(self.name), help=hint)
        self.seal(pl.int_range(heads.height, eager=True), first)

    def _take(self, element: Any, template: str | None) -> None:
        row, head = len(self._lines), {TEMPLATE: template}
        for child in element:
            tag = _tag(child)
            if tag in _VALUES:
                self._add_value(child, tag, row)
            elif tag == "Association":
                for other in child:
                    target = other.text or "" if _tag(other) == "ClassID" else _path(other)
                    self.add(ASSOCIATION + child.get("type", ""), row, target)
                    for inner in other:  # an associated object with values of its own is a dataset of this one
                        if _tag(inner) in _VALUES:
                            self._add_value(inner, _tag(inner), row)
            elif tag in _PARTS:
                head[_PARTS[tag]] = _path(child) if tag == "Context" else child.text or ""
            else:
                self._unknown.setdefault(tag, child.sourceline)
        if not head.get("id"):
            raise error(Code.DATA, "this object has no `ID`", Place(self.name, element.sourceline))
        self._lines.append(element.sourceline)
        for part, values in self._heads.items():
            values.append(head.get(part))

    def _add_value(self, element: Any, tag: str, row: int) -> None:
        parts = {_tag(part): part.text or "" for part in element}
        if not parts.get("Name"):
            raise error(Code.DATA, f"this `{tag}` has no `Name`", Place(self.name, element.sourceline))
        self.add(parts["Name"], row, parts.get("Value", ""))
        if tag == "Property":
            self.add(UNITS + parts["Name"], row, parts.get("Units", ""), once=True)

    def place(self, ordinal: int, attribute: str) -> Place:
        return Place(self.name, self._lines[ordinal])


def _objects(path: Path) -> Iterator[tuple[Any, str | None]]:
    """Each object that is not inside another, with its template's ID."""
    from lxml import etree

    name = shown(path)
    with open_bytes(path) as file:
        events = etree.iterparse(
            file, tag=("{*}Object", "{*}VNETList"), resolve_entities=False, remove_comments=True, remove_pis=True
        )
        try:
            template = holder = None
            for _, element in events:
                parent = element.getparent()
                if holder is None and element.getroottree().docinfo.doctype:
                    raise error(Code.INPUT, "EIWM has no DOCTYPE, and entities are not expanded", Place(name))
                if parent is None or _tag(parent) == "Association":
                    continue
                if parent is not holder:
                    holder, template = parent, parent.findtext("{*}ID")
                yield element, template
                element.clear()
                while element.getprevious() is not None:
                    del parent[0]
        except etree.XMLSyntaxError as fault:
            raise error(
                Code.INPUT, f"this is not well-formed XML: {fault.msg}", Place(name, fault.lineno or None)
            ) from None
    if _tag(events.root) not in ("VNETList", "Template"):
        raise error(Code.INPUT, f"this is not EIWM: its root is `{_tag(events.root)}`, not `VNETList`", Place(name))


def _tag(element: Any) -> str:
    tag: str = element.tag
    return tag[tag.find("}") + 1 :]


def _path(element: Any) -> str:
    """An object's or context's ID after those of its contexts, outermost first."""
    names = []
    while element is not None:
        parts = {_tag(part): part for part in element}
        names.append(parts["ID"].text or "" if "ID" in parts else "")
        element = parts.get("Context")
    return "|".join(reversed(names))
