"""A member's copy of the log. Its writes go through the stream, and it applies the others'."""

import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

import msgspec
import trio
import zstandard

from factmesh.cluster.changeset import Change, Recorder, packed
from factmesh.cluster.commit_order import CommitId, Committed
from factmesh.cluster.commit_slot import CommitSlot
from factmesh.cluster.journal import Uncertain
from factmesh.cluster.nats import ANSWER_SECONDS, NoQuorum
from factmesh.errors import Unavailable
from factmesh.runtime.leases import Leases
from factmesh.store import own_tables
from factmesh.store.sqlite.changes import Reaction
from factmesh.store.sqlite.database import LOG_FORMAT, Database, NotCurrent, Write, connect, fail
from factmesh.store.sqlite.migration import Format

Result = TypeVar("Result")

_read_changes = msgspec.msgpack.Decoder(list[Change]).decode
_logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.1
_BRIEF_SECONDS = 1
_RECENT_SECONDS = 2
_HICCUP_SECONDS = ANSWER_SECONDS + 1
"""Long enough for a request that NATS has dropped to be sent again."""
_HALTED = "The cluster is being recovered. If that was cut short, run `factmesh cluster recover`."
_SLOW = "NATS is slow to answer, or this member is still catching up."


@dataclass
class CommitCounts:
    """This member's commits, lost conflicts and time spent, since it started."""

    won: int = 0
    lost: int = 0
    turn_seconds: float = 0
    following_seconds: float = 0


def tip_in(db: sqlite3.Connection, cluster: str) -> CommitId | None:
    """The last cluster transaction that a log has applied, or None if the log is not a replica."""
    row = db.execute("SELECT sequence, id FROM replica WHERE cluster = ?", (cluster,)).fetchone()
    return CommitId(*row) if row else None


def tip_of(path: Path, cluster: str) -> CommitId | None:
    """The last cluster transaction in the log file at `path`, or None if there is none."""
    if not path.exists():
        return None
    try:
        with closing(connect(path)) as db:
            return tip_in(db, cluster)
    except sqlite3.Error as error:
        raise Unavailable(
            f"{path} cannot be opened: {error}. If it is damaged, move it aside, and this member "
            "copies the log of another."
        ) from None


def set_tip(cluster: str, tip: CommitId | None, db: sqlite3.Connection) -> None:
    """Move a log to a place in a new stream, or with None mark it as one to be replaced."""
    db.execute("DELETE FROM replica WHERE cluster = ?", (cluster,))
    if tip:
        db.execute("INSERT INTO replica (cluster, sequence, id) VALUES (?, ?, ?)", (cluster, *tip))
    note_trim(0, db)


def last_trim(db: sqlite3.Connection) -> int:
    """The sequence number before which the stream was last cut off."""
    return int(db.execute("SELECT sequence FROM trimmed").fetchone()[0])


def note_trim(floor: int, db: sqlite3.Connection) -> None:
    """Record a trim. When NATS 2.9 restarts it drops all that preceded a trim, so this follows."""
    db.execute("UPDATE trimmed SET sequence = ?", (floor,))


