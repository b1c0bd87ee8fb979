"""Runs and checkpoints between sites in memory."""

import msgspec
import pytest
from msgspec.structs import replace

from factmesh.config.limits import Limits
from factmesh.errors import NotFound, Refused
from factmesh.exchange.core import notices
from factmesh.federation.checkpoints import publisher, read_receipt, subscriber, tree
from factmesh.federation.checkpoints.audit import audit
from factmesh.federation.checkpoints.receipts import can_confirm, find_receipt
from factmesh.federation.checkpoints.runs import Run, Runs
from factmesh.federation.contracts.criteria import Criteria
from factmesh.federation.contracts.release_check import ReleaseCheck, Verdict
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.sync import sender, wire
from factmesh.formats import times
from tests.interop.stranger_evidence import includes, tree_hash, verify_receipt
from tests.simulator.scenes import about, accept, contract, end, public_offer, sites
from tests.simulator.sites import Site, connect, flow


@pytest.fixture(autouse=True)
def wait(monkeypatch):
    """Lets seconds pass, runs the links in each, and returns how many checkpoints were made."""
    clock = [times.now()]
    monkeypatch.setattr(times, "now", lambda: clock[0])

    def wait(*linked, seconds=4, step=1):
        frames = flow(*linked)
        for _ in range(seconds // step):
            clock[0] += step * times.SECOND
            frames += flow(*linked)
        return sum(isinstance(frame, wire.CheckpointOffered) for frame in frames)

    return wait


def record(site, name):
    return ContractRepository(site.db).get(name)


def receipt(site, name, **wanted):
    found = find_receipt(site.db, site.identity.history, record(site, name), **wanted)
    assert verify_receipt(data := msgspec.json.encode(found))["id"] == read_receipt(data).id
    return found


def publish(site, count, kind="urn:t:sample"):
    return [site.publish("water", about(kind)).cid for _ in range(count)]


def rows(site):
    tables = ("runs", "run_chunks", "checkpoints")
    return [site.db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables]


def test_roots_and_proofs_are_those_of_the_rfc_across_chunks_and_runs(monkeypatch):
    monkeypatch.setattr(tree, "CHUNK", 4)
    (a,), cids = sites("A"), []
    run = Runs(a.db).add(Run("c", b"", 0, True))
    for step in (1, 2, 1, 9, 0, 5, 17, 3):
        if step in (5, 3):  # Continue in a new run, which leaves out the parent's last leaf.
            del cids[-1]
            run = Runs(a.db).add(run._replace(parent=run.number, base=len(cids), size=len(cids)))
            tree.RunTree(a.db, run).inherit()
        new = [f"c{run.number}-{len(cids) + n}" for n in range(step)]
        tree.RunTree(a.db, run).add_cids(new, 1, 1)
        cids += new
        Runs(a.db).advance(run := run._replace(size=len(cids)))
    stored, leaves = tree.RunTree(a.db, run), [cid.encode() for cid in cids]
    for size in range(len(cids) + 1):
        assert stored.root(size) == (root := tree_hash(leaves[:size]))
        for index in range(size):
            assert stored.index_of(cids[index], 1, size) == index
            assert includes(root, size, leaves[index], index, stored.path(index, size))
        assert not any(stored.index_of(cid, 1, size) is not None for cid in cids[size:])


def test_a_receipt_for_a_time_proves_only_what_had_been_delivered(wait):
    a, b = sites("AB")
    name, (early, *_) = contract(a, b), publish(a, 130)
    wait(a, b)
    march = times.now()
    wait(a, b)
    (late,) = publish(a, 1)
    wait(a, b)
    for site in (a, b):
        assert (receipt(site, name, by=march).sent, receipt(site, name).sent) == (130, 131)
        assert receipt(site, name, by=march, cid=early).proof.index == 0
        assert receipt(site, name, cid=late).proof.index == 130
        with pytest.raises(NotFound, match="No checkpoint that was signed by"):
            receipt(site, name, by=march, cid=late)
        with pytest.raises(NotFound, match="The first checkpoint"):
            receipt(site, name, by=march - 3600 * times.SECOND)


def test_checkpoints_follow_changes_and_a_rare_heartbeat(wait):
    a, b = Site("A", Limits(checkpoint_seconds=30, checkpoint_heartbeat_seconds=600)), Site("B")
    name = contract(a, b)
    assert wait(a, b) == 1
    connect(b, a)
    assert wait(a, b, seconds=500, step=100) == 0
    assert wait(a, b, seconds=200, step=100) == 1
    busy = [publish(a, 1) and wait(a, b, seconds=1) for _ in range(70)]
    assert sum(busy) == 2
    sparse = [publish(a, 1) and wait(a, b, seconds=3) for _ in range(50)]
    assert 20 <= sum(sparse) <= 25
    end(a, name)
    wait(a, b, seconds=60, step=10)
    assert receipt(b, name).sent == 120
    assert wait(a, b, seconds=2000, step=500) == 0


def test_what_an_idle_feed_lets_go_by_is_counted_until_the_end(wait):
    a, b = sites("AB")
    name = contract(a, b, criteria=Criteria(types=("urn:t:sample",)))
    for kind in ("other", "sample", "other"):
        wait(a, b)
        publish(a, 2, f"urn:t:{kind}")
    end(a, name)
    publish(a, 3, "urn:t:other")
    wait(a, b)
    for site in (a, b):
        found = receipt(site, name)
        assert (found.sent, found.withheld, found.pending) == (2, 4, 0)
        assert record(site, name).withheld == 4


def test_batches_whose_acknowledgements_were_lost_stay_in_the_run(wait, monkeypatch):
    monkeypatch.setattr(sender, "_STEP_ENTRIES", 1)
    a, b = sites("AB")
    name = contract(a, b)
    wait(a, b)
    first, cids = receipt(a, name), publish(a, 6)
    a.shared.index.advance()
    while a.ends[0].send():
        b.ends[0].take()
    assert b.held() == cids[: wire.WINDOW]
    end(a, name)  # So that nothing can be sent again.
    connect(b, a)
    wait(a, b)
    last = receipt(a, name, cid=cids[3])
    assert (last.sent, last.withheld, last.began, last.previous) == (4, 2, first.began, None)


@pytest.mark.parametrize("restored", [0, 1])
def test_a_restore_starts_a_linked_run_that_covers_all(wait, restored):
    a, b = pair = sites("AB")
    name, cids, site = contract(a, b), publish(a, 2), pair[restored]
    wait(a, b)
    backup = site.backup(), (times.now(), site.identity.key.did)
    cids += publish(a, 2)
    wait(a, b)
    before = receipt(a, name)
    site.restore(*backup)
    connect(b, a)
    wait(a, b)
    for party in pair:
        after = receipt(party, name, cid=cids[-1])
        assert (after.previous, after.sent, after.whole) == (before.id, 4, True)
        assert audit(party.db, record(party, name), 10).ok


def test_a_restored_publisher_proves_what_it_sent_and_withdrew_before_its_backup(wait):
    a, b = sites("AB")
    name, (old,) = contract(a, b), publish(a, 1)
    wait(a, b)
    a.do(notices.retract, old)
    wait(a, b)
    backup, before = (a.backup(), (times.now(), a.identity.key.did)), receipt(a, name, cid=old)
    publish(a, 2)
    wait(a, b)
    a.restore(*backup)
    connect(b, a)
    wait(a, b)
    assert receipt(a, name, cid=old) == before


def test_the_first_run_after_an_upgrade_covers_only_what_follows(wait):
    a, b = sites("AB")
    features, a.features, b.features = a.features, (), ()
    name, (old,) = contract(a, b), publish(a, 1)
    assert wait(a, b) == 0
    for site in (a, b):
        assert can_confirm(site.db, record(site, name)) is False
        with pytest.raises(NotFound, match="unable to confirm"):
            receipt(site, name)
    a.features = b.features = features
    connect(b, a)
    upgraded, (new,) = times.write(times.now()), publish(a, 1)
    wait(a, b)
    for site in (a, b):
        found = receipt(site, name, cid=new)
        assert (found.whole, found.began, found.sent) == (False, upgraded, 1)
        with pytest.raises(NotFound):
            receipt(site, name, cid=old)
        result = audit(site.db, record(site, name), 10)
        assert (result.ok, result.held, result.uncovered) == (True, 1, 1)


def test_a_checkpoint_that_leaves_one_out_is_disputed_and_delivery_goes_on(wait, monkeypatch):
    a, b = sites("AB")
    name, sign = contract(a, b), publisher.sign_checkpoint
    wait(a, b)

    def without_the_last(db, identity, record, run, now):
        return sign(db, identity, record, run._replace(size=run.size - 1), now)

    monkeypatch.setattr(publisher, "sign_checkpoint", without_the_last)
    cids = publish(a, 2)
    wait(a, b)
    assert b.held() == cids
    for site in (a, b):
        result = audit(site.db, record(site, name), 10)
        assert (result.ok, result.sent, result.later) == (False, 0, 2)
        assert "counts 1 sent" in result.problems[0]
        assert [one.cid for one in result.differences] == cids


def test_the_publishers_audit_names_what_fits_and_was_left_out(wait, monkeypatch):
    a, b = sites("AB")
    name, (_, left_out), judge = contract(a, b), publish(a, 2), ReleaseCheck.judge

    def skipping(self, record, entry):
        return Verdict("No.") if entry.assertion.cid == left_out else judge(self, record, entry)

    with monkeypatch.context() as patched:
        patched.setattr(ReleaseCheck, "judge", skipping)
        wait(a, b)
    assert receipt(b, name).withheld == 1
    (difference,) = audit(a.db, record(a, name), 10).differences
    assert (difference.kind, difference.cid) == ("extra", left_out)


def test_a_countersignature_that_is_dated_ahead_or_unasked_for_is_not_taken(wait, monkeypatch):
    a, b = sites("AB")
    name, countersign = contract(a, b), subscriber.countersign

    def next_year(db, identity, statement, now):
        return countersign(db, identity, statement, now + 365 * 86_400 * times.SECOND)

    monkeypatch.setattr(subscriber, "countersign", next_year)
    wait(a, b)
    with pytest.raises(NotFound, match="Check the clocks"):
        receipt(a, name)
    with pytest.raises(Refused, match="not sent"):
        a.ends[0].protocol.receive(wire.CheckpointReply(name, reason="No."), times.now())


def test_a_forged_slip_or_root_gets_no_whole_run(wait):
    for forge in (
        lambda frame: replace(frame, run=replace(frame.run, slips=(b"forged" * 20,))),
        lambda frame: replace(frame, run=replace(frame.run, root=bytes(32))),
    ):
        a, b = sites("AB")
        name, _ = contract(a, b), publish(a, 1)
        wait(a, b)
        replies = connect(b, a).protocol._replies
        replies[0] = forge(replies[0])
        wait(a, b)
        assert (receipt(a, name).whole, receipt(a, name).sent) == (False, 0)


def test_a_receipt_says_that_its_key_was_declared_stolen(wait):
    a, b = sites("AB")
    name, key = contract(a, b), a.identity.key.did
    wait(a, b)
    before = times.now()
    a.rotate(stolen=True)
    connect(b, a)
    wait(a, b)
    for site in (a, b):
        assert receipt(site, name, by=before).stolen_keys == (key,)
        assert receipt(site, name).stolen_keys == ()


def test_public_subscribers_leave_a_bounded_number_of_rows(wait, monkeypatch):
    monkeypatch.setattr(tree, "CHUNK", 2)
    a = Site("A", Limits(public_contracts=2))
    for b in sites("BCDE"):
        name = accept(public_offer(a, b), a, b)
        for _ in range(3):
            cids = publish(a, 5)
            wait(a, b)
            assert receipt(b, name, cid=cids[0]).id == receipt(a, name).id
            ContractRepository(b.db).rewind(a.id)
            connect(b, a)
        a.hang_up()
    runs, chunks, checkpoints = rows(a)
    assert (runs, checkpoints) == (2, 2)
    assert chunks <= 2 * (len(a.held()).bit_length() + 1)
