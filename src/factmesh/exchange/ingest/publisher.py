"""Publishing: a request's messages are sealed in batches by workers, then logged in order."""

import math
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

import msgspec
import trio
from cachetools import TTLCache
from msgspec.structs import replace

from factmesh.api.publishing import Result
from factmesh.errors import FactmeshError, Refused, Unavailable
from factmesh.exchange.context import ExchangeContext
from factmesh.exchange.core.message import Message, PublishOptions, batches
from factmesh.exchange.ingest import domain_types
from factmesh.exchange.ingest.batch import SealOutcome, append, seal_batch
from factmesh.exchange.ingest.context_fetch import ContextFetcher
from factmesh.exchange.ingest.groups import Groups
from factmesh.exchange.ingest.idempotency import IdempotencyRecord, record_all
from factmesh.exchange.ingest.repeats import Repeats, tagged
from factmesh.exchange.ingest.resumer import Resumer
from factmesh.exchange.ingest.splitting import split
from factmesh.exchange.ingest.suspended import SuspendedMessages, Suspension, suspended_result
from factmesh.exchange.ingest.uploads import Placement, UploadRequest
from factmesh.exchange.workers.process import Sealed
from factmesh.fetch import Fetcher
from factmesh.formats import media_types
from factmesh.formats.tables.column_types import DomainTypes
from factmesh.rdf.pyld_adapter import MissingContext
from factmesh.store import Events, connect

_THREAD_BYTES = 1 << 16
_GROUPED_BYTES = 1 << 14
"""The largest message that joins a group."""
_GROUP_MESSAGES = 4, 100
"""The least and the most that a group has room for."""
_GROUP_SECONDS = 3
"""How long a group may take to be sealed, before each of its messages is tried alone."""
_UNGROUPED_SECONDS = 30


class _Request(NamedTuple):
    options: PublishOptions
    idempotency: IdempotencyRecord | None
    fetches: ContextFetcher
    placement: Placement | None
    repeats: Repeats


class _Part(NamedTuple):
    """Messages of one request that are ready to be stored."""

    request: _Request
    batch: list[Message]
    outcomes: list[SealOutcome]


class _Undone(Exception):
    """One part of a shared write has failed, so none of its parts is stored."""


