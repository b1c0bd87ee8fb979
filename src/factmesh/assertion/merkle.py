"""The Merkle tree hash of RFC 9162, section 2.1.1, with SHA-256."""

from collections.abc import Iterable
from hashlib import sha256


class MerkleTree:
    """A tree that grows leaf by leaf, and keeps only the roots of its complete subtrees.

    `size` and `peaks` are its whole state, so a tree can be stored and continued.
    """

    def __init__(self, size: int = 0, peaks: Iterable[bytes] = ()) -> None:
        self.size = size
        self.peaks = list(peaks)

    def extend(self, leaves: Iterable[bytes]) -> None:
        peaks = self.peaks
        for leaf in leaves:
            node, carry = leaf_hash(leaf), self.size
            while carry & 1:
                node = sha256(b"\1" + peaks.pop() + node).digest()
                carry >>= 1
            peaks.append(node)
            self.size += 1

    def root(self) -> bytes:
        node = self.peaks[-1] if self.peaks else sha256().digest()
        for peak in reversed(self.peaks[:-1]):
            node = parent(peak, node)
        return node


def merkle_root(leaves: Iterable[bytes]) -> bytes:
    """The root over `leaves`, in the order given."""
    tree = MerkleTree()
    tree.extend(leaves)
    return tree.root()


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\0" + leaf).digest()


def root_above(nodes: list[bytes]) -> bytes:
    """The root over all nodes of one level of a tree, such as the hashes of its leaves."""
    while len(nodes) > 1:
        nodes = [*map(parent, nodes[::2], nodes[1::2]), *nodes[len(nodes) & ~1 :]]
    return nodes[0] if nodes else sha256().digest()


def parent(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def left_size(size: int) -> int:
    """How many of a tree's two or more leaves are in its left subtree."""
    return 1 << (size - 1).bit_length() - 1


def path_spans(index: int, size: int) -> list[tuple[int, int]]:
    """The start and end of each subtree whose hash is in a leaf's inclusion proof, in its order."""
    spans, start, end = [], 0, size
    while end - start > 1:
        middle = start + left_size(end - start)
        spans.append((middle, end) if index < middle else (start, middle))
        start, end = (start, middle) if index < middle else (middle, end)
    return spans[::-1]


def root_by_path(leaf: bytes, index: int, size: int, path: list[bytes]) -> bytes | None:
    """The root that an inclusion proof leads to, or None if it does not fit the index and size."""
    spans, node = path_spans(index, size), merkle_root([leaf])
    if not 0 <= index < size or len(spans) != len(path):
        return None
    for (start, _), sibling in zip(spans, path, strict=True):
        node = parent(node, sibling) if index < start else parent(sibling, node)
    return node
