"""RDF: N-Triples, Turtle and RDF/XML. A triple is a row of `subject`, `predicate` and `object`: see `plan.terms`."""

from headrace.formats import Format, declare
from headrace.formats.rdf.reading import NTriplesTable, RdfXmlTable, TurtleTable
from headrace.formats.rdf.writing import NTriplesWriter, RdfXmlWriter, TurtleWriter

declare(Format("ntriples", (".nt",), NTriplesTable, NTriplesWriter, is_text=True))
declare(Format("turtle", (".ttl",), TurtleTable, TurtleWriter, is_text=True))
declare(Format("rdfxml", (".rdf", ".owl"), RdfXmlTable, RdfXmlWriter, is_text=True))
