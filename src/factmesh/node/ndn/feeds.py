"""The daemon's side of NDN streams that domains feed: it sends assertions, and removes them."""

import math
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import trio

from factmesh.federation.contracts.delegation import Delegations
from factmesh.federation.contracts.release_check import ReleaseCheck
from factmesh.formats import times
from factmesh.ndn.ingest.feed_items import FeedItem
from factmesh.runtime.tasks import Signal
from factmesh.store import Cursor, Database, Entry, Log, connect, purge_counts
from factmesh.store.visibility import Restrictions

if TYPE_CHECKING:
    from factmesh.ndn.service import Producer

_FEED_BYTES = 1 << 19
_FORGET_ENTRIES = 2000
_REGRANTED_ENTRIES = 200
_AGEING_SECONDS = 0.25
LEASE_SECONDS = 4
_RENEWAL_SECONDS = 0.5


def _feed_item(release: ReleaseCheck, entry: Entry, would_outlast: bool) -> FeedItem:
    """Turn an entry into a feed item, without data if the entry must not leave the site."""
    assertion, header = entry.assertion, entry.assertion.header
    if header.transient:
        denial_reason: str | None = "it is transient"
    elif entry.notice:
        denial_reason = "it is withdrawn"
    elif would_outlast and not header.is_notice:
        denial_reason = "an outside repo would keep it beyond its domain's age limit"
    else:
        denial_reason = release.outlet_denial_reason(entry, public=False)
    data = b"" if denial_reason else assertion.data
    return FeedItem(assertion.cid, header.issued, data, header.retracts, denial_reason)


def _regrants_after(db: sqlite3.Connection, serial: int) -> list[tuple[int, int]]:
    """The serials and positions of the next regrants, as many as one step of a feed takes."""
    regrants, size = [], 0
    for regrant in Delegations(db).regrants_after(serial, _REGRANTED_ENTRIES):
        regrants.append(regrant)
        row = Log(db).row(regrant[1])
        if (size := size + (row.size if row else 0)) >= _FEED_BYTES:
            break
    return regrants


class DomainFeeds:
    """Sends domains' assertions to the NDN producer, and tells it which ones must go."""

    def __init__(self, producer: "Producer", database: Database, outside_repo: bool) -> None:
        self._producer = producer
        self._database = database
        self._outside_repo = outside_repo
        self._lock = trio.Lock()  # Keeps data read before a purge from being sent after it.
        self._purges_done = self._head_done = -1
        self._purged = Signal()

    async def follow(self, site: str, stream: str, source: str, domain: str) -> None:
        def items_of(log: Log, entries: Iterable[Entry]) -> list[FeedItem]:
            release = ReleaseCheck(log.db, site, times.now())
            ages = any(limit[:2] == (source, domain) for limit in log.visibility.age_limits())
            return [_feed_item(release, entry, ages and self._outside_repo) for entry in entries]

        def following(log: Log, cursor: Cursor) -> tuple[list[FeedItem], Cursor]:
            entries = log.domain_after(source, domain, cursor.position, _FEED_BYTES)
            return items_of(log, entries), entries[-1].cursor if entries else cursor

        def regranted(log: Log, cursor: Cursor, among: list[int]) -> tuple[list[FeedItem], Cursor]:
            """Entries that were passed, and that another contract has since let us forward."""
            positions = log.positions(source, domain, until=cursor.position, among=among)
            return [item for item in items_of(log, log.each(positions)) if item.data], cursor

        feed_key = f"{source} {domain}"
        position, history, saved = await self._producer.cursor(stream, feed_key)
        with closing(connect(self._database.path)) as db:
            database, delegations = self._database, Delegations(self._database.reader)
            cursor = Cursor(position, history)
            if not (position and Log(db).has(cursor)):
                cursor, saved = Cursor(), delegations.last_regrant()
            # After a restore the log may have other regrants. The producer skips what it has.
            serial = saved if delegations.has_regrant(saved) else 0
            while True:
                await self._database.until_current()
                head, step = database.head, following
                if regrants := _regrants_after(database.reader, serial):
                    step = partial(regranted, among=[position for _, position in regrants])
                    serial = regrants[-1][0]
                async with self._lock:
                    items, cursor = await trio.to_thread.run_sync(step, Log(db), cursor)
                    if items or (serial != saved and not regrants):
                        await self._producer.feed(stream, feed_key, items, (*cursor, serial))
                        saved = serial
                is_idle = not (items or regrants)
                while is_idle and database.head == head and delegations.last_regrant() <= serial:
                    await database.committed.next_event.wait()

    async def keep_purged(self) -> None:
        """Remove the rows of hidden and retracted assertions from the repo.

        The first pass covers everything ever hidden, which includes changes made while NDN was off.
        """
        log, seen, head = Log(self._database.reader), Restrictions(), 0
        while True:
            committed = self._database.committed.next_event
            purges, end = self._purges(), log.head().position
            present = log.visibility.restrictions(times.now())
            positions = log.affected_by(seen, present)
            positions += log.derivations.with_derived(log.purged_by_sources(head))
            if not head:
                positions += log.withdrawn_after(-times.FOREVER)
            if purges != self._purges_done:
                positions += log.positions(purged=True)
            await self._forget(log, positions)
            if purges and purges != self._purges_done:
                await self._producer.erase_traces()
            seen, head, self._purges_done = present, end, purges
            self._head_done = end
            self._purged.notify()
            with trio.move_on_after(_AGEING_SECONDS if present.age_limits else math.inf):
                await committed.wait()

    async def keep_serving(self) -> None:
        """Let a member's producer serve these streams while it is current and has purged them."""
        while True:
            await self._database.until_current()
            confirmed, head = trio.current_time(), self._database.head
            await self.wait_until_purged()
            while self._head_done < head:
                await self._purged.next_event.wait()
            await self._producer.serve_fed_streams(confirmed + LEASE_SECONDS - trio.current_time())
            await trio.sleep(_RENEWAL_SECONDS)

    async def _forget(self, log: Log, positions: list[int]) -> None:
        for start in range(0, len(positions), _FORGET_ENTRIES):
            step = positions[start : start + _FORGET_ENTRIES]
            cids = [entry.assertion.cid for entry in log.each(sorted(step)) if not entry.is_live]
            async with self._lock:
                if not await self._producer.forget(cids):
                    return

    async def wait_until_purged(self) -> None:
        purges = self._purges()
        while self._purges_done < purges:
            await self._purged.next_event.wait()

    def _purges(self) -> int:
        return purge_counts(self._database.reader).purges
