"""Seeded queries through SQL, against the evaluator of pipelines. Every term must be the same."""

import os
import random
from collections import Counter

import pyoxigraph as ox
import pytest

from factmesh.sparql import Graph, Prepared, Scope, parse
from factmesh.sparql.operators import sort_key
from tests.sparql import test_differential as generated
from tests.store.index.local import by_name, local_index

ROUNDS = int(os.environ.get("ROUNDS", "3"))
HEAD = "".join(f"PREFIX {name}: <{iri}> " for name, iri in generated.PREFIXES.items())
# On each side of what SQL computes with by itself.
VALUES = [
    *generated.TERMS,
    *("999999999999999", "1000000000000000", "9007199254740993", "9007199254740992", "-0", "01"),
    *(
        "0.1",
        "0.10",
        "0.1000000000000000000001",
        "123456.123456789",
        "-99999999999.9999",
    ),
    *("1e0", "0.1e0", "-0e0", "1e22", "1e-21", "1e-300", "4611686018427387904e0", "1e99", "1e308"),
    *(f'"{text}"^^xsd:double' for text in ("INF", "-INF", "NaN", "1.", ".5", "x")),
    *('"7"^^xsd:int', '"1.5"^^xsd:integer', '"P1M"^^xsd:duration', "1" + "0" * 400),
    *(
        f'"{text}"^^xsd:dateTime'
        for text in (
            *("2021-01-01T05:30:00Z", "2021-01-01T05:30:00", "2020-12-31T24:00:00Z"),
            *("2021-01-01T19:30:00+14:00", "2021-01-01T05:00:00-00:30", "2021-02-30T00:00:00Z"),
            *(
                "2021-01-01T05:30:00.0000001Z",
                "2199-12-31T23:59:59.999999Z",
                "1699-01-01T00:00:00Z",
            ),
        )
    ),
    *('"2021-01-01"^^xsd:date', '"2021-01-01Z"^^xsd:date', '"2020-06-01"^^xsd:date'),
    *(r'"a\"b"', r'"a\nb"', '"AB"', '"ß"', '"İ"', '"a!"', '"a"@en', "<urn:x:a/>", "<urn:x:a!>"),
]


@pytest.fixture
def index(tmp_path):
    """Only in segments do terms have the numbers that the shortcuts use."""
    with local_index(tmp_path, "segments") as made:
        yield made


def both(index, turtle, domain):
    """A function that gives a query's rows by SQL and by the evaluator. Some triples repeat."""
    lines = turtle.splitlines()
    for part in (lines, lines[:2] + lines[-3:]):
        index.publish("\n".join(part), domain)
    graph = Graph(tuple(map(str, one.triple)) for one in ox.parse(turtle, ox.RdfFormat.TURTLE))

    def run(query):
        expected = list(Prepared(parse(HEAD + query, {})).rows(Scope(graph)))
        return index.rows(HEAD + query, by_name([domain])), expected

    return run


def counted(rows, key=str):
    return Counter(frozenset((name, key(term)) for name, term in row.items()) for row in rows)


def with_values(values):
    lines = [f"@prefix {name}: <{iri}> ." for name, iri in generated.PREFIXES.items()]
    return "\n".join(lines + [f":s{n} :n {value} ; :g {n % 7} ." for n, value in enumerate(values)])


