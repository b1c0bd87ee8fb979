"""The stored follows of NDN grants, and the row that each of their assertions was made from."""

import sqlite3
from typing import NamedTuple

from factmesh.errors import Conflict
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.formats import times
from factmesh.store import Repository, own_tables
from factmesh.store.sqlite.tables import PurgeBatch


class FollowRecord(NamedTuple):
    """A row of the table `follows`."""

    id: int
    contract: str
    domain: str
    address: str
    seed: bytes
    progress: bytes
    refused: int
    refusal: str | None


class FollowedRows(Repository):
    """Reads and writes the tables `follows` and `followed_rows`."""

    def follows(self) -> dict[str, FollowRecord]:
        """Return the follows by their contracts' ids."""
        query = f"SELECT {', '.join(FollowRecord._fields)} FROM follows ORDER BY id"
        return {one.contract: one for one in map(FollowRecord._make, self._db.execute(query))}

    def check_domain(self, contract: str, domain: str) -> None:
        """Refuse a domain that has or may get another grant's rows, as they would count twice."""
        follows = self.follows()
        if known := follows.get(contract):
            if known.domain != domain:
                raise Conflict(f"The grant is followed into the domain {known.domain} already.")
            return
        for other in (one for one in follows.values() if one.domain == domain):
            if ContractRepository(self._db).find(other.contract).in_force(times.now()):
                raise Conflict(
                    f"Another grant is followed into {domain}. Choose another --domain, or end "
                    f"the contract {other.contract} and purge its grant."
                )
            if self.has_rows(other.id):
                raise Conflict(
                    f"The rows of the ended contract {other.contract} are in {domain}, and would "
                    "count twice. Purge the grant that `factmesh ndn follow` lists for it, or "
                    "choose another --domain."
                )

    def put(self, contract: str, domain: str, address: str, seed: bytes) -> None:
        self.check_domain(contract, domain)
        query = """INSERT INTO follows (contract, domain, address, seed) VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT (contract) DO UPDATE SET address = ?3"""
        self._db.execute(query, (contract, domain, address, seed))

    def check_progress(self, follow: int, progress: bytes) -> None:
        if not self._exists(
            "SELECT 1 FROM follows WHERE id = ? AND progress = ?", (follow, progress)
        ):
            raise Conflict("Another member of the cluster has stored these rows.")

    def advance(self, follow: int, progress: bytes, refused: int, refusal: str | None) -> None:
        query = """UPDATE follows SET progress = ?, refused = refused + ?,
            refusal = coalesce(?, refusal) WHERE id = ?"""
        self._db.execute(query, (progress, refused, refusal, follow))

    def add(self, position: int, follow: int, stream: str, serial: int) -> None:
        query = "INSERT INTO followed_rows (position, follow, stream, serial) VALUES (?, ?, ?, ?)"
        self._db.execute(query, (position, follow, stream, serial))

    def positions(self, follow: int, stream: str, serials: range, limit: int) -> dict[int, int]:
        """Return the log positions of the first of these rows, each with its serial number."""
        query = """SELECT position, serial FROM followed_rows WHERE follow = ? AND stream = ?
            AND serial >= ? AND serial < ? ORDER BY serial LIMIT ?"""
        return dict(self._db.execute(query, (follow, stream, serials.start, serials.stop, limit)))

    def unlisted(self, positions: list[int]) -> list[int]:
        """Return those of these ascending positions that no follow has a row for."""
        query = "SELECT position FROM followed_rows WHERE position BETWEEN ? AND ?"
        listed = self._column(query, (positions[0], positions[-1])) if positions else []
        return sorted(set(positions).difference(listed))

    def has_rows(self, follow: int) -> bool:
        return self._exists("SELECT 1 FROM followed_rows WHERE follow = ? LIMIT 1", (follow,))

    def count(self, follow: int) -> int:
        query = "SELECT count(*) FROM followed_rows WHERE follow = ?"
        return int(self._value(query, (follow,)) or 0)


def _on_purge(db: sqlite3.Connection, batch: PurgeBatch) -> None:
    positions = [(entry.position,) for entry in batch.entries if entry.header.derived_from]
    db.executemany("DELETE FROM followed_rows WHERE position = ?", positions)


own_tables(__name__, "follows", "followed_rows", on_purge=_on_purge)
