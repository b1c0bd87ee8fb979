"""Which syncs of a dataset have led to a version.

A restored site can sync on top of a version that it had already replaced. The log then holds two
branches, and a version's records are made by the syncs of its own branch alone. A sync's notice for
the previous version gives the times of its parent sync and of the branch's first sync.
"""

from collections.abc import Iterable
from typing import NamedTuple

from factmesh.assertion import Assertion
from factmesh.store import annotations
from factmesh.store.sqlite.repository import Repository
from factmesh.store.sqlite.tables import own_tables


class Branch(NamedTuple):
    """The syncs that count at the instant `at`: those since `start`, less the `foreign` ones."""

    at: int
    start: int | None = None
    """None if unknown. Then all syncs count that precede the earliest known parent."""
    foreign: tuple[int, ...] = ()
    follows_another: bool = False
    """Whether the log has a sync from before `start`."""


class DatasetSyncs(Repository):
    """The syncs of every dataset, each known by its time."""

    def add(self, dataset: int, entries: Iterable[Assertion]) -> None:
        links = {*map(_links_of, entries)}
        # The commit of a branch's first sync is not sent once another sync has followed.
        links |= {(start, None, start) for _, _, start in links if start is not None}
        self._db.executemany(
            """INSERT INTO dataset_syncs (dataset, issued, parent, start) VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT DO UPDATE SET parent = coalesce(max(parent, ?3), parent, ?3),
            start = coalesce(max(start, ?4), start, ?4)""",
            [(dataset, *link) for link in links],
        )

    def branch(self, dataset: int, at: int) -> Branch:
        """The branch that ends in the sync of an instant."""
        expected: int | None = at
        start, foreign = None, []
        for issued, parent, its_start in self._until(dataset, at):
            if start is not None and issued < start:
                return Branch(at, start, tuple(foreign), follows_another=True)
            if expected is not None and issued > expected:
                foreign.append(issued)
            elif issued == expected:
                expected, start = parent, its_start if start is None else start
            else:
                expected = None
        return Branch(at, start, tuple(foreign))

    def as_of(self, dataset: int, committed: int, instant: int) -> Branch:
        """The branch that was the latest at an instant. An unfinished foreign sync never was."""
        current = self.branch(dataset, committed)
        if instant >= committed:
            return current
        foreign, unfinished = set(current.foreign), list[int]()
        for issued, parent, start in self._until(dataset, instant):
            if issued not in foreign or parent is not None or start is not None:
                branch = self.branch(dataset, issued)
                return branch._replace(at=instant, foreign=(*unfinished, *branch.foreign))
            unfinished.append(issued)
        return Branch(instant, None, tuple(unfinished))

    def _until(self, dataset: int, at: int) -> list[tuple[int, int | None, int | None]]:
        query = """SELECT issued, parent, start FROM dataset_syncs
            WHERE dataset = ? AND issued <= ? ORDER BY issued DESC"""
        return self._db.execute(query, (dataset, at)).fetchall()


def _links_of(entry: Assertion) -> tuple[int, int | None, int | None]:
    """The time of an entry's sync, and any parent or start that the entry states."""
    issued = entry.header.issued
    if not entry.header.is_notice:
        return issued, None, None
    parent = annotations.time_of(entry, annotations.PARENT_SYNC)
    start = annotations.time_of(entry, annotations.FIRST_SYNC)
    return (
        issued,
        parent if parent is not None and parent < issued else None,
        start if start is not None and start <= issued else None,
    )


own_tables(__name__, "dataset_syncs", on_purge=None)
