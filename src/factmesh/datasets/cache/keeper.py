"""Filling the cache for each new version of a long table, so that its first reader need not."""

import logging

import trio

from factmesh.config.home import Home
from factmesh.datasets import versions
from factmesh.datasets.cache.folder import remove_dataset, remove_purged
from factmesh.datasets.service import DatasetService
from factmesh.datasets.versions import HeldVersion
from factmesh.errors import FactmeshError
from factmesh.exchange.workers.process import Worker
from factmesh.runtime.tasks import Signal
from factmesh.store import Database, Log
from factmesh.store.datasets import StoredDataset
from factmesh.store.purges import purge_counts

_logger = logging.getLogger(__name__)

_LONG_ROWS = 20_000


def _fill(worker: Worker, held: HeldVersion) -> None:
    from factmesh.datasets.cache.key_order import CachedTable  # noqa: PLC0415 (It loads NumPy.)

    CachedTable(worker, held).complete()


class CacheKeeper:
    """Keeps this daemon's cache in step with the log. Each member of a cluster has its own."""

    def __init__(self, home: Home, database: Database, datasets: DatasetService) -> None:
        self._home, self._database, self._datasets = home, database, datasets
        self._changed = Signal()
        database.on_change({"datasets"}, self._changed.notify)

    async def follow_purges(self) -> None:
        """Remove what is purged, also when another member removes the purge's other traces."""
        seen = None
        while True:
            changed = self._changed.next_event
            if seen != (seen := purge_counts(self._database.reader).purges):
                await remove_purged(self._database)
            await changed.wait()

    async def follow_versions(self) -> None:
        seen = dict[int, StoredDataset]()
        while True:
            changed, log = self._changed.next_event, Log(self._database.reader)
            for dataset in log.datasets.all():
                if dataset.latest == dataset.committed and seen.get(dataset.id) != dataset:
                    await self._follow(log, dataset)
                    seen[dataset.id] = dataset
            await changed.wait()

    async def _follow(self, log: Log, dataset: StoredDataset) -> None:
        held = versions.current(log, dataset)
        if held is None or held.version.schema is None:
            await trio.to_thread.run_sync(remove_dataset, self._home, dataset.id)
        elif held.version.records >= _LONG_ROWS:
            try:
                await self._datasets.in_worker(_fill, held)
            except FactmeshError as error:  # Whoever opens the table is told why.
                _logger.debug("%s is not cached: %s", held.version.name, type(error).__name__)
