"""The producer's streams, labels and epochs."""

import os
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from factmesh.api.ndn import NdnStream
from factmesh.config.limits import Limits
from factmesh.formats import times
from factmesh.ndn.access.attributes import Label
from factmesh.ndn.access.envelopes import SERIALS_PER_MANIFEST
from factmesh.ndn.producer.state import ProducerState
from factmesh.ndn.wire import names
from factmesh.ndn.wire.names import Layout, Words
from factmesh.store.sqlite.tables import own_ndn_tables

_OPEN_END = (1 << 63) - 1
_FIRST_SERIAL = 1 << 62  # Above the numbers that rows get by their position in a manifest.


class StreamRecord(NamedTuple):
    """A stream's row in the catalogue."""

    id: int
    folded: Words
    """The case-folded components after the prefix. Names that differ only in case are one stream.
    """
    name: bytes


class LostRows(NamedTuple):
    """Serial numbers of rows that a restore may have lost, and that only followers still have."""

    serials: range
    restored: int
    purged_before: int


def _stream(id_: int, folded: str, name: bytes) -> StreamRecord:
    return StreamRecord(id_, tuple(msgspec.json.decode(folded)), name)


class StreamCatalogue:
    """The stored streams, with their runs of manifests, and the labels and epochs.

    A new stream, label or epoch starts a new revision, which tells readers to fetch their keys
    again.
    """

    def __init__(self, state: ProducerState, layout: Layout, limits: Limits) -> None:
        self._state = state
        self._layout = layout
        self._limits = limits

    @property
    def revision(self) -> int:
        return int(self._state.fact("revision"))

    def revise(self) -> None:
        """Start a new revision. Its number follows the clock, so a restore never reuses one."""
        self._state.set_fact("revision", max(self.revision + 1, times.now()))

    @property
    def epoch(self) -> tuple[int, bytes]:
        query = "SELECT number, salt FROM epochs ORDER BY number DESC LIMIT 1"
        return self._state.db.execute(query).fetchall()[0]  # type: ignore[no-any-return]

    @property
    def generation(self) -> int:
        return int(self._state.scalar("SELECT coalesce(max(generation), 0) FROM epochs"))

    def epochs(self, generation: int) -> list[tuple[int, bytes]]:
        query = "SELECT number, salt FROM epochs WHERE generation = ?"
        return self._state.db.execute(query, (generation,)).fetchall()

    def advance_epoch(self, generation: int = 0) -> None:
        """Start an epoch, under a new generation of the secret if one is given."""
        with self._state.writing() as db:
            values = (os.urandom(16), generation or self.generation)
            db.execute("INSERT INTO epochs (salt, generation) VALUES (?, ?)", values)
            self.revise()

    def labels(self) -> list[Label]:
        return [Label(*row) for row in self._state.db.execute("SELECT kind, value FROM labels")]

    def note_labels(self, labels: Iterable[Label]) -> None:
        with self._state.writing() as db:
            query = "INSERT OR IGNORE INTO labels (kind, value) VALUES (?, ?)"
            if db.executemany(query, labels).rowcount > 0:
                self.revise()

    def remove_labels(self, labels: Iterable[Label]) -> None:
        with self._state.writing() as db:
            db.executemany("DELETE FROM labels WHERE kind = ? AND value = ?", list(labels))
            self.revise()

    def streams(self) -> list[StreamRecord]:
        rows = self._state.db.execute("SELECT id, folded, name FROM streams ORDER BY id")
        return [_stream(*row) for row in rows]

    def stream(self, parts: Words) -> StreamRecord:
        """Return the stream with these name components, adding it if it is new."""
        key = msgspec.json.encode(names.folded(parts)).decode()
        query = "SELECT id, folded, name FROM streams WHERE folded = ?"
        if rows := self._state.db.execute(query, (key,)).fetchall():
            return _stream(*rows[0])
        with self._state.writing() as db:
            if (self._state.scalar("SELECT max(id) FROM streams") or 0) >= self._limits.ndn_streams:
                raise self._limits.exceeded("ndn_streams", "The number of streams")
            name = self._layout.prefix + names.name(*parts)
            made = db.execute("INSERT INTO streams (folded, name) VALUES (?, ?)", (key, name))
            if self._state.fact("first") > 1:  # A restore may have lost a stream of this name.
                self._note_lost("SELECT ?, 0", made.lastrowid)
            self.revise()
        return self.stream(parts)

    def name(self, stream: int) -> bytes:
        return bytes(self._state.scalar("SELECT name FROM streams WHERE id = ?", stream))

    def last_manifest(self, stream: StreamRecord) -> int:
        return int(self._state.scalar("SELECT last FROM streams WHERE id = ?", stream.id))

    def cursor(self, stream: StreamRecord, domain: str) -> tuple[int, bytes, int]:
        """How far a domain has fed a stream: a cursor in the log, and the last regrant."""
        query = "SELECT position, history, regrant FROM streams WHERE id = ? AND domain = ?"
        rows = self._state.db.execute(query, (stream.id, domain)).fetchall()
        return rows[0] if rows else (0, b"", 0)

    def clear_streams(self) -> None:
        self._state.db.execute("DELETE FROM streams")
        self._state.db.execute("DELETE FROM lost_rows")

    def remove(self, stream: StreamRecord) -> None:
        with self._state.writing() as db:
            db.execute("DELETE FROM streams WHERE id = ?", (stream.id,))
            db.execute("DELETE FROM runs WHERE stream = ?", (stream.id,))
            db.execute("DELETE FROM lost_rows WHERE stream = ?", (stream.id,))
            self.revise()

    def is_fed(self, stream: StreamRecord) -> bool:
        return bool(self._state.scalar("SELECT domain FROM streams WHERE id = ?", stream.id))

    def note_removed(self, stream: StreamRecord, count: int) -> None:
        self._update(stream, "rows = rows - ?, error = NULL", count)

    def was_shared(self, stream: StreamRecord) -> bool:
        """Whether a stream that has no rows left may have had those of several users."""
        return bool(self._state.scalar("SELECT shared FROM streams WHERE id = ?", stream.id))

    def note_shared(self, stream: StreamRecord, *, shared: bool) -> None:
        self._update(stream, "shared = ?", shared)

    def note_refused(self, stream: StreamRecord, count: int, error: str) -> None:
        self._update(stream, "refused = refused + ?, error = ?", count, error)

    def next_serial(self, stream: StreamRecord) -> int:
        """Return the serial number of a stream's next row. A restore never reuses one."""
        query = "SELECT max(serial, ?) FROM streams WHERE id = ?"
        return int(self._state.scalar(query, self._least_serial, stream.id))

    @property
    def _least_serial(self) -> int:
        return _FIRST_SERIAL + int(self._state.fact("first")) * SERIALS_PER_MANIFEST

    def note_rows(self, stream: StreamRecord, count: int, next_serial: int) -> None:
        changes = "rows = rows + ?, last_row = ?, serial = ?"
        self._update(stream, changes, count, times.now(), next_serial)

    def unrecorded(self) -> list[tuple[StreamRecord, int]]:
        """Return the streams with rows that the ledger lacks, and the last manifest of those."""
        query = "SELECT id, folded, name, unrecorded FROM streams WHERE unrecorded"
        return [(_stream(*row[:3]), row[3]) for row in self._state.db.execute(query)]

    def note_recorded(self, stream: StreamRecord) -> None:
        self._update(stream, "unrecorded = 0")

    def note_manifests(self, stream: StreamRecord, count: int, last: int) -> None:
        self._update(stream, "manifests = manifests + ?, last = ?", count, last)

    def zones(self, stream: StreamRecord) -> list[str]:
        """Return the zones that a stream's payloads have given for their times."""
        stored = self._state.scalar("SELECT zones FROM streams WHERE id = ?", stream.id)
        return msgspec.json.decode(stored, type=list[str])

    def note_zone(self, stream: StreamRecord, zone: str) -> None:
        if zone and zone not in (known := self.zones(stream)):
            with self._state.writing():
                self._update(stream, "zones = ?", msgspec.json.encode([*known, zone]).decode())

    def set_columns(self, stream: StreamRecord, digest: bytes) -> None:
        self._update(stream, "columns = ?", digest)

    def set_cursor(self, stream: StreamRecord, domain: str, cursor: tuple[int, bytes, int]) -> None:
        self._update(stream, "position = ?, history = ?, regrant = ?, domain = ?", *cursor, domain)

    def _update(self, stream: StreamRecord, assignments: str, *values: object) -> None:
        with self._state.writing() as db:
            db.execute(f"UPDATE streams SET {assignments} WHERE id = ?", (*values, stream.id))

    def runs(self, stream: StreamRecord) -> list[tuple[int, int]]:
        query = "SELECT first, last FROM runs WHERE stream = ? ORDER BY first"
        closed = self._state.db.execute(query, (stream.id,)).fetchall()
        return [*closed, (self._state.fact("first"), _OPEN_END)]

    def skip_ahead(self) -> None:
        """Number manifests from the clock, so that a restore reuses no manifest's name."""
        first = self._state.fact("first")
        with self._state.writing() as db:
            query = """INSERT INTO runs (stream, first, last)
                SELECT id, ?1, last FROM streams WHERE last >= ?1"""
            db.execute(query, [first])
            highest = self._state.scalar("SELECT max(last) FROM streams") or 0
            self._state.set_fact("first", max(times.now(), first + 1, highest + 1))
            self._state.set_fact("lost_after", self.lost_after or max(self.revision, 1))
            # A stream with no serial number has only rows that are numbered by their manifests.
            query = "SELECT id, iif(serial, serial, (last + 1) * ?) FROM streams"
            self._note_lost(query, SERIALS_PER_MANIFEST)

    def _note_lost(self, streams_and_serials: str, value: int | None) -> None:
        query = f"""INSERT INTO lost_rows (stream, first, stop, restored)
            SELECT *, ?, ? FROM ({streams_and_serials})"""
        self._state.db.execute(query, (self._least_serial, self._state.fact("first"), value))

    def lost_rows(self, stream: StreamRecord) -> list[LostRows]:
        query = "SELECT first, stop, restored, purged_before FROM lost_rows WHERE stream = ?"
        rows = self._state.db.execute(query, (stream.id,))
        return [LostRows(range(first, stop), *rest) for first, stop, *rest in rows]

    def note_lost_purged(self, stream: StreamRecord, lost: LostRows, before: int) -> None:
        query = "UPDATE lost_rows SET purged_before = ? WHERE stream = ? AND stop = ?"
        self._state.db.execute(query, (before, stream.id, lost.serials.stop))

    @property
    def lost_after(self) -> int | None:
        """The revision of a restored backup, while followers may keep the streams made after it."""
        return self._state.fact("lost_after") or None

    def purge_lost_streams(self) -> None:
        if self.lost_after:
            with self._state.writing():
                self._state.set_fact("lost_after", None)
                self.revise()

    def announced(self, stream: int) -> tuple[bytes, int]:
        """Return a stream's sync topic, and the last manifest up to which the repo is complete."""
        query = """SELECT name, coalesce(
            (SELECT previous FROM parcels WHERE stream = ?1 AND NOT inserted ORDER BY id LIMIT 1),
            last) FROM streams WHERE id = ?1"""
        ((name, sequence),) = self._state.db.execute(query, (stream,)).fetchall()
        return names.manifests(name), sequence

    def report(self, unlabelled: dict[int, int]) -> tuple[NdnStream, ...]:
        query = """SELECT id, name, last_row, error, rows, manifests, refused
            FROM streams ORDER BY name"""
        return tuple(
            NdnStream(
                names.uri(name),
                rows,
                count,
                refused,
                last and times.write(last),
                error,
                unlabelled.get(id_, 0),
            )
            for id_, name, last, error, rows, count, refused in self._state.db.execute(query)
        )


own_ndn_tables(__name__, "streams", "runs", "lost_rows", "labels", "epochs")
