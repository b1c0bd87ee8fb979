"""Applying the operator's purge or retraction to the duplicates that a restore has caused.

The site may have made a result or a copy twice, once on each side of the restore. The notice for
one of them names their slot, by which the other is found, whichever arrives first.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Container

from factmesh.exchange.core import notices
from factmesh.exchange.retention.purge import purge
from factmesh.keys import Identity
from factmesh.store import Entry, Log, annotations
from factmesh.store.derivations import RESULT_KINDS
from factmesh.store.restore_record import Restore
from factmesh.store.slots import Slots, Withdrawal


def repeats_purged(log: Log, slots: Slots, returned: Entry) -> bool:
    """Whether a returned assertion is the duplicate of one that the operator has purged."""
    return any(one.purged for one in _applying(log, slots, returned))


def apply_returned_withdrawals(
    db: sqlite3.Connection, identity: Identity, after: int, held: Container[str]
) -> None:
    """Withdraw the duplicates of what the notices after a log position have withdrawn."""
    log, slots, restore = Log(db), Slots(db, identity), Restore.read(db)
    kinds: dict[str, set[str | None]] = defaultdict(set)
    for one in slots.withdrawals(after):
        kinds[one.domain].add(one.kind)
    purged, retracted, start = [], [], min(after, restore.head) if restore else 0
    for domain, wanted in kinds.items():
        own = log.positions(identity.site, domain, start, purged=False)
        for entry in log.each(log.of_kinds(own, wanted)):
            found, cid = _applying(log, slots, entry), entry.assertion.cid
            if any(one.purged for one in found) and cid not in held:
                purged.append(cid)
            elif found and _precedes(entry, found):
                retracted.append(cid)
    for cid in retracted:
        notices.retract(db, identity, cid)
    if purged:
        purge(db, identity, purged, held=held)


def _applying(log: Log, slots: Slots, entry: Entry) -> list[Withdrawal]:
    """The withdrawals of an assertion's slot that apply to it.

    They leave earlier versions, and copies that were made again on purpose: an original that was
    republished, or a document that has changed back.
    """
    made, header = entry.assertion, entry.assertion.header
    named = slots.withdrawals_of(slot) if (slot := slots.of(made)) else []
    found = [one for one in named if one.domain == header.domain]
    if not found or any(notice.header.replaced_by for notice in log.notices(made)):
        return []
    if header.kind in RESULT_KINDS and made.origin == header.node:
        return found
    if annotations.is_crawled(made) and _precedes(entry, found):
        return found
    return [one for one in found if header.issued <= one.issued]


def _precedes(entry: Entry, withdrawals: list[Withdrawal]) -> bool:
    """Whether it was stored before the site knew of any of them."""
    return all(entry.cursor.position < one.position for one in withdrawals)
