"""The publisher's half of a session: one feed for each contract, each a cursor over the log."""

import heapq
import itertools
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from factmesh.assertion import Assertion
from factmesh.assertion.dataset import VERSION_KIND, is_commit
from factmesh.errors import Refused
from factmesh.federation.checkpoints.publisher import SentBatch, count_between
from factmesh.federation.checkpoints.runs import Run
from factmesh.federation.checkpoints.statements import RunState
from factmesh.federation.checkpoints.tree import differences
from factmesh.federation.contracts.cursor import FeedCursor
from factmesh.federation.contracts.delegation import DelegationChain, Delegations
from factmesh.federation.contracts.key_trust import KeyHistories
from factmesh.federation.contracts.public_domains import TokenBucket
from factmesh.federation.contracts.release_check import ReleaseCheck, Verdict
from factmesh.federation.contracts.repository import ContractRecord, ContractRepository
from factmesh.federation.sync.recovery import RecoveryDeadline
from factmesh.federation.sync.subscription_index import IdleFeed, SubscriptionIndex
from factmesh.federation.sync.wire import BATCH_BYTES, DATASETS, WINDOW, Ack, Batch
from factmesh.store import Cursor, Entry, Hidden, Inspection, Log, Objects

_STEP_ENTRIES = 1000
_FEW_COPIES = 100
_KEPT_OBJECTS = 10_000

# What a public subscriber's step costs beside the bytes that it reads, counted as bytes.
_STEP_COST = 4096
_ENTRY_COST = 256
_COUNT_COST = 4

Attached = tuple[str, str]
"""A source, and the CID of a file that it has attached."""


@dataclass(frozen=True)
class SyncContext:
    """The state that all of a site's sessions share. `db` is for reading."""

    site: str
    db: sqlite3.Connection
    index: SubscriptionIndex
    rate_limit: TokenBucket
    recovery: RecoveryDeadline


@dataclass
class _Feed:
    contract: str
    public: bool
    mark: FeedCursor
    run: Run | None
    """As far as it is sent, if the subscriber takes part in checkpoints."""
    withheld: int = 0
    expired: int = 0
    """Like `withheld`, the entries that were skipped since the last batch."""
    acknowledged: FeedCursor | None = None
    behind: int = 0
    idle: IdleFeed | None = None
    unannounced: bool = True
    """Whether a batch must be sent even if it is empty, to confirm that the contract is served."""
    histories: dict[str, bytes] = field(default_factory=dict)
    attached: set[Attached] = field(default_factory=set)
    """The attachments that the subscriber is known to have."""


class InFlight(NamedTuple):
    """What is kept of a batch until it is acknowledged."""

    contract: str
    mark: FeedCursor
    attached: set[Attached]
    skipped: tuple[int, int]
    """How many entries were withheld, and how many had expired."""
    public: bool
    cids: dict[int, str]
    """Those of its copies, by log position."""
    in_run: tuple[Run, SentBatch] | None


def resume_at(db: sqlite3.Connection, mark: FeedCursor) -> FeedCursor:
    """Where a feed starts for a subscriber that shows `mark`."""
    delegations = Delegations(db)
    history = mark.history.removesuffix(delegations.stamp_at(mark.position))
    if (
        mark.position
        and history != mark.history
        and Log(db).has(Cursor(mark.position, history))
        and delegations.has_regrant(mark.regrant)
    ):
        return mark._replace(history=history)
    # After a restore from a backup, the same positions hold other things. Start again.
    return FeedCursor(regrant=delegations.last_regrant())


def size_with_attachments(assertion: Assertion, objects: Objects) -> int:
    size = len(assertion.data)
    for cid in assertion.header.attachments:
        size += objects.size(cid) or 0
    return size


def backlog(log: Log, record: ContractRecord, position: int) -> int:
    return sum(log.count_after(source, domain, position) for source, domain in record.offer.pairs)


