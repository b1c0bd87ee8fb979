"""The daemon's side of the index process.

Oxigraph cannot cancel a query, so one that runs past the time limit is stopped by killing the
process. A new process resumes from the checkpoint, and the other queries are sent to it again.

The views of limited tokens have a second process, so they neither hold up nor restart the first.

A request is (number, position in the log, query, domains), or None to save and exit. Two replies
follow: (number, None) once the index has caught up and the clock starts, then (number, result or
error). Unasked, (None, position) says how far the index has come.
"""

import itertools
import logging
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import trio
from cachetools import LRUCache

from factmesh.child import Child, ChildDied
from factmesh.errors import Busy, FactmeshError, QueryStopped, Unauthorized, Unavailable
from factmesh.limits import Limits
from factmesh.store.database import Database
from factmesh.store.log import Log
from factmesh.store.series import SeriesQuery
from factmesh.store.sparql import Query
from factmesh.store.views import Domains, by_name
from factmesh.waiting import Bell, persist, shielded_for

_logger = logging.getLogger(__name__)

_KEPT_SCOPES = 8
_MOST_CRASHES = 3  # Two may be spent on finding that the index is damaged.


@dataclass
class _Process:
    child: Child
    replies: dict[int, trio.MemorySendChannel[Any]] = field(default_factory=dict)
    killed: bool = False


class Index:
    def __init__(
        self, database: Database, folder: Path, limits: Limits, held: frozenset[str] = frozenset()
    ) -> None:
        """`held` names the only domains that a member of a cluster indexes, or none for all."""
        self.held = held
        self._database = database
        self._whole = _Keeper(database, folder, limits, by_name(held) or None)
        self._views = _Keeper(database, folder.with_name("views"), limits, None)
        self._of_tokens: frozenset[Domains] = frozenset()
        self._asked_for: LRUCache[Domains, bool] = LRUCache(_KEPT_SCOPES)
        self._views_known = trio.Event()

    @property
    def lag(self) -> int:
        return max(0, self._database.head - self._whole.position)

    @property
    def waiting(self) -> int:
        return self._whole.waiting + self._views.waiting

    def keep_views(self, views: frozenset[Domains]) -> None:
        """Keep a view for each of these tokens' sets of domains, and remove those of others."""
        self._of_tokens = frozenset(
            one for one in views if not self.held or {name for _, name in one} <= self.held
        )
        self._views.set_views(self._of_tokens | set(self._asked_for))
        self._views_known.set()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(persist, "Starting the index", self._whole.keep_process)
            await self._views_known.wait()
            await persist("Starting the index for limited tokens", self._views.keep_process)

    async def query(
        self, query: Query | SeriesQuery, domains: Domains | None = None
    ) -> tuple[str, bytes]:
        """The media type and bytes of the result, over all that was on disk before this call."""
        if domains is None or domains == by_name(self.held):
            return await self._whole.query(query, None)
        if not any(source for source, _ in domains):  # The owner's choice, and no token's.
            self._asked_for[domains] = True
            self.keep_views(self._of_tokens)
        return await self._views.query(query, domains)


class _Keeper:
    """One index process, and the queries for it."""

    def __init__(
        self, database: Database, folder: Path, limits: Limits, part: Domains | None
    ) -> None:
        self.position = 0
        self._part = part
        self._views: frozenset[Domains] | None = None
        self._views_changed = Bell()
        self._database = database
        self._folder = folder
        self._limits = limits
        self._process: _Process | None = None
        self._suspect = False
        """Oxigraph can take all memory over a damaged block, so a crash calls for a check."""
        self._started = Bell()
        self._numbers = itertools.count()
        self._turns = trio.Semaphore(limits.running_queries)

    @property
    def waiting(self) -> int:
        return self._turns.statistics().tasks_waiting

    def set_views(self, views: frozenset[Domains]) -> None:
        if views != self._views:
            self._views = views
            if self._process:
                _kill(self._process)
            self._views_changed.ring()
            self._started.ring()  # Queries that wait for a view which is gone must hear of it.

    async def keep_process(self) -> None:
        while True:
            while self._views == frozenset():
                changed = self._views_changed.next_ring
                await trio.to_thread.run_sync(shutil.rmtree, self._folder, True)
                await changed.wait()
            process = _Process(Child("factmesh.store.index_process", self._limits.process_bytes))
            edition = Log(self._database.reader).index_edition()
            try:
                await self._serve(process)
            except ChildDied:  # After a purge it ends itself, so that its files can go.
                process.killed |= edition != Log(self._database.reader).index_edition()
            finally:
                self._process = None
                for channel in process.replies.values():
                    channel.close()
                with shielded_for(2), suppress(ChildDied):
                    await process.child.send(None)
                    while True:
                        await process.child.receive()
                await process.child.aclose()
            if not process.killed:
                _logger.warning("The index process died, and is started again.")
                await trio.sleep(1)

    async def _serve(self, process: _Process) -> None:
        views = self._views
        setup = (self._database.path, self._folder, self._limits, self._suspect, views, self._part)
        await process.child.send(setup)
        if views != self._views:
            _kill(process)
            return
        self._suspect = False
        self._process = process
        self._started.ring()
        while True:
            number, reply = await process.child.receive()
            if number is None:
                self.position = reply
            elif channel := process.replies.get(number):
                channel.send_nowait(reply)

    async def query(self, query: Query | SeriesQuery, domains: Domains | None) -> tuple[str, bytes]:
        if self.waiting >= self._limits.waiting_queries:
            raise Busy("Too many queries wait (limits.waiting_queries). Try again in a moment.")
        position = self._database.head
        crashes = 0
        async with self._turns:
            while crashes < _MOST_CRASHES:
                if domains is not None and domains not in (self._views or ()):
                    if any(source for source, _ in domains):
                        raise Unauthorized("The token has been revoked.")
                    raise Busy("Too many different sets of domains are being asked at once.")
                restarted = self._started.next_ring
                if (process := self._process) is None or process.killed:
                    await restarted.wait()
                    continue
                try:
                    return await self._ask(process, position, query, domains)
                except (ChildDied, trio.EndOfChannel):
                    crashes += not process.killed
                    self._suspect |= crashes > 1
                    await restarted.wait()
        raise Unavailable(
            "The index process keeps dying over this query. The query may be nested too deeply or "
            "need more memory than limits.process_bytes; if not, the disk may be full. "
            "See the daemon's log."
        )

    async def _ask(
        self, process: _Process, position: int, query: Query | SeriesQuery, domains: Domains | None
    ) -> tuple[str, bytes]:
        number = next(self._numbers)
        process.replies[number], replies = trio.open_memory_channel[Any](2)
        try:
            await process.child.send((number, position, query, domains))
            await replies.receive()
            with trio.move_on_after(self._limits.query_seconds):
                reply: tuple[str, bytes] | FactmeshError = await replies.receive()
                if isinstance(reply, FactmeshError):
                    raise reply
                return reply
        except trio.Cancelled:
            _kill(process)  # Nobody would be left to keep its time.
            raise
        finally:
            del process.replies[number]
        _kill(process)
        raise QueryStopped(
            f"The query was stopped at the time limit of {self._limits.query_seconds:g} s. "
            "Narrow it, or raise limits.query_seconds in node.toml."
        )


def _kill(process: _Process) -> None:
    process.killed = True
    process.child.kill()
