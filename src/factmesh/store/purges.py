"""Erasing entries from the log, and the counters by which other tasks learn of a purge."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from factmesh.assertion import Assertion, Header
from factmesh.formats import times
from factmesh.store.annotations import found_at
from factmesh.store.blocks import Blocks
from factmesh.store.entries import Entry
from factmesh.store.log import Log
from factmesh.store.objects import Objects
from factmesh.store.sqlite.tables import OWNERS, PurgeBatch, PurgedEntry, own_tables


class PurgeCounts(NamedTuple):
    """Totals over the life of the log."""

    purges: int
    """Transactions that have purged something."""
    scrubbed: int
    """How many of those transactions have had their traces removed."""

    @property
    def unscrubbed(self) -> int:
        """The number of the last purge if it has left traces, or else 0."""
        return self.purges if self.purges > self.scrubbed else 0


def purge_counts(db: sqlite3.Connection) -> PurgeCounts:
    return PurgeCounts(*db.execute("SELECT purges, scrubbed FROM upkeep").fetchone())


def erase(db: sqlite3.Connection, entries: Iterable[Entry], *, aged: bool) -> None:
    """Erase the content and attachments of these entries, and call every table's `on_purge`.

    Each row stays, so that cursors hold and the assertion is not taken in again. Its header keeps
    only what says nothing of the content, and is marked transient, so that the index skips it.
    """
    log, now, batch = Log(db), times.now(), PurgeBatch([], aged)
    for entry in entries:
        if entry.purged:
            continue
        position, cid, old = entry.cursor.position, entry.assertion.cid, entry.assertion.header
        bare = Header(
            old.source,
            old.domain,
            nonce="",
            issued=old.issued,
            derived_from=old.derived_from,
            key_history=old.key_history,
            kind=old.kind,
            transient=True,
            dataset=old.dataset,
        )
        log.rewrite(position, Assertion(cid, bare, b""))
        db.execute(
            "INSERT INTO purged (position, at, aged) VALUES (?, ?, ?)", (position, now, aged)
        )
        for file in old.attachments:
            Objects(db).detach(file, position, times.FOREVER)
        purged = PurgedEntry(position, cid, old, [], Blocks(db).kept_by(position))
        if purged.may_be_cached:
            purged.found_at.extend(found_at(entry.assertion))
        batch.entries.append(purged)
    for owner in OWNERS:
        if owner.on_purge:
            owner.on_purge(db, batch)
    db.execute("UPDATE upkeep SET purges = purges + 1")


def note_scrubbed(purge: int, db: sqlite3.Connection) -> None:
    db.execute("UPDATE upkeep SET scrubbed = ?", (purge,))


def have_members_erase_traces(db: sqlite3.Connection) -> None:
    """Touch the counters, so that each member of a cluster erases the deleted bytes in its file."""
    db.execute("UPDATE upkeep SET purges = purges")


def index_generation(db: sqlite3.Connection) -> int:
    """The generation that the index must have. An index of another generation is rebuilt."""
    return int(db.execute("SELECT edition FROM upkeep").fetchone()[0])


def invalidate_index(db: sqlite3.Connection) -> int:
    """Have the index thrown away and built again, and return its new generation."""
    db.execute("UPDATE upkeep SET edition = edition + 1")
    return index_generation(db)


own_tables(__name__, "purged", "upkeep", on_purge=None)
