"""Our validator against pySHACL, and against the standard where either engine strays from it."""

import random

import pytest

from factmesh.errors import Refused
from factmesh.exchange.shapes import Shapes
from tests.models.engines import PREFIXES, added, ours, pyshacls

NODES = [":a", ":b", ":c", "_:x", "_:y"]
TEXTS = ['""', '"abc"', '"Ab"@en', '"ab"@en-gb', '"ab"@de', '"é😀"', '"cd"@en']
NUMBERS = ["0", "1", "-3", "7", "2.5", "1.0", "7e0", '"4"^^xsd:int', "99999999999999999999"]
PATHS = [
    *[":p", ":q", ":n"] * 3,
    "[ sh:inversePath :p ]",
    "( :p :q )",
    "( :p :n )",
    "[ sh:alternativePath ( :p :q ) ]",
    "[ sh:zeroOrMorePath :p ]",
    "[ sh:oneOrMorePath [ sh:inversePath :q ] ]",
    "[ sh:zeroOrOnePath :q ]",
]
TARGETS = ["Class :C", "Class :D", "Node :a, :z", "SubjectsOf :p", "ObjectsOf :q"]
ANYWHERE = [
    *(f"sh:class {one}" for one in (":C", ":D")),
    *(f"sh:datatype {one}" for one in ("xsd:integer", "xsd:string", "rdf:langString")),
    *(f"sh:nodeKind sh:{one}" for one in ("IRI", "Literal", "BlankNodeOrIRI")),
    *(f"sh:{one}" for one in ("minLength 2", "maxLength 2", "equals :q", "disjoint :q")),
    *(f"sh:{one}" for one in ("minInclusive 1", "maxExclusive 2.5", "minExclusive 0e0")),
    'sh:pattern "^a" ; sh:flags "i"',
    'sh:languageIn ( "en" )',
    'sh:in ( :a 1 "abc" )',
    "sh:hasValue :b",
    "sh:hasValue 1",
    "sh:closed true ; sh:ignoredProperties ( rdf:type :n )",
    "sh:severity sh:Warning",
    "sh:deactivated true",
]
ON_PATHS = ["sh:minCount 1", "sh:minCount 2", "sh:maxCount 0", "sh:maxCount 1"]


def shape(chance, depth, *, with_path=False):
    def inner():
        return f"[ {shape(chance, depth - 1, with_path=chance.random() < 0.4)} ]"

    choices = [chance.choice(ANYWHERE)]
    if with_path:
        choices.append(chance.choice([*ON_PATHS, "sh:uniqueLang true"]))
    if depth:
        choices += [
            f"sh:property [ {shape(chance, depth - 1, with_path=True)} ]",
            f"sh:{chance.choice(['and', 'or', 'xone'])} ( {inner()} {inner()} )",
            chance.choice([f"sh:not {inner()}", f"sh:node [ {shape(chance, depth - 1)} ]"]),
        ]
    if depth and with_path:
        bound = chance.choice(["Min", "Max"])
        choices.append(f"sh:qualifiedValueShape {inner()} ; sh:qualified{bound}Count 1")
    if depth and not with_path:
        siblings = (
            f"[ sh:path :p ; sh:qualifiedValueShape {inner()} ; sh:qualifiedMinCount 1 ;"
            "  sh:qualifiedValueShapesDisjoint true ]"
            for _ in range(2)
        )
        choices.append(f"sh:property {', '.join(siblings)}")
    parts = chance.sample(choices, min(len(choices), chance.randint(1, 2)))
    return " ; ".join([f"sh:path {chance.choice(PATHS)}"] * with_path + parts)


def data(chance):
    values = {"a": [":C", ":D", ":E"], ":p": NODES, ":q": NODES + TEXTS, ":n": NUMBERS}
    keys = chance.choices(list(values), k=chance.choice([6, 14]))
    triples = (f"{chance.choice(NODES)} {key} {chance.choice(values[key])} ." for key in keys)
    return PREFIXES + ":E rdfs:subClassOf :C .\n" + "\n".join(triples)


