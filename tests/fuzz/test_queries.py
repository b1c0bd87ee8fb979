"""SPARQL, SHACL and their regular expressions are run or refused, whatever their text."""

import re

import pytest

from factmesh.config.limits import Limits
from factmesh.errors import Refused
from factmesh.formats import media_types
from factmesh.rdf.rdf_text import prefixes_in, read_rdf
from factmesh.sparql import Graph, Prepared, Scope, parse
from factmesh.validation.shapes import Shapes
from factmesh.validation.shapes_lint import check_shapes, check_terms
from tests.fuzz.mutations import in_bytes
from tests.store.index.local import local_index

pytestmark = pytest.mark.usefixtures("as_in_a_worker")

PREFIXES = "PREFIX : <a:> PREFIX xsd: <http://www.w3.org/2001/XMLSchema#> "
DATA = f"""{PREFIXES} :s a :C ; :p 1, 2.5, "a"@en, :t, [ :q true ] . :t :p :s ;
    :q "2027-03-01T09:30:00Z"^^xsd:dateTime, "1e999"^^xsd:double, "x"^^xsd:integer, "" ."""
CONTENT = read_rdf(DATA, media_types.TURTLE, "a:", Limits())
QUERIES = [
    "SELECT DISTINCT * { ?s :p ?o ; a :C OPTIONAL { ?o :q ?v FILTER ( ?v != 1 ) } } LIMIT 5",
    "SELECT ?s ( SUM ( ?o ) / COUNT ( * ) AS ?n ) ( GROUP_CONCAT ( DISTINCT ?o ; SEPARATOR = 'a' )"
    " AS ?t ) { ?s ?p ?o } GROUP BY ?s HAVING ( MIN ( ?o ) < AVG ( ?o ) ) ORDER BY DESC ( ?n )",
    "CONSTRUCT { ?o :r [ :p ( ?s 1 ) ] } { ?s ( :p | ^ :q ) + / ! ( :p | ^ a ) ? ?o }",
    "SELECT ?o { { ?s :p ?o } UNION { SELECT ?o { VALUES ( ?o ?s ) { ( 1 UNDEF ) } } OFFSET 0 } "
    "MINUS { ?s :q ?o } FILTER NOT EXISTS { GRAPH ?g { ?o :p * ?s } } }",
    "SELECT * { ?s ?p ?o BIND ( REPLACE ( STR ( ?o ) , '(a|[^b-d]){1,2}' , '$1' , 'i' ) AS ?a ) "
    "BIND ( SUBSTR ( ?a , 1 , ?o ) AS ?b ) FILTER ( REGEX ( ?a , '^\\\\p{L}' ) || ?o IN ( 1 ) ) }",
    "SELECT ( IF ( isNumeric ( ?o ) , ROUND ( - ?o * 1.5 ) , YEAR ( ?o ) ) AS ?a ) ( xsd:integer "
    "( ?o ) AS ?b ) ( STRLANG ( 'a' , STR ( ?o ) ) AS ?c ) ( IRI ( STR ( ?o ) ) AS ?d ) "
    "( STRDT ( STR ( ?o ) , xsd:date ) AS ?e ) { ?s ?p ?o } ORDER BY ?e ?a",
]
ONLY_OF_THE_INDEX = ["BASE <a:/> DESCRIBE ?s <b> FROM :g FROM NAMED :h { ?s ?p [ ] }", "ASK { }"]
SHAPES = [
    """:S sh:targetClass :C ; sh:closed true ; sh:ignoredProperties ( :q ) ; sh:property [
    sh:path ( :p [ sh:zeroOrMorePath [ sh:inversePath :q ] ] ) ; sh:minCount 1 ; sh:in ( 1 :t ) ;
    sh:pattern "^a+" ; sh:flags "i" ; sh:maxLength 2 ; sh:lessThan :q ; sh:minInclusive 1.5 ;
    sh:languageIn ( "en" ) ; sh:uniqueLang true ; sh:datatype xsd:date ; sh:nodeKind sh:IRI ] .""",
    """:S sh:targetSubjectsOf :p ; sh:or ( [ sh:class :C ] [ sh:not :T ] ) ; sh:xone ( :T ) ;
    sh:property [ sh:path :p ; sh:node :S ; sh:qualifiedValueShape :T ; sh:qualifiedMinCount 1 ;
    sh:severity sh:Warning ; sh:message "a"@en ] . :T sh:hasValue 1 ; sh:deactivated false .""",
    """:S sh:target [ sh:select "SELECT ?this { ?this :p ?o }" ] ; sh:sparql [ sh:message "{?value}"
    ; sh:select "SELECT $this ?value { $this :p ?value }" ] ; :most 1 .
    :K a sh:ConstraintComponent ; sh:parameter [ sh:path :most ; sh:optional false ] ;
    sh:validator [ sh:ask "ASK { FILTER ( $value < $most ) }" ] .""",
    """:S sh:targetNode :s ; sh:rule [ a sh:TripleRule ; sh:order 1 ; sh:subject sh:this ;
    sh:predicate :r ; sh:object [ sh:union ( [ sh:path :p ] [ :f ( 1 ) ] ) ] ] , [ a sh:SPARQLRule ;
    sh:condition [ sh:class :C ] ; sh:construct "CONSTRUCT { ?o :r $this } { $this :p ?o }" ] .
    :f a sh:SPARQLFunction ; sh:parameter [ sh:path :x ; sh:order 0 ] ;
    sh:select "SELECT ( $x AS ?y ) { }" .""",
]


