"""The newest known record of each IPNS key, so that an outdated source cannot turn a name back."""

import sqlite3
from contextlib import suppress

from factmesh.errors import Unavailable
from factmesh.formats import times
from factmesh.store.sqlite.database import Database
from factmesh.store.sqlite.tables import own_tables

_MOST_RECORDS = 10_000


class IpnsRecords:
    """A `RecordMemory` in the log's file. It keeps the records that were stored last."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def recall(self, key: str) -> bytes | None:
        query = "SELECT record FROM ipns_records WHERE key = ?"
        row = self._database.reader.execute(query, (key,)).fetchone()
        return bytes(row[0]) if row else None

    async def keep(self, key: str, record: bytes, sequence: int, expires: int) -> None:
        row = key, sequence.to_bytes(8), expires, record, times.now()

        def store(db: sqlite3.Connection) -> None:
            db.execute(
                """DELETE FROM ipns_records
                WHERE key = ?1 AND ((sequence, expires) < (?2, ?3) OR expires <= ?4)""",
                (*row[:3], times.now()),
            )
            db.execute(
                """INSERT OR IGNORE INTO ipns_records (key, sequence, expires, record, stored)
                VALUES (?, ?, ?, ?, ?)""",
                row,
            )
            db.execute(
                """DELETE FROM ipns_records WHERE stored <=
                (SELECT stored FROM ipns_records ORDER BY stored DESC LIMIT 1 OFFSET ?)""",
                (_MOST_RECORDS,),
            )

        with suppress(Unavailable):  # A name can be read on a full disk too.
            await self._database.write(store)


own_tables(__name__, "ipns_records", on_purge=None)
