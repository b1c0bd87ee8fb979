"""The cache's folder: the format of its files, and their removal. The daemon needs no more."""

import fcntl
import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec
import trio

from factmesh.config.home import Home
from factmesh.store import Cursor, Database, Log, connect, own_tables

_CHECKSUM_BYTES = 4
_decode = msgspec.msgpack.Decoder(tuple[Cursor, bytes, list[bytes]]).decode


def folder_of(home: Home, dataset: int) -> Path:
    return home.tables / str(dataset)


def encoded(log: Log, positions: bytes, parts: list[bytes]) -> list[bytes]:
    """The pieces of a file whose parts follow from the entries at some 64-bit positions."""
    data = msgspec.msgpack.encode((log.head(), positions, parts))
    return [zlib.crc32(data).to_bytes(_CHECKSUM_BYTES), data]


def read_file(log: Log, path: Path) -> tuple[bytes, list[bytes]] | None:
    """A file's positions and parts, unless it is missing, damaged or of another log."""
    with suppress(OSError, msgspec.DecodeError):
        data = memoryview(path.read_bytes())
        if zlib.crc32(body := data[_CHECKSUM_BYTES:]) == int.from_bytes(data[:_CHECKSUM_BYTES]):
            head, positions, parts = _decode(body)
            if log.has(head):
                return positions, parts
    return None


def has_purged(log: Log, positions: bytes) -> bool:
    numbers: Sequence[int] = memoryview(positions).cast("q")
    if not numbers:
        return False
    purged = log.positions(after=min(numbers) - 1, until=max(numbers), purged=True)
    return bool(purged) and not set(purged).isdisjoint(numbers)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Exclude other writers. So a file is either written before a purge looks, or not at all."""
    folder.mkdir(0o700, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def remove_dataset(home: Home, dataset: int) -> None:
    if (folder := folder_of(home, dataset)).exists():
        with locked(home.tables):
            shutil.rmtree(folder)


async def remove_purged(database: Database) -> None:
    """Remove each file that was made from a purged entry, or that cannot be read."""

    def remove() -> None:
        with locked(folder), closing(connect(database.path)) as db:
            log = Log(db)
            for path in folder.glob("*/*"):
                if (file := read_file(log, path)) is None or has_purged(log, file[0]):
                    path.unlink()

    if (folder := Home(database.path.parent.parent).tables).exists():
        await trio.to_thread.run_sync(remove)


own_tables(__name__, on_purge=None, after_purge=remove_purged)