def _plain(entry: Entry) -> Entry:
    """A dataset's version as a subscriber judges it that knows no datasets."""
    header = replace(entry.assertion.header, dataset=None)
    return entry._replace(assertion=replace(entry.assertion, header=header))


class Sender:
    """Builds one subscriber's batches from its feeds, with at most `WINDOW` unacknowledged."""

    def __init__(
        self,
        context: SyncContext,
        largest: int,
        wake: Callable[[], None],
        features: tuple[str, ...] = (),
    ) -> None:
        self._knows_datasets = DATASETS in features
        self._context = context
        self._log = Log(context.db)
        self._delegations = Delegations(context.db)
        self._largest = largest
        self._wake = wake
        self._feeds: dict[str, _Feed] = {}
        self._ready: deque[_Feed] = deque()
        self._unacknowledged: deque[InFlight] = deque()

    @property
    def idle(self) -> bool:
        return not self._feeds

    @property
    def throttled(self) -> bool:
        """Whether a feed waits only for the public rate limit or for recovery."""
        return bool(self._ready) and len(self._unacknowledged) < WINDOW

    @property
    def is_at_rest(self) -> bool:
        """Whether every batch is acknowledged, and no feed has more to send."""
        return not (self._ready or self._unacknowledged)

    def is_trickle(self, batch: Batch) -> bool:
        """Whether the batch that was just built shows that entries come fast, but few at once."""
        is_busy = len(batch.copies) > 1 or len(self._unacknowledged) > 1
        return is_busy and 0 < len(batch.copies) < _FEW_COPIES and not batch.behind

    def caught_up(self, record: ContractRecord) -> bool:
        """Whether all is sent and `record` has the last acknowledgement and final counts."""
        feed = self._feeds.get(record.id)
        return bool(feed and feed.idle and feed.acknowledged == record.mark) and all(
            batch.contract != record.id for batch in self._unacknowledged
        )

    def start(self, record: ContractRecord, mark: FeedCursor, run: Run | None) -> None:
        """Serve a contract from a cursor that `resume_at` has given."""
        self._feeds[record.id] = feed = _Feed(record.id, record.offer.open, mark, run)
        self._ready.append(feed)

    def close(self) -> None:
        for feed in self._feeds.values():
            if feed.idle:
                self._context.index.remove(feed.idle)

    def acknowledged(self, ack: Ack) -> InFlight:
        if not self._unacknowledged or self._unacknowledged[0][:2] != (ack.contract, ack.mark):
            raise Refused("The peer acknowledged what it was not sent.")
        batch = self._unacknowledged.popleft()
        feed = self._feeds[ack.contract]
        feed.acknowledged = ack.mark
        if not ack.refused and len(feed.attached) < _KEPT_OBJECTS:
            feed.attached |= batch.attached
        return batch

    def passed(self, contract: str) -> int:
        """How many entries an idle feed has let go by, and has yet to count as withheld."""
        idle = self._feeds[contract].idle
        return self._context.index.passed(idle) if idle and idle.record.over_at is None else 0

    def flush(self, contract: str) -> None:
        """Wake an idle feed, so that it reports what it has let go by."""
        if idle := self._feeds[contract].idle:
            self._context.index.wake({idle})

    def next_batch(self, now: int) -> Batch | None:
        """The next batch of any feed, round robin. Each step reads a bounded part of the log."""
        for _ in range(len(self._ready) if len(self._unacknowledged) < WINDOW else 0):
            feed = self._ready.popleft()
            if feed.public and not self._context.rate_limit.has_capacity(now):
                self._ready.append(feed)
            elif batch := self._step(feed, now):
                if not feed.idle:
                    self._ready.append(feed)
                return batch
        return None

    def _step(self, feed: _Feed, now: int) -> Batch | None:
        context, before = self._context, feed.mark
        # Commits land between our queries. Stopping at this head, the step skips no entry of one
        # domain for a later one of another, and sends none that follows an ending.
        head = self._log.head().position
        if (record := ContractRepository(context.db).get(feed.contract)) is None:
            raise Refused("The subscription was dropped at a limit, and must be shown again.")
        release = ReleaseCheck(context.db, context.site, now)
        builder = _BatchBuilder(context.db, self._largest, feed.attached)
        terms = len(record.acceptance.body) if feed.public and record.acceptance else 0
        read = count = 0
        for mark, entry in self._pending(record, feed.mark, head):
            count += 1
            if entry:
                verdict = release.judge(record, entry)
                is_version = entry.assertion.header.kind == VERSION_KIND
                if is_version and not (self._knows_datasets or verdict.denial_reason):
                    verdict = release.judge(record, _plain(entry))
                is_due = not (
                    verdict.denial_reason or self._is_early_commit(feed, entry, release, now)
                )
                if not (is_due and builder.add(entry, verdict)):
                    _count_skipped(context.db, feed, record, entry, now)
                read += max(len(entry.assertion.data), _ENTRY_COST, terms)
            feed.behind -= mark.position != feed.mark.position
            feed.mark = mark
            if max(read, builder.size) >= BATCH_BYTES:
                break
        if feed.public:
            context.rate_limit.spend(_STEP_COST + terms + max(read, builder.size))
        histories = self._new_histories(feed, record)
        if count < _STEP_ENTRIES and max(read, builder.size) < BATCH_BYTES:  # It has read all.
            feed.behind = 0
            feed.idle = IdleFeed(record, partial(self._on_new_entries, feed), feed.mark.position)
            context.index.add(feed.idle)
            if feed.mark == before and not (histories or feed.unannounced or feed.withheld):
                return None
        elif feed.behind <= 0:
            feed.behind = backlog(self._log, record, feed.mark.position)
            context.rate_limit.spend(feed.behind * _COUNT_COST if feed.public else 0)
        feed.unannounced = False
        stamp = self._delegations.stamp_at(feed.mark.position)
        mark = feed.mark._replace(history=feed.mark.history + stamp)
        state = self._note_sent(feed, mark, builder)
        return Batch(
            record.id,
            mark,
            builder.copies,
            [chain.statements for chain in builder.chains],
            list(builder.objects.values()),
            histories,
            builder.oversized,
            feed.behind,
            state,
        )

    def _note_sent(self, feed: _Feed, mark: FeedCursor, built: "_BatchBuilder") -> RunState | None:
        """Keep a batch until it is acknowledged, and add it to the feed's run."""
        skipped, in_run, state = (feed.withheld, feed.expired), None, None
        if run := feed.run:
            size, steps = run.size + len(built.cids), differences(list(built.cids))
            totals = run.withheld + feed.withheld, run.expired + feed.expired
            sent = SentBatch(run.batches + 1, size, *totals, mark, self._log.head(), steps)
            state = RunState(run.id, bool(run.whole), sent.batches, *totals, sent.slip(run))
            feed.run, in_run = sent.applied_to(run), (run, sent)
        feed.withheld = feed.expired = 0
        self._unacknowledged.append(
            InFlight(feed.contract, mark, built.attached, skipped, feed.public, built.cids, in_run)
        )
        return state

    def _is_early_commit(self, feed: _Feed, entry: Entry, release: ReleaseCheck, now: int) -> bool:
        """Whether another feed has yet to send a dataset's records, and so will send its commit."""
        header, db = entry.assertion.header, self._context.db
        return is_commit(header) and any(
            record.in_force(now) and not release.judge(record, entry).denial_reason
            for other in self._feeds.values()
            if other is not feed and other.mark.position < entry.cursor.position
            if (record := ContractRepository(db).get(other.contract))
        )

    def _pending(
        self, record: ContractRecord, mark: FeedCursor, head: int
    ) -> Iterator[tuple[FeedCursor, Entry | None]]:
        """Passed entries whose forwarding has been permitted since, and then new entries."""
        seen = set()
        regrants = self._delegations.regrants_after(mark.regrant, _STEP_ENTRIES)
        for serial, position in regrants:
            due = position <= mark.position and position not in seen
            seen.add(position)
            yield (mark := mark._replace(regrant=serial)), self._log.at(position) if due else None
        if len(regrants) == _STEP_ENTRIES:  # A dataset's commit must not overtake the rest.
            return
        runs = (
            self._log.positions(*pair, mark.position, _STEP_ENTRIES) for pair in record.offer.pairs
        )
        step = itertools.islice(heapq.merge(*runs), _STEP_ENTRIES)
        for entry in self._log.each([position for position in step if position <= head]):
            yield FeedCursor(*entry.cursor, mark.regrant), entry

    def _new_histories(self, feed: _Feed, record: ContractRecord) -> list[bytes]:
        """Unsent key histories of the sources, which a subscriber may know only through us."""
        known = filter(None, map(KeyHistories(self._context.db).of, record.offer.sources))
        new = {keys.site: keys.data for keys in known if feed.histories.get(keys.site) != keys.data}
        feed.histories |= new
        return list(new.values())

    def _on_new_entries(self, feed: _Feed, seen: Cursor) -> None:
        if feed.idle and (skipped := feed.idle.skipped):
            record = ContractRepository(self._context.db).get(feed.contract)
            if record and record.over_head is not None and record.over_head < seen.position:
                skipped = count_between(self._log, record, feed.mark.position, record.over_head)
            feed.withheld += skipped
        if seen.position > feed.mark.position:
            feed.mark = FeedCursor(*seen, feed.mark.regrant)
        feed.idle = None
        self._ready.append(feed)
        self._wake()


