"""The Merkle tree of a version's records, from which a version that differs a little is hashed.

The leaves are sorted by CID, so a changed record moves all leaves between its old and its new
place. Only the subtrees over those are hashed again.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from factmesh.assertion.merkle import leaf_hash, root_above
from factmesh.datasets.cache.files import CacheFile, CacheFiles, Positions

_HASH = 32
_SUBTREE = 256 * _HASH
_FEW = 25
"""If over one in so many records is new, sorting them all costs less than finding each's place."""


def _hashes(data: bytes) -> list[bytes]:
    return [data[start : start + _HASH] for start in range(0, len(data), _HASH)]


def _leaves(cids: Iterable[str]) -> bytes:
    return b"".join(map(leaf_hash, map(str.encode, cids)))


class RecordTree:
    """The tree that was last stored under a name: its records, leaves and subtrees' roots."""

    def __init__(self, files: CacheFiles, name: str = "tree") -> None:
        self._files, self._name = files, name
        self._positions, parts = files.read(name)
        self._leaves, self._subtrees = parts or (b"", b"")

    @property
    def root(self) -> str:
        """What `root_of` gives for the records."""
        return root_above(_hashes(self._subtrees)).hex()

    def follow(self, members: Positions) -> None:
        """Become the tree of the records at these ascending positions, and store it."""
        added = members[~np.isin(members, self._positions)]
        stays = np.isin(self._positions, members)
        if not added.size and stays.all():
            return
        if len(added) * _FEW > len(members):
            added, stays = members, np.zeros_like(stays)
        self._change(stays, self._files.log.cids_at(added.tolist()), added)
        parts = [self._leaves, self._subtrees]
        self._files.write(self._name, CacheFile(self._positions, parts))

    def root_with(self, cids: Sequence[str], without: Sequence[int]) -> str:
        """The root if records that need not be in the log replace those at some positions."""
        self._change(~np.isin(self._positions, without), cids, np.zeros(len(cids), np.int64))
        return self.root

    def _change(self, stays: np.ndarray, cids: Sequence[str], positions: Positions) -> None:
        order = sorted(range(len(cids)), key=cids.__getitem__)
        kept, cids = self._positions[stays], [cids[index] for index in order]
        cid_at = cache(lambda position: self._files.log.cids_at([int(position)])[0])
        places = [bisect_left(kept, cid, key=cid_at) for cid in cids] if kept.size else 0
        old, new = (np.frombuffer(data, f"V{_HASH}") for data in (self._leaves, _leaves(cids)))
        leaves = np.insert(old[stays], places, new).tobytes()
        self._subtrees = b"".join(
            self._subtrees[number * _HASH : (number + 1) * _HASH]
            if (below := leaves[start : start + _SUBTREE]) == self._leaves[start : start + _SUBTREE]
            else root_above(_hashes(below))
            for number, start in enumerate(range(0, len(leaves), _SUBTREE))
        )
        self._positions, self._leaves = np.insert(kept, places, positions[order]), leaves
