"""Keeping the graphs and the series in step with the log and the clock.

Neither store syncs its commits, so a checkpoint file names a cursor up to which both were flushed,
and a restart replays the log from there. That is safe because each step makes the stores agree
with what the log says now, whatever they held before.
"""

import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import pyoxigraph as ox

from factmesh import times
from factmesh.home import write_private
from factmesh.store.graphs import Shown, show
from factmesh.store.log import Cursor, Entry, Log
from factmesh.store.series import Series

_LAYOUT = 1  # Raise it when what is indexed changes, and every site rebuilds its index.
_BATCH_BYTES = 12 << 20
_OPENING_TRIES = 2

_Sums = dict[str, tuple[int, int]]


class _Checkpoint(msgspec.Struct):
    layout: int
    cursor: tuple[int, bytes]
    instant: int
    distrusted: frozenset[str]
    tables: _Sums


class Indexer:
    def __init__(self, folder: Path, log: Log, *, suspect: bool = False) -> None:
        """With `suspect`, every table is read first, and any damage leads to a rebuild."""
        self.series_path = folder / "series.sqlite"
        self._log = log
        self._checkpoint = folder / "checkpoint.json"
        self._rocks = folder / "oxigraph"
        self._changed = False
        try:
            self._resume(suspect)
        except (OSError, RuntimeError, ValueError, sqlite3.Error):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            self._series, self.store = Series(self.series_path), ox.Store(self._rocks)
            self.cursor, self.instant, self._distrusted = Cursor(), times.now(), log.distrusted()
            self._tables: _Sums = {}

    def _resume(self, suspect: bool) -> None:
        saved = msgspec.json.decode(self._checkpoint.read_bytes(), type=_Checkpoint)
        self.cursor, self.instant = Cursor(*saved.cursor), saved.instant
        self._distrusted, self._tables = saved.distrusted, saved.tables
        if saved.layout != _LAYOUT or not self._log.has(self.cursor):
            raise ValueError("the index was built from another log")
        for path in (self._rocks / "CURRENT", self.series_path):
            path.stat()  # Either library would start afresh where its files are missing.
        # RocksDB can abort the process over a damaged file, so count the tries that do not return.
        tries = self._checkpoint.with_name("opening")
        with tries.open("ab") as file:
            if file.tell() >= _OPENING_TRIES:
                raise ValueError("the index cannot be opened")
            file.write(b".")
        if suspect:
            for name, (size, checksum) in _table_sums(self._rocks, {}).items():
                if saved.tables.get(name, (0, 0))[0] == size and saved.tables[name][1] != checksum:
                    raise ValueError("a table is damaged")
        self._series, self.store = Series(self.series_path), ox.Store(self._rocks)
        tries.unlink()

    def catch_up(self, position: int) -> None:
        """Take in the log up to at least `position`, and follow the clock and the operator."""
        self._revise()
        while self.cursor.position < position:
            entries = self._log.after(self.cursor.position, _BATCH_BYTES)
            self._update(self._with_targets(entries))
            self.cursor = entries[-1].cursor
            if self.cursor.position < position:
                self.save()  # A long rebuild must not start over when it is cut short.
            self._revise()

    def save(self) -> None:
        if self._changed:
            self.store.flush()
            self._series.flush()
            self._tables = _table_sums(self._rocks, self._tables)
            saved = _Checkpoint(_LAYOUT, self.cursor, self.instant, self._distrusted, self._tables)
            write_private(self._checkpoint, msgspec.json.encode(saved).decode())
            self._changed = False

    def condemn(self) -> None:
        """Have the next start rebuild everything."""
        self._checkpoint.unlink(missing_ok=True)

    def _with_targets(self, entries: list[Entry]) -> Iterator[Entry]:
        for entry in entries:
            retracts = entry.assertion.header.retracts
            if retracts and (target := self._log.get(retracts)) and target.notice:
                yield target
            yield entry

    def _revise(self) -> None:
        """Look again at what has changed its standing without a new entry in the log."""
        now, distrusted = times.now(), self._log.distrusted()
        positions = self._log.turning(*sorted((self.instant, now)))
        keys = distrusted ^ self._distrusted
        for key in keys:
            positions += self._log.signed_by(key)
        self.instant, self._distrusted = now, distrusted
        self._update(self._log.at(at) for at in sorted(positions) if at <= self.cursor.position)
        if keys:
            self._changed = True
            self.save()  # A replay would not undo it if the operator changed their mind.

    def _update(self, entries: Iterable[Entry]) -> None:
        changes: list[tuple[Entry, Shown]] = []
        size = 0
        for entry in entries:
            changes.append((entry, self._shown(entry)))
            if (size := size + len(entry.assertion.data)) > 2 * _BATCH_BYTES:
                self._apply(changes)
                changes, size = [], 0
        if changes:
            self._apply(changes)

    def _apply(self, changes: list[tuple[Entry, Shown]]) -> None:
        self._changed = True
        show(self.store, ((entry.assertion, shown) for entry, shown in changes))
        self._series.update((entry, shown is Shown.ALL) for entry, shown in changes)

    def _shown(self, entry: Entry) -> Shown:
        header = entry.assertion.header
        if entry.hidden or header.transient:
            return Shown.NOTHING
        return Shown.ALL if entry.stands and header.valid_at(self.instant) else Shown.HEADER


def _table_sums(folder: Path, known: _Sums) -> _Sums:
    """The size and checksum of each of RocksDB's tables, which never change once they are whole."""
    sums = {}
    for path in folder.glob("*.sst"):
        with suppress(FileNotFoundError), path.open("rb") as file:  # It may be merged meanwhile.
            size = os.fstat(file.fileno()).st_size
            if path.name in known and known[path.name][0] == size:
                sums[path.name] = known[path.name]
            else:
                checksum = 0
                while chunk := file.read(min(1 << 20, size - file.tell())):
                    checksum = zlib.crc32(chunk, checksum)
                sums[path.name] = size, checksum
    return sums
