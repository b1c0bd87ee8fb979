"""The subscriber's half of a session: verifying a batch, and storing the assertions that pass."""

import sqlite3
from dataclasses import dataclass, field
from functools import lru_cache

from factmesh.assertion import Assertion, verify
from factmesh.errors import Refused, Unavailable, excerpt
from factmesh.exchange.ingest.partner_shapes import PartnerShapeCheck, Verdicts
from factmesh.federation.checkpoints import subscriber
from factmesh.federation.contracts.contract import denial_reason
from factmesh.federation.contracts.criteria import ShownFacts
from factmesh.federation.contracts.delegation import NO_CHAIN, DelegationChain, Delegations
from factmesh.federation.contracts.key_trust import KeyHistories, key_denial_reason
from factmesh.federation.contracts.repository import ContractRecord, ContractRepository
from factmesh.federation.contracts.upstream import UpstreamTerms
from factmesh.federation.erasure.requests import ErasureRequests
from factmesh.federation.sync.refusals import Refusals
from factmesh.federation.sync.wire import Ack, Batch, Totals
from factmesh.ipfs import file_cid
from factmesh.keys import KeyHistory
from factmesh.store import Log, Objects
from factmesh.store.arrivals import Arrivals
from factmesh.store.restore_record import Restore

# Microseconds allowed for clock skew and transit, so that a timely send is not taken for a breach.
_GRACE = 60_000_000


@dataclass
class CheckedBatch:
    """A batch whose signatures and hashes have been verified."""

    batch: Batch
    copies: list[tuple[Assertion, DelegationChain]] = field(default_factory=list)
    cids: list[str] = field(default_factory=list)
    """Those of all its files, verified or not."""
    objects: dict[str, bytes] = field(default_factory=dict)
    histories: list[KeyHistory] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    verdicts: Verdicts = field(default_factory=dict)
    """The results of this site's shapes for the sources' domains."""


def check(batch: Batch, largest: int) -> CheckedBatch:
    """Verify a batch's signatures and hashes. It touches no state, so it can run on a thread."""

    @lru_cache(None)
    def chain(number: int) -> DelegationChain | Refused:
        try:
            return DelegationChain.check(batch.chains[number - 1]) if number else NO_CHAIN
        except IndexError:
            return Refused("Its delegation chain is missing.")
        except Refused as error:
            return error

    checked = CheckedBatch(batch, objects={file_cid(data): data for data in batch.objects})
    checked.histories = [KeyHistory.read(data) for data in batch.histories]
    too_large = "is over the subscriber's limits.assertion_bytes."
    checked.refusals = [f"{cid} {too_large}" for cid in batch.oversized]
    assertion = None
    for data, number in batch.copies:
        try:
            if data or assertion is None:
                assertion = None
                if len(data) > largest:
                    raise Refused(f"An assertion {too_large}")
                assertion = verify(data)
                checked.cids.append(assertion.cid)
        except Refused as error:
            checked.cids += [file_cid(data)] if data else []
            checked.refusals.append(excerpt(str(error), 500))
            continue
        delegation = chain(number)
        if isinstance(delegation, Refused):
            checked.refusals.append(f"{assertion.cid} is refused. {delegation}")
        else:
            checked.copies.append((assertion, delegation))
    return checked