class Replica(Database):
    """The `Database` of a cluster's member. See that class for the rules that writes must keep."""

    def __init__(
        self,
        path: Path,
        cluster: str,
        slot: CommitSlot,
        patience: float,
        format_: Format = LOG_FORMAT,
        leases: Leases | None = None,
        before_commit: Callable[[sqlite3.Connection], None] = lambda _: None,
    ) -> None:
        """Open the log. One that has never been this cluster's is marked as its starting point.

        `before_commit` is a write function that ends each of this member's transactions.
        """
        super().__init__(path, format_, leases)
        if tip_in(self._writer, cluster) is None:
            set_tip(cluster, CommitId(), self._writer)
        self.tip = tip_in(self._writer, cluster) or CommitId()
        self._before_commit = before_commit
        self.commit_counts = CommitCounts()
        self.fault: Unavailable | None = None
        """Why the log cannot apply the cluster's transactions."""
        self.objection: Callable[[], Unavailable | None] = lambda: None
        """Why the log may lack acknowledged writes, even if it has all of the stream."""
        self.version = format_.version
        self.cluster = cluster
        self.is_halted = False
        self._patience = patience
        self._slot, self._journal = slot, slot.journal
        self._journal.rewind(self.tip)
        self._recorder = Recorder(self._writer)

    async def keep_up(self) -> None:
        """Keep applying the other members' transactions."""
        while True:
            changed = self._journal.changed.next_event
            if not self._journal.unapplied:
                await changed.wait()
                continue
            async with self._committing:
                with trio.CancelScope(shield=True), suppress(Unavailable):
                    await self.catch_up()
            if self.fault:
                await trio.sleep(_BRIEF_SECONDS)

    async def take_backlog(self) -> None:
        """Catch up at start-up, so that requests do not time out behind a long backlog."""
        with trio.move_on_after(2 * _HICCUP_SECONDS):
            await self._journal.asked.wait()
        last, tip = self._journal.last, None
        while tip != (tip := self.tip):
            with trio.move_on_after(self._patience):
                await self.reach(last)
                return

    @property
    def obstacle(self) -> Unavailable | None:
        """What is known to keep this member from being current."""
        return self.fault or self.objection() or self._journal.outage

    async def barrier(self, *, recent: bool = False) -> None:
        """Wait until this log has all that the stream's leader says is committed.

        A short outage, as in an election, is waited out. In a long one it raises at once.
        """
        journal = self._journal
        with trio.move_on_after(self._patience + _HICCUP_SECONDS):
            while not (self.fault or self.objection()):
                await journal.wait_out_outage(self._patience)
                if journal.outage:
                    break
                with suppress(NoQuorum):
                    await journal.poll(_RECENT_SECONDS if recent else 0)
                    await self.reach(max(journal.last, journal.order.seen))
                    if journal.is_anchored and not self.obstacle:
                        return
                await trio.sleep(_RETRY_SECONDS)
        raise NotCurrent(self.obstacle or _SLOW)

    async def doubt(self) -> Unavailable | None:
        """Why this member cannot show within some seconds that it is current, or None."""
        with trio.move_on_after(_HICCUP_SECONDS), suppress(NotCurrent):
            await self.barrier(recent=True)
            return None
        return self.obstacle or Unavailable(_SLOW)

    async def reach(self, sequence: int) -> None:
        """Wait until the log has applied the stream up to `sequence`, or a fault or long outage."""
        journal = self._journal
        while not self.fault:
            is_pending = journal.unapplied and journal.unapplied[0].tip.sequence <= sequence
            if not is_pending and journal.order.seen >= sequence:
                return
            if is_pending or not journal.outage:
                await journal.changed.next_event.wait()
                continue
            await journal.wait_out_outage(_HICCUP_SECONDS)
            if journal.outage:
                return

    async def halt(self) -> None:
        """Apply what the stream still has, and then commit and apply nothing until a restart."""
        with trio.move_on_after(self._patience):
            await self.reach(self._journal.last)
        await self._journal.stream.give_up()
        async with self._committing:
            self.is_halted, self.fault = True, Unavailable(_HALTED)
        self._journal.changed.notify()

    async def write_locally(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """Run a write on a halted log, and send it to no other member."""
        assert self.is_halted
        return await self._write(work, [], super()._commit_group)

    def _check_running(self) -> None:
        if self.is_halted:
            raise Unavailable(_HALTED)

    async def _commit_group(self, group: list[Write]) -> None:
        spent = 0.0
        try:
            while True:
                await self._slot.wait()
                began = time.monotonic()
                if await self._attempt(group, began - spent):
                    return
                spent += time.monotonic() - began
                await self._journal.wait_for_quorum()
        except Unavailable as error:
            fail(group, error)
        except Exception:  # No write may keep the result of an attempt that was not committed.
            _logger.exception("A write has failed.")
            fail(group, Uncertain("This member met a fault of its own. Its log has the details."))
        finally:
            if self._writer.in_transaction:
                self._writer.rollback()

    async def _attempt(self, group: list[Write], since: float) -> bool:
        journal = self._journal
        self._check_running()
        while journal.unapplied:
            await self.catch_up()
        began = time.monotonic()
        data, reactions = await trio.to_thread.run_sync(self._prepare_commit, group)
        # In an outage the log may be out of date, so even "no change" or a refusal is unsure.
        tip = None if data or journal.outage else self.tip
        if not data:
            self._slot.release()
        if data and not journal.outage:
            tip = await journal.append(self.tip, data, time.monotonic() - since)
            self.commit_counts.lost += tip is None
            self.commit_counts.won += tip is not None
            self.commit_counts.turn_seconds += time.monotonic() - began if tip else 0
        if tip is None:
            await trio.to_thread.run_sync(self._writer.rollback)
            return False
        try:
            head = await trio.to_thread.run_sync(self._finish, tip)
        except Unavailable as error:  # The others have it, and this member takes it when it can.
            raise Uncertain(error) from None
        self.tip = tip
        self._notify(head, reactions)
        journal.applied(bool(data))
        return True

    def _prepare_commit(self, group: list[Write]) -> tuple[bytes, list[Reaction]]:
        with self._writing():
            self._recorder.begin()
            self._begin()
            self._run(group)
            self._before_commit(self._writer)
            changes, reactions = self._recorder.take(), self._changes.take()
        return packed(changes) if changes else b"", reactions

    def _finish(self, tip: CommitId) -> int:
        with self._writing():
            query = "UPDATE replica SET sequence = ?, id = ? WHERE cluster = ? AND sequence < ?"
            self._writer.execute(query, (*tip, self.cluster, tip.sequence))
            return self._end()

    async def catch_up(self) -> None:
        """Apply some of the transactions that this log lacks. No write may be under way."""
        self._check_running()
        if unapplied := list(self._journal.unapplied):
            began = time.monotonic()
            try:
                head, count, reactions = await trio.to_thread.run_sync(self._apply, unapplied)
            except Unavailable as error:
                if not self.fault:
                    _logger.warning("This member cannot follow the others. %s", error)
                self.fault = error
                self._journal.changed.notify()
                raise
            self.fault = None
            self.commit_counts.following_seconds += time.monotonic() - began
            self.tip = unapplied[count - 1].tip
            self._journal.applied(count)
            self._notify(head, reactions)

    def _apply(self, unapplied: list[Committed]) -> tuple[int, int, list[Reaction]]:
        """Apply transactions up to the first that changes a watched table.

        Reactions then run before later data is visible. Otherwise a link could see what was
        published after its contract's end before it knew of the end.
        """
        unapplied = list(takewhile(lambda next_: next_.format == self.version, unapplied))
        if not unapplied:
            raise Unavailable(
                f"{self.path} has another format version than the cluster's next write. Move it "
                "aside, and this member copies the log of another."
            )
        count, reactions = 0, list[Reaction]()
        with self._writing():
            self._begin()
            while count < len(unapplied) and not reactions:
                self._recorder.apply(_read_changes(zstandard.decompress(unapplied[count].data)))
                count, reactions = count + 1, self._changes.take()
        return self._finish(unapplied[count - 1].tip), count, reactions


own_tables(__name__, "replica", "trimmed", on_purge=None)
