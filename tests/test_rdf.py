"""The RDF formats, against rdflib's reading and writing."""

import datetime

import polars as pl
import pytest

import headrace as hr
from headrace.plan.terms import IRI, term_of, value_of

rdflib = pytest.importorskip("rdflib")
compare = pytest.importorskip("rdflib.compare")
SYNTAXES = {"nt": "nt", "ttl": "turtle", "rdf": "xml"}
TURTLE = r"""
@prefix : <https://a.example/> .
:a :says "plain", "two\nlines\tand \"quotes\" \\ . <x> é 😀"@en-nz, 7, 1.5, "" ; :knows [ :name "b" ; :knows _:c ] .
_:c :knows :a, <https://a.example/é?q=1&r=2#f> .
"""


def copied(source, target):
    return hr.pipeline(f"input('{source}') -> save('{target}')").run(output="out").outputs.popitem()[1]


@pytest.mark.parametrize("target", [*SYNTAXES, "nt.gz"])
@pytest.mark.parametrize("source", SYNTAXES)
def test_a_graph_survives_every_pair_of_formats(folder, source, target):
    import gzip

    graph = rdflib.Graph().parse(data=TURTLE, format="turtle")
    graph.serialize(f"in.{source}", format=SYNTAXES[source], encoding="utf-8")
    first = copied(f"in.{source}", f"copy.{target}").path.read_bytes()
    text = gzip.decompress(first) if target.endswith("gz") else first
    assert compare.isomorphic(rdflib.Graph().parse(data=text, format=SYNTAXES[target.removesuffix(".gz")]), graph)
    assert copied(f"in.{source}", f"copy.{target}").path.read_bytes() == first


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_ntriples_in_any_spelling_give_one_spelling(folder, end):
    lines = [
        "\ufeff# made by hand",
        '<urn:a>\t<urn:b>  "\\u00e9"@EN. # note',
        "",
        '<urn:\\u0061> <urn:b> "x"^^<http://www.w3.org/2001/XMLSchema#string> .',
        '_:x <urn:b> "a ." .',
    ]
    (folder / "in.nt").write_bytes(end.join(lines).encode())
    assert copied("in.nt", "rows.parquet").to_polars().rows() == [
        ("<urn:a>", "<urn:b>", '"é"@en'),
        ("<urn:a>", "<urn:b>", '"x"'),
        ("_:x", "<urn:b>", '"a ."'),
    ]


XML = '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">\n'


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("in.nt", "<urn:a> <urn:b> <urn:c> .\n\n<urn:a> <urn:b> oops .\n", r"in.nt:3:17: .*not valid N-Triples"),
        ("in.nt", '<urn:a> <urn:b> "caf\xe9" .\n', "not UTF-8"),
        ("in.ttl", "<urn:a> <urn:b> <urn:c> .\n<urn:a> x:b 1 .\n", r"in.ttl:2:9: .*not valid Turtle"),
        ("in.rdf", XML + '<rdf:Description rdf:about="urn:a">', r"in.rdf:2.*not valid XML"),
        ("in.rdf", '<!DOCTYPE r [<!ENTITY a "b">]>' + XML + "</rdf:RDF>", "entity is never expanded"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(folder, name, text, said):
    (folder / name).write_bytes(text.encode("latin-1"))
    with pytest.raises(hr.HeadraceError, match=said):
        copied(name, "copy.nt")


@pytest.mark.parametrize(
    ("object", "target", "said"),
    [
        ("<urn:c> .\n<urn:x> <urn:y> <urn:z>", "nt", "object must be an IRI, a blank node or a literal"),
        ("bare words", "ttl", "object must be"),
        (None, "nt", "not null"),
        ('"bell \\u0007"', "rdf", "cannot hold a control character"),
    ],
)
def test_a_cell_that_is_not_one_term_stops_the_run(folder, object, target, said):
    rows = pl.DataFrame(
        [("<urn:a>", "<urn:b>", object)], dict.fromkeys(("subject", "predicate", "object"), str), orient="row"
    )
    with pytest.raises(hr.HeadraceError, match=said):
        hr.pipeline(f"input('t') -> save('t.{target}')", inputs={"t": rows}).run(output="out")


@pytest.mark.parametrize(
    "values",
    [['a "b" \\n\n\x01 é', "", "<urn:a>"], [-7], [1.5, 1e300, float("inf")], [True], [datetime.date(2020, 2, 29)], [datetime.datetime(2020, 1, 2, 3, 4, 5, 6)]],
)  # fmt: skip
def test_values_become_the_literals_that_rdflib_reads_them_from(folder, values):
    text = """input('t') -> select({subject: iri('urn:a b'), predicate: '<urn:p>', object: rdf_literal(v)}) as triples -> save('t.nt')
              triples -> select({text: rdf_value(object)}) -> save('texts.parquet')"""
    outputs = hr.pipeline(text, inputs={"t": {"v": values}}).run(output="out").outputs
    assert {term.toPython() for term in rdflib.Graph().parse(outputs["t"].path).objects()} == set(values)
    assert (
        [value_of(term) for term in outputs["t"].to_polars()["object"]]
        == values
        == [value_of(term_of(v)) for v in values]
    )
    assert not isinstance(values[0], str) or outputs["texts"].to_polars()["text"].to_list() == values
    assert term_of(IRI("urn:a b")) == outputs["t"].to_polars()["subject"][0]
