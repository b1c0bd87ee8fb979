"""The state of every indexed assertion, as arrays by position, and the masks made from it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import mmh3
import numpy as np
from numpy.typing import NDArray

from factmesh.formats import times
from factmesh.store.datasets import Datasets
from factmesh.store.index.dataset_states import DatasetStates
from factmesh.store.index.queries import Domains, covers
from factmesh.store.index.statements import Rows, Subjects

Array = NDArray[Any]
Columns = dict[str, Array]

# What a segment stores of each position. Domain 0 means that nothing is indexed there.
_STORED = {
    "domain": np.int32,
    "issued": np.int64,
    "valid_from": np.int64,
    "valid_until": np.int64,
    "is_notice": np.bool_,
    "secondary": np.bool_,
    "has_points": np.bool_,
    "is_copy": np.bool_,
    "has_graphs": np.bool_,  # It is last, as it comes with the subjects.
}
# What is worked out from the log at each start.
_DERIVED = {
    "withdrawn": np.bool_,
    "withdrawn_at": np.int64,
    "hidden": np.bool_,
    "shared": np.bool_,
    "dataset": np.int32,
    "removed": np.bool_,
}


class VisibleScope(NamedTuple):
    """What decides which assertions a query sees."""

    domains: Domains | None
    now: int
    as_of: int | None = None


def _hash(subject: str) -> int:
    """Hash a subject. A collision costs only time, as a lookup compares the text too."""
    return mmh3.hash64(subject)[0]


class Assertions:
    """A column for each property of the assertions, and a lookup of their subjects.

    An assertion is `shared` if another has one of its subjects, or if it has several graphs. Only
    the statements of those can repeat, so only they need a DISTINCT.

    What a sync of a dataset adds, and what it has `removed`, counts once its commit is here.
    """

    def __init__(self, domains: list[tuple[str, str]]) -> None:
        self.domains = {domain: number for number, domain in enumerate(domains, 1)}
        self.columns: Columns = {n: np.zeros(1, kind) for n, kind in (_STORED | _DERIVED).items()}
        self._hashes, self._holders = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._datasets: DatasetStates | None = None

    def reserve(self, position: int) -> None:
        if position >= (size := len(self.columns["domain"])):
            more = position + 1 - size + size // 8
            self.columns = {n: np.pad(column, (0, more)) for n, column in self.columns.items()}

    def add(self, batch: list[Rows]) -> None:
        positions = np.array([rows.position for rows in batch], np.int64)
        for name, values in zip(_STORED, zip(*map(self._stored, batch), strict=True), strict=False):
            self.columns[name][positions] = values

    def add_subjects(self, subjects: Subjects, after: int) -> None:
        """Take in the subjects and graphs of the added assertions that come after a position."""
        holders = np.array(subjects.positions, np.int64)
        hashes = np.fromiter(map(_hash, subjects.terms), np.int64, len(holders))
        if (new := holders > after).any():
            self._add_hashes(hashes[new], holders[new])
        for name in ("has_graphs", "shared"):
            self.columns[name][subjects.with_graphs] = True

    def _stored(self, rows: Rows) -> tuple[int, ...]:
        header = rows.header
        return (
            self.domains.setdefault((header.source, header.domain), len(self.domains) + 1),
            header.issued,
            -times.FOREVER if header.valid_from is None else header.valid_from,
            times.FOREVER if header.valid_until is None else header.valid_until,
            header.is_notice,
            header.kind == "secondary",
            bool(rows.points),
            rows.is_copy,
        )

    def _add_hashes(self, hashes: Array, holders: Array) -> None:
        order = np.argsort(hashes)
        places = np.searchsorted(self._hashes, hashes[order])
        self._hashes = np.insert(self._hashes, places, hashes[order])
        self._holders = np.insert(self._holders, places, holders[order])
        places += np.arange(len(places))
        places = places[places < len(self._hashes) - 1]
        repeats = places[self._hashes[places] == self._hashes[places + 1]]
        self.columns["shared"][self._holders[np.concatenate([repeats, repeats + 1])]] = True

    def withdraw(self, position: int, issued: int) -> None:
        withdrawn, since = self.columns["withdrawn"], self.columns["withdrawn_at"]
        since[position] = min(issued, since[position]) if withdrawn[position] else issued
        withdrawn[position] = True

    def follow_datasets(self, datasets: Datasets, after: int, until: int) -> None:
        """Take in what the log's positions in (`after`, `until`] do to datasets."""
        entries = np.fromiter(datasets.entries(after, until), np.dtype((np.int64, 3)))
        if not len(entries):
            return
        positions, numbers, removed = entries.T
        self.columns["dataset"][positions] = numbers
        self.columns["removed"][positions] = removed
        self.columns["removed"][datasets.removed_by(after, until)] = True
        self._datasets = self._datasets or DatasetStates(datasets)
        self._datasets.follow(np.unique(numbers).tolist(), datasets.commits(after, until))

    def holders(self, subject: str) -> Array:
        """The positions of the assertions that may have this subject."""
        wanted = _hash(subject)
        start, end = (self._hashes.searchsorted(wanted, side) for side in ("left", "right"))
        return np.unique(self._holders[start:end])

    def remove(self, positions: Array) -> None:
        for name in _STORED:
            self.columns[name][positions] = 0
        kept = self.columns["domain"][self._holders] != 0
        self._hashes, self._holders = self._hashes[kept], self._holders[kept]

    def stored(self, first: int, last: int) -> Columns:
        """The columns to save in the segment of the positions from `first` to `last`."""
        inside = np.flatnonzero((first <= self._holders) & (self._holders <= last))
        inside = inside[np.argsort(self._holders[inside])]  # In that order they compress best.
        columns = {name: self.columns[name][first : last + 1].copy() for name in _STORED}
        return columns | {"hashes": self._hashes[inside], "holders": self._holders[inside]}

    def load(self, segments: Iterable[tuple[int, Columns]]) -> None:
        """Take back what `stored` gave, with the first position of each segment."""
        hashes, holders = [self._hashes], [self._holders]
        for first, stored in segments:
            for name in _STORED:
                self.columns[name][first : first + len(stored[name])] = stored[name]
            hashes.append(stored["hashes"])
            holders.append(stored["holders"])
        self._add_hashes(np.concatenate(hashes), np.concatenate(holders))
        self.columns["shared"] |= self.columns["has_graphs"]

    def visible(self, scope: VisibleScope, positions: Array | slice) -> tuple[Array, Array]:
        """Of which assertions a query sees the header, and of which the content too."""
        column = {name: values[positions] for name, values in self.columns.items()}
        allowed = np.array([False, *(covers(scope.domains, *domain) for domain in self.domains)])
        header = allowed[column["domain"]] & ~column["hidden"]
        instant, withdrawn = scope.now, column["withdrawn"]
        if self._datasets:
            committed = self._datasets.committed[column["dataset"]]
            header &= column["issued"] <= committed
            withdrawn = withdrawn & ~(column["removed"] & (committed < column["withdrawn_at"]))
        if scope.as_of is not None:
            instant = scope.as_of
            header &= column["issued"] <= instant
            withdrawn = withdrawn & (column["withdrawn_at"] <= instant)
        if self._datasets:
            withdrawn = self._datasets.on_branch(withdrawn, column, positions, scope.as_of)
        valid = (column["valid_from"] <= instant) & (instant < column["valid_until"])
        return header, header & valid & ~withdrawn
