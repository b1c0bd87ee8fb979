"""The log: every assertion that the site holds, in the order of arrival."""

import json
import sqlite3
from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
from hashlib import sha256
from itertools import chain
from typing import Any

from factmesh.assertion import Assertion, Header
from factmesh.formats import times
from factmesh.ipfs import FILE_CID
from factmesh.keys import KeyHistory
from factmesh.store import annotations
from factmesh.store.datasets import Datasets
from factmesh.store.derivations import Derivations
from factmesh.store.entries import Cursor, Entry, EntryRow
from factmesh.store.objects import Objects
from factmesh.store.packing import file_size, packed_columns, unpack, unpack_header
from factmesh.store.pieces import note_if_large
from factmesh.store.sqlite.repository import Repository
from factmesh.store.sqlite.tables import own_tables
from factmesh.store.visibility import (
    NOTICES,
    RESTRICTION_COLUMNS,
    SOURCE_PURGED,
    Hidden,
    Restrictions,
    Visibility,
)

_HEADER = "header, source, domain, issued"
_SIZE = "coalesce(size, length(data))"
_ENTRIES = f"""SELECT position, history, cid, {_HEADER}, data, (SELECT min(position) {NOTICES}),
    {RESTRICTION_COLUMNS} FROM log WHERE"""
COLUMNS = "source, domain, signer, issued, valid_from, valid_until"
NOTICE_COLUMNS = "target, source, issued, replaced_by, purged, slot"
_APPEND = (
    f"INSERT INTO log (position, cid, history, {COLUMNS}, discard_at, header, data, size) VALUES "
)
_ROW = f"({', '.join('?' * 13)})"
_AMONG = "cid IN (SELECT value FROM json_each(?))"
_GROUP_ENTRIES = 64
_GROUP_BYTES = 1 << 20
_ENTRY_BYTES = 1000  # What an entry weighs beside its data.
_AHEAD_ENTRIES = 64
_AHEAD_BYTES = 256 << 10
_FILES_AT_ONCE = 1000
_LONG_COUNT = 1000
_KEPT_COUNTS = 10_000
_counted: dict[tuple[str, str, int], tuple[Cursor, int]] = {}


def signer_of(header: Header) -> str:
    """The key that signed an assertion."""
    return KeyHistory.read(header.key_history).current if header.key_history else header.source


def history_after(history: bytes, cid: str) -> bytes:
    """The hash of the CIDs so far, extended by one more."""
    return sha256(history + cid.encode()).digest()[:16]


def columns_of(header: Header) -> tuple[object, ...]:
    """The values of `COLUMNS` for an assertion: the header fields that the log indexes."""
    signer = signer_of(header) if header.key_history else None
    return (
        header.source,
        header.domain,
        signer,
        header.issued,
        header.valid_from,
        header.valid_until,
    )


def _contents_of(assertion: Assertion) -> tuple[object, ...]:
    """An assertion's values for `COLUMNS`, and then for discard_at, header, data and size."""
    header = assertion.header
    discard_at = header.valid_until if header.transient else None
    return *columns_of(header), discard_at, *packed_columns(assertion)


def _groups(assertions: Iterable[Assertion]) -> Iterator[dict[str, Assertion]]:
    """The assertions by CID, as many at a time as one statement should take."""
    group: dict[str, Assertion] = {}
    size = 0
    for assertion in assertions:
        group.setdefault(assertion.cid, assertion)
        size += len(assertion.data)
        if len(group) == _GROUP_ENTRIES or size > _GROUP_BYTES:
            yield group
            group, size = {}, 0
    if group:
        yield group


def notice_columns_of(notice: Assertion) -> tuple[object, ...]:
    """The values of `NOTICE_COLUMNS` for a notice: the fields that the log indexes."""
    header, purged = notice.header, annotations.says_purged(notice)
    slot = annotations.slot_of(notice)
    return header.retracts, header.source, header.issued, header.replaced_by, purged, slot


