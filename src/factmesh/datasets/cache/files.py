"""The cache's files. Each names the entries of the log that it was made from.

A file that is missing or damaged is made again, and one that cannot be written is done without.
"""

import fcntl
import os
import shutil
import zlib
from collections.abc import Container, Iterator
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import trio
from numpy.typing import NDArray

from factmesh.config.home import Home
from factmesh.store import Cursor, Database, Log, connect, own_tables
from factmesh.store.sqlite.database import disk_is_low

Positions = NDArray[np.int64]

_CHECKSUM_BYTES = 4
_decode = msgspec.msgpack.Decoder(tuple[Cursor, bytes, list[bytes]]).decode


class CacheFile(NamedTuple):
    """Some parts of any content, which follow from the entries at `positions`."""

    positions: Positions
    parts: list[bytes]


EMPTY = CacheFile(np.empty(0, np.int64), [])


def name_for(value: object) -> str:
    """A part of a file's name that stands for a value."""
    return sha256(msgspec.json.encode(value)).hexdigest()[:32]


class CacheFiles:
    """The files of one dataset."""

    def __init__(self, home: Home, log: Log, dataset: int) -> None:
        self.log, self._folder = log, home.tables / str(dataset)

    def read(self, name: str) -> CacheFile:
        return _read(self.log, self._folder / name)

    def write(self, name: str, file: CacheFile) -> None:
        """Replace a file, unless one of its entries has been purged since it was read."""
        data = msgspec.msgpack.encode((self.log.head(), file.positions.tobytes(), file.parts))
        with suppress(OSError), _locked(self._folder.parent):
            if _has_purged(self.log, file) or disk_is_low(self._folder.parent):
                return
            self._folder.mkdir(0o700, exist_ok=True)
            draft = self._folder / "draft"
            try:
                draft.touch(0o600)
                with draft.open("wb") as output:
                    output.writelines([zlib.crc32(data).to_bytes(_CHECKSUM_BYTES), data])
                draft.replace(self._folder / name)
            finally:
                draft.unlink(missing_ok=True)

    def keep_only(self, names: Container[str]) -> None:
        with suppress(OSError), _locked(self._folder.parent):
            for path in self._folder.iterdir():
                if path.name not in names:
                    path.unlink()

    def remove(self) -> None:
        if self._folder.exists():
            with _locked(self._folder.parent):
                shutil.rmtree(self._folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Exclude other writers. So a file is either written before a purge looks, or not at all."""
    folder.mkdir(0o700, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _read(log: Log, path: Path) -> CacheFile:
    with suppress(OSError, msgspec.DecodeError):
        data = memoryview(path.read_bytes())
        if zlib.crc32(body := data[_CHECKSUM_BYTES:]) == int.from_bytes(data[:_CHECKSUM_BYTES]):
            head, positions, parts = _decode(body)
            if log.has(head):
                return CacheFile(np.frombuffer(positions, np.int64), parts)
    return EMPTY


def _has_purged(log: Log, file: CacheFile) -> bool:
    if not (positions := file.positions).size:
        return False
    purged = log.positions(after=int(positions.min()) - 1, until=int(positions.max()), purged=True)
    return bool(purged and np.isin(positions, purged).any())


async def remove_purged(database: Database) -> None:
    """Remove each file that was made from a purged entry, or that cannot be read."""

    def remove() -> None:
        with _locked(folder), closing(connect(database.path)) as db:
            log = Log(db)
            for path in folder.glob("*/*"):
                if (file := _read(log, path)) is EMPTY or _has_purged(log, file):
                    path.unlink()

    if (folder := Home(database.path.parent.parent).tables).exists():
        await trio.to_thread.run_sync(remove)


own_tables(__name__, on_purge=None, after_purge=remove_purged)