def among(samples):
    """Damage that mostly puts in a word of some sample, as one that looks like the old parses."""
    words = sorted({word for sample in samples for word in sample.split()})

    def damage(rng, text):
        if rng.random() < 0.25:
            return in_bytes(rng, text.encode()).decode(errors="replace")
        parts = text.split()
        for _ in range(rng.choice((1, 1, 2, 3))):
            at = rng.choice([n for n, part in enumerate(parts) if part not in "(){}[];,."])
            alike = [word for word in words if look(word) == look(parts[at])]
            others = values if look(parts[at]) in "?:0'" else words
            parts[at] = rng.choice(rng.choice((alike or words, alike or words, others)))
        return " ".join(parts)

    def look(word):
        return re.sub("[A-Z]", "A", re.sub("[0-9]", "0", word[0]))

    values = [*(quad[2] for quad in CONTENT), "-1", "0", "1e308", "9" * 30, "'('", "[ ]", "( )"]
    return damage


def test_queries_in_memory(fuzz):
    def read(text):
        prepared, scope = Prepared(parse(PREFIXES + text, {})), Scope(Graph(CONTENT), signed=True)
        if prepared.query.form == "CONSTRUCT":
            assert all(len(triple) == 3 for triple in prepared.triples(scope))
        else:
            assert all(term[0] in '<_"' for row in prepared.rows(scope) for term in row.values())

    fuzz(read, QUERIES, among(QUERIES + ONLY_OF_THE_INDEX))


def test_queries_of_the_index(fuzz, tmp_path):
    def read(text):
        try:
            index.answer(PREFIXES + text)
        except Refused as error:
            assert "cannot be run" not in str(error)  # noqa: PT017 (DuckDB refuses our own SQL.)
            raise

    with local_index(tmp_path) as index:
        index.publish(DATA)
        fuzz(read, samples := QUERIES + ONLY_OF_THE_INDEX, among(samples), cost=4)


def test_shapes_and_rules(fuzz):
    def read(text):
        text = f"{PREFIXES} PREFIX sh: <http://www.w3.org/ns/shacl#> {text}"
        check_terms(graph := read_rdf(text, media_types.TURTLE, "a:", Limits()))
        shapes = Shapes(check_shapes(graph, prefixes_in(text, media_types.TURTLE, "a:")))
        assert all(finding.text.encode() for finding in shapes.validate(CONTENT))
        assert all(s[0] in "<_" and p[0] == "<" for s, p, _, _ in shapes.infer(CONTENT))

    fuzz(read, SHAPES, among(SHAPES))


def test_regular_expressions(fuzz):
    query = Prepared(
        parse("SELECT * { ?s <a:p> ?p FILTER (REGEX('aé', ?p, 'x') || REPLACE('a', ?p, ?p)) }", {})
    )
    pieces = [*"()[]{}|?*+^$.-,\\ 12aé", "(?:", "(?i)", "[^", "-[", "\\p{Nd}", "\\x{", "\\i"]

    def read(pattern):
        escaped = pattern.replace("\\", "\\\\")
        if not list(query.rows(Scope(Graph([("<a:s>", "<a:p>", f'"{escaped}"', "")])))):
            raise Refused("It does not match, or is no regular expression.")

    fuzz(read, ["a"], lambda rng, _: "".join(rng.choices(pieces, k=rng.randint(1, 8))))
