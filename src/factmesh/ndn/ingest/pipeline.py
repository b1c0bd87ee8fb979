"""Turns each payload into published rows, exactly once.

A payload is first stored whole, encrypted. Its progress is committed with each queue item, and its
digest is kept, so neither a crash nor a resend duplicates a row.
"""

import itertools
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from typing import NamedTuple

import msgspec
import trio
from msgspec.structs import replace

from factmesh.api.ndn import Ingested, RowProblem
from factmesh.errors import Busy, FactmeshError, Refused, Unavailable, excerpt
from factmesh.formats import times
from factmesh.ndn.access.attributes import Label
from factmesh.ndn.ingest.attribution import Attribution
from factmesh.ndn.ingest.backfill import backfill
from factmesh.ndn.ingest.columns import USERS, identity_of, possible_user_column, user_of
from factmesh.ndn.ingest.cutoffs import Cutoffs
from factmesh.ndn.ingest.episodes import Episode, EpisodeIndex, with_own
from factmesh.ndn.ingest.payloads import Payload
from factmesh.ndn.ingest.received_stays import ReceivedStays
from factmesh.ndn.ingest.relabel import Relabeller
from factmesh.ndn.ingest.sensor_csv import OPEN_END, SensorRow, SensorTable
from factmesh.ndn.ingest.zones import in_other_zone, read_zone
from factmesh.ndn.producer import queue
from factmesh.ndn.producer.catalogue import StreamRecord
from factmesh.ndn.producer.context import ProducerContext
from factmesh.ndn.producer.ledger import Ledger, PlainRow
from factmesh.ndn.producer.publisher import RowPublisher
from factmesh.ndn.wire import names
from factmesh.store.sqlite.tables import own_ndn_tables

_logger = logging.getLogger(__name__)

_STEP_ROWS = 2000
_ANNOUNCE_SECONDS = 5
_RETRY_SECONDS = 2
_WITHDRAWN = "The stream's participant or name was purged, so it takes no more rows."
_COVERED = "A purge or an age limit covers it."
_CORRECTED = (
    "This stay came before and was corrected since, so the correction holds. To go back to this "
    'stay, send its row with a new --id, or a new "id" in the payload.'
)
_REDATED = (
    "This row came before in another zone, and keeps that time. To add it at this time too, send "
    'it with a new --id, or a new "id" in the payload.'
)
_NO_USER = (
    "Rows with no label: {:,}. The column {!r} is not taken as their user. If it is, name it user "
    "and send the rows again, so that places and purges reach them."
)
_HOUR = 3600 * times.SECOND
_ALL_ROWS = 1 << 62
_NO_LABELS = frozenset[Label]()


class _Upload(NamedTuple):
    """A payload that is being published. Its rows up to the number `done` have been."""

    stream: StreamRecord
    id: str
    digest: bytes
    done: int
    cutoff: Callable[[str], int]
    """The time before which a user's rows are refused."""
    other_zones: set[str]
    """The other zones that the stream's rows may have come in. Empty text is UTC."""

    def outlasts(self, stay: Episode) -> bool:
        """Whether a stay, as it was sent, ends after its user's cutoff."""
        return stay.until > self.cutoff(stay.user)


