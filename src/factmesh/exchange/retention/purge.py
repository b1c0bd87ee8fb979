"""Purging: choosing the assertions, retracting the site's own, and erasing them from the log."""

import sqlite3
from collections.abc import Container, Iterable, Iterator

from factmesh.api.maintenance import Purge
from factmesh.assertion import Assertion, Header
from factmesh.errors import Refused
from factmesh.exchange.core import notices
from factmesh.exchange.core.same_slot import SameSlot
from factmesh.formats import times
from factmesh.keys import Identity
from factmesh.store import Entry, Log, annotations
from factmesh.store.derivations import AGEING_KINDS, may_be_derived
from factmesh.store.purges import erase
from factmesh.store.restore_record import Restore
from factmesh.store.sqlite.tables import OWNERS


def plan(
    db: sqlite3.Connection,
    identity: Identity,
    cids: list[str],
    *,
    versions: bool = False,
    held: Container[str] = (),
) -> Purge:
    """What a purge of these assertions removes. With `versions`, their earlier versions go too.

    So does what partners have derived from them and have purged, unless its CID is `held`. So do
    the duplicates of a result or copy, which a restore has caused.
    """
    log, site = Log(db), identity.site
    asked: dict[str, None] = {}
    for text in cids:
        entry = notices.look_up(log, text)
        if entry.assertion.header.is_notice:
            raise Refused(f"{entry.assertion.cid} is a notice, which holds no content and stays.")
        asked[entry.assertion.cid] = None
    earlier = [
        version
        for version in dict.fromkeys(old for cid in asked for old in log.earlier_versions(cid))
        if version not in asked and not log.is_purged(version)
    ]
    if versions:
        asked, earlier = asked | dict.fromkeys(earlier), []
    duplicates = [cid for cid in _surplus_duplicates(log, identity, asked) if cid not in held]
    taken = (item.assertion for item in _with_derived(db, [*asked, *duplicates]))
    headers = {one.cid: one.header for one in taken}
    while copies := [cid for cid in _purged_by_partners(log, headers) if cid not in held]:
        headers |= {item.assertion.cid: item.assertion.header for item in _with_derived(db, copies)}
    sharers = {cid for owner in OWNERS if owner.sharers for cid in owner.sharers(db, headers)}
    return Purge(
        purged=tuple(asked),
        derived=tuple(cid for cid in headers if cid not in asked),
        retracted=tuple(
            cid for cid, item in headers.items() if item.source == site and not log.has_notice(cid)
        ),
        sharing_files=tuple(sorted(sharers - headers.keys())),
        earlier_versions=tuple(cid for cid in earlier if cid not in headers),
        on_hold=tuple(_purged_by_partners(log, headers)) if held else (),
    )


def purge(
    db: sqlite3.Connection, identity: Identity, cids: list[str], *, held: Container[str] = ()
) -> Purge:
    """Purge assertions and all that this site has derived from them, and retract its own."""
    done = plan(db, identity, cids, held=held)
    purge_exactly(db, identity, [*done.purged, *done.derived])
    return done


def purge_exactly(db: sqlite3.Connection, identity: Identity, cids: list[str]) -> None:
    """Purge these assertions, which must include all that this site has derived from them."""
    log, now, chosen = Log(db), times.now(), dict.fromkeys(cids)
    same_slot = SameSlot(log, identity)
    for cid in chosen:
        header = log.header(cid)
        # By this notice, a site that is restored from an older backup knows to purge it again.
        if header and header.source == identity.site and not log.has_purge_notice(cid):
            target, slot = Assertion(cid, header, b""), None
            if not any(one in chosen for one in header.derived_from):
                slot = _emptied_slot(log, same_slot, target, chosen)
            log.append([notices.notice_for(identity, target, now, purged=True, slot=slot)])
    erase(db, _with_derived(db, list(chosen)), aged=False)


def _last_of_slot(log: Log, cid: str, header: Header) -> Entry | None:
    """The entry, if it may be a result or copy, and nothing but the operator has withdrawn it."""
    if header.dataset or not may_be_derived(header):
        return None
    return log.get(cid) if not log.has_notice(cid) or notices.by_operator(log, cid) else None


def _emptied_slot(
    log: Log, same_slot: SameSlot, target: Assertion, chosen: Container[str]
) -> str | None:
    """The slot of a result or copy, if its purge leaves nothing current in that slot."""
    if (entry := _last_of_slot(log, target.cid, target.header)) is None:
        return None
    others = same_slot.of(entry.assertion) if entry.notice else []
    if any(other.is_live and other.assertion.cid not in chosen for other in others):
        return None
    return same_slot.slots.of(entry.assertion)


def _surplus_duplicates(log: Log, identity: Identity, cids: Iterable[str]) -> Iterator[str]:
    """The CIDs of the duplicates that a restored site has retracted in favour of these."""
    same_slot = SameSlot(log, identity)
    for cid in cids if Restore.read(log.db) else ():
        header = log.header(cid)
        entry = header and header.source == identity.site and _last_of_slot(log, cid, header)
        for other in same_slot.of(entry.assertion) if entry else ():
            if any(map(annotations.says_outdated, log.notices(other.assertion))):
                yield other.assertion.cid


def purge_lost(db: sqlite3.Connection, identity: Identity, lost: list[tuple[str, str]]) -> None:
    """Have holders erase this site's assertions that a restore has lost, by domain and CID."""
    now = times.now()
    targets = (Assertion(cid, Header(identity.site, domain, "", now), b"") for domain, cid in lost)
    Log(db).append(notices.notice_for(identity, target, now, purged=True) for target in targets)


def purge_aged(positions: list[int], db: sqlite3.Connection) -> None:
    """Purge entries past their age limit, and what was derived from them. Nothing is retracted."""
    # The limit may have been lifted since they were chosen.
    cids = [entry.assertion.cid for entry in map(Log(db).at, positions) if entry.too_old]
    erase(db, _with_derived(db, cids, AGEING_KINDS), aged=True)


def purged_by_source(db: sqlite3.Connection, held: Container[str] = ()) -> list[str]:
    """The CIDs of what is still stored, though its source or an input's source has purged it.

    The CIDs that are `held` are left out.
    """
    log = Log(db)
    hidden = log.derivations.with_derived(log.purged_by_sources(0))
    stored = sorted(set(hidden).difference(log.positions(purged=True)))
    assertions = (entry.assertion for entry in log.each(stored))
    return [one.cid for one in assertions if not one.header.is_notice and one.cid not in held]


def _purged_by_partners(log: Log, inputs: dict[str, Header]) -> list[str]:
    """What partners have derived from these inputs and have purged, but is still stored here."""
    return [
        row.cid
        for row in map(log.row, log.purged_by_sources(0))
        if row and row.cid not in inputs and not log.is_purged(row.cid)
        if (header := log.header(row.cid)) and inputs.keys() & header.derived_from
    ]


def _with_derived(
    db: sqlite3.Connection, cids: list[str], kinds: tuple[str, ...] | None = None
) -> Iterator[Entry]:
    log, pending, seen = Log(db), list(cids), set(cids)
    while pending:
        if entry := log.get(pending.pop()):
            yield entry
            for cid in log.derivations.of(entry.assertion.cid):
                header = None if cid in seen else log.header(cid)
                if header and (kinds is None or header.kind in kinds):
                    seen.add(cid)
                    pending.append(cid)
