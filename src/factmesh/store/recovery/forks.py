"""Forks: an assertion or dataset with several latest versions, as a restore can leave behind."""

from collections.abc import Iterable
from typing import NamedTuple

from factmesh.store.restore_record import Restore
from factmesh.store.sqlite.repository import Repository
from factmesh.store.sqlite.tables import own_tables

_LATER = """WITH RECURSIVE later (cid) AS (
        SELECT :cid UNION SELECT replaced_by FROM later CROSS JOIN notices
        ON target = cid AND source = :source WHERE replaced_by NOT NULL
    ), versions (issued, cid) AS (
        SELECT min(issued), cid FROM later CROSS JOIN notices
        ON replaced_by = cid AND source = :source GROUP BY cid
    )"""
_ITS_NOTICES = "FROM notices WHERE target = versions.cid AND source = :source"


class BranchEnd(NamedTuple):
    """The latest version of one branch. The log may know it only from a notice."""

    issued: int
    cid: str


class Forks(Repository):
    """Finds forks in the log, and stores those that this site has settled."""

    def all(self) -> list[tuple[str, str]]:
        """The CID and source of each assertion outside datasets that has several successors.

        A retraction counts as one.
        """
        query = """SELECT target, source FROM notices WHERE replaced_by NOT NULL
            AND position NOT IN (SELECT position FROM dataset_entries)
            GROUP BY target, source HAVING count(DISTINCT replaced_by) > 1 OR EXISTS (
                SELECT 1 FROM notices AS other WHERE other.replaced_by IS NULL AND NOT other.purged
                AND (other.target, other.source) = (notices.target, notices.source))"""
        return self._db.execute(query).fetchall()

    def ends(self, cid: str, source: str) -> list[BranchEnd]:
        """The versions that follow an assertion and are not withdrawn, the latest last."""
        query = f"""{_LATER} SELECT issued, cid FROM versions
            WHERE NOT EXISTS (SELECT 1 {_ITS_NOTICES}) ORDER BY 1, 2"""
        return [*map(BranchEnd._make, self._db.execute(query, {"cid": cid, "source": source}))]

    def contenders(self, cid: str, source: str) -> list[BranchEnd]:
        """The `ends`, and after them any later version that was retracted since the restore.

        That version would have won, had the other branch come back sooner. If neither branch has
        come back, the retraction is how the operator has settled the fork.
        """
        if not ((ends := self.ends(cid, source)) and (restore := Restore.read(self._db))):
            return ends
        query = f"""{_LATER} SELECT issued, cid FROM versions
            WHERE (SELECT min(issued) >= :since AND count(replaced_by) = 0 {_ITS_NOTICES})
            ORDER BY 1 DESC, 2 DESC LIMIT 1"""
        row = self._db.execute(
            query, {"cid": cid, "source": source, "since": restore.at}
        ).fetchone()
        if row and row > ends[-1]:
            both = [*ends, BranchEnd(*row)]
            if any(self._has_come_back(end.cid) for end in both):
                return both
        return ends

    def retracted_since_restore(self, cid: str, source: str) -> int | None:
        """When an assertion was first retracted, if that was since the restore. No purge counts."""
        query = """SELECT min(issued) FROM notices
            WHERE (target, source) = (?, ?) AND replaced_by IS NULL AND NOT purged"""
        at, restore = self._value(query, (cid, source)), Restore.read(self._db)
        return int(at) if at and restore and at >= restore.at else None

    def _has_come_back(self, cid: str) -> bool:
        query = "SELECT 1 FROM log CROSS JOIN returned USING (position) WHERE cid = ?"
        return self._exists(query, (cid,))

    def is_fork(self, cid: str, source: str) -> bool:
        query = (
            "SELECT count(DISTINCT replaced_by) > 1 FROM notices WHERE (target, source) = (?, ?)"
        )
        return bool(self._value(query, (cid, source)))

    def notice_naming(self, cid: str, source: str) -> int:
        """The position of the first notice that names an assertion as the replacement."""
        query = "SELECT min(position) FROM notices WHERE replaced_by = ? AND source = ?"
        return int(self._value(query, (cid, source)) or 0)

    def has_entries_after(self, dataset: int, position: int) -> bool:
        query = "SELECT 1 FROM dataset_entries WHERE +position > ? AND dataset = ?"
        return self._exists(query, (position, dataset))

    def note_settled(self, name: str, kept: str | None, lost: Iterable[str]) -> None:
        rows = [(name, kept or "", cid) for cid in [*lost] or [""]]
        self._db.executemany(
            "INSERT OR IGNORE INTO forks (name, kept, lost) VALUES (?, ?, ?)", rows
        )

    def settled(self) -> list[tuple[str, str | None, list[str]]]:
        """The name of each settled fork, the version that won, and those that lost."""
        query = "SELECT name, kept, group_concat(lost, ' ') FROM forks GROUP BY 1, 2 ORDER BY 1, 2"
        return [(name, kept or None, lost.split()) for name, kept, lost in self._db.execute(query)]

    def forget(self) -> None:
        self._db.execute("DELETE FROM forks")


own_tables(__name__, "forks", on_purge=None)