def abridge(db: sqlite3.Connection, most_bytes: int) -> None:
    """Make a reading connection see one zero byte in place of any longer data in the log.

    SQLite looks among temporary objects first, so `Log` reads this view. Empty data would mean
    that the content is gone.
    """
    db.executescript(
        f"""PRAGMA temp_store = MEMORY;
        CREATE TEMP VIEW log AS SELECT position, cid, history, {COLUMNS}, header, size,
        CASE WHEN {_SIZE} <= {most_bytes} THEN data ELSE x'00' END AS data FROM main.log"""
    )


@cache
def _positions_query(
    source: bool, domain: bool, among: bool, notices: bool | None, purged: bool | None, issued: bool
) -> str:
    """The query of `Log.positions`, with only the conditions in use, so that an index fits."""
    within = "position > :after AND position <= :until"
    # A + keeps SQLite off a column's index, here so that it starts from the list of positions.
    unindexed = "+" if among or notices or purged else ""
    conditions = {
        within: True,
        f"{unindexed}source = :source": source,
        f"{unindexed}domain = :domain": domain,
        "position IN (SELECT value FROM json_each(:among))": among,
        f"position IN (SELECT position FROM notices WHERE {within})": notices,
        "position NOT IN (SELECT position FROM notices)": notices is False,
        f"position IN (SELECT position FROM purged WHERE {within})": purged,
        "position NOT IN (SELECT position FROM purged)": purged is False,
        "+issued >= :start AND +issued < :end": issued,
    }
    used = " AND ".join(condition for condition, wanted in conditions.items() if wanted)
    return f"SELECT position FROM log WHERE {used} ORDER BY position"


