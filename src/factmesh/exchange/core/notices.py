"""Withdrawing an assertion, by retraction or by a new version."""

import sqlite3
from collections.abc import Iterable
from typing import Any

from factmesh.api.reading import Standing
from factmesh.assertion import Assertion, Header, new_nonce, seal
from factmesh.errors import BadRequest, Conflict, NotFound, Refused, excerpt
from factmesh.formats import times
from factmesh.ipfs import FILE_CID
from factmesh.keys import Identity
from factmesh.store import Entry, Hidden, Log, annotations
from factmesh.store.slots import Slots


def bare_cid(text: str) -> str:
    """Normalise a CID that a user gives, bare or as the ipfs:// IRI that queries show."""
    return text.strip().strip("<>").lower().removeprefix("ipfs://")


def look_up(log: Log, text: str) -> Entry:
    if not FILE_CID.fullmatch(cid := bare_cid(text)):
        raise BadRequest(f"{excerpt(text)!r} is not an assertion's CID, which `publish` prints.")
    if (entry := log.get(cid)) is None:
        raise NotFound(f"This site holds no assertion {cid}.")
    return entry


def find(log: Log, text: str) -> Entry:
    """Look up an entry whose content may be read."""
    return visible(look_up(log, text))


def visible(entry: Entry, *, unless: tuple[Hidden, ...] = ()) -> Entry:
    """Return the entry, or raise `NotFound` if it is hidden for a reason not in `unless`."""
    if (reason := entry.why_hidden(times.now())) and reason not in unless:
        raise NotFound(f"{entry.assertion.cid} {reason}.")
    return entry


def standing(log: Log, entry: Entry) -> Standing:
    assertion, header, now = entry.assertion, entry.assertion.header, times.now()
    notices = log.notices(assertion)
    notice = _superseding(notices) or (notices[0] if notices else None)
    state: Any
    if notice:
        state = "superseded" if notice.header.replaced_by else "retracted"
    elif entry.distrusted:
        state = "distrusted"
    elif header.valid_at(now):
        state = "notice" if header.is_notice else "current"
    else:
        state = "not yet valid" if (header.valid_from or now) > now else "expired"
    return Standing(
        assertion.cid,
        header.source,
        header.domain,
        times.write(header.issued),
        state,
        notice.cid if notice else None,
        notice.header.replaced_by if notice else None,
        {} if entry.why_hidden(now) else annotations.files_of(assertion),
        entry.source_purged,
    )


def _superseding(notices: list[Assertion]) -> Assertion | None:
    """The notice that names the successor. In a fork it is the latest, whichever came first."""
    named = (notice for notice in notices if notice.header.replaced_by)
    return max(named, key=lambda one: (one.header.issued, one.header.replaced_by), default=None)


def by_operator(log: Log, cid: str) -> Assertion | None:
    """A derived assertion's first notice, unless a job or a new copy caused that notice.

    The notice may also follow one for an input. A successor that a restore has lost counts as the
    job's.
    """
    header = log.header(cid)
    if not (header and (found := log.notices(Assertion(cid, header, b"")))):
        return None
    notice = found[0]
    if notice.header.replaced_by:
        successor = log.header(notice.header.replaced_by)
        return notice if successor and successor.kind != header.kind else None
    return None if annotations.says_outdated(notice) else notice


def withdrawable(log: Log, site: str, cid: str) -> Assertion:
    entry = look_up(log, cid)
    target = entry.assertion
    # Subscribers may still hold what is hidden here, unless it was transient.
    if entry.hidden and entry.why_hidden(times.now()) is Hidden.TRANSIENT:
        visible(entry)
    if target.header.source != site:
        raise Refused(f"Only its source, {target.header.source}, can withdraw {target.cid}.")
    if target.header.is_notice:
        raise Refused(f"{target.cid} is a notice, which is permanent. Publish the content again.")
    if target.header.dataset:
        raise Refused(
            f"{target.cid} belongs to a dataset, which changes only as a whole. "
            "Use `factmesh dataset` with sync, revert or drop."
        )
    return target


