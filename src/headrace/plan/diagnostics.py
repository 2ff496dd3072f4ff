"""Mistakes and warnings as data, and the exception that carries them."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from headrace.plan.spans import Place, Span


class Code(Enum):
    """Stable error codes. `docs/running.md` says what each one means."""

    SYNTAX = "E0001"
    LIMIT = "E0002"
    UNKNOWN_STEP = "E0101"
    GRAPH = "E0102"
    ARGUMENT = "E0103"
    PARAMETER = "E0104"
    UNKNOWN_ATTRIBUTE = "E0201"
    UNKNOWN_FUNCTION = "E0202"
    TYPE = "E0203"
    NOT_CONSTANT = "E0204"
    AGGREGATE = "E0205"
    PROJECT = "E0301"
    INPUT = "E0401"
    DATA = "E0402"
    OUTPUT = "E0403"
    USER_CODE = "E0404"
    MISSING_EXTRA = "E0405"
    INTERRUPTED = "E0406"
    CLUSTER = "E0410"
    INTERNAL = "E0999"


class Diagnostic(NamedTuple):
    """One mistake or warning. `trail` leads from the model down to the expression that holds it."""

    code: Code
    message: str
    place: Place | None = None
    causes: tuple[str, ...] = ()
    help: str | None = None
    trail: tuple[str, ...] = ()
    severity: str = "error"

    def to_json(self) -> dict[str, Any]:
        place = self.place._asdict() if self.place else {}
        where = {key: place.get(key) for key in ("file", "line", "column", "label")}
        what = {"severity": self.severity, "code": self.code.value, "message": self.message}
        return {**what, **where, "causes": list(self.causes), "help": self.help, "trail": list(self.trail)}

    def __str__(self) -> str:
        from headrace.plan.render import render_one

        return render_one(self)


class HeadraceError(Exception):
    """A fault in a pipeline or its data. `diagnostics` holds every mistake found."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        from headrace.plan.render import render

        return render(self.diagnostics)


class Outdated(HeadraceError):
    """What a plan was checked against has since changed, so checking it again may mend this."""


def error(
    code: Code, message: str, at: Span | Place | None = None, *, causes: Sequence[str] = (), help: str | None = None
) -> HeadraceError:
    """An exception for one mistake. While checking, one with no place gets that of the call or step at hand."""
    return HeadraceError([Diagnostic(code, message, _place(at), tuple(causes), help)])


def warning(
    code: Code, message: str, at: Span | Place | None = None, *, causes: Sequence[str] = (), help: str | None = None
) -> Diagnostic:
    return Diagnostic(code, message, _place(at), tuple(causes), help, severity="warning")


def _place(at: Span | Place | None) -> Place | None:
    return at.place() if isinstance(at, Span) else at


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a slip for, if any is near enough."""
    from difflib import get_close_matches

    folded = {candidate.casefold(): candidate for candidate in known if candidate != name}
    matches = get_close_matches(name.casefold(), folded, n=1, cutoff=0.7)
    return folded[matches[0]] if matches else None


def did_you_mean(name: str, known: Iterable[str], prefix: str = "") -> str | None:
    match = closest(name, known)
    return None if match is None else f"did you mean `{prefix}{match}`?"


def listing(names: Iterable[str], most: int = 20) -> str:
    """Names for a sentence: `a`, `b` and `c`."""
    shown = [f"`{name}`" for name in names]
    if len(shown) > most:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]])) or "nothing"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
