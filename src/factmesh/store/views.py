"""Indexes that hold only some domains, for the queries of tokens that are limited to them.

Nothing of another domain is ever written to a view, so no query can reach it, however it is
worded. Hiding graphs of the one index would not do: its default graph and its headers are shared.
"""

import heapq
import itertools
import sqlite3
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from factmesh.store.indexer import Indexer
from factmesh.store.log import Entry, Log

Domains = frozenset[tuple[str, str]]
"""Each is a source and a name."""

_BATCH_ENTRIES = 5000


def folder_name(domains: Domains) -> str:
    return sha256(repr(sorted(domains)).encode()).hexdigest()[:32]


class PartOfLog(Log):
    """It passes over other domains unread, so that a small view of a large log is cheap."""

    def __init__(self, db: sqlite3.Connection, domains: Domains) -> None:
        super().__init__(db)
        self._domains = domains

    def shows(self, entry: Entry) -> bool:
        header = entry.assertion.header
        return (header.source, header.domain) in self._domains

    def after(self, position: int, size: int) -> list[Entry]:
        """With them come the notices that withdraw them, and the log's last entry to end on."""
        head = self.head().position
        lists = [self.positions_after(*one, position, _BATCH_ENTRIES) for one in self._domains]
        own = list(itertools.islice(heapq.merge(*lists), _BATCH_ENTRIES))
        end = min(own[-1], head) if len(own) == _BATCH_ENTRIES else head
        # A partner may put a notice in another domain than its target's.
        query = """SELECT notices.position FROM notices CROSS JOIN log ON cid = target
            WHERE notices.position > ? AND notices.position <= ?
            AND log.source = ? AND domain = ?"""
        for one in self._domains:
            own += self._positions(query, (position, end, *one))
        entries = []
        for at in sorted({at for at in (*own, end) if position < at <= end}):
            entries.append(entry := self.at(at))
            if (size := size - len(entry.assertion.data)) <= 0:
                break
        return entries

    def issued_in(self, start: int, end: int, domain: tuple[str, str] | None = None) -> list[int]:
        found: list[int] = []
        for one in [domain] if domain else self._domains:
            found += super().issued_in(start, end, one)
        return sorted(found)


class View(Indexer):
    def __init__(self, folder: Path, log: PartOfLog, *, suspect: bool = False) -> None:
        self._shows = log.shows
        super().__init__(folder, log, suspect=suspect)

    def _update(self, entries: Iterable[Entry]) -> None:
        super()._update(filter(self._shows, entries))
