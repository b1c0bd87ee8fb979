"""A grant that travels between two sites, and its rows in the reader's time series."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from factmesh.config.limits import Limits
from factmesh.errors import Conflict, Refused
from factmesh.ndn.consumer.progress import Progress
from factmesh.ndn.follower import measurement
from factmesh.ndn.ingest.sensor_csv import SensorTable
from tests.ndn.study import NOON, Study, rows, section, stamp
from tests.node.maintenance.steps import lose_and_restore, some_sites, sql
from tests.support import files_in, identity, wait_for

GYM = "/ATTRIBUTE/location/gym"


def policy(*allow):
    return "policy-id 1\n" + section(allow)


def values(site, domain):
    found = site.client.series(domain, "value")
    return {one.tags["stream"]: sorted(value for _, value in one.points) for one in found}


def wait_for_values(site, domain, expected):
    expected = {f"/factmesh/{stream}": list(numbers) for stream, numbers in expected.items()}
    wait_for(f"the series {expected}", lambda: values(site, domain) == expected, 200)


def state_of(study, contract):
    return [one.state for one in study.status.grants if one.reader == f"/contract/{contract}"]


def test_a_site_follows_a_grant_through_corrections_purges_and_its_end(study, site, tmp_path):
    for user in ("leaver", "stayer"):
        study.stay(f"s/{user}", (NOON, NOON + 60, "gym"))
        study.ingest(f"s/{user}/pulse", rows(6))
    (tmp_path / "policy").write_text(policy("/s", GYM))
    ticket = study.site.run("ndn", "offer", "--to", site.id, "--policy", tmp_path / "policy").stdout
    assert "ndn follow" in site.run("contract", "accept", ticket).stderr
    contract = site.run("ndn", "follow", ticket, "--domain", "pulse").stdout.strip()
    wait_for_values(site, "pulse", {"s/leaver/pulse": range(6), "s/stayer/pulse": range(6)})

    offered = site.client.offer(identity(3).site, ["pulse"], dry_run=True)
    assert (offered.would_send, offered.would_withhold) == (0, 12)

    site.kill()
    study.stay("s/stayer", (NOON + 4, NOON + 6, "home"))
    (warning,) = study.client.ndn_purge("s/stayer/pulse", before=f"{stamp(NOON + 1)}Z").warnings
    assert "cannot be known" in warning
    assert (follower := study.client.contract(contract).partner) in warning
    assert follower in study.site.run("ndn", "status").stderr
    assert "nor `ndn purge`" in study.site.run("purge", "--status").stderr
    site.start().ready()
    wait_for_values(site, "pulse", {"s/leaver/pulse": range(6), "s/stayer/pulse": (1, 2, 3)})
    study.stay("s/stayer", (NOON + 5, NOON + 7, "gym"))
    study.ingest("s/stayer/pulse", rows(7))
    wait_for_values(site, "pulse", {"s/leaver/pulse": range(6), "s/stayer/pulse": (1, 2, 3, 5, 6)})

    study.client.end(contract)
    study.ingest("s/stayer/pulse", rows(9))
    assert state_of(study, contract) == ["revoked"]
    study.client.ndn_purge("s/leaver")
    study.client.ndn_purge("s/stayer/pulse", before=f"{stamp(NOON + 2)}Z")
    wait_for_values(site, "pulse", {"s/stayer/pulse": (2, 3, 5, 6)})
    wait_for("the end", lambda: site.client.ndn_follows()[0].state == "ended", 200)
    (follow,) = site.client.ndn_follows()
    assert follow.rows == 4
    assert "no number" in follow.refusal  # Those are the places.
    assert follow.grant in site.run("ndn", "follow").stdout
    assert site.run("check").returncode == 0

    (follower,) = site.children("ndn.process")
    site.client.purge(follow.grant)
    wait_for_values(site, "pulse", {})
    wait_for("the follower's exit", lambda: not follower.is_running(), 200)


def test_forwarding_can_be_allowed_and_revoking_ends_the_contract(study, site):
    study.ingest("f/pulse", rows(2))
    offered = study.client.ndn_offer(site.id, policy("/f"), allow_forwarding=True)
    domain = site.client.ndn_follow(offered.ticket).domain
    wait_for_values(site, domain, {"f/pulse": range(2)})
    assert site.client.offer(identity(3).site, [domain], dry_run=True).would_send == 2
    other = study.client.ndn_offer(site.id, policy("/f"))
    with pytest.raises(Conflict, match="Another grant"):
        site.client.ndn_follow(other.ticket, domain=domain)
    study.client.ndn_revoke(f"/contract/{offered.id}")
    assert study.client.contract(offered.id).state == "ended"
    wait_for("the end", lambda: site.client.contract(offered.id).state == "ended", 200)
    assert site.client.offer(identity(3).site, [domain], dry_run=True).would_send == 0
    with pytest.raises(Conflict, match="Purge the grant"):
        site.client.ndn_follow(other.ticket, domain=domain)
    site.client.purge(next(one.grant for one in site.client.ndn_follows() if one.domain == domain))
    site.client.ndn_follow(other.ticket, domain=domain)
    wait_for_values(site, domain, {"f/pulse": range(2)})


def test_a_withdrawal_reaches_every_file_and_the_rows_that_a_restore_brought_back(
    study, new_site, tmp_path
):
    def send(count):
        lines = [f"{row},{user}" for row in rows(count) for user in ("zebra", "yak")]
        study.ingest("r/all", lines, "timestamp,value,user")

    def stored(site):
        return sorted(
            (one.tags["user"], value)
            for one in site.client.series("rows", "value")
            for _, value in one.points
        )

    def wait_for_rows(site, count, *users):
        expected = [(user, n) for user in users for n in range(count)]
        wait_for(f"{count} rows of {users}", lambda: stored(site) == expected, 200)

    reader, third = some_sites(new_site, 2)
    send(1)
    ticket = study.client.ndn_offer(reader.id, policy("/r"), allow_forwarding=True).ticket
    reader.client.ndn_follow(ticket, domain="rows")
    third.client.accept(reader.client.offer(third.id, ["rows"]).ticket)
    wait_for_rows(third, 1, "yak", "zebra")
    assert reader.run("backup", tmp_path / "backup").returncode == 0
    send(2)
    wait_for_rows(third, 2, "yak", "zebra")
    lost = set(sql(third, "SELECT cid FROM log WHERE domain = 'rows'"))
    lose_and_restore(reader, tmp_path / "backup")
    reader.start().ready()
    wait_for("the lost rows", lambda: lost <= set(sql(reader, "SELECT cid FROM log")), 200)
    wait_for_rows(reader, 2, "yak", "zebra")
    study.client.ndn_purge("r/zebra")
    wait_for_rows(reader, 2, "yak")
    wait_for_rows(third, 2, "yak")
    wait_for(
        "the traces to go",
        lambda: not any(b"zebra" in data for _, data in files_in(reader.home.path)),
        200,
    )


@pytest.mark.parametrize("is_grant_lost", [False, True])
def test_a_restored_producer_purges_the_rows_that_only_its_follower_has(
    new_study, site, tmp_path, is_grant_lost
):
    def send(count, *streams):
        for stream in streams:
            study.ingest(stream, rows(count))
        study.ingest("h/all", [f"{row},yak" for row in rows(count)], "timestamp,value,user")

    def follow():
        return site.client.ndn_follow(study.client.ndn_offer(site.id, policy("/h")).ticket).domain

    def error():
        return next(one.error for one in site.client.ndn_follows() if one.domain == domain) or ""

    study = new_study()
    send(2, "h/a", "h/b", "h/c")
    if not is_grant_lost:
        wait_for_values(site, domain := follow(), {f"h/{n}": range(2) for n in (*"abc", "all")})
    assert study.site.run("backup", tmp_path / "backup").returncode == 0
    send(5, "h/a", "h/b", "h/c", "h/lost", "h/resumed")
    domain = follow() if is_grant_lost else domain
    held = {f"h/{name}": range(5) for name in (*"abc", "all", "lost", "resumed")}
    wait_for_values(site, domain, held)
    lose_and_restore(study.site, tmp_path / "backup")
    study.site.start().ready()
    study = Study(study.site)
    wait_for("the warning", lambda: "was restored" in error(), 200)
    wait_for_values(site, domain, held)

    study.ingest("h/resumed", rows(1, NOON + 9))
    warnings = study.client.ndn_purge("h/a", before=f"{stamp(NOON + 3)}Z").warnings
    assert "restore has lost" in warnings[0]
    # The lost stream and the shared one's lost rows may have had a user called a.
    del held["h/lost"]
    wait_for_values(site, domain, held := held | {"h/a": (3, 4), "h/all": (0, 1, 3, 4)})
    study.client.ndn_purge("h/resumed", before=f"{stamp(NOON + 4)}Z")
    study.client.ndn_purge("h/yak")
    study.client.ndn_set_age_limit("h/b", "1h")
    wait_for_values(site, domain, {"h/a": (3, 4), "h/c": range(5), "h/resumed": (4,)})


def test_a_bad_policy_or_another_ticket_is_refused(study, site):
    before = len(study.client.contracts())
    with pytest.raises(Refused, match="The policy"):
        study.client.ndn_offer(site.id, "policy-id 1")
    assert len(study.client.contracts()) == before
    with pytest.raises(Refused, match="contract accept"):
        site.client.ndn_follow(study.client.offer(site.id, ["plain"]).ticket)


def measured(text):
    (row,) = table = SensorTable(text, Limits())
    return json.loads(measurement("/s", table, row))


def test_a_rows_numbers_are_fields_and_its_texts_are_tags():
    noon = stamp(NOON)
    assert measured(
        f";timestamp;localtime;x;time;user;stream;code;none\n0;{noon}.04;{noon};-8,5;3;7;a;007;"
    ) == {
        "time": "2026-03-01T12:00:00.040000Z",
        "stream": "/s",
        "x": -8.5,
        "time_5": 3,
        "user": "7",
        "stream_7": "a",
        "code": "007",
    }
    with pytest.raises(Refused, match="thousands"):
        measured(f"timestamp;x\n{noon};1,234")


@given(st.sets(st.integers(0, 12)), st.integers(0, 12), st.integers(0, 5))
def test_progress_loses_just_the_serial_numbers_that_are_removed(serials, start, count):
    progress, removed = Progress(), range(start, start + count)
    for serial in serials:
        progress.add("a", serial)
    assert progress.remove("a", removed) == bool(serials & set(removed))
    assert {n for n in range(20) if progress.has("a", n)} == serials - set(removed)
