"""Names of files."""

import polars as pl

from headrace.functions._declare import Text, builtin
from headrace.plan import types as t


@builtin(t.TEXT)
def safe_name(text: Text) -> pl.Expr:
    """Text as one part of a file's name on any system: what cannot be there becomes `_`.

    Examples:
        safe_name('A/B: 1?')   => A_B_ 1_ : Text
        safe_name('..')        => _ : Text
        safe_name('aux')       => _aux : Text
    """
    plain = text.str.replace_all(r'[\\/<>:"|?*\x00-\x1f]|\.\.+|^\.|[. ]$|^$', "_")
    return plain.str.replace(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)(\.|$)", "_${0}")