class Publisher:
    """Handles publish requests, with idempotency keys, suspension and reports of refusals."""

    def __init__(self, context: ExchangeContext, fetcher: Fetcher, resumer: Resumer) -> None:
        self._context = context
        self._fetcher = fetcher
        self._resumer = resumer
        self._keys_in_use: dict[str, trio.Event] = {}
        self._groups = Groups(self._enter_together)
        self._ungrouped: TTLCache[str, bool] = TTLCache(1000, _UNGROUPED_SECONDS)
        """The domains in which a message has lately held up its group, or ended its worker."""

    async def publish(
        self,
        body: bytes,
        options: PublishOptions,
        key: str | None = None,
        upload: UploadRequest | None = None,
    ) -> list[Result]:
        """One result for each message, in order, once those that were accepted are on disk."""
        limits = self._context.limits
        count = body.count(b"\n") + 1 if options.media_type in media_types.MANY else 1
        with self._context.stages.disclosure.admitting(min(count, limits.request_messages)):
            read = partial(split, body, options, limits, partial(self.types, options.domain))
            blocks = len(body) > _THREAD_BYTES or options.media_type == media_types.CSV
            messages, results, warning, types = (
                await trio.to_thread.run_sync(read) if blocks else read()
            )
            options = replace(options, column_types=types) if types else options
            if not messages and not results:
                raise Refused("There is no message: every line is empty.")
            if options.supersedes and (count := len(messages) + len(results)) > 1:
                raise Refused(f"One message can supersede an assertion, not {count:,}.")
            await self.report(options, results)
            async with self._using(key):
                reader, idempotency = self._context.database.reader, None
                if key and not options.dry_run:
                    idempotency = IdempotencyRecord.of(key, body, options, limits, reader)
                done = idempotency.stored(reader) if idempotency and idempotency.last_row else []
                placement, held = await self._place(upload, options, messages, done)
                done = list({result.line: result for result in held + done}.values())
                identity = self._context.keyring.identity
                messages = tagged(identity, messages, options, idempotency, placement)
                fetches = ContextFetcher(self._context, self._fetcher.get)
                request = _Request(options, idempotency, fetches, placement, Repeats(messages))
                results += done + await self._enter(_without(messages, done), request)
        results.sort(key=lambda result: result.line or 0)
        if warnings := [text for text in (warning, placement and placement.warning) if text]:
            results[0] = replace(results[0], warnings=(*warnings, *results[0].warnings))
        return results

    def types(self, domain: str, names: list[str]) -> DomainTypes:
        """What one of the site's domains knows about some columns. Call it in a thread."""
        site = self._context.keyring.identity.site
        return domain_types.recall(self._context.database.path, site, domain, names)

    async def report(self, options: PublishOptions, refusals: list[Result]) -> None:
        """Put refusals on the response stream. A failure to store them is ignored."""
        if refusals and not options.dry_run:
            with self._context.stages.response.admitting(len(refusals)), suppress(Unavailable):
                await self._context.database.write(partial(_report, options, refusals))

    @asynccontextmanager
    async def _using(self, key: str | None) -> AsyncIterator[None]:
        """Wait until no other request has this key, and hold the key meanwhile."""
        while key in self._keys_in_use:
            await self._keys_in_use[key].wait()
        if key:
            self._keys_in_use[key] = trio.Event()
        try:
            yield
        finally:
            if key:
                self._keys_in_use.pop(key).set()

    async def _place(
        self,
        upload: UploadRequest | None,
        options: PublishOptions,
        messages: list[Message],
        stored: list[Result],
    ) -> tuple[Placement | None, list[Result]]:
        """The request's upload, and the results of the messages that the upload already holds."""
        if upload is None or not messages:
            return None, []
        request = upload._replace(id=stored[0].upload) if stored else upload
        if not request.once:
            return Placement.of(self._context.database.reader, request, options, messages), []

        def place() -> tuple[Placement, list[Result]]:
            with closing(connect(self._context.database.path)) as db:
                return Placement.of(db, request, options, messages).compared(db, messages)

        return await trio.to_thread.run_sync(place)

    async def _enter(self, messages: list[Message], request: _Request) -> list[Result]:
        """Seal and store messages. One small message joins others that have the same options."""
        is_small = len(messages) == 1 and len(messages[0].data) <= _GROUPED_BYTES
        if is_small and not (request.placement or request.options.domain in self._ungrouped):
            least, most = _GROUP_MESSAGES
            share = self._context.stages.disclosure.requests / self._context.workers.reach
            size = min(most, max(least, math.ceil(share)))  # So that every worker can have a group.
            key = msgspec.msgpack.encode(request.options)
            if results := await self._groups.join(key, (messages[0], request), size):
                return results
        return await self._enter_alone(messages, request)

    async def _enter_together(
        self, group: list[tuple[Message, _Request]]
    ) -> Sequence[list[Result] | None]:
        """Seal and store several requests' messages at once. None means: try it alone."""
        message, request = group[0]
        if len(group) == 1:
            return [await self._enter_alone([message], request)]
        messages, options = [message for message, _ in group], request.options
        try:
            with trio.fail_after(_GROUP_SECONDS):
                outcomes = await self._context.workers.seal(messages, options)
        except (FactmeshError, trio.TooSlowError):
            self._ungrouped[options.domain] = True
            return [None] * len(group)
        parts = {
            index: _Part(request, [message], [outcome])
            for index, ((message, request), outcome) in enumerate(zip(group, outcomes, strict=True))
            if not isinstance(outcome, MissingContext)
        }
        stored: dict[int, list[Result]] = {}
        if parts:
            with suppress(_Undone):
                stored = dict(zip(parts, await self._store(list(parts.values())), strict=True))
        return [stored.get(index) for index in range(len(group))]

    async def _enter_alone(self, messages: list[Message], request: _Request) -> list[Result]:
        results: list[Result] = []
        slots = trio.Semaphore(self._context.workers.reach + 1)

        async def enter(batch: list[Message], previous: trio.Event, done: trio.Event) -> None:
            outcomes = await seal_batch(self._context, batch, request.options, request.fetches.pin)
            await previous.wait()
            results.extend(*await self._store([_Part(request, batch, outcomes)]))
            done.set()
            slots.release()

        previous = trio.Event()
        previous.set()
        async with trio.open_nursery() as nursery:
            for batch in batches(messages, self._context.workers.reach):
                await slots.acquire()
                nursery.start_soon(enter, batch, previous, previous := trio.Event())
        return results

    async def _store(self, parts: list[_Part]) -> list[list[Result]]:
        """Store parts that have the same options in one write, and return the results of each."""
        if parts[0].request.options.dry_run:
            return [
                list(map(partial(_result, stored=False), part.batch, part.outcomes))
                for part in parts
            ]
        try:
            await self._resumer.resume_ready()
            commit = self._commit_shared if len(parts) > 1 else self._commit
            return await self._context.database.write(partial(commit, parts))
        except FactmeshError as error:
            return [[_result(message, error) for message in part.batch] for part in parts]

    def _commit_shared(self, parts: list[_Part], db: sqlite3.Connection) -> list[list[Result]]:
        try:
            return self._commit(parts, db)
        except sqlite3.OperationalError:  # The disk has failed, and no part is the cause.
            raise
        except Exception as error:
            raise _Undone from error

    def _commit(self, parts: list[_Part], db: sqlite3.Connection) -> list[list[Result]]:
        unstored = [_unstored(db, part) for part in parts]
        outcomes = [outcome for part, _ in unstored for outcome in part.outcomes]
        appended = iter(append(db, self._context.keyring.identity, outcomes))
        results, records = [], []
        for (request, batch, _), done in unstored:
            new = self._record(db, _Part(request, batch, list(islice(appended, len(batch)))))
            results.append(done + new)
            if request.idempotency:
                kept = [result for result in new if result.cid or result.suspended]
                records.append((request.idempotency, kept))
        record_all(db, records)
        return results

    def _record(self, db: sqlite3.Connection, part: _Part) -> list[Result]:
        """Store a part's suspended messages, refusals and place in its upload."""
        (request, batch, outcomes), placement = part, part.request.placement
        upload, offset = (placement.row.id, placement.request.offset) if placement else (None, 0)
        suspending = any(isinstance(outcome, Suspension) for outcome in outcomes)
        has_space = (
            suspending and SuspendedMessages(db).size() < self._context.limits.suspended_bytes
        )
        results = []
        for message, outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, Suspension) and has_space:
                number = SuspendedMessages(db).add(
                    message, request.options, outcome, upload, offset
                )
                results.append(
                    suspended_result(number, outcome.reason, message.line or None, upload)
                )
            else:
                results.append(_result(message, outcome, upload))
        refusals = [result for result in results if result.error and not result.suspended]
        _report(request.options, refusals, db)
        stored = [message for message, result in zip(batch, results, strict=True) if result.cid]
        if placement and len(refusals) < len(results):
            placement.record(db, stored)
        if stored and request.options.column_types:
            domain_types.remember(db, request.options, stored)
        return results


