"""Joining the NDN producer to the rest of a site: its process, and the domains that feed it."""

import itertools
import logging
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from typing import Any, cast

import trio

from factmesh import times
from factmesh.assertion import domain_name
from factmesh.child import Child, ChildDied
from factmesh.errors import Conflict, FactmeshError, Unavailable
from factmesh.federation.release import Release
from factmesh.home import Home
from factmesh.keys import Keyring, public_key
from factmesh.ndn.feed_items import Item
from factmesh.node.settings import Settings
from factmesh.replies.ndn import Granted, Ingested, NdnGrant, NdnStatus
from factmesh.store import Cursor, Database, Entry, Log, connect
from factmesh.waiting import persist

_logger = logging.getLogger(__name__)

_FEED_BYTES = 1 << 19
_RESTART_SECONDS = 10


class Ndn:
    """The site's NDN parts. They run in a process of their own, which is restarted if it dies."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self._home = home
        self._settings = settings
        self._child: Child | None = None
        self._up = trio.Event()
        self._error = "The NDN producer has stopped, and is being started again."
        self._ids = itertools.count()
        self._calls: dict[int, trio.MemorySendChannel[Any]] = {}

    async def status(self) -> NdnStatus:
        """It never fails: a producer that is down shows as an `error`."""
        if not self._settings.ndn.enabled:
            return NdnStatus(enabled=False)
        with suppress(Unavailable):
            if self._up.is_set():
                return cast(NdnStatus, await self.call("status"))
        return NdnStatus(enabled=True, prefix=self._settings.ndn.prefix, error=self._error)

    async def ingest(self, payload: bytes) -> Ingested:
        return cast(Ingested, await self.call("ingest", payload))

    async def grant(self, request: str, policy: str) -> Granted:
        return cast(Granted, await self.call("grant", request, policy))

    async def revoke(self, who: str) -> list[NdnGrant]:
        return cast(list[NdnGrant], await self.call("revoke", who))

    async def call(self, method: str, *arguments: object) -> Any:
        if not self._settings.ndn.enabled:
            raise Conflict("NDN is off. Set enabled = true under [ndn] in node.toml, and restart.")
        with trio.move_on_after(_RESTART_SECONDS):
            await self._up.wait()
        if not self._up.is_set() or not self._child:
            raise Unavailable(self._error)
        id_ = next(self._ids)
        self._calls[id_], replies = trio.open_memory_channel[Any](1)
        try:
            with trio.CancelScope(shield=True):  # A cancelled send would kill the producer.
                await self._child.send((id_, method, arguments))
            result = await replies.receive()
        except (ChildDied, trio.EndOfChannel):
            raise Unavailable(
                "The NDN producer has stopped. Try again: nothing is doubled."
            ) from None
        finally:
            self._calls.pop(id_, None)
        if isinstance(result, FactmeshError):
            raise result
        return result

    async def start(self) -> None:
        limits = self._settings.limits
        self._child = child = Child("factmesh.ndn.process", limits.process_bytes)
        try:
            await child.send((self._home.path, self._settings.ndn, limits))
            failure = await child.receive()
        except ChildDied:
            failure = Unavailable("The NDN producer did not start. The log has the details.")
        if failure:
            self._error = str(failure)
            await self.stop()
            raise failure
        self._up.set()

    async def run(self) -> None:
        if not self._child:
            await self.start()
        try:
            while self._child:
                id_, result = await self._child.receive()
                if caller := self._calls.pop(id_, None):
                    caller.send_nowait(result)
        except ChildDied:
            self._error = "The NDN producer has stopped, and is being started again."
            await self.stop()
            raise Unavailable("its process has ended.") from None

    async def stop(self) -> None:
        if self._up.is_set():
            self._up = trio.Event()
        child, self._child = self._child, None
        while self._calls:
            self._calls.popitem()[1].close()
        if child:
            await child.aclose()


def _judged(release: Release, entry: Entry) -> Item:
    """The repo keeps a row for good, so nothing that is meant to go away may enter it."""
    assertion, header = entry.assertion, entry.assertion.header
    if header.transient:
        objection: str | None = "it is transient"
    elif entry.notice:
        objection = "it is withdrawn"
    else:
        objection = release.outlet_objection(entry, public=False)
    data = b"" if objection else assertion.data
    return Item(assertion.cid, header.issued, data, header.retracts, objection)


async def _feed(
    ndn: Ndn, database: Database, site: str, stream: str, source: str, domain: str
) -> None:
    def following(db: sqlite3.Connection, cursor: Cursor) -> tuple[list[Item], Cursor]:
        entries = Log(db).domain_after(source, domain, cursor.position, _FEED_BYTES)
        release = Release(db, site, times.now())
        return [_judged(release, one) for one in entries], entries[-1].cursor if entries else cursor

    whose = f"{source} {domain}"
    cursor = Cursor(*await ndn.call("cursor", stream, whose))
    with closing(connect(database.path)) as db:
        cursor = cursor if Log(db).has(cursor) else Cursor()
        while True:
            grown = database.grown.next_ring
            items, cursor = await trio.to_thread.run_sync(following, db, cursor)
            if items:
                await ndn.call("feed", stream, whose, items, tuple(cursor))
            else:
                await grown.wait()


@asynccontextmanager
async def open_ndn(
    home: Home, settings: Settings, keyring: Keyring, database: Database
) -> AsyncIterator[Ndn]:
    ndn, site = Ndn(home, settings), keyring.identity.site
    if not settings.ndn.enabled:
        yield ndn
        return
    feeds = [
        (one.name, one.source or site, domain_name(one.domain))
        for one in settings.ndn.streams
        if one.domain
    ]
    for _, source, _ in feeds:
        public_key(source)
    try:
        await ndn.start()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(persist, "The NDN producer", ndn.run)
            for feed in feeds:
                task = partial(_feed, ndn, database, site, *feed)
                nursery.start_soon(persist, f"The NDN stream {feed[0]}", task)
            status = await ndn.status()
            _logger.info(
                "NDN: %s takes rows on %s, and readers at %s",
                *(status.prefix, status.receiver, " ".join(status.addresses)),
            )
            yield ndn
            nursery.cancel_scope.cancel()
    finally:
        await ndn.stop()
