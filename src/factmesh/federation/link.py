"""One site's side of a conversation with a partner. It has no socket and no clock.

1. Both sides are alike: each asks for the contracts that it subscribes to, and serves the others.
2. The subscriber says where it stands, so a link that is lost loses nothing.
3. A batch and the cursor after it are stored in one transaction, and only then acknowledged.
4. A bad assertion is counted and passed over. A bad frame ends the link.
"""

import sqlite3
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from factmesh.assertion import Assertion, verify
from factmesh.errors import Refused, excerpt
from factmesh.federation.contract import Acceptance, objection
from factmesh.federation.ledger import Ledger, Record
from factmesh.federation.wire import (
    BATCH_BYTES,
    WINDOW,
    Ack,
    Batch,
    Decline,
    Frame,
    Hello,
    Subscribe,
)
from factmesh.store import Cursor, Entry, Log

Write = Callable[[sqlite3.Connection], Callable[[], None]]
"""Runs in a transaction, and returns what to do once that is on disk."""


@dataclass
class _Feed:
    """A contract that the partner has asked for on this link."""

    record: Record
    cursor: Cursor
    behind: int
    fresh: bool = True


@dataclass(frozen=True)
class Checked:
    """A batch whose assertions have been verified."""

    batch: Batch
    assertions: list[Assertion]
    refusals: list[str]


def check(batch: Batch) -> Checked:
    """The costly part of receiving. It touches no state, so it can run on another thread."""
    assertions = []
    refusals = [
        f"{cid} is over the subscriber's limits.assertion_bytes." for cid in batch.oversized
    ]
    for data in batch.assertions:
        try:
            assertions.append(verify(data))
        except Refused as error:
            refusals.append(str(error))
    return Checked(batch, assertions, refusals)


class Link:
    def __init__(self, partner: str, hello: Hello, db: sqlite3.Connection) -> None:
        self.partner = partner
        self.declined: dict[str, str] = {}
        """Why the partner does not serve a contract."""
        self.behind: dict[str, int] = {}
        """How much the partner last said that it has yet to send, by contract."""
        self._largest = hello.largest
        self._log = Log(db)
        self._ledger = Ledger(db)
        self._replies: deque[Frame] = deque()
        self._asked: set[str] = set()
        self._feeds: dict[str, _Feed] = {}
        self._unacknowledged: deque[tuple[str, Cursor]] = deque()
        self.subscribe()

    def subscribe(self) -> None:
        """Ask for every contract that has not been asked for on this link."""
        for record in self._ledger.with_partner(self.partner):
            if not record.outbound and record.acceptance and record.id not in self._asked:
                self._asked.add(record.id)
                self._replies.append(Subscribe(record.id, record.acceptance, record.cursor))

    def next_frame(self, now: int) -> Frame | None:
        if self._replies:
            return self._replies.popleft()
        if len(self._unacknowledged) < WINDOW:
            for contract, feed in self._feeds.items():
                if batch := self._next_batch(feed, now):
                    self._feeds[contract] = self._feeds.pop(contract)  # The others go first now.
                    self._unacknowledged.append((contract, feed.cursor))
                    return batch
        return None

    def receive(self, frame: Frame | Checked, now: int) -> Write | None:
        """Raises `Refused` if the partner breaks the protocol."""
        if len(self._replies) > len(self._asked) + 1000:
            raise Refused("The peer asks and does not read the answers.")
        match frame:
            case Subscribe():
                return self._on_subscribe(frame)
            case Checked() if frame.batch.contract in self._asked:
                return partial(self._store, frame, now)
            case Ack():
                return self._on_ack(frame)
            case Decline() if frame.contract in self._asked:
                self.declined[frame.contract] = frame.reason
                return None
        raise Refused("The peer sent a frame that was not called for.")

    def _on_subscribe(self, frame: Subscribe) -> Write | None:
        record = self._ledger.get(frame.contract)
        if not record or record.offer.subscriber != self.partner:
            self._replies.append(Decline("The publisher has no such offer.", frame.contract))
            return None
        signer, acceptance = frame.acceptance.check(Acceptance)
        if (signer.site, acceptance.contract) != (self.partner, record.id):
            raise Refused("The peer sent an acceptance that is not its own for this contract.")
        # After a restore from a backup, the same positions hold other assertions. Start again.
        cursor = Cursor(*frame.cursor) if self._log.has(Cursor(*frame.cursor)) else Cursor()
        behind = self._log.count_after(record.offer.source, record.offer.domain, cursor.position)

        def write(db: sqlite3.Connection) -> Callable[[], None]:
            Ledger(db).countersign(record.id, frame.acceptance)
            Ledger(db).advance(record.id, cursor, 0, 0, None)
            return lambda: self._feeds.update({record.id: _Feed(record, cursor, behind)})

        return write

    def _next_batch(self, feed: _Feed, now: int) -> Batch | None:
        offer = feed.record.offer
        entries = self._log.domain_after(
            offer.source, offer.domain, feed.cursor.position, BATCH_BYTES
        )
        if not entries:
            # The first batch goes even if it is empty, to say that the contract is served.
            fresh, feed.fresh = feed.fresh, False
            return Batch(feed.record.id, [], feed.cursor) if fresh else None
        feed.cursor, feed.fresh = entries[-1].cursor, False
        if (behind := feed.behind - len(entries)) <= 0:
            behind = self._log.count_after(offer.source, offer.domain, feed.cursor.position)
        feed.behind = behind
        assertions, oversized = [], []
        for entry in entries:
            if objection(offer, entry.assertion.header, now):
                continue
            if len(entry.assertion.data) > self._largest:
                oversized.append(entry.assertion.cid)
            else:
                assertions += self._with_notice(entry, feed.cursor)
        return Batch(feed.record.id, assertions, feed.cursor, behind, tuple(oversized))

    def _with_notice(self, entry: Entry, end: Cursor) -> list[bytes]:
        """What is already withdrawn must not pass for current until its notice's turn comes."""
        if entry.notice is None or entry.notice <= end.position:
            return [entry.assertion.data]
        return [self._log.at(entry.notice).assertion.data, entry.assertion.data]

    def _on_ack(self, ack: Ack) -> Write:
        cursor = Cursor(*ack.cursor)
        if not self._unacknowledged or self._unacknowledged.popleft() != (ack.contract, cursor):
            raise Refused("The peer acknowledged what it was not sent.")

        def write(db: sqlite3.Connection) -> Callable[[], None]:
            Ledger(db).advance(ack.contract, cursor, ack.stored, ack.refused, ack.refusal)
            return lambda: None

        return write

    def _store(self, checked: Checked, now: int, db: sqlite3.Connection) -> Callable[[], None]:
        batch, ledger = checked.batch, Ledger(db)
        record = ledger.get(batch.contract)
        assert record is not None
        fitting, refusals = [], list(checked.refusals)
        for assertion in checked.assertions:
            if reason := objection(record.offer, assertion.header, now):
                refusals.append(f"{assertion.cid} is outside the contract: {reason}.")
            else:
                fitting.append(assertion)
        stored = Log(db).append(fitting)
        refusal = excerpt(refusals[-1], 500) if refusals else None
        ledger.advance(record.id, Cursor(*batch.cursor), stored, len(refusals), refusal)

        def acknowledge() -> None:
            self.behind[record.id] = batch.behind
            self._replies.append(Ack(record.id, batch.cursor, stored, len(refusals), refusal))

        return acknowledge
