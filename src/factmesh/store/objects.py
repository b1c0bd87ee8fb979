"""Files that are attached to assertions, stored by CID."""

import sqlite3

from factmesh.ipfs.cid import CHUNK_BYTES


def note_if_large(db: sqlite3.Connection, cid: str, data: bytes) -> None:
    """A file of several IPFS blocks is cut into them when someone first asks for one."""
    if len(data) > CHUNK_BYTES:
        db.execute("INSERT OR IGNORE INTO uncut VALUES (?)", (cid,))


class Objects:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def put(self, cid: str, data: bytes, now: int = 0) -> None:
        """`cid` is the `file_cid` of `data`. With no `now`, it is kept only while it is named."""
        again = "UPDATE objects SET added = max(added, ?) WHERE cid = ?"
        if not self._db.execute(again, (now, cid)).rowcount:
            self._db.execute("INSERT INTO objects VALUES (?, ?, ?)", (cid, now, data))
            note_if_large(self._db, cid, data)

    def get(self, cid: str) -> bytes | None:
        row = self._db.execute("SELECT data FROM objects WHERE cid = ?", (cid,)).fetchone()
        return row[0] if row else None

    def size(self, cid: str) -> int | None:
        row = self._db.execute("SELECT length(data) FROM objects WHERE cid = ?", (cid,)).fetchone()
        return row[0] if row else None

    def mend(self, cid: str, data: bytes) -> bool:
        """Put good bytes in place of damaged or missing ones, if an assertion still names them."""
        if named := self._db.execute(
            "SELECT 1 FROM attachments WHERE object = ?", (cid,)
        ).fetchone():
            self.remove(cid)
            self.put(cid, data)
        return bool(named)

    def remove(self, cid: str) -> None:
        self._db.execute("DELETE FROM objects WHERE cid = ?", (cid,))

    def detach(self, cid: str, position: int, uploaded_by: int) -> None:
        """Remove the object too, unless it is named elsewhere or has since been uploaded again."""
        self._db.execute(
            "DELETE FROM attachments WHERE (object, position) = (?, ?)", (cid, position)
        )
        self._db.execute(f"DELETE {_UNNAMED} AND cid = ?", (uploaded_by, cid))

    def has_unnamed(self, before: int) -> bool:
        return bool(self._db.execute(f"SELECT 1 {_UNNAMED}", (before,)).fetchone())

    def remove_unnamed(self, before: int) -> None:
        self._db.execute(f"DELETE {_UNNAMED}", (before,))


_UNNAMED = "FROM objects WHERE cid NOT IN (SELECT object FROM attachments) AND added <= ?"
