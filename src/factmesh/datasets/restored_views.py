"""What a restore leaves unknown about views, and what that means for purges."""

from collections.abc import Iterator

from factmesh.api.maintenance import RestoredRecord
from factmesh.assertion.dataset import row_id
from factmesh.datasets.view_definitions import ViewDefinition, ViewDefinitions
from factmesh.datasets.view_rows import purged_alone, stored
from factmesh.store import Log, annotations
from factmesh.store.datasets import StoredDataset
from factmesh.store.restore_record import Restore


def untraceable_rows(log: Log, view: ViewDefinition) -> list[str]:
    """The CIDs of a view's rows whose inputs a restore has lost. Any may hold what is purged."""
    own = stored(log, view.own) if Restore.read(log.db) else None
    return log.datasets.without_inputs(own.id) if own else []


def views_of_domain(log: Log, dataset: StoredDataset) -> list[ViewDefinition]:
    """The views of this dataset and of the others in its domain."""
    domain = dataset.source, dataset.domain
    return [v for v in ViewDefinitions(log.db).all() if (v.of.source, v.of.domain) == domain]


def taken_along(log: Log, dataset: StoredDataset) -> set[str]:
    """The untraceable rows that go with any purge of a record of this site's dataset."""
    return {cid for view in views_of_domain(log, dataset) for cid in untraceable_rows(log, view)}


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
        rows = (row for row in purged_alone(log, view.own) if _was_purged_in(log, row, restore))
        for first, cid in (origin for row in sorted(rows) for origin in origins(view, row)):
            if (header := log.header(cid)) and header.record and not log.is_purged(cid):
                record = RestoredRecord(str(first.of), first.of.source, cid, str(view.own))
                found.setdefault((first.of.iri, row_id(header)), record)
    return list(found.values())


def _was_purged_in(log: Log, cid: str, restore: Restore) -> bool:
    notices = log.notices(entry.assertion) if (entry := log.get(cid)) else []
    times = (notice.header.issued for notice in notices if annotations.says_purged(notice))
    return any(restore.taken < time <= restore.at for time in times)
