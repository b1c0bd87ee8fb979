"""Joining the blocks of a file."""

from collections.abc import Callable, Iterator

from factmesh.errors import Refused
from factmesh.ipfs.cid import Cid
from factmesh.ipfs.nodes import File, decode

# A few small blocks that name each other over and over can stand for endless work.
_FREE_VISITS = 20_000
_BYTES_A_VISIT = 64
_OVERHEAD_A_VISIT = 256
"""So many bytes of a block that are not content count as one more visit."""


def file_parts(
    cid: Cid, get: Callable[[Cid], bytes], wanted: range | None = None
) -> Iterator[tuple[Cid, bytes, bytes]]:
    """Each block of a file, or of the `wanted` bytes of it, and what it adds to the content."""
    waiting: list[tuple[Cid, int, int | None]] = [(cid, 0, None)]
    visits = given = 0
    while waiting:
        part, start, size = waiting.pop()
        node = decode(part, block := get(part))
        if not isinstance(node, File) or size not in (None, node.size):
            raise Refused(f"{part} is not the part of a file that {cid} says it is.")
        visits += 1 + (len(block) - len(node.data)) // _OVERHEAD_A_VISIT
        given += len(node.data)
        if visits > _FREE_VISITS + given // _BYTES_A_VISIT:
            raise Refused(f"The file {cid} is cut into too many tiny blocks.")
        yield part, block, node.data
        end = start + node.size
        for link, length in zip(reversed(node.links), reversed(node.sizes), strict=True):
            end -= length
            if wanted is None or (end < wanted.stop and wanted.start < end + length):
                waiting.append((link, end, length))
