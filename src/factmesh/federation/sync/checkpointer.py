"""When a publisher signs a checkpoint, and what it does with the answer.

A checkpoint follows a change as soon as the feed is quiet, or after `checkpoint_seconds` if it is
never quiet. After a first burst there is one in that time at most.
"""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass

from factmesh.config.limits import Limits
from factmesh.errors import Refused
from factmesh.federation.checkpoints import publisher
from factmesh.federation.checkpoints.runs import Run, Runs
from factmesh.federation.checkpoints.statements import Checkpoint, Countersigned, clock_dispute
from factmesh.federation.contracts.repository import ContractRecord, ContractRepository
from factmesh.federation.sync.sender import Sender
from factmesh.federation.sync.wire import CheckpointOffered, CheckpointReply
from factmesh.formats import times
from factmesh.keys import Identity, KeyHistory, Statement

LOOK_SECONDS = 0.5
"""How often the feeds are looked at. One that has not moved between two looks is quiet."""
_BURST = 20


@dataclass
class _Schedule:
    run: Run
    """As far as it is acknowledged and on disk."""
    counts: tuple[int, int, int] | None
    """Those of the last checkpoint of this run."""
    signed_at: int
    pending: int = 0
    """What the last checkpoint counts as pending."""
    changed_at: int | None = None
    activity: tuple[int, int] | None = None
    credit: float = _BURST
    flushed: bool = False
    unanswered: Statement | None = None


class Checkpointer:
    """Makes the checkpoints for the contracts that one session serves."""

    def __init__(
        self, db: sqlite3.Connection, identity: Identity, sender: Sender, limits: Limits
    ) -> None:
        self.waiting = False
        """Whether a change awaits a checkpoint, so that `due` must be called again soon."""
        self._db = db
        self._identity = identity
        self._sender = sender
        self._interval = limits.checkpoint_seconds * times.SECOND
        self._heartbeat = limits.checkpoint_heartbeat_seconds * times.SECOND
        self._schedules: dict[str, _Schedule] = {}
        self._looked = 0

    def recorded(self, run: Run) -> None:
        """Note that an acknowledged batch is on disk."""
        self.waiting = True
        if schedule := self._schedules.get(run.contract):
            schedule.run = run
            return
        self._schedules[run.contract] = schedule = _Schedule(run, None, 0)
        if signed := Runs(self._db).checkpoint(run.contract, run=run.id):
            last = signed.checkpoint.read(Checkpoint)
            schedule.counts = last.sent, last.withheld, last.expired
            schedule.signed_at, schedule.pending = last.issued, last.pending

    def due(self, now: int) -> list[CheckpointOffered]:
        if 0 <= (elapsed := now - self._looked) < LOOK_SECONDS * times.SECOND:
            return []
        self._looked, self.waiting, frames = now, False, []
        for contract, schedule in self._schedules.items():
            schedule.credit = min(_BURST, schedule.credit + max(0, elapsed) / self._interval)
            if self._is_due(schedule, now) and (record := self._record(contract)):
                is_changed, schedule.signed_at = self._is_changed(schedule), now
                stored = Runs(self._db).named(contract, schedule.run.id)
                if stored is None:  # A newer session has replaced the run.
                    continue
                if record.offer.open:  # Only the latest root of its tree can be computed.
                    schedule.run = stored
                if is_changed or record.in_force(now):
                    frames.append(self._sign(schedule, record, now))
        return frames

    def answered(
        self, reply: CheckpointReply, peer: KeyHistory, now: int
    ) -> Callable[[sqlite3.Connection], Callable[[], None]]:
        """Check the subscriber's answer, and return the write that stores it."""
        schedule, record = self._schedules.get(reply.contract), self._record(reply.contract)
        if schedule is None or schedule.unanswered is None or record is None:
            raise Refused("The peer answered a checkpoint that it was not sent.")
        dispute: str | None = reply.reason or "The subscriber gave no reason."
        signed = reply.countersignature and Countersigned(
            schedule.unanswered, reply.countersignature
        )
        schedule.unanswered, self.waiting = None, True
        if signed:
            signed.check(record.id, record.offer)
            if signed.countersignature.history != peer.data:
                raise Refused("The countersignature is not under the peer's current key.")
            dispute = clock_dispute(signed.at, now)

        def write(db: sqlite3.Connection) -> Callable[[], None]:
            Runs(db).set_dispute(schedule.run, dispute)
            if signed and not dispute and ContractRepository(db).get(record.id):
                publisher.store_countersigned(db, record, signed)
            return lambda: None

        return write

    def _record(self, contract: str) -> ContractRecord | None:
        return ContractRepository(self._db).get(contract)

    def _is_changed(self, schedule: _Schedule) -> bool:
        """Whether the counts have moved, or less is pending than the last checkpoint says.

        More pending is no change: the counts follow once those entries have had their turn.
        """
        if schedule.counts != schedule.run.counts:
            return True
        if not schedule.pending or (record := self._record(schedule.run.contract)) is None:
            return False
        return publisher.count_pending(self._db, record, schedule.run) < schedule.pending

    def _is_due(self, schedule: _Schedule, now: int) -> bool:
        run = schedule.run
        passed = self._sender.passed(run.contract)
        is_quiet = schedule.activity == (run.batches, passed)
        schedule.activity = run.batches, passed
        if schedule.unanswered:
            return False
        if not (passed or self._is_changed(schedule)):
            return abs(now - schedule.signed_at) >= self._heartbeat
        self.waiting = True
        schedule.changed_at = schedule.changed_at or now
        if schedule.credit < 1 or not (
            is_quiet or abs(now - schedule.changed_at) >= self._interval
        ):
            return False
        if passed and (not schedule.flushed or schedule.counts == run.counts):
            self._sender.flush(run.contract)  # So that a batch counts them as withheld.
            schedule.flushed = True
            return False
        return True

    def _sign(self, schedule: _Schedule, record: ContractRecord, now: int) -> CheckpointOffered:
        statement = publisher.sign_checkpoint(self._db, self._identity, record, schedule.run, now)
        schedule.unanswered, schedule.counts = statement, schedule.run.counts
        schedule.pending = statement.read(Checkpoint).pending
        schedule.changed_at, schedule.flushed = None, False
        schedule.credit -= 1
        return CheckpointOffered(record.id, statement)
