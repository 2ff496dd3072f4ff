"""Finding the header of a text table or a sheet, and naming its columns."""

import re
from collections import Counter
from collections.abc import Sequence

from headrace.plan.diagnostics import Code, Diagnostic, error, plural, warning
from headrace.plan.spans import Place

HEAD_ROWS = 60  # how many rows are looked at
_NUMBER = re.compile(r"\s*[-+]?[\d.,:/ -]*\d\s*")


def extent(cells: Sequence[str]) -> int:
    """How far a row's filled cells reach."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def find_header(rows: Sequence[Sequence[str]]) -> int | None:
    """The index of the header: the first row with anything in it, unless what is there is plainly a title."""
    used = [n for n, row in enumerate(rows) if extent(row)]
    if not used:
        return None
    reach = max(extent(rows[n]) for n in used)
    for position, n in enumerate(used[:-1]):
        row, above = rows[n], [rows[m] for m in used[:position]]
        if extent(row) < reach or _filled(row) < 2:
            continue
        margin = min(next(k for k, cell in enumerate(rows[m]) if cell.strip()) for m in used[position:])
        named = _filled(row) == reach - margin and not all(_NUMBER.fullmatch(cell) for cell in row[margin + 1 : reach])
        if not above or not named:
            break
        if n > used[position - 1] + 1:  # an empty row sets it apart
            titled = all(extent(title) < reach for title in above)
        else:
            lone = all(_filled(title) == 1 and extent(title) <= margin + 1 for title in above)
            # One name over pairs may well be the header of a column whose values hold commas.
            titled = lone and (reach - margin > 2 or (" " in "".join(above[0]).strip() and row[margin + 1][0] != " "))
        return n if titled else used[0]
    return used[0]


def title_warning(header: int, at: Place) -> Diagnostic:
    hint = f"`header-row: {header}` confirms it; `header-row: 1` reads from the top"
    return warning(Code.INPUT, f"row {header} is taken as the header, and what is above it as a title", at, help=hint)


def joined(rows: Sequence[Sequence[str]]) -> list[str]:
    """The names in a header of several rows: each column's cells, with spaces between."""
    if len(rows) == 1:
        return list(rows[0])
    width = max(map(len, rows), default=0)
    return [" ".join(row[n].strip() for row in rows if n < len(row) and row[n].strip()) for n in range(width)]


def column_names(
    header: Sequence[str], given: Sequence[str] | None, at: Place, *, exact: bool, repeated: str
) -> list[str]:
    """The attributes' names. `given` replaces the header; `repeated` is `stop` or `number`."""
    if given and len(given) != len(header):
        raise error(Code.INPUT, f"`columns` has {plural(len(given), 'name')}, but the header has {len(header)}", at)
    names = [str(name) for name in given or header]
    if not exact:
        names = [name.strip() or f"column_{number}" for number, name in enumerate(names, 1)]
    taken: dict[str, int] = {}
    repeats: Counter[str] = Counter()
    for number, name in enumerate(names, 1):
        if name in taken and repeated == "stop":
            hint = "rename one, give all the names in the `columns` option, or set `repeated-names: 'number'`"
            raise error(Code.INPUT, f"columns {taken[name]} and {number} are both named `{name}`", at, help=hint)
        unique = name
        while unique in taken or (unique != name and unique in names):
            repeats[name] += 1
            unique = f"{name}_{repeats[name]}"
        taken[unique] = number
    return list(taken)
