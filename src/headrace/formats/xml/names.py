"""Any text as an XML name: what a name cannot hold is written `_x0020_`, as SQL/XML and Office do."""

import re
from functools import lru_cache

_NOT_IN_A_NAME = re.compile(
    r"^[^A-Za-z_\xc0-\xd6\xd8-\xf6\xf8-\u0131]|[^\w.-]|[^\0-\u0131]|[\xaa-\xbe]|_(?=x[0-9A-F]{4})"
)
_ESCAPE = re.compile(r"_x([0-9A-F]{4}|00(?:0[0-9A-F]|10)[0-9A-F]{4})_")


@lru_cache(maxsize=1 << 12)
def to_name(text: str) -> str:
    return _NOT_IN_A_NAME.sub(lambda found: _escaped(found[0]), text) or "_"


def _escaped(character: str) -> str:
    if character.isalpha() and ("\u0391" <= character <= "\u044f" or "\u4e00" <= character <= "\u9fa5"):
        return character  # Greek, Cyrillic and Han letters, which every parser takes
    return f"_x{ord(character):0{4 if character <= chr(0xFFFF) else 8}X}_"


def from_name(name: str) -> str:
    """The text that a name stands for, less its namespace."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), name.rpartition("}")[2])
