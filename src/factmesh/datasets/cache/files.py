"""The cache's files. Each names the entries of the log that it was made from.

A file that is missing or damaged is made again, and one that cannot be written is done without.
"""

from collections.abc import Container
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from factmesh.config.home import Home
from factmesh.datasets.cache.folder import encoded, folder_of, has_purged, locked, read_file
from factmesh.store import Log
from factmesh.store.sqlite.database import disk_is_low

Positions = NDArray[np.int64]


class CacheFile(NamedTuple):
    """Some parts of any content, which follow from the entries at `positions`."""

    positions: Positions
    parts: list[bytes]


def name_for(value: object) -> str:
    """A part of a file's name that stands for a value."""
    return sha256(msgspec.json.encode(value)).hexdigest()[:32]


class CacheFiles:
    """The files of one dataset."""

    def __init__(self, home: Home, log: Log, dataset: int) -> None:
        self.log, self._folder = log, folder_of(home, dataset)

    def read(self, name: str) -> CacheFile:
        positions, parts = read_file(self.log, self._folder / name) or (b"", [])
        return CacheFile(np.frombuffer(positions, np.int64), parts)

    def write(self, name: str, file: CacheFile) -> None:
        """Replace a file, unless one of its entries has been purged since it was read."""
        pieces = encoded(self.log, positions := file.positions.tobytes(), file.parts)
        with suppress(OSError), locked(self._folder.parent):
            if has_purged(self.log, positions) or disk_is_low(self._folder.parent):
                return
            self._folder.mkdir(0o700, exist_ok=True)
            draft = self._folder / "draft"
            try:
                draft.touch(0o600)
                with draft.open("wb") as output:
                    output.writelines(pieces)
                draft.replace(self._folder / name)
            finally:
                draft.unlink(missing_ok=True)

    def keep_only(self, names: Container[str]) -> None:
        with suppress(OSError), locked(self._folder.parent):
            for path in self._folder.iterdir():
                if path.name not in names:
                    path.unlink()
