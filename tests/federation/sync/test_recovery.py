"""Giving back what a restore or damage has lost, with sites in memory."""

import pytest

from factmesh.errors import Refused
from factmesh.exchange.core import notices
from factmesh.federation.contracts.criteria import Criteria
from factmesh.federation.sync import repair_server, wire
from factmesh.federation.sync.recovery import RecoveryDeadline, RecoveryState, store_recalled
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.store import Log
from tests.simulator.scenes import about, accept, contract, end, public_offer, sites
from tests.simulator.sites import Site, connect, flow


def snapshot(site):
    return site.backup(), (times.now(), site.identity.key.did)


def given(holder, asker, *cids):
    near, answers = connect(asker, holder), []
    near.protocol.repairs.want(cids, answers.append)
    flow(holder, asker)
    return [file_cid(data) for data in answers[0].files]


def test_a_site_takes_back_its_own_page_by_page_also_under_a_contract_it_forgot(monkeypatch):
    monkeypatch.setattr(repair_server, "_STEP_POSITIONS", 2)
    a, b = sites("AB")
    backup = snapshot(a)
    contract(a, b)
    own = [a.publish("water", about(), [b"photo"]).cid for _ in range(5)]
    b.publish("water", about())
    flow(a, b)
    notice = a.do(notices.retract, own[0])
    flow(a, b)
    a.restore(*backup)
    connect(b, a)
    flow(a, b)
    assert (set(a.held()), a.files()) == ({notice, *own[1:]}, {b"photo"})
    connect(b, a)
    assert not any(isinstance(frame, wire.Recall) for frame in flow(a, b))


def test_a_stranger_gives_back_notices():
    a, b = sites("AB")
    accept(public_offer(a, b), a, b)
    cid = a.publish("water", about()).cid
    flow(a, b)
    backup = snapshot(a)
    a.do(notices.retract, cid)
    flow(a, b)
    a.restore(*backup)
    connect(b, a)
    flow(a, b)
    assert Log(a.db).has_notice(cid)


def test_delivery_waits_for_a_notice_that_only_another_partner_holds():
    a, b, c = sites("ABC")
    for other in (b, c):
        contract(a, other)
    flow(a, b, c)
    c.hang_up()
    cid = a.publish("water", about()).cid
    backup = snapshot(a)
    notice = a.do(notices.retract, cid)
    flow(a, b)
    a.restore(*backup)
    a.shared.recovery.__init__(a.db, times.FOREVER)
    connect(c, a)
    flow(a, c)
    assert (c.held(), RecoveryState(a.db).awaited()) == ([], [b.id])
    assert not RecoveryDeadline(a.db, 0).waits(1)
    connect(b, a)
    flow(a, b, c)
    assert c.held() == [notice]


@pytest.mark.parametrize("rotation", ["stolen since the backup", "retired before it"])
def test_a_notice_under_a_key_that_a_thief_may_have_is_not_taken_back(rotation):
    a, other = sites("AB")
    cid = a.publish("water", about()).cid
    thief = Site("A")
    thief.restore(a.backup())
    forged = Log(thief.db).get(thief.do(notices.retract, cid)).assertion
    backup = snapshot(a)
    a.rotate(stolen=rotation.startswith("stolen"))
    a.restore(*(backup if rotation.startswith("stolen") else snapshot(a)))
    a.do(store_recalled, [forged.data, other.publish("water", about()).data], [])
    assert a.held() == [cid]


def test_a_partner_is_given_only_what_it_may_have():
    a, b, c, stranger = sites("ABCD")
    contract_id = contract(a, b, criteria=Criteria(types=("urn:t:sample",)), forwarding=True)
    contract(b, c, a)
    accept(public_offer(b, stranger), b, stranger)
    sent, barred = (a.publish("water", about(kind)).cid for kind in ("urn:t:sample", "urn:t:x"))
    private, public = a.publish("soil", about()).cid, b.publish("water", about()).cid
    flow(a, b, c, stranger)
    assert given(a, b, barred, sent, private, "nothing") == [sent]
    assert (given(b, a, sent, public), given(b, c, sent)) == ([sent], [sent])
    assert given(b, stranger, sent, public) == []
    end(a, contract_id)
    assert given(a, b, sent) == []


def test_questions_cannot_pile_up_and_answers_must_be_called_for():
    a, b = sites("AB")
    contract(a, b)
    flow(a, b)
    link = a.ends[0].protocol
    link.receive(wire.Recall(), 0)
    for frame in (wire.Want(()), wire.Copies()):
        with pytest.raises(Refused, match="unexpected frame"):
            link.receive(frame, 0)
