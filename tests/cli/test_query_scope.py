"""Narrowing a query by source and domain, hints on empty answers, and purges at a source."""

import json

import httpx
import pytest

from factmesh import Client
from factmesh.errors import Forbidden, Refused
from tests.federation.steps import wait_for_state
from tests.node.maintenance.steps import some_sites
from tests.node.steps import ENDLESS, fresh, message, share
from tests.support import wait_for

VALUES = "SELECT ?v { ?s <https://example.org/value> ?v } ORDER BY ?v"
WELLS = "urn:factmesh:domain:wells#"


@pytest.fixture(scope="module")
def sites(module_site):
    source, holder = some_sites(module_site, 2)
    share(source, holder, "water")
    wait_for_state(holder, source.client.publish(message(fresh(), 1), domain="water"))
    holder.client.publish(message(fresh(), 2), domain="water")
    holder.client.publish(message(fresh(), 3), domain="air")
    holder.client.publish(
        {"well": "north", "level": 3, "depth": "12", "flow": 61.4}, domain="wells"
    )
    holder.client.publish({"at": "2027-01-02T03:00:00", "cost": "1.5", "Name": "x"}, domain="wells")
    holder.client.publish('<urn:a> <urn:z:name> "y" .', domain="air", format="turtle")
    dated = '<urn:a> <urn:on> "2027-01-01"^^<http://www.w3.org/2001/XMLSchema#date> .'
    holder.client.publish(dated, domain="wells", format="turtle")
    return source, holder


def limited(site, *domains):
    secret = site.client.create_token(
        f"t{len(site.client.tokens())}", "read", domains=domains
    ).secret
    return Client(url=site.client.status().api, token=secret)


def values(client, **options):
    return [row["v"] for row in client.query(VALUES, **options)]


def test_a_query_picks_one_partners_domain(sites):
    source, holder = sites
    client = holder.client
    assert values(client, within=["water"]) == [1, 2]
    assert values(client, source=source.id) == [1]
    assert values(client, source=holder.id) == [2, 3]
    assert values(client, source=holder.id, within=["WATER"]) == [2]
    assert values(client, within=[f"{source.id}/water", "air"]) == [1, 3]
    assert holder.run("query", VALUES, "--source", source.id).stdout.split() == ["v", "1"]
    assert holder.run("query", VALUES, "--in", f"{holder.id}/water").stdout.split() == ["v", "2"]
    for options in (
        {"source": ""},
        {"source": "bob"},
        {"within": ["/water"]},
        {"within": [f"{source.id}/"]},
        {"within": [f"{source.id}/water"], "source": holder.id},
    ):
        with pytest.raises(Refused):
            values(client, **options)


def test_a_limited_token_narrows_and_never_widens(sites):
    source, holder = sites
    with limited(holder, f"{source.id}/water", "air") as client:
        assert values(client) == [1, 3]
        assert values(client, within=["water"]) == values(client, source=source.id) == [1]
        assert values(client, source=holder.id) == [3]
        for within in (["wells"], [f"{holder.id}/water"], ["air", "unknown"]):
            for call in (client.query, client.query_hints):
                with pytest.raises(Forbidden):
                    call(VALUES, within=within)


