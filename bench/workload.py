"""The messages of the benchmarks: sensor observations of 15 triples, and 8 property shapes."""

import json
import random

CONTEXT = {
    "@vocab": "https://example.org/study/",
    "sosa": "http://www.w3.org/ns/sosa/",
    "xsd": "http://www.w3.org/2001/XMLSchema#",
    "sensor": {"@id": "sosa:madeBySensor", "@type": "@id"},
    "feature": {"@id": "sosa:hasFeatureOfInterest", "@type": "@id"},
    "property": {"@id": "sosa:observedProperty", "@type": "@id"},
    "time": {"@id": "sosa:resultTime", "@type": "xsd:dateTime"},
    "value": "sosa:hasSimpleResult",
}

SHAPES = b"""
@prefix : <https://example.org/study/> .
@prefix sh: <http://www.w3.org/ns/shacl#> .
@prefix sosa: <http://www.w3.org/ns/sosa/> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .

:Shape a sh:NodeShape ; sh:targetClass sosa:Observation ; sh:property
    [ sh:path sosa:madeBySensor ; sh:minCount 1 ; sh:maxCount 1 ; sh:nodeKind sh:IRI ] ,
    [ sh:path sosa:hasFeatureOfInterest ; sh:minCount 1 ; sh:nodeKind sh:IRI ] ,
    [ sh:path sosa:observedProperty ; sh:minCount 1 ; sh:nodeKind sh:IRI ] ,
    [ sh:path sosa:resultTime ; sh:minCount 1 ; sh:datatype xsd:dateTime ] ,
    [ sh:path sosa:hasSimpleResult ; sh:minCount 1 ; sh:datatype xsd:double ] ,
    [ sh:path :unit ; sh:minCount 1 ; sh:in ( "degC" "kPa" "ppm" ) ] ,
    [ sh:path :battery ; sh:datatype xsd:integer ; sh:minInclusive 0 ; sh:maxInclusive 100 ] ,
    [ sh:path :batch ; sh:minCount 1 ; sh:pattern "^B-[0-9]+$" ] .
"""

COUNT = "SELECT (COUNT(*) AS ?n) { ?s a <http://www.w3.org/ns/sosa/Observation> }"


def subject(number):
    return f"https://example.org/study/observation/{number}"


def arrived(number):
    return f"ASK {{ <{subject(number)}> ?p ?o }}"


def message(number):
    chance = random.Random(number)
    return json.dumps(
        {
            "@context": CONTEXT,
            "@id": subject(number),
            "@type": "sosa:Observation",
            "sensor": f"https://example.org/study/sensor/{chance.randrange(200)}",
            "feature": f"https://example.org/study/room/{chance.randrange(40)}",
            "property": f"https://example.org/study/property/{chance.randrange(3)}",
            "time": f"2026-11-{1 + number // 86400 % 28:02}T{number // 3600 % 24:02}:"
            f"{number // 60 % 60:02}:{number % 60:02}Z",
            "value": chance.randrange(10_000) / 100 + 0.005,
            "unit": chance.choice(["degC", "kPa", "ppm"]),
            "battery": chance.randrange(101),
            "batch": f"B-{number // 500}",
            "sequence": number,
            "calibrated": chance.random() < 0.9,
            "firmware": f"2.{chance.randrange(9)}.1",
            "signal": -chance.randrange(30, 90),
            "site": chance.choice(["north", "south", "east", "west"]),
            "note": f"Reading {number} of the campaign, checksum {chance.getrandbits(48):012x}",
        }
    ).encode()


SCHEMA = {
    "type": "object",
    "required": ["@id", "sensor", "time", "value", "unit"],
    "properties": {
        **{key: {"type": "string"} for key in ("@id", "sensor", "time", "batch", "note")},
        "value": {"type": "number"},
        "unit": {"enum": ["degC", "kPa", "ppm"]},
        "battery": {"type": "integer", "minimum": 0, "maximum": 100},
        "calibrated": {"type": "boolean"},
    },
}

# Every message yields one inferred triple and one of provenance.
TRIPLE_RULES = b"""
@prefix : <https://example.org/study/> .
@prefix prov: <http://www.w3.org/ns/prov#> .
@prefix sh: <http://www.w3.org/ns/shacl#> .
@prefix sosa: <http://www.w3.org/ns/sosa/> .

:Rules a sh:NodeShape ; sh:targetClass sosa:Observation ; sh:rule
    [ a sh:TripleRule ; sh:subject sh:this ; sh:predicate :room ;
      sh:object [ sh:path sosa:hasFeatureOfInterest ] ] ,
    [ a sh:TripleRule ; sh:subject sh:this ; sh:predicate prov:wasAttributedTo ;
      sh:object [ sh:path sosa:madeBySensor ] ] .
"""

# A fifth of the messages yield one more.
SPARQL_RULE = b"""
:Rules sh:rule
    [ a sh:SPARQLRule ; sh:construct '''
        PREFIX study: <https://example.org/study/>
        CONSTRUCT { $this study:needs study:Charging }
        WHERE { $this study:battery ?level FILTER (?level < 20) }''' ] .
"""


def plain_message(number):
    """The same message with no context: the domain's model has it."""
    members = json.loads(message(number))
    del members["@context"]
    return json.dumps(members).encode()
