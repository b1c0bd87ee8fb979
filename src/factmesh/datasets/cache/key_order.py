"""A version's visible rows in the order of their key, and whether they are all of its rows."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache

import msgspec
import numpy as np

from factmesh.api.datasets import DatasetCopy
from factmesh.datasets import versions
from factmesh.datasets.cache.cells import Cells
from factmesh.datasets.cache.files import CacheFile, CacheFiles, Positions, name_for
from factmesh.datasets.cache.record_tree import RecordTree
from factmesh.datasets.conditions import key_indexes, sort_key
from factmesh.datasets.versions import HeldVersion
from factmesh.exchange.workers.process import Worker
from factmesh.store import Log

_FEW = 100
"""If over one in so many rows is new, sorting them all costs less than finding each's place."""
_AT_ONCE = 100_000


def members_of(log: Log, held: HeldVersion) -> Positions:
    """The ascending positions of a version's records, hidden and purged ones included."""
    listed = log.datasets.member_positions(held.dataset.id, held.at)
    return np.sort(np.fromstring(listed, np.int64, sep=","))


def tree_of(worker: Worker, held: HeldVersion) -> RecordTree:
    """The Merkle tree of a current version that is whole here."""
    tree = RecordTree(CacheFiles(worker.home, log := Log(worker.db), held.dataset.id))
    if tree.root != held.version.root:
        tree.follow(members_of(log, held))
    return tree


class CachedTable:
    """A version that is a table. `positions` has its visible rows, in the order of their key.

    With `recheck`, every row is asked whether it is hidden, and not only those that may be.
    """

    def __init__(self, worker: Worker, held: HeldVersion, *, recheck: bool = False) -> None:
        self._log, self._held, self._schema = Log(worker.db), held, held.version.schema or {}
        self._files = CacheFiles(worker.home, self._log, held.dataset.id)
        self.cells = Cells(self._files, held.dataset.domain, self._schema)
        types = [field.get("type") for field in self._schema["fields"]]
        suffix = "" if held.at == held.dataset.committed else "-earlier"
        order = name_for([self.cells.name, types, key_indexes(self._schema)])
        self._order_name, self._tree_name = f"order-{order}{suffix}", f"tree{suffix}"
        self.positions, is_whole = self._load(recheck=recheck)
        self.copy = DatasetCopy(held.cid, held.version.records, len(self.positions), not is_whole)

    def _load(self, *, recheck: bool) -> tuple[Positions, bool]:
        held, (old, parts) = self._held, self._files.read(self._order_name)
        state = msgspec.msgpack.encode([held.dataset, held.cid, held.at, held.is_outdated])
        old_state, stored, was_whole = parts or (b"", b"", b"")
        was_hidden = np.frombuffer(stored, np.int64)
        if is_same := state == old_state:
            members, unseen = np.concatenate([old, was_hidden]), was_hidden
        else:
            members = members_of(self._log, held)
            unseen = members[~np.isin(members, old)]
        hidden = self._hidden(members, members if recheck else unseen)
        if is_same and np.array_equal(hidden, was_hidden):
            return old, bool(was_whole)
        visible = np.sort(members[~np.isin(members, hidden)])
        positions = self._sorted(visible, old[np.isin(old, visible)])
        is_whole = not (hidden.size or held.is_outdated) and self._has_root(visible)
        parts = [state, hidden.tobytes(), bytes(is_whole)]
        self._files.write(self._order_name, CacheFile(positions, parts))
        return positions, is_whole

    def _hidden(self, members: Positions, doubtful: Positions) -> Positions:
        """The hidden ones among the `doubtful` members, and those that are purged or restricted."""
        log = self._log
        purged = log.positions(after=self._held.dataset.first - 1, purged=True)
        if suspects := [*versions.restricted(log), *purged]:
            doubtful = np.concatenate([doubtful, members[np.isin(members, suspects)]])
        batches = np.array_split(doubtful, len(doubtful) // _AT_ONCE + 1)
        found = {position for batch in batches for position in log.hidden_among(batch.tolist())}
        return np.array(sorted(found), np.int64)

    def _sorted(self, visible: Positions, kept: Positions) -> Positions:
        """The visible rows in order, given some that are in order already."""
        if (len(visible) - len(kept)) * _FEW > len(visible):
            return self.cells.in_order(visible, key_indexes(self._schema))
        by_cells = sort_key(self._schema)
        key = cache(lambda position: (*by_cells(self.cells.row(int(position))), position))
        added = sorted(visible[~np.isin(visible, kept)], key=key)
        return np.insert(kept, [bisect_left(kept, key(one), key=key) for one in added], added)

    def _has_root(self, members: Positions) -> bool:
        if len(members) != self._held.version.records:
            return False
        (tree := RecordTree(self._files, self._tree_name)).follow(members)
        return tree.root == self._held.version.root

    def columns(self, indexes: Sequence[int], but: int = 0) -> Iterator[list[list[str | None]]]:
        """Some columns of all rows but the one at a position, in blocks of rows."""
        for block in self.cells.blocks(np.sort(self.positions[self.positions != but])):
            yield [*map(block.column, indexes)]

    def complete(self) -> None:
        """Store the cells of all rows, and remove the files that this version does not need."""
        positions = np.sort(self.positions)
        for _ in self.cells.blocks(positions):
            pass
        names = (name for name, _ in self.cells.ranges(positions))
        self._files.keep_only({self._order_name, self._tree_name, *names})
