"""Relative references mean in JSON-LD what they mean to Oxigraph in Turtle."""

import itertools
import json

import pyoxigraph as ox
import pytest
from hypothesis import given
from hypothesis import strategies as st

from factmesh.config.limits import Limits
from factmesh.rdf.jsonld import JsonLdReader
from factmesh.rdf.problems import Problems
from factmesh.rdf.pyld_adapter import Expander
from factmesh.rdf.references import resolve

BASES = ["https://h", "https://h/", "https://h/a/b.json", "https://h/a/", "https://h/a//b"]
BASES += ["https://h/a?x=/y", "https://h?x=/y", "https://h/a#x/y", "ipfs://c/d"]
REFERENCES = ["", "#", "#x", "#x/../y", "#ex:x", "c", "c.json#x", "é", "_", ".", "..", "../c"]
REFERENCES += ["c/d", "/c", "?q", "?", "did:web:h", ".hidden.ttl", "..c", "./.c", "//g/c"]
REFERENCES += ["runs/10:30.csv", "./a:b", "c?at=10:30", "c#t=1:2", "c//d", "c/./d/.."]


def by_oxigraph(reference, base):
    (triple,) = ox.parse(f"<{reference}> <urn:p> 1 .", ox.RdfFormat.TURTLE, base_iri=base)
    return triple.subject.value


@given(
    st.sampled_from(BASES),
    st.lists(st.sampled_from([".", "..", "a", ".b", "c.", "x=1"]), max_size=6),
    st.sampled_from(["", "/"]),
    st.sampled_from(["", "/", "?", "?q=/../a:b", "#f/../a:b"]),
)
def test_a_reference_is_resolved_as_oxigraph_does(base, segments, root, end):
    reference = root * bool(segments) + "/".join(segments) + end
    assert resolve(reference, base) == by_oxigraph(reference, base)


def test_a_relative_reference_needs_an_absolute_base():
    with pytest.raises(ValueError, match="no base"):
        resolve("a", "b/c")


@pytest.mark.parametrize("settings", [{}, {"@base": "sub/"}, {"@base": ".x/"}])
@pytest.mark.parametrize("is_unusual", [False, True])
def test_a_reference_is_resolved_against_each_documents_own_base(settings, is_unusual):
    reader = JsonLdReader(Expander(None), Limits())
    context = {"ex": "https://ex/", **settings}
    for base, reference in itertools.product(BASES, REFERENCES):
        node = {"@id": reference, "@type": reference or "T"}
        document = {"@context": context, **({"@included": [node]} if is_unusual else node)}
        read = reader.read(document, base, Problems(json.dumps(document), 1))
        own = by_oxigraph(settings.get("@base", ""), base)
        expected = tuple(f"<{by_oxigraph(one, own)}>" for one in node.values())
        assert [(s, o) for s, _, o, _ in read] == [expected], (base, reference)
