"""This site's messages that came back after a restore, by the tags in their nonces.

`exchange.ingest.repeats` says what a tag is.
"""

import sqlite3

from factmesh.assertion import Header
from factmesh.formats import times
from factmesh.store.sqlite.repository import Repository
from factmesh.store.sqlite.tables import PurgeBatch, own_tables

TAG_BYTES = 8
PLACE_BYTES = 5
"""The start of a tag, which does not depend on the content."""


def tag_of(header: Header) -> bytes:
    """The first half of the nonce. It is random unless the message may be sent again."""
    return bytes.fromhex(header.nonce[: 2 * TAG_BYTES])


class ReturnedMessages(Repository):
    """The table of returned messages."""

    def add(self, position: int, header: Header) -> None:
        query = "INSERT INTO returned (position, at, tag) VALUES (?, ?, ?)"
        self._db.execute(query, (position, times.now(), tag_of(header)))

    def last(self) -> int:
        """The position of the last one, or 0."""
        return self._value("SELECT max(position) FROM returned") or 0

    def at(self, place: bytes, since: int) -> list[tuple[int, bytes]]:
        """The position and tag of those in a place that came back since an instant."""
        query = "SELECT position, tag FROM returned WHERE tag BETWEEN ? AND ? AND at >= ?"
        return self._db.execute(query, (place, place.ljust(TAG_BYTES, b"\xff"), since)).fetchall()


def _forget(db: sqlite3.Connection, batch: PurgeBatch) -> None:
    """Remove the tags, by which a guess at purged content could be confirmed."""
    positions = [(entry.position,) for entry in batch.entries]
    db.executemany("DELETE FROM returned WHERE position = ?", positions)


own_tables(__name__, "returned", on_purge=_forget)
