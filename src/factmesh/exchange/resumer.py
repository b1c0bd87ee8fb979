"""Bringing suspended messages in, ahead of new ones, as soon as what they wait for is back."""

import logging
import math
import sqlite3
from functools import partial

import trio

from factmesh import times
from factmesh.errors import Unavailable
from factmesh.exchange.fetches import Fetches
from factmesh.exchange.parts import Parts
from factmesh.exchange.sealing import Fate, append, seal_batch
from factmesh.exchange.suspended import Item, Suspended, Suspension
from factmesh.exchange.worker import Sealed
from factmesh.fetch import Fetcher
from factmesh.waiting import Bell

_logger = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 60
_PROMPT_TRIES = 2  # A message that has outlived more workers no longer holds up new ones.


class Resumer:
    def __init__(self, parts: Parts, fetcher: Fetcher) -> None:
        self.suspended = Bell()
        """Ring it when a message has been suspended."""
        self._parts = parts
        self._fetcher = fetcher
        self._items = Suspended(parts.database.reader)
        self._resuming = trio.StrictFIFOLock()

    async def run(self) -> None:
        pause = 1
        while True:
            rung = self.suspended.next_ring
            if not self._items.count():
                await rung.wait()
                pause = 1
            try:
                await self._try_all()
            except Unavailable as error:
                _logger.warning("%s", error)
            await trio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def let_go_first(self) -> None:
        """Return once no suspended message is ready. New messages call this before their commit."""
        if self._items.has_ready(_PROMPT_TRIES):
            await self.resume()

    async def resume(self, most_tries: float = _PROMPT_TRIES) -> None:
        fetches = Fetches(self._parts, self._fetcher)
        async with self._resuming:
            last = 0
            while items := self._items.ready(last, most_tries):
                # After a second death, one at a time: a message that kills its worker goes alone.
                items = items[:1] if items[0].tries else items
                last = items[-1].id
                messages = [item.message for item in items]
                fates = await seal_batch(self._parts, messages, items[0].options, fetches.pin)
                await self._parts.database.write(partial(self._settle, items, fates))

    async def _try_all(self) -> None:
        await self.resume(math.inf)
        for url in self._items.awaited_contexts():
            if not await Fetches(self._parts, self._fetcher).pin(url):
                await self.resume()
        limit = self._parts.limits.suspended_seconds
        if stale := self._items.older_than(times.now() - int(limit * times.SECOND)):
            await self._parts.database.write(partial(_give_up, stale, limit))

    def _settle(self, items: list[Item], fates: list[Fate], db: sqlite3.Connection) -> None:
        store = Suspended(db)
        for item, fate in zip(items, fates, strict=True):
            if not store.holds(item.id):
                continue  # The operator has dropped it meanwhile.
            (final,) = append(db, self._parts.keyring.identity, [fate])
            if isinstance(final, Sealed):
                store.remove(item.id, cid=final.assertion.cid)
            elif isinstance(final, Suspension):
                store.keep(item, final)
            else:
                store.remove(item.id, error=str(final))


def _give_up(stale: list[tuple[int, str]], seconds: float, db: sqlite3.Connection) -> None:
    for number, reason in stale:
        if Suspended(db).holds(number):
            error = f"It waited for {seconds:g} s (limits.suspended_seconds). {reason}"
            Suspended(db).remove(number, error=error)
