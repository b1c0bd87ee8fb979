"""NATS without a quorum, restarted, trimmed and emptied."""

import random
import shutil
import signal
from contextlib import suppress

import pytest
import trio
from msgspec import msgpack

from factmesh.cluster.commit_order import Chunk, CommitId
from factmesh.cluster.membership import Membership
from factmesh.cluster.nats import bus_for
from factmesh.cluster.settings import ClusterSettings
from factmesh.errors import Conflict, NoDaemon, Unavailable
from tests.cluster.servers import Nats, joined
from tests.cluster.steps import (
    BRISK,
    COUNT,
    all_up,
    assert_no_fault,
    assert_same_logs,
    members,
    stored,
)
from tests.node.maintenance.steps import sql
from tests.node.steps import done, fresh, message, refused, values
from tests.support import Site, wait_for

pytestmark = pytest.mark.usefixtures("nats_program")


def limits(**changes):
    return {"limits": BRISK["limits"] | changes}


def publish(site, **options):
    """Until it is acknowledged."""
    subject = fresh()

    def sent():
        try:
            return site.client.publish(message(subject), idempotency_key=subject, **options)
        except (Unavailable, Conflict):
            return None

    wait_for("a write", sent)
    return subject


def trimmed(site):
    return stored(site)["trimmed"][0][-1]


def test_without_a_quorum_reads_and_writes_are_refused_and_say_why(tmp_path):
    with (
        Nats(tmp_path) as nats,
        members(tmp_path, nats, (), settings=limits(quorum_seconds=3)) as (a, b),
    ):
        subject = [publish(a) for _ in range(3)][-1]
        assert values(b, subject) == [1]
        # NATS 2.9 drops more than was trimmed when it restarts.
        wait_for("a trim", lambda: trimmed(b) >= stored(b)["replica"][0][2] - 1)
        for number in range(3):
            nats.kill(number)
        nats.start(0)
        with pytest.raises(Unavailable, match=r"quorum|NATS"):
            a.client.publish(message(fresh()))
        wait_for("it to notice", lambda: not b.client.cluster().writable)
        refused(b.run("publish", "-", stdin='{"a": 1}'), "takes no writes", "stored nothing")
        with pytest.raises(Unavailable, match="takes no writes"):
            b.client.set_age_limit("d", None)  # It has none, for all that b knows.
        assert "writes are refused" in b.run("cluster", "status").stderr
        examined = b.run("doctor")
        assert (examined.returncode, "writes are refused" in examined.stdout) == (1, True)
        assert b.stop() == 0
        b.start().ready()
        for site in (a, b):
            with pytest.raises(Unavailable, match="cannot show that it is current"):
                values(site, subject)

        nats.start(1)
        all_up(a, b)
        assert values(a, publish(b)) == [1]
        assert_same_logs(a, b)
        assert_no_fault(a, b)
        assert "Restarting" not in a.output.read_text() + b.output.read_text()


def test_the_first_write_after_an_election_is_read_at_once_on_the_others(tmp_path):
    with Nats(tmp_path) as nats, members(tmp_path, nats, (), ()) as sites:
        cluster = sites[0].client.cluster().cluster
        for writer in sites[:2]:
            _, leader = nats.stream(cluster)
            nats.kill(leader)
            cid = writer.client.publish(message(fresh()))
            assert [site.client.standing(cid).state for site in sites] == ["current"] * 3
            nats.start(leader)
            nats.ready()


def test_a_member_that_was_left_behind_copies_the_log(nats, tmp_path):
    with members(tmp_path, nats, (), settings=limits(absence_seconds=1)) as (a, b):
        cluster = a.client.cluster().cluster
        values(b, publish(b))
        copies = b.output.read_text().count("Copying the log")
        b.process.send_signal(signal.SIGSTOP)
        # It is too large to be announced, and so to wait in b's socket.
        a.client.add_object(random.Random(0).randbytes(1 << 20))
        subjects = [publish(a) for _ in range(3)]
        missed = stored(a)["replica"][0][2]
        wait_for("a trim", lambda: nats.stream(cluster)[0]["first_seq"] >= missed)
        b.process.send_signal(signal.SIGCONT)
        with suppress(Unavailable, NoDaemon):
            assert values(b, subjects[-1]) == [1]
        wait_for("a copy", lambda: b.output.read_text().count("Copying the log") > copies)
        b.ready()
        assert [values(b, one) for one in subjects] == [[1]] * 3
        assert not list(b.home.data.glob("*.diverged*"))
        assert_same_logs(a, b)