def test_expressions_over_stored_values(index):
    chance, run = random.Random(0), both(index, with_values(VALUES), "d")
    calls = [f"?x {sign} ?y" for sign in ("=", "!=", "<", ">=", "+", "-", "*", "/")]
    calls += [
        "?x * ?y + 1 < 2",
        "?x / ?y >= 0.1",
        "?x - ?y = 0",
        "1e0 / (?x * ?y) > 0",
        "STR(?x) < STR(?y)",
    ]
    calls += [f"{name}(STR(?x), ?y)" for name in ("CONTAINS", "STRSTARTS", "STRENDS")]
    for call in calls:
        pairs = f"?a :n ?x . ?b :n ?y ; :g {chance.randrange(7) if ROUNDS < 10 else '?g'}"
        for query in (
            f"SELECT ?a ?b {{ {pairs} FILTER ({call}) }}",
            f"SELECT ?a ?b {{ {pairs} FILTER (!({call})) }}",
            f"SELECT ?a (SUM({call}) AS ?sum) {{ {pairs} FILTER (ABS(?y) < 1e3) }} GROUP BY ?a",
        ):
            ours, expected = run(query)
            assert counted(ours) == counted(expected), query
    calls = [
        f"{name}(?x)"
        for name in (
            "STR",
            "STRLEN",
            "LCASE",
            "UCASE",
            "isIRI",
            "isLiteral",
            "YEAR",
            "MONTH",
            "DAY",
            "HOURS",
            "MINUTES",
        )
    ]
    calls += [
        f'REGEX(STR(?x), "{pattern}"{flags})'
        for pattern in ("^a.?b$", "[0-9]+e|i", "", "\\\\.1")
        for flags in ("", ', "i"')
    ]
    calls += [f"?x <= {value}" for value in chance.sample(VALUES, min(5 * ROUNDS, len(VALUES)))]
    calls += [
        f"?x NOT IN ({listed})"
        for listed in ("", "0, 0.1, 1e0", ':a, "a", "12"', '1, "a"', ":a, true", "-0e0", "0.1e0")
    ]
    calls += [
        generated.expression(chance, 3).replace("?w", "?x").replace("?z", "?x")
        for _ in range(5 * ROUNDS)
    ]
    for call in calls:
        for query in (
            f"SELECT * {{ ?a :n ?x BIND ({call} AS ?v) }}",
            f"SELECT * {{ ?a :n ?x FILTER ({call}) }}",
        ):
            ours, expected = run(query)
            assert counted(ours) == counted(expected), query


def test_order_and_aggregates(index):
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        numbers = [value for value in VALUES if value[0] in "-0123456789"]
        values = (
            VALUES
            if not seed
            else chance.choices(chance.choice([VALUES, numbers, numbers[:9]]), k=20)
        )
        run = both(index, with_values(values), f"d{seed}")
        for order in ("?x", "DESC(?x)"):
            rows = run(f"SELECT ?x {{ ?s :n ?x }} ORDER BY {order}")
            assert [sort_key(row["?x"]) for row in rows[0]] == [
                sort_key(row["?x"]) for row in rows[1]
            ]
        for call in (
            "SUM(?x)",
            "AVG(?x)",
            "AVG(?x) * 1.8 + 32",
            "SUM(DISTINCT ?x)",
            "COUNT(DISTINCT ?x)",
            "SUM(?x / 3)",
        ):
            query = f"SELECT ?g ({call} AS ?v) {{ ?s :n ?x ; :g ?g }} GROUP BY ?g"
            ours, expected = run(query)
            assert counted(ours) == counted(expected), (query, values)
        query = """SELECT ?g (MIN(?x) AS ?a) (MAX(?x) AS ?b)
            { ?s :n ?x ; :g ?g } GROUP BY ?g"""
        ours, expected = run(query)
        assert counted(ours, sort_key) == counted(expected, sort_key), values


@pytest.mark.parametrize(
    "query",
    [
        'SELECT ?k (COUNT(*) AS ?count) { ?s :n ?x BIND ("all" AS ?k) } GROUP BY ?k',
        'SELECT ?k { ?s :absent ?x } GROUP BY (LCASE("A") AS ?k)',
        'SELECT * { ?s :n ?x FILTER REGEX(STR(?x), "((((a{9}){9}){9}){9})|1") }',
    ],
)
def test_queries_that_duckdb_would_refuse_as_they_stand(index, query):
    ours, expected = both(index, with_values(range(5)), "d")(query)
    assert counted(ours) == counted(expected)


