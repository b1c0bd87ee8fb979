"""Purges that a restore has lost, and what a restore does to a purge's status."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from factmesh.errors import Conflict, Refused
from factmesh.exchange.core import notices
from factmesh.exchange.retention import purge
from factmesh.federation.checkpoints.audit import audit
from factmesh.federation.contracts import commands
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.erasure.requests import ErasureRequests
from factmesh.federation.erasure.status import purge_status
from factmesh.federation.erasure.steps import ErasureSteps
from factmesh.federation.sync import recovery, repair_client, repair_server, wire
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.store import Log
from tests.federation.erasure.scenes import agree, restore, settle, states
from tests.simulator.erasure import ErasingSite
from tests.simulator.scenes import about, terms
from tests.simulator.sites import connect, flow


def has_request(site, cid):
    return bool(ErasureRequests(site.db).of(cid))


def purge_and_wait(wait, cid, source, *others):
    source.do(purge.purge, [cid])
    settle(source, *others)
    wait()
    settle(source, *others)
    return purge_status(source.db, source.id, cid)


def returned(frames):
    return [data for frame in frames for data in getattr(frame, "notices", ())]


@pytest.mark.parametrize("forwarders", [1, 2])
def test_a_purge_comes_back_through_forwarders_that_were_restored_too(wait, forwarders):
    row = a, *_ = [ErasingSite(name) for name in "abcd"[: forwarders + 2]]
    for publisher, subscriber in pairwise(row):
        agree(publisher, subscriber, a)
    cid = a.publish("water", about()).cid
    settle(*row)
    backups = [site.backup() for site in row[:-1]]
    a.do(purge.purge, [cid])
    settle(*row)
    for site, backup in zip(row, backups, strict=False):
        restore(site, backup)
    for publisher, subscriber in pairwise(row):  # Each has answered before it has the notice.
        assert a.content() == {cid}
        connect(publisher, subscriber)
        settle(*row)
    wait()
    settle(*row)
    assert states(a, cid) == ["erased"] * len(row)
    assert not any(site.content() for site in row)


def test_a_purge_comes_back_from_a_partner_that_gets_it_after_it_has_answered(chain):
    a, b, c, cid = chain
    agree(a, c)
    settle(a, b, c)
    backup = a.backup()
    c.hang_up()
    a.do(purge.purge, [cid])
    settle(a, b)
    restore(a, backup, c)
    settle(a, c)
    assert a.content() == {cid}
    connect(b, c)
    settle(a, b, c)
    assert (a.content(), has_request(a, cid)) == (set(), True)


def test_a_second_restore_takes_back_what_the_first_still_awaited(chain):
    a, b, c, cid = chain
    backup, state = a.backup(), (times.now(), a.identity.key.did)
    a.do(purge.purge, [cid])
    later = a.publish("water", about()).cid
    settle(a, b, c)
    a.rotate()
    a.restore(backup, state)
    a.restore(a.backup(), (times.now() + 2 * recovery.CLOCK_MARGIN, a.identity.key.did))
    connect(a, b)
    settle(a, b, c)
    assert (a.content(), has_request(a, cid)) == ({later}, True)


def test_a_finished_recovery_leaves_no_retired_key_to_the_next(chain):
    a, b, c, _ = chain
    restore(a, a.backup(), b)
    settle(a, b, c)
    a.rotate()
    restore(a, a.backup())
    assert recovery.RecoveryState(a.db).restore().key == a.identity.key.did != a.id


def test_a_restored_site_is_not_sent_the_purges_that_it_has(chain):
    a, b, c, cid = chain
    a.do(purge.purge, [cid])
    settle(a, b, c)
    restore(b, b.backup(), a, c)
    assert not returned(flow(a, b, c))


def test_a_restored_publisher_is_not_sent_a_notice_that_came_from_another(wait):
    a, b, c = map(ErasingSite, "abc")
    agree(a, c, forwarding=False)
    agree(b, c, a)
    a.do(purge.purge, [cid := a.publish("water", about()).cid])
    settle(a, b, c)
    restore(b, b.backup(), c)
    assert has_request(c, cid)
    assert not returned(flow(b, c))


def test_a_purge_that_is_younger_than_the_restore_is_not_sent_back(chain, wait):
    a, b, c, cid = chain
    restore(a, a.backup(), b)
    settle(a, b, c)
    for _ in range(100):
        wait()
    a.do(purge.purge, [cid])
    frames = flow(a, b)
    b.work()
    assert has_request(b, cid)
    assert not returned(frames + flow(a, b))


def test_a_returned_notice_is_no_extra_in_an_audit(chain, wait):
    a, b, c, cid = chain
    for _ in range(100):  # The audit needs a checkpoint.
        wait()
        settle(a, b, c)
    backup = b.backup()
    a.do(purge.purge, [cid])
    settle(a, b, c)
    restore(b, backup, c)
    settle(b, c)
    (record,) = ContractRepository(b.db).with_partner(a.id)
    assert has_request(b, cid)
    assert not audit(b.db, record, 10).differences


def test_a_restored_site_takes_only_notices_that_it_can_have_lost(chain, wait):
    a, b, c, cid = chain
    retired, stranger = a.identity, ErasingSite("x")
    a.rotate()
    restore(b, b.backup(), a, c)
    then = times.now()
    for _ in range(100):
        wait()
    young = a.publish("water", about())
    settle(a, b, c)
    old = Log(b.db).get(cid).assertion

    def is_taken(identity, target, issued, *, purged=True):
        notice = notices.notice_for(identity, target, issued, purged=purged)
        (end,) = c.ends
        b.write(end.other.protocol.receive(wire.Reports((), (notice.data,)), times.now()))
        return bool(Log(b.db).position_of(notice.cid))

    assert not is_taken(retired, old, then)
    assert not is_taken(stranger.identity, old, then)
    assert not is_taken(a.identity, old, then, purged=False)
    assert not is_taken(a.identity, old, times.now())
    assert not is_taken(a.identity, young, then)
    assert is_taken(a.identity, old, then)


def test_a_site_that_was_never_restored_refuses_returned_notices(chain):
    a, b, c, cid = chain
    a.do(purge.purge, [a.publish("water", about()).cid])
    settle(a, b, c)
    notice = notices.notice_for(a.identity, Log(a.db).get(cid).assertion, times.now(), purged=True)
    with pytest.raises(Refused, match="not asked for"):
        a.ends[0].protocol.receive(wire.Reports((), (notice.data,)), times.now())


def test_more_lost_purges_than_fit_a_frame_all_come_back(chain):
    a, b, c, _ = chain
    backup = b.backup()
    a.do(purge.purge, cids := [a.publish("water", about()).cid for _ in range(60)])
    settle(a, b, c)
    restore(b, backup, c)
    frames = flow(b, c)
    assert sum(bool(returned([frame])) for frame in frames) > 1
    assert all(Log(b.db).position_of(file_cid(data)) for data in returned(frames))
    assert len(returned(frames)) == len(cids)


@pytest.mark.parametrize("other_route", [None, "without forwarding", "with forwarding"])
def test_a_purge_completes_if_the_restored_holder_could_pass_nothing_on(wait, other_route):
    a, b, c = map(ErasingSite, "abc")
    agree(a, b)
    agree(a, c, forwarding=False)
    if other_route:
        agree(b, c, a, forwarding=other_route == "with forwarding")
    cid = a.publish("water", about()).cid
    settle(a, b, c)
    c.publish("water", about(), derived_from=(cid,))
    restore(c, c.backup(), a, *[b] * bool(other_route))
    status = purge_and_wait(wait, cid, a, b, c)
    assert (states(a, cid), c.content()) == (["erased"] * 3, set())
    assert status.complete == (other_route != "with forwarding")


def test_a_restored_source_cannot_know_of_a_subscriber_that_is_younger_than_its_backup(chain, wait):
    a, b, c, cid = chain
    backup = a.backup()
    agree(a, forgotten := ErasingSite("d"))
    settle(a, forgotten)
    restore(a, backup, b)
    status = purge_and_wait(wait, cid, a, b, c)
    assert not recovery.RecoveryState(a.db).awaited()
    assert (states(a, cid), forgotten.content(), status.complete) == (["erased"] * 3, {cid}, False)


@pytest.mark.parametrize("restored", [0, 1], ids=["source", "forwarder"])
@pytest.mark.parametrize("is_purged_first", [False, True])
def test_a_purge_of_older_data_completes_once_the_restore_is_confirmed(
    chain, wait, restored, is_purged_first
):
    *row, cid = chain
    site = row[restored]
    backup = site.backup()
    site.publish("water", about(), derived_from=(cid,))
    settle(*row)
    restore(site, backup)
    with pytest.raises(Conflict, match=f"{row[restored + 1].id} has yet to answer"):
        site.confirm_restore()
    for pair in pairwise(row):
        connect(*pair)
    settle(*row)
    if is_purged_first:
        assert not purge_and_wait(wait, cid, *row).complete
    site.confirm_restore()
    assert purge_and_wait(wait, cid, *row).complete
    assert not any(one.content() for one in row)


def test_a_confirmed_restore_shows_who_holds_what_was_derived_since_the_backup(chain, wait):
    a, b, c, cid = chain
    backup = b.backup()
    derived = b.publish("water", about(), derived_from=(cid,)).cid
    settle(a, b, c)
    restore(b, backup, a, c)
    settle(a, b, c)
    b.confirm_restore()
    a.do(purge.purge, [cid])
    settle(a, b, c)
    c.step(ErasureSteps.hold, [derived], "A court order")
    assert not purge_and_wait(wait, cid, a, b, c).complete
    assert states(a, cid) == ["erased", "erased", "held"]


@pytest.mark.parametrize("cause", ["purged", "restored", "stolen key", "released"])
def test_a_restore_is_not_confirmed_if_a_derived_assertion_may_be_lost(chain, monkeypatch, cause):
    a, b, c, cid = chain
    backup, earlier = b.backup(), c.backup()
    derived = b.publish("water", about(), derived_from=(cid,)).cid
    settle(a, b, c)
    state, answer = (times.now(), b.identity.key.did), repair_server.answer
    if cause == "purged":
        c.do(purge.purge, [derived])
    elif cause == "restored":
        restore(c, earlier)
    elif cause == "stolen key":
        b.rotate(stolen=True)
    else:
        monkeypatch.setattr(repair_server, "answer", lambda *a: replace(answer(*a), omitted=None))
    monkeypatch.setattr(repair_server, "_STEP_POSITIONS", 1)  # The gap is not on the last page.
    c.publish("water", about())
    b.restore(backup, state)
    connect(b, c)
    settle(b, c)
    with pytest.raises(Conflict, match=f"{c.id} may have had a derived assertion"):
        b.confirm_restore()


def test_a_restore_is_confirmed_only_when_the_inputs_are_back(chain):
    a, b, c, _ = chain
    backup = b.backup()
    later = a.publish("water", about()).cid
    settle(a, b, c)
    derived = b.publish("water", about(), derived_from=(later,)).cid
    settle(a, b, c)
    restore(b, backup, c)
    settle(b, c)
    with pytest.raises(Conflict, match=f"lacks some of what {derived}"):
        b.confirm_restore()
    connect(a, b)
    settle(a, b, c)
    b.confirm_restore()
    assert recovery.RecoveryState(b.db).restore().confirmed


def test_a_restore_is_not_confirmed_if_a_crawled_copy_has_come_back(chain):
    a, b, c, _ = chain
    backup = a.backup()
    found = a.publish("water", about(), kind="found").cid
    settle(a, b, c)
    restore(a, backup, b)
    settle(a, b, c)
    with pytest.raises(Conflict, match=f"lacks some of what {found}"):
        a.confirm_restore()


def test_an_offer_that_may_have_been_accepted_since_the_backup_is_awaited(wait):
    a, b = map(ErasingSite, "ab")
    with pytest.raises(Conflict, match="never restored"):
        a.confirm_restore()
    a.do(commands.offer, terms(a, b))
    restore(a, a.backup())
    with pytest.raises(Conflict, match="has yet to answer"):
        a.confirm_restore()
    a.do(commands.end, *ContractRepository(a.db).ids(), times.now())
    a.confirm_restore()
    assert recovery.RecoveryState(a.db).restore().confirmed


@pytest.mark.parametrize("is_first_confirmed", [False, True])
def test_a_confirmation_does_not_cover_a_restore_before_the_backup(chain, wait, is_first_confirmed):
    a, b, c, cid = chain
    for is_confirmed in (is_first_confirmed, True):
        restore(a, a.backup(), b)
        settle(a, b, c)
        if is_confirmed:
            a.confirm_restore()
    assert purge_and_wait(wait, cid, a, b, c).complete == is_first_confirmed


def test_a_forwarder_that_has_lost_its_permission_does_not_claim_to_list_all(chain, wait):
    a, b, c, _ = chain
    backup = b.backup()
    cid = a.publish("water", about()).cid
    settle(a, b, c)
    a.do(purge.purge, [cid])
    settle(a, b, c)
    restore(b, backup, c)
    settle(b, c)
    b.confirm_restore()
    settle(b, c)
    assert [one.unlisted for one in purge_status(b.db, b.id, cid).holders] == [True]
    connect(a, b)
    assert purge_and_wait(wait, cid, a, b, c).complete


@pytest.mark.parametrize("is_returned", [True, False])
def test_a_result_that_is_dated_before_the_backup_is_not_overlooked(
    chain, wait, monkeypatch, is_returned
):
    """A rule's result has the date of its input, which may have come long after that."""
    a, b, c, cid = chain
    issued, now = times.now(), times.now() + 2 * recovery.CLOCK_MARGIN
    while times.now() < now:
        wait()
    backup = b.backup()
    with monkeypatch.context() as patch:
        patch.setattr(times, "now", lambda: issued)
        results = [
            b.publish("water", about(), kind="inference", derived_from=(cid,)) for _ in "12345"
        ]
    settle(a, b, c)
    if not is_returned:
        c.do(purge.purge, [results[-1].cid])
    monkeypatch.setattr(repair_client, "MOST_WANTED", 2)
    monkeypatch.setattr(repair_server, "BATCH_BYTES", 1)
    restore(b, backup, a, c)
    settle(a, b, c)
    if is_returned:
        b.confirm_restore()
    else:
        with pytest.raises(Conflict, match=f"{c.id} may have had a derived assertion"):
            b.confirm_restore()
    assert purge_and_wait(wait, cid, a, b, c).complete == is_returned
    assert c.content() == set()


