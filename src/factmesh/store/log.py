"""The log: every assertion that the site holds, in the order of arrival."""

import json
import sqlite3
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import closing
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from factmesh import times
from factmesh.assertion import Assertion, Header
from factmesh.keys import KeyHistory
from factmesh.store.objects import note_if_large

_read_header = msgspec.msgpack.Decoder(Header).decode

_ENTRIES = """
    SELECT position, history, cid, header, data,
        (SELECT min(position) FROM notices WHERE target = log.cid AND source = log.source),
        EXISTS (SELECT 1 FROM distrusted WHERE key = coalesce(log.signer, log.source)),
        (SELECT span FROM age_limits WHERE source = log.source AND domain = log.domain)
    FROM log WHERE
"""
_APPEND = "INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (cid) DO NOTHING"
COLUMNS = "source, domain, signer, issued, valid_from, valid_until"
_ENTRY_BYTES = 1000  # What an entry weighs beside its data.
_AHEAD_ENTRIES = 64
_AHEAD_BYTES = 256 << 10
_LONG_COUNT = 1000
_KEPT_COUNTS = 10_000


class Cursor(NamedTuple):
    """A position and the history behind it. A log restored from a backup has another history."""

    position: int = 0
    history: bytes = b""


_counted: dict[tuple[str, str, int], tuple[Cursor, int]] = {}


class Entry(NamedTuple):
    cursor: Cursor
    assertion: Assertion
    notice: int | None
    """The position of the first notice that withdraws it."""
    distrusted: bool
    too_old: bool = False
    """Whether it is past its domain's age limit, even if it is not yet purged."""

    @property
    def hidden(self) -> bool:
        """Whether its key is distrusted, it is too old, or only its header is left."""
        return self.distrusted or self.too_old or not self.assertion.data

    @property
    def purged(self) -> bool:
        return not self.assertion.header.nonce

    def aged_out(self, now: int) -> bool:
        """Whether its content is gone, or its time is up and it is not yet discarded."""
        header = self.assertion.header
        overdue = header.transient and (header.valid_until or 0) <= now
        return bool(overdue) or self.too_old or not self.assertion.data

    @property
    def stands(self) -> bool:
        """Whether it has content that counts, for as long as it is valid."""
        return self.notice is None and not self.assertion.header.is_notice and not self.hidden


def signer_of(header: Header) -> str:
    return KeyHistory.read(header.key_history).current if header.key_history else header.source


def _entry(row: Any) -> Entry:
    position, history, cid, header, data, notice, distrusted, span = row
    header = _read_header(header)
    if header.is_notice:  # Nothing withdraws a notice, and none ages.
        notice = span = None
    too_old = span is not None and header.issued < times.now() - span
    assertion = Assertion(cid, header, data)
    return Entry(Cursor(position, history), assertion, notice, distrusted, too_old)


def history_after(history: bytes, cid: str) -> bytes:
    return sha256(history + cid.encode()).digest()[:16]


def columns_of(header: Header) -> tuple[object, ...]:
    """What is kept beside the header for lookups, as `COLUMNS` names it."""
    signer = signer_of(header) if header.key_history else None
    return (
        header.source,
        header.domain,
        signer,
        header.issued,
        header.valid_from,
        header.valid_until,
    )


