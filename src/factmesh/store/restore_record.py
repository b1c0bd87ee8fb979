"""The record that the log was restored from a backup."""

import sqlite3
from typing import NamedTuple

from factmesh.store.sqlite.tables import own_tables


class Restore(NamedTuple):
    """When the backup was taken and restored, and how far recovery from the peers has come."""

    taken: int
    """Like `key` and `head`, that of an earlier backup if this one was taken during recovery."""
    at: int
    key: str
    """The working key that came with the backup."""
    returned: int = 0
    """How many assertions and notices the peers have given back."""
    waived: bool = False
    """Whether the operator has stopped waiting for partners."""
    head: int = 0
    """The log's last position in the backup."""
    confirmed: bool = False
    """Whether it is settled that the restore has lost the way to no copy."""
    earlier: int = 0
    """When the last restore before the backup took place that was never confirmed, or 0."""

    @property
    def last_unconfirmed(self) -> int:
        """The time before which the site may have passed on copies that it cannot trace, or 0."""
        return self.earlier if self.confirmed else self.at

    @classmethod
    def read(cls, db: sqlite3.Connection) -> "Restore | None":
        row = db.execute(f"SELECT {', '.join(cls._fields)} FROM restored").fetchone()
        return cls(*row) if row else None

    def save(self, db: sqlite3.Connection) -> None:
        db.execute("DELETE FROM restored")
        columns, marks = ", ".join(self._fields), ", ".join("?" * len(self))
        db.execute(f"INSERT INTO restored ({columns}) VALUES ({marks})", self)


own_tables(__name__, "restored", on_purge=None)
