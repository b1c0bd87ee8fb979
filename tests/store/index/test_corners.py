"""Small queries with known answers, which SQL and the evaluator must both give."""

import pytest

from tests.store.index.local import PLACES, local_index
from tests.store.index.test_translation import HEAD, both

DATA = """:a :p :b ; :q :b . :b :p :c .
:r :u 1 ; :v 15e-001 . :s :u 1 ; :v 1.5e0 . :t :u 1 ; :v 1.5e000 ."""


@pytest.fixture(scope="module", params=PLACES)
def check(request, tmp_path_factory):
    """A function that compares a query's rows, as the texts of their terms, with those expected."""

    def text(term):
        return term.split('"')[1] if term[0] == '"' else term[len("<urn:x") : -1]

    def compare(query, *expected):
        for rows in run(query):
            found = (" ".join(text(row[name]) for name in sorted(row)) for row in rows)
            assert sorted(found) == sorted(expected)

    with local_index(tmp_path_factory.mktemp("index"), request.param) as index:
        run = both(index, HEAD + DATA, "d")
        yield compare


def test_sample_passes_over_errors(check):
    check('SELECT (SAMPLE(?x + 1) AS ?v) { VALUES ?x { "a" 1 "b" } }', "2")
    check('SELECT (SAMPLE(?x + 1) AS ?v) { VALUES ?x { "a" } } ORDER BY ?v', "")
    check('SELECT (COUNT(?v) AS ?n) { SELECT (SAMPLE(-?x) AS ?v) { VALUES ?x { "a" } } }', "0")
    check('SELECT (SAMPLE(?x / 3) * 3 AS ?v) { VALUES ?x { "a" 1 } }', "1")


@pytest.mark.parametrize("form", ["DISTINCT ?k { %s }", "?k { %s } GROUP BY ?k"])
def test_a_computed_key_keeps_its_datatype(check, form):
    keys = form % "?s :u ?u ; :v ?v BIND (?u + ?v AS ?k)"
    check(f"SELECT (SUM(?k) AS ?sum) {{ SELECT {keys} }}", "2.5")


@pytest.mark.parametrize(
    ("call", "rows"),
    [("COUNT(?x)", ["2"]), ("SUM(?x)", ["0"]), ("MAX(?x * ?x)", ["0", "1"])],
)
def test_an_aggregate_in_exists_of_an_outer_variable(check, call, rows):
    test = f"EXISTS {{ SELECT ({call} AS ?x) {{ ?s :p ?o }} }}"
    check(f"SELECT * {{ VALUES ?x {{ 0 1 2 }} FILTER {test} }}", *rows)


def test_exists_is_not_confused_with_an_aggregate_beside_it(check):
    counts = ", ".join(["STR(COUNT(*))"] * 60)
    check(f'SELECT (IF(EXISTS {{ :z :p :z }}, "", CONCAT({counts})) AS ?v) {{}}', "1" * 60)


def test_minus_in_exists_sees_an_outer_variable_as_bound_on_both_sides(check):
    inner = ":a :q ?y OPTIONAL { ?y :absent ?x } MINUS { ?x :p :c }"
    check(f"SELECT * {{ VALUES ?x {{ :a :b }} FILTER EXISTS {{ {inner} }} }}", ":a")


def test_a_random_key_of_an_order_is_drawn_once_for_a_row(check):
    rows = "SELECT * { ?s ?p ?o . ?t ?q ?v } ORDER BY (IF(RAND() < 0.5, 1, ?unbound)) LIMIT 5"
    check(f"SELECT (COUNT(*) AS ?n) {{ {rows} }}", "5")


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        (":absent :p* ?x . ?x :q* ?y", []),
        (":absent :p* ?x . ?x :q* :absent", [":absent"]),
        (":b :p* ?x . ?x :q* ?y", [":b :b", ":c :c"]),
        ("VALUES ?x { :absent UNDEF } FILTER EXISTS { ?x :p* ?y }", ["", ":absent"]),
        ("VALUES ?x { :absent UNDEF } FILTER EXISTS { ?y :p?/:q* ?x }", ["", ":absent"]),
        ("VALUES ?x { :absent :a UNDEF } FILTER EXISTS { ?x :p+ ?y }", ["", ":a"]),
        ("VALUES ?y { :absent :z } FILTER EXISTS { :absent :p* ?x . ?x :q* ?y }", [":absent"]),
    ],
)
def test_a_path_of_length_zero_leaves_the_graph_only_at_a_given_end(check, where, rows):
    check(f"SELECT * {{ {where} }}", *rows)


def test_a_repeated_path_multiplies_its_solutions(check):
    check("SELECT ?o { :a :p|:q ?o . :a :p|:q ?o }", *[":b"] * 4)


@pytest.mark.parametrize("pair", [("0.1e0", "0.1"), ("0.3e0", "0.3"), ("1e23", "1" + "0" * 23)])
def test_equal_numbers_of_different_datatypes_tie_in_an_order(check, pair):
    for first, second in (pair, pair[::-1]):
        values = f"VALUES (?x ?y) {{ ({first} 1) ({second} 2) }}"
        check(f"SELECT ?y {{ {values} }} ORDER BY ?x ?y LIMIT 1", "1")
