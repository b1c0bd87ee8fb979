"""Files that are attached to assertions, stored by CID."""

import sqlite3

from factmesh.assertion import Header
from factmesh.store.pieces import note_if_large
from factmesh.store.sqlite.repository import Repository
from factmesh.store.sqlite.tables import own_tables

_UNNAMED = "FROM objects WHERE cid NOT IN (SELECT object FROM attachments) AND added <= ?"


class Objects(Repository):
    """The stored files, and which entries of the log have each attached."""

    def put(self, cid: str, data: bytes, now: int = 0) -> None:
        """Store a file under its `file_cid`. With no `now`, it is kept only while attached."""
        again = "UPDATE objects SET added = max(added, ?) WHERE cid = ?"
        if not self._db.execute(again, (now, cid)).rowcount:
            self._db.execute(
                "INSERT INTO objects (cid, added, data) VALUES (?, ?, ?)", (cid, now, data)
            )
            note_if_large(self._db, cid, len(data))

    def get(self, cid: str) -> bytes | None:
        return self._value("SELECT data FROM objects WHERE cid = ?", (cid,))

    def size(self, cid: str) -> int | None:
        return self._value("SELECT length(data) FROM objects WHERE cid = ?", (cid,))

    def repair(self, cid: str, data: bytes) -> bool:
        """Replace a damaged or missing file if it is attached. Return whether it was replaced."""
        if named := self._exists("SELECT 1 FROM attachments WHERE object = ?", (cid,)):
            self.remove(cid)
            self.put(cid, data)
        return named

    def remove(self, cid: str) -> None:
        self._db.execute("DELETE FROM objects WHERE cid = ?", (cid,))

    def attach(self, cid: str, position: int) -> None:
        query = "INSERT OR IGNORE INTO attachments (object, position) VALUES (?, ?)"
        self._db.execute(query, (cid, position))

    def detach(self, cid: str, position: int, uploaded_by: int) -> None:
        """Detach a file, and remove it unless it is attached elsewhere or was uploaded again."""
        self._db.execute(
            "DELETE FROM attachments WHERE (object, position) = (?, ?)", (cid, position)
        )
        self._db.execute(f"DELETE {_UNNAMED} AND cid = ?", (uploaded_by, cid))

    def has_unnamed(self, before: int) -> bool:
        """Whether any file that was uploaded by `before` is attached to no assertion."""
        return self._exists(f"SELECT 1 {_UNNAMED}", (before,))

    def remove_unnamed(self, before: int) -> None:
        self._db.execute(f"DELETE {_UNNAMED}", (before,))


def _sharers(db: sqlite3.Connection, headers: dict[str, Header]) -> set[str]:
    query = "SELECT cid FROM attachments CROSS JOIN log USING (position) WHERE object = ?"
    files = {file for header in headers.values() for file in header.attachments}
    return {cid for file in files for (cid,) in db.execute(query, (file,))}


own_tables(__name__, "objects", "attachments", on_purge=None, sharers=_sharers)
