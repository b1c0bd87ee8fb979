"""Pages of a table that is searched, filtered and sorted.

A worker gives the log positions of each `selection`'s rows, in order. The daemon keeps the latest
of these lists, so a further page costs only its own rows. The lists hold no cell, and each row
passes the visibility check when its page is read.
"""

from collections.abc import Hashable
from contextlib import closing
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from factmesh.api import datasets as api
from factmesh.assertion.dataset import row_id
from factmesh.config.limits import Limits
from factmesh.datasets import reading
from factmesh.datasets.selection import Selected, Selection, shown_columns
from factmesh.datasets.service import DatasetService
from factmesh.datasets.versions import HeldVersion
from factmesh.errors import Conflict
from factmesh.exchange.workers.process import Worker
from factmesh.formats import times
from factmesh.store import Database, Log, connect

_KEPT_LISTS = 32
_KEPT_POSITIONS = 8_000_000
_ATTEMPTS = 3


def _select(worker: Worker, held: HeldVersion, wanted: Selection, recheck: bool) -> Selected:
    from factmesh.datasets.cache.select_rows import select  # noqa: PLC0415 (It loads NumPy.)

    return select(worker, held, wanted, recheck)


class RowPages:
    """Answers requests for pages."""

    def __init__(self, database: Database, datasets: DatasetService, limits: Limits) -> None:
        self._database, self._datasets, self._limits = database, datasets, limits
        self._orders: dict[Hashable, Selected] = {}
        """The last to be used comes last."""
        self._locks: WeakValueDictionary[Hashable, trio.Lock] = WeakValueDictionary()

    async def read(
        self, held: HeldVersion, wanted: Selection, offset: int, limit: int
    ) -> api.RowPage:
        schema, indexes = shown_columns(held, wanted)
        for attempt in range(_ATTEMPTS):
            name = self._state(held), wanted
            order = await self._order(name, held, wanted, recheck=attempt > 0)
            positions = order.positions[offset : offset + limit].tolist()
            rows = await trio.to_thread.run_sync(
                _rows_at, self._database.path, held, positions, indexes, self._limits
            )
            if len(rows) == len(positions):
                return api.RowPage(
                    held.info(),
                    held.dataset.source,
                    order.copy,
                    [(field["name"], field.get("type", "string")) for field in schema["fields"]],
                    schema["primaryKey"],
                    len(order.positions),
                    rows,
                )
            self._orders.pop(name, None)  # A row has been hidden since, as by an age limit.
        raise Conflict("Rows kept being removed while the table was read. Try again.")

    def _state(self, held: HeldVersion) -> Hashable:
        """What decides the rows that a version shows, apart from the time."""
        log, dataset = Log(self._database.reader), held.dataset
        hidden = log.visibility.restrictions(0)
        purged = log.datasets.last_purge(dataset.source, dataset.domain)
        return dataset, held.cid, held.at, held.is_outdated, hidden, purged

    async def _order(
        self, name: Hashable, held: HeldVersion, wanted: Selection, *, recheck: bool
    ) -> Selected:
        orders = self._orders
        async with self._locks.setdefault(name, trio.Lock()):
            order = orders.pop(name, None)
            if order is None or order.until < times.now():
                order = await self._datasets.in_worker(_select, held, wanted, recheck)
            while orders and (
                len(orders) >= _KEPT_LISTS
                or sum(len(one.positions) for one in orders.values()) > _KEPT_POSITIONS
            ):
                del orders[next(iter(orders))]
            orders[name] = order
            return order


def _rows_at(
    path: Path, held: HeldVersion, positions: list[int], indexes: list[int], limits: Limits
) -> list[api.TableRow]:
    """The rows at these positions, in this order, except those that are hidden."""
    read = reading.row_reader(held.dataset.domain, held.version.schema or {})
    rows, size = {}, 0
    with closing(connect(path)) as db:
        log = Log(db)
        for record in reading.visible(log, positions):
            if (size := size + len(record.data)) > limits.query_result_bytes:
                raise limits.exceeded("query_result_bytes", "The page")
            row = read(record)
            cells = [row[index] for index in indexes]
            rows[log.position_of(record.cid)] = api.TableRow(
                row_id(record.header), record.cid, cells
            )
    return [rows[position] for position in positions if position in rows]