@pytest.mark.parametrize(
    ("query", "hint"),
    [
        ("SELECT ?l { ?s :levle ?l }", f"<{WELLS}levle>. The nearest is <{WELLS}level>."),
        ("SELECT ?l { ?s :well/:Level ?l }", f"The nearest is <{WELLS}level>."),
        ("SELECT ?levl { ?s :level ?level }", "?levl is never bound. Did you mean ?level?"),
        ("SELECT ?s { ?s :level ?l FILTER(?x > 1) }", "?x is never bound."),
        ("SELECT ?s { ?s :level ?l FILTER(?l > '1') }", "such as 3. Leave out the quotes."),
        ("SELECT ?s { ?s :level '3' }", '"3" is text'),
        ("SELECT ?s { ?s :depth ?d FILTER(1 < ?d) }", "1 is a number, but a value of"),
        ("SELECT ?s { ?s <urn:on> ?d FILTER(?d > '2020-01-01') }", "followed by ^^xsd:date."),
        ("SELECT ?s { ?s :at ?t FILTER(?t > 2027-01-01) }", 'quotes: "2027-01-01"'),
        ("SELECT ?s { ?s :well ?w FILTER(?w > 1) }", "use it as text"),
        ("SELECT ?s { ?s :level ?l } ORDER BY ?age", "?age is never bound."),
        ("SELECT (SUM(?l) AS ?n) { ?s :level ?l } HAVING (?n > 0)", "HAVING cannot see ?n"),
        ("SELECT (COUNT(*) AS ?n) { ?s :level ?l } GROUP BY ?age", "?age is never bound."),
        ("SELECT (COUNT(?age) AS ?n) { ?s :level ?l }", "?age is never bound."),
        ("SELECT (SUM(?l) AS ?n) { ?s :level ?l } GROUP BY STR(?s) ORDER BY ?n COUNT(*)", None),
        ("SELECT ?s { ?s :flow 61.4 }", "FILTER(?x = 61.4)"),
        ("SELECT ?s { ?s :flow 6.14E1 ; :level 4 }", None),
        ("SELECT ?s { ?s prov:wasAttributedTo ?site }", "inside GRAPH fm:provenance"),
        ("SELECT ?s { ?s :level ?l FILTER(?l > 9) }", None),
        ("SELECT ?s { GRAPH ?g { ?s prov:wasAttributedTo <urn:nobody> } }", None),
    ],
)
def test_hints(sites, query, hint):
    hints = sites[1].client.query_hints(query, domain="wells")
    assert [hint in text for text in hints] == [True] * bool(hint), hints


def test_the_command_prints_hints_only_after_an_empty_answer_or_column(sites):
    run = sites[1].run
    for query, style in (
        ("SELECT ?l { ?s :level ?l }", "csv"),
        ("SELECT * { ?s ?p 3 OPTIONAL { ?s :level ?l } }", "table"),
        ("CONSTRUCT WHERE { ?s :level ?l }", "turtle"),
        ("CONSTRUCT WHERE { ?s :level ?l }", "json"),
    ):
        done = run("query", query, "--format", style)
        assert "Use --domain wells." in done.stderr, done.stdout
        assert "note" not in done.stdout
    assert not run("query", "SELECT ?s { ?s ?p 3 OPTIONAL { ?s :level ?l } }").stderr


@pytest.mark.parametrize(
    ("key", "condition"),
    [
        ("at", "{} >= '2027-01-02'^^xsd:date"),
        ("at", "{} >= '2027-01-02T00:00:00'^^xsd:dateTime"),
        ("at", "YEAR({}) = 2027"),
        ("at", "HOURS({}) = 3"),
        ("cost", "{} > 1"),
        ("cost", "ROUND({}) = 2"),
    ],
)
def test_the_advised_conversion_finds_the_row(sites, key, condition):
    client = sites[1].client

    def query(value):
        return f"SELECT ?s {{ ?s :{key} ?x FILTER({condition.format(value)}) }}"

    assert not list(client.query(query("?x"), domain="wells"))
    (hint,) = client.query_hints(query("?x"), domain="wells")
    cast = hint.partition("Convert the value with ")[2].rstrip(".").replace("…", "?x")
    assert len(list(client.query(query(cast), domain="wells"))) == 1


def test_the_command_notes_a_count_of_0_and_an_unbound_sort_key(sites):
    def notes(query):
        return sites[1].run("query", query, "--domain", "wells").stderr

    assert "The nearest is" in notes("SELECT (COUNT(*) AS ?n) { ?s :levle ?l }")
    assert "?age is never bound" in notes("SELECT ?s { ?s :level ?l } ORDER BY DESC(?age)")
    assert not notes("SELECT (COUNT(*) AS ?n) { ?s :level ?l } GROUP BY ?s ORDER BY ?n")


def test_hints_for_a_wrong_domain(sites):
    source, holder = sites
    hints = holder.client.query_hints
    for options in ({}, {"domain": "wels"}, {"domain": "air"}):
        (hint,) = hints("SELECT ?n { ?s :name ?n }", **options)
        assert hint.endswith(f"<{WELLS}Name>. Use --domain wells.")
    for name in ("wels", f"{source.id}/air"):
        assert hints(VALUES, within=["water", name]) == [f"This site has no domain {name}."]


