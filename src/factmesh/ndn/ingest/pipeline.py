"""Turns each payload into published rows, exactly once.

A payload is first stored whole, encrypted. Its progress is committed with each queue item, and its
digest is kept, so neither a crash nor a resend duplicates a row.
"""

import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from functools import cache, partial

import msgspec
import trio
from msgspec.structs import replace

from factmesh.api.ndn import Ingested, RowProblem
from factmesh.errors import Busy, FactmeshError, Refused, Unavailable, excerpt
from factmesh.ndn.ingest.attribution import Attribution
from factmesh.ndn.ingest.backfill import backfill
from factmesh.ndn.ingest.columns import possible_user_column
from factmesh.ndn.ingest.cutoffs import Cutoffs
from factmesh.ndn.ingest.episodes import EpisodeIndex
from factmesh.ndn.ingest.old_stays import complete_old_stays
from factmesh.ndn.ingest.payloads import Payload
from factmesh.ndn.ingest.received_stays import ReceivedStays
from factmesh.ndn.ingest.relabel import Relabeller
from factmesh.ndn.ingest.row_sorter import PayloadInProgress, RowSorter, steps
from factmesh.ndn.ingest.sensor_csv import SensorRow, SensorTable
from factmesh.ndn.producer import queue
from factmesh.ndn.producer.catalogue import StreamRecord
from factmesh.ndn.producer.context import ProducerContext
from factmesh.ndn.producer.ledger import Ledger, PlainRow
from factmesh.ndn.producer.publisher import RowPublisher
from factmesh.ndn.wire import names
from factmesh.store.sqlite.tables import own_ndn_tables

_logger = logging.getLogger(__name__)

_ANNOUNCE_SECONDS = 5
_RETRY_SECONDS = 2
_WITHDRAWN = "The stream's participant or name was purged, so it takes no more rows."
_NO_USER = (
    "Rows with no label: {:,}. The column {!r} is not taken as their user. If it is, name it user "
    "and send the rows again, so that places and purges reach them."
)
_ALL_ROWS = 1 << 62


