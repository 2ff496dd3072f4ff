"""The files that a pattern or a folder stands for."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from headrace.files import shown
from headrace.plan.diagnostics import Code, error

_WILD = re.compile(r"[*?]|\[.+\]")


def is_pattern(text: str) -> bool:
    return _WILD.search(text) is not None


def matches(name: str, pattern: str, ignore_case: bool) -> bool:
    """Whether one part of a path fits. Wildcards pass over hidden files and Office's lock files."""
    if name.startswith((".", "~$")) and not pattern.startswith((".", "~")):
        return False
    return fnmatch.fnmatchcase(*((name.casefold(), pattern.casefold()) if ignore_case else (name, pattern)))


def find_files(folder: Path, pattern: str, *, ignore_case: bool = False) -> list[Path]:
    """The files under `folder` that fit a pattern, in sorted order. `**` stands for any depth of folders."""
    parts = Path(pattern).parts
    found = _walk(folder, (*parts, "*") if parts[-1:] == ("**",) else parts, ignore_case)
    return sorted({path for path in found if path.is_file()}, key=lambda path: path.parts)


def _walk(folder: Path, parts: Sequence[str], ignore_case: bool) -> Iterator[Path]:
    if not parts:
        yield folder
    elif parts[0] == "**":
        yield from _walk(folder, parts[1:], ignore_case)
        for entry in _entries(folder):
            if entry.is_dir(follow_symlinks=False) and matches(entry.name, "*", False):
                yield from _walk(folder / entry.name, parts, ignore_case)
    elif os.path.exists(folder / parts[0]) and "*" not in parts[0]:
        yield from _walk(folder / parts[0], parts[1:], ignore_case)
    else:
        for entry in _entries(folder):
            if matches(entry.name, parts[0], ignore_case):
                yield from _walk(folder / entry.name, parts[1:], ignore_case)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as refusal:  # to pass over a folder would lose its rows
        raise error(Code.INPUT, f"`{shown(folder)}` cannot be listed: {refusal.strerror}") from None
