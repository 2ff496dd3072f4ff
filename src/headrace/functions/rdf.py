"""Making RDF terms from values, and values from terms. A term is Text, spelt as N-Triples spells it."""

import polars as pl

from headrace.frames.builder import Builder
from headrace.functions._declare import Text, TextArg, builtin, op, rule
from headrace.plan import terms
from headrace.plan import types as t
from headrace.plan.checker import Checker
from headrace.plan.diagnostics import Code, error
from headrace.plan.printer import show_value
from headrace.plan.typed import Typed, literal

_DATATYPES = {t.INTEGER: "integer", t.FLOATING: "double", t.BOOL: "boolean", t.DATE: "date"}


@builtin(t.TEXT)
def iri(b: Builder, text: Text) -> pl.Expr:
    """The term for an absolute IRI. Spaces, and the other characters that an IRI cannot hold, are percent-encoded.

    Examples:
        iri('https://a.example/Red Rock')   => <https://a.example/Red%20Rock> : Text
        iri('rock')                         => error E0402
    """
    text = b.column(text, full=True)
    term = "<" + text.str.replace_many(terms.IRI_ESCAPES) + ">"
    hint = "start it with a scheme, as in `'https://a.example/' + id`"
    relative = ~text.str.contains(f"^{terms.SCHEME}")
    return b.guard(term, pl.String, relative, lambda bad: f"{show_value(bad)} is not an absolute IRI", text, help=hint)


@rule()
def rdf_literal(c: Checker, value: Typed, language: TextArg | None = None, datatype: TextArg | None = None) -> Typed:
    """The term for a value. A number, Bool, Date or Timestamp gets its XML Schema datatype, unless one is given.

    Examples:
        rdf_literal('6" pipe')              => "6\\" pipe" : Text
        rdf_literal('kia ora', 'mi')        => "kia ora"@mi : Text
        rdf_literal(7)                      => "7"^^<http://www.w3.org/2001/XMLSchema#integer> : Text
        rdf_literal([7])                    => error E0203
    """
    base = value.type.base
    kind = "dateTime" if isinstance(base, t.Timestamp) else _DATATYPES.get(base)  # type: ignore[call-overload]
    if kind is None and base != t.TEXT and not isinstance(base, t.Enumeration):
        raise error(Code.TYPE, f"`rdf_literal` takes Text, a number, a Bool, a Date or a Timestamp, not {value.type}")
    if language and datatype:
        raise error(Code.ARGUMENT, "a literal has a `language` or a `datatype`, not both")
    zoned = isinstance(base, t.Timestamp) and base.zone is not None
    quoted = c.emit(_quoted, t.TEXT, value, kind=kind, zoned=zoned)
    if language:
        return c.emit(_tagged, t.TEXT, quoted, language)
    if datatype or kind:
        named = c.call("iri", datatype) if datatype else literal(f"<{terms.XSD}{kind}>")
        return c.emit(_typed, t.TEXT, quoted, named)
    return quoted


@op(nulls="propagate")
def _quoted(b: Builder, value: pl.Expr, kind: str | None, zoned: bool) -> pl.Expr:
    text = value.cast(pl.String)
    if kind == "dateTime":
        text = value.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + "%:z" * zoned)
    elif kind == "double":
        text = text.str.replace("inf", "INF", literal=True)
    return '"' + (text if kind else text.str.replace_many(terms.ESCAPES)) + '"'


@op(nulls="propagate")
def _tagged(b: Builder, quoted: pl.Expr, language: pl.Expr) -> pl.Expr:
    tagged, bad = quoted + "@" + language.str.to_lowercase(), ~language.str.contains(f"^{terms.LANGUAGE}$")
    return b.guard(tagged, pl.String, bad, lambda tag: f"{show_value(tag)} is not a language tag", language)


@op(nulls="propagate")
def _typed(b: Builder, quoted: pl.Expr, datatype: pl.Expr) -> pl.Expr:
    return pl.when(datatype == f"<{terms.XSD}string>").then(quoted).otherwise(quoted + "^^" + datatype)


@builtin(t.TEXT)
def rdf_value(b: Builder, term: Text) -> pl.Expr:
    """What a term says: a literal's text, an IRI without its brackets, or a blank node's label.

    Examples:
        rdf_value('<https://a.example/b>')          => https://a.example/b : Text
        rdf_value(rdf_literal('6" pipe', 'en'))     => 6" pipe : Text
        int(rdf_value(rdf_literal(7)))              => 7 : Nullable(Integer)
    """
    return b.apply(_values, [term], pl.String)


def _values(column: pl.Series) -> pl.Series:
    term = pl.first()
    quoted = term.str.replace('"[^"]*$', "").str.slice(1)
    bare = pl.when(term.str.starts_with("<")).then(term.str.slice(1).str.strip_suffix(">")).otherwise(term)
    values = column.to_frame().select(pl.when(term.str.starts_with('"')).then(quoted).otherwise(bare)).to_series()
    escaped = (column.str.starts_with('"') & values.str.contains("\\", literal=True)).arg_true()
    return values.scatter(escaped, list(map(terms.unescaped, values.gather(escaped)))) if len(escaped) else values
