"""Uploads: which entries of the log were published together, and from which lines of a file."""

import sqlite3
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from factmesh.formats import times
from factmesh.store.sqlite.repository import Repository
from factmesh.store.sqlite.tables import PurgeBatch, own_tables
from factmesh.store.visibility import NOTICES

DIGEST_BYTES = 16
_LINE = struct.Struct(f"<Q{DIGEST_BYTES}s")
_COLUMNS = "id, token, domain, at, name, options, digest"
_UNWITHDRAWN = f"""FROM upload_parts CROSS JOIN log ON position BETWEEN first AND last
    WHERE upload = :id AND NOT EXISTS (SELECT 1 {NOTICES})"""
_CURRENT = f"""{_UNWITHDRAWN} AND coalesce(valid_until > :now, 1)
    AND position NOT IN (SELECT position FROM purged)"""


class UploadRow(NamedTuple):
    """A row of the table `uploads`."""

    id: str
    token: str | None
    domain: str
    at: int
    name: str | None
    options: bytes | None
    digest: bytes | None


class StoredLine(NamedTuple):
    """A line of a file, the digest of its message, and the position of its assertion."""

    line: int
    digest: bytes
    position: int


class Uploads(Repository):
    """The tables of uploads and of their entries."""

    def get(self, upload: str) -> UploadRow | None:
        row = self._db.execute(f"SELECT {_COLUMNS} FROM uploads WHERE id = ?", (upload,)).fetchone()
        return UploadRow(*row) if row else None

    def latest(self, token: str | None, domain: str | None, limit: int) -> list[UploadRow]:
        """The newest uploads first. None matches any token or domain."""
        query = f"""SELECT {_COLUMNS} FROM uploads
            WHERE (?1 IS NULL OR token = ?1) AND (?2 IS NULL OR domain = ?2)
            ORDER BY rowid DESC LIMIT ?3"""
        return [UploadRow(*row) for row in self._db.execute(query, (token, domain, limit))]

    def with_digest(self, digest: bytes) -> list[str]:
        return self._column(
            "SELECT id FROM uploads WHERE digest = ? ORDER BY rowid DESC", (digest,)
        )

    def last_named(self, name: str, options: bytes) -> str | None:
        query = "SELECT id FROM uploads WHERE name = ? AND options = ? ORDER BY rowid DESC LIMIT 1"
        return self._value(query, (name, options))

    def put(self, upload: UploadRow) -> None:
        """Add an upload, or give an existing one a new time and digest."""
        self._db.execute(
            f"""INSERT INTO uploads ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id)
            DO UPDATE SET at = excluded.at, digest = excluded.digest""",
            upload,
        )

    def add_part(
        self, upload: str, first: int, lines: Sequence[int], digests: Sequence[bytes]
    ) -> None:
        """Record that the entries from position `first` on hold these lines, with any digests."""
        packed = b"".join(map(_LINE.pack, lines, digests))
        self._db.execute(
            """INSERT INTO upload_parts (first, last, upload, first_line, last_line, lines)
            VALUES (?, ?, ?, ?, ?, ?)""",
            (first, first + len(lines) - 1, upload, lines[0], lines[-1], packed),
        )

    def lines(self, upload: str, start: int, end: int, after: int = 0) -> list[StoredLine]:
        """The lines from `start` to `end` that were stored after a position, in the log's order."""
        query = """SELECT first, lines FROM upload_parts INDEXED BY upload_parts_upload
            WHERE upload = ? AND last_line >= ? AND first_line <= ? AND first > ? ORDER BY first"""
        return [
            StoredLine(line, digest, position)
            for first, packed in self._db.execute(query, (upload, start, end, after)).fetchall()
            for position, (line, digest) in enumerate(_LINE.iter_unpack(packed), first)
            if start <= line <= end
        ]

    def holding(self, position: int) -> str | None:
        """The upload that an entry belongs to."""
        query = """SELECT iif(last >= ?1, upload, NULL) FROM upload_parts
            WHERE first <= ?1 ORDER BY first DESC LIMIT 1"""
        return self._value(query, (position,))

    def positions(self, upload: str) -> list[int]:
        query = "SELECT first, last + 1 FROM upload_parts WHERE upload = ? ORDER BY 1"
        return [at for part in self._db.execute(query, (upload,)) for at in range(*part)]

    def last_line(self, upload: str) -> int:
        query = "SELECT max(last_line) FROM upload_parts WHERE upload = ?"
        return self._value(query, (upload,)) or 0

    def parts(self, upload: str) -> list[int]:
        """The first position of each part."""
        return self._column("SELECT first FROM upload_parts WHERE upload = ? ORDER BY 1", (upload,))

    def unwithdrawn(self, upload: str, part: int) -> list[str]:
        """The CIDs in a part that have no notice, less the transient ones that have aged out."""
        query = f"""SELECT cid {_UNWITHDRAWN} AND first = :part AND coalesce(discard_at > :now,
            length(data) > 0 OR position IN (SELECT position FROM purged))"""
        return self._column(query, {"id": upload, "part": part, "now": times.now()})

    def count(self, upload: str) -> int:
        query = "SELECT sum(last - first + 1) FROM upload_parts WHERE upload = ?"
        return self._value(query, (upload,)) or 0

    def count_current(self, upload: str, most: int = -1) -> int:
        """Count the assertions that are not withdrawn, purged or expired, up to `most`."""
        query = f"SELECT count(*) FROM (SELECT 1 {_CURRENT} LIMIT :most)"
        return self._value(query, {"id": upload, "now": times.now(), "most": most}) or 0


def _forget(db: sqlite3.Connection, batch: PurgeBatch) -> None:
    """Remove the digests by which a guess at purged content could be confirmed."""
    purged: dict[tuple[int, str], list[int]] = defaultdict(list)
    query = "SELECT first, last, upload FROM upload_parts WHERE first <= ? ORDER BY 1 DESC LIMIT 1"
    for entry in batch.entries:
        first, last, upload = db.execute(query, (entry.position,)).fetchone() or (0, 0, "")
        if entry.position <= last:
            purged[first, upload].append(entry.position - first)
    for (first, _), indexes in purged.items():
        (old,) = db.execute("SELECT lines FROM upload_parts WHERE first = ?", (first,)).fetchone()
        if lines := bytearray(old):
            for index in indexes:
                _LINE.pack_into(lines, index * _LINE.size, 0, b"")
            db.execute("UPDATE upload_parts SET lines = ? WHERE first = ?", (bytes(lines), first))
    for upload in {upload for _, upload in purged}:
        db.execute("UPDATE uploads SET digest = NULL WHERE id = ?", (upload,))
        db.execute(
            """UPDATE uploads SET name = NULL, options = NULL WHERE id = ?1 AND NOT EXISTS (
                SELECT 1 FROM upload_parts WHERE upload = ?1 AND last - first + 1 >
                (SELECT count(*) FROM purged WHERE position BETWEEN first AND last))""",
            (upload,),
        )


own_tables(__name__, "uploads", "upload_parts", on_purge=_forget)
