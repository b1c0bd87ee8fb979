"""Parsing Turtle, TriG, N-Triples, N-Quads and RDF/XML into quads."""

import collections
import io
import itertools
import re
from collections.abc import Iterator
from typing import IO, cast

import pyoxigraph as ox

from factmesh.assertion.quads import Quad, split_large, split_rdf11
from factmesh.config.limits import Limits
from factmesh.errors import Refused, TooLarge, excerpt
from factmesh.formats import media_types
from factmesh.formats.buffers import BoundedBuffer
from factmesh.rdf.plain_xml import NO_LANGUAGE, PlainXml

SYNTAXES = {
    media_types.TURTLE: ox.RdfFormat.TURTLE,
    media_types.TRIG: ox.RdfFormat.TRIG,
    media_types.N_TRIPLES: ox.RdfFormat.N_TRIPLES,
    media_types.N_QUADS: ox.RdfFormat.N_QUADS,
    media_types.RDF_XML: ox.RdfFormat.RDF_XML,
}

_PLACE = re.compile(r"^Parser error .*?\d: ")
_XML = re.compile(r"\s*<(\?xml|rdf:RDF)\s")


def parse(source: str | IO[bytes], syntax: ox.RdfFormat, base: str | None) -> Iterator[ox.Quad]:
    """The quads of a document. Bad RDF/XML raises `Refused`, and other syntaxes `SyntaxError`."""
    if syntax != ox.RdfFormat.RDF_XML:
        return ox.parse(source, syntax, base_iri=base)
    return _parse_xml(io.BytesIO(source.encode()) if isinstance(source, str) else source, base)


def _parse_xml(file: IO[bytes], base: str | None) -> Iterator[ox.Quad]:
    xml = PlainXml(file)
    try:
        for quad in ox.parse(cast(IO[bytes], xml), ox.RdfFormat.RDF_XML, base_iri=base):
            if isinstance(value := quad.object, ox.Literal) and value.language == NO_LANGUAGE:
                yield ox.Quad(quad.subject, quad.predicate, ox.Literal(value.value))
            else:
                yield quad
    except SyntaxError as error:
        raise Refused(f"Not RDF/XML at line {xml.line}: {excerpt(error.msg, 200)}.") from None


def read_rdf(
    text: str, media_type: str, base: str, limits: Limits, *, own: bool = True
) -> list[Quad]:
    """Parse a document. With `own` it is the user's file, and errors suggest what to change."""
    syntax = SYNTAXES[media_type]
    # A long prefix makes a small document very large, so the size is checked as it grows.
    output = BoundedBuffer(limits.assertion_bytes, limits.exceeded("assertion_bytes", "The graph"))
    try:
        parsed = parse(text, syntax, base)
        bounded = itertools.islice(parsed, limits.message_triples + 1)
        ox.serialize(bounded, output, ox.RdfFormat.N_QUADS)
    except SyntaxError as error:
        if own and _XML.match(text):
            raise Refused("It is XML. If it is RDF/XML, say so with --format rdfxml.") from None
        name = "Turtle or TriG" if media_type == media_types.TRIG else syntax.name
        place = f"line {error.lineno}, column {error.offset}"
        cause = excerpt(_PLACE.sub("", error.msg), 200)
        guessed = own and media_type == media_types.TRIG and error.lineno == 1
        hint = " If it is CSV or JSON, say so with --format." if guessed else ""
        raise Refused(f"Not {name} at {place}: {cause}.{hint}") from None
    except MemoryError:
        raise TooLarge("One triple is over 8 MiB, which the format forbids.") from None
    if (data := output.getvalue()).count(b"\n") > limits.message_triples:
        raise limits.exceeded("message_triples", "The graph")
    return split_large(data, split_rdf11)


def prefixes_in(text: str, media_type: str, base: str) -> dict[str, str]:
    """The prefixes declared in a document that `read_rdf` has accepted."""
    if media_type == media_types.RDF_XML:
        return {}  # XML's prefixes may change from one element to the next.
    parser = ox.parse(text, SYNTAXES[media_type], base_iri=base)
    collections.deque(parser, maxlen=0)
    return parser.prefixes
