"""`cluster recover`, after NATS has lost writes that a member had acknowledged."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest
import trio

from factmesh import Client
from factmesh.cluster.commit_slot import CommitSlot
from factmesh.cluster.journal import Journal
from factmesh.cluster.membership import Membership
from factmesh.cluster.nats import bus_for
from factmesh.cluster.replica import Replica, note_trim
from factmesh.cluster.settings import ClusterSettings
from factmesh.config.home import Home
from factmesh.config.limits import Limits
from factmesh.errors import Conflict, NotFound, Unauthorized, Unavailable
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.keys import Keyring
from factmesh.node.cluster.merge import merge_logs
from factmesh.store import Database, Log, connect
from tests.cluster.servers import Nats, joined
from tests.cluster.steps import (
    BRISK,
    COUNT,
    all_up,
    assert_no_fault,
    assert_same_logs,
    members,
    ready,
    stored,
)
from tests.exchange.flow import rules, triple_rule
from tests.node.steps import EX, contract, done, fresh, message, refused, share, values
from tests.support import Site, files_in, wait_for

pytestmark = pytest.mark.usefixtures("nats_program")

SETTINGS = {"limits": BRISK["limits"] | {"quorum_seconds": 10}}
SECRET = "a secret that only one member has purged"
COPIES = f"SELECT ?s {{ GRAPH ?g {{ ?s <{EX}copy> ?v }} }}"


def rows(site, count, **options):
    messages = [message(fresh()) for _ in range(count)]
    return [one.cid for one in site.client.publish_many(messages, domain="d", **options)]


def diverges(site):
    def states():
        return {one.name: one.state for one in site.client.cluster().members}

    wait_for("the divergence", lambda: "diverged" in states().values())


@pytest.fixture(scope="module")
def scene(nats_program, tmp_path_factory):
    """A takes writes and dies, NATS loses them, B takes others, and A returns."""
    folder = tmp_path_factory.mktemp("lost")
    with (
        Nats(folder, 1) as nats,
        Site(folder / "partner", BRISK) as partner,
        members(folder, nats, (), settings=SETTINGS) as (a, b),
    ):
        ready(partner)
        made = SimpleNamespace(a=a, b=b, partner=partner, nats=nats, folder=folder)
        a.client.add_model("d", rules=rules(triple_rule("ex:copy")))
        made.tokens = [a.client.create_token(name, "read").secret for name in ("old", "kept")]
        made.early = rows(a, 10)
        made.purged = a.client.publish(message(fresh(), SECRET), domain="p")
        made.tokens.append(a.client.create_token("late", "read").secret)
        share(a, partner, "d")
        made.ended, made.inbound = share(a, partner, "e"), share(partner, a, "theirs")
        a.client.open_domain("open")
        assert_same_logs(a, b)
        b.stop()
        early = nats.copy_disks()
        all_up(a)

        made.messages = [message(fresh()) for _ in range(10)]
        made.keyed = a.client.publish_many(made.messages, domain="d", idempotency_key="k")
        a.client.retract(made.early[0])
        retried = message(fresh())
        a.client.publish(retried, domain="d", idempotency_key="r")
        a.client.publish(message(fresh()), domain="d", supersedes=made.early[2])
        made.brief = a.client.publish(message(fresh(), SECRET), domain="p")
        a.client.purge(made.purged, made.brief)
        made.file = a.client.add_object(b"attached", "file")
        a.client.publish({"has": "a file"}, domain="f", attach=[made.file])
        (made.root,) = a.client.ipfs_add(b"added", domain="f").roots
        a.client.end(made.ended)
        a.client.close_domain("open")
        a.client.revoke_token("old")
        a.client.revoke_token("late")
        a.client.set_age_limit("f", "30d")
        made.received = partner.client.publish({"from": "the partner"}, domain="theirs")
        wait_for("its delivery", lambda: contract(a, made.inbound).delivered == 1)
        wait_for("the partner", lambda: partner.client.query(COUNT) == [{"n": 20}])
        partner.stop()
        a.kill()

        nats.put_back(early)
        all_up(b.start())
        rows(b, 29)
        b.client.publish(retried, domain="d", idempotency_key="r")
        b.client.publish(message(fresh()), domain="d", supersedes=made.early[2])
        b.client.retract(made.early[1])
        ready(a.start())
        diverges(a)
        diverges(b)
        for site in (a, b):
            copy = sqlite3.connect(folder / f"{site.home.path.name}.sqlite")
            with closing(connect(site.home.log)) as db, closing(copy):
                db.backup(copy)
        yield made


def test_no_member_answers_once_one_has_diverged(scene):
    for site in (scene.a, scene.b):
        with pytest.raises(Unavailable, match="cluster recover"):
            site.client.query(COUNT)
        status = site.run("cluster", "status")
        assert (status.returncode, "diverged" in status.stdout) == (1, True)
        with site.http() as http:
            assert http.get("/healthz").status_code == 503


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_the_union_is_the_same_from_either_side_and_when_repeated(scene, tmp_path, names):
    own, other = (shutil.copy(scene.folder / f"{name}.sqlite", tmp_path) for name in names)
    identity = Keyring.load(scene.a.home).identity
    with closing(Database(tmp_path / own)) as merged, closing(connect(tmp_path / other)) as theirs:
        heads = []
        for _ in range(2):
            trio.run(merged.write, partial(merge_logs, identity, [theirs]))
            heads.append(Log(merged.reader).head())
        log, cids = Log(merged.reader), "SELECT cid FROM log"
        assert heads[0] == heads[1]
        assert set(theirs.execute(cids)) <= set(merged.reader.execute(cids))
        assert all(map(log.has_notice, scene.early[:2]))
        assert all(map(log.is_purged, [scene.purged, scene.brief]))
        assert ContractRepository(log.db).get(scene.ended).ending
        assert not PublicDomains(log.db).is_open(identity.site, "open")
        assert log.db.execute("SELECT name FROM tokens").fetchall() == [("kept",)]
        assert log.visibility.age_limits() == []


def test_one_command_takes_the_union_and_keeps_every_withdrawal(scene):
    a, b, partner = scene.a, scene.b, scene.partner
    a.stop()
    refused(b.run("cluster", "recover"), "member a does not answer", "cluster forget a")
    ready(a.start())
    said = done(b.run("cluster", "recover"))
    assert "logs of a, b" in said
    assert "The age limit of f differed" in said
    all_up(a, b)
    ready(partner.start())
    for site in (a, b):
        assert site.client.query(COUNT, within=["d"]) == [{"n": 48}]
        assert {site.client.standing(cid).state for cid in scene.early[:2]} == {"retracted"}
        for cid in (scene.purged, scene.brief):
            with pytest.raises(NotFound, match="purged"):
                site.client.get(cid)
        assert contract(site, scene.ended).state == "ended"
        assert site.client.get(scene.received)
        assert b"".join(site.client.ipfs_cat(scene.root)) == b"added"
        old, kept, late = (Client(url=site.home.api_url(), token=one) for one in scene.tokens)
        with old, kept, late:
            assert kept.ask("ASK {}")
            for revoked in (old, late):
                with pytest.raises(Unauthorized):
                    revoked.ask("ASK {}")
        assert site.run("cluster", "status").returncode == 0
        assert site.client.check().damage == []
    again = a.client.publish_many(scene.messages, domain="d", idempotency_key="k")
    assert [one.cid for one in again] == [one.cid for one in scene.keyed]
    rows(a, 1)
    wait_for("the partner", lambda: partner.client.query(COUNT, within=["d"]) == [{"n": 49}])
    for site in (a, partner):
        wait_for("the rules", lambda site=site: len(site.client.query(COPIES)) == 49)
    wait_for("the partner's answer", lambda: not b.client.recovery().awaited)

    def traces():
        files = (file for site in (a, b) for file in files_in(site.home.data))
        return [name for name, data in files if SECRET.encode() in data]

    wait_for("the purged bytes to go", lambda: not traces())
    with pytest.raises(Conflict, match="nothing to recover"):
        a.client.recover_cluster()
    assert_same_logs(a, b)
    assert_no_fault(a, b, partner)


def test_a_log_that_was_set_aside_for_a_copy_is_merged_too(tmp_path):
    """The stream has been trimmed past the place at which the member differs."""
    settings = {"limits": SETTINGS["limits"] | {"absence_seconds": 1}}
    with Nats(tmp_path, 1) as nats, members(tmp_path, nats, (), settings=settings) as (a, b):
        (cid,), cluster = rows(a, 1), a.client.cluster().cluster
        b.stop()
        a.stop()
        early = nats.copy_disks()
        all_up(a.start())
        a.client.retract(cid)
        a.client.rotate_key()
        a.kill()
        nats.put_back(early)
        all_up(b.start())
        tip = stored(a)["replica"][0][2]
        wait_for("a trim", lambda: rows(b, 1) and nats.stream(cluster)[0]["first_seq"] > tip + 1)
        ready(a.start())
        diverges(b)
        assert b.client.recover_cluster().members == ["a", "b"]
        all_up(a, b)
        assert [site.client.standing(cid).state for site in (a, b)] == ["retracted"] * 2
        assert len({Keyring.load(site.home).identity.history.data for site in (a, b)}) == 1
        assert not list(a.home.data.glob("*diverged*"))
        assert_no_fault(a, b)


def test_a_cluster_is_recovered_after_nats_has_lost_everything(tmp_path):
    with Nats(tmp_path, 1) as nats, members(tmp_path, nats, (), settings=SETTINGS) as (a, b):
        a.client.publish(message(subject := fresh()))
        nats.put_back(None)
        wait_for("it to notice", lambda: "cluster recover" in (b.client.cluster().reason or ""))
        assert b.client.recover_cluster().members == ["a", "b"]
        all_up(a, b)
        b.client.publish(message(subject, 2))
        assert values(a, subject) == [1, 2]
        assert_same_logs(a, b)
        assert_no_fault(a, b)


def test_a_halted_member_neither_trims_the_new_stream_nor_warns_of_it(nats, tmp_path, caplog):
    async def recover():
        membership = Membership.found(tuple(nats.urls), "a")
        bus = bus_for(Home(tmp_path), membership, ClusterSettings())
        journal = Journal(bus, Limits())
        slot, stream = CommitSlot(bus, journal), journal.stream
        with closing(Replica(tmp_path / "log", membership.cluster, slot, 10)) as replica:
            async with bus.connect(30), trio.open_nursery() as nursery:
                await stream.create(1)
                nursery.start_soon(journal.follow)
                for floor in range(1, 5):
                    await replica.write(partial(note_trim, floor))
                await replica.halt()
                caplog.clear()
                tip = await stream.begin_anew(1)
                await stream.trim(replica.tip.sequence)
                assert not await stream.has_dropped(tip)
                while not journal.outage:
                    await journal.changed.next_event.wait()
                nursery.cancel_scope.cancel()

    trio.run(recover)
    assert "delayed" not in caplog.text


def test_a_member_that_waits_for_a_copy_says_so(nats, tmp_path):
    with members(tmp_path, nats) as (a,):
        invitation = a.run("cluster", "invite").stdout.encode()
        a.stop()
        b = joined(tmp_path / "b", invitation, "b", kind=Site).start()
        try:
            wait_for("the reason", lambda: "No other member" in (b.home.delay() or ""))
            for command in (["cluster", "status"], ["cluster", "recover"], ["run"], ["doctor"]):
                ran = b.run(*command)
                said = " ".join((ran.stdout + ran.stderr).split())
                assert ran.returncode
                assert "Waiting for a copy of the log" in said
                assert "api.listen" not in said
            all_up(a.start(), b)
            assert b.home.delay() is None
        finally:
            b.kill()
