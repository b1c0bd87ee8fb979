"""Single cases of erasure, between sites in memory."""

import pytest

from factmesh.errors import NotFound, Refused
from factmesh.exchange.core import notices
from factmesh.exchange.retention import purge
from factmesh.federation.contracts import commands
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.erasure.holders import Holders
from factmesh.federation.erasure.report import Erasure, SiteHolding
from factmesh.federation.erasure.requests import ErasureRequests
from factmesh.federation.erasure.status import purge_status
from factmesh.federation.erasure.steps import ErasureSteps
from factmesh.federation.sync import wire
from factmesh.federation.sync.admission import admit
from factmesh.formats import times
from factmesh.keys import Statement
from factmesh.node.cluster.merge import merge_logs
from factmesh.store import Hidden, Log
from tests.federation.erasure.scenes import agree, restore, settle, states
from tests.simulator.erasure import ErasingSite
from tests.simulator.scenes import about, accept, public_offer
from tests.simulator.sites import connect


def test_a_purge_under_a_key_that_is_then_declared_stolen_deletes_nothing(chain, wait):
    a, b, c, cid = chain
    before = a.backup()
    a.do(purge.purge, [cid])
    settle(a, b, c)
    a.restore(before)  # The real site never purged it.
    a.rotate(stolen=True)
    connect(a, b)
    settle(a, b, c)
    wait()
    settle(a, b, c)
    assert b.content() == c.content() == {cid}

    a.do(purge.purge, [cid])
    settle(a, b, c)
    assert states(a, cid) == ["erased"] * 3


def test_a_forwarder_cannot_have_its_sources_assertion_erased(chain, wait):
    a, b, c, cid = chain
    target = Log(b.db).get(cid).assertion
    Log(b.db).append([notices.notice_for(b.identity, target, times.now(), purged=True)])
    settle(a, b, c)
    wait()
    settle(a, b, c)
    with pytest.raises(NotFound):
        c.step(ErasureSteps.approve, [cid])
    assert Log(c.db).get(cid).is_live


def test_a_restore_restarts_the_grace_period_so_that_a_lost_hold_can_be_repeated(chain, wait):
    a, b, c, cid = chain
    a.do(purge.purge, [cid])
    settle(a, b, c)
    backup, taken = c.backup(), times.now()
    c.step(ErasureSteps.hold, [cid], "A court order")
    wait()
    settle(a, b, c)
    assert states(a, cid) == ["erased", "erased", "held"]
    c.restore(backup, (taken, c.identity.key.did))
    connect(c, b)
    settle(a, b, c)
    assert (states(a, cid), c.content()) == (["erased", "erased", "waiting"], {cid})
    wait()
    settle(a, b, c)
    assert purge_status(a.db, a.id, cid).complete


def test_a_hold_outlasts_a_merge_with_a_member_that_has_erased(chain):
    a, b, c, cid = chain
    a.do(purge.purge, [cid])
    settle(a, b, c)
    (twin := ErasingSite(c.name)).restore(c.backup())
    twin.step(ErasureSteps.approve, [cid])
    c.step(ErasureSteps.hold, [cid], "A court order")
    c.write(lambda db: merge_logs(c.identity, [twin.db], db))
    assert (c.content(), ErasureRequests(c.db).held()) == ({cid}, [cid])


def test_a_purge_that_returns_after_a_restore_leaves_a_partners_held_result(chain):
    a, b, c, cid = chain
    agree(b, a)
    result = b.publish("water", about(), derived_from=(cid,)).cid
    settle(a, b, c)
    b.do(purge.purge, [result])
    settle(a, b, c)
    a.step(ErasureSteps.hold, [result], "A court order")
    backup = a.backup()
    a.do(purge.purge, [cid])
    settle(a, b, c)
    restore(a, backup, b)
    settle(a, b, c)
    assert a.content() == {result}


