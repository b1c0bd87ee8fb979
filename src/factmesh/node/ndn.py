"""Joining the NDN producer to the rest of a site: its process, and the calls to that."""

import itertools
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, cast

import trio

from factmesh.assertion import domain_name
from factmesh.child import Child, ChildDied
from factmesh.errors import Conflict, FactmeshError, Unavailable
from factmesh.home import Home
from factmesh.keys import Keyring, public_key
from factmesh.node.ndn_feeds import Feeds
from factmesh.node.settings import Settings
from factmesh.replies.ndn import Granted, Ingested, NdnGrant, NdnStatus
from factmesh.store import Database
from factmesh.waiting import persist

_logger = logging.getLogger(__name__)

_RESTART_SECONDS = 10


class Ndn:
    """The site's NDN parts. They run in a process of their own, which is restarted if it dies."""

    def __init__(self, home: Home, settings: Settings, database: Database) -> None:
        self.feeds = Feeds(self.call, database, bool(settings.ndn.repo))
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

    async def wait_until_purged(self) -> None:
        """Until the rows of the assertions that are purged by now have left the embedded repo."""
        if self._settings.ndn.enabled:
            await self.feeds.wait_until_purged()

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


@asynccontextmanager
async def open_ndn(
    home: Home, settings: Settings, keyring: Keyring, database: Database
) -> AsyncIterator[Ndn]:
    ndn, site = Ndn(home, settings, database), keyring.identity.site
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
            nursery.start_soon(persist, "Purging NDN rows", ndn.feeds.keep_purged)
            for feed in feeds:
                task = partial(ndn.feeds.follow, site, *feed)
                nursery.start_soon(persist, f"The NDN stream {feed[0]}", task)
            status = await ndn.status()
            _logger.info(
                "NDN: %s takes rows on %s, and readers at %s",
                *(status.prefix, status.receiver or "the API", " ".join(status.addresses)),
            )
            yield ndn
            nursery.cancel_scope.cancel()
    finally:
        await ndn.stop()
