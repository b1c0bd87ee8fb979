"""Results that a partner returns after the restored site has derived them again."""

import pytest

from tests.exchange.rules.test_windows import CELSIUS, SUM, measure, point, totals
from tests.federation.steps import state, wait_for_state
from tests.node.maintenance.steps import files_holding, lose_and_restore, marker, some_sites, sql
from tests.node.steps import done, share
from tests.support import wait_for

ECHO = "CONSTRUCT { ?s :echo ?v } { ?s :%s ?v }"


def graphs(site, name, domain="lab"):
    """The CID and value of each current assertion with a property."""
    rows = site.client.query(f"SELECT ?g ?v {{ GRAPH ?g {{ ?s :{name} ?v }} }}", domain=domain)
    return sorted((str(row["g"]).removeprefix("ipfs://"), row["v"]) for row in rows)


def wait_for_results(sites, expected, names=("level", "echo")):
    """Wait until all sites have the same assertions, one for each property and expected value."""

    def agree(name):
        first, *others = (graphs(site, name) for site in sites)
        values = sorted(value for _, value in first)
        return values == sorted(expected) and all(other == first for other in others)

    wait_for(f"{sorted(expected)}", lambda: all(map(agree, names)))


def restore_without(site, backup, *partners):
    for partner in partners:
        partner.stop()
    lose_and_restore(site, backup)
    site.start().ready()


def hear(site, partner):
    partner.start().ready()
    wait_for("the answer", lambda: partner.id not in site.client.recovery().awaited)


@pytest.fixture
def lost(new_site, tmp_path):
    """A site and its partner, a backup with two inputs, and their results that only it lacks."""
    sites = a, b = some_sites(new_site, 2)
    share(a, b, "lab")
    inputs = {text: a.client.publish({"f": text}, domain="lab") for text in ("kept", marker())}
    done(a.run("backup", backup := tmp_path / "backup"))
    derive(a)
    wait_for_results(sites, inputs)
    return a, b, backup, inputs


def derive(site):
    site.client.add_model("lab", rules=CELSIUS % "lab")
    site.client.add_pipeline("lab", "echo", ECHO % "level")
    done(site.run("rederive", "lab"))


def test_results_that_return_late_count_once_also_after_a_second_restore(lost):
    a, b, backup, inputs = lost
    for _ in range(2):
        restore_without(a, backup, b)
        derive(a)
        wait_for_results([a], inputs)
        hear(a, b)
        wait_for_results([a, b], inputs)
    kept, other = inputs
    a.client.retract(inputs[other])
    wait_for_results([a, b], [kept])
    a.client.purge(inputs[other])
    assert not files_holding(a, other)
    assert a.client.check().damage == []


@pytest.mark.parametrize("how", ["retract", "purge"])
def test_results_return_after_their_input_was_withdrawn(lost, how):
    a, b, backup, inputs = lost
    kept, other = inputs
    restore_without(a, backup, b)
    getattr(a.client, how)(inputs[other])
    hear(a, b)
    wait_for_results([a, b], [kept])
    assert bool(files_holding(a, other)) == (how == "retract")


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_result_that_the_operator_retracted_stays_retracted(lost, when):
    a, b, backup, (kept, other) = lost

    def retract():
        (cid,) = (cid for cid, value in graphs(a, "level") if value == other)
        a.client.retract(cid)

    if when == "before":
        retract()
        wait_for_results([a, b], [kept])
    restore_without(a, backup, b)
    derive(a)
    if when == "after":
        retract()
    hear(a, b)
    wait_for_results([a, b], [kept])


def test_an_input_returns_with_a_result_that_the_operator_retracted(new_site, tmp_path):
    sites = a, b = some_sites(new_site, 2)
    a.client.add_model("lab", rules=CELSIUS % "lab")
    share(a, b, "lab")
    done(a.run("backup", backup := tmp_path / "backup"))
    done(a.run("rederive", "lab"))
    a.client.publish({"f": "wrong"}, domain="lab")
    wait_for_results(sites, ["wrong"], ["level"])
    a.client.retract(graphs(a, "level")[0][0])
    wait_for_results(sites, [], ["level"])
    restore_without(a, backup, b)
    hear(a, b)
    a.client.publish({"f": "right"}, domain="lab")
    wait_for_results(sites, ["right"], ["level"])


@pytest.mark.parametrize("change", ["rederive", "rotation"])
@pytest.mark.parametrize("first", ["inputs", "results"])
def test_what_was_derived_from_a_partner_counts_once(new_site, tmp_path, first, change):
    source, a, b = some_sites(new_site, 3)
    share(source, a, ["lab", "wells"], allow_forwarding=True)
    share(a, b, ["lab", "wells", "copies"])
    a.client.add_model("lab", rules=CELSIUS % "lab", source=source.id)
    a.client.add_pipeline("lab", "echo", ECHO % "f", source=source.id)
    a.client.add_pipeline("wells", "sum", SUM, window="1h", source=source.id)
    done(a.run("backup", backup := tmp_path / "backup"))
    if change == "rederive":
        done(a.run("rederive", "lab", "--source", source.id))
    message = source.client.publish({"f": "one"}, domain="lab")
    measured, _ = measure(source, "wells", point(0, 1), point(0, 10))

    def republish():
        wait_for_state(a, message)
        return a.client.republish(message, domain="copies")

    def wait_for_all(sites, expected, total):
        wait_for_results(sites, expected)
        wait_for("one total", lambda: all(totals(one, "wells") == [(0, total)] for one in sites))

    copies = {republish()}
    wait_for_all([a, b], ["one"], 11)
    wait_for_state(b, *copies)
    restore_without(a, backup, source, b)
    if change == "rotation":
        done(a.run("recovery", "--finish"))
        a.client.rotate_key()
    early, late = (source, b) if first == "inputs" else (b, source)
    early.start().ready()
    wait_for_all([a], ["one"], 11)
    if first == "inputs":
        copies.add(republish())
    late.start().ready()
    wait_for("the copies", lambda: all(state(one, cid) for one in (a, b) for cid in copies))
    copy = republish()
    wait_for_all([a, b], ["one"], 11)
    for site in (a, b):
        for surplus in copies - {copy}:
            wait_for_state(site, surplus, "retracted")
        wait_for_state(site, copy)

    source.client.retract(message)
    source.client.purge(measured)
    wait_for_all([a, b], [], 10)
    wait_for_state(b, copy, "retracted")


