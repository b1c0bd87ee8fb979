"""Who has erased a purged assertion, as the stored reports show it."""

import sqlite3
from collections import defaultdict
from typing import get_args

import msgspec

from factmesh.api.partners.erasure import Holder, HolderState, OwnPurge, PurgeStatus
from factmesh.errors import NotFound, excerpt
from factmesh.exchange.core.notices import bare_cid
from factmesh.federation.erasure.holders import Holders, KnownHolding
from factmesh.federation.erasure.report import Erasure, SiteHolding
from factmesh.federation.erasure.requests import ErasureRequests
from factmesh.formats import times
from factmesh.store import Log

_WORST_FIRST = get_args(HolderState)
_CLOCK_MARGIN = 3600 * times.SECOND


def purge_status(db: sqlite3.Connection, site: str, text: str) -> PurgeStatus:
    """The state of this site and of each site after it. A site shows its least erased copy."""
    header = Log(db).header(cid := bare_cid(text))
    sources = [request.source for request in ErasureRequests(db).of(cid)]
    sources = [source for source in sources if not header or header.source == source]
    if not sources:
        raise NotFound(f"This site knows of no purge of {excerpt(text, 70)!r} by its source.")
    source = site if site in sources else sources[0]
    by_site: dict[str, list[KnownHolding]] = defaultdict(list)
    for known in Holders(db).below(SiteHolding(site, source, cid)):
        by_site[known.holding.site].append(known)
    sent_since = max(0, header.issued - _CLOCK_MARGIN) if header else 0
    reports = [one.report.body for copies in by_site.values() for one in copies if one.report]
    leaves = _leaves(reports) - {site}
    holders = [
        _holder(copies, times.FOREVER if holder in leaves else sent_since)
        for holder, copies in by_site.items()
    ]
    complete = all(holder.state == "erased" and not holder.unlisted for holder in holders)
    return PurgeStatus(cid, source, complete, holders)


def own_purges(db: sqlite3.Connection, site: str, limit: int) -> list[OwnPurge]:
    """A site's latest purges of its own assertions. Those that a holder has not confirmed lead."""
    unconfirmed = set(Holders(db).unconfirmed(site))
    requests = sorted(ErasureRequests(db).own(site), key=lambda one: one.cid not in unconfirmed)
    return [
        OwnPurge(
            one.cid, one.domain, times.write(one.seen), purge_status(db, site, one.cid).complete
        )
        for one in requests[:limit]
    ]


def _leaves(reports: list[Erasure]) -> set[str]:
    """The sites that no sender has allowed to forward, so that a restore can hide no copy.

    Any other restored site may have forgotten a contract, which only its subscriber then knows.
    """
    leaves = {site for report in reports for site in report.no_forwarding}
    for report in reports:
        if others := {copy.site for copy in report.recipients} - {report.holding.site}:
            leaves -= {report.holding.site, *others.difference(report.no_forwarding)}
    return leaves


def _state(known: KnownHolding) -> HolderState:
    if known.report:
        return known.report.body.state
    if known.holding.site == known.holding.source:  # Its maker has yet to sign its purge notice.
        return "deleting"
    return "unable" if known.unable else "unanswered"


def _holder(copies: list[KnownHolding], sent_since: int) -> Holder:
    """A site's row. If it was restored after `sent_since`, it may have forgotten some copies."""
    worst = min(copies, key=lambda known: _WORST_FIRST.index(_state(known)))
    reports = [known.report for known in copies if known.report]
    body = worst.report.body if worst.report else None
    return Holder(
        worst.holding.site,
        _state(worst),
        copies[0].sender,
        times.write(max(report.body.issued for report in reports)) if body else None,
        times.write(body.due) if body and body.due else None,
        (body.reason or None) if body else None,
        any(report.body.unlisted or report.body.restored > sent_since for report in reports),
        [msgspec.msgpack.encode(report.statement) for report in reports],
    )