class Log:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def append(self, assertions: Iterable[Assertion]) -> int:
        """Add those that the log lacks, and return how many that was."""
        position, history = self.head()
        start = position
        for assertion in assertions:
            header = assertion.header
            following = history_after(history, assertion.cid)
            row = (
                position + 1,
                assertion.cid,
                following,
                *columns_of(header),
                header.valid_until if header.transient else None,
                msgspec.msgpack.encode(header),
                assertion.data,
            )
            if not self._db.execute(_APPEND, row).rowcount:
                continue
            position, history = position + 1, following
            self._link(position, header)
            note_if_large(self._db, assertion.cid, assertion.data)
        return position - start

    def rewrite(self, position: int, assertion: Assertion) -> None:
        """Put the whole assertion in place of a damaged one, or its bare header when purging."""
        header = assertion.header
        self._db.execute(
            f"""UPDATE log SET (cid, {COLUMNS}, discard_at, header, data)
            = (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) WHERE position = ?""",
            (
                assertion.cid,
                *columns_of(header),
                header.valid_until if header.transient else None,
                msgspec.msgpack.encode(header),
                assertion.data,
                position,
            ),
        )
        self._db.execute("DELETE FROM notices WHERE position = ?", (position,))
        self._link(position, header)

    def _link(self, position: int, header: Header) -> None:
        if header.is_notice:
            self._db.execute(
                "INSERT INTO notices VALUES (?, ?, ?, ?)",
                (header.retracts, header.source, position, header.issued),
            )
        for cid in header.attachments:
            self._db.execute("INSERT OR IGNORE INTO attachments VALUES (?, ?)", (cid, position))

    def head(self) -> Cursor:
        query = "SELECT position, history FROM log ORDER BY position DESC LIMIT 1"
        return Cursor(*self._db.execute(query).fetchone() or ())

    def has(self, cursor: Cursor) -> bool:
        """Whether this log is, or goes on from, the one that `cursor` points into."""
        query = "SELECT 1 FROM log WHERE position = ? AND history = ?"
        return cursor == Cursor() or bool(self._db.execute(query, cursor).fetchone())

    def get(self, cid: str) -> Entry | None:
        row = self._db.execute(f"{_ENTRIES} cid = ?", (cid,)).fetchone()
        return _entry(row) if row else None

    def header(self, cid: str) -> Header | None:
        row = self._db.execute("SELECT header FROM log WHERE cid = ?", (cid,)).fetchone()
        return _read_header(row[0]) if row else None

    def at(self, position: int) -> Entry:
        return _entry(self._db.execute(f"{_ENTRIES} position = ?", (position,)).fetchone())

    def each(self, positions: list[int]) -> Iterator[Entry]:
        """The same for many positions in rising order, at less cost. It reads a little ahead."""
        condition = "position IN (SELECT value FROM json_each(?)) ORDER BY position"
        done = 0
        while some := positions[done : done + _AHEAD_ENTRIES]:
            entries = self._take(condition, (json.dumps(some),), _AHEAD_BYTES)
            yield from entries
            done = bisect_right(positions, entries[-1].cursor.position)

    def has_notice(self, cid: str) -> bool:
        query = "SELECT 1 FROM notices JOIN log ON cid = target AND log.source = notices.source"
        return bool(self._db.execute(f"{query} WHERE target = ?", (cid,)).fetchone())

    def is_purged(self, cid: str) -> bool:
        query = "SELECT 1 FROM log CROSS JOIN purged USING (position) WHERE cid = ?"
        return bool(self._db.execute(query, (cid,)).fetchone())

    def is_withdrawn(self, cid: str) -> bool:
        """By its source, or by a purge at this site."""
        return self.has_notice(cid) or self.is_purged(cid)

    def notices(self, target: Assertion) -> list[Assertion]:
        """The notices that withdraw `target`, oldest first."""
        query = "SELECT position FROM notices WHERE target = ? AND source = ?"
        positions = self._positions(query, (target.cid, target.header.source))
        return [] if target.header.is_notice else [self.at(at).assertion for at in positions]

    def after(self, position: int, size: int) -> list[Entry]:
        """The next entries, up to the one that passes `size` bytes."""
        return self._take("position > ? ORDER BY position", (position,), size)

    def domain_after(
        self, source: str | None, domain: str, position: int, size: int
    ) -> list[Entry]:
        """The same for one domain, or with no `source` for every domain of that name."""
        if source is None:
            return self._take(
                "domain = ? AND position > ? ORDER BY position", (domain, position), size
            )
        condition = "domain = ? AND source = ? AND position > ? ORDER BY position"
        return self._take(condition, (domain, source, position), size)

    def positions_after(self, source: str, domain: str, position: int, count: int) -> list[int]:
        query = """SELECT position FROM log WHERE domain = ? AND source = ? AND position > ?
            ORDER BY position LIMIT ?"""
        return self._positions(query, (domain, source, position, count))

    def domains(self) -> list[tuple[str, str]]:
        """Each source and name that has an entry. It skips from one to the next in the index."""
        query = """SELECT source, domain FROM log INDEXED BY log_domain
            WHERE {} ORDER BY domain, source LIMIT 1"""
        found, last = [], ("", "")
        while last := (
            self._db.execute(query.format("source > ? AND domain = ?"), last).fetchone()
            or self._db.execute(query.format("domain > ?"), last[1:]).fetchone()
        ):
            found.append(last)
        return found

    def position_of(self, cid: str) -> int | None:
        found = self._positions("SELECT position FROM log WHERE cid = ?", (cid,))
        return found[0] if found else None

    def has_attached(self, source: str, cid: str) -> bool:
        """Whether one of the assertions of `source` that are here has that file attached."""
        query = """SELECT 1 FROM attachments CROSS JOIN log USING (position)
            WHERE object = ? AND source = ?"""
        return bool(self._db.execute(query, (cid, source)).fetchone())

    def notices_of(self, source: str) -> list[int]:
        query = "SELECT position FROM notices WHERE source = ? ORDER BY position"
        return self._positions(query, (source,))

    def count_after(self, source: str, domain: str, position: int) -> int:
        """No row ever leaves the log, so a long count goes on from where it last ended."""
        key, head = (source, domain, position), self.head()
        upto, count = _counted.get(key, (Cursor(), 0))
        start, count = (upto.position, count) if self.has(upto) else (0, 0)
        query = """SELECT count(*) FROM log
            WHERE domain = ? AND source = ? AND position > ? AND position <= ?"""
        values = domain, source, max(start, position), head.position
        count += int(self._db.execute(query, values).fetchone()[0])
        if count >= _LONG_COUNT:
            if len(_counted) >= _KEPT_COUNTS:
                _counted.clear()
            _counted[key] = head, count
        return count

    def last_issued(self, source: str, domain: str) -> int:
        """When the entry of that domain that arrived last was issued."""
        query = "SELECT issued FROM log WHERE (source, domain) = (?, ?) ORDER BY position DESC"
        return int(self._db.execute(f"{query} LIMIT 1", (source, domain)).fetchone()[0])

    def turning(self, start: int, end: int) -> list[int]:
        """The positions of those whose validity begins or ends after `start` and by `end`."""
        query = """SELECT position FROM log WHERE valid_from > :start AND valid_from <= :end
            UNION ALL SELECT position FROM log WHERE valid_until > :start AND valid_until <= :end"""
        return self._positions(query, {"start": start, "end": end})

    def issued_in(self, start: int, end: int, domain: tuple[str, str] | None = None) -> list[int]:
        """The positions of those issued from `start` and before `end`, in one (source, name)."""
        query = "SELECT position FROM log INDEXED BY log_issued WHERE issued >= ? AND issued < ?"
        if domain:
            query += " AND source = ? AND domain = ?"
        return sorted(self._positions(query, (start, end, *(domain or ()))))

    def withdrawn_after(self, instant: int) -> list[int]:
        query = """SELECT log.position FROM notices CROSS JOIN log ON cid = target
            WHERE notices.issued > ?"""
        return self._positions(query, (instant,))

    def signed_by(self, key: str) -> list[int]:
        found = self._positions("SELECT position FROM log WHERE signer = ?", (key,))
        query = "SELECT position FROM log WHERE source = ? AND domain = ? AND signer IS NULL"
        for pair in self.domains():
            found += self._positions(query, pair) if pair[0] == key else ()
        return sorted(found)

    def distrusted(self) -> frozenset[str]:
        return frozenset(key for (key,) in self._db.execute("SELECT key FROM distrusted"))

    def set_distrusted(self, key: str, *, distrusted: bool) -> None:
        add, remove = (
            "INSERT OR IGNORE INTO distrusted VALUES (?)",
            "DELETE FROM distrusted WHERE key = ?",
        )
        self._db.execute(add if distrusted else remove, (key,))

    def age_limits(self) -> list[tuple[str, str, int]]:
        """Each source and domain that has one, and the span."""
        return self._db.execute("SELECT source, domain, span FROM age_limits").fetchall()

    def set_age_limit(self, source: str, domain: str, span: int | None) -> None:
        self._db.execute("DELETE FROM age_limits WHERE (source, domain) = (?, ?)", (source, domain))
        if span is not None:
            self._db.execute("INSERT INTO age_limits VALUES (?, ?, ?)", (source, domain, span))

    def index_edition(self) -> int:
        return int(self._db.execute("SELECT edition FROM upkeep").fetchone()[0])

    def condemn_index(self) -> int:
        """Have the index thrown away and built anew. Returns the edition that it will be."""
        self._db.execute("UPDATE upkeep SET edition = edition + 1")
        return self.index_edition()

    def due_for_discard(self, now: int) -> list[int]:
        return self._positions("SELECT position FROM log WHERE discard_at <= ? LIMIT 5000", (now,))

    def discard(self, position: int) -> None:
        """The row stays, so that cursors hold and the assertion is not taken in again."""
        self._db.execute(
            "UPDATE log SET data = x'', discard_at = NULL WHERE position = ?", (position,)
        )

    def _positions(self, query: str, values: Any) -> list[int]:
        return [position for (position,) in self._db.execute(query, values)]

    def _take(self, condition: str, values: tuple[object, ...], size: int) -> list[Entry]:
        entries = []
        # An unfinished statement would hold this connection to an old snapshot.
        with closing(self._db.execute(f"{_ENTRIES} {condition}", values)) as rows:
            for row in rows:
                entries.append(entry := _entry(row))
                size -= max(len(entry.assertion.data), _ENTRY_BYTES)
                if size <= 0:
                    break
        return entries
