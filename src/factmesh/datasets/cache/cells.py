"""A table's cells by column, in a file for each range of the log's positions.

A record never changes, so a file serves every version that has the same columns.
"""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from factmesh.assertion import FM
from factmesh.datasets import reading
from factmesh.datasets.cache.files import CacheFile, CacheFiles, Positions, name_for
from factmesh.datasets.conditions import Row, ranks

_RANGE = 4096
_LONGEST_FILE = 128 << 10
"""A longer record is read from the log each time, so that a whole range fits in memory."""
_TRANSIENT = f"> <{FM}transient> ".encode()
"""Such a record is discarded without a purge, so it must leave no copy."""


class Block(NamedTuple):
    """The `wanted` rows of a file."""

    file: CacheFile
    wanted: NDArray[np.bool_] | None = None

    @property
    def positions(self) -> Positions:
        return self.file.positions if self.wanted is None else self.file.positions[self.wanted]

    def column(self, index: int) -> list[str | None]:
        cells: list[str | None] = msgspec.msgpack.decode(
            zstandard.decompress(self.file.parts[index])
        )
        return cells if self.wanted is None else [*compress(cells, self.wanted.tolist())]


def _extended(old: CacheFile | None, rows: dict[int, Row]) -> CacheFile:
    positions, columns = [*rows], [*zip(*rows.values(), strict=True)]
    if old and old.parts:
        positions = old.positions.tolist() + positions
        columns = [(*Block(old).column(index), *cells) for index, cells in enumerate(columns)]
    pack = zstandard.ZstdCompressor(1).compress
    parts = [pack(msgspec.msgpack.encode(cells)) for cells in columns]
    return CacheFile(np.array(positions, np.int64), parts)


class Cells:
    """Reads the records at ascending positions as rows of a table with this schema."""

    def __init__(self, files: CacheFiles, domain: str, schema: dict[str, Any]) -> None:
        self._read = reading.file_reader(domain, schema)  # It checks the schema.
        self._files, self._fields = files, schema["fields"]
        self.name = name_for([*reading.properties_of(domain, schema).values()])

    def ranges(self, positions: Positions) -> Iterator[tuple[str, Positions]]:
        """The name of each file, with its share of the positions."""
        starts = np.flatnonzero(np.diff(positions // _RANGE)) + 1
        for share in np.split(positions, starts) if positions.size else ():
            yield f"cells-{self.name}-{share[0] // _RANGE}", share

    def blocks(self, positions: Positions) -> Iterator[Block]:
        """All of the rows, in no particular order. Hidden ones may or may not be left out."""
        for name, share in self.ranges(positions):
            file, rows = self._files.read(name), {}
            missing = share[~np.isin(share, file.positions)].tolist()
            for position, data in reading.visible_files(self._files.log, missing):
                if len(data) > _LONGEST_FILE or _TRANSIENT in data:
                    yield Block(_extended(None, {position: self._read(data)}))
                else:
                    rows[position] = self._read(data)
            if rows:
                self._files.write(name, file := _extended(file, rows))
            if (wanted := np.isin(file.positions, share)).any():
                yield Block(file, None if wanted.all() else wanted)

    def row(self, position: int) -> Row:
        """One row, from the log. If it is hidden, its cells are empty."""
        found = dict(reading.visible_files(self._files.log, [position]))
        return self._read(found.get(position, b""))

    def ranks(self, positions: Positions, index: int) -> Positions:
        """For each row, a number that sorts as its cell in a column does."""
        found, cells, result = [], [], np.zeros(len(positions), np.int64)
        for block in self.blocks(positions):
            found.append(block.positions)
            cells += block.column(index)
        if found:
            places = np.searchsorted(positions, np.concatenate(found))
            rank = ranks(self._fields[index], cells).__getitem__
            result[places] = np.fromiter(map(rank, cells), np.int64, len(cells))
        return result

    def in_order(self, positions: Positions, indexes: Sequence[int]) -> Positions:
        """The positions, sorted by the cells of some columns and then by themselves."""
        groups, tied = np.zeros(len(positions), np.int64), np.arange(len(positions))
        for index in indexes:
            if not tied.size:
                break
            groups *= len(positions) + 2
            groups[tied] += self.ranks(positions[tied], index)
            _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
            tied = np.flatnonzero(sizes[groups] > 1)
        return positions[np.argsort(groups, kind="stable")]