@pytest.mark.parametrize("seed", range(4))
def test_generated_shapes_give_the_results_of_pyshacl(seed):
    chance, verdicts = random.Random(seed), []
    for _ in range(50):
        body = shape(chance, 2, with_path=chance.random() < 0.5)
        shapes = f"{PREFIXES}:S sh:target{chance.choice(TARGETS)} ; {body} ."
        prepared = Shapes(shapes.encode())
        for graph in (data(chance) for _ in range(4)):
            expected = pyshacls(shapes, graph)
            assert ours(prepared, graph) == expected, f"{shapes}\n{graph}"
            verdicts.append(bool(expected))
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


def on_value(constraint):
    return f":S sh:targetSubjectsOf :p ; sh:property [ sh:path :p ; {constraint} ] ."


def forbidding(condition):
    query = f"SELECT $this ?value {{ $this :p ?value FILTER ({condition}) }}"
    return f':S sh:targetSubjectsOf :p ; sh:sparql [ sh:select "{query}" ] .'


BELOW_TWO = "sh:property [ sh:path :p ; sh:maxExclusive 2 ]"
LOOKAHEAD = 'sh:pattern "(?=.)"'  # Only pySHACL can run it.
BY_QUERY = 'sh:target [ a sh:SPARQLTarget ; sh:select "SELECT ?this { ?this :p ?v }" ]'
RULE = "sh:rule [ a sh:TripleRule ; sh:subject sh:this ; sh:predicate :p ; sh:object 9 ]"
VERDICTS = {
    "order of booleans": (on_value("sh:maxExclusive true"), "false", "true"),
    "closed values": (
        ":S sh:targetNode :z ; sh:property [ sh:path [ sh:inversePath :q ] ; sh:closed true ;"
        "  sh:ignoredProperties ( :q ) ] .",
        "1 . :y :q :z",
        "1 . :y :q :z ; :r 1",
    ),
    "lookahead": (on_value('sh:pattern "^(?!x)"'), '"a"', '"x"'),
    "long number in a query": (forbidding("?value > 1"), "-" + "9" * 20, "9" * 20),
    "long decimal in a query": (forbidding("?value > 1"), "0." + "9" * 22, "1." + "0" * 21 + "1"),
    "datatype in a query": (forbidding("datatype(?value) = xsd:int"), "1", '"1"^^xsd:int'),
    "spelling in a query": (forbidding("str(?value) = '01'"), "1", "01"),
    "target by query": (f":S a sh:NodeShape ; {BY_QUERY} ; {BELOW_TWO} .", "1", "2"),
    "and by pySHACL": (f":S a sh:NodeShape ; {BY_QUERY} ; {BELOW_TWO} ; {LOOKAHEAD} .", "1", "2"),
    "rules run later": (f":S sh:targetClass :C ; {RULE} ; {BELOW_TWO} ; {LOOKAHEAD} .", "1", "2"),
    "a class as a shape": (f":C a rdfs:Class ; {BELOW_TWO} .", "1", "2"),
    "an OWL class as a shape": (f":C a owl:Class, sh:NodeShape ; {BELOW_TWO} .", "1", "2"),
    "a date is no number": (on_value("sh:maxInclusive 1"), "1", '"2020-01-01"^^xsd:date'),
    "a line end is no end": (on_value('sh:pattern "^a$"'), '"a"', '"a\\n"'),
}


@pytest.mark.parametrize("name", VERDICTS)
def test_the_verdict_is_right_where_one_engine_is_wrong(name):
    shapes, good, bad = VERDICTS[name]
    prepared = Shapes(added(PREFIXES + shapes))
    assert ours(prepared, f"{PREFIXES}:x a :C ; :p {good} .") == set()
    assert len(ours(prepared, f"{PREFIXES}:x a :C ; :p {bad} .")) == 1


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        (on_value("<https://www.w3.org/ns/shacl#minCount> 1"), "would check nothing"),
        (on_value("sh:minCount 1") + " :g sh:entailment :RDFS .", "sh:entailment"),
        (on_value('sh:minInclusive "soon"^^xsd:date'), "not an xsd:date"),
        (":C a rdfs:Class .", "target"),
    ],
)
def test_shapes_that_would_not_check_what_they_say_are_refused(shapes, cause):
    with pytest.raises(Refused, match=cause):
        added(PREFIXES + shapes)