def test_an_inference_keeps_the_provenance_that_names_its_nodes(new_site, tmp_path):
    rules = """@prefix sh: <http://www.w3.org/ns/shacl#> . @prefix : <urn:factmesh:domain:lab#> .
        :Shape a sh:NodeShape ; sh:targetSubjectsOf :f ; sh:rule [ a sh:SPARQLRule ; sh:construct
        '''PREFIX : <urn:factmesh:domain:lab#> PREFIX prov: <http://www.w3.org/ns/prov#>
        CONSTRUCT { _:n :level ?v ; prov:value ?v } WHERE { $this :f ?v }''' ] ."""
    source, a, b = some_sites(new_site, 3)
    a.client.add_model("lab", rules=rules, source=source.id)
    share(source, a, "lab", allow_forwarding=True)
    share(a, b, "lab")
    done(a.run("backup", backup := tmp_path / "backup"))
    done(a.run("rederive", "lab", "--source", source.id))
    sites, numbers = (a, b), [*range(12)]
    source.client.publish_many([{"f": number} for number in numbers], domain="lab")
    wait_for_results(sites, numbers, ["level"])
    restore_without(a, backup, b)
    wait_for_results([a], numbers, ["level"])
    hear(a, b)
    wait_for_results(sites, numbers, ["level"])
    query = "SELECT ?v { GRAPH ?g { ?n prov:value ?v } ?n :level ?v }"
    for site in sites:
        assert sorted(row["v"] for row in site.client.query(query, domain="lab")) == numbers


def test_the_rows_of_a_view_that_return_late_count_once(new_site, tmp_path):
    sites = a, b = some_sites(new_site, 2)
    a.client.sync_dataset("private/wells", "id,level\nw1,first\n", key="id")
    a.client.view_dataset("lab/wells", "private/wells")
    share(a, b, "lab")
    done(a.run("backup", backup := tmp_path / "backup"))
    table = "id,level\nw1,first\nw2,second\n"
    a.client.sync_dataset("private/wells", table)
    wait_for_results(sites, ["first", "second"], ["level"])
    for _ in range(2):
        restore_without(a, backup, b)
        a.client.finish_recovery()
        a.client.sync_dataset("private/wells", table)
        b.start().ready()
        wait_for("the answer", lambda: sql(a, "SELECT * FROM heard"))
        wait_for_results(sites, ["first", "second"], ["level"])
    a.client.purge_records("private/wells", "w2")
    wait_for_results(sites, ["first"], ["level"])


@pytest.mark.parametrize("first", ["notice", "results"])
@pytest.mark.parametrize("change", ["rederive", "rotation"])
def test_results_that_were_purged_before_a_restore_stay_purged(new_site, tmp_path, first, change):
    a, b = some_sites(new_site, 2)
    share(a, b, ["lab", "wells"])
    a.client.publish_many([{"f": "kept"}, {"f": "wrong"}], domain="lab")
    measure(a, "wells", point(0, 1), point(60, 2))
    done(a.run("backup", backup := tmp_path / "backup"))

    def derive_all():
        derive(a)
        a.client.add_pipeline("lab", "direct", "CONSTRUCT { ?s :direct ?v } { ?s :f ?v }")
        a.client.add_pipeline("wells", "sum", SUM, window="1h", from_start=True)
        for domain in ("lab", "wells"):
            done(a.run("rederive", domain))

    def wait_for_all(sites, expected, hours):
        wait_for_results(sites, expected, ["level", "echo", "direct"])
        wait_for("the totals", lambda: all(totals(one, "wells") == hours for one in sites))

    derive_all()
    wait_for_all([a, b], ["kept", "wrong"], both := totals(a, "wells"))
    purged = [cid for name in ("level", "direct") for cid, v in graphs(a, name) if v == "wrong"]
    (total,) = a.client.query("SELECT ?g { GRAPH ?g { ?row row:total 1 } }", domain="wells")
    a.client.purge(*purged, str(total["g"]))
    wait_for_all([a, b], ["kept"], both[1:])
    b.client.approve_erasure(*(one.cid for one in b.client.erasures()))
    restore_without(a, backup, b)
    if change == "rotation":
        done(a.run("recovery", "--finish"))
        a.client.rotate_key()
    if first == "results":
        derive_all()
        wait_for_all([a], ["kept", "wrong"], both)
    b.start().ready()
    wait_for("the answer", lambda: sql(a, "SELECT * FROM heard"))
    derive_all()
    wait_for_all([a, b], ["kept"], both[1:])
    assert (len(both), a.client.check().damage) == (2, [])
