"""A project folder: its transforms, generators, pipelines and datasets, each known by its `path`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from headrace.dialects.ursa.definitions import optional, part, shaped
from headrace.dialects.ursa.transform_files import transform_in
from headrace.files import read_source, shown
from headrace.plan.diagnostics import Code, did_you_mean, error, listing
from headrace.plan.spans import Source, Span
from headrace.yaml_files import Node, parse_documents

KINDS = ("transform", "generator", "pipeline", "dataset")
RUNS = "runs"  # the folder for the datasets that runs make
RUN_DATASET = "dataset.nt"
FORMATS = {"application/n-triples": "ntriples", "text/turtle": "turtle", "application/rdf+xml": "rdfxml"}
_LIBRARY = Path(__file__).parent / "library"
_DEFINITIONS = (".yaml", ".yml", ".json")
_SKIPPED = ("__pycache__", "node_modules", "site-packages")
_OPENINGS = {
    rb"<[A-Za-z][\w+.-]*:[^\s>]*>\s+<|_:": "application/n-triples",
    rb"(?i:@?prefix|@?base)\s": "text/turtle",
    rb"<": "application/rdf+xml",
    rb"[{\[]": "application/ld+json",
    rb"[^\n]*,": "text/csv",
}
_EXTENSIONS = {".nt": "application/n-triples", ".ttl": "text/turtle", ".rdf": "application/rdf+xml"}


class Stored(NamedTuple):
    """A dataset."""

    path: str
    file: Path
    content_type: str
    description: str | None = None
    is_set: bool = False  # a run wrote it, so no triple repeats


class Project:
    """The definitions under a folder. Those that come with Headrace stand in for any that it lacks."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.defined: dict[str, dict[str, Node]] = {kind: {} for kind in KINDS}
        self._data: dict[str, Path] = {}  # the file beside each dataset's sidecar
        for file in _files(root):
            self.read(file, _kind_by_folder(file.relative_to(root)))
        for file in _files(_LIBRARY):
            for node in parse_documents(Source(f"<built in>/{file.name}", file.read_text(encoding="utf-8"))):
                self.defined["generator"].setdefault(node.value["path"].value, node)

    def read(self, file: Path, folder_kind: str | None) -> list[str]:
        """Add a file's definitions, and give their paths."""
        paths = []
        for kind, node in _definitions(file, folder_kind):
            path = shaped(part(node, "path", f"a {kind}"), str, "`path`")
            at = node.value["path"].span
            if (first := self.defined[kind].setdefault(path, node).value["path"].span) != at:
                raise error(
                    Code.PROJECT, f"the {kind} `{path}` is defined twice", at, causes=[f"first at {first.place()}"]
                )
            if kind == "dataset":
                self._data[path] = file.with_suffix("")
            paths.append(path)
        return paths

    def find(self, kind: str, path: str, at: Span | None = None, others: tuple[str, ...] = ()) -> Node:
        """A definition. `others` are further paths that could have been meant."""
        if path not in self.defined[kind]:
            known = [*self.defined[kind], *others]
            hint = "copy its definition into this project" if ":" in path else did_you_mean(path, known)
            causes = [f"the {kind}s in `{shown(self.root)}` are {listing(sorted(known))}"] if known else []
            raise error(Code.PROJECT, f"there is no {kind} `{path}`", at, causes=causes, help=hint)
        return self.defined[kind][path]

    def dataset(self, path: str, at: Span | None = None) -> Stored:
        """A dataset that has a sidecar, one that a run made, or else an RDF file."""
        file = self.root / path
        if path not in self._data:
            if os.path.isfile(file / RUN_DATASET):
                return Stored(path, file / RUN_DATASET, "application/n-triples", is_set=(file / ".headrace").is_dir())
            if os.path.isfile(file):
                return Stored(path, file, _content_type(file))
        sidecar, file = self.find("dataset", path, at), self._data[path]
        if not file.is_file():
            raise error(Code.INPUT, f"`{shown(file)}`, the data of this dataset, does not exist", sidecar.span)
        declared, description = (optional(sidecar, key).value for key in ("contentType", "description"))
        return Stored(path, file, str(declared or _content_type(file)).partition(";")[0].strip(), description)

    def datasets(self) -> Iterator[Stored]:
        made = (file.parent.relative_to(self.root) for file in sorted((self.root / RUNS).rglob(RUN_DATASET)))
        return map(self.dataset, [*self._data, *(folder.as_posix() for folder in made)])


def _files(root: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(root):
        results = (RUNS, "output") if folder == str(root) else ()
        kept = [] if ".headrace" in inner and not results else inner  # an output folder
        inner[:] = sorted(name for name in kept if name[0] != "." and name not in (*_SKIPPED, *results))
        for name in sorted(names):
            if name[0] != "." and name.lower().endswith((*_DEFINITIONS, ".py", ".lua", ".md")):
                yield Path(folder, name)


def _kind_by_folder(relative: Path) -> str | None:
    return next((name[:-1] for name in relative.parts[:-1] if name in [f"{kind}s" for kind in KINDS]), None)


def _definitions(file: Path, kind: str | None) -> Iterator[tuple[str, Node]]:
    suffix = file.suffix.lower()
    if suffix not in _DEFINITIONS:
        if (
            kind == "transform"
            and not file.name.endswith("_spec.lua")
            and (node := transform_in(read_source(file), suffix))
        ):
            yield kind, node
        return
    if suffix != ".json" and Path(file.stem).suffix and file.with_suffix("").is_file():
        kind = "dataset"
    elif kind in (None, "dataset"):
        kind = None
        with file.open("rb") as opened:
            if not re.search(rb"""\bkind["']?\s*:\s*["']?(transform|generator|pipeline)\b""", opened.read(1 << 16)):
                return
    source = read_source(file)
    for document in parse_documents(
        source._replace(text=source.text.replace("\t", " ")) if suffix == ".json" else source
    ):
        for node in document.value if isinstance(document.value, list) else [document]:
            own = optional(node, "kind").value if isinstance(node.value, dict) else None
            if node.value is not None and (found := own or kind) in KINDS:
                yield found, node


def _content_type(file: Path) -> str:
    if known := _EXTENSIONS.get(Path(file.name.removesuffix(".gz")).suffix.lower()):
        return known
    with file.open("rb") as opened:
        start = re.sub(rb"\A(?:\xef\xbb\xbf)?(?:\s|#[^\n]*)*+", b"", opened.read(1 << 16))
    return next((kind for pattern, kind in _OPENINGS.items() if re.match(pattern, start)), "text/plain")