def test_a_hint_names_a_misspelt_class(sites):
    hints = sites[1].client.query_hints
    (hint,) = hints("SELECT ?s { ?s a fm:Mesage }")
    assert hint.endswith("class <urn:factmesh:Mesage>. The nearest is <urn:factmesh:Message>.")
    assert not hints("SELECT ?s { ?s a fm:Message FILTER(false) }")


def test_a_hint_says_that_a_time_or_a_source_has_no_data(sites):
    source, holder = sites
    assert holder.client.query_hints(VALUES, as_of="2001-01-01") == [
        "The query sees no assertions at that time."
    ]
    assert source.client.query_hints(VALUES, source=holder.id) == [
        "The query sees no assertions in the chosen sources and domains."
    ]


def test_an_expression_without_brackets_gets_advice(sites):
    for selected in ("?s AVG(?a)", "avg (?a)"):
        with pytest.raises(Refused, match=r"\(AVG\(…\) AS \?name\)"):
            sites[1].client.query(f"SELECT {selected} {{ ?s ?p ?a }}")


def test_a_token_for_a_domain_that_only_a_partner_has_gets_a_warning(sites, domain):
    source, holder = sites
    share(source, holder, domain)
    wait_for_state(holder, source.client.publish({"a": 1}, domain=domain))
    create = ("token", "create", "--read", "--domain")
    assert f"--domain {source.id}/{domain}." in holder.run(*create, domain, "own").stderr
    for number, name in enumerate(("water", "new", f"{source.id}/{domain}")):
        assert "warning" not in holder.run(*create, name, f"quiet{number}").stderr


def test_tables_show_a_double_in_its_shortest_digits(sites):
    odd = " ".join(f'"{text}"^^xsd:double' for text in ("INF", "1_0", "1e999"))
    query = f"SELECT ?x {{ VALUES ?x {{ 5.0E6 1.0E-7 7.10 {odd} }} }}"
    flow = "SELECT ?x { ?s :flow ?x FILTER(?x = 61.4) }"
    for style in ("table", "csv"):
        shown = sites[1].run("query", query, "--format", style).stdout.split()
        assert sorted(shown) == sorted(["x", "5000000", "1e-07", "7.10", "INF", "1_0", "1e999"])
    assert sites[1].run("query", flow, "--domain", "wells").stdout.split() == ["x", "61.4"]
    assert "6.14E1" in sites[1].run("query", flow, "--domain", "wells", "--json").stdout


def test_hints_stay_inside_a_tokens_domains(sites):
    with limited(sites[1], "air") as client:
        for name in ("levle", "level"):
            hints = client.query_hints(f"SELECT ?s {{ ?s :{name} 'x' }}", domain="wells")
            assert hints == [f"Nothing that the query sees has the property <{WELLS}{name}>."]


def test_an_operator_purges_what_a_source_has_purged(sites, domain):
    source, holder = sites
    share(source, holder, domain, allow_forwarding=True)
    cid, kept = (source.client.publish(message(fresh(), v), domain=domain) for v in ("z9q!", "y"))
    wait_for_state(holder, kept)
    copy = holder.client.republish(cid)
    source.client.purge(cid)
    wait_for_state(holder, cid, "retracted")
    assert source.client.purged_by_source() == []
    assert "in their grace period: 1." in holder.run("doctor").stdout
    assert holder.run("purge", "--purged-by-source", "--dry-run").stdout.split() == [cid, copy]
    assert "Give either" in holder.run("purge", "--yes").stderr
    for purged in ([cid, copy], []):
        done = holder.run("purge", "--purged-by-source", "--yes", "--json")
        assert json.loads(done.stdout)["purged"] == purged
    assert holder.client.standing(kept).state == "current"


def test_a_wrapped_query_ends_when_its_client_goes(new_site):
    site = new_site({"limits": {"query_seconds": 600}})
    assert site.client.ask("ASK {}")
    (index,) = site.children("index.process")
    wrapped = {"content": "query", "domain": "wells", "message": {"query": ENDLESS}}
    with site.http() as api, pytest.raises(httpx.ReadTimeout):
        api.post("/v1/disclose", json=wrapped, timeout=1)
    wait_for("an idle index", lambda: index.cpu_percent(0.2) < 5)
    site.stop_cleanly()
