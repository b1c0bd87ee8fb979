"""Settling a dataset's fork: a restored site has synced it, and then got its lost syncs back.

The latest sync wins, and every reader shows its branch alone. But the log's notices have withdrawn
some of its records, and left others of the lost branch current. So a new version has exactly the
winner's records, as its Merkle root proves, and removes all others.
"""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from factmesh.assertion.dataset import Version, root_of
from factmesh.datasets import versions
from factmesh.datasets.records import Contents, Sync
from factmesh.datasets.service import DatasetService, Write
from factmesh.datasets.view_definitions import ViewDefinitions
from factmesh.errors import Refused
from factmesh.exchange.workers.process import Worker
from factmesh.federation.sync.recovery import RecoveryState
from factmesh.runtime.tasks import Signal
from factmesh.store import Database, Log
from factmesh.store.datasets import Role, StoredDataset
from factmesh.store.recovery.forks import Forks

_logger = logging.getLogger(__name__)


class _NothingToSettle(Refused):
    """The dataset has no fork, or the log cannot show what the latest version held."""


def rivals(log: Log, dataset: StoredDataset) -> list[str]:
    """The versions beside the latest that no sync has replaced. There are none but in a fork."""
    if dataset.latest != dataset.committed:
        return []
    latest = versions.latest_cid(log, dataset)
    members = log.datasets.unremoved(dataset.id, Role.VERSION)
    return sorted(member.cid for member in members if member.cid != latest)


def name_of(log: Log, dataset: StoredDataset) -> str | None:
    held = next(versions.history(log, dataset), None)
    return held and held.version.name


def unsettled(log: Log, site: str) -> Iterator[str]:
    """The DOMAIN/NAME of each of a site's datasets that still has a fork."""
    for dataset in log.datasets.all():
        if dataset.source == site and rivals(log, dataset) and (name := name_of(log, dataset)):
            yield f"{dataset.domain}/{name}"


class _LatestBranch(NamedTuple):
    """The source that has what the latest sync left, if the dataset is still in this state."""

    dataset: StoredDataset

    def read(self, worker: Worker, sync: Sync, previous: Version | None) -> Contents | None:
        log, dataset = Log(worker.db), self.dataset
        if log.datasets.find(sync.source, sync.domain, sync.iri) != dataset:
            raise _NothingToSettle
        mixed = {member.cid for member in log.datasets.unremoved(dataset.id)}
        if versions.latest_cid(log, dataset) is None:
            if mixed or rivals(log, dataset):
                return None
        elif (held := versions.current(log, dataset)) and not held.is_outdated:
            records = [*held.members(log)]
            cids = {record.cid for record in records}
            if root_of(cids) == held.version.root and (cids != mixed or rivals(log, dataset)):
                return Contents(held.version, records)
        raise _NothingToSettle


class ForkKeeper:
    """Settles the forks of this site's datasets. A view's next sync settles its own."""

    def __init__(self, database: Database, datasets: DatasetService, site: str) -> None:
        self._database, self._datasets, self._site = database, datasets, site
        self._changed = Signal()
        database.on_change({"datasets", "heard", "restored"}, self._changed.notify)

    async def run(self) -> None:
        seen = dict[int, tuple[StoredDataset, bool]]()
        while True:
            changed = self._changed.next_event
            await _settle_all(self._database, self._datasets, self._site, seen)
            await changed.wait()


async def settle_merged(
    database: Database, datasets: DatasetService, site: str, write: Write
) -> None:
    """Settle the forks of a merged log, which takes no writes yet but through `write`."""
    await _settle_all(database, datasets, site, {}, write)


async def _settle_all(
    database: Database,
    datasets: DatasetService,
    site: str,
    seen: dict[int, tuple[StoredDataset, bool]],
    write: Write | None = None,
) -> None:
    """Settle each fork, unless `seen` shows that nothing has changed since the last try."""
    log = Log(database.reader)
    waits = bool(RecoveryState(log.db).awaited())
    for dataset in log.datasets.all():
        if dataset.source != site or seen.get(dataset.id) == (dataset, waits):
            continue
        # While partners return versions, a branch that is half here only looks like a fork.
        is_due = not waits or write is not None or _has_two_branches(log, dataset)
        if is_due and _may_be_forked(log, dataset) and (name := name_of(log, dataset)):
            sync = Sync(
                site, dataset.domain, name, force=True, backdated=dataset.latest if waits else None
            )
            await _settle(log, datasets, dataset, sync, write)
        seen[dataset.id] = dataset, waits


async def _settle(
    log: Log, datasets: DatasetService, dataset: StoredDataset, sync: Sync, write: Write | None
) -> None:
    shown = f"{dataset.domain}/{sync.name}"
    kept, lost = versions.latest_cid(log, dataset), rivals(log, dataset)

    def note(db: sqlite3.Connection) -> None:
        Forks(db).note_settled(shown, kept, lost)

    try:
        with suppress(_NothingToSettle):
            await datasets.sync(sync, _LatestBranch(dataset), note, write)
    except Refused as error:  # Its later lines may quote cells.
        _logger.warning("The fork of %s stays. %s", shown, str(error).partition("\n")[0])


def _has_two_branches(log: Log, dataset: StoredDataset) -> bool:
    return bool(rivals(log, dataset)) and any(one.lost for one in versions.listed(log, dataset))


def _may_be_forked(log: Log, dataset: StoredDataset) -> bool:
    if dataset.latest != dataset.committed or ViewDefinitions(log.db).get(dataset.iri):
        return False
    if rivals(log, dataset) or log.datasets.has_reinstated(dataset):
        return True
    # A lost drop leaves no rival, and neither does a version that no partner was sent.
    commit = log.datasets.history(dataset, Role.COMMIT)[0]
    is_restored = RecoveryState(log.db).restore() is not None
    return is_restored and Forks(log.db).has_entries_after(dataset.id, commit)
