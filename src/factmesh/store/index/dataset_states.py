"""The version of each dataset that queries see: its latest commit, and that commit's branch."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from factmesh.formats import times
from factmesh.store.dataset_branches import Branch
from factmesh.store.datasets import NEVER, Datasets, Role

Array = NDArray[Any]


class _Shown(NamedTuple):
    branch: Branch
    reinstated: list[int]
    """The positions of the branch's entries that only other branches have removed."""


class DatasetStates:
    """Follows the commits that the index has taken in, and asks the log for their branches."""

    def __init__(self, datasets: Datasets) -> None:
        self._datasets = datasets
        self.committed = np.array([times.FOREVER], np.int64)
        """The time of each dataset's latest commit. Dataset 0 stands for no dataset."""
        self._shown: dict[int, _Shown] = {}

    def follow(self, changed: list[int], commits: list[tuple[int, int]]) -> None:
        unknown = max(0, max(changed) + 1 - len(self.committed))
        self.committed = np.pad(self.committed, (0, unknown), constant_values=NEVER)
        for number, issued in commits:
            self.committed[number] = max(self.committed[number], issued)
        for number in changed:
            self._shown.pop(number, None)

    def on_branch(
        self,
        withdrawn: Array,
        column: dict[str, Array],
        positions: Array | slice,
        as_of: int | None,
    ) -> Array:
        """Correct a mask of withdrawn assertions, to undo the syncs of other branches."""
        numbers, issued = column["dataset"], column["issued"]
        is_range = isinstance(positions, slice)
        for number in range(1, len(self.committed)) if is_range else {*numbers.tolist()} - {0}:
            branch, reinstated = self._shown_of(number, as_of)
            if branch.foreign or branch.follows_another:
                foreign = np.isin(issued, branch.foreign) | (issued < (branch.start or NEVER))
                withdrawn = withdrawn | ((numbers == number) & foreign & ~column["is_notice"])
            if reinstated:
                withdrawn = withdrawn & ~np.isin(np.r_[positions], reinstated)
        return withdrawn

    def _shown_of(self, number: int, as_of: int | None) -> _Shown:
        committed = int(self.committed[number])
        instant = committed if as_of is None else min(as_of, committed)
        if (shown := self._shown.get(number)) is None or shown.branch.at != instant:
            branch = self._datasets.syncs.as_of(number, committed, instant)
            reinstated = [
                member.position
                for role in (Role.RECORD, Role.VERSION)
                for member in self._datasets.reinstated(number, branch, role)
            ]
            self._shown[number] = shown = _Shown(branch, reinstated)
        return shown
