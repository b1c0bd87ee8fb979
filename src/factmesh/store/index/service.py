"""The daemon's side of the index: it runs the process, queues the queries and times them."""

import itertools
import logging
import shutil
from contextlib import suppress
from pathlib import Path

import trio

from factmesh.config.limits import Limits
from factmesh.errors import Busy, QueryStopped, Unavailable
from factmesh.runtime.child import IDLE_SECONDS, Child, ChildDied, Supervisor
from factmesh.runtime.tasks import Signal, shielded_for
from factmesh.store.index.process import OpenIndex, main
from factmesh.store.index.queries import Domains, SeriesQuery, SparqlQuery
from factmesh.store.purges import index_generation, purge_counts
from factmesh.store.sqlite.database import Database

_logger = logging.getLogger(__name__)

_MOST_CRASHES = 3
_SHORT_SECONDS = 1
_STOP_SECONDS = 3
_LONGEST_PAUSE_SECONDS = 10
_PREPARE_SECONDS = 60
_MOST_LAG = 10_000
_WAKE_SECONDS = 0.5
_QUICK_START_ENTRIES = 1_000_000


class Index(Supervisor[OpenIndex]):
    """Answers SPARQL and series queries.

    The process of an index that opens quickly is ended while the site is idle, to free its memory.
    """

    def __init__(
        self, database: Database, folder: Path, limits: Limits, only: frozenset[str] = frozenset()
    ) -> None:
        """`only` names the domains that a cluster member indexes. If empty, it indexes all."""
        super().__init__()
        self.only = only
        self._database = database
        self._folder = folder
        self._limits = limits
        self._position = 0
        self._generation = 0
        self._pause = 1
        database.prepare_queries = self._take_in
        self._numbers = itertools.count()
        self._asked, self._answered = 0, 0
        self._wake = Signal()
        self._ended_at: tuple[int, ...] | None = None
        self._slots, self._short_slots = (trio.Semaphore(limits.running_queries) for _ in range(2))

    @property
    def lag(self) -> int:
        return max(0, self._database.head - max(0, self._position))

    @property
    def waiting(self) -> int:
        return sum(slots.statistics().tasks_waiting for slots in (self._slots, self._short_slots))

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._end_when_idle)
            await super().run()

    def _activity(self) -> tuple[int, ...]:
        """Counters that change with whatever gives the process work."""
        db = self._database.reader
        return self._asked, self._database.head, purge_counts(db).purges, index_generation(db)

    async def _end_when_idle(self) -> None:
        seen, since = self._activity(), trio.current_time()
        while True:
            await trio.sleep(IDLE_SECONDS / 10)
            has_work = self.lag or self._answered < self._asked
            has_work = has_work or purge_counts(self._database.reader).unscrubbed
            if seen != (seen := self._activity()) or has_work or not self._child:
                since = trio.current_time()
            elif trio.current_time() - since >= IDLE_SECONDS and self._is_small:
                self._ended_at = seen
                self._child.kill()

    @property
    def _is_small(self) -> bool:
        return self._database.head <= _QUICK_START_ENTRIES

    async def _spawn(self) -> Child[OpenIndex]:
        # A home of version 0.1 has further indexes there, which no purge would reach.
        await trio.to_thread.run_sync(shutil.rmtree, self._folder.with_name("views"), True)
        # The first query then waits for the process to start, before its time begins to count.
        self._position, self._generation = -1, index_generation(self._database.reader)
        arguments = self._database.path, self._folder, self._limits, self.only
        return await Child[OpenIndex].start(self._limits.process_bytes, main, *arguments)

    def _on_message(self, message: int) -> None:
        self._position = max(self._position, message)

    async def _on_exit(self, child: Child[OpenIndex]) -> None:
        # The process exits by itself when the log asks for a new index.
        child.killed |= self._generation != index_generation(self._database.reader)
        if not child.killed:
            await self.stop()
            _logger.warning("The index process died, and is started again.")
            has_run = self._position >= 0
            self._pause = 1 if has_run else min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
            await trio.sleep(self._pause)
        elif self._ended_at:
            await self.stop()
            while self._ended_at == self._activity():
                with trio.move_on_after(_WAKE_SECONDS):
                    await self._wake.next_event.wait()
            self._ended_at = None

    async def _take_in(self, head: int) -> None:
        """Index a large commit, unless the index is so far behind that queries wait anyway."""
        if (child := self._child) and self._position >= 0 and self.lag <= _MOST_LAG:
            with trio.move_on_after(_PREPARE_SECONDS), suppress(ChildDied, Unavailable):
                for position in (self._database.head, head):
                    self._on_message(await child.call(None, None, OpenIndex.catch_up, position))

    async def query(
        self, query: SparqlQuery | SeriesQuery, domains: Domains | None = None
    ) -> tuple[str, bytes]:
        """Query all that was stored before this call. Returns a media type and the result.

        If long queries fill every slot, a new one gets a brief try beside them before it waits.
        """
        if self.waiting >= self._limits.waiting_queries:
            raise Busy("Too many queries wait (limits.waiting_queries). Try again in a moment.")
        self._asked += 1
        self._wake.notify()
        try:
            return await self._run_in_turn(query, domains)
        finally:
            self._answered += 1

    async def _run_in_turn(
        self, query: SparqlQuery | SeriesQuery, domains: Domains | None
    ) -> tuple[str, bytes]:
        head, seconds = self._database.head, self._limits.query_seconds
        if not self._slots.value and seconds > _SHORT_SECONDS:
            async with self._short_slots:
                with suppress(trio.TooSlowError):
                    return await self._run_query(query, domains, head, _SHORT_SECONDS)
        async with self._slots:
            with suppress(trio.TooSlowError):
                return await self._run_query(query, domains, head, seconds)
        raise QueryStopped(
            f"The query was stopped at the time limit of {seconds:g} s. "
            "Narrow it, or raise limits.query_seconds in node.toml."
        )

    async def _run_query(
        self, query: SparqlQuery | SeriesQuery, domains: Domains | None, head: int, seconds: float
    ) -> tuple[str, bytes]:
        """Run a query, and again if the process is replaced meanwhile."""
        crashes = 0
        while crashes < _MOST_CRASHES:
            restarted = self._started.next_event
            if (child := self._child) and not child.killed:
                try:
                    if self._position < head:
                        self._on_message(await child.call(None, None, OpenIndex.catch_up, head))
                    return await self._ask(child, query, domains, seconds)
                except ChildDied:
                    crashes += not child.killed
            await restarted.wait()
        raise Unavailable(
            "The index process keeps dying over this query. The query may be nested too deeply, or "
            "the disk may be full. See the daemon's log."
        )

    async def _ask(
        self,
        child: Child[OpenIndex],
        query: SparqlQuery | SeriesQuery,
        domains: Domains | None,
        seconds: float,
    ) -> tuple[str, bytes]:
        number = next(self._numbers)
        with trio.fail_after(seconds):
            try:
                return await child.call(None, None, OpenIndex.answer, number, query, domains)
            except trio.Cancelled:
                with shielded_for(_STOP_SECONDS) as stopping, suppress(ChildDied):
                    await child.call(None, None, OpenIndex.stop, number)
                if stopping.cancelled_caught:  # It is stuck in a function that takes no interrupt.
                    child.kill()
                raise
