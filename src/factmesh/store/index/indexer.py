"""Keeping the index in step with the log.

Segments hold only what never changes. Whether an assertion is withdrawn or hidden is read from the
log at each start, and the rows that are in no segment yet are too, so a crash needs no repair.
"""

import shutil
import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from time import monotonic
from zipfile import BadZipFile

import numpy as np
from msgspec.structs import replace

from factmesh.config.limits import Limits
from factmesh.errors import Unavailable
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.store.entries import Cursor, Entry
from factmesh.store.index import segments
from factmesh.store.index.assertions import Assertions
from factmesh.store.index.backoff import Backoff
from factmesh.store.index.engine import SPILL, Engine
from factmesh.store.index.manifest import (
    LAYOUT,
    MANIFEST,
    IndexManifest,
    SegmentFiles,
    damaged_files,
)
from factmesh.store.index.queries import Outdated
from factmesh.store.index.staging import staged
from factmesh.store.index.statements import Rows, Subjects, subjects_of
from factmesh.store.log import Log
from factmesh.store.purges import index_generation, purge_counts
from factmesh.store.sqlite.database import connect
from factmesh.store.visibility import Restrictions

_BATCH_BYTES = 16 << 20
_TAIL_BYTES = 512 << 10
_SEGMENT_BYTES = 160 << 20
_MERGED_AT_LEAST = 8
_REST_PART = 6
"""A batch may grow by one part in this many. Larger segments would be too large to merge."""
_WRITER_IDLE_SECONDS = 5


def intact_rows(entry: Entry) -> Rows | None:
    """An entry's rows for the index, or None if the entry is transient, purged or damaged."""
    assertion = entry.assertion
    if assertion.header.transient or file_cid(assertion.data) != assertion.cid:
        return None
    return Rows(entry.cursor.position, assertion)


