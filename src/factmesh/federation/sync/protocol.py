"""The sync protocol's state machine for one connection. It has no socket and no clock.

1. The two sides are alike: each requests the contracts it subscribes to and serves the others.
2. The subscriber sends its feed cursor (`mark`) and the whole contract, so nothing is lost when a
   connection drops or the publisher is restored from a backup.
3. A batch and its cursor are stored in one transaction, and only then acknowledged.
4. A bad assertion is counted and skipped. A bad frame ends the session.
5. A contract that is over is still requested and served, but carries only notices.
6. A site that is restored from a backup sends no batch until the peer has answered its `Recall`.
7. When shapes that have refused an assertion change, the contract is requested from the start.
"""

import sqlite3
from collections import deque
from functools import partial

from msgspec.structs import astuple

from factmesh.config.limits import Limits
from factmesh.errors import Refused
from factmesh.federation.checkpoints import publisher, subscriber
from factmesh.federation.checkpoints.statements import check_checkpoint
from factmesh.federation.contracts.contract import check_acceptance, check_ending, contract_id
from factmesh.federation.contracts.cursor import FROM_THE_START, FeedCursor
from factmesh.federation.contracts.key_trust import KeyHistories
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.contracts.repository import (
    MOST_PUBLIC_FEEDS,
    ContractRecord,
    ContractRepository,
)
from factmesh.federation.sync import repair_server
from factmesh.federation.sync.about import AboutExchange
from factmesh.federation.sync.authenticate import Peer, own_offer
from factmesh.federation.sync.checkpointer import Checkpointer
from factmesh.federation.sync.inquiries import Inquiries
from factmesh.federation.sync.receiver import BatchWriter, CheckedBatch
from factmesh.federation.sync.refusals import Refusals
from factmesh.federation.sync.repair_client import Done, RepairClient, Write
from factmesh.federation.sync.sender import InFlight, Sender, SyncContext, resume_at
from factmesh.federation.sync.wire import (
    CHECKPOINTS,
    About,
    Ack,
    CheckpointOffered,
    CheckpointReply,
    Copies,
    Decline,
    End,
    Frame,
    Inquiry,
    Recall,
    Reports,
    Subscribe,
    Totals,
    Want,
)
from factmesh.keys import Identity, Statement

_MAX_DECLINES = 1000
_UNCONFIRMED = (
    "The publisher was restored from a backup, and has yet to confirm that the domain is public."
)


