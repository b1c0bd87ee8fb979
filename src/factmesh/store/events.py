"""The response and suspend streams: what the site says about messages, kept for a while."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from typing import Literal

import msgspec

from factmesh import times

Stream = Literal["response", "suspend"]


class Events:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, domain: str, stream: Stream, event: str, **members: object) -> None:
        now = times.now()
        given = {name: value for name, value in members.items() if value is not None}
        data = msgspec.json.encode(
            {"event": event, "domain": domain, "at": times.write(now), **given}
        )
        self._db.execute(
            "INSERT INTO events (domain, stream, at, data) VALUES (?, ?, ?, ?)",
            (domain, stream, now, data),
        )

    def after(self, domain: str, stream: str, last: int, size: int) -> list[tuple[int, bytes]]:
        """The next events, up to the one that passes `size` bytes."""
        return self._take("domain = ? AND stream = ? AND id > ?", (domain, stream, last), size)

    def _take(
        self, condition: str, values: tuple[object, ...], size: int
    ) -> list[tuple[int, bytes]]:
        query = f"SELECT id, data FROM events WHERE {condition} ORDER BY id"
        events = []
        with closing(self._db.execute(query, values)) as rows:
            for id_, data in rows:
                events.append((id_, data))
                if (size := size - len(data)) <= 0:
                    break
        return events

    def last(self) -> int:
        row = self._db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'events'").fetchone()
        return row[0] if row else 0

    def outdated(self, before: int, kept: int) -> int | None:
        """The last of the oldest events that can go."""
        rows = self._db.execute("SELECT id, at FROM events ORDER BY id LIMIT 10000").fetchall()
        surplus = self.last() - kept
        return max((id_ for id_, at in rows if at < before or id_ <= surplus), default=None)

    def following(self, last: int, size: int) -> list[tuple[int, bytes]]:
        """The next events of all streams."""
        return self._take("id > ?", (last,), size)

    def remove(self, ids: Iterable[int]) -> None:
        self._db.executemany("DELETE FROM events WHERE id = ?", ((id_,) for id_ in ids))

    def remove_through(self, last: int) -> None:
        self._db.execute("DELETE FROM events WHERE id <= ?", (last,))
