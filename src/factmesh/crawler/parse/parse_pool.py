"""Parses a crawl's documents in the worker processes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from factmesh.crawler.model.graph import ParsedDocument
from factmesh.crawler.parse.parser import FetchedDocument, Outcome, Unreadable, read_all
from factmesh.errors import FactmeshError
from factmesh.exchange.workers.pool import NoWorker, WorkerDied, WorkerPool, WorkerTimeout
from factmesh.ipfs import BadBlock
from factmesh.rdf.pyld_adapter import MissingContext

_BATCH_DOCUMENTS = 100
_BATCH_BYTES = 1 << 20

Pin = Callable[[str], Awaitable[FactmeshError | None]]
"""Fetches and pins a JSON-LD context, and returns the error if that fails."""


class NoContext(Unreadable):
    """A document needs a JSON-LD context that is not pinned and cannot be fetched."""

    mend = "Crawl again once the context is pinned or can be fetched."


class CorruptContext(NoContext, BadBlock):
    """A document's JSON-LD context does not match its CID, or its name's signature."""

    mend = "Name a source that has a true copy of the context with --gateway, or pin a true copy."


@dataclass
class _Job:
    document: FetchedDocument
    outcome: Outcome | None = None
    done: trio.Event = field(default_factory=trio.Event)


class ParsePool:
    """Sends all the documents that wait to be parsed to a worker as one batch."""

    def __init__(self, workers: WorkerPool, custody: frozenset[str], *, others: bool) -> None:
        self._workers = workers
        self._how = custody, others
        self._waiting: list[_Job] = []
        self._busy = 0

    async def read(
        self, document: FetchedDocument, pin: Pin, nursery: trio.Nursery
    ) -> ParsedDocument:
        """Parse a document. Raises an error if it, or a context that it needs, is unreadable."""
        while True:
            self._waiting.append(job := _Job(document))
            # Parse in this task: along a single chain, a new task only adds delay.
            if not self._busy:
                self._busy += 1
                await self._read_batch(self._next_batch())
                self._busy -= 1
            while self._waiting and self._busy < self._workers.count:
                self._busy += 1
                nursery.start_soon(self._serve)
            if job.outcome is None:
                await job.done.wait()
            if isinstance(job.outcome, ParsedDocument):
                return job.outcome
            if not isinstance(job.outcome, MissingContext):
                raise job.outcome or Unreadable
            if failure := await pin(job.outcome.url):
                raise (CorruptContext if isinstance(failure, BadBlock) else NoContext)(str(failure))

    async def _serve(self) -> None:
        while self._waiting:
            await self._read_batch(self._next_batch())
        self._busy -= 1

    def _next_batch(self) -> list[_Job]:
        count = size = 0
        for job in self._waiting[:_BATCH_DOCUMENTS]:
            count += 1
            if (size := size + len(job.document.data)) > _BATCH_BYTES:
                break
        batch, self._waiting = self._waiting[:count], self._waiting[count:]
        return batch

    async def _read_batch(self, batch: list[_Job]) -> None:
        documents = [job.document for job in batch]
        try:
            outcomes = await self._workers.call("message_seconds", read_all, documents, *self._how)
        except NoWorker:
            raise  # The fault is the site's, and not a document's.
        except (WorkerDied, WorkerTimeout) as error:
            if len(batch) > 1:  # Retry singly to find the document at fault.
                for job in batch:
                    await self._read_batch([job])
                return
            outcomes = [Unreadable(str(error))]
        for job, outcome in zip(batch, outcomes, strict=True):
            job.outcome = outcome
            job.done.set()
