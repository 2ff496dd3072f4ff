"""A stored RDF graph as text, as a frame, and as something to ask SPARQL of."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.extras import require
from headrace.plan.diagnostics import Code, error
from headrace.plan.terms import PARTS, value_of

if TYPE_CHECKING:
    import polars as pl


def text_of(path: Path) -> str:
    from headrace.formats.compression import open_bytes

    with open_bytes(path) as file:
        return file.read().decode("utf-8-sig")


def rows_of(path: Path, format: str | None) -> "pl.DataFrame":
    from headrace.formats.locations import open_table
    from headrace.formats.reading import whole_table

    return whole_table(open_table(path.name, path.parent, {"format": format} if format else {}))


def store_of(triples: "pl.DataFrame") -> Any:
    from headrace.formats.rdf.writing import ntriples

    if tuple(triples.columns) != PARTS:
        raise error(Code.INPUT, "this dataset is not RDF, so it cannot answer SPARQL")
    oxigraph = require("pyoxigraph", "rdf")
    store = oxigraph.Store()
    store.bulk_extend(oxigraph.parse(ntriples(triples), oxigraph.RdfFormat.N_TRIPLES, lenient=True))
    return store


def answer(store: Any, sparql: str) -> Any:
    import polars as pl

    oxigraph = require("pyoxigraph", "rdf")
    try:
        result = store.query(sparql)
    except SyntaxError as mistake:
        cause = re.sub(r"(?s)(expected one of).*", "this was not expected", str(mistake))
        raise error(Code.SYNTAX, "this is not valid SPARQL", causes=[cause]) from None
    if isinstance(result, oxigraph.QueryBoolean):
        return bool(result)
    if isinstance(result, oxigraph.QueryTriples):
        return pl.DataFrame([list(map(str, triple)) for triple in result], dict.fromkeys(PARTS, str), orient="row")
    names, rows = [variable.value for variable in result.variables], list(result)
    return pl.DataFrame([_column(name, [row[n] for row in rows]) for n, name in enumerate(names)])


def _column(name: str, terms: Sequence[Any]) -> "pl.Series":
    """Values of one type where the terms allow it, and otherwise their text."""
    import polars as pl

    values = [None if term is None else value_of(str(term)) for term in terms]
    kinds = {type(value) for value in values if value is not None}
    if kinds and not any(issubclass(kind, str) for kind in kinds) and (len(kinds) == 1 or kinds == {int, float}):
        return pl.Series(name, values, dtype=pl.Float64 if float in kinds else None)
    texts = [
        str(value) if isinstance(value, str) else term and term.value for term, value in zip(terms, values, strict=True)
    ]
    return pl.Series(name, texts, dtype=pl.String)