def _count_skipped(
    db: sqlite3.Connection, feed: _Feed, record: ContractRecord, entry: Entry, now: int
) -> None:
    """Count an entry that is not sent, unless it has had its turn or came after the contract."""
    position = entry.cursor.position
    if position > feed.mark.position and (record.over_head is None or position <= record.over_head):
        aged_out = entry.purged and Inspection(db).was_aged_out(position)
        if aged_out or entry.why_hidden(now) in (Hidden.TOO_OLD, Hidden.TRANSIENT):
            feed.expired += 1
        else:
            feed.withheld += 1


class _BatchBuilder:
    def __init__(self, db: sqlite3.Connection, largest: int, known: set[Attached]) -> None:
        self.copies: list[tuple[bytes, int]] = []
        self.cids: dict[int, str] = {}
        self.chains: list[DelegationChain] = []
        self.objects: dict[str, bytes] = {}
        self.attached: set[Attached] = set()
        self.oversized: list[str] = []
        self.size = 0
        self._db = db
        self._store = Objects(db)
        self._largest = largest
        self._known = known

    def add(self, entry: Entry, verdict: Verdict) -> bool:
        """Add a copy of an entry. Returns False if it is too large for the subscriber."""
        assertion = entry.assertion
        attached = assertion.header.attachments
        if size_with_attachments(assertion, self._store) > self._largest:
            self.oversized.append(assertion.cid)
            return False
        if verdict.notice:
            self.cids[Log(self._db).position_of(verdict.notice.cid) or 0] = verdict.notice.cid
            self._copy(verdict.notice.data, 0)
        first, *others = map(self._number, verdict.chains) if verdict.chains else (0,)
        self.cids[entry.cursor.position] = assertion.cid
        self._copy(assertion.data, first)
        for number in others:
            self.copies.append((b"", number))
        source = assertion.header.source
        for cid in attached:
            needed = cid not in self.objects and (source, cid) not in self._known
            if needed and (data := self._store.get(cid)) is not None:
                self.objects[cid] = data
                self.size += len(data)
            # The subscriber discards a transient assertion's files with it.
            if not assertion.header.transient:
                self.attached.add((source, cid))
        return True

    def _copy(self, data: bytes, chain: int) -> None:
        self.copies.append((data, chain))
        self.size += len(data)

    def _number(self, chain: DelegationChain) -> int:
        if chain not in self.chains:
            self.chains.append(chain)
            self.size += sum(len(offer.history) + len(offer.body) for offer in chain.statements)
        return self.chains.index(chain) + 1
