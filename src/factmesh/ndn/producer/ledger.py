"""The producer's encrypted copy of its sensor rows, by stream and time.

It tells which rows of an upload are new, and lets rows be sealed again under other labels.
"""

import zlib
from collections import Counter
from collections.abc import Sequence

import msgspec

from factmesh.formats import times
from factmesh.ndn.access.attributes import Label
from factmesh.ndn.producer.context import ProducerContext
from factmesh.store.sqlite.tables import own_ndn_tables


class PlainRow(msgspec.Struct, array_like=True, gc=False):
    """A row before encryption, with its time in microseconds since 1970."""

    time: int
    text: bytes
    labels: frozenset[Label] = frozenset()
    user: str = ""
    identity: bytes = b""
    """A digest that is equal for the same row in two uploads."""
    serial: int = 0
    """Its number in the stream, which it keeps when it is relabelled. 0 until it is sealed."""
    name: bytes = b""
    """The name of its packet, once it is sealed."""

    @property
    def second(self) -> int:
        return self.time // times.SECOND


class Ledger:
    """Stores rows in pages, each of one stream. Its writes join the caller's transaction."""

    def __init__(self, context: ProducerContext) -> None:
        self._state = context.state
        self._generations = context.generations

    def add(self, stream: int, rows: Sequence[PlainRow]) -> None:
        self.replace(None, stream, rows)

    def replace(self, page: int | None, stream: int, rows: Sequence[PlainRow]) -> None:
        if not rows:
            self._state.db.execute("DELETE FROM ledger WHERE id = ?", (page,))
            return
        moments = [row.time for row in rows]
        body = self._generations.encrypt("ledger", zlib.compress(msgspec.msgpack.encode(rows), 1))
        unlabelled = sum(not row.labels for row in rows)
        self._state.db.execute(
            """REPLACE INTO ledger (id, stream, since, until, unlabelled, body)
            VALUES (?, ?, ?, ?, ?, ?)""",
            (page, stream, min(moments), max(moments), unlabelled, body),
        )

    def pages(self, stream: int, first: int, last: int) -> list[int]:
        """Return the pages that may have rows from `first` to `last`, inclusive."""
        query = "SELECT id FROM ledger WHERE stream = ? AND until >= ? AND since <= ?"
        return sorted(id_ for (id_,) in self._state.db.execute(query, (stream, first, last)))

    def read(self, page: int) -> list[PlainRow]:
        body = self._state.scalar("SELECT body FROM ledger WHERE id = ?", page)
        packed = zlib.decompress(self._generations.decrypt("ledger", body))
        return msgspec.msgpack.decode(packed, type=list[PlainRow])

    def clear(self, stream: int) -> None:
        self._state.db.execute("DELETE FROM ledger WHERE stream = ?", (stream,))

    def copies(self, stream: int, rows: Sequence[PlainRow]) -> Counter[bytes]:
        """Count the stored rows of each identity, around the times of these rows."""
        moments = [row.time for row in rows]
        pages = self.pages(stream, min(moments), max(moments)) if rows else []
        return Counter(row.identity for page in pages for row in self.read(page))

    def moments(self, stream: int, first: int, last: int) -> dict[bytes, set[int]]:
        """Return the times of the stored rows of each identity, around `first` to `last`."""
        found: dict[bytes, set[int]] = {}
        for page in self.pages(stream, first, last):
            for row in self.read(page):
                found.setdefault(row.identity, set()).add(row.time)
        return found

    def unlabelled(self) -> dict[int, int]:
        """Count each stream's rows that have no label."""
        query = "SELECT stream, sum(unlabelled) FROM ledger GROUP BY stream"
        return dict(self._state.db.execute(query))


own_ndn_tables(__name__, "ledger")
