"""Applying the operator's purge or retraction to the duplicates that a restore has caused.

The site may have made a result or a copy twice, once on each side of the restore. The notice for
one of them names their slot, by which the other is found, whichever arrives first.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Container, Iterable

from factmesh.assertion import Assertion
from factmesh.exchange.core import notices
from factmesh.exchange.retention.purge import purge
from factmesh.keys import Identity
from factmesh.store import Log, annotations
from factmesh.store.derivations import RESULT_KINDS
from factmesh.store.restore_record import Restore
from factmesh.store.slots import Slots, Withdrawal


def repeats_purged(log: Log, returned: Assertion) -> bool:
    """Whether a returned assertion is the duplicate of one that the operator has purged."""
    slots = Slots(log.db)
    slot = slots.of(returned)
    found = slots.withdrawals_of(returned.header.source, slot) if slot else []
    return any(one.purged for one in _covering(log, returned, found))


def apply_returned_withdrawals(
    db: sqlite3.Connection, identity: Identity, after: int, held: Container[str]
) -> None:
    """Withdraw the duplicates of what the notices after a log position have withdrawn.

    A retraction takes only what was made since the restore, in ignorance of it.
    """
    log, slots, restore = Log(db), Slots(db), Restore.read(db)
    by_slot: dict[str | None, list[Withdrawal]] = defaultdict(list)
    kinds: dict[str, set[str | None]] = defaultdict(set)
    for one in slots.withdrawals(identity.site, after):
        by_slot[one.slot].append(one)
        kinds[one.domain].add(one.kind)
    purged, retracted, start = [], [], min(after, restore.head) if restore else 0
    for domain, wanted in kinds.items():
        own = log.positions(identity.site, domain, start, purged=False)
        for entry in log.each(log.of_kinds(own, wanted)):
            made = entry.assertion
            found = _covering(log, made, by_slot.get(slots.of(made), ()))
            if any(one.purged for one in found):
                purged.append(made.cid)
            elif restore and any(one.issued < restore.at <= made.header.issued for one in found):
                retracted.append(made.cid)
    for cid in retracted:
        notices.retract(db, identity, cid)
    if purged:
        purge(db, identity, purged, held=held)


def _covering(log: Log, made: Assertion, withdrawals: Iterable[Withdrawal]) -> list[Withdrawal]:
    """The withdrawals of an assertion's slot that apply to it.

    A purge leaves earlier versions, and an original may be republished again on purpose.
    """
    header = made.header
    found = [one for one in withdrawals if one.domain == header.domain]
    if not found or any(notice.header.replaced_by for notice in log.notices(made)):
        return []
    is_result = header.kind in RESULT_KINDS and made.origin == header.node
    if is_result or annotations.found_at(made):
        return found
    return [one for one in found if header.issued <= one.issued]