def _unstored(db: sqlite3.Connection, part: _Part) -> tuple[_Part, list[Result]]:
    """A part without the messages that turn out to be stored already, and their results."""
    request, batch, outcomes = part
    others = request.idempotency.stored(db, meanwhile=True) if request.idempotency else []
    if request.placement:
        request = request._replace(placement=request.placement.settled(db, others))
    done = _stored_meanwhile(db, batch, others, request.placement)
    rest = _without(batch, done) if done else batch
    if done := done + request.repeats.claim(db, rest, request.idempotency, request.placement):
        by_line = dict(zip((message.line for message in batch), outcomes, strict=True))
        batch = _without(batch, done)
        outcomes = [by_line[message.line] for message in batch]
    return _Part(request, batch, outcomes), done


def _stored_meanwhile(
    db: sqlite3.Connection,
    batch: list[Message],
    others: list[Result],
    placement: Placement | None,
) -> list[Result]:
    """The batch's results from a concurrent request with the same key or the same file."""
    found = others + (placement.held_meanwhile(db, batch) if placement else [])
    by_line = {result.line or 0: result for result in found}
    return [by_line[message.line] for message in batch if message.line in by_line]


def _without(messages: list[Message], done: list[Result]) -> list[Message]:
    lines = {result.line or 0 for result in done}
    return [message for message in messages if message.line not in lines]


def _report(options: PublishOptions, refusals: list[Result], db: sqlite3.Connection) -> None:
    for result in refusals:
        fields = {"error": result.error, "status": result.status, "line": result.line}
        Events(db).add(options.domain, "response", "refused", **(fields | options.labels))


def _result(
    message: Message, outcome: SealOutcome, upload: str | None = None, *, stored: bool = True
) -> Result:
    line = message.line or None
    if isinstance(outcome, Sealed):
        cid = outcome.assertion.cid if stored else None
        return Result(
            cid,
            line=line,
            triples=outcome.triples,
            checked=outcome.checked,
            warnings=outcome.warnings,
            upload=upload,
        )
    error = Unavailable(outcome.reason) if isinstance(outcome, Suspension) else outcome
    return Result(error=str(error), status=error.status, line=line)
