"""Whether a restored site can again trace every copy that it has passed on or derived.

Until the restore is confirmed, no purge of older data reads complete. That takes three things:

1. Each subscriber has named all the derived assertions that it got, and the log has them again.
   Public subscribers name none, so no domain of the site may have been public since the backup.
2. The inputs of each returned assertion are known.
3. The operator says that no contract, public domain or view is lost. The site cannot know this,
   since a subscriber that is younger than the backup may stay silent.
"""

import sqlite3
from collections.abc import Container

from factmesh.errors import Conflict
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.erasure.requests import ErasureRequests
from factmesh.federation.sync.recovery import CLOCK_MARGIN, RecoveryState
from factmesh.store import Entry, Log
from factmesh.store.annotations import COPY_KINDS
from factmesh.store.restore_record import Restore

_STEP_ENTRIES = 1000


def require_no_gap(db: sqlite3.Connection, site: str, views: Container[str]) -> Restore:
    """The last restore, or `Conflict` if it may hide a copy. `views` are the IRIs of the views."""
    if (restore := Restore.read(db)) is None:
        raise Conflict("This site was never restored.")
    if not restore.confirmed and (
        gap := _gap_in_public(db, site, restore)
        or _gap_at_subscriber(db, restore)
        or _gap_in_log(Log(db), site, restore, views)
    ):
        raise Conflict(f"The restore cannot be confirmed. {gap}")
    return restore


def confirm(restore: Restore, db: sqlite3.Connection) -> None:
    """Record the operator's word on a restore that has passed `require_no_gap`."""
    if (stored := Restore.read(db)) and stored.at == restore.at:
        stored._replace(confirmed=True).save(db)
        ErasureRequests(db).date_restore_back(stored.earlier)


def _gap_in_public(db: sqlite3.Connection, site: str, restore: Restore) -> str | None:
    for domain in PublicDomains(db).open_since(site, restore.taken - CLOCK_MARGIN):
        return (
            f"The domain {domain} was public since the backup, so unknown sites may have a "
            "derived assertion that this site has lost."
        )
    return None


def _gap_at_subscriber(db: sqlite3.Connection, restore: Restore) -> str | None:
    """An offer that the backup shows as not accepted may have been served since."""
    contracts, answers = ContractRepository(db), RecoveryState(db).answers()
    for site in contracts.parties():
        if not answers.get(site) and any(
            record.outbound
            and not record.offer.open
            and record.offer.issued <= restore.at + CLOCK_MARGIN
            and (record.acceptance or not record.ending)
            for record in contracts.with_partner(site)
        ):
            if site not in answers:
                return f"{site} has yet to answer. If it never accepted its offer, end that."
            return (
                f"{site} may have had a derived assertion that this site has lost: one was purged "
                "after the backup, or that site was restored too, or runs version 0.1. Purges "
                "still work, and `purge --status CID` lists the known holders."
            )
    return None


def _gap_in_log(log: Log, site: str, restore: Restore, views: Container[str]) -> str | None:
    issued, step = (0, restore.at + CLOCK_MARGIN), [restore.head]
    plain: set[str] = set()
    while step := log.positions(site, None, step[-1], _STEP_ENTRIES, notices=False, issued=issued):
        for entry in log.each(step):
            header = entry.assertion.header
            if header.dataset and header.dataset not in plain:
                dataset = log.datasets.of(header)
                if not (header.dataset in views or (dataset and log.datasets.has_inputs(dataset))):
                    plain.add(header.dataset)
            is_in_view = bool(header.dataset) and header.dataset not in plain
            if _lacks_inputs(log, entry, restore, is_in_view=is_in_view):
                return (
                    f"This site lacks some of what {entry.assertion.cid} in {header.domain} was "
                    "derived from, as when a view has changed since the backup. Purges still work, "
                    "and `purge --status` shows which known holders have erased their copies."
                )
    return None


def _lacks_inputs(log: Log, entry: Entry, restore: Restore, *, is_in_view: bool) -> bool:
    header = entry.assertion.header
    if header.kind in COPY_KINDS and header.issued <= restore.at:
        return True  # A crawl's copy has more inputs than its header names.
    if is_in_view and (header.record or entry.purged):
        return not log.derivations.inputs_of(entry.assertion.cid)
    return not all(map(log.position_of, header.derived_from))