class Log(Repository):
    """Appends entries to the log, and finds them by position, CID, domain or time."""

    def __init__(self, db: sqlite3.Connection) -> None:
        super().__init__(db)
        self.db = db
        self.visibility = Visibility(db)
        self.derivations = Derivations(db)
        self.datasets = Datasets(db)

    def append(self, assertions: Iterable[Assertion]) -> int:
        """Add the assertions that the log lacks, and return how many that was."""
        position, history = self.head()
        start, in_datasets = position, list[tuple[int, Assertion]]()
        for group in _groups(assertions):
            rows, added = [], []
            for cid in self._column(f"SELECT cid FROM log WHERE {_AMONG}", (json.dumps([*group]),)):
                del group[cid]
            for cid, assertion in group.items():
                position, history = position + 1, history_after(history, cid)
                rows.append((position, cid, history, *_contents_of(assertion)))
                added.append((position, assertion))
            if len(rows) == _GROUP_ENTRIES:  # One statement for all costs half as much.
                self.db.execute(_APPEND + ", ".join([_ROW] * len(rows)), [*chain(*rows)])
            else:
                self.db.executemany(_APPEND + _ROW, rows)
            for at, assertion in added:
                self._link(at, assertion)
            in_datasets += (pair for pair in added if pair[1].header.dataset)
        self.datasets.link(in_datasets)
        return position - start

    def rewrite(self, position: int, assertion: Assertion) -> None:
        """Put the whole assertion in place of a damaged one, or its bare header when purging."""
        query = f"""UPDATE log SET (cid, {COLUMNS}, discard_at, header, data, size)
            = (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) WHERE position = ?"""
        self.db.execute(query, (assertion.cid, *_contents_of(assertion), position))
        self.db.execute("DELETE FROM notices WHERE position = ?", (position,))
        self._link(position, assertion)
        self.datasets.link([(position, assertion)])

    def _link(self, position: int, assertion: Assertion) -> None:
        header = assertion.header
        if header.is_notice:
            self.db.execute(
                f"INSERT INTO notices (position, {NOTICE_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)",
                (position, *notice_columns_of(assertion)),
            )
            if annotations.says_purged(assertion):
                self.visibility.note_restriction()
        for cid in header.attachments:
            Objects(self.db).attach(cid, position)
        note_if_large(self.db, assertion.cid, file_size(assertion))

    def head(self) -> Cursor:
        query = "SELECT position, history FROM log ORDER BY position DESC LIMIT 1"
        return Cursor(*self.db.execute(query).fetchone() or ())

    def has(self, cursor: Cursor) -> bool:
        """Whether this log is, or continues, the log that `cursor` points into."""
        query = "SELECT 1 FROM log WHERE position = ? AND history = ?"
        return cursor == Cursor() or self._exists(query, cursor)

    def get(self, cid: str) -> Entry | None:
        row = self.db.execute(f"{_ENTRIES} cid = ?", (cid,)).fetchone()
        return self._entry(row) if row else None

    def header(self, cid: str) -> Header | None:
        row = self.db.execute(f"SELECT {_HEADER} FROM log WHERE cid = ?", (cid,)).fetchone()
        return unpack_header(*row) if row else None

    def headers(self, positions: list[int]) -> list[tuple[str, Header]]:
        """The CID and the header at each of these positions."""
        query = f"SELECT cid, {_HEADER} FROM log WHERE position IN (SELECT value FROM json_each(?))"
        rows = self.db.execute(query, (json.dumps(positions),))
        return [(row[0], unpack_header(*row[1:])) for row in rows]

    def of_kinds(self, positions: list[int], kinds: Container[str | None]) -> list[int]:
        """The positions whose assertions have one of these kinds. Only headers are read."""
        query = f"SELECT position, {_HEADER} FROM json_each(?) CROSS JOIN log ON position = value"
        rows = self.db.execute(query, (json.dumps(positions),))
        return [row[0] for row in rows if unpack_header(*row[1:]).kind in kinds]

    def at(self, position: int) -> Entry:
        return self._entry(self.db.execute(f"{_ENTRIES} position = ?", (position,)).fetchone())

    def row(self, position: int) -> EntryRow | None:
        query = f"SELECT position, cid, source, domain, issued, {_SIZE} FROM log"
        row = self.db.execute(f"{query} WHERE position = ?", (position,)).fetchone()
        return EntryRow(*row) if row else None

    def why_hidden(self, position: int) -> Hidden | None:
        """Why an entry is hidden, or None, found without reading the entry's data."""
        query = _ENTRIES.replace(" data,", " zeroblob(length(data) > 0),", 1)
        row = self.db.execute(f"{query} position = ?", (position,)).fetchone()
        return self._entry(row).why_hidden(times.now())

    def hidden_among(self, positions: list[int]) -> list[int]:
        """The positions for which `why_hidden` gives a reason. Few of their headers are decoded."""
        query = f"""SELECT position, iif(position IN (SELECT position FROM notices), 0, ? - issued),
            discard_at IS NOT NULL OR NOT length(data), {RESTRICTION_COLUMNS}
            FROM log WHERE position IN (SELECT value FROM json_each(?))"""
        with closing(self.db.execute(query, (times.now(), json.dumps(positions)))) as rows:
            return [
                position
                for position, age, may_be_gone, distrusted, span, purged, inherits in rows
                if distrusted
                or (span is not None and age > span)
                or ((may_be_gone or purged or inherits) and self.why_hidden(position))
            ]

    def each(self, positions: list[int]) -> Iterator[Entry]:
        """Yield the entries at these ascending positions, fetched in batches."""
        among, done = "position IN (SELECT value FROM json_each(?)) ORDER BY position", 0
        while batch := positions[done : done + _AHEAD_ENTRIES]:
            if batch == [*range(batch[0], batch[0] + len(batch))]:  # A range costs less.
                entries = self.after(batch[0] - 1, _AHEAD_BYTES, batch[-1])
            else:
                entries = self._take(among, (json.dumps(batch),), _AHEAD_BYTES)
            yield from entries
            done = bisect_right(positions, entries[-1].cursor.position)

    def visible_files(self, positions: Sequence[int]) -> Iterator[tuple[int, str, bytes]]:
        """Yield the position, CID and file of each visible entry at these ascending positions.

        It is cheaper than `each`, as it decodes a header only if something may hide the entry.
        """
        query = f"""SELECT position, cid, source, data, discard_at IS NOT NULL OR NOT length(data),
            {RESTRICTION_COLUMNS} FROM log WHERE position IN (SELECT value FROM json_each(?))"""
        for start in range(0, len(positions), _FILES_AT_ONCE):
            batch = json.dumps([*positions[start : start + _FILES_AT_ONCE]])
            with closing(self.db.execute(f"{query} ORDER BY position", (batch,))) as rows:
                for row in rows:
                    if not any(row[4:]) or not self.why_hidden(row[0]):
                        yield row[0], row[1], unpack(row[3], row[2])

    def has_notice(self, cid: str) -> bool:
        query = "SELECT 1 FROM notices JOIN log ON cid = target AND log.source = notices.source"
        return self._exists(f"{query} WHERE target = ?", (cid,))

    def has_notice_by(self, source: str, cid: str) -> bool:
        """Whether a notice of `source` names this CID, which the log need not have."""
        return self._exists("SELECT 1 FROM notices WHERE target = ? AND source = ?", (cid, source))

    def has_purge_notice(self, cid: str) -> bool:
        """Whether the assertion's source has sent a notice that it purged the assertion."""
        query = f"SELECT 1 FROM log WHERE cid = ? AND {SOURCE_PURGED}"
        return self._exists(query, (cid,))

    def is_purged(self, cid: str) -> bool:
        query = "SELECT 1 FROM log CROSS JOIN purged USING (position) WHERE cid = ?"
        return self._exists(query, (cid,))

    def purged_among(self, cids: list[str]) -> set[str]:
        query = f"SELECT cid FROM log CROSS JOIN purged USING (position) WHERE {_AMONG}"
        return set(self._column(query, (json.dumps(cids),)))

    def names_purged(self, text: str) -> bool:
        """Whether a text contains the CID of a purged assertion."""
        return any(map(self.is_purged, FILE_CID.findall(text)))

    def is_withdrawn(self, cid: str) -> bool:
        """Whether the assertion's source has withdrawn it, or this site has purged it."""
        return self.has_notice(cid) or self.is_purged(cid)

    def notices(self, target: Assertion) -> list[Assertion]:
        """The notices that withdraw `target`, oldest first."""
        if target.header.is_notice:
            return []
        query = "SELECT position FROM notices WHERE target = ? AND source = ?"
        positions = self._column(query, (target.cid, target.header.source))
        return [self.at(position).assertion for position in positions]

    def earlier_versions(self, cid: str) -> list[str]:
        """The CIDs that an assertion replaces, by its source's notices. Latest first."""
        query = """WITH RECURSIVE versions (cid) AS (
                SELECT :cid UNION SELECT target FROM versions CROSS JOIN notices
                ON replaced_by = versions.cid AND source = (SELECT source FROM log WHERE cid = :cid)
            ) SELECT cid FROM versions CROSS JOIN log USING (cid)
            WHERE cid != :cid AND source = (SELECT source FROM log WHERE cid = :cid)"""
        return self._column(query, {"cid": cid})

    def after(self, position: int, size: int, until: int = times.FOREVER) -> list[Entry]:
        """The next entries, up to the one that passes `size` bytes."""
        condition = "position > ? AND position <= ? ORDER BY position"
        return self._take(condition, (position, until), size)

    def in_domains_after(
        self, domains: Iterable[str], position: int, size: int, until: int
    ) -> list[Entry]:
        """Like `after`, but only entries in domains of these names, and the one at `until`."""
        condition = """position > ?1 AND position <= ?2
            AND (+domain IN (SELECT value FROM json_each(?3)) OR position = ?2) ORDER BY position"""
        return self._take(condition, (position, until, json.dumps([*domains])), size)

    def domain_after(
        self, source: str | None, domain: str, position: int, size: int
    ) -> list[Entry]:
        """The next entries of a domain, or with no `source` of every domain of that name."""
        if source is None:
            return self._take(
                "domain = ? AND position > ? ORDER BY position", (domain, position), size
            )
        condition = "domain = ? AND source = ? AND position > ? ORDER BY position"
        return self._take(condition, (domain, source, position), size)

    def positions(
        self,
        source: str | None = None,
        domain: str | None = None,
        after: int = 0,
        limit: int = -1,
        *,
        until: int = times.FOREVER,
        among: list[int] | None = None,
        notices: bool | None = None,
        purged: bool | None = None,
        issued: tuple[int, int] | None = None,
        newest_first: bool = False,
    ) -> list[int]:
        """The positions after `after` and up to `until` whose entries meet all other conditions.

        `notices` and `purged` select only such entries if True, and only the others if False.
        `issued` is a start and an exclusive end; `issued_in` is faster if that range is narrow.
        """
        used = source is not None, domain is not None, among is not None
        query = _positions_query(*used, notices, purged, issued is not None)
        values = {
            "source": source,
            "domain": domain,
            "after": after,
            "until": until,
            "limit": limit,
        }
        if among is not None:
            values["among"] = json.dumps(among)
        if issued:
            values["start"], values["end"] = issued
        return self._column(f"{query} {'DESC' * newest_first} LIMIT :limit", values)

    def domains(self) -> list[tuple[str, str]]:
        """Each source and domain that has an entry, found by skipping through the index."""
        query = """SELECT source, domain FROM main.log INDEXED BY log_domain
            WHERE {} ORDER BY domain, source LIMIT 1"""
        matches, last = [], ("", "")
        while last := (
            self.db.execute(query.format("source > ? AND domain = ?"), last).fetchone()
            or self.db.execute(query.format("domain > ?"), last[1:]).fetchone()
        ):
            matches.append(last)
        return matches

    def cids_at(self, positions: Sequence[int]) -> list[str]:
        """The CIDs at these positions."""
        query = "SELECT cid FROM json_each(?) CROSS JOIN log ON position = value"
        return self._column(query, (json.dumps(positions),))

    def position_of(self, cid: str) -> int | None:
        return self._value("SELECT position FROM log WHERE cid = ?", (cid,))

    def has_attached(self, source: str, cid: str) -> bool:
        """Whether a stored assertion of `source` has this file attached."""
        query = """SELECT 1 FROM attachments CROSS JOIN log USING (position)
            WHERE object = ? AND source = ?"""
        return self._exists(query, (cid, source))

    def attaching(self, cid: str) -> Iterator[Entry]:
        """The entries that have a file attached, the latest first."""
        query = "SELECT max(position) FROM attachments WHERE object = ? AND position < ?"
        position = times.FOREVER
        while position := self.db.execute(query, (cid, position)).fetchone()[0]:
            yield self.at(position)

    def count_after(self, source: str, domain: str, position: int) -> int:
        """Count a domain's entries after a position. No row is ever deleted, so counts are kept."""
        key, head = (source, domain, position), self.head()
        upto, count = _counted.get(key, (Cursor(), 0))
        start, count = (upto.position, count) if self.has(upto) else (0, 0)
        query = """SELECT count(*) FROM log
            WHERE domain = ? AND source = ? AND position > ? AND position <= ?"""
        values = domain, source, max(start, position), head.position
        count += int(self.db.execute(query, values).fetchone()[0])
        if count >= _LONG_COUNT:
            if len(_counted) >= _KEPT_COUNTS:
                _counted.clear()
            _counted[key] = head, count
        return count

    def issued_in(self, start: int, end: int, domain: tuple[str, str] | None = None) -> list[int]:
        """The positions of entries issued in [`start`, `end`), optionally in one (source, name)."""
        query = "SELECT position FROM log INDEXED BY log_issued WHERE issued >= ? AND issued < ?"
        if domain:
            query += " AND source = ? AND domain = ?"
        return sorted(self._column(query, (start, end, *(domain or ()))))

    def withdrawn_after(self, instant: int) -> list[int]:
        """The positions of the targets of the notices that were issued after `instant`."""
        query = """SELECT log.position FROM notices CROSS JOIN log ON cid = target
            WHERE notices.issued > ?"""
        return self._column(query, (instant,))

    def withdrawals(self, after: int, until: int) -> Iterator[tuple[int, int]]:
        """For each notice in (`after`, `until`]: its target's position, and its own issue time."""
        query = """SELECT log.position, notices.issued FROM notices CROSS JOIN log
            ON cid = target AND log.source = notices.source
            WHERE notices.position > ?1 AND notices.position <= ?2"""
        return self.db.execute(query, (after, until))

    def signed_by(self, key: str) -> list[int]:
        """The positions of the entries that a key has signed."""
        matches = self._column("SELECT position FROM log WHERE signer = ?", (key,))
        query = "SELECT position FROM log WHERE source = ? AND domain = ? AND signer IS NULL"
        for pair in self.domains():
            matches += self._column(query, pair) if pair[0] == key else ()
        return sorted(matches)

    def affected_by(self, old: Restrictions, new: Restrictions) -> list[int]:
        """The positions of the entries that one set of restrictions may hide and not the other."""
        positions = list(chain.from_iterable(map(self.signed_by, old.distrusted ^ new.distrusted)))
        for limit in old.age_limits | new.age_limits:
            source, domain, span = limit
            start, end = sorted((old.instant - span, new.instant - span))
            if limit not in old.age_limits & new.age_limits:
                start = -times.FOREVER
            positions += self.issued_in(start, end, (source, domain))
        return self.derivations.with_derived(positions)

    def purged_by_sources(self, after: int) -> list[int]:
        """The positions of the targets of the purge notices that come after a position."""
        query = """SELECT log.position FROM notices CROSS JOIN log
            ON cid = target AND log.source = notices.source WHERE purged AND notices.position > ?"""
        return self._column(query, (after,))

    def due_for_discard(self, now: int) -> list[int]:
        """The positions of some transient entries whose time is up."""
        return self._column("SELECT position FROM log WHERE discard_at <= ? LIMIT 5000", (now,))

    def postpone_discard(self, position: int, until: int) -> None:
        self.db.execute("UPDATE log SET discard_at = ? WHERE position = ?", (until, position))

    def discard(self, position: int) -> None:
        """Drop transient data. The row stays, so cursors hold and it is not taken in again."""
        self.db.execute(
            "UPDATE log SET data = x'', size = 0, discard_at = NULL WHERE position = ?", (position,)
        )

    def _entry(self, row: Any) -> Entry:
        position, history, cid = row[:3]
        data, notice, distrusted, span, purged, inherits = row[7:]
        header = unpack_header(*row[3:7])
        if header.is_notice:  # Nothing withdraws a notice, and none ages.
            notice = span = purged = None
        too_old = span is not None and header.issued < times.now() - span
        if inherits:
            distrusted, too_old, purged = self.visibility.with_inputs([cid])
        cursor, assertion = Cursor(position, history), Assertion(cid, header, unpack(data, row[4]))
        return Entry(cursor, assertion, notice, bool(distrusted), too_old, bool(purged))

    def _take(self, condition: str, values: tuple[object, ...], size: int) -> list[Entry]:
        entries = []
        # An unfinished statement would hold this connection to an old snapshot.
        with closing(self.db.execute(f"{_ENTRIES} {condition}", values)) as rows:
            for row in rows:
                entries.append(entry := self._entry(row))
                size -= max(len(entry.assertion.data), _ENTRY_BYTES)
                if size <= 0:
                    break
        return entries


own_tables(__name__, "log", "notices", on_purge=None)
