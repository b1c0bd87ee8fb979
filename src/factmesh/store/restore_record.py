"""The record that the log was restored from a backup."""

import sqlite3
from typing import NamedTuple

from factmesh.store.sqlite.tables import own_tables


class Restore(NamedTuple):
    """When the backup was taken and restored, and how far recovery from the peers has come."""

    taken: int
    """Like `key`, that of an earlier backup if this one was taken before its recovery ended."""
    at: int
    key: str
    """The working key that came with the backup."""
    returned: int = 0
    """How many assertions and notices the peers have given back."""
    waived: bool = False
    """Whether the operator has stopped waiting for partners."""

    @classmethod
    def read(cls, db: sqlite3.Connection) -> "Restore | None":
        row = db.execute("SELECT taken, at, key, returned, waived FROM restored").fetchone()
        return cls(*row) if row else None

    def save(self, db: sqlite3.Connection) -> None:
        db.execute("DELETE FROM restored")
        query = "INSERT INTO restored (taken, at, key, returned, waived) VALUES (?, ?, ?, ?, ?)"
        db.execute(query, self)


own_tables(__name__, "restored", on_purge=None)
