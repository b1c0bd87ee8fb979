from itertools import permutations

import pytest

from factmesh.errors import Refused
from factmesh.federation.contracts.delegation import DelegationChain, Delegations
from factmesh.formats import times
from factmesh.keys import Statement
from factmesh.store import Log
from tests.simulator.scenes import (
    about,
    accept,
    contract,
    copies,
    end,
    public_offer,
    refusals,
    sites,
    terms,
)
from tests.simulator.sites import connect, flow

HOUR = 3600 * times.SECOND


@pytest.mark.parametrize(
    ("hops", "reason"),
    [
        ([], "does not allow"),
        ([("S", "A", True), ("A", "B", False)], "does not allow"),
        ([("S", "A", True), ("B", "C", True)], "broken"),
        ([("S", "A", True), ("A", "B", True), ("B", "A", True)], "twice"),
    ],
)
def test_a_bad_chain_is_refused(hops, reason):
    site = dict(zip("SABC", sites("SABC"), strict=True))
    leaves = tuple(
        Statement.sign(site[by].identity, terms(site[by], site[to], site["S"], forwarding=leave))
        for by, to, leave in hops
    )
    with pytest.raises(Refused, match=reason):
        DelegationChain.check(leaves)


def test_public_leave_is_passed_on_beside_longer_leave_that_is_private():
    everyone = s, a, b, stranger = sites("SABX")
    contract(s, a, forwarding=True)
    contract(s, a, forwarding=True, public=True, until=times.now() + HOUR)
    assertion = s.publish("water", about())
    flow(*everyone)
    contract(a, b, s, forwarding=True, public=True)
    assert copies(*everyone) == 1
    accept(public_offer(b, stranger, s), b, stranger)
    flow(*everyone)
    assert stranger.held() == [assertion.cid]


def test_leave_reaches_a_site_by_a_route_that_avoids_it_though_another_came_first():
    everyone = s, x, y, b, c, d = sites("SXYBCD")
    assertion = s.publish("water", about())
    first = contract(s, x, forwarding=True)
    for hop in ((x, b), (b, c), (s, y), (y, b), (c, x)):
        contract(*hop, s, forwarding=True)
        flow(*everyone)
    end(s, first)
    flow(*everyone)
    contract(x, d, s)
    flow(*everyone)
    assert d.held() == [assertion.cid]


def test_leave_does_not_come_back_round_a_cycle():
    everyone = s, a, b, c, d = sites("SABCD")
    s.publish("water", about())
    first = contract(s, a, forwarding=True)
    for hop in ((a, b), (b, c), (c, a)):
        contract(*hop, s, forwarding=True)
    flow(*everyone)
    end(s, first)
    flow(*everyone)
    contract(a, d, s)
    flow(*everyone)
    assert (len(c.held()), d.held()) == (1, [])


def test_a_full_mesh_carries_one_copy_for_each_contract():
    everyone = s, *others = sites("SABCDE")
    for site in others:
        contract(s, site, forwarding=True)
    for pair in permutations(others, 2):
        contract(*pair, s, forwarding=True)
    flow(*everyone)
    s.publish("water", about())
    assert copies(*everyone) == 5 + 5 * 4
    assert sum(map(refusals, others)) == 0


def test_a_restored_log_that_fills_alike_but_with_leave_is_served_again():
    everyone = s, a, b = sites("SAB")
    contract(a, b, s)
    backup = a.backup()
    assertion = s.publish("water", about())
    contract(s, a)
    flow(*everyone)
    head = Log(a.db).head()
    a.restore(backup)
    contract(s, a, forwarding=True)
    flow(*everyone)
    assert (Log(a.db).head(), b.held()) == (head, [])
    connect(b, a)
    flow(*everyone)
    assert b.held() == [assertion.cid]


def test_late_leave_reaches_each_derived_assertion_once_however_deep():
    (a,) = sites("A")
    cids = [a.publish("water", about()).cid]
    for _ in range(1100):
        cids.append(a.publish("water", about(), derived_from=tuple(cids[-2:])).cid)
    Delegations(a.db).regrant([1], times.now())
    assert [at for _, at in Delegations(a.db).regrants_after(0, 9999)] == list(range(1, 1102))
