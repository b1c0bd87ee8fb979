"""Values that SPARQL 1.1 and XPath prescribe, and that the W3C's suite does not ask for."""

import pytest

from factmesh.assertion.quads import XSD
from factmesh.errors import BadRequest
from factmesh.sparql import Graph, Prepared, Scope, parse


def rows(query, triples=(), **options):
    prepared = Prepared(parse(query, {"xsd": XSD, "": "urn:"}))
    return list(prepared.rows(Scope(Graph(triples), **options)))


def value(expression):
    (row,) = rows(f"SELECT ({expression} AS ?v) {{}}")
    return row.get("?v", "").replace(f"^^<{XSD}", " ").removesuffix(">")


VALUES = {
    "0 / 2.5": '"0" decimal',
    "10 / 3 * 1.5": '"5" decimal',
    "2 / 3": '"0.666666666666666667" decimal',
    "-1 / 3000000000000000000000": '"-0.000000000000000000000333333333" decimal',
    "0.0000000001 * 0.0000000001": '"0.00000000000000000001" decimal',
    "9223372036854775807 + 1": '"9223372036854775808" integer',
    "10 -3 -2": '"5" integer',
    "8 / 4 / 2": '"1" decimal',
    "1 / 0": "",
    "-1 / 0e0": '"-INF" double',
    "0 / 0e0": '"NaN" double',
    "0.1e0 + 0.2e0": '"0.30000000000000004" double',
    "xsd:float(0.1) * 3": '"0.3" float',
    "1e3 * 1e4": '"10000000" double',
    "ROUND(-2.5)": '"-2" decimal',
    "ROUND(0.49999999999999994e0)": '"0" double',
    "xsd:decimal(0.1e0)": '"0.1" decimal',
    "xsd:integer(-2.9)": '"-2" integer',
    "xsd:byte(128)": "",
    'xsd:string("2020-01-01T24:00:00.0+00:00"^^xsd:dateTime)': '"2020-01-02T00:00:00Z"',
    'xsd:string("01:02:03.50-05:00"^^xsd:time)': '"01:02:03.5-05:00"',
    'xsd:string("PT90M"^^xsd:duration)': '"PT1H30M"',
    'xsd:string("P0Y"^^xsd:yearMonthDuration)': '"P0M"',
    "STR(01)": '"01"',
    "1<2&&3>2": '"true" boolean',
    '"a\tb"': r'"a\tb"',
    'SUBSTR("12345", 0, 3)': '"12"',
    'SUBSTR("12345", 2, -1)': '""',
    'REPLACE("a b", "(.+) (.+)", "$1T$2")': '"aTb"',
    r'REPLACE("a", "(a)", "$10\\$\\\\$2")': r'"a0$\\"',
    'REPLACE("a", "a", "$")': "",
    'REPLACE("a", "x*", "-")': '"-a-"',
    'REPLACE("a.b", ".", "$1", "q")': '"a$1b"',
    'REPLACE("abe", "[a-z-[aeiou]]", "_")': '"a_e"',
    'REPLACE("abe", "[a-z&&[^b]]", "_")': '"_b_"',
    'REPLACE("a-b", "a-[b]", "_")': '"_"',
    r'REPLACE("aÉ1", "[\\p{Lu}[:digit:]]", "_")': '"a__"',
    r'REPLACE("aé", "\\P{IsBasicLatin}", "_")': '"a_"',
    r'REGEX("a\n", "^a$")': '"false" boolean',
    r'REGEX("a\n", "^a$", "m")': '"true" boolean',
    r'REGEX("हिन्दी", "^\\w+$")': '"true" boolean',
    r'REGEX("हिन्दी हिन्दी हिन्दी", "^(\\w+ ?)+$")': '"true" boolean',
    r'REPLACE("हिन्दी, a_1", "\\W", "")': '"हिन्दीa_1"',
    r'REPLACE("हिन्दी, a_1", "[\\W\\d]", "")': '"हिन्दीa_"',
    r'REPLACE("हिन्दी, a-1", "[^\\w-]", "")': '"हिन्दीa-1"',
    'REGEX("AB", "^(?i)a b", "x")': '"true" boolean',
    '"2020-03-01T00:00:00Z"^^xsd:dateTime - "2020-02-28T12:00:00+01:00"^^xsd:dateTime': (
        '"P1DT13H" dayTimeDuration'
    ),
    '"2020-01-31"^^xsd:date + "P1M"^^xsd:duration': '"2020-02-29" date',
    '"00:30:00"^^xsd:time - "PT1H"^^xsd:duration': '"23:30:00" time',
    '"P1M"^^xsd:duration < "P30D"^^xsd:duration': "",
    '"2020-01-01T00:00:00"^^xsd:dateTime < "2020-01-01T01:00:00Z"^^xsd:dateTime': "",
    'xsd:date("-0044-03-15T24:00:00-05:00"^^xsd:dateTime)': '"-0044-03-16-05:00" date',
    'xsd:gMonth("--05-05:00")': '"--05-05:00" gMonth',
    'xsd:gYear("2020-05:00")': '"2020-05:00" gYear',
    'MONTH("2020-05"^^xsd:gYearMonth)': '"5" integer',
    'DAY("---07"^^xsd:gDay) + DAY("--02-29"^^xsd:gMonthDay)': '"36" integer',
    'ADJUST("2020-01-01T00:00:00Z"^^xsd:dateTime, "-PT5H"^^xsd:dayTimeDuration)': (
        '"2019-12-31T19:00:00-05:00" dateTime'
    ),
    'IRI("urn:a> <urn:b")': "",
}


