"""The references that are resolved without PyLD, or from a cache, mean what PyLD takes them for."""

import itertools
import json

import pytest
from pyld import jsonld

from factmesh.config.limits import Limits
from factmesh.rdf.jsonld import JsonLdReader
from factmesh.rdf.problems import Problems
from factmesh.rdf.pyld_adapter import Expander

BASES = ["https://h", "https://h/", "https://h/a/b.json", "https://h/a/", "https://h/a/../b/c"]
BASES += ["https://h/a//b", "https://h/a/..", "https://h/a?x=/y", "https://h/a#x/y", "ipfs://c/d"]
REFERENCES = ["", "#", "#x", "#x/../y", "#ex:x", "c", "c.json#x", "é", "_", ".", "..", "../c"]
REFERENCES += ["c/d", "/c", "?q", "ex", "ex:c", "did:web:h", "urn:a/../b"]


@pytest.mark.parametrize("settings", [{}, {"@base": "sub/"}, {"@vocab": "https://v/"}])
def test_a_reference_is_resolved_against_each_documents_own_base(settings):
    reader = JsonLdReader(Expander(None), Limits())
    context = {"ex": "https://ex/", **settings}
    for base, reference in itertools.product(BASES, REFERENCES):
        document = {"@context": context, "@id": reference, "@type": reference or "ex:T"}
        read = reader.read(document, base, Problems(json.dumps(document), 1))
        (node,) = jsonld.expand(document, {"base": base})
        expected = f"<{node['@id']}>", f"<{node['@type'][0]}>"
        assert [(s, o) for s, _, o, _ in read] == [expected], (base, reference)
