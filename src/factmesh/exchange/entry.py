"""The way in: a request's messages go to the workers in batches, and then to the log in order."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import trio

from factmesh import formats
from factmesh.errors import Conflict, FactmeshError, Refused
from factmesh.exchange import contexts, models, notices
from factmesh.exchange.expansion import MissingContext
from factmesh.exchange.message import Message, Options, batches, messages_in
from factmesh.exchange.replays import Replay
from factmesh.exchange.worker import Outcome, Sealed, Worker
from factmesh.exchange.workers import Workers
from factmesh.fetch import Fetcher
from factmesh.keys import Identity
from factmesh.limits import Limits
from factmesh.replies import Result
from factmesh.store import Database, Log


@dataclass
class _Fetches:
    """What one request has fetched, so that a thousand lines with one context ask for it once."""

    tried: dict[str, FactmeshError | None] = field(default_factory=dict)
    lock: trio.Lock = field(default_factory=trio.Lock)


class Exchange:
    def __init__(
        self,
        identity: Identity,
        database: Database,
        workers: Workers,
        fetcher: Fetcher,
        limits: Limits,
    ) -> None:
        self._identity = identity
        self._database = database
        self._workers = workers
        self._fetcher = fetcher
        self._limits = limits
        self._keys_in_use: set[str] = set()

    async def publish(self, body: bytes, options: Options, key: str | None = None) -> list[Result]:
        """One result for each message, in order, once those that were accepted are on disk."""
        many = options.media_type == formats.JSON_LINES
        if many and body.count(b"\n") > self._limits.request_messages:
            raise self._limits.exceeded("request_messages", "The number of lines")
        messages = messages_in(body, options.media_type)
        if not messages:
            raise Refused("There is no message: every line is empty.")
        if options.supersedes and len(messages) > 1:
            raise Refused(f"One message can supersede an assertion, not {len(messages):,}.")
        if key is None or options.dry_run:
            return await self._enter(messages, options, None)
        replay = Replay.of(key, body, options, self._limits)
        with self._using(key):
            results = replay.stored(self._database.reader)
            done = {result.line or 0 for result in results}
            results += await self._enter(
                [m for m in messages if m.line not in done], options, replay
            )
        return sorted(results, key=lambda result: result.line or 0)

    async def retract(self, cid: str) -> str:
        return await self._database.write(lambda db: notices.retract(db, self._identity, cid))

    async def add_context(self, url: str, document: bytes) -> None:
        await self._workers.call(Worker.check_context, document)
        await self._configure(lambda db: contexts.pin(db, url, url, document, replace=True))

    async def set_shapes(self, domain: str, document: bytes, media_type: str) -> None:
        fetches = _Fetches()
        while True:
            try:
                shapes = await self._workers.call(Worker.prepare_shapes, document, media_type)
            except MissingContext as missing:
                if failure := await self._fetch(missing.url, fetches):
                    raise failure from None
            else:
                break
        await self._configure(lambda db: models.set_parts(db, domain, {"shapes": shapes}))

    async def _configure(self, change: Callable[[sqlite3.Connection], None]) -> None:
        try:
            await self._database.write(change)
        finally:
            self._workers.refresh()

    @contextmanager
    def _using(self, key: str) -> Iterator[None]:
        if key in self._keys_in_use:
            raise Conflict("A request with this Idempotency-Key is still under way.")
        self._keys_in_use.add(key)
        try:
            yield
        finally:
            self._keys_in_use.remove(key)

    async def _enter(
        self, messages: list[Message], options: Options, replay: Replay | None
    ) -> list[Result]:
        results: list[Result] = []
        fetches = _Fetches()
        room = trio.Semaphore(self._workers.count + 1)

        async def enter(batch: list[Message], turn: trio.Event, done: trio.Event) -> None:
            outcomes = await self._seal(batch, options, fetches)
            await turn.wait()
            results.extend(await self._store(batch, outcomes, options, replay))
            done.set()
            room.release()

        turn = trio.Event()
        turn.set()
        async with trio.open_nursery() as nursery:
            for batch in batches(messages):
                await room.acquire()
                nursery.start_soon(enter, batch, turn, turn := trio.Event())
        return results

    async def _seal(
        self, batch: list[Message], options: Options, fetches: _Fetches
    ) -> list[Outcome]:
        try:
            outcomes = await self._workers.call(Worker.seal_all, batch, options)
        except FactmeshError as error:
            if len(batch) == 1:
                return [error]
            # One message has killed or stalled the worker. Halve the batch to spare the others.
            halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
            return [one for half in halves for one in await self._seal(half, options, fetches)]
        again = []
        for at, outcome in enumerate(outcomes):
            if isinstance(outcome, MissingContext):
                if failure := await self._fetch(outcome.url, fetches):
                    outcomes[at] = failure
                else:
                    again.append(at)
        if again:
            retried = await self._seal([batch[at] for at in again], options, fetches)
            for at, outcome in zip(again, retried, strict=True):
                outcomes[at] = outcome
        return outcomes

    async def _fetch(self, url: str, fetches: _Fetches) -> FactmeshError | None:
        async with fetches.lock:
            if url not in fetches.tried:
                if len(fetches.tried) >= self._limits.request_fetches:
                    return self._limits.exceeded("request_fetches", "The number of new contexts")
                try:
                    location, document = await contexts.fetch_context(
                        self._fetcher, url, self._limits
                    )
                    await self._configure(
                        lambda db: contexts.pin(db, url, location, document, replace=False)
                    )
                    fetches.tried[url] = None
                except FactmeshError as error:
                    fetches.tried[url] = error
            return fetches.tried[url]

    async def _store(
        self, batch: list[Message], outcomes: list[Outcome], options: Options, replay: Replay | None
    ) -> list[Result]:
        results = [_result(m, one, options) for m, one in zip(batch, outcomes, strict=True)]
        sealed = [one.assertion for one in outcomes if isinstance(one, Sealed)]

        def append(db: sqlite3.Connection) -> None:
            if options.supersedes:
                notices.supersede(Log(db), self._identity, options.supersedes, *sealed)
            else:
                Log(db).append(sealed)
            if replay:
                replay.record(db, [result for result in results if result.cid])

        try:
            if sealed and not options.dry_run:
                await self._database.write(append)
        except FactmeshError as error:
            failed = zip(batch, results, strict=True)
            return [_result(m, error, options) if one.cid else one for m, one in failed]
        return results


def _result(message: Message, outcome: Outcome, options: Options) -> Result:
    line = message.line or None
    if not isinstance(outcome, Sealed):
        return Result(error=str(outcome), status=getattr(outcome, "status", None), line=line)
    if options.dry_run:
        return Result(line=line, triples=outcome.triples, warnings=outcome.warnings)
    return Result(cid=outcome.assertion.cid, line=line, warnings=outcome.warnings)
