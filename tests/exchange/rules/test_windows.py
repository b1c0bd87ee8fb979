"""Which inputs a window counts, and in which windows measurements fall."""

import random
from collections import Counter

import pytest

from factmesh.formats import times
from tests.exchange.flow import caught_up, deriver, events
from tests.federation.steps import wait_for_state
from tests.node.maintenance.steps import lose_and_restore, some_sites, sql
from tests.node.steps import PROVENANCE, done, share
from tests.support import wait_for

SUM = "SELECT (SUM(?v) AS ?total) { ?s :level ?v }"
HOUR = 3600 * times.SECOND
START = times.read("2020-01-01T00:00:00Z")
CELSIUS = """@prefix sh: <http://www.w3.org/ns/shacl#> . @prefix : <urn:factmesh:domain:%s#> .
    :Shape a sh:NodeShape ; sh:targetSubjectsOf :f ; sh:rule [ a sh:TripleRule ;
    sh:subject sh:this ; sh:predicate :level ; sh:object [ sh:path :f ] ] ."""


def at(hours):
    return times.write(START + int(hours * HOUR))


def soon(seconds):
    return times.write(times.now() + int(seconds * times.SECOND))


def point(hours, level, **more):
    return {"time": at(hours), "level": level, **more}


def totals(site, domain, column="total"):
    """The hour of each current result's window, and its value."""
    rows = site.client.query(
        f"""SELECT (STR(?start) AS ?at) ?v {{ GRAPH ?result {{ ?row row:{column} ?v }}
            GRAPH {PROVENANCE} {{ ?result fm:windowStart ?start }} }}""",
        domain=domain,
    )
    return sorted(((times.read(row["at"]) - START) // HOUR, row["v"]) for row in rows)


def wait_for_totals(site, domain, expected):
    wait_for(f"{expected}", lambda: totals(site, domain) == sorted(expected.items()), 30)


def measure(site, domain, *messages, **options):
    sent = site.client.publish_many(messages, domain=domain, series="levels", **options)
    assert [one.error for one in sent] == [None] * len(sent)
    return [one.cid for one in sent]


@pytest.fixture
def hourly(site, domain):
    site.client.add_pipeline(domain, "sum", SUM, window="1h")
    return domain


def test_only_valid_inputs_count(site, domain):
    site.client.add_pipeline(domain, "sum", SUM, window="1s")
    site.client.publish({"level": 100}, domain=domain, valid_until="2020-01-01")
    site.client.publish({"level": 100}, domain=domain, valid_until="2020-01-01", transient=True)
    site.client.publish({"level": 10000}, domain=domain, valid_from="2999-01-01")
    site.client.publish({"level": 1}, domain=domain)
    assert [total for _, total in wait_for("a result", lambda: totals(site, domain))] == [1]


def test_the_result_follows_validity_across_a_restart(new_site, domain):
    site = new_site()
    site.client.add_pipeline(domain, "sum", SUM, window="1h")
    measure(site, domain, point(0, 1))
    measure(site, domain, point(0, 100), valid_until=(turn := soon(6)))
    measure(site, domain, point(0, 10000), valid_from=turn)
    (first,) = wait_for("a result", lambda: events(site, domain, kind="result"))
    assert first["valid_until"] == turn
    assert totals(site, domain) == [(0, 101)]
    site.restart()
    wait_for_totals(site, domain, {0: 10001})


def test_a_shuffled_backfill_signs_each_window_once(site, hourly):
    points = [(n / 4, n) for n in range(30 * 24 * 4)]
    random.Random(1).shuffle(points)
    measure(site, hourly, *(point(*one) for one in points))
    expected = Counter()
    for hours, level in points:
        expected[int(hours)] += level
    wait_for("all windows", lambda: deriver(site, hourly, "sum").produced >= 720)
    wait_for_totals(site, hourly, expected)
    assert deriver(site, hourly, "sum").produced == 720


def test_one_message_with_many_times_keeps_its_tags_in_each_window(site, domain):
    query = """SELECT (SUM(?v) AS ?total) { ?m :well "north" ; :probe_id 7 ; :readings ?r .
        ?r :level ?v }"""
    site.client.add_pipeline(domain, "sum", query, window="1h")
    site.client.add_pipeline(domain, "own", "SELECT ?volts { ?m :volts ?volts }", window="1h")
    readings = [point(n / 2, n) for n in range(1200)]
    around = {"time": at(5), "well": "north", "probe_id": 7, "volts": 12}
    (cid,) = measure(site, domain, {**around, "readings": readings})
    wait_for_totals(site, domain, {hour: 4 * hour + 1 for hour in range(600)})
    assert wait_for("the volts", lambda: totals(site, domain, "volts")) == [(5, 12)]
    rows = site.client.query("SELECT DISTINCT ?row { ?row row:total ?v }", domain=domain)
    assert len(rows) == 600
    site.client.retract(cid)
    assert totals(site, domain) == []


def test_late_corrected_retracted_and_purged_points(site, hourly):
    first, second, third = measure(site, hourly, point(0, 1), point(0.5, 10), point(1, 100))
    wait_for_totals(site, hourly, {0: 11, 1: 100})
    measure(site, hourly, point(0.9, 1000), {"time": soon(3 * 86400), "level": 5})
    site.client.publish(point(2, 20), domain=hourly, series="levels", supersedes=second)
    site.client.retract(third)
    wait_for_totals(site, hourly, {0: 1001, 2: 20})
    site.client.purge(first)
    wait_for_totals(site, hourly, {0: 1000, 2: 20})


def test_an_inference_falls_in_the_windows_of_its_measurement(site, hourly):
    site.client.add_model(hourly, rules=CELSIUS % hourly)
    many = {"readings": [{"time": at(0), "f": 1}, {"time": at(1), "f": 10}]}
    measure(site, hourly, many, {"time": at(1), "f": 100})
    wait_for_totals(site, hourly, {0: 1, 1: 110})


def test_json_ld_is_split_by_its_times_and_a_node_in_two_windows_is_reported(site, hourly):
    context = {"@vocab": f"urn:factmesh:domain:{hourly}#"}
    measure(site, hourly, {"@context": context, "readings": [point(0, 1), point(1, 10)]})
    (merged,) = measure(site, hourly, {"r": [point(n, 5 + n, **{"@id": "urn:a"}) for n in (0, 1)]})
    wait_for_totals(site, hourly, {0: 1, 1: 10})
    (failure,) = events(site, hourly, "response", event="failed")
    assert failure["input"] == merged


def test_a_window_without_the_value_has_no_mean(site, domain):
    site.client.add_pipeline(
        domain, "m", "SELECT (AVG(?v) AS ?total) { ?s :level ?v }", window="1h"
    )
    measure(site, domain, {"time": at(0), "volts": 12}, point(1, 4))
    assert wait_for("a result", lambda: totals(site, domain)) == [(1, 4)]


def test_a_window_whose_transient_inputs_are_gone_keeps_its_result(new_site, domain):
    site = new_site({"limits": {"transient_seconds": 0.1}})
    site.client.add_pipeline(domain, "sum", SUM, window="1h")
    measure(site, domain, point(0, 1), point(0, 10), transient=True)
    wait_for_totals(site, domain, {0: 11})
    wait_for("the discard", lambda: sql(site, "SELECT 1 FROM log WHERE data = x''")[1:])
    measure(site, domain, point(0, 100))
    assert "transient" in wait_for("the report", lambda: deriver(site, domain, "sum").last_error)
    site.client.rederive(domain)
    assert totals(site, domain) == [(0, 11)]


def test_a_partners_measurements_and_a_continuous_query(site, new_site, domain):
    partner = new_site()
    site.client.add_pipeline(domain, "sum", SUM, window="1h", source=partner.id)
    standing = {"name": "live", "query": SUM, "window": "1h", "source": partner.id}
    site.client.disclose({"domain": domain, "content": "continuous", "message": standing})
    share(partner, site, domain)
    _, other = measure(partner, domain, {"r": [point(0, 1), point(1, 10)]}, point(1, 100))
    wait_for_totals(site, domain, {0: 1, 1: 110})
    wait_for("both answers", lambda: events(site, domain, "response", window_start=at(1)))
    (answer,) = events(site, domain, "response", window_start=at(0))
    assert answer["result"]["results"]["bindings"][0]["total"]["value"] == "1"
    site.client.purge(other)
    wait_for_totals(site, domain, {0: 1, 1: 10})


def test_starting_over_replaces_the_earlier_results(site, domain):
    measure(site, domain, point(0, 1))
    site.client.add_pipeline(domain, "sum", SUM, window="1h")
    measure(site, domain, point(0, 10), point(1, 100))
    wait_for_totals(site, domain, {0: 10, 1: 100})
    site.client.add_pipeline(domain, "sum", SUM, window="1h", from_start=True)
    wait_for_totals(site, domain, {0: 11, 1: 100})
    assert deriver(site, domain, "sum").produced == 3
    site.client.remove_pipeline(domain, "sum")
    site.client.add_pipeline(domain, "sum", SUM, window="2h", from_start=True)
    wait_for_totals(site, domain, {0: 111})


def test_a_new_length_takes_only_the_points_that_are_not_answered(site, domain):
    now = (times.now() - START) / HOUR
    site.client.add_pipeline(domain, "sum", SUM, window="10000d")
    measure(site, domain, {"r": [{"time": "1990-01-01T00:00:00Z", "level": 1}, point(now - 1, 10)]})
    wait_for("the old window", lambda: totals(site, domain))
    site.client.add_pipeline(domain, "sum", SUM, window="1s")
    wait_for("the open one", lambda: len(totals(site, domain)) > 1)
    caught_up(site, domain, "sum")
    assert [total for _, total in totals(site, domain)] == [1, 10]


def test_a_restored_site_has_one_result_for_each_window(new_site, domain, tmp_path):
    site, partner = new_site(), new_site()
    site.client.add_pipeline(domain, "sum", SUM, window="1h")
    share(site, partner, domain, share_derived=True)
    done(site.run("backup", tmp_path / "backup"))
    measure(site, domain, point(0, 1), point(1, 10))
    wait_for_totals(partner, domain, {0: 1, 1: 10})
    lose_and_restore(site, tmp_path / "backup")
    site.start().ready()
    wait_for_totals(site, domain, {0: 1, 1: 10})
    measure(site, domain, point(2, 100))
    wait_for_totals(site, domain, {0: 1, 1: 10, 2: 100})
    assert len(events(site, domain, kind="result")) == 3


def test_a_window_follows_distrust_and_trust(site, new_site, domain):
    partner = new_site()
    site.client.add_pipeline(domain, "sum", SUM, window="1h", source=partner.id)
    share(partner, site, domain)
    measure(partner, domain, point(0, 100), point(1, 1000))
    wait_for_totals(site, domain, {0: 100, 1: 1000})
    partner.client.rotate_key()
    measure(partner, domain, point(0, 1))
    wait_for_totals(site, domain, {0: 101, 1: 1000})
    site.client.distrust(partner.id)
    wait_for_totals(site, domain, {0: 1})
    site.client.trust(partner.id)
    wait_for_totals(site, domain, {0: 101, 1: 1000})


def test_a_pipeline_reads_what_it_skipped_once_the_key_is_trusted(site, new_site, domain):
    partner = new_site()
    share(partner, site, domain)
    wait_for_state(site, partner.client.publish({"urn:n": 1}, domain=domain))
    partner.client.rotate_key()
    wait_for_state(site, partner.client.publish({"urn:n": 2}, domain=domain))
    site.client.distrust(partner.id)
    query = "CONSTRUCT { ?s <urn:copy> ?n } { ?s <urn:n> ?n }"
    site.client.add_pipeline(domain, "copy", query, source=partner.id, from_start=True)

    def copies():
        rows = site.client.query("SELECT ?n { ?s <urn:copy> ?n } ORDER BY ?n", within=[domain])
        return [row["n"] for row in rows]

    wait_for("the trusted one", lambda: copies() == [2])
    site.client.trust(partner.id)
    wait_for("both", lambda: copies() == [1, 2])
    assert deriver(site, domain, "copy").produced == 2


def test_a_shared_nodes_numbers_count_in_the_windows_of_their_points(site, hourly):
    sensors = [{"@id": "urn:sensor", "level": level} for level in (50, 60)]
    measure(site, hourly, {"r": [point(0, 1, by=sensors[0]), point(5, 2, by=sensors[1])]})
    wait_for_totals(site, hourly, {0: 51, 5: 62})


def test_a_window_with_an_input_that_has_aged_out_is_not_signed_again(new_site, domain):
    site = new_site()
    site.client.add_pipeline(domain, "sum", SUM, window="1h")
    measure(site, domain, point(0, 100))
    wait_for_totals(site, domain, {0: 100})
    site.client.set_age_limit(domain, "1ms")
    wait_for("the purge", lambda: sql(site, "SELECT count(*) FROM purged") == [(2,)])
    site.client.set_age_limit(domain, None)
    measure(site, domain, point(0, 1), point(1, 7))
    wait_for("the failure", lambda: "too old" in (deriver(site, domain, "sum").last_error or ""))
    site.client.rederive(domain)
    assert totals(site, domain) == [(1, 7)]


def test_a_result_that_has_aged_out_is_still_superseded_at_partners(new_site, domain):
    source, site, partner = some_sites(new_site, 3)
    share(source, site, domain, allow_forwarding=True)
    share(site, partner, domain)
    site.client.add_pipeline(domain, "sum", SUM, window="1h", source=source.id)
    measure(source, domain, point(0, 1))
    wait_for_totals(partner, domain, {0: 1})
    site.client.set_age_limit(domain, "1s")
    wait_for("the purge by age", lambda: sql(site, "SELECT 1 FROM purged"))
    site.client.set_age_limit(domain, None)
    measure(source, domain, point(0, 10))
    wait_for_totals(partner, domain, {0: 11})
