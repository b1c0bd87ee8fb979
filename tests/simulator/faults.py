"""Faults to plant in the real code. Each is a class or module, a name in it, and its stand-in."""

from msgspec.structs import replace

from factmesh.federation.checkpoints import subscriber
from factmesh.federation.contracts import release_check
from factmesh.federation.contracts.delegation import DelegationChain, Delegations
from factmesh.federation.contracts.key_trust import KeyHistories
from factmesh.federation.contracts.patterns import Deny
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.contracts.release_check import ReleaseCheck, Verdict
from factmesh.federation.contracts.repository import ContractRecord
from factmesh.federation.sync import protocol, sender
from factmesh.federation.sync.protocol import PeerProtocol
from factmesh.federation.sync.receiver import BatchWriter
from factmesh.federation.sync.recovery import RecoveryState
from factmesh.federation.sync.subscription_index import IdleFeed, SubscriptionIndex
from factmesh.store import Log, Objects

_judge, _objection, _lapse = ReleaseCheck.judge, release_check.denial_reason, DelegationChain.lapse
_start, _judge_terms = sender.Sender.start, ReleaseCheck.judge_terms


def _nothing(*_, **__):
    return None


def _no_notices_after_the_end(self, record, entry):
    return Verdict("It is over.") if record.over_at else _judge(self, record, entry)


def _all_receipts(self, position):
    rows = self._db.execute("SELECT chain FROM receipts WHERE position = ?", (position,))
    return [self._chain(number) for (number,) in rows.fetchall()]


def _from_the_head(self, *feed):
    _start(self, *feed)
    self._ready[-1].mark = self._ready[-1].mark._replace(**self._log.head()._asdict())


def _any_mark_will_do(_, mark):
    return mark._replace(history=mark.history[:16])


def _no_notice_positions(self, *args, _positions=Log.positions, **conditions):
    return [] if conditions == {"notices": True} else _positions(self, *args, **conditions)


def _no_notice_ahead(self, record, entry):
    return _judge(self, record, entry)._replace(notice=None)


def _always_with_history(self, offer, *rest):
    return _judge_terms(self, replace(offer, with_history=True), *rest)


def _one_is_not_listed(self, entry, verdict, _add=sender._BatchBuilder.add):
    added = _add(self, entry, verdict)
    if entry.cursor.position == 3:
        self.cids.pop(3, None)
    return added


def _one_is_denied(db, contract, state, positions, now, _record=subscriber.record_batch):
    return _record(db, contract, state, dict([*positions.items()][1:]), now)


FAULTS = {
    "a publisher leaves one out": (sender._BatchBuilder, "add", _one_is_not_listed),
    "a publisher hides what it withholds": (sender, "_count_skipped", _nothing),
    "an idle feed counts nothing": (SubscriptionIndex, "passed", lambda *_: 0),
    "a subscriber denies one": (subscriber, "record_batch", _one_is_denied),
    "a subscriber denies a checkpoint": (subscriber, "countersign", lambda *_: "Never got it."),
    "withdrawn content is sent": (ReleaseCheck, "judge_terms", _always_with_history),
    "a forwarder adds history": (release_check, "_history_denial", _nothing),
    "a deny knows one spelling": (Deny, "matches", _nothing),
    "narrowing is ignored": (
        release_check,
        "denial_reason",
        lambda o, _, f: _objection(o, None, f),
    ),
    "sending outlasts the contract": (ContractRecord, "in_force", lambda *_: True),
    "forwarding outlasts the contract": (Delegations, "in_force", _all_receipts),
    "inputs are not checked": (ReleaseCheck, "_input_denial", _nothing),
    "any permission is public": (
        DelegationChain,
        "lapse",
        lambda s, now, public: _lapse(s, now, public=False),
    ),
    "notices need no permission": (Delegations, "has_any", lambda *_, **__: True),
    "closing ends nothing": (PublicDomains, "end_if_closed", _nothing),
    "distrust hides nothing": (ReleaseCheck, "_hidden", _nothing),
    "late permission frees nothing": (Delegations, "regrant", _nothing),
    "the first chain is the only one": (DelegationChain, "includes", lambda *_: True),
    "notices stop at the end": (ReleaseCheck, "judge", _no_notices_after_the_end),
    "a withdrawn copy goes alone": (ReleaseCheck, "judge", _no_notice_ahead),
    "an ending is not told": (PeerProtocol, "_tell_of_ending", _nothing),
    "there is no backlog": (sender.Sender, "start", _from_the_head),
    "a restore goes unnoticed": (protocol, "resume_at", _any_mark_will_do),
    "a restored site asks nobody": (RecoveryState, "recall_for", _nothing),
    "a feed is not woken": (IdleFeed, "keys", lambda _: [("types", "urn:t:a")]),
    "attachments stay behind": (Objects, "get", _nothing),
    "a retired key connects": (KeyHistories, "check_current", _nothing),
    "a stolen key is forwarded": (release_check, "key_denial_reason", _nothing),
    "rotations are not passed on": (BatchWriter, "_learn", _nothing),
    "notices are not signed again": (Log, "positions", _no_notice_positions),
}
