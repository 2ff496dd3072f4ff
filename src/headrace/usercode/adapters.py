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
                    total = function(
                        copy.deepcopy(row) if start == "either" else row, copy.deepcopy(init or {}), *extra
                    )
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