@pytest.mark.parametrize("first", ["?unbound + 1", "?g + ?unbound", "?g / 2", "STRLEN(?g)"])
def test_a_variable_keeps_the_datatype_of_the_side_that_binds_it(index, first):
    run = both(index, with_values(["0.25", "0.5", "1.5e0"]), "d")
    ours, expected = run(
        f"""SELECT (SUM(?v) AS ?sum) {{ ?s :g ?g OPTIONAL {{ ?s :absent ?unbound }}
        BIND ({first} AS ?v) OPTIONAL {{ ?s :n ?v }} }}"""
    )
    assert ours == expected


def repeated(template, count, separator=" "):
    return separator.join(template.format(n=n, next=n + 1) for n in range(count))


@pytest.mark.parametrize(
    "where",
    [
        "?s :n ?x " + repeated("OPTIONAL {{ ?s :g ?v{n} }}", 50),
        repeated("?s :n ?v{n} .", 100),
        repeated("?s :n|:absent ?v{n} .", 15),
        "?s :n ?v0 " + repeated("BIND (?v{n} * 2 + ?v{n} AS ?v{next})", 30) + " FILTER (?v30 > 1)",
        "?s :n ?v0 " + repeated("BIND (LCASE(STR(?v{n})) AS ?v{next})", 30) + " FILTER (?v30)",
        f"?s :n ?x FILTER (?x IN ({repeated('{next}', 5000, ',')}))",
        f"VALUES ?s {{ {repeated(':s{next}', 5000)} }} ?s :n ?x",
        repeated("{{ ?s :n ?v{n} }}", 100, " UNION "),
    ],
    ids=["optional", "triples", "paths", "sums", "strings", "in", "values", "union"],
)
def test_long_queries(index, where):
    ours, expected = both(index, with_values(range(5)), "d")(f"SELECT * {{ {where} }}")
    assert ours
    assert counted(ours) == counted(expected)


@pytest.mark.parametrize(
    ("query", "texts"),
    [
        ("SELECT (STR(?s) AS ?v) { ?s :n ?x } GROUP BY ?s HAVING (?x > 38)", ["urn:x:s39"]),
        ("SELECT (STR(?s) AS ?v) { ?s :n ?x } GROUP BY ?s ORDER BY (-?x) LIMIT 1", ["urn:x:s39"]),
        ("SELECT (COALESCE(?x, 0) AS ?v) { ?s :n ?x } GROUP BY ?s HAVING (?s = :s3)", ["3"]),
        ("SELECT (-SUM(?v0) AS ?v) { ?s :g ?v0 } GROUP BY ?v0 ORDER BY ?v LIMIT 1", ["-30"]),
        ("SELECT ?v { ?s :g ?v } GROUP BY (STR(?v * 2) AS ?v) HAVING (SUM(?v) = 30)", ["12"]),
        ("SELECT (MAX(RAND()) > 0.9 && MIN(RAND()) < 0.1 AS ?v) { ?s :n ?x . ?t :n ?y }", ["true"]),
        (
            "SELECT (GROUP_CONCAT(DISTINCT ?g) AS ?v) { SELECT ?g { ?s :g ?g } ORDER BY DESC(?g) }",
            ["6 5 4 3 2 1 0"],
        ),
        (
            """SELECT (GROUP_CONCAT(?x) AS ?v) { { SELECT * { ?s :n ?x } ORDER BY DESC(?x) }
            ?s :g ?g FILTER (?g < 2) } GROUP BY ?g ORDER BY ?g""",
            ["35 28 21 14 7 0", "36 29 22 15 8 1"],
        ),
    ],
)
def test_corners_of_grouping(index, query, texts):
    for rows in both(index, with_values(range(40)), "d")(query):
        assert [row["?v"].split('"')[1] for row in rows] == texts


@pytest.mark.parametrize("selected", ["?s", "DISTINCT ?s ?absent (1 AS ?one)"])
def test_pages_of_an_order_with_ties_have_each_row_once(index, selected):
    run = both(index, with_values(range(40)), "d")
    query = f"SELECT {selected} {{ ?s :g ?g }} ORDER BY ?g LIMIT 5 OFFSET "
    pages = [run(f"{query}{offset}")[0] for offset in range(0, 40, 5)]
    assert len({row["?s"] for page in pages for row in page}) == 40
