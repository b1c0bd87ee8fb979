"""Withdrawing an assertion, by retraction or by a new version."""

import sqlite3
from typing import Any

from factmesh import times
from factmesh.assertion import Assertion, Header, new_nonce, seal
from factmesh.errors import BadRequest, Conflict, NotFound, Refused, excerpt
from factmesh.ipfs import FILE_CID
from factmesh.keys import Identity
from factmesh.replies import Standing
from factmesh.store import Entry, Log


def find(log: Log, text: str) -> Entry:
    """Look up a CID as a user gives it, bare or as the ipfs:// IRI that queries show."""
    cid = text.strip().strip("<>").lower().removeprefix("ipfs://")
    if not FILE_CID.fullmatch(cid):
        raise BadRequest(f"{excerpt(text)!r} is not an assertion's CID, which `publish` prints.")
    if entry := log.get(cid):
        return entry
    raise NotFound(f"This site holds no assertion {cid}.")


def standing(log: Log, assertion: Assertion) -> Standing:
    header, now = assertion.header, times.now()
    notices = log.notices(assertion)
    notice = next(
        (one for one in notices if one.header.replaced_by), notices[0] if notices else None
    )
    state: Any
    if notice:
        state = "superseded" if notice.header.replaced_by else "retracted"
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
    )


def withdrawable(log: Log, site: str, cid: str) -> Assertion:
    target = find(log, cid).assertion
    if target.header.source != site:
        raise Refused(f"Only its source, {target.header.source}, can withdraw {target.cid}.")
    if target.header.is_notice:
        raise Refused(f"{target.cid} is a notice, which stands for good. Publish the content anew.")
    return target


def retract(db: sqlite3.Connection, identity: Identity, cid: str) -> str:
    """The CID of the notice. An assertion that is already withdrawn needs no second one."""
    log = Log(db)
    target = withdrawable(log, identity.site, cid)
    if earlier := log.notices(target):
        return earlier[0].cid
    notice = _notice(identity, target, times.now(), None)
    log.append([notice])
    return notice.cid


def check_replaceable(log: Log, target: Assertion) -> None:
    """Two replacements of one version would both be current."""
    if replacement := standing(log, target).replaced_by:
        raise Conflict(f"{target.cid} is already superseded. Supersede {replacement} instead.")


def supersede(log: Log, identity: Identity, cid: str, replacement: Assertion) -> None:
    target = withdrawable(log, identity.site, cid)
    check_replaceable(log, target)
    log.append([_notice(identity, target, replacement.header.issued, replacement.cid), replacement])


def _notice(identity: Identity, target: Assertion, now: int, replacement: str | None) -> Assertion:
    header = Header(
        identity.site,
        target.header.domain,
        new_nonce(),
        now,
        retracts=target.cid,
        replaced_by=replacement,
    )
    return seal(identity, header)
