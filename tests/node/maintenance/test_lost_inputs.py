"""Results that a partner returns after a restore, though their inputs are lost."""

import pytest

from tests.exchange.rules.test_windows import CELSIUS, SUM, measure, point, wait_for_totals
from tests.federation.steps import wait_for_state
from tests.node.maintenance.steps import files_holding, lose_and_restore, marker, some_sites
from tests.node.steps import done, share
from tests.support import wait_for


def wait_for_levels(sites, domain, expected):
    """The values that the rule has copied, once for each inference."""
    query = "SELECT ?v { GRAPH ?g { ?s :level ?v } }"

    def levels(site):
        return sorted(row["v"] for row in site.client.query(query, domain=domain))

    wait_for(f"{expected}", lambda: all(levels(site) == sorted(expected) for site in sites))


def recover(site, backup):
    lose_and_restore(site, backup)
    site.start().ready()
    wait_for("the recovery", lambda: not site.client.recovery().awaited)


def test_work_on_private_inputs_that_is_done_again_counts_once(new_site, tmp_path):
    sites = a, b = some_sites(new_site, 2)
    a.client.add_model("lab", rules=CELSIUS % "lab")
    a.client.add_pipeline("wells", "sum", SUM, window="1h")
    share(a, b, "wells", share_derived=True, without_predicates=["level"])
    share(a, b, "lab", share_derived=True, without_predicates=["f"])
    done(a.run("backup", backup := tmp_path / "backup"))

    def work(level):
        a.client.sync_dataset("lab/people", f"id,f\np1,{secret}\np2,kept\n", key="id")
        a.client.publish({"f": "message"}, domain="lab")
        measure(a, "wells", point(0, level))

    secret = marker()
    work(1)
    measure(a, "wells", point(1, 10))
    wait_for_levels(sites, "lab", [secret, "kept", "message"])
    wait_for_totals(b, "wells", {0: 1, 1: 10})
    recover(a, backup)
    work(2)
    wait_for_levels(sites, "lab", [secret, "kept", "message"])
    for site in sites:
        wait_for_totals(site, "wells", {0: 2, 1: 10})

    a.client.purge_records("lab/people", "p1", unsearchable="purge")
    assert not files_holding(a, secret)


def test_an_input_that_returns_late_has_its_inference_again(new_site, tmp_path):
    sites = a, b = some_sites(new_site, 2)
    a.client.add_model("lab", rules=CELSIUS % "lab")
    share(a, b, "lab", share_derived=True, without_predicates=["f"])
    done(a.run("backup", backup := tmp_path / "backup"))
    a.client.publish({"f": "exported"}, domain="lab")
    wait_for_levels(sites, "lab", ["exported"])
    done(a.run("export", export := tmp_path / "export.car"))
    recover(a, backup)
    wait_for_levels(sites, "lab", [])
    done(a.run("import", export))
    wait_for_levels(sites, "lab", ["exported"])


def test_a_partner_retracts_an_input_while_the_site_is_lost(new_site, tmp_path):
    a, b, c = some_sites(new_site, 3)
    share(a, b, "lab", allow_forwarding=True)
    share(b, c, "lab")
    b.client.add_model("lab", rules=CELSIUS % "lab", source=a.id)
    done(b.run("backup", backup := tmp_path / "backup"))
    wrong, right = (a.client.publish({"f": text}, domain="lab") for text in ("wrong", "right"))
    wait_for_levels([b, c], "lab", ["wrong", "right"])
    b.stop()
    a.client.retract(wrong)
    recover(b, backup)
    wait_for_state(b, right)
    wait_for_levels([b, c], "lab", ["right"])


@pytest.mark.parametrize("first", ["the source", "the subscriber"])
def test_a_copy_is_retracted_with_an_original_that_the_site_has_lost(new_site, tmp_path, first):
    a, b, c = some_sites(new_site, 3)
    share(a, b, "lab", allow_forwarding=True)
    share(b, c, "lab")
    done(b.run("backup", backup := tmp_path / "backup"))
    originals = [a.client.publish({"f": text}, domain="lab") for text in ("wrong", "right")]
    wait_for_state(b, originals[1])
    wrong, right = map(b.client.republish, originals)
    wait_for_state(c, right)
    b.stop()
    a.client.retract(originals[0])
    late, awaited = (c, originals[1]) if first == "the source" else (a, right)
    late.stop()
    lose_and_restore(b, backup)
    b.start().ready()
    wait_for_state(b, awaited)
    late.start().ready()
    for site in (b, c):
        wait_for_state(site, wrong, "retracted")
        wait_for_state(site, right)


def test_an_input_that_returns_with_its_inference_gets_no_second(new_site, tmp_path):
    sites = a, b = some_sites(new_site, 2)
    a.client.add_model("lab", rules=CELSIUS % "lab")
    a.client.publish({"f": "first"}, domain="lab")
    share(a, b, "lab")
    done(a.run("backup", backup := tmp_path / "backup"))
    done(a.run("rederive", "lab"))  # What the rules sign from here on has other nonces.
    a.client.publish({"f": "second"}, domain="lab")
    wait_for_levels(sites, "lab", ["first", "second"])
    recover(a, backup)
    a.client.publish({"f": "third"}, domain="lab")
    wait_for_levels(sites, "lab", ["first", "second", "third"])


@pytest.mark.parametrize("partners", [1, 2])
def test_a_window_whose_next_result_is_lost_is_computed_again(new_site, tmp_path, partners):
    a, b, *absent = some_sites(new_site, 1 + partners)
    a.client.add_pipeline("wells", "sum", SUM, window="1h")
    share(a, b, "wells")
    for site in absent:
        share(a, site, "other")
        site.stop()
    measure(a, "wells", point(0, 1))
    wait_for_totals(b, "wells", {0: 1})
    done(a.run("backup", backup := tmp_path / "backup"))
    a.client.end(b.client.contracts()[0].id)
    measure(a, "wells", point(0, 10))
    wait_for_totals(b, "wells", {})
    lose_and_restore(a, backup)
    a.start().ready()
    wait_for("the answer", lambda: b.id not in a.client.recovery().awaited)
    if absent:
        a.client.finish_recovery()
    wait_for_totals(a, "wells", {0: 1})
