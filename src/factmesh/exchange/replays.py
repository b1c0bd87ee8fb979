"""What was stored under each Idempotency-Key, so that a repeated request stores nothing twice."""

import sqlite3
from dataclasses import dataclass
from hashlib import sha256

import msgspec

from factmesh import times
from factmesh.errors import Refused
from factmesh.exchange.message import Options
from factmesh.limits import Limits
from factmesh.replies import Result


def request_digest(body: bytes, options: Options) -> bytes:
    digest = sha256(msgspec.json.encode(options))
    digest.update(body)
    return digest.digest()


@dataclass(frozen=True)
class Replay:
    key: str
    digest: bytes
    since: int

    @classmethod
    def of(cls, key: str, digest: bytes, limits: Limits) -> "Replay":
        return cls(key, digest, times.now() - int(limits.idempotency_seconds * times.SECOND))

    def stored(self, db: sqlite3.Connection) -> list[Result]:
        query = "SELECT digest, results FROM requests WHERE key = ? AND at >= ?"
        results = []
        for digest, data in db.execute(query, (self.key, self.since)).fetchall():
            if digest != self.digest:
                raise Refused("This Idempotency-Key was used for another request. Use a new one.")
            results += msgspec.msgpack.decode(data, type=list[Result])
        return results

    def record(self, db: sqlite3.Connection, results: list[Result]) -> None:
        """Call this in the transaction that stores the assertions."""
        row = (self.key, self.digest, times.now(), msgspec.msgpack.encode(results))
        db.execute("INSERT INTO requests VALUES (?, ?, ?, ?)", row)
        db.execute(
            "DELETE FROM requests WHERE rowid IN (SELECT rowid FROM requests WHERE at < ? LIMIT 8)",
            (self.since,),
        )
