"""Messages that are validated together get the verdicts that each would get alone."""

import json
import random
import sqlite3

import pytest

from factmesh.exchange.models import Model, set_parts
from factmesh.store.database import schema
from tests.models.engines import PREFIXES, added, parsed
from tests.models.test_agreement import TARGETS, data, shape


def model(shapes, ontology=""):
    db = sqlite3.connect(":memory:")
    db.executescript(schema())
    ontology = added(PREFIXES + ontology, "ontology") if ontology else None
    set_parts(db, "site", "d", {"shapes": (PREFIXES + shapes).encode(), "ontology": ontology})
    return Model(db, "site", "d")


@pytest.mark.parametrize("seed", range(3))
def test_no_graph_with_a_finding_is_cleared(seed):
    chance, cleared, caught = random.Random(seed), 0, 0
    for _ in range(150):
        body = shape(chance, 1, with_path=chance.random() < 0.5)
        one = model(f":S sh:target{chance.choice(TARGETS)} ; {body} .", ":E rdfs:subClassOf :C .")
        texts = [data(chance).replace(":E rdfs:subClassOf :C .", "") for _ in range(2)]
        for node in chance.sample("abc", chance.choice([2, 3, 3])):
            texts[1] = texts[1].replace(f":{node} ", f":{node}2 ")
        graphs = list(map(parsed, texts))
        findings = [finding for graph in graphs for finding in one.examine(graph)[1]]
        assert not (findings and one.clears(graphs)), f"{body}\n{texts}"
        cleared, caught = cleared + one.clears(graphs), caught + bool(findings)
    assert min(cleared, caught) > 15


HAS_P = "sh:property [ sh:path :p ; sh:minCount 1 ]"
OF_CLASS = "sh:targetSubjectsOf :q ; sh:property [ sh:path :q ; sh:class :C ]"
NAMED = "sh:property [ sh:path [ sh:inversePath :p ] ; sh:minCount 1 ]"
QUERY = 'sh:sparql [ sh:select "SELECT $this { FILTER NOT EXISTS { ?s ?p 1 } }" ]'


@pytest.mark.parametrize(
    ("shapes", "ontology", "bad", "mending"),
    [
        (f"sh:targetClass :C ; {HAS_P}", "", ":a a :C .", ":a :p 1 ."),
        (f"sh:targetClass :C ; {HAS_P}", "", "_:b0 a :C .", "_:b0 :p 1 ."),
        (OF_CLASS, "", ":a :q :b .", ":b a :C ."),
        (OF_CLASS, "", ":a :q :b . :b a :E .", ":E rdfs:subClassOf :C ."),
        (OF_CLASS, ":b a :E .", ":a :q :b .", ":E rdfs:subClassOf :C ."),
        (f"sh:targetObjectsOf :q ; {NAMED}", "", ":a :q :c .", ":b :p :c ; :q :c ."),
        (f"sh:targetNode :b ; {HAS_P}", "", ":a :p 1 .", ":b :p 1 ."),
        (f"sh:targetClass :C ; {QUERY}", "", ":a a :C .", ":b a 1 ."),
        ("sh:targetSubjectsOf :p ; sh:closed true", "", ":a :p 1 ; :other 1 .", ":b :q 1 ."),
    ],
)
def test_one_message_cannot_mend_another(shapes, ontology, bad, mending):
    one = model(f":S {shapes} .", ontology)
    graphs = [parsed(PREFIXES + text) for text in (bad, mending)]
    assert one.examine(graphs[0])[1]
    assert not one.clears(graphs)
    assert not one.clears(graphs[::-1])


def test_a_bad_line_among_good_ones_is_refused_alone(module_site):
    client = module_site().client
    shapes = """:S sh:targetSubjectsOf <urn:n> ; sh:property [ sh:path <urn:n> ;
        sh:maxInclusive 99 ] ."""
    client.add_model("many", shapes=(PREFIXES + shapes).encode())
    lines = [json.dumps({"@context": {"n": "urn:n"}, "n": n}) for n in [*range(70), 100, 1]]
    results = client.submit("\n".join(lines), format="jsonl", domain="many")
    assert [one.line for one in results if not one.cid] == [71]
    assert {one.checked for one in results if one.cid} == {1}
