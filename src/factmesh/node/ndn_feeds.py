"""The daemon's side of the NDN streams that domains feed: what goes in, and what must come out."""

import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any

import trio

from factmesh import times
from factmesh.federation.release import Release
from factmesh.ndn.feed_items import Item
from factmesh.store import Cursor, Database, Entry, Log, connect
from factmesh.waiting import Bell

_FEED_BYTES = 1 << 19
_PURGED = """SELECT position, cid FROM purged CROSS JOIN log USING (position)
    WHERE position > ? ORDER BY position LIMIT 2000"""


def _judged(release: Release, entry: Entry, would_outlast: bool) -> Item:
    """Only a purge takes a row out of the repo, so nothing else that is to go may enter it."""
    assertion, header = entry.assertion, entry.assertion.header
    if header.transient:
        objection: str | None = "it is transient"
    elif entry.notice:
        objection = "it is withdrawn"
    elif would_outlast and not header.is_notice:
        objection = "an outside repo would keep it beyond its domain's age limit"
    else:
        objection = release.outlet_objection(entry, public=False)
    data = b"" if objection else assertion.data
    return Item(assertion.cid, header.issued, data, header.retracts, objection)


class Feeds:
    """`call` calls a method of the producer."""

    def __init__(
        self, call: Callable[..., Awaitable[Any]], database: Database, outside_repo: bool
    ) -> None:
        self._call = call
        self._database = database
        self._outside_repo = outside_repo
        self._turn = trio.Lock()  # Else what was read before a purge could be sent after it.
        self._purges_done = -1
        self._purged = Bell()

    async def follow(self, site: str, stream: str, source: str, domain: str) -> None:
        def following(db: sqlite3.Connection, cursor: Cursor) -> tuple[list[Item], Cursor]:
            log, release = Log(db), Release(db, site, times.now())
            entries = log.domain_after(source, domain, cursor.position, _FEED_BYTES)
            ages = any(one[:2] == (source, domain) for one in log.age_limits())
            items = [_judged(release, one, ages and self._outside_repo) for one in entries]
            return items, entries[-1].cursor if entries else cursor

        whose = f"{source} {domain}"
        cursor = Cursor(*await self._call("cursor", stream, whose))
        with closing(connect(self._database.path)) as db:
            cursor = cursor if Log(db).has(cursor) else Cursor()
            while True:
                grown = self._database.grown.next_ring
                async with self._turn:
                    items, cursor = await trio.to_thread.run_sync(following, db, cursor)
                    if items:
                        await self._call("feed", stream, whose, items, tuple(cursor))
                if not items:
                    await grown.wait()

    async def keep_purged(self) -> None:
        """It goes through all that was ever purged, so nothing is missed while NDN is off."""
        while True:
            committed = self._database.committed.next_ring
            if (purges := self._purges()) == self._purges_done:
                await committed.wait()
                continue
            position = 0
            while rows := self._database.reader.execute(_PURGED, (position,)).fetchall():
                async with self._turn:
                    if not await self._call("forget", [cid for _, cid in rows]):
                        break
                position = rows[-1][0]
            self._purges_done = purges
            self._purged.ring()

    async def wait_until_purged(self) -> None:
        purges = self._purges()
        while self._purges_done < purges:
            await self._purged.next_ring.wait()

    def _purges(self) -> int:
        return int(self._database.reader.execute("SELECT purges FROM upkeep").fetchone()[0])