def test_a_cluster_goes_on_from_a_members_log_after_nats_has_lost_data(tmp_path):
    settings = limits(quorum_seconds=1)
    with Nats(tmp_path, 1) as nats, members(tmp_path, nats, settings=settings) as (a,):
        store, early = tmp_path / "nats-0", tmp_path / "early"
        publish(a)
        nats.kill(0)
        shutil.copytree(store, early)
        nats.start(0)
        for _ in range(3):
            publish(a)
        for words in ("differs from this member's log", "has lost the cluster's stream"):
            nats.kill(0)
            shutil.rmtree(store)
            if early.exists():
                early.rename(store)
            nats.start(0)
            wait_for(words, lambda: words in (a.client.cluster().reason or ""))  # noqa: B023
            with pytest.raises(Unavailable, match="stored nothing"):
                a.client.publish(message(fresh()))
            with pytest.raises(Unavailable, match=words):
                a.client.query(COUNT)
        done(a.run("cluster", "leave"))
        sql(a, "UPDATE trimmed SET sequence = 1000000")  # As after a long life.
        invitation = done(a.run("cluster", "create", "--nats", nats.urls[0]))
        with joined(tmp_path / "b", invitation.encode(), "b", kind=Site) as b:
            all_up(a, b)
            publish(b)
            assert a.client.query(COUNT) == [{"n": 5}]
            cluster = a.client.cluster().cluster
            for _ in range(2):
                publish(a)
            wait_for("a trim", lambda: nats.stream(cluster)[0]["first_seq"] > 1)


def test_a_member_that_has_dropped_a_domain_does_not_answer_for_it(nats, tmp_path):
    """With so long a lease, b goes by a heartbeat that is out of date."""
    with members(tmp_path, nats, ["other"]) as (a, b):
        publish(a, domain="d")
        b.configure(limits(lease_seconds=3600))
        b.restart()
        wait_for("a's heartbeat", lambda: b.client.cluster().members[0].state == "up")
        assert b.client.query(COUNT) == [{"n": 1}]
        a.configure({"cluster": {"domains": ["third"]}})
        a.restart()
        with pytest.raises(Unavailable, match="holds all of d"):
            b.client.query(COUNT)


def test_a_message_that_a_member_cannot_take_stops_it_once(nats, tmp_path):
    """As from a member whose log has what NATS has lost."""
    with members(tmp_path, nats, settings=limits(quorum_seconds=2)) as (a,):
        membership = Membership.load(a.home)
        piece = Chunk(b"id", CommitId(1000, b"lost"), "b", 0, 1, b"-")

        async def append():
            bus = bus_for(a.home, membership, ClusterSettings())
            async with bus.connect(60):
                await bus.send(f"{bus.prefix}.log", membership.seal("log", msgpack.encode(piece)))

        trio.run(append)
        wait_for("it to notice", lambda: a.client.cluster().reason)
        with pytest.raises(Unavailable, match=r"stored nothing.*differs"):
            a.client.publish(message(fresh()))
        assert a.output.read_text().count("differs from") == 1


def test_a_member_leaves_without_nats_only_by_force(tmp_path):
    settings = limits(quorum_seconds=1)
    with Nats(tmp_path, 1) as nats, members(tmp_path, nats, settings=settings) as (a,):
        nats.kill(0)
        wait_for("the outage", lambda: a.client.cluster().reason)
        refused(a.run("cluster", "leave"), "newer writes")
        a.stop()
        refused(a.run("cluster", "leave"), "newer writes")
        done(a.run("cluster", "leave", "--force"))
