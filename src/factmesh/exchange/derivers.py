"""Rules and pipelines as they are stored. Each is a cursor over one domain."""

import sqlite3
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from factmesh import times
from factmesh.assertion import Header
from factmesh.store import Log

MOST_STOPS = 3
"""After being stopped on so many inputs or windows in a row, a deriver waits to be replaced."""


class Spec(Struct, frozen=True, omit_defaults=True):
    kind: Literal["rules", "pipeline", "continuous"]
    """A pipeline's results are assertions, and a continuous query's are responses."""
    source: str
    domain: str
    name: str
    query: str | None = None
    stream: Literal["knowledge", "provenance"] = "knowledge"
    window: int | None = None
    first: int = 0
    """It reads what comes after this position."""
    since: int = 0

    def takes(self, header: Header) -> bool:
        """Rules read nothing derived, and pipelines no pipeline's results, so nothing loops."""
        if header.is_notice:
            return False
        if self.kind == "rules":
            return header.kind in (None, "measurement", "found") and not header.transient
        return header.kind not in ("result", "secondary") and (header.kind == "provenance") == (
            self.stream == "provenance"
        )


class Deriver(NamedTuple):
    id: int
    spec: Spec
    position: int
    produced: int
    stops: int
    error: str | None

    @property
    def paused(self) -> bool:
        return self.stops >= MOST_STOPS


class Input(NamedTuple):
    position: int
    cid: str
    issued: int


class Window(NamedTuple):
    start: int
    end: int
    result: str | None
    """The CID of its last result."""


def _deriver(row: Any) -> Deriver:
    id_, _, _, spec, *state = row
    return Deriver(id_, msgspec.msgpack.decode(spec, type=Spec), *state)


class Derivers:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def all(self) -> list[Deriver]:
        return [_deriver(row) for row in self._db.execute("SELECT * FROM derivers")]

    def reading(self, source: str, domain: str) -> list[Deriver]:
        rows = self._db.execute("SELECT * FROM derivers WHERE domain = ?", (domain,))
        return [one for one in map(_deriver, rows) if one.spec.source == source]

    def get(self, id_: int) -> Deriver | None:
        row = self._db.execute("SELECT * FROM derivers WHERE id = ?", (id_,)).fetchone()
        return _deriver(row) if row else None

    def named(self, domain: str, name: str) -> Deriver | None:
        query = "SELECT * FROM derivers WHERE domain = ? AND name = ?"
        row = self._db.execute(query, (domain, name)).fetchone()
        return _deriver(row) if row else None

    def next_input(self, deriver: Deriver) -> Input | None:
        """The next entry of its domain, without the cost of reading it."""
        query = """SELECT position, cid, issued FROM log
            WHERE domain = ? AND source = ? AND position > ? ORDER BY position LIMIT 1"""
        values = (deriver.spec.domain, deriver.spec.source, deriver.position)
        row = self._db.execute(query, values).fetchone()
        return Input(*row) if row else None

    def lag(self, deriver: Deriver) -> int:
        return Log(self._db).count_after(deriver.spec.source, deriver.spec.domain, deriver.position)

    def put(self, spec: Spec, *, from_start: bool = False) -> None:
        """One that replaces another goes on from where that stood, and so leaves no gap.

        `from_start` starts over, unless this very query has done so before.
        """
        old = self.named(spec.domain, spec.name)
        heir = None
        if from_start and not (old and replace(old.spec, since=0) == spec):
            first = position = 0
        elif old is None:
            first = position = Log(self._db).head().position
        elif (old.spec.window, old.spec.source) == (spec.window, spec.source):
            first, position, heir = old.spec.first, old.position, old.id
        else:
            first = position = self._answered_through(old)
        packed = msgspec.msgpack.encode(replace(spec, first=first, since=times.now()))
        (id_,) = self._db.execute(
            "INSERT OR REPLACE INTO derivers VALUES (NULL, ?, ?, ?, ?, ?, 0, NULL) RETURNING id",
            (spec.domain, spec.name, packed, position, old.produced if old else 0),
        ).fetchone()
        self._db.execute("UPDATE windows SET deriver = ? WHERE deriver = ?", (id_, heir))
        if old:
            self.remove(old)

    def _answered_through(self, deriver: Deriver) -> int:
        """The position before the inputs of the windows that it has yet to close."""
        query = """SELECT min(start) FROM windows WHERE deriver = :id AND start > (
            SELECT coalesce(max(start), -:forever) FROM windows
            WHERE deriver = :id AND (NOT stale OR result NOT NULL))"""
        (start,) = self._db.execute(query, {"id": deriver.id, "forever": times.FOREVER}).fetchone()
        if start is None:
            return deriver.position
        spec = deriver.spec
        waiting = Log(self._db).issued_in(start, times.FOREVER, (spec.source, spec.domain))
        return min([deriver.position, *(at - 1 for at in waiting if at > spec.first)])

    def remove(self, deriver: Deriver) -> None:
        self._db.execute("DELETE FROM derivers WHERE id = ?", (deriver.id,))
        self._db.execute("DELETE FROM windows WHERE deriver = ?", (deriver.id,))

    def save(self, deriver: Deriver) -> None:
        self._db.execute(
            "UPDATE derivers SET position = ?, produced = ?, stops = ?, error = ? WHERE id = ?",
            (*deriver[2:], deriver.id),
        )

    def touch_window(self, deriver: Deriver, start: int) -> None:
        self._db.execute(
            "INSERT INTO windows VALUES (?, ?, 1, NULL) ON CONFLICT DO UPDATE SET stale = 1",
            (deriver.id, start),
        )

    def first_stale_window(self, deriver: Deriver) -> Window | None:
        if not (length := deriver.spec.window):
            return None
        query = """SELECT start, result FROM windows INDEXED BY windows_stale
            WHERE deriver = ? AND stale ORDER BY start LIMIT 1"""
        row = self._db.execute(query, (deriver.id,)).fetchone()
        return Window(row[0], row[0] + length, row[1]) if row else None

    def close_window(self, deriver: Deriver, start: int, result: str | None) -> None:
        self._db.execute(
            """UPDATE windows SET stale = 0, result = coalesce(?, result)
            WHERE deriver = ? AND start = ?""",
            (result, deriver.id, start),
        )
