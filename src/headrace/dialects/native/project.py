"""A project: `project.ini` and the files that it brings in. A section is checked only when it is used."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from headrace.dialects.native.expressions import parse_expression
from headrace.dialects.native.ini import Entry, Section, read_ini
from headrace.dialects.native.pipelines import parse_pipeline
from headrace.dialects.native.type_expressions import TypeReader
from headrace.files import local_path, read_source
from headrace.plan import syntax as s
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, Diagnostic, HeadraceError, did_you_mean, error, warning
from headrace.plan.environment import Bookmark, FunctionDefinition, Library, Subpipeline
from headrace.plan.spans import Source, Span

_FILES_OF_KIND = {"models": "model", "types": "type", "bookmarks": "bookmark"}
_KINDS = ("project", "model", "subpipeline", "type", "bookmark", "function", "parameter")
_PROJECT_KEYS = (
    *_FILES_OF_KIND,
    "import",
    "functions",
    "auto-import",
    "base-location",
    "output-base-location",
    "type-detection",
    "validate-geometry",
)
_BOOKMARK_KEYS = ("location", "type", "filter", "description", "on-conflict")
_HEADER = re.compile(r"""^(?P<key>ID|DESCRIPTION)\s*=\s*u?(?P<quote>['"])(?P<text>.+?)(?P=quote)""", re.MULTILINE)
_FRAMEWORK_BY_SUFFIX = {".py": "python", ".csv": "csv"}


class Project(Library):
    def __init__(self, path: Path | None, base: Path) -> None:
        """The project in the file `path`, or an empty one in the folder `base`."""
        self.base = base
        self.warnings: list[Diagnostic] = []
        self.settings = Section("project", "", Source("project.ini", "").span(), [])
        self.sections: dict[str, dict[str, Section]] = {kind: {} for kind in _KINDS}
        self._conflicts: dict[tuple[str, str], Section] = {}
        self._files: set[Path] = set()
        self._open_types: list[str] = []
        self._types = TypeReader(self._named_type, self.sections["type"])
        if path is not None:
            self._include(path, None, None, main=True)
        if moved := self.settings.get("base-location"):
            self.base = Path(os.path.realpath(local_path(moved.text, moved.base)))

    @classmethod
    def find(cls, given: Path | None, folder: Path = Path()) -> "Project":
        """The project that was named, or else the one in `folder`, if there is one."""
        if given is not None:
            path = given / "project.ini" if given.is_dir() else given
            return cls(path, path.parent)
        return cls(folder / "project.ini" if (folder / "project.ini").is_file() else None, folder)

    # Reading

    def _include(self, path: Path, kind: str | None, named_at: Span | None, main: bool = False) -> None:
        if path.resolve() in self._files:
            return
        self._files.add(path.resolve())
        for section in read_ini(read_source(path, named_at), path.parent, self.warnings, kind):
            if section.kind == "project":
                self.warn_of_unknown_keys(section, _PROJECT_KEYS)
                self.settings.entries.extend(section.entries if main else ())
                self._follow(section, path.parent)
            elif section.kind in _KINDS:
                self._add(section)
            else:
                message = f"there is no kind of section `{section.kind}`, so this one is ignored"
                self.warnings.append(
                    warning(Code.PROJECT, message, section.span, help=did_you_mean(section.kind, _KINDS))
                )

    def _follow(self, section: Section, folder: Path) -> None:
        for entry in section.entries:
            if entry.key == "import" or entry.key in _FILES_OF_KIND:
                path = local_path(entry.text, folder)
                self._include(
                    path / "project.ini" if path.is_dir() else path, _FILES_OF_KIND.get(entry.key), entry.value
                )
            elif entry.key == "functions":
                self._add_scripts(local_path(entry.text, folder), entry.value)
        if flag(section.get("auto-import")):
            if (folder / "functions").is_dir():
                self._add_scripts(folder / "functions", None)
            for stem, kind in _FILES_OF_KIND.items():
                for path in sorted(folder.glob(f"{stem}*.ini")):
                    self._include(path, kind, None)

    def _add_scripts(self, path: Path, named_at: Span | None) -> None:
        """Add the Jython functions that describe themselves, from a file or a folder. None is run until it is used."""
        for file in sorted(path.glob("*.py")) if path.is_dir() else [path]:
            if file.resolve() in self._files:
                continue
            self._files.add(file.resolve())
            source = read_source(file, named_at)
            header = {match["key"]: source.span(*match.span("text")) for match in _HEADER.finditer(source.text)}
            if "ID" in header:
                given = {"location": file.name, "framework": "jython"}
                values = {key: Source(source.name, text).span() for key, text in given.items()}
                values |= {"description": header["DESCRIPTION"]} if "DESCRIPTION" in header else {}
                entries = [Entry(key, header["ID"], value, file.parent) for key, value in values.items()]
                self._add(Section("function", header["ID"].text, header["ID"], entries))
            elif file == path:
                message = f"`{source.name}` sets no `ID`, so it is ignored"
                hint = "add `ID = 'name'` to it, or give it a `[function name]` section"
                self.warnings.append(warning(Code.PROJECT, message, named_at, help=hint))

    def _add(self, section: Section) -> None:
        known = self.sections[section.kind]
        other = known.setdefault(section.id, section)
        if other is section:
            return
        weak, strong = (section, other) if section.text("on-conflict") == "defaults" else (other, section)
        if weak.text("on-conflict") == "defaults":
            own = {entry.key for entry in strong.entries} | {"on-conflict"}
            known[section.id] = strong._replace(entries=[e for e in weak.entries if e.key not in own] + strong.entries)
        else:
            self._conflicts[section.kind, section.id] = section

    def section(self, kind: str, name: str) -> Section | None:
        found = self.sections[kind].get(name)
        if found and (again := self._conflicts.get((kind, name))):
            causes = [f"the first is at {found.span.place()}"]
            hint = "rename one, or give one `on-conflict = defaults`"
            raise error(Code.PROJECT, f"the {kind} `{name}` is defined twice", again.span, causes=causes, help=hint)
        return found

    def warn_of_unknown_keys(self, section: Section, known: Collection[str]) -> None:
        for entry in section.entries:
            if entry.key.partition(".")[0] not in (*known, "description", "on-conflict"):
                message = f"a {section.kind} has no key `{entry.key}`, so it is ignored"
                self.warnings.append(
                    warning(Code.PROJECT, message, entry.key_span, help=did_you_mean(entry.key, known))
                )

    def pipeline_text(self, section: Section, answers: Mapping[str, str] = {}) -> tuple[Span, Path]:
        """The pipeline of a model or sub-pipeline section, and the folder of the file that holds it.

        `answers` take the place of those that a wizard model has saved.
        """
        if section.text("framework") == "wizard":
            from headrace.dialects.native.wizard import expand

            return expand(section, answers, self.warnings), self.base
        source, location = section.get("source"), section.get("location")
        if source and not location:
            return source.value, source.base
        if location and not source:
            path = local_path(location.text, location.base)
            return read_source(path, location.value).span(), path.parent
        raise error(
            Code.PROJECT,
            f"the {section.kind} `{section.id}` needs a `location` or a `source`, and not both",
            section.span,
        )

    # What the checker asks for

    def setting(self, key: str) -> str | None:
        return self.settings.text(key) or None

    def function_names(self) -> Iterable[str]:
        return self.sections["function"]

    def function(self, name: str) -> FunctionDefinition | None:
        section = self.section("function", name)
        if section is None:
            return None
        source, location = section.get("source"), section.get("location")
        arguments, returns, anchor = section.get("argument-types"), section.get("return-type"), location or source
        if anchor is None:
            raise error(Code.PROJECT, f"the function `{name}` needs a `location` or a `source`", section.span)
        framework = section.text("framework").lower() or _FRAMEWORK_BY_SUFFIX.get(
            Path(anchor.text).suffix.lower(), "expression"
        )
        if (
            source
            and not section.get("framework")
            and re.search(r"^\s*def function\(", source.value.text, re.MULTILINE)
        ):
            framework = "python"
        text = source.value if source else None
        if framework == "expression" and location:
            text = read_source(local_path(location.text, location.base), location.value).span()
        return FunctionDefinition(
            name,
            framework,
            section.span,
            anchor.base,
            section.description,
            text,
            location.text if location else None,
            self._types.parse_arguments(arguments.value) if arguments else None,
            self._types.parse(returns.value) if returns else None,
            {entry.key: entry.value for entry in section.entries},
        )

    def bookmark_names(self) -> Iterable[str]:
        return self.sections["bookmark"]

    def bookmark(self, name: str) -> Bookmark | None:
        section = self.section("bookmark", name)
        if section is None:
            return None
        location, type, condition = section.get("location"), section.get("type"), section.get("filter")
        if location is None:
            raise error(Code.PROJECT, f"the bookmark `{name}` needs a `location`", section.span)
        attributes = section.under("set-attribute.") | section.under("map-attribute.")
        row = self._types.parse(type.value) if type else None
        if type and not isinstance(row, t.Struct):
            raise error(Code.PROJECT, f"a bookmark's type must be a struct, not {row}", type.value)
        return Bookmark(
            name,
            location.text,
            location.base,
            section.span,
            {e.key: e.text for e in section.entries if e.key not in _BOOKMARK_KEYS and "-attribute." not in e.key},
            {attribute: parse_expression(entry.value) for attribute, entry in attributes.items()},
            row,
            parse_expression(condition.value) if condition else None,
        )

    def type(self, text: str) -> t.Type:
        written = Source("type", text)
        try:
            return self._types.parse(written.span())
        except HeadraceError as mistake:  # point at the call that holds the text
            own = [
                d._replace(place=None) if d.place and d.place.file == written.name else d for d in mistake.diagnostics
            ]
            raise HeadraceError(own) from None

    def _named_type(self, name: str) -> t.Type | None:
        section = self.section("type", name)
        if section is None:
            return None
        if name in self._open_types:
            raise error(Code.PROJECT, f"the type `{name}` contains itself", section.span)
        self._open_types.append(name)
        try:
            if whole := section.get("type"):
                return self._types.parse(whole.value)
            return t.Struct({field: self._types.parse(entry.value) for field, entry in section.under("type.").items()})
        finally:
            self._open_types.pop()

    def expression(self, text: Span) -> s.Expr:
        return parse_expression(text)

    def subpipeline(self, location: str, base: Path) -> Subpipeline:
        if section := self.section("subpipeline", location):
            text, folder = self.pipeline_text(section)
            defaults = {
                name: parse_expression(entry.value) for name, entry in parameter_defaults(section).items() if entry.text
            }
            return Subpipeline(parse_pipeline(text), folder, defaults)
        candidates = [local_path(location, folder) for folder in (base, self.base)]
        path = next(filter(Path.is_file, candidates), None)
        if path is None:
            hint = did_you_mean(location, self.sections["subpipeline"])
            raise error(Code.PROJECT, f"there is no sub-pipeline or file `{location}`", help=hint)
        return Subpipeline(parse_pipeline(read_source(path).span()), path.parent, {})


def parameter_defaults(section: Section) -> dict[str, Entry]:
    return {name: entry for name, entry in section.under("param.").items() if "." not in name}


def flag(entry: Entry | None) -> bool:
    if entry and entry.text.lower() not in ("true", "false"):
        raise error(Code.PROJECT, f"`{entry.key}` must be true or false", entry.value)
    return bool(entry and entry.text.lower() == "true")
