"""The publisher's record of what it has sent under each contract.

A batch is recorded when it is acknowledged, so sending waits for no write. In case the `Ack` is
lost, the batch carries its own record as an encrypted slip, which the subscriber hands back.
"""

import secrets
import sqlite3
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate

import msgspec
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from factmesh.errors import Refused
from factmesh.federation.checkpoints.runs import Run, Runs
from factmesh.federation.checkpoints.statements import (
    OUT_OF_STEP,
    Checkpoint,
    Countersigned,
    ShownRun,
    clock_dispute,
    digest_of,
)
from factmesh.federation.checkpoints.tree import RunTree, delete_runs
from factmesh.federation.contracts.cursor import FeedCursor
from factmesh.federation.contracts.repository import ContractRecord
from factmesh.keys import Identity, KeyHistory, Statement
from factmesh.store import Cursor, Log


class SentBatch(msgspec.Struct, frozen=True, array_like=True):
    """The content of a slip: what one batch held, and its run's totals after it."""

    batches: int
    size: int
    withheld: int
    expired: int
    mark: FeedCursor
    head: Cursor
    steps: list[int]
    """The `differences` of the log positions of its copies."""

    def slip(self, run: Run) -> bytes:
        return bytes(SecretBox(run.secret).encrypt(msgspec.msgpack.encode(self)))

    def applied_to(self, run: Run) -> Run:
        return run._replace(
            batches=self.batches,
            size=self.size,
            withheld=self.withheld,
            expired=self.expired,
            state=msgspec.msgpack.encode(self.mark),
        )


def mark_of(run: Run) -> FeedCursor:
    """The feed cursor after the last recorded batch of a publisher's run."""
    return msgspec.msgpack.decode(run.state, type=FeedCursor)


def record_batch(
    db: sqlite3.Connection, run: Run, sent: SentBatch, cids: Mapping[int, str], *, public: bool
) -> Run:
    """Append an acknowledged batch to its run, and return the run as it is stored."""
    stored = Runs(db).latest(run.contract)
    if stored is None or stored.id != run.id:
        raise Refused(OUT_OF_STEP)
    return _append(db, stored, sent, cids, public=public)


def _append(
    db: sqlite3.Connection, stored: Run, sent: SentBatch, cids: Mapping[int, str], *, public: bool
) -> Run:
    if sent.batches != stored.batches + 1:  # It is recorded already, or one before it is not.
        return stored
    tree = RunTree(db, stored)
    tree.add_positions(list(accumulate(sent.steps)), cids)
    if public and sent.steps:
        tree.keep_only_peaks(sent.size)
    Runs(db).advance(stored := sent.applied_to(stored))
    return stored


def open_run(
    db: sqlite3.Connection,
    record: ContractRecord,
    shown: ShownRun | None,
    mark: FeedCursor,
    start: int,
    now: int,
) -> Run:
    """The run for a subscriber that asks for `mark` and is served from the position `start`.

    If both parties agree on all that was sent, the run goes on, or after a restore a new run
    continues it. Otherwise a new run covers only what is sent from here on.
    """
    runs, public = Runs(db), record.offer.open
    agreed = _agreed(db, record, shown) if shown and start == mark.position else None
    if shown and agreed and mark_of(agreed) == mark:
        # A subscriber that lacks the last receipt has had its files copied back by hand.
        was_restored = shown.restored or shown.receipt != runs.checkpoint(record.id)
        if public and was_restored:  # It has one run at a time, which is then signed again.
            runs.delete_checkpoints(record.id)
        was_restored |= runs.restored_during(agreed)
        if agreed == runs.latest(record.id) and (public or not was_restored):
            return agreed
        run = agreed._replace(parent=agreed.number, base=agreed.size)
    else:
        run = Run(record.id, b"", now, whole=not start, start=start)
    last = runs.checkpoint(record.id)
    run = run._replace(
        id=secrets.token_bytes(16),
        secret=secrets.token_bytes(SecretBox.KEY_SIZE),
        previous=digest_of(last.checkpoint) if last else b"",
    )
    spare = runs.all(record.id) if public else runs.unused(record.id)
    delete_runs(db, [other for other in spare if other.number != run.parent])
    RunTree(db, run := runs.add(run)).inherit()
    return run


def _agreed(db: sqlite3.Connection, record: ContractRecord, shown: ShownRun) -> Run | None:
    """Record the batches whose `Ack` was lost, and return the run as far as the subscriber is."""
    run, public, sent = Runs(db).named(record.id, shown.id), record.offer.open, None
    for slip in shown.slips:
        if run is None or (sent := _read_slip(run, slip)) is None or not Log(db).has(sent.head):
            return None
        run = _append(db, run, sent, {}, public=public)
    if run is None or sent is None or sent.batches > run.batches:
        return None
    if public and sent.batches < run.batches:  # Too little of its tree is kept to go back.
        return None
    return sent.applied_to(run) if RunTree(db, run).root(sent.size) == shown.root else None


def _read_slip(run: Run, slip: bytes) -> SentBatch | None:
    try:
        return msgspec.msgpack.decode(SecretBox(run.secret).decrypt(slip), type=SentBatch)
    except CryptoError:
        return None


def sign_checkpoint(
    db: sqlite3.Connection, identity: Identity, record: ContractRecord, run: Run, now: int
) -> Statement:
    root, pending = RunTree(db, run).root(run.size), count_pending(db, record, run)
    about = record.id, run.id, run.began, bool(run.whole), run.previous
    body = Checkpoint(*about, now, run.size, root, run.withheld, run.expired, pending)
    return Statement.sign(identity, body)


def count_pending(db: sqlite3.Connection, record: ContractRecord, run: Run) -> int:
    """How many entries of the offered domains a run has neither acknowledged nor skipped."""
    log, position = Log(db), mark_of(run).position
    if record.over_head is None:
        return sum(log.count_after(*pair, position) for pair in record.offer.pairs)
    return count_between(log, record, position, record.over_head)


def count_between(log: Log, record: ContractRecord, after: int, until: int) -> int:
    """How many entries of the offered domains lie in (`after`, `until`]."""
    pairs = record.offer.pairs if after < until else ()
    return sum(len(log.positions(*pair, after, until=until)) for pair in pairs)


def store_countersigned(
    db: sqlite3.Connection, record: ContractRecord, signed: Countersigned
) -> None:
    Runs(db).add_checkpoint(signed)
    if record.offer.open:
        Runs(db).delete_checkpoints(record.id, kept=1)


def take_back(
    db: sqlite3.Connection,
    identity: Identity,
    record: ContractRecord,
    signed: Countersigned,
    now: int,
) -> None:
    """Store a subscriber's last receipt, which a lost frame or a restore may have kept from us."""
    with suppress(Refused):
        if signed != Runs(db).checkpoint(record.id):
            signed.check(record.id, record.offer)
            signer = KeyHistory.read(signed.checkpoint.history)
            is_own = identity.history.data.startswith(signer.data)
            is_safe = is_own and signer.current not in identity.history.stolen
            if is_safe and not clock_dispute(signed.at, now):
                store_countersigned(db, record, signed)


def forget_contracts(db: sqlite3.Connection, contracts: list[str]) -> None:
    """Delete the runs and checkpoints of public subscriptions that were evicted."""
    for contract in contracts:
        delete_runs(db, Runs(db).all(contract))
        Runs(db).delete_checkpoints(contract)
