"""Messages that cannot be processed for now. They are on disk, and go first when they can."""

import sqlite3
from contextlib import closing
from typing import NamedTuple

import msgspec

from factmesh import replies, times
from factmesh.errors import NotFound
from factmesh.exchange.message import Message, Options
from factmesh.store import Events

_READY = "(context IS NULL OR context IN (SELECT url FROM contexts))"


class Suspension(NamedTuple):
    reason: str
    context: str | None = None
    """The URL that the message waits for, or None if its worker died."""


class Item(NamedTuple):
    id: int
    tries: int
    options: Options
    message: Message


class Suspended:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM suspended").fetchone()[0])

    def size(self) -> int:
        return int(self._db.execute("SELECT total(size) FROM suspended").fetchone()[0])

    def add(self, digest: bytes, message: Message, options: Options, cause: Suspension) -> int:
        """A caller who sends the same request again gets the same item."""
        if row := self._db.execute(
            "SELECT id FROM suspended WHERE digest = ?", (digest,)
        ).fetchone():
            return int(row[0])
        packed = msgspec.msgpack.encode(options)
        size = len(packed) + len(cause.reason) + len(message.data)
        (number,) = self._db.execute(
            "INSERT INTO suspended VALUES (NULL, ?, ?, ?, ?, 0, ?, ?, ?) RETURNING id",
            (digest, times.now(), cause.context, cause.reason, size, packed, message.data),
        ).fetchone()
        Events(self._db).add(
            options.domain,
            "suspend",
            "suspended",
            suspended=number,
            reason=cause.reason,
            **options.labels,
        )
        return int(number)

    def keep(self, item: Item, cause: Suspension) -> None:
        self._db.execute(
            "UPDATE suspended SET context = ?, reason = ?, tries = tries + ? WHERE id = ?",
            (cause.context, cause.reason, cause.context is None, item.id),
        )

    def remove(self, number: int, *, cid: str | None = None, error: str | None = None) -> None:
        """Say on both streams what has become of it."""
        row = self._db.execute(
            "DELETE FROM suspended WHERE id = ? RETURNING options", (number,)
        ).fetchone()
        if row is None:
            raise NotFound(f"No message {number} is suspended.")
        options = msgspec.msgpack.decode(row[0], type=Options)
        told = {"suspended": number, "cid": cid, "error": error, **options.labels}
        events = Events(self._db)
        events.add(options.domain, "suspend", "resumed" if cid else "dropped", **told)
        events.add(options.domain, "response", "accepted" if cid else "refused", **told)

    def awaited_contexts(self) -> list[str]:
        query = f"SELECT DISTINCT context FROM suspended WHERE NOT {_READY}"
        return [url for (url,) in self._db.execute(query)]

    def holds(self, number: int) -> bool:
        return bool(self._db.execute("SELECT 1 FROM suspended WHERE id = ?", (number,)).fetchone())

    def has_ready(self, most_tries: float) -> bool:
        query = f"SELECT 1 FROM suspended WHERE {_READY} AND tries < ?"
        return bool(self._db.execute(query, (most_tries,)).fetchone())

    def ready(self, after: int, most_tries: float) -> list[Item]:
        """The next that can be tried: a run that came with the same options."""
        query = f"""SELECT id, tries, options, data FROM suspended
            WHERE id > ? AND tries < ? AND {_READY} ORDER BY id"""
        items: list[Item] = []
        size = 0
        with closing(self._db.execute(query, (after, most_tries))) as rows:
            for number, tries, packed, data in rows:
                options = msgspec.msgpack.decode(packed, type=Options)
                if items and (options != items[0].options or len(items) >= 250 or size > 1 << 20):
                    break
                items.append(Item(number, tries, options, Message(0, data)))
                size += len(data)
        return items

    def older_than(self, instant: int) -> list[tuple[int, str]]:
        return self._db.execute(
            "SELECT id, reason FROM suspended WHERE at < ?", (instant,)
        ).fetchall()

    def listed(self) -> list[replies.Waiting]:
        rows = self._db.execute("SELECT id, options, at, length(data), reason FROM suspended")
        return [
            replies.Waiting(
                number,
                msgspec.msgpack.decode(packed, type=Options).domain,
                times.write(at),
                size,
                reason,
            )
            for number, packed, at, size, reason in rows
        ]
