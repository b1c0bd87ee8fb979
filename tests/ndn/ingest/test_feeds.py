"""Streams that a domain feeds."""

import sqlite3
from contextlib import closing

import pytest

from factmesh.assertion import verify
from factmesh.errors import Refused
from tests.ndn.study import Study, rows, settings
from tests.node.maintenance.steps import sql
from tests.node.steps import share
from tests.support import wait_for


def test_a_domain_feeds_a_stream_under_the_release_check(new_site):
    partner, site = new_site(), new_site()
    closed, free = (partner.client.publish({"n": n}, domain=n) for n in ("closed", "free"))
    for domain in ("closed", "free"):
        site.client.accept(
            partner.client.offer(site.id, domain, allow_forwarding=domain == "free").ticket
        )
    wait_for("delivery", lambda: site.client.status().assertions == 2)
    site.client.retract(site.client.publish({"n": "withdrawn"}, domain="own"))
    site.client.publish({"n": "passing"}, domain="own", transient=True)
    site.client.publish({"n": "elsewhere"}, domain="other")
    first = site.client.publish({"n": 1}, domain="own")
    streams = [{"name": name, "domain": name, "source": partner.id} for name in ("closed", "free")]
    site.configure(settings(streams=[*streams, {"name": "own", "domain": "own"}]))
    site.restart()
    study = Study(site)

    grant = study.grant("/ann", ["/factmesh"])
    with study.reader(grant) as reader:
        live = (verify(one.row.encode()).cid for one in reader.rows())
        assert {next(live), next(live)} == {first, free}
        site.restart()
        notice = site.client.retract(first)
        assert next(live) == notice

    def cids():
        return {verify(row.encode()).cid for row in study.read(grant)}

    wait_for("the retracted row to go", lambda: cids() == {free, notice})
    found = {one.name.removeprefix("/factmesh/"): one for one in study.status.streams}
    assert f"{closed} is withheld" in found["closed"].error
    assert (found["own"].rows, found["own"].refused) == (2, 2)
    with pytest.raises(Refused, match="A domain feeds"):
        study.ingest("own", rows(1))

    site.client.accept(partner.client.offer(site.id, "closed", allow_forwarding=True).ticket)
    wait_for("the row that may now be forwarded", lambda: cids() == {free, notice, closed})


def test_a_regrant_is_followed_once_though_it_came_while_the_stream_was_off(new_site):
    partner, site = new_site(), new_site()
    cid = partner.client.publish({"n": 1}, domain="lab")
    share(partner, site, "lab")
    own = site.client.publish({"n": 2}, domain="own")  # With no row, a start clears the cursors.
    streams = [{"name": "lab", "domain": "lab", "source": partner.id}]
    streams.append({"name": "own", "domain": "own"})

    def restart(*, enabled):
        site.configure(settings(streams=streams, enabled=enabled))
        site.restart()

    def stored(value):
        with closing(sqlite3.connect(site.home.data / "ndn" / "ndn.sqlite")) as db:
            return db.execute(f"SELECT {value} FROM streams").fetchone()[0]

    restart(enabled=True)
    wait_for("the withheld row", lambda: stored("sum(refused) AND sum(rows)"))
    restart(enabled=False)
    share(partner, site, "lab", allow_forwarding=True)
    [(serial,)] = wait_for("the regrant", lambda: sql(site, "SELECT serial FROM regrants"))
    restart(enabled=True)
    study = Study(site)
    wait_for("the row", lambda: stored("sum(rows)") == 2)
    grant = study.grant("/ann", ["/factmesh"])
    assert sorted(verify(row.encode()).cid for row in study.read(grant)) == sorted([cid, own])
    wait_for("the next start to skip it", lambda: stored("min(regrant)") == serial)


def test_a_purge_or_an_age_limit_takes_rows_out_of_the_repo(new_study):
    study = new_study(streams=[{"name": name, "domain": name} for name in ("own", "old")])
    client, folder = study.client, study.site.home.data / "ndn"
    large, small, kept = (client.publish({"n": n}, domain="own") for n in ("x" * 20_000, 1, 2))
    client.publish({"n": 3}, domain="old")
    grant = study.grant("/ann", ["/factmesh"])

    def standing():
        found = (verify(row.encode()) for row in study.read(grant))
        return [one.cid for one in found if not one.header.is_notice]

    wait_for("the rows", lambda: len(standing()) == 4)
    with closing(sqlite3.connect(folder / "ndn.sqlite")) as db:
        query = "SELECT wire FROM repo WHERE instr(name, CAST('DATA' AS BLOB))"
        pieces = [wire[300:332] for (wire,) in db.execute(query)]

    def stored():
        files = b"".join(path.read_bytes() for path in folder.iterdir())
        return sum(piece in files for piece in pieces)

    assert stored() == len(pieces) > 4
    client.purge(large, small)
    assert stored() == 2
    client.set_age_limit("old", "1s")
    wait_for("the purges", lambda: standing() == [kept] and stored() == 1)
