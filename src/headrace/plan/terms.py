"""RDF terms, which rows hold as text in the spelling of N-Triples: `<https://a.example/b>`, `_:b1`, `"text"@en`."""

import datetime
import math
import re
from typing import Any

XSD = "http://www.w3.org/2001/XMLSchema#"
PARTS = ("subject", "predicate", "object")

# Both Python and Polars read these patterns.
SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*:"
IRI_TERM = rf'<{SCHEME}[^\x00-\x20<>"{{}}|^`\\]*>'
BLANK_TERM = r"_:[A-Za-z0-9_\xc0-\U000effff](?:[A-Za-z0-9_.\xb7\xc0-\U000effff-]*[A-Za-z0-9_\xb7\xc0-\U000effff-])?"
LANGUAGE = r"[a-zA-Z]+(?:-[a-zA-Z0-9]+)*"
LITERAL_TERM = (
    rf'"(?:[^"\\\n\r]|\\[tbnrf"\'\\]|\\u[0-9A-Fa-f]{{4}}|\\U[0-9A-Fa-f]{{8}})*"(?:@{LANGUAGE}|\^\^{IRI_TERM})?'
)

_SHORT = {"\t": "t", "\b": "b", "\n": "n", "\r": "r", "\f": "f", '"': '"', "\\": "\\"}
ESCAPES = {chr(code): f"\\u{code:04X}" for code in (*range(32), 127)} | {c: f"\\{s}" for c, s in _SHORT.items()}
IRI_ESCAPES = {character: f"%{ord(character):02X}" for character in (*map(chr, range(33)), *'<>"{}|^`\\')}
_ESCAPING, _IRI_ESCAPING = str.maketrans(ESCAPES), str.maketrans(IRI_ESCAPES)
_LONG = {short: character for character, short in _SHORT.items()}
_INTEGERS = ("integer", "int", "long", "short", "byte", "nonNegativeInteger", "positiveInteger")
_READERS: dict[str, Any] = {
    **dict.fromkeys(_INTEGERS, int),
    **dict.fromkeys(("double", "float", "decimal"), float),
    "boolean": {"true": True, "1": True, "false": False, "0": False}.__getitem__,
    "date": datetime.date.fromisoformat,
    "dateTime": datetime.datetime.fromisoformat,
}


class IRI(str):
    """Text that names a thing, where a plain `str` would be a literal. One that starts `_:` is a blank node."""


class Literal(str):
    """The text of a literal that has a language or a datatype of its own, which `term` keeps."""

    term: str


def unescaped(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        code = match[1]
        return chr(min(int(code[1:], 16), 0x10FFFF)) if len(code) > 1 else _LONG.get(code, code)

    return re.sub(r"\\(u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|.)", character, text) if "\\" in text else text


def literal_term(text: str, datatype: str = f"<{XSD}string>", language: str = "") -> str:
    quoted = f'"{text.translate(_ESCAPING)}"'
    return f"{quoted}@{language.lower()}" if language else quoted + f"^^{datatype}" * (datatype != f"<{XSD}string>")


def term_of(value: Any) -> str:
    """The term for a Python value."""
    if isinstance(value, IRI):
        return str(value) if value.startswith("_:") else f"<{value.translate(_IRI_ESCAPING)}>"
    if isinstance(value, str):
        return value.term if isinstance(value, Literal) else literal_term(value)
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, bool):
        text, kind = str(value).lower(), "boolean"
    elif isinstance(value, int):
        text, kind = str(value), "integer"
    elif isinstance(value, float):
        text, kind = repr(value) if math.isfinite(value) else str(value).upper().replace("NAN", "NaN"), "double"
    elif isinstance(value, datetime.date):
        text, kind = value.isoformat(), "dateTime" if isinstance(value, datetime.datetime) else "date"
    else:
        raise TypeError(f"a `{type(value).__name__}` cannot be an RDF term")
    return literal_term(text, f"<{XSD}{kind}>")


def value_of(term: str) -> Any:
    """The Python value of a term."""
    if not term.startswith('"'):
        return IRI(term[1:-1] if term.startswith("<") else term)
    quoted, _, suffix = term[1:].rpartition('"')
    text = unescaped(quoted)
    if not suffix:
        return text
    try:
        return _READERS[suffix.removeprefix(f"^^<{XSD}")[:-1]](text)
    except (KeyError, ValueError):
        literal = Literal(text)
        literal.term = term
        return literal
