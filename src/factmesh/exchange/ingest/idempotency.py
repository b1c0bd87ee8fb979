"""What was stored under each Idempotency-Key, so that a repeated request stores nothing twice."""

import secrets
import sqlite3
from dataclasses import dataclass
from functools import partial
from hashlib import sha256

import msgspec
import trio
import zstandard
from msgspec.structs import replace

from factmesh.api.publishing import RETRY_KEY, Result
from factmesh.config.limits import Limits
from factmesh.errors import Refused
from factmesh.exchange.core.message import PublishOptions
from factmesh.formats import media_types, times
from factmesh.store import Database, Log, cautious_now, own_tables

_STEP_ROWS = 50
_RETRY_SECONDS = 3600


@dataclass(frozen=True)
class IdempotencyRecord:
    """One attempt at a request with an Idempotency-Key, and the results stored for the key."""

    key: str
    digest: bytes
    """Empty for a client's own retry key, which never comes with another request."""
    since: int
    attempt: bytes
    last_row: int
    """The key's last row when this attempt began. It is 0 for a retry key of a single document:
    a repeat is rare and cheap to seal again, and is then found when it is to be stored."""
    age: int

    @classmethod
    def of(
        cls, key: str, body: bytes, options: PublishOptions, limits: Limits, db: sqlite3.Connection
    ) -> "IdempotencyRecord":
        given = msgspec.json.encode(replace(options, column_types=""))
        digest = b"" if RETRY_KEY in key else sha256(given + body).digest()
        since = cautious_now() - int(limits.idempotency_seconds * times.SECOND)
        # A retry key's rows are dated back, so that they are deleted early.
        age = 0 if digest else max(0, limits.idempotency_seconds - _RETRY_SECONDS) * times.SECOND
        last = None
        if digest or options.media_type in media_types.MANY:
            (last,) = db.execute("SELECT max(rowid) FROM requests WHERE key = ?", (key,)).fetchone()
        return cls(key, digest, since, secrets.token_bytes(8), last or 0, int(age))

    def stored(self, db: sqlite3.Connection, *, meanwhile: bool = False) -> list[Result]:
        """The results of other attempts, or only of those that another member is running."""
        query = """SELECT digest, results FROM requests
            WHERE key = ? AND at >= ? AND rowid > ? AND attempt != ?"""
        values = self.key, self.since, self.last_row if meanwhile else 0, self.attempt
        results = []
        for digest, data in db.execute(query, values).fetchall():
            if digest and digest != self.digest:
                raise Refused("This Idempotency-Key was used for another request. Use a new one.")
            results += _unpacked(data)
        return results


def record_all(
    db: sqlite3.Connection, records: list[tuple[IdempotencyRecord, list[Result]]]
) -> None:
    """Store each attempt's results. Call this in the transaction that stores their assertions."""
    if not records:
        return
    now = times.now()
    db.executemany(
        "INSERT INTO requests (key, digest, attempt, at, results) VALUES (?, ?, ?, ?, ?)",
        [(one.key, one.digest, one.attempt, now - one.age, _packed(kept)) for one, kept in records],
    )
    db.execute(
        "DELETE FROM requests WHERE rowid IN (SELECT rowid FROM requests WHERE at < ? LIMIT ?)",
        (min(one.since for one, _ in records), 8 * len(records)),
    )


def _packed(results: list[Result]) -> bytes:
    plain = msgspec.msgpack.encode(results)
    return zstandard.compress(plain, 1) if len(results) > 1 else plain


def _unpacked(data: bytes) -> list[Result]:
    """Stored results. A single one, and those of version 0.1, are not compressed."""
    plain = zstandard.decompress(data) if data.startswith(zstandard.FRAME_HEADER) else data
    return msgspec.msgpack.decode(plain, type=list[Result])


async def _scrub_requests(database: Database) -> None:
    """Drop the digests and warnings of purged messages. The rest still stops a repeat."""
    query = "SELECT rowid, key, digest, results FROM requests WHERE rowid > ? ORDER BY 1 LIMIT ?"
    log, last = Log(database.reader), 0

    def bare(result: Result) -> Result:
        gone = result.warnings and log.is_purged(result.cid or "")
        return replace(result, warnings=()) if gone else result

    while rows := database.reader.execute(query, (last, _STEP_ROWS)).fetchall():
        for last, key, digest, data in rows:
            results = _unpacked(data)
            if (kept := list(map(bare, results))) != results:
                await database.write(partial(_set_results, last, data, kept))
            if digest and _covers_purged(log, results):
                await database.write(partial(_drop_digest, key))
        await trio.lowlevel.checkpoint()


def _covers_purged(log: Log, results: list[Result]) -> bool:
    """Whether any of one commit's assertions, which are consecutive in the log, is purged."""
    if not (cids := [result.cid for result in results if result.cid]):
        return False
    first, last = (log.position_of(cid) or 0 for cid in (cids[0], cids[-1]))
    return bool(log.positions(after=first - 1, until=last, purged=True, limit=1))


def _drop_digest(key: str, db: sqlite3.Connection) -> None:
    db.execute("UPDATE requests SET digest = x'' WHERE key = ?", (key,))


def _set_results(row: int, old: bytes, results: list[Result], db: sqlite3.Connection) -> None:
    query = "UPDATE requests SET results = ? WHERE rowid = ? AND results = ?"
    db.execute(query, (_packed(results), row, old))


own_tables(__name__, "requests", on_purge=None, after_purge=_scrub_requests)
