"""What an erasure request covers, and what a hold on the request keeps from a purge.

A hold keeps the requested assertion and all that this site has derived from it, until the operator
names the request's CID or the content ages out. A derived assertion also goes when another of its
inputs is purged, since it may quote that input.
"""

import sqlite3
from collections.abc import Iterable

from factmesh.errors import Refused
from factmesh.exchange.core.notices import bare_cid
from factmesh.federation.erasure.requests import ErasureRequests, StoredRequest
from factmesh.store import Log


def derived_directly(log: Log, request: StoredRequest) -> list[str]:
    """The CIDs of this site's assertions that are made directly from the requested one."""
    dependents = log.derivations.dependents(request.cid, request.source)
    return sorted({*dependents, *log.derivations.of(request.cid)})


def covered(log: Log, request: StoredRequest) -> list[str]:
    """The CIDs of the requested assertion and all that is derived from it, if the log has them."""
    roots = filter(None, map(log.position_of, [request.cid, *derived_directly(log, request)]))
    return [row.cid for row in map(log.row, log.derivations.with_derived(list(roots))) if row]


def held_content(db: sqlite3.Connection) -> dict[str, StoredRequest]:
    """Each CID that is stored under a hold, with a request whose hold keeps it."""
    log, held = Log(db), ErasureRequests(db).on_hold()
    return {cid: one for one in held for cid in covered(log, one) if not log.is_purged(cid)}


def check_holds(db: sqlite3.Connection, chosen: Iterable[str], named: Iterable[str]) -> list[str]:
    """Refuse to purge the `chosen` CIDs if one is under a hold whose CID is not `named`.

    Returns a warning for each hold that the purge would end.
    """
    held, log = held_content(db), Log(db)
    cids = set(map(bare_cid, named))
    ended = [request for request in ErasureRequests(db).on_hold() if request.cid in cids]
    for request in ended:
        for cid in covered(log, request):
            held.pop(cid, None)
    for cid in filter(held.__contains__, chosen):
        origin = held[cid].cid
        what = cid if cid == origin else f"{cid}, derived from {origin}"
        raise Refused(f"That would purge {what}, which is on hold. Release or approve it first.")
    return [f"{request.cid} is on hold: {request.hold}" for request in ended]
