"""Calling a function that works on RDF: it gets Python values for terms, and what it returns is made into terms."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace.plan.terms import term_of, value_of

Terms = dict[str, str | None]


def seeder(function: Callable[..., Any], row: Any, settings: Any, used: Sequence[str]) -> list[Terms]:
    return _terms(function(settings), {}, used)


def mapper(function: Callable[..., Any], row: Mapping[str, str], settings: Any, used: Sequence[str]) -> list[Terms]:
    return _terms(function(_values(row), settings), row, used)


def reducer(function: Callable[..., Any], row: Mapping[str, Any], settings: Any, used: Sequence[str]) -> list[Terms]:
    return _terms(function([_values(each) for each in row["rows"]], settings), {}, used)


def _values(row: Mapping[str, str]) -> dict[str, Any]:
    return {name: value_of(term) for name, term in row.items() if isinstance(term, str)}


def _terms(result: Any, given: Mapping[str, str], used: Sequence[str]) -> list[Terms]:
    """The `used` variables of each row of a result (a dict, several, or None), or else those that were `given`."""
    rows = []
    for row in () if result is None else [result] if isinstance(result, Mapping | str) else result:
        if not isinstance(row, Mapping):
            raise TypeError(f"a transform gives dicts, not `{type(row).__name__}`")
        if missing := [name for name in used if name not in row and name not in given]:
            raise ValueError(f"`load` uses ?{missing[0]}, which this result lacks; give None to leave its triples out")
        rows.append({n: given[n] if n not in row else None if row[n] is None else term_of(row[n]) for n in used})
    return rows
