"""Which assertion holds the latest copy of each document that crawls have stored in a domain."""

import json
import sqlite3
from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

from factmesh.assertion import Header
from factmesh.store.annotations import COPY_KINDS
from factmesh.store.sqlite.repository import Repository
from factmesh.store.sqlite.tables import own_tables


class StoredCopy(NamedTuple):
    """A domain's latest copy of a document. `cid` is None if it has none."""

    digest: bytes = b""
    grade: str = ""
    cid: str | None = None


def place(url: str) -> bytes:
    return sha256(url.encode(errors="replace")).digest()


def original(source: str, cid: str) -> str:
    """The key by which notices are matched to an assertion. Only its source's notices count."""
    return f"{source} {cid}"


class Findings(Repository):
    """The crawled copies by domain and place. A place is a hash of a URL, and so needs no purge."""

    def get(self, domain: str, place: bytes) -> StoredCopy:
        query = "SELECT digest, grade, cid FROM findings WHERE domain = ? AND place = ?"
        return StoredCopy(*self._db.execute(query, (domain, place)).fetchone() or ())

    def among(self, domain: str, places: list[bytes]) -> list[StoredCopy]:
        """What `get` gives for each of some hundred places, in one query."""
        query = f"""SELECT place, digest, grade, cid FROM findings
            WHERE domain = ? AND place IN ({", ".join("?" * len(places))})"""
        found = {row[0]: StoredCopy(*row[1:]) for row in self._db.execute(query, (domain, *places))}
        none = StoredCopy()
        return [found.get(place, none) for place in places]

    def unrecorded(self, source: str, domain: str, before: int) -> list[int]:
        """The positions of a domain's entries from before a time that no row or notice names.

        Those that `note_adopted` has covered are left out.
        """
        query = """SELECT position FROM log
            WHERE source = ?1 AND domain = ?2 AND +issued < ?3
            AND position > coalesce((SELECT position FROM adopted_copies WHERE domain = ?2), 0)
            AND cid NOT IN (SELECT cid FROM findings WHERE domain = ?2 AND cid NOT NULL)
            AND NOT EXISTS (SELECT 1 FROM notices WHERE target = cid)
            AND position NOT IN (SELECT position FROM notices) ORDER BY position"""
        return self._column(query, (source, domain, before))

    def note_adopted(self, domain: str, position: int) -> None:
        """Note that a domain's returned copies are recorded, up to a log position."""
        query = "INSERT OR REPLACE INTO adopted_copies (domain, position) VALUES (?, ?)"
        self._db.execute(query, (domain, position))

    def put(self, rows: Iterable[tuple[str, bytes, bytes, str, str, str | None]]) -> None:
        query = """INSERT OR REPLACE INTO findings (domain, place, digest, grade, cid, original)
            VALUES (?, ?, ?, ?, ?, ?)"""
        self._db.executemany(query, rows)

    def remove(self, domain: str, place: bytes) -> None:
        self._db.execute("DELETE FROM findings WHERE domain = ? AND place = ?", (domain, place))

    def copies_of(self, original: str) -> list[str]:
        """The CIDs of the copies of a signed assertion, given as "SOURCE CID"."""
        return self._column("SELECT cid FROM findings WHERE original = ?", (original,))

    def purged(self) -> list[tuple[bytes, bytes]]:
        """The place and digest of each copy that the operator has purged."""
        query = """SELECT place, digest FROM findings WHERE cid IN
            (SELECT cid FROM purged CROSS JOIN log USING (position) WHERE NOT aged)"""
        return self._db.execute(query).fetchall()


def _sharers(db: sqlite3.Connection, headers: dict[str, Header]) -> set[str]:
    """The originals of the crawled copies among `headers`, and other copies of their documents."""
    copies = [cid for cid, header in headers.items() if header.kind in COPY_KINDS]
    query = """WITH copies AS (SELECT value FROM json_each(?))
        SELECT cid FROM log WHERE length(data) AND cid IN (
            SELECT input FROM derivations WHERE derived IN copies UNION SELECT cid FROM findings
            WHERE digest IN (SELECT digest FROM findings WHERE length(digest) AND cid IN copies))"""
    return {cid for (cid,) in db.execute(query, (json.dumps(copies),))} if copies else set()


own_tables(__name__, "findings", "adopted_copies", on_purge=None, sharers=_sharers)
