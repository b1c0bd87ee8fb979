import csv
import json
import random
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict

import pytest

from factmesh.errors import Refused
from factmesh.formats import times
from factmesh.formats.tables.time_columns import read_time
from factmesh.store.index.points import Point, points_in
from tests.exchange.flow import new_domain
from tests.node.steps import done, problem, share
from tests.support import ROOT, wait_for

HOUR = 3600
AGGREGATES = {"mean": statistics.fmean, "min": min, "max": max, "sum": sum, "count": len}

_chance = random.Random(0)
READINGS = [
    {"time": at, "well": _chance.choice("ab"), "level": _chance.randint(-400, 400) / 4}
    for at in _chance.sample(range(-5 * HOUR, 5 * HOUR, 10), 300)
    if not 1900 <= at < 2100  # Alone in a message, those may be years.
]


def written(seconds):
    return times.write(seconds * times.SECOND)


def points(readings):
    return sorted((written(one["time"]), one["level"]) for one in readings)


@pytest.fixture(scope="module")
def sites(module_site):
    publisher, subscriber = module_site(), module_site()
    share(publisher, subscriber, "wells")
    assert all(
        one.cid for one in publisher.client.publish_many(READINGS, domain="wells", series="w")
    )
    wait_for("the readings", lambda: subscriber.client.status().assertions == len(READINGS))
    return publisher, subscriber


def test_a_range_holds_its_start_and_not_its_end(sites):
    start, end = sorted(one["time"] for one in READINGS if one["well"] == "a")[10:100:89]
    wanted = [one for one in READINGS if one["well"] == "a" and start <= one["time"] < end]
    for site in sites:
        (found,) = site.client.series(
            "wells", "level", tags={"well": "a"}, start=written(start), until=written(end)
        )
        assert (found.source, found.name, found.tags) == (sites[0].id, "w", {"well": "a"})
        assert found.points == points(wanted)


@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize("seconds", [7, HOUR])
def test_buckets_agree_with_a_plain_computation(sites, aggregate, seconds):
    start, end = -4 * HOUR - 100, 3 * HOUR + 100
    buckets = defaultdict(list)
    for one in READINGS:
        if start <= one["time"] < end:
            buckets[written(one["time"] // seconds * seconds)].append(one["level"])
    wanted = {at: AGGREGATES[aggregate](levels) for at, levels in sorted(buckets.items())}
    asked = {"aggregate": aggregate, "by": [], "start": written(start), "until": written(end)}
    for site in sites:
        (found,) = site.client.series("wells", every=f"{seconds}s", **asked)
        assert [at for at, _ in found.points] == list(wanted)
        assert dict(found.points) == pytest.approx(wanted)


def test_an_aggregate_with_no_buckets_covers_the_range(sites):
    client = sites[0].client
    (found,) = client.series("wells", aggregate="count", by=[])
    assert found.points == [(points(READINGS)[0][0], len(READINGS))]
    assert client.series("wells", aggregate="count", start="2000-01-01") == []


def test_a_bucket_that_would_start_before_the_year_1_starts_then(sites):
    (found,) = sites[0].client.series("wells", every="999999d", aggregate="count", by=[])
    assert [at[:4] for at, _ in found.points] == ["0001", "1970"]


def test_the_command_and_the_route_give_the_same_csv_and_json(sites):
    site = sites[1]
    with site.http() as http:
        table = http.get("/v1/series/wells", headers={"Accept": "text/csv"}).text
        document = http.get("/v1/series/wells").json()
        assert "span" in problem(http.get("/v1/series/wells?every=often"), 400)
    assert done(site.run("series", "wells", "--format", "csv")).split() == table.split()
    assert json.loads(done(site.run("series", "wells", "--json"))) == document
    for asked, reason in [
        (["wels"], "no domain 'wels'"),
        (["wells", "levle"], "The fields of wells are: "),
        (["wells", "--tag", "well=none"], "none meets the options"),
    ]:
        assert reason in site.run("series", *asked).stderr
    rows = csv.DictReader(table.splitlines())
    assert sorted((row["time"], float(row["value"])) for row in rows) == points(READINGS)


def test_points_go_with_their_assertion_and_come_back_in_a_rebuild(sites):
    (publisher, subscriber), domain = sites, new_domain()
    share(publisher, subscriber, domain)
    many = [{"time": at, "level": at / 2} for at in range(10_500)]
    options = {"domain": domain, "series": "s"}
    _, gone, old = (publisher.client.publish(one, **options) for one in (many, many[0], many[1]))
    publisher.client.retract(gone)
    publisher.client.publish({"time": 1, "level": 9}, supersedes=old, **options)
    wanted = [points([*many, {"time": 1, "level": 9}])]

    def held(site):
        return [one.points for one in site.client.series(domain)]

    assert held(publisher) == wanted
    wait_for("the subscriber's points", lambda: held(subscriber) == wanted)
    subscriber.stop()
    shutil.rmtree(subscriber.home.index)
    subscriber.start().ready()
    assert held(subscriber) == wanted


def test_each_number_is_a_point_with_the_nearest_time_and_the_strings_around_it():
    document = {
        "Timestamp": 1,
        "site": "north",
        "probe_id": 7,
        "air": {"temp": 20.5, "open": True, "note": None},
        "samples": [{"time": 2, "site": "south", "value": "1.5"}],
    }
    north, south = ((("probe_id", "7"), ("site", name)) for name in ("north", "south"))
    assert points_in(document) == [
        Point("air.temp", north, times.SECOND, 20.5),
        Point("air.open", north, times.SECOND, 1),
        Point("samples.value", south, 2 * times.SECOND, 1.5),
    ]


@pytest.mark.parametrize(
    "value",
    [*(1_800_000_000 * 1000**n for n in range(4)), "2027-01-15 08:00", "2027-01-15T09:00+01:00"],
)
def test_times_are_read_in_their_usual_forms(value):
    assert read_time(value) == 1_800_000_000 * times.SECOND


@pytest.mark.parametrize("value", [20270301, "03/01/2027", "09:30", True, 1e99])
def test_a_time_that_is_in_doubt_is_refused(value):
    with pytest.raises(Refused, match="ambiguous or unreadable"):
        read_time(value)


def test_the_benchmark_runs_and_its_two_answers_agree():
    line = [sys.executable, "-m", "bench.series", "--points", "2500", "--rounds", "1"]
    printed = done(subprocess.run(line, cwd=ROOT, capture_output=True, text=True, check=False))
    assert "Both give the same 7 means" in printed
