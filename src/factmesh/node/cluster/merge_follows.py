"""Merges the followed NDN grants of two logs that have diverged.

Every stored row must stay listed under its serial number, or its producer could not withdraw it.
"""

import sqlite3
from collections.abc import Callable

import msgspec

from factmesh.cluster.rows import Row, copy_missing
from factmesh.exchange.core import notices
from factmesh.keys import Identity
from factmesh.ndn.consumer.progress import Progress, read_progress
from factmesh.node.ndn.followed_rows import FollowedRows, FollowRecord
from factmesh.store import Log


def merge_follows(
    db: sqlite3.Connection,
    other: sqlite3.Connection,
    identity: Identity,
    moved: Callable[[int], int | None],
) -> None:
    """Call this once `db` has the other's entries and purges. `moved` translates a position."""
    log, rows = Log(db), FollowedRows(db)
    ids = {one.id: _merged_follow(rows, one) for one in FollowedRows(other).follows().values()}

    def listed(row: Row) -> Row | None:
        position, follow, serial = moved(row["position"]), ids[row["follow"]], row["serial"]
        if not position or (entry := log.at(position)).purged:
            return None
        twins = rows.positions(follow, row["stream"], range(serial, serial + 1), -1)
        if position not in twins:
            # Both logs have signed the row. One copy goes, and both do if either was retracted.
            for cid in [twin.assertion.cid for twin in log.each(sorted(twins))]:
                notices.retract(db, identity, cid if entry.notice else entry.assertion.cid)
        return row | {"position": position, "follow": follow}

    copy_missing(db, other, "followed_rows", ("position",), listed)


def _merged_follow(rows: FollowedRows, theirs: FollowRecord) -> int:
    """Add a follow or its progress to this log, and return its id here."""
    contract, known = theirs.contract, rows.follows()
    if ours := known.get(contract):
        progress = _merged_progress(ours.progress, theirs.progress)
    else:
        is_taken = any(one.domain == theirs.domain for one in known.values())
        domain = f"ndn-{contract[:8]}" if is_taken else theirs.domain
        rows.put(contract, domain, theirs.address, theirs.seed)
        ours, progress = rows.follows()[contract], theirs.progress
    refused = max(0, theirs.refused - ours.refused)
    rows.advance(ours.id, progress, refused, ours.refusal or theirs.refusal)
    return ours.id


def _merged_progress(first: bytes, second: bytes) -> bytes:
    """Progress that skips the rows that either has, and reads each manifest that either has not.

    A manifest that only one has read may withdraw a row that only the other holds.
    """
    if first == second:
        return first
    ours, theirs = (read_progress(data) if data else Progress() for data in (first, second))
    shared = ours.positions.keys() & theirs.positions.keys() if ours.scope == theirs.scope else ()
    ours.positions = {name: min(ours.positions[name], theirs.positions[name]) for name in shared}
    for stream, bounds in theirs.delivered.items():
        ours.delivered[stream] = _union(ours.delivered.get(stream, []), bounds)
    for stream, columns in theirs.columns.items():
        ours.columns[stream] = columns | ours.columns.get(stream, {})
    ours.revisions = theirs.revisions | ours.revisions
    return msgspec.json.encode(ours)


def _union(first: list[int], second: list[int]) -> list[int]:
    """The union of two sets of numbers, each given as the bounds of half-open ranges."""
    both, bounds = first + second, list[int]()
    for start, stop in sorted(zip(both[::2], both[1::2], strict=True)):
        if bounds and start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], stop)
        else:
            bounds += start, stop
    return bounds
