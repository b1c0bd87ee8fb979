"""Handing found documents to the workers: all that are waiting go together."""

from dataclasses import dataclass, field

import trio

from factmesh.crawler.reading import Found, Outcome, Reading, read_all
from factmesh.errors import Refused
from factmesh.exchange.expansion import MissingContext
from factmesh.exchange.fetches import Fetches
from factmesh.exchange.workers import NoWorker, Overran, WorkerDied, Workers
from factmesh.waiting import Bell

_BATCH_DOCUMENTS = 100
_BATCH_BYTES = 1 << 20


class Unreadable(Refused):
    pass


@dataclass
class _Job:
    found: Found
    outcome: Outcome | None = None
    done: trio.Event = field(default_factory=trio.Event)


class Readers:
    def __init__(self, workers: Workers, custody: frozenset[str], *, others: bool) -> None:
        self._workers = workers
        self._how = custody, others
        self._waiting: list[_Job] = []
        self._arrived = Bell()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            for _ in range(self._workers.count):
                nursery.start_soon(self._serve)

    async def read(self, found: Found, contexts: Fetches) -> Reading:
        """Raises why the document, or a context that it needs, cannot be read."""
        while True:
            self._waiting.append(job := _Job(found))
            self._arrived.ring()
            await job.done.wait()
            if isinstance(job.outcome, Reading):
                return job.outcome
            if not isinstance(job.outcome, MissingContext):
                raise job.outcome or Unreadable
            if failure := await contexts.pin(job.outcome.url):
                raise Unreadable(str(failure))

    async def _serve(self) -> None:
        while True:
            while not self._waiting:
                await self._arrived.next_ring.wait()
            count = size = 0
            for job in self._waiting[:_BATCH_DOCUMENTS]:
                count += 1
                if (size := size + len(job.found.data)) > _BATCH_BYTES:
                    break
            batch, self._waiting = self._waiting[:count], self._waiting[count:]
            await self._read_batch(batch)

    async def _read_batch(self, batch: list[_Job]) -> None:
        documents = [job.found for job in batch]
        try:
            outcomes = await self._workers.call("message_seconds", read_all, documents, *self._how)
        except NoWorker as error:
            outcomes = [error] * len(batch)
        except (WorkerDied, Overran) as error:
            if len(batch) > 1:  # Find the one that is to blame.
                for job in batch:
                    await self._read_batch([job])
                return
            outcomes = [Unreadable(str(error))]
        for job, outcome in zip(batch, outcomes, strict=True):
            job.outcome = outcome
            job.done.set()