class BatchWriter:
    """Stores one batch and its feed cursor, in the open transaction of `db`."""

    def __init__(
        self, db: sqlite3.Connection, record: ContractRecord, now: int, *, had_files: bool
    ) -> None:
        self._had_files = had_files
        """Whether an earlier batch of this contract and session has carried attachments."""
        self._db = db
        self._record = record
        self._now = now
        self._histories = KeyHistories(db)
        self._history = lru_cache(None)(self._histories.of)

    def store(self, checked: CheckedBatch) -> Ack:
        record, refusals = self._record, list(checked.refusals)
        for history in checked.histories:
            try:
                self._learn(history)
            except Refused as error:
                refusals.append(str(error))
        # After an ending, assertions that were already in transit are skipped, and not refused.
        ended = record.ending is not None
        log, accepted, shape_refusals = Log(self._db), [], Refusals(self._db)
        shapes = PartnerShapeCheck(self._db, record.offer.subscriber)
        erasures = ErasureRequests(self._db)
        purged = log.purged_among([assertion.cid for assertion, _ in checked.copies])
        for assertion, chain in checked.copies:
            if ended and not assertion.header.is_notice and record.offer.covers(assertion.header):
                continue
            if assertion.cid in purged or erasures.exists(assertion.cid, assertion.header.source):
                continue
            if reason := self._denial_reason(assertion, chain, checked.objects):
                refusals.append(f"{assertion.cid} is outside the contract: {reason}.")
                continue
            violation = shapes.violation(assertion, checked.verdicts)
            is_new = shape_refusals.add(record.id, assertion, violation)
            if is_new is None:
                accepted.append((assertion, chain))
            elif is_new:  # The shapes are private to the subscriber, so no details are given.
                refusals.append(f"{assertion.cid} does not pass the subscriber's shapes.")
        head = log.head().position
        stored = log.append(assertion for assertion, _ in accepted)
        # A notice that comes again may bring the permission to forward it.
        erasures.mark_stale(filter(None, (assertion.header.retracts for assertion, _ in accepted)))
        named = {cid for assertion, _ in accepted for cid in assertion.header.attachments}
        for cid in named.intersection(checked.objects):
            Objects(self._db).put(cid, checked.objects[cid])
        if checked.batch.chains:
            forwarded = (
                (one.header, chain.offers)
                for one, chain in accepted
                if not one.header.is_notice and one.header.source != record.offer.publisher
            )
            UpstreamTerms(self._db).note(record.id, forwarded)
        if record.offer.forwarding and accepted:
            self._record_chains(accepted, head)
        if stored:
            Arrivals(self._db).add(head + 1, head + stored, record.id)
        skipped = self._record_in_run(checked, head, stored)
        refusal = excerpt(refusals[-1], 500) if refusals else None
        outcome = record.id, checked.batch.mark, stored, len(refusals), refusal
        return Ack(*outcome, Totals(*ContractRepository(self._db).advance(*outcome, skipped)))

    def _record_in_run(self, checked: CheckedBatch, head: int, stored: int) -> tuple[int, int]:
        """Add the batch to the publisher's run, and return its counts of withheld and expired."""
        if (state := checked.batch.run) is None:
            return 0, 0
        if state.whole and state.batches == 1:
            ContractRepository(self._db).reset_skipped(self._record.id)
        if stored == len(checked.cids):
            positions = dict(zip(checked.cids, range(head + 1, head + stored + 1), strict=True))
        else:
            position_of = Log(self._db).position_of
            positions = {cid: position_of(cid) or 0 for cid in checked.cids}
        return subscriber.record_batch(self._db, self._record.id, state, positions, self._now)

    def _learn(self, shown: KeyHistory) -> None:
        known = self._history(shown.site)
        if shown.site in self._record.offer.sources and not (
            known and known.data.startswith(shown.data)
        ):
            self._histories.learn(shown)
            self._history.cache_clear()

    def _denial_reason(
        self, assertion: Assertion, chain: DelegationChain, files: dict[str, bytes]
    ) -> str | None:
        header, offer, facts = assertion.header, self._record.offer, ShownFacts(assertion)
        if reason := denial_reason(offer, self._record.narrowing, facts):
            return reason
        if not header.is_notice and offer.expired(self._now - _GRACE):
            return "the contract has expired by the subscriber's clock"
        try:
            if header.key_history:
                self._learn(KeyHistory.read(header.key_history))
        except Refused:
            return "its key history is not the one that is known of its source"
        if header.source != offer.publisher:
            if reason := key_denial_reason(header, self._history(header.source)):
                return reason
            if not header.is_notice and (
                reason := chain.denial_reason(facts, offer, self._now - _GRACE)
            ):
                return reason
        # An attachment must come with its assertion, or naming a local file's CID would forward it.
        for cid in header.attachments:
            if cid not in files and not Log(self._db).has_attached(header.source, cid):
                if self._had_files:  # A file is sent once a session, so reconnect to get it.
                    raise Unavailable("An attachment that was not kept is needed again.")
                return f"its attachment {cid} did not come with it"
        return None

    def _record_chains(self, accepted: list[tuple[Assertion, DelegationChain]], head: int) -> None:
        record, delegations, log = self._record, Delegations(self._db), Log(self._db)
        delegations.stamp(head)
        extended: dict[int, DelegationChain] = {}
        was_restored = Restore.read(self._db) is not None
        for assertion, shown in accepted:
            header = assertion.header
            unchecked = header.is_notice or header.source == record.offer.publisher
            chain = NO_CHAIN if unchecked else shown
            if id(chain) not in extended:
                extended[id(chain)] = chain.then(record.statement, record.offer)
            position = log.position_of(assertion.cid) or 0
            if delegations.record(position, record.id, extended[id(chain)]) and position <= head:
                delegations.regrant([position], self._now)
            elif was_restored and position > head:
                delegations.regrant_results(assertion.cid, position, self._now)
