"""The stored erasure requests: one for each assertion that its source has purged."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from factmesh.federation.erasure.report import RequestState
from factmesh.store import PurgeBatch, Repository, own_tables

_COLUMNS = "cid, source, domain, seen, offered, public, restored, hold, state, automatic, purge"
_OPEN = "state != 'erased'"
_COUNTING_DOWN = f"{_OPEN} AND state = 'waiting' AND automatic = 1"


class StoredRequest(NamedTuple):
    """A row of `erasure_requests`, whose columns the migration describes."""

    cid: str
    source: str
    domain: str
    seen: int
    offered: int
    public: bool
    restored: int
    hold: str | None = None
    state: RequestState = "waiting"
    automatic: bool = False
    purge: int | None = None


class ErasureProgress(NamedTuple):
    """The row of `erasure_progress`."""

    notice: int
    cleared: int
    circumstances: bytes


class ErasureRequests(Repository):
    """Reads and writes requests. A stale request's state and report must be worked out again."""

    def exists(self, cid: str, source: str) -> bool:
        query = "SELECT 1 FROM erasure_requests WHERE cid = ? AND source = ?"
        return self._exists(query, (cid, source))

    def is_empty(self) -> bool:
        return not self._exists("SELECT 1 FROM erasure_requests LIMIT 1")

    def of(self, cid: str) -> list[StoredRequest]:
        """The requests that name a CID. Only one can be by the assertion's true source."""
        return self._rows("WHERE cid = ?", cid)

    def listed(self, site: str, *, erased: bool = False) -> list[StoredRequest]:
        """The requests of other sources than `site`, the oldest first."""
        condition = "" if erased else f"AND {_OPEN}"
        return self._rows(f"WHERE source != ? {condition} ORDER BY seen, cid", site)

    def own(self, site: str) -> list[StoredRequest]:
        """The purges of `site`'s own assertions, the latest first."""
        return self._rows("WHERE source = ? ORDER BY seen DESC, cid", site)

    def held(self) -> list[str]:
        return self._column(f"SELECT cid FROM erasure_requests WHERE {_OPEN} AND state = 'held'")

    def on_hold(self) -> list[StoredRequest]:
        return self._rows(f"WHERE {_OPEN} AND state = 'held' ORDER BY cid")

    def counts(self, site: str) -> dict[str, int]:
        """How many open requests of other sources than `site` are in each state."""
        query = f"SELECT state, count(*) FROM erasure_requests WHERE {_OPEN} AND source != ?"
        return dict(self._db.execute(f"{query} GROUP BY 1", (site,)))

    def stale(self, limit: int) -> list[StoredRequest]:
        return self._rows("INDEXED BY erasure_requests_stale WHERE stale LIMIT ?", limit)

    def counting_down(self, seen_by: int, limit: int) -> list[StoredRequest]:
        """The oldest requests that the end of their grace period will carry out."""
        return self._rows(
            f"WHERE {_COUNTING_DOWN} AND seen <= ? ORDER BY seen LIMIT ?", seen_by, limit
        )

    def awaits_clearing(self) -> bool:
        query = f"""SELECT 1 FROM erasure_requests WHERE {_OPEN} AND state = 'deleting'
            AND purge > (SELECT cleared FROM erasure_progress)"""
        return self._exists(query)

    def add(self, request: StoredRequest) -> None:
        self._db.execute(
            f"""INSERT INTO erasure_requests ({_COLUMNS}, stale)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 1) ON CONFLICT DO UPDATE SET stale = 1""",
            request,
        )

    def save(self, request: StoredRequest) -> None:
        self._db.execute(
            """UPDATE erasure_requests SET (hold, state, automatic, purge, stale)
            = (:hold, :state, :automatic, :purge, 0) WHERE cid = :cid AND source = :source""",
            request._asdict(),
        )

    def mark_stale(self, cids: Iterable[str]) -> None:
        self._db.executemany("UPDATE erasure_requests SET stale = 1 WHERE cid = ?", zip(cids))

    def reopen(self, cids: Iterable[str]) -> None:
        """Note that content may have come back, so that an earlier purge does not vouch for it."""
        query = "UPDATE erasure_requests SET stale = 1, purge = NULL WHERE cid = ?"
        self._db.executemany(query, zip(cids))

    def date_restore_back(self, restored: int) -> None:
        """Note that no restore after this time has lost the way to a copy."""
        query = "UPDATE erasure_requests SET restored = ?1, stale = 1 WHERE restored > ?1"
        self._db.execute(query, (restored,))

    def progress(self) -> ErasureProgress:
        query = "SELECT notice, cleared, circumstances FROM erasure_progress"
        return ErasureProgress(*self._db.execute(query).fetchone())

    def note_notice(self, position: int) -> None:
        self._db.execute("UPDATE erasure_progress SET notice = ?", (position,))

    def note_circumstances(self, digest: bytes) -> None:
        self._db.execute("UPDATE erasure_progress SET circumstances = ?", (digest,))
        self._db.execute("UPDATE erasure_requests SET stale = 1")

    def note_cleared(self, purges: int) -> None:
        """Record that no file holds anything that the first `purges` purges have removed."""
        self._db.execute("UPDATE erasure_progress SET cleared = max(cleared, ?)", (purges,))
        self._db.execute(
            f"UPDATE erasure_requests SET stale = 1 WHERE {_OPEN} AND state = 'deleting'"
        )

    def _rows(self, condition: str, *values: object) -> list[StoredRequest]:
        rows = self._db.execute(f"SELECT {_COLUMNS} FROM erasure_requests {condition}", values)
        return [StoredRequest(*row) for row in rows]


def _on_purge(db: sqlite3.Connection, batch: PurgeBatch) -> None:
    """Any purge may have taken the last content of a request."""
    cids = (cid for entry in batch.entries for cid in (entry.cid, *entry.header.derived_from))
    ErasureRequests(db).mark_stale(cids)


own_tables(__name__, "erasure_requests", "erasure_progress", on_purge=_on_purge)