def retract(
    db: sqlite3.Connection,
    identity: Identity,
    cid: str,
    *,
    purged: bool = False,
    outdated: bool = False,
    slot: str | None = None,
) -> str:
    """Withdraw an assertion, unless it already is, and return the CID of the notice.

    With `purged`, the notice also tells every holder to hide the content. With `outdated`, it says
    that a rule or pipeline retracts its result, which that job may then derive again.
    """
    log = Log(db)
    target = withdrawable(log, identity.site, cid)
    if earlier := [
        other for other in log.notices(target) if not purged or annotations.says_purged(other)
    ]:
        return earlier[0].cid
    notice = notice_for(identity, target, times.now(), purged=purged, outdated=outdated, slot=slot)
    log.append([notice])
    settle(db, identity)
    return notice.cid


def retract_for_good(db: sqlite3.Connection, identity: Identity, cid: str) -> str:
    """Retract for the operator. A result or a crawled copy is then not made again."""
    target = withdrawable(Log(db), identity.site, cid)
    return retract(db, identity, target.cid, slot=Slots(db, identity).of(target))


def check_replaceable(log: Log, target: Assertion) -> None:
    """Refuse to supersede a version twice, as both replacements would be current."""
    if notice := _superseding(log.notices(target)):
        replacement = notice.header.replaced_by
        raise Conflict(f"{target.cid} is already superseded. Supersede {replacement} instead.")


def supersede(db: sqlite3.Connection, identity: Identity, replacement: Assertion) -> None:
    log = Log(db)
    target = withdrawable(log, identity.site, replacement.header.revision_of or "")
    check_replaceable(log, target)
    notice = notice_for(identity, target, replacement.header.issued, replacement.cid)
    log.append([notice, replacement])
    settle(db, identity)


def settle(db: sqlite3.Connection, identity: Identity) -> None:
    """Withdraw all that this site has derived, directly or not, from withdrawn assertions.

    If the source has purged the input, the new notices say so too, which hides every copy.
    """
    log = Log(db)
    while rows := log.derivations.unsettled(1000):
        for _, target, source, issued, purged in rows:
            is_settled = log.has_purge_notice if purged else log.has_notice
            for cid in log.derivations.dependents(target, source):
                # A window's result is large, and each of its inputs leads here.
                if not is_settled(cid) and (entry := log.get(cid)):
                    if entry.assertion.header.dataset and not purged:
                        continue  # A view's record is withdrawn by the view's next sync.
                    when = max(min(issued, times.now()), entry.assertion.header.issued)
                    log.append([notice_for(identity, entry.assertion, when, purged=purged)])
        retract_copies_of_lost(log, identity, (target for _, target, *_ in rows))
        log.derivations.settle_through(rows[-1][0])


def retract_copies_of_lost(log: Log, identity: Identity, originals: Iterable[str]) -> None:
    """Retract the republished copies of those originals that a restore has lost, if withdrawn.

    A withdrawn original is not sent again, so nothing shows whose it was, and any source's notice
    counts. If that notice was false, the original does come again and can be republished.
    """
    for entry in filter(None, map(log.get, log.derivations.of_absent_targets(originals))):
        copy, header = entry.assertion, entry.assertion.header
        if not entry.notice and copy.origin != header.node and not annotations.is_crawled(copy):
            log.append([notice_for(identity, copy, max(times.now(), header.issued), outdated=True)])


def notice_for(
    identity: Identity,
    target: Assertion,
    now: int,
    replacement: str | None = None,
    *,
    purged: bool = False,
    outdated: bool = False,
    slot: str | None = None,
) -> Assertion:
    header = Header(
        identity.site,
        target.header.domain,
        new_nonce(),
        now,
        retracts=target.cid,
        replaced_by=replacement,
        kind=target.header.kind,  # So that it shows on the same stream.
    )
    terms = [annotations.PURGED] * purged + [annotations.OUTDATED] * outdated
    return seal(identity, header, (), terms + annotations.of_slot(slot))
