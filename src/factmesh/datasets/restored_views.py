"""What a restore leaves unknown about views, and what that means for purges."""

from bisect import bisect_left
from collections.abc import Iterator

from factmesh.api.maintenance import RestoredRecord
from factmesh.assertion.dataset import row_id
from factmesh.datasets import versions
from factmesh.datasets.view_definitions import DatasetName, ViewDefinition, ViewDefinitions
from factmesh.datasets.view_rows import purged_alone, stored
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.store import Log, annotations
from factmesh.store.datasets import Role, StoredDataset
from factmesh.store.restore_record import Restore


def untraceable_rows(log: Log, view: ViewDefinition) -> list[str]:
    """The CIDs of a view's rows whose inputs a restore has lost. Any may hold what is purged."""
    own = stored(log, view.own) if Restore.read(log.db) else None
    return [cid for cid, _ in log.datasets.without_inputs(own.id)] if own else []


def views_of_domain(log: Log, dataset: StoredDataset) -> list[ViewDefinition]:
    """The views of this dataset and of the others in its domain."""
    domain = dataset.source, dataset.domain
    return [v for v in ViewDefinitions(log.db).all() if (v.of.source, v.of.domain) == domain]


def taken_along(log: Log, dataset: StoredDataset) -> set[str]:
    """The untraceable rows that go with any purge of a record of this site's dataset."""
    return {cid for view in views_of_domain(log, dataset) for cid in untraceable_rows(log, view)}


def is_lost_view(log: Log, dataset: StoredDataset) -> bool:
    """Whether one of this site's datasets is a view that came back without its definition."""
    if Restore.read(log.db) is None or ViewDefinitions(log.db).get(dataset.iri):
        return False
    held = versions.current(log, dataset)
    return held is not None and held.version.is_view


def lost_views(log: Log, site: str) -> list[DatasetName]:
    found = (one for one in log.datasets.all() if one.source == site and is_lost_view(log, one))
    held = filter(None, (versions.current(log, one) for one in found))
    return [DatasetName(site, one.dataset.domain, one.version.name) for one in held]


def rows_of_lost_views(log: Log, site: str) -> dict[StoredDataset, list[str]]:
    """For each view with no definition, dropped ones too, the CIDs of its untraceable rows.

    They may come from any dataset, so they go with the next purge in `viewable_domains`.
    """
    found = {}
    for dataset in log.datasets.all() if Restore.read(log.db) else ():
        if dataset.source == site and not ViewDefinitions(log.db).get(dataset.iri):
            history = [*versions.history(log, dataset)][::-1]
            if any(held.version.is_view for held in history):
                # A row may have come back without the version that added it.
                instants = [held.at for held in history[:-1]]
                found[dataset] = [
                    cid
                    for cid, issued in log.datasets.without_inputs(dataset.id)
                    if history[bisect_left(instants, issued)].version.is_view
                ]
    return found


def viewable_domains(log: Log, site: str) -> set[tuple[str, str]]:
    """The sources and names of the domains with a dataset of which the site may have had a view."""
    offers = (record.offer for record in ContractRepository(log.db).inbound())
    permitted = {pair for offer in offers if offer.forwarding for pair in offer.pairs}
    pairs = {(one.source, one.domain) for one in log.datasets.all()}
    return {pair for pair in pairs if pair[0] == site or pair in permitted}


def last_purge_since_restore(log: Log, site: str, source: str, domain: str) -> int | None:
    """When a source last purged in a domain, if that may have missed the site's views."""
    restore, purged = Restore.read(log.db), log.datasets.last_purge(source, domain)
    # The site may have been down since its backup, and have missed a partner's purge.
    return (
        purged if restore and purged > (restore.at if source == site else restore.taken) else None
    )


def restored_records(log: Log) -> list[RestoredRecord]:
    """The backup's records whose rows in views were purged between the backup and the restore.

    A partner that has only a view returns the purge of the view's row, and knows of no other. The
    operator may have purged that row alone, so the site does not purge the record by itself.
    """
    if (restore := Restore.read(log.db)) is None:
        return []
    views = {view.own.iri: view for view in ViewDefinitions(log.db).all()}

    def origins(view: ViewDefinition, row: str) -> Iterator[tuple[ViewDefinition, str]]:
        for cid in log.derivations.inputs_of(row):
            yield from origins(views[view.of.iri], cid) if view.of.iri in views else [(view, cid)]

    found: dict[tuple[str, str], RestoredRecord] = {}
    for view in views.values():
        rows = (row for row in _own_purged(log, view) if _was_purged_in(log, row, restore))
        for first, cid in (origin for row in sorted(rows) for origin in origins(view, row)):
            if (header := log.header(cid)) and header.record and not log.is_purged(cid):
                record = RestoredRecord(str(first.of), first.of.source, cid, str(view.own))
                found.setdefault((first.of.iri, row_id(header)), record)
    return list(found.values())


def _own_purged(log: Log, view: ViewDefinition) -> list[str]:
    """Those of `purged_alone` that are rows of this view, and of no other in its domain."""
    own, purged = stored(log, view.own), [*purged_alone(log, view.own)]
    positions = set(log.datasets.ever(own.id, Role.RECORD) if own and purged else ())
    return [cid for cid in purged if log.position_of(cid) in positions]


def _was_purged_in(log: Log, cid: str, restore: Restore) -> bool:
    notices = log.notices(entry.assertion) if (entry := log.get(cid)) else []
    times = (notice.header.issued for notice in notices if annotations.says_purged(notice))
    return any(restore.taken < time <= restore.at for time in times)