class _Step(NamedTuple):
    """Some of a payload's rows, sorted into those to keep, by number, and those to refuse."""

    rows: list[tuple[int, PlainRow]]
    problems: list[RowProblem]
    covered: list[PlainRow]
    """The refused rows that a purge or an age limit covers."""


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
        self._attribution = Attribution(context, lookup, publisher, self.relabeller)
        self._working = trio.Lock()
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
        upload = _Upload(stream, payload.id, digest, done, cutoff, other_zones)
        rows = refused = repeated = attributed = unlabelled = 0
        seen: dict[bytes, int] = {}
        problems: list[RowProblem] = []
        warnings: list[str] = []
        records: Iterator[SensorRow | RowProblem]
        try:
            table = SensorTable(payload.content, context.limits, payload.date_order, payload.zone)
            self._lookup.check(stream.folded, table)
            records, warnings = iter(table), table.warnings
        except Refused as error:  # It was accepted under other settings or rules.
            records, refused, problems = iter(()), 1, [RowProblem(1, 1, str(error))]
        while step := list(itertools.islice(records, _STEP_ROWS)):
            good, bad, covered = self._label(upload, table, step)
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

    def _label(
        self, upload: _Upload, table: SensorTable, step: Sequence[SensorRow | RowProblem]
    ) -> _Step:
        """Sort a step's rows, store its new stays, and label the rows that are kept."""
        stream, result = upload.stream.folded, _Step([], [], [])
        own: dict[int, list[Episode]] = {}
        parsed: list[tuple[SensorRow, PlainRow]] = []
        is_source, user = self._lookup.is_source(stream), table.column(*USERS)
        for record in step:
            if isinstance(record, RowProblem):
                result.problems.append(record)
                continue
            whose = user_of(record.cells, user)
            if is_source:
                try:
                    episodes = self._lookup.episodes(stream, table, record)
                except Refused as error:
                    result.problems.append(RowProblem(record.row, record.line, str(error)))
                    continue
                whose = episodes[0].user
                # A stay that a cutoff covers still corrects those that label the rows after it.
                own[record.row] = episodes if upload.cutoff(whose) < OPEN_END else []
            identity = identity_of(table, record.cells, upload.id)
            parsed.append((record, PlainRow(record.time, record.text, _NO_LABELS, whose, identity)))
        if redated := self._redated(upload, table, [row for _, row in parsed]):
            refused = (record for record, row in parsed if row.identity in redated)
            result.problems.extend(RowProblem(one.row, one.line, _REDATED) for one in refused)
            parsed = [(record, row) for record, row in parsed if row.identity not in redated]
        new, outdated = self._sort_stays(upload, parsed, own) if own else ([], set())
        for record, row in parsed:
            if row.time < upload.cutoff(row.user):
                result.covered.append(row)
                result.problems.append(RowProblem(record.row, record.line, _COVERED))
            elif record.row in outdated:
                result.problems.append(RowProblem(record.row, record.line, _CORRECTED))
            else:
                result.rows.append((record.row, row))
        result.problems.sort(key=lambda problem: problem.row)
        looked_up = self._lookup.labels(stream, [(row.time, row.user) for _, row in result.rows])
        for (number, row), labels in zip(result.rows, looked_up, strict=True):
            row.labels = labels
            if own:
                row.labels = with_own({Label(one.kind, one.value) for one in own[number]}, labels)
        if new:
            self.received_stays.add(self._lookup.add(new, upload.digest, upload.cutoff), upload.id)
        return result

    def _redated(self, upload: _Upload, table: SensorTable, rows: list[PlainRow]) -> set[bytes]:
        """Return the identities of the rows that are stored with the time of another zone."""
        found = set[bytes]()
        for other in map(read_zone, upload.other_zones if rows else ()):
            moments = [row.time for row in rows]
            first, last = (in_other_zone(f(moments), table.clock.given, other) for f in (min, max))
            stored = self.ledger.moments(upload.stream.id, first - _HOUR, last + _HOUR)
            found |= {r.identity for r in rows if r.time not in stored.get(r.identity, (r.time,))}
        return found

    def _sort_stays(
        self,
        upload: _Upload,
        parsed: list[tuple[SensorRow, PlainRow]],
        own: dict[int, list[Episode]],
    ) -> tuple[list[Episode], set[int]]:
        """Return the new stays, and the numbers of the rows whose stays were corrected since."""
        # Only the ledger knows the stays that came before `received_stays` was kept.
        stored = self.ledger.copies(upload.stream.id, [row for _, row in parsed])
        new, resent, outdated = list[Episode](), list[Episode](), set[int]()
        for record, row in parsed:
            stays = own[record.row]
            is_known = record.row <= upload.done or row.identity in stored
            if not (is_known or all(self.received_stays.has(one, upload.id) for one in stays)):
                new += stays
            elif all(self._lookup.holds(one) for one in stays if upload.outlasts(one)):
                resent += filter(upload.outlasts, stays)
            else:
                outdated.add(record.row)
        # A removed stay is forgotten, so it looks new when it is resent beside its correction.
        starts = {(one.user, one.since) for one in resent if not one.is_open}
        new = [one for one in new if upload.outlasts(one) or (one.user, one.since) not in starts]
        return new, outdated


own_ndn_tables(__name__, "inbox", "inbox_bodies", "receipts")
