"""What may hold a dataset's record, here or at a partner, although no search can find it.

An age limit leaves no cell to compare, and a restore loses records and the links to their results.
"""

from collections.abc import Sized
from typing import NamedTuple

from factmesh.datasets.restored_views import rows_of_lost_views
from factmesh.datasets.view_definitions import ViewDefinitions
from factmesh.datasets.view_rows import stored
from factmesh.exchange.rules.orphans import orphans
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.store import Log
from factmesh.store.datasets import StoredDataset


class Unsearchable(NamedTuple):
    """The assertions that a purge must take in order to be sure of any one record."""

    cids: list[str]
    lost: list[tuple[str, str]]
    """The domain and CID of each one that is no longer in the log."""
    causes: list[str]
    """A sentence for each kind, with its count."""


def unsearchable(log: Log, site: str, dataset: StoredDataset, unread: list[str]) -> Unsearchable:
    """`unread` are the stored records that have no version here to give their columns."""
    views = (stored(log, view.own) for view in ViewDefinitions(log.db).downstream(dataset.iri))
    own = dict.fromkeys(
        one
        for one in (dataset, *views, *rows_of_lost_views(log, site))
        if one and one.source == site
    )
    lost = [(one.domain, cid) for one in own for cid in log.datasets.lost(one.id)]
    results = [cid for cid, header in orphans(log, site) if header.domain == dataset.domain]
    aged = log.datasets.aged_out(dataset.id, site, _offered_domains(log, site))
    causes: dict[str, Sized] = {
        "records have passed an age limit here, but may be at partners or in views": aged,
        "records have no version here to give their columns": unread,
        "earlier records and versions of the dataset or its views were lost in a restore": lost,
        "results of rules and pipelines have inputs that were lost in a restore": results,
    }
    said = [f"{len(found):,} {cause}." for cause, found in causes.items() if found]
    return Unsearchable([*aged, *unread, *results], lost, said)


def _offered_domains(log: Log, site: str) -> set[str]:
    offers = (record.offer for record in ContractRepository(log.db).all() if record.outbound)
    return {domain for offer in offers if site in offer.sources for domain in offer.domains}
