"""Rules and pipelines as they are stored. Each is a cursor over one domain."""

import sqlite3
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from factmesh import times
from factmesh.assertion import Header
from factmesh.store import Log

MOST_STOPS = 3
"""After so many inputs in a row on which it had to be stopped, a deriver waits to be replaced."""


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
        if self.kind == "rules":
            return header.kind in (None, "measurement") and not header.transient
        return header.kind != "result" and (header.kind == "provenance") == (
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


def _deriver(row: Any) -> Deriver:
    id_, _, _, spec, *state = row
    return Deriver(id_, msgspec.msgpack.decode(spec, type=Spec), *state)


class Derivers:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def all(self) -> list[Deriver]:
        return [_deriver(row) for row in self._db.execute("SELECT * FROM derivers")]

    def get(self, id_: int) -> Deriver | None:
        row = self._db.execute("SELECT * FROM derivers WHERE id = ?", (id_,)).fetchone()
        return _deriver(row) if row else None

    def named(self, domain: str, name: str) -> Deriver | None:
        query = "SELECT * FROM derivers WHERE domain = ? AND name = ?"
        row = self._db.execute(query, (domain, name)).fetchone()
        return _deriver(row) if row else None

    def put(self, spec: Spec, *, from_start: bool = False) -> None:
        """One that replaces another goes on from where that stood, and so leaves no gap."""
        old = self.named(spec.domain, spec.name)
        first = old.position if old else 0 if from_start else Log(self._db).head().position
        same_windows = old and (old.spec.window, old.spec.source) == (spec.window, spec.source)
        spec = msgspec.structs.replace(
            spec, first=old.spec.first if old and same_windows else first, since=times.now()
        )
        self._db.execute(
            "DELETE FROM derivers WHERE domain = ? AND name = ?", (spec.domain, spec.name)
        )
        (id_,) = self._db.execute(
            "INSERT INTO derivers VALUES (NULL, ?, ?, ?, ?, ?, 0, NULL) RETURNING id",
            (
                spec.domain,
                spec.name,
                msgspec.msgpack.encode(spec),
                first,
                old.produced if old else 0,
            ),
        ).fetchone()
        if old and same_windows:
            self._db.execute("UPDATE windows SET deriver = ? WHERE deriver = ?", (id_, old.id))
        elif old:
            self.remove(old)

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

    def first_stale_window(self, deriver: Deriver) -> tuple[int, str | None] | None:
        """Its start, and the CID of its last result."""
        query = "SELECT start, result FROM windows WHERE deriver = ? AND stale ORDER BY start"
        row: tuple[int, str | None] | None = self._db.execute(query, (deriver.id,)).fetchone()
        return row

    def close_window(self, deriver: Deriver, start: int, result: str | None) -> None:
        self._db.execute(
            """UPDATE windows SET stale = 0, result = coalesce(?, result)
            WHERE deriver = ? AND start = ?""",
            (result, deriver.id, start),
        )