def test_held_content_ages_out(chain, wait):
    a, b, c, cid = chain
    a.do(purge.purge, [cid])
    settle(a, b, c)
    c.step(ErasureSteps.hold, [cid], "A court order")
    Log(c.db).visibility.set_age_limit(a.id, "water", 1)
    wait()
    c.write(lambda db: purge.purge_aged([Log(db).position_of(cid)], db))
    settle(a, b, c)
    assert (states(a, cid), c.content()) == (["erased"] * 3, set())


def test_a_copy_that_comes_late_by_another_route_is_not_stored(wait):
    a, b, c = map(ErasingSite, "abc")
    agree(a, b)
    cid = a.publish("water", about()).cid
    settle(a, b)
    b.hang_up()
    a.do(purge.purge, [cid])
    agree(a, c)
    settle(a, c)
    agree(b, c, a)
    settle(a, b, c)
    assert (b.content(), c.content()) == ({cid}, set())


def test_a_derived_assertion_that_returns_after_its_input_was_erased_is_erased(chain, wait):
    a, b, c, cid = chain
    before = b.backup()
    copy = Log(b.db).get(b.do(commands.republish, cid, None, times.now())).assertion
    settle(a, b, c)
    b.restore(before)
    connect(a, b)
    a.do(purge.purge, [cid])
    settle(a, b)
    wait()
    settle(a, b)
    b.do(admit, [copy], {})
    assert not Log(b.db).get(copy.cid).is_live
    connect(b, c)
    settle(a, b, c)
    wait()
    settle(a, b, c)
    assert (states(a, cid), b.content(), c.content()) == (["erased"] * 3, set(), set())


def test_a_derived_assertion_that_returns_after_its_own_input_was_purged_is_purged(chain):
    a, _, _, cid = chain
    before = a.backup()
    derived = a.publish("water", about(), derived_from=(cid,))
    a.restore(before)
    a.do(purge.purge, [cid])
    a.do(admit, [derived], {})
    assert (a.content(), Log(a.db).has_purge_notice(derived.cid)) == (set(), True)


def test_a_request_is_unproven_if_a_restore_has_left_only_what_was_derived(wait):
    a, b = map(ErasingSite, "ab")
    agree(a, b)
    before = b.backup()
    cid = a.publish("water", about()).cid
    settle(a, b)
    copy = Log(b.db).get(b.do(commands.republish, cid, None, times.now())).assertion
    b.restore(before, (times.now(), b.identity.key.did))
    b.do(admit, [copy], {})
    a.do(purge.purge, [cid])
    connect(a, b)
    settle(a, b)
    wait()
    settle(a, b)
    (request,) = ErasureRequests(b.db).of(cid)
    assert (b.steps().is_unproven(request), b.content()) == (True, {copy.cid})
    log, entry = Log(b.db), Log(b.db).get(copy.cid)
    assert (entry.why_hidden(times.now()), bool(entry.notice)) == (Hidden.SOURCE_PURGED, True)
    positions = log.derivations.of_absent_purged(0)
    assert log.hidden_among(positions) == positions == [entry.cursor.position]


def test_a_purge_is_not_complete_if_a_restore_has_lost_the_way_to_a_copy(chain, wait):
    a, b, c, cid = chain
    backup = b.backup()
    derived = b.publish("water", about(), derived_from=(cid,)).cid
    settle(a, b, c)
    b.do(purge.purge, [derived])
    settle(a, b, c)
    c.step(ErasureSteps.hold, [derived], "A court order")
    restore(b, backup, a, c)
    a.do(purge.purge, [cid])
    settle(a, b, c)
    wait()
    settle(a, b, c)
    status = purge_status(a.db, a.id, cid)
    assert (states(a, cid), c.content()) == (["erased"] * 3, {derived})
    assert ([one.site for one in status.holders if one.unlisted], status.complete) == (
        [b.id],
        False,
    )


def test_a_restore_casts_no_doubt_on_a_later_assertion_that_the_site_never_had(chain, wait):
    a, b, c, _ = chain
    restore(b, b.backup(), a, c)
    settle(a, b, c)
    for _ in range(100):
        wait()
    a.do(purge.purge, [cid := a.publish("water", about()).cid])
    settle(a, b, c)
    assert purge_status(a.db, a.id, cid).complete