@pytest.mark.parametrize("expression", VALUES)
def test_value(expression):
    assert value(expression) == VALUES[expression]


def test_a_sum_is_exact_in_any_order():
    for numbers, total in [
        ("1e16 1e0 -1e16", "1"),
        ("1798900000000000001 " * 6, "10793400000000000006"),
    ]:
        (row,) = rows(f"SELECT (SUM(?n) AS ?v) {{ VALUES ?n {{ {numbers} }} }}")
        assert row["?v"].startswith(f'"{total}"')


def test_a_sum_of_many_tiny_quotients():
    numbers = " ".join(map(str, range(100, 200)))
    (row,) = rows(f"SELECT (SUM(1 / ?n / 1{'0' * 4400}) AS ?v) {{ VALUES ?n {{ {numbers} }} }}")
    assert row["?v"].startswith(f'"0.{"0" * 4400}6956534')


def test_a_path_of_length_zero_leads_from_a_node_that_the_graph_lacks():
    assert rows("SELECT ?x { :absent :part* ?x }") == [{"?x": "<urn:absent>"}]


def test_describe_reads_the_graphs_of_from():
    default, named = ("<urn:a>", "<urn:p>", '"default"'), ("<urn:a>", "<urn:p>", '"named"')
    scope = Scope(Graph([default]), named={"<urn:g>": Graph([named])})
    assert list(Prepared(parse("DESCRIBE <urn:a> FROM <urn:g>", {})).triples(scope)) == [named]


def test_a_self_join_on_a_common_and_a_rare_value_pairs_each_reading_with_the_next():
    triples = [
        (f"<urn:{n}>", f"<urn:{name}>", f'"{text}"')
        for n in range(5000)
        for name, text in {"well": n // 2500, "number": n, "after": n - 1}.items()
    ]
    pairs = rows("SELECT * { ?a :well ?w ; :number ?n . ?b :well ?w ; :after ?n }", triples)
    assert len(pairs) == 4998


@pytest.mark.parametrize("name", ["SUM", "AVG", "GROUP_CONCAT"])
def test_an_aggregate_of_nothing_has_no_value_if_it_is_signed(name):
    query = f"SELECT ({name}(?n) AS ?v) {{ ?s :level ?n }}"
    assert (len(rows(query)[0]), rows(query, signed=True)) == (1, [{}])


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("?s :p <<( :a :b :c )>>", "at 1:18, expected a variable"),
        ("FILTER(" + "(" * 5000, "too deeply"),
        ("FILTER(" + "1 + " * 5000 + "1)", "too deeply"),
        ("FILTER(xsd:integer(1, 2))", "no function"),
        ("SELECT ?k { ?s :p ?o } GROUP BY (?s AS ?k) (?o AS ?k)", "in use already"),
    ],
    ids=range(5),
)
def test_what_cannot_be_run_is_refused(pattern, cause):
    with pytest.raises(BadRequest, match=cause):
        rows(f"SELECT * {{ {pattern} }}")