class Indexer:
    """The segments, the rows in memory and the state of each assertion.

    `lock` guards what queries read, and is held only briefly. Files are written outside it, so
    neither adding to the index nor rewriting its segments holds up a query.
    """

    def __init__(self, log_path: Path, folder: Path, limits: Limits, only: frozenset[str]) -> None:
        self.folder, self._limits = folder, limits
        self.lock, self._adding = threading.Lock(), threading.Lock()
        self.log, self._adder_log = Log(connect(log_path)), Log(connect(log_path))
        fresh = IndexManifest(index_generation(self.log.db), only)
        try:
            self._open(IndexManifest.read(folder), fresh)
        except (OSError, ValueError, KeyError, BadZipFile):
            shutil.rmtree(folder, ignore_errors=True)
            self._open(fresh, fresh)
        self.tail: list[Rows] = []
        self._added = Cursor(*self.manifest.cursor)
        self._subjects_until = self._added.position
        """`assertions` has the subjects up to this position. It may lag only beyond `head`."""
        self.head = 0
        """Queries see the log up to this position, which is always the end of a commit."""
        self._restrictions = Restrictions()
        self._purges = -1
        self._readers: Counter[str] = Counter()
        self._retired: set[str] = set()
        self._writer: Engine | None = None
        self._written_at = 0.0
        self._backoff = Backoff("The index cannot be written")

    def _open(self, manifest: IndexManifest, fresh: IndexManifest) -> None:
        alike = (manifest.layout, manifest.generation, manifest.only) == (
            LAYOUT,
            fresh.generation,
            fresh.only,
        )
        if not alike or not self.log.has(Cursor(*manifest.cursor)):
            raise ValueError("the index was built from another log")
        if manifest.segments and damaged_files(self.folder):
            raise ValueError("a file is damaged")
        self.manifest, self.assertions = manifest, Assertions(manifest.domains)
        self.assertions.reserve(manifest.cursor[0])
        self.assertions.load(
            (s.first, segments.stored_columns(self.folder, s)) for s in manifest.segments
        )
        self.folder.mkdir(exist_ok=True)
        for stray in self.folder.iterdir():
            if stray.is_dir() and stray.name not in {segment.name for segment in manifest.segments}:
                shutil.rmtree(stray)
        (self.folder / SPILL).mkdir()

    def discard(self) -> None:
        """Have the next start rebuild the index."""
        (self.folder / MANIFEST).unlink(missing_ok=True)

    def catch_up(self, position: int) -> None:
        """Take in the log up to `position`, which is the end of a commit."""
        if self.head >= position:
            return
        with self._adding:
            if self.head >= position:
                return
            self._store_tail()
            while self._added.position < position:
                self._add(self._next_batch(position))
                self._store_tail()
            subjects = subjects_of([r for r in self.tail if r.position > self._subjects_until])
            with self.lock:
                self._add_subjects(subjects)
                self._apply_notices(self.head, position)
                self.head = position

    def _next_batch(self, until: int) -> list[Entry]:
        """The next entries. A short rest comes with them, as each segment has a fixed cost."""
        log, only = self._adder_log, self.manifest.only
        after = partial(log.in_domains_after, only) if only else log.after
        entries = after(self._added.position, _BATCH_BYTES, until)
        if 0 < until - (last := entries[-1].cursor.position) < len(entries) // _REST_PART:
            entries += after(last, _BATCH_BYTES // _REST_PART, until)
        return entries

    def _add(self, entries: list[Entry]) -> None:
        only = self.manifest.only
        wanted = [e for e in entries if not only or e.assertion.header.domain in only]
        batch = [rows for rows in map(intact_rows, wanted) if rows]
        cursor = entries[-1].cursor
        with self.lock:
            self._refresh()  # Or the lifting of a restriction that hides these could go unnoticed.
            self.assertions.reserve(cursor.position)
            self.assertions.add(batch)
            self._check_hidden([entry.cursor.position for entry in wanted if entry.hidden])
            for entry in wanted:
                if entry.notice and entry.notice < entry.cursor.position:
                    for notice in self.log.notices(entry.assertion):
                        self.assertions.withdraw(entry.cursor.position, notice.header.issued)
            self._added, self.tail = cursor, [*self.tail, *batch]

    def _add_subjects(self, subjects: Subjects) -> None:
        self.assertions.add_subjects(subjects, self._subjects_until)
        self._subjects_until = self._added.position

    def _store_tail(self) -> None:
        """Write a long tail as a segment. While the disk is full, memory takes one batch."""
        size = sum(rows.size for rows in self.tail)
        if (
            size > _TAIL_BYTES
            and not self._backoff.attempt(self._write_segment)
            and size > _BATCH_BYTES
        ):
            raise Unavailable(self._backoff.complaint)

    def _write_segment(self) -> None:
        first = self.manifest.cursor[0] + 1
        engine = self._writer = self._writer or self._new_engine()
        self._written_at = monotonic()
        with staged(engine, self.tail) as subjects:
            with self.lock:
                self._add_subjects(subjects)
                columns = self.assertions.stored(first, self._added.position)
            segment = segments.write(engine, self.folder, first, self.tail, subjects, columns)
        with self.lock:
            self._commit([*self.manifest.segments, segment], cursor=self._added)
            self.tail = []

    def _apply_notices(self, after: int, until: int) -> None:
        self.assertions.follow_datasets(self.log.datasets, after, until)
        for position, issued in self.log.withdrawals(after, until):
            self.assertions.reserve(position)
            self.assertions.withdraw(position, issued)
        purged = self.log.purged_by_sources(after) + self.log.derivations.of_absent_purged(after)
        if after:  # A lost input that returns may show that the notice was not its source's.
            purged += self.log.derivations.of_late_targets(after)
        self._check_hidden(self.log.derivations.with_derived(purged))

    def _check_hidden(self, positions: list[int]) -> None:
        if not positions:
            return
        self.assertions.reserve(max(positions))
        columns, at = self.assertions.columns, np.array(positions)
        at = at[(columns["domain"][at] != 0) | (at > self._added.position)]
        columns["hidden"][at] = np.isin(at, self.log.hidden_among(at.tolist()))

    def _refresh(self) -> None:
        """Follow what changes with no new entry in the log: distrust, age limits and purges."""
        log = self.log
        if index_generation(log.db) != self.manifest.generation:
            raise Outdated
        restrictions = log.visibility.restrictions(times.now())
        self._check_hidden(log.affected_by(self._restrictions, restrictions))
        self._restrictions = restrictions
        if (purges := purge_counts(log.db).purges) != self._purges:
            purged = log.positions(purged=True) if purges != self.manifest.purges else []
            self.assertions.reserve(max(purged, default=0))
            self.assertions.columns["hidden"][purged] = True
            self._purges = purges

    @contextmanager
    def reading(self) -> Iterator[ExitStack]:
        """Hold `lock` until the given stack is closed, and keep the segments until the end."""
        with ExitStack() as locked:
            locked.enter_context(self.lock)
            self._refresh()
            self._readers.update(names := [segment.name for segment in self.manifest.segments])
            try:
                yield locked
            finally:
                locked.close()
                with self.lock:
                    self._readers -= Counter(names)

    def maintain(self) -> bool:
        """Rewrite the segments that hold purged rows, or else merge some. True if it merged."""
        self._close_idle_writer()
        with self.lock:
            self._refresh()
            purges, manifest = self._purges, self.manifest
        if purges != manifest.purges:
            self._remove_purged()
        elif run := _run_to_merge(manifest.segments):
            self._rewrite(run)
            return True
        with self.lock:
            unread = self._retired - self._readers.keys()
            self._retired -= unread
        for name in unread:
            shutil.rmtree(self.folder / name)
        if purges != manifest.purges and not self._retired:
            with self.lock:
                self._commit(self.manifest.segments, purges=purges)
        return False

    def _close_idle_writer(self) -> None:
        """Give back the memory of the largest batch so far, which an open engine keeps."""
        if self._adding.acquire(blocking=False):
            try:
                if self._writer and monotonic() - self._written_at > _WRITER_IDLE_SECONDS:
                    self._writer.close()
                    self._writer = None
            finally:
                self._adding.release()

    def _remove_purged(self) -> None:
        with self._adding, self.lock:
            purged = np.array(self.log.positions(until=self._added.position, purged=True), np.int64)
            self.assertions.remove(purged)
            self.tail = [r for r in self.tail if self.assertions.columns["domain"][r.position]]
        for segment in self.manifest.segments:
            inside = purged[(segment.first <= purged) & (purged <= segment.last)] - segment.first
            if (
                len(inside)
                and segments.stored_columns(self.folder, segment)["domain"][inside].any()
            ):
                self._rewrite([segment])

    def _rewrite(self, run: list[SegmentFiles]) -> None:
        with self.lock:
            columns = self.assertions.stored(run[0].first, run[-1].last)
        with closing(self._new_engine()) as engine:
            merged = segments.merge(engine, self.folder, run, columns)
        with self.lock:
            others = [segment for segment in self.manifest.segments if segment not in run]
            self._commit(sorted([*others, merged], key=lambda segment: segment.first))

    def _commit(self, listed: list[SegmentFiles], **changes: object) -> None:
        """Make these the segments. Those that end up unlisted, even by a failure, are retired."""
        names = {segment.name for segment in (*self.manifest.segments, *listed)}
        domains = list(self.assertions.domains)
        manifest = replace(self.manifest, segments=listed, domains=domains, **changes)
        try:
            manifest.write(self.folder)
            self.manifest = manifest
        finally:
            self._retired |= names - {segment.name for segment in self.manifest.segments}

    def _new_engine(self) -> Engine:
        return Engine(self.folder, self._limits.process_bytes // 2, 0, writes=True)


def _run_to_merge(listed: list[SegmentFiles]) -> list[SegmentFiles]:
    """Adjacent segments that fit in one, which would be at least twice the size of each."""
    for start in range(len(listed)):
        totals = list(accumulate(segment.size for segment in listed[start : start + 100]))
        run = listed[start : start + bisect_right(totals, _SEGMENT_BYTES)]
        if len(run) >= _MERGED_AT_LEAST and totals[len(run) - 1] >= 2 * max(s.size for s in run):
            return run
    return []