def test_a_purge_reaches_what_was_derived_and_retracted_since_a_backup(chain, wait):
    a, b, c, cid = chain
    backup = b.backup()
    derived = b.publish("water", about(), derived_from=(cid,)).cid
    settle(a, b, c)
    b.do(notices.retract, derived)
    settle(a, b, c)
    restore(b, backup, a, c)
    settle(a, b, c)
    assert not Log(b.db).get(derived).is_live
    a.do(purge.purge, [cid])
    settle(a, b, c)
    wait()
    settle(a, b, c)
    assert b.content() == c.content() == set()


def test_a_purge_in_a_domain_that_was_public_is_never_complete(wait):
    a = ErasingSite("a")
    PublicDomains(a.db).open(a.id, "water", times.now())
    a.do(purge.purge, [cid := a.publish("water", about()).cid])
    settle(a)
    status = purge_status(a.db, a.id, cid)
    assert (states(a, cid), status.holders[0].unlisted, status.complete) == (
        ["erased"],
        True,
        False,
    )


def test_a_forwarder_cannot_confirm_for_another_site(chain):
    a, b, c, cid = chain
    a.do(purge.purge, [cid])
    settle(a, b, c)
    (end,) = a.ends
    false = Erasure(SiteHolding(c.id, a.id, cid), times.now() + 1, "erased")
    with pytest.raises(Refused, match="not signed by the site"):
        end.protocol.receive(wire.Reports((Statement.sign(b.identity, false),)), times.now())
    assert states(a, cid) == ["erased", "waiting", "waiting"]


def test_a_report_under_a_stolen_key_gives_way_to_the_sites_own(chain):
    a, b, c, cid = chain
    a.do(purge.purge, [cid])
    settle(a, b, c)
    invented = SiteHolding(ErasingSite("x").id, a.id, cid)
    false = Erasure(SiteHolding(c.id, a.id, cid), times.now() * 2, "erased", recipients=(invented,))
    (end,) = c.ends
    frame = wire.Reports((Statement.sign(c.identity, false),))
    b.write(end.other.protocol.receive(frame, times.now()))
    settle(a, b)
    assert states(a, cid) == ["erased", "waiting", "erased", "unanswered"]
    c.rotate(stolen=True)
    connect(c, b)
    settle(a, b, c)
    assert states(a, cid) == ["erased", "waiting", "waiting"]


def test_a_site_is_told_nothing_about_what_it_did_not_send(chain):
    a, b, c, cid = chain
    agree(other := ErasingSite("d"), c)
    a.do(purge.purge, [cid])
    settle(a, b, c, other)
    holding = SiteHolding(c.id, a.id, cid)
    assert Holders(c.db).report(holding)
    (end,) = other.ends
    end.other.protocol.receive(wire.Inquiry((holding,)), times.now())
    assert end.other.protocol.next_frame(times.now()) is None


def test_a_public_domains_publisher_is_not_told_of_its_subscribers_partners(wait):
    a, b, c = map(ErasingSite, "abc")
    accept(public_offer(a, b), a, b)
    agree(b, c, a)
    cid = a.publish("water", about()).cid
    settle(a, b, c)
    a.do(purge.purge, [cid])
    settle(a, b, c)
    holding = SiteHolding(b.id, a.id, cid)
    assert Holders(b.db).report(holding).body.recipients
    (end,) = a.ends
    end.other.protocol.receive(wire.Inquiry((holding,)), times.now())
    assert end.other.protocol.next_frame(times.now()) is None


def test_a_restored_site_does_not_tell_a_publisher_who_had_its_own_assertions(chain):
    a, b, c, _ = chain
    own = b.publish("water", about()).cid
    settle(a, b, c)
    restore(b, b.backup(), a, c)
    b.do(purge.purge, [own])
    settle(a, b, c)
    (end,) = a.ends
    end.other.protocol.receive(wire.Inquiry((SiteHolding(b.id, b.id, own),)), times.now())
    assert end.other.protocol.next_frame(times.now()) is None
