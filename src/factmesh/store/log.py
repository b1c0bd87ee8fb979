"""The log: every assertion that the site holds, in the order of arrival."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from factmesh.assertion import Assertion, Header

_read_header = msgspec.msgpack.Decoder(Header).decode

_ENTRIES = """
    SELECT position, history, cid, header, data,
        (SELECT min(position) FROM notices WHERE target = log.cid AND source = log.source)
    FROM log WHERE
"""


class Cursor(NamedTuple):
    """A position and the history behind it. A log restored from a backup has another history."""

    position: int = 0
    history: bytes = b""


class Entry(NamedTuple):
    cursor: Cursor
    assertion: Assertion
    notice: int | None
    """The position of the first notice that withdraws it."""

    def current_at(self, instant: int) -> bool:
        header = self.assertion.header
        return self.notice is None and not header.is_notice and header.valid_at(instant)


def _entry(row: Any) -> Entry:
    position, history, cid, header, data, notice = row
    header = _read_header(header)
    withdrawn = None if header.is_notice else notice  # Nothing withdraws a notice.
    return Entry(Cursor(position, history), Assertion(cid, header, data), withdrawn)


class Log:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def append(self, assertions: Iterable[Assertion]) -> int:
        """Add those that the log lacks, and return how many that was."""
        position, history = self.head()
        start = position
        for assertion in assertions:
            header = assertion.header
            following = sha256(history + assertion.cid.encode()).digest()[:16]
            added = self._db.execute(
                "INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (cid) DO NOTHING",
                (
                    position + 1,
                    assertion.cid,
                    following,
                    header.source,
                    header.domain,
                    header.valid_from,
                    header.valid_until,
                    msgspec.msgpack.encode(header),
                    assertion.data,
                ),
            ).rowcount
            if not added:
                continue
            position, history = position + 1, following
            if header.is_notice:
                self._db.execute(
                    "INSERT INTO notices VALUES (?, ?, ?, ?)",
                    (header.retracts, header.source, position, header.issued),
                )
        return position - start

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

    def at(self, position: int) -> Entry:
        return _entry(self._db.execute(f"{_ENTRIES} position = ?", (position,)).fetchone())

    def notices(self, target: Assertion) -> list[Assertion]:
        """The notices that withdraw `target`, oldest first."""
        rows = self._db.execute(
            "SELECT position FROM notices WHERE target = ? AND source = ?",
            (target.cid, target.header.source),
        ).fetchall()
        return [] if target.header.is_notice else [self.at(at).assertion for (at,) in rows]

    def after(self, position: int, size: int) -> list[Entry]:
        """The next entries, up to the one that passes `size` bytes."""
        return self._take("position > ? ORDER BY position", (position,), size)

    def domain_after(self, source: str, domain: str, position: int, size: int) -> list[Entry]:
        condition = "domain = ? AND source = ? AND position > ? ORDER BY position"
        return self._take(condition, (domain, source, position), size)

    def count_after(self, source: str, domain: str, position: int) -> int:
        query = "SELECT count(*) FROM log WHERE domain = ? AND source = ? AND position > ?"
        return int(self._db.execute(query, (domain, source, position)).fetchone()[0])

    def turning(self, start: int, end: int) -> list[int]:
        """The positions of those whose validity begins or ends after `start` and by `end`."""
        rows = self._db.execute(
            """SELECT position FROM log WHERE valid_from > :start AND valid_from <= :end
            UNION ALL
            SELECT position FROM log WHERE valid_until > :start AND valid_until <= :end""",
            {"start": start, "end": end},
        )
        return [position for (position,) in rows]

    def _take(self, condition: str, values: tuple[object, ...], size: int) -> list[Entry]:
        entries = []
        # An unfinished statement would hold this connection to an old snapshot.
        with closing(self._db.execute(f"{_ENTRIES} {condition}", values)) as rows:
            for row in rows:
                entries.append(entry := _entry(row))
                size -= len(entry.assertion.data)
                if size <= 0:
                    break
        return entries