class PayloadIngester:
    """Stores payloads and publishes their rows. `repo_error` says whether the repo is failing."""

    def __init__(
        self,
        context: ProducerContext,
        lookup: EpisodeIndex,
        publisher: RowPublisher,
        repo_error: Callable[[], object],
    ) -> None:
        self.error: str | None = None
        self._context = context
        self._lookup = lookup
        self._publisher = publisher
        self._repo_error = repo_error
        self.ledger = Ledger(context)
        self.relabeller = Relabeller(context, lookup, publisher, self.ledger)
        self.cutoffs = Cutoffs(context)
        self.received_stays = ReceivedStays(context)
        self._sorter = RowSorter(lookup, self.ledger, self.received_stays)
        self._attribution = Attribution(context, lookup, publisher, self.relabeller)
        self._working = trio.Lock()
        self._knows_old_stays = False
        layout = context.layout
        self._fed = {
            names.folded(layout.stream(s.name)) for s in context.settings.streams if s.domain
        }

    def note_refusal(self, error: FactmeshError) -> None:
        """Count a payload that was refused whole, as its sender may never look at the reply."""
        state = self._context.state
        if isinstance(error, Refused):
            with suppress(Unavailable):
                state.set_fact("refused_payloads", state.fact("refused_payloads") + 1)

    def accept(self, payload: Payload) -> tuple[bytes, bool]:
        """Store a payload durably. Return its digest, and whether it was received before."""
        context, limits = self._context, self._context.limits
        words = context.layout.stream(payload.stream)
        if names.folded(words) in self._fed:
            raise Refused(f"A domain feeds {excerpt(payload.stream)}, so it takes no other rows.")
        if self.cutoffs.is_withdrawn(names.folded(words)):
            raise Refused(_WITHDRAWN)
        if len(payload.metadata) > limits.ndn_row_bytes:
            raise limits.exceeded("ndn_row_bytes", "The metadata")
        table = SensorTable(payload.content, limits, payload.date_order, payload.zone)
        self._lookup.check(names.folded(words), table)
        identity = msgspec.msgpack.encode((names.folded(words), payload.id, payload.content))
        reading = (payload.date_order or "") + (payload.zone and f" {payload.zone}")
        digest = context.keychain.derive("payload", identity + reading.encode())
        if context.state.scalar("SELECT 1 FROM inbox WHERE digest = ?", digest):
            return digest, True
        repeated = bool(context.state.scalar("SELECT 1 FROM receipts WHERE digest = ?", digest))
        # Stays are checked again, as they may have been corrected since.
        if repeated and not self._lookup.is_source(names.folded(words)):
            return digest, True
        if context.queue_is_full:
            raise Busy("The queue for the NDN repo is full. See `factmesh ndn status`.")
        body = context.generations.encrypt("inbox", msgspec.msgpack.encode(payload), digest)
        context.keychain.of_stream(context.catalogue.stream(words).name)
        with context.state.writing() as db:
            db.execute("DELETE FROM receipts WHERE digest = ?", (digest,))
            query = "INSERT INTO inbox (digest, done) VALUES (?, ?)"
            id_ = db.execute(query, (digest, _ALL_ROWS if repeated else 0)).lastrowid
            db.execute("INSERT INTO inbox_bodies (id, body) VALUES (?, ?)", (id_, body))
        return digest, repeated

    async def receipt(self, digest: bytes, repeated: bool) -> Ingested:
        """Wait until a payload's rows are queued and, if the repo keeps up, visible to readers."""
        context = self._context
        query = "SELECT receipt FROM receipts WHERE digest = ?"
        while not (stored := context.state.scalar(query, digest)):
            if not context.state.scalar("SELECT 1 FROM inbox WHERE digest = ?", digest):
                raise Refused(_WITHDRAWN)
            if self.error or (context.queue_is_full and self._repo_error()):
                raise Unavailable(
                    f"The payload is on disk, but delayed: {self.error or self._repo_error()} "
                    "Sending it again is safe."
                )
            with trio.move_on_after(1):
                await context.committed.next_event.wait()
        receipt = msgspec.msgpack.decode(stored, type=Ingested)
        stream = context.catalogue.stream(context.layout.below(names.words(receipt.stream)))
        # An episode may have relabelled the rows of other streams.
        is_source = self._lookup.is_source(stream.folded)
        last = queue.last_item(context.state)
        with trio.move_on_after(_ANNOUNCE_SECONDS):
            while not self._repo_error() and queue.is_inserting(
                context.state, last, None if is_source else stream.id
            ):
                with trio.move_on_after(0.1):
                    await context.committed.next_event.wait()
        return replace(receipt, repeated=repeated)

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Publish no sensor rows meanwhile. The ledger then has all that were published."""
        async with self._working:
            await backfill(self._context, self.ledger)
            if not self._knows_old_stays:
                streams = self._context.catalogue.streams()
                await complete_old_stays(self._lookup, self.ledger, self.received_stays, streams)
                self._knows_old_stays = True
            yield

    def forget_withdrawn(self) -> None:
        """Delete the receipts of streams that were purged, as they have the streams' names."""
        layout, state = self._context.layout, self._context.state

        @cache
        def is_withdrawn(name: str) -> bool:
            return self.cutoffs.is_withdrawn(names.folded(layout.below(names.words(name))))

        with state.writing() as db:
            gone = [
                (digest,)
                for digest, receipt in db.execute("SELECT digest, receipt FROM receipts")
                if is_withdrawn(msgspec.msgpack.decode(receipt, type=Ingested).stream)
            ]
            db.executemany("DELETE FROM receipts WHERE digest = ?", gone)

    async def run(self) -> None:
        query = "SELECT id, digest, done FROM inbox ORDER BY id LIMIT 1"
        while True:
            committed = self._context.committed.next_event
            try:
                async with self.paused():
                    await self.relabeller.run()
                    if waiting := self._context.state.db.execute(query).fetchall():
                        await self._process(*waiting[0])
                self.error = None
                if not waiting:
                    await committed.wait()
            except Exception as error:  # Ending the process would disconnect the readers too.
                if self.error != str(error):
                    unexpected = not isinstance(error, FactmeshError)
                    _logger.warning("Sensor rows are delayed: %s", error, exc_info=unexpected)
                self.error = str(error)
                await trio.sleep(_RETRY_SECONDS)

    async def _process(self, id_: int, digest: bytes, done: int) -> None:
        context, state = self._context, self._context.state
        body = state.scalar("SELECT body FROM inbox_bodies WHERE id = ?", id_)
        payload = msgspec.msgpack.decode(
            context.generations.decrypt("inbox", body, digest), type=Payload
        )
        del body
        if self.cutoffs.is_withdrawn(names.folded(context.layout.stream(payload.stream))):
            self._release(id_)
            return
        stream = context.catalogue.stream(context.layout.stream(payload.stream))
        cutoff = cache(partial(self.cutoffs.of, stream.folded))
        context.catalogue.note_zone(stream, payload.zone)
        other_zones = {"", *context.catalogue.zones(stream)} - {payload.zone}
        upload = PayloadInProgress(stream, payload.id, digest, done, cutoff, other_zones)
        rows = refused = repeated = attributed = unlabelled = 0
        seen: dict[bytes, int] = {}
        problems: list[RowProblem] = []
        warnings: list[str] = []
        records: Iterator[list[SensorRow | RowProblem]]
        try:
            table = SensorTable(payload.content, context.limits, payload.date_order, payload.zone)
            self._lookup.check(stream.folded, table)
            records, warnings = steps(table), table.warnings
        except Refused as error:  # It was accepted under other settings or rules.
            records, refused, problems = iter(()), 1, [RowProblem(1, 1, str(error))]
        else:
            outdated = await self._sorter.store_stays(upload, table)
        for step in records:
            good, bad, covered = self._sorter.sort(upload, table, step, outdated)
            rows, refused = rows + len(good), refused + len(bad)
            problems += bad[: context.limits.listed_problems - len(problems)]
            # Equal rows in one payload all count, so only as many as are stored are left out.
            stored, fresh = self.ledger.copies(stream.id, [row for _, row in good]), []
            for number, row in good:
                copies = seen[row.identity] = seen.get(row.identity, 0) + 1
                if number > done and copies > stored.get(row.identity, 0):
                    fresh.append((number, row))
                elif number > done:
                    repeated += 1
            unlabelled += sum(not row.labels for _, row in good)
            if resent := [row for _, row in good if row.identity in stored] + covered:
                attributed += await self._attribution.assign(stream, resent, cutoff)
            if fresh:
                self._publisher.publish_metadata(stream, payload.metadata, table.columns)
                await self._publish(stream, id_, fresh)
            await trio.lowlevel.checkpoint()
        await self.relabeller.run()
        if repeated:
            warnings.append(f"Rows that had come before, and were not added again: {repeated:,}.")
        if attributed:
            warnings.append(f"Rows that had come with no user, and now have one: {attributed:,}.")
        if unlabelled and (column := possible_user_column(table)):
            warnings.append(_NO_USER.format(unlabelled, excerpt(column)))
        name = names.uri(stream.name)
        receipt = Ingested(name, rows, refused, tuple(problems), False, tuple(warnings))
        with state.writing() as db:
            self._release(id_)
            query = "INSERT INTO receipts (digest, receipt) VALUES (?, ?)"
            db.execute(query, (digest, msgspec.msgpack.encode(receipt)))
            if problems:
                first = problems[0]
                context.catalogue.note_refused(stream, refused, f"Row {first.row}: {first.error}")
        if problems:
            _logger.warning("%s: rows refused: %d, from row %d on.", name, refused, problems[0].row)

    def _release(self, id_: int) -> None:
        with self._context.state.writing() as db:
            db.execute("DELETE FROM inbox WHERE id = ?", (id_,))
            db.execute("DELETE FROM inbox_bodies WHERE id = ?", (id_,))

    async def _publish(
        self, stream: StreamRecord, id_: int, rows: list[tuple[int, PlainRow]]
    ) -> None:
        def record(before: int, sealed: list[PlainRow]) -> None:
            self.ledger.add(stream.id, sealed)
            done = rows[before + len(sealed) - 1][0]
            self._context.state.db.execute("UPDATE inbox SET done = ? WHERE id = ?", (done, id_))

        await self._publisher.publish(stream, [row for _, row in rows], record)


own_ndn_tables(__name__, "inbox", "inbox_bodies", "receipts")