class PeerProtocol:
    """One side of a session. It calls `wake` when it may have more frames to send."""

    def __init__(
        self, context: SyncContext, identity: Identity, peer: Peer, limits: Limits, wake: Done
    ) -> None:
        self.site = context.site
        self.peer = peer
        self.sender = Sender(context, peer.hello.largest, wake, peer.hello.features)
        self.checkpointer = Checkpointer(context.db, identity, self.sender, limits)
        self.about = AboutExchange(context.db, identity, peer)
        self.inquiries = Inquiries(context.db, identity, peer)
        self.declined: dict[str, str] = {}
        """The publisher's reason for each contract that it declines to serve."""
        self.behind: dict[str, int] = {}
        """The publisher's last reported backlog, by contract."""
        self._context = context
        self._identity = identity
        self._limits = limits
        self._confirms = CHECKPOINTS in peer.hello.features
        self._contracts = ContractRepository(context.db)
        self._replies: deque[Frame] = deque()
        self._subscribed: set[str] = set()
        self._rewound: set[str] = set()
        """The contracts that were requested from the start, until their first batch is stored."""
        self._had_files: set[str] = set()
        """The contracts whose batches have carried attachments."""
        self._served: set[str] = set()
        self._known_ended: set[str] = set()
        self._public_feeds = self._declines = 0
        self.repairs = RepairClient(context.db, identity, peer.site, self._replies)
        self.refresh()
        # Sent after our subscriptions, so the answer comes after every ending that the peer knows.
        self.repairs.recall()

    @property
    def accepts_large_frames(self) -> bool:
        """Whether the peer may send frames that hold assertions, and so are large."""
        return self.subscribes or (
            self.repairs.is_waiting and self._contracts.is_partner(self.peer.site)
        )

    @property
    def subscribes(self) -> bool:
        return bool(self._subscribed)

    @property
    def has_declined(self) -> bool:
        """Whether the peer has asked for a contract that this site did not honour."""
        return bool(self._declines)

    @property
    def must_ask_again(self) -> bool:
        """Whether shapes that refused an assertion have changed, which calls for a new session."""
        return any(map(Refusals(self._context.db).any_stale, self._subscribed - self._rewound))

    def refresh(self) -> None:
        """Send each subscription and each ending that this session has not yet carried."""
        self.about.refresh()
        records = self._contracts.with_partner(self.peer.site)
        # A publisher limits public subscriptions, so contracts in force go first.
        for record in sorted(records, key=lambda record: record.over_at is not None):
            if not record.outbound and record.acceptance and record.id not in self._subscribed:
                self._subscribed.add(record.id)
                if Refusals(self._context.db).any_stale(record.id):
                    self._rewound.add(record.id)
                mark = FROM_THE_START if record.id in self._rewound else record.mark
                counts = record.delivered, record.refused, record.refusal
                totals = Totals(*counts, record.withheld, record.expired)
                run = subscriber.shown_run(self._context.db, record.id) if self._confirms else None
                self._replies.append(
                    Subscribe(record.statement, record.acceptance, mark, record.ending, totals, run)
                )
                self._known_ended.update([record.id] if record.ending else ())
            elif record.id in self._subscribed or record.id in self._served:
                self._tell_of_ending(record)

    def next_frame(self, now: int, *, gathering: bool = False) -> Frame | None:
        """The next frame to send, which is no batch while the session is `gathering` entries.

        Raises `Refused` if the peer's key is retired or distrusted.
        """
        KeyHistories(self._context.db).check_current(self.peer.history)
        self._replies += self.checkpointer.due(now)
        if about := self.about.next_frame(now):
            return about
        if self._replies:
            return self._replies.popleft()
        if self.repairs.is_recalling or self._context.recovery.waits(now):
            return None
        return self.inquiries.next_frame() or (None if gathering else self.sender.next_batch(now))

    def receive(self, frame: Frame | CheckedBatch, now: int) -> Write | None:
        """Handle a frame. This or the `Write` raises `Refused` if the peer breaks the protocol."""
        match frame:
            case Subscribe() if contract_id(frame.offer) not in self._served:
                self._served.add(contract_id(frame.offer))
                return self._on_subscribe(frame, now)
            case CheckedBatch() if frame.batch.contract in self._subscribed:
                return self._if_key_is_current(partial(self._store, frame, now))
            case About():
                write = self.about.receive(frame)
                return write and self._if_key_is_current(write)
            case Ack():
                return partial(self._note_ack, frame, self.sender.acknowledged(frame))
            case CheckpointOffered() if frame.contract in self._subscribed:
                return self._if_key_is_current(partial(self._countersign, frame, now))
            case CheckpointReply():
                return self._if_key_is_current(
                    self.checkpointer.answered(frame, self.peer.history, now)
                )
            case End() if frame.contract in self._subscribed or frame.contract in self._served:
                return self._on_end(frame, now)
            case Decline(contract=None):  # A dialler refuses our `Hello` after we have begun.
                raise Refused(frame.reason)
            case Decline() if frame.contract in self._subscribed:
                self.declined[frame.contract] = frame.reason
                return None
            case Recall() | Want() if not any(isinstance(reply, Copies) for reply in self._replies):
                self._replies.append(repair_server.answer(self._context, self.peer, frame, now))
                return None
            case Inquiry():
                self.inquiries.on_inquiry(frame)
                return None
            case Reports():
                reports = self.inquiries.check(frame)
                return self._if_key_is_current(partial(self.inquiries.store, reports))
            case Copies() if self.repairs.is_waiting:
                write = self.repairs.receive(frame)
                return write and self._if_key_is_current(write)
        raise Refused("The peer sent an unexpected frame.")

    def _if_key_is_current(self, write: Write) -> Write:
        def checked(db: sqlite3.Connection) -> Done:
            KeyHistories(db).check_current(self.peer.history)
            return write(db)

        return checked

    def _tell_of_ending(self, record: ContractRecord) -> None:
        if record.ending and record.id not in self._known_ended:
            self._known_ended.add(record.id)
            self._replies.append(End(record.id, record.ending))

    def _on_subscribe(self, frame: Subscribe, now: int) -> Write | None:
        contract = contract_id(frame.offer)
        if record := self._contracts.get(contract):
            offer = record.offer if record.offer.subscriber == self.peer.site else None
        else:
            offer = own_offer(self._context.db, self._identity, self.peer.site, frame.offer)
        self._public_feeds += bool(offer and offer.open)
        if offer is None or (offer.open and self._public_feeds > MOST_PUBLIC_FEEDS):
            self._declines += 1
            if self._declines > _MAX_DECLINES:
                raise Refused("The peer keeps asking for contracts that it does not hold.")
            reason = "The publisher has no such offer." if offer is None else "Too many feeds."
            self._replies.append(Decline(reason, contract))
            return None
        check_acceptance(frame.acceptance, contract, offer)
        if frame.ending:
            check_ending(frame.ending, contract, offer)
            self._known_ended.add(contract)
        statement = record.statement if record else frame.offer
        return self._if_key_is_current(partial(self._subscribe, statement, frame, now))

    def _subscribe(
        self, offer: Statement, frame: Subscribe, now: int, db: sqlite3.Connection
    ) -> Done:
        contracts, contract = ContractRepository(db), contract_id(offer)
        contracts.add(self._context.site, offer, now, shown=True)
        record = contracts.get(contract)
        assert record is not None
        if record.offer.open:
            PublicDomains(db).end_if_closed(self._identity, contract, record.offer, now)
            evicted = contracts.forget_guests(self._limits.public_contracts, self.peer.site)
            publisher.forget_contracts(db, evicted)
        else:
            KeyHistories(db).learn(self.peer.history)
            self.inquiries.note_subscriber(db)
        record = contracts.get(contract) or record
        # A contract that was over before it was first served is owed no notices: nothing was sent.
        owed = record.acceptance or record.in_force(now) or frame.mark != FeedCursor()
        start, run = resume_at(db, frame.mark), None
        if owed:
            contracts.countersign(contract, frame.acceptance)
            contracts.advance(contract, frame.mark)
            if frame.totals:
                contracts.set_totals(contract, *astuple(frame.totals))
            if not start.position:
                contracts.reset_skipped(contract)
        if owed and self._confirms and contracts.get(contract):
            if frame.run and frame.run.receipt:
                publisher.take_back(db, self._identity, record, frame.run.receipt, now)
            run = publisher.open_run(db, record, frame.run, frame.mark, start.position, now)
        if frame.ending:
            contracts.end(contract, frame.ending, now)

        public = PublicDomains(self._context.db)

        def serve() -> None:
            if stored := self._contracts.get(contract):
                self._tell_of_ending(stored)
                pair = stored.offer.pairs[0]
                if stored.offer.open and not stored.ending and public.is_held(*pair):
                    self._replies.append(Decline(_UNCONFIRMED, contract))
                elif owed:
                    self.sender.start(stored, start, run)

        return serve

    def _on_end(self, frame: End, now: int) -> Write | None:
        record = self._contracts.get(frame.contract)
        if record is None or record.partner != self.peer.site or record.over_at is not None:
            return None
        check_ending(frame.ending, record.id, record.offer)
        self._known_ended.add(record.id)

        def write(db: sqlite3.Connection) -> Done:
            ContractRepository(db).end(record.id, frame.ending, now)
            return lambda: None

        return self._if_key_is_current(write)

    def _store(self, checked: CheckedBatch, now: int, db: sqlite3.Connection) -> Done:
        record = ContractRepository(db).get(checked.batch.contract)
        assert record is not None
        writer = BatchWriter(db, record, now, had_files=record.id in self._had_files)
        ack = writer.store(checked)
        if record.id in self._rewound:
            Refusals(db).note_asked_again(record.id)

        def acknowledge() -> None:
            self._rewound.discard(record.id)
            if checked.objects:
                self._had_files.add(record.id)
            self.behind[ack.contract] = checked.batch.behind
            self._replies.append(ack)

        return acknowledge

    def _note_ack(self, ack: Ack, batch: InFlight, db: sqlite3.Connection) -> Done:
        contracts = ContractRepository(db)
        counts = ack.stored, ack.refused, ack.refusal
        contracts.advance(ack.contract, ack.mark, *counts, batch.skipped)
        if ack.totals:
            contracts.set_totals(ack.contract, *astuple(ack.totals))
        if batch.in_run is None:
            return lambda: None
        run = publisher.record_batch(db, *batch.in_run, batch.cids, public=batch.public)
        return partial(self.checkpointer.recorded, run)

    def _countersign(self, frame: CheckpointOffered, now: int, db: sqlite3.Connection) -> Done:
        record = ContractRepository(db).get(frame.contract)
        assert record is not None
        check_checkpoint(frame.checkpoint, record.id, record.offer)
        if frame.checkpoint.history != self.peer.history.data:
            raise Refused("The checkpoint is not under the peer's current key.")
        answer = subscriber.countersign(db, self._identity, frame.checkpoint, now)
        if isinstance(answer, str):
            return partial(self._replies.append, CheckpointReply(record.id, reason=answer))
        return partial(self._replies.append, CheckpointReply(record.id, answer))