def test_a_crawled_copy_that_is_dated_before_the_backup_is_not_overlooked(chain, wait, monkeypatch):
    """A crawl seals a copy when it reads the document, and stores it when it ends."""
    a, b, c, _ = chain
    issued, now = times.now(), times.now() + 2 * recovery.CLOCK_MARGIN
    while times.now() < now:
        wait()
    backup = b.backup()
    with monkeypatch.context() as patch:
        patch.setattr(times, "now", lambda: issued)
        copy = b.publish("water", about(), kind="found")
    settle(a, b, c)
    restore(b, backup, a, c)
    settle(a, b, c)
    with pytest.raises(Conflict, match=f"lacks some of what {copy.cid}"):
        b.confirm_restore()


@pytest.mark.parametrize("closed", ["before the backup", "after the restore", "never"])
def test_a_restore_is_not_confirmed_if_a_public_domain_may_have_had_a_derived_assertion(
    chain, wait, closed
):
    """Public subscribers return only notices, and a view or a copy may have a private input."""
    a, b, c, _ = chain
    PublicDomains(a.db).open(a.id, "summary", times.now())
    if closed == "before the backup":
        PublicDomains(a.db).close(a.identity, a.id, "summary", now := times.now())
        while times.now() <= now + recovery.CLOCK_MARGIN:
            wait()
    restore(a, a.backup(), b)
    settle(a, b, c)
    if closed == "after the restore":
        PublicDomains(a.db).close(a.identity, a.id, "summary", times.now())
    if closed == "before the backup":
        a.confirm_restore()
        assert recovery.RecoveryState(a.db).restore().confirmed
    else:
        with pytest.raises(Conflict, match="summary was public"):
            a.confirm_restore()
