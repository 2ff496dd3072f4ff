"""What the steps put around a user's function. These are plain enough for the translator to read through."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

from headrace.usercode.jobs import ROW

UserFunction = Callable[..., Any]


def truth(function: UserFunction) -> UserFunction:
    return lambda *arguments: bool(function(*arguments))


def listed(function: UserFunction) -> UserFunction:
    """Runs a generator to its end within the call, so that what it raises belongs to its row."""

    def items(*arguments: Any) -> Any:
        result = function(*arguments)
        return list(result) if isinstance(result, Iterator) else result

    return items


def folding(function: UserFunction, init: dict[str, Any] | None, start: str) -> UserFunction:
    """Folds one group's rows. See the `fold` step for `start`."""

    def fold(rows: list[Any], *extra: Any) -> Any:
        swapped, row = start == "first-row", rows[0]
        try:
            total = row
            if not swapped:
                try:
                    total = function(_copied(row) if start == "either" else row, _copied(init or {}), *extra)
                except KeyError:
                    if start != "either":
                        raise
                    swapped = True
            for row in rows[1:]:
                total = function(total, row, *extra) if swapped else function(row, total, *extra)
        except Exception as failure:
            setattr(failure, ROW, row)
            raise
        return total

    return fold


def _copied(value: Any) -> Any:
    """A deep copy, several times quicker than `copy.deepcopy` for what rows hold."""
    if type(value) is dict:
        return {key: part if type(part) is str else _copied(part) for key, part in value.items()}
    if type(value) is list:
        return list(map(_copied, value))
    return value if value is None or type(value) in (str, int, float, bool) else copy.deepcopy(value)
