"""Which entries of the log belong to which dataset, and between which times.

All of it follows from the headers, in whatever order they arrive. A record or a version is part
of its dataset from its time of issue until that of the sync's notice that removes it. The dataset
is shown as it was at the time of its latest commit, going only by that commit's branch.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from factmesh.assertion import Assertion, Header
from factmesh.assertion.dataset import VERSION_KIND, is_commit
from factmesh.formats import times
from factmesh.store.dataset_branches import Branch, DatasetSyncs
from factmesh.store.sqlite.repository import Repository
from factmesh.store.sqlite.tables import own_tables

NEVER = -times.FOREVER

_DATASETS = "SELECT id, source, domain, iri, first, latest, committed, revision FROM datasets"
_FOREIGN = "(SELECT value FROM json_each(:foreign))"
_ADDED = f"""entries.dataset = :dataset AND entries.role = :role
    AND entries.issued BETWEEN :start AND :at
    AND (:foreign = '[]' OR entries.issued NOT IN {_FOREIGN})"""
_ENTRIES = "FROM dataset_entries AS entries CROSS JOIN log USING (position)"
_UNREMOVED = f"{_ADDED} AND entries.removed > :at"
# Only other branches have removed these.
_REINSTATED = f"""{_ADDED} AND entries.removed IN {_FOREIGN} AND NOT EXISTS (
    SELECT 1 FROM notices CROSS JOIN dataset_entries AS removal USING (position)
    WHERE target = log.cid AND +removal.dataset = :dataset
    AND removal.issued <= :at AND removal.issued NOT IN {_FOREIGN})"""
# The removals of the notices in a range of positions, and of the targets. Either may come first.
_REMOVALS = """SELECT notices.issued, log.position, dataset FROM notices
    CROSS JOIN dataset_entries USING (position)
    CROSS JOIN log ON cid = target AND log.source = notices.source
    WHERE notices.position BETWEEN ?1 AND ?2
    UNION ALL SELECT notices.issued, log.position, dataset FROM log
    CROSS JOIN notices ON target = cid AND notices.source = log.source
    CROSS JOIN dataset_entries AS removal ON removal.position = notices.position
    WHERE log.position BETWEEN ?1 AND ?2"""


class Role(IntEnum):
    """What an entry is to its dataset."""

    RECORD = 0
    VERSION = 1
    REMOVAL = 2
    COMMIT = 3


class StoredDataset(NamedTuple):
    """What the log holds of one dataset."""

    id: int
    source: str
    domain: str
    iri: str
    first: int
    """The position of its first entry."""
    latest: int
    """The time of the latest sync of which anything is here."""
    committed: int
    """The time of the latest commit, or `NEVER`."""
    revision: int
    """Grows whenever an entry is added or purged."""


class DatasetMember(NamedTuple):
    """A record or a version of a dataset."""

    position: int
    cid: str
    fingerprint: bytes | None
    """A record's `fm:record` as 32 bytes, unless it has been purged."""


def _role_of(header: Header) -> Role:
    if header.retracts is not None:
        return Role.COMMIT if is_commit(header) else Role.REMOVAL
    return Role.VERSION if header.kind == VERSION_KIND else Role.RECORD


def _values(dataset: int, branch: Branch, role: Role = Role.RECORD) -> dict[str, object]:
    start, foreign = NEVER if branch.start is None else branch.start, json.dumps(branch.foreign)
    return {"dataset": dataset, "role": role, "at": branch.at, "start": start, "foreign": foreign}


class Datasets(Repository):
    """The datasets of every source, and their entries."""

    @property
    def syncs(self) -> DatasetSyncs:
        return DatasetSyncs(self._db)

    def link(self, entries: Iterable[tuple[int, Assertion]]) -> None:
        """Take in the entries, at ascending positions, that have just been written to the log."""
        by_dataset = defaultdict(list)
        for position, assertion in entries:
            if (header := assertion.header).dataset:
                by_dataset[header.source, header.domain, header.dataset].append(
                    (position, assertion)
                )
        for name, of_one in by_dataset.items():
            self._link(name, of_one)

    def _link(self, name: tuple[str, str, str], entries: list[tuple[int, Assertion]]) -> None:
        headers = [(position, assertion.header) for position, assertion in entries]
        db, first, last = self._db, headers[0][0], headers[-1][0]
        db.execute(
            """INSERT INTO datasets (source, domain, iri, first, latest, committed, revision)
            VALUES (?, ?, ?, ?, ?, ?, 0) ON CONFLICT DO NOTHING""",
            (*name, first, NEVER, NEVER),
        )
        query = "SELECT id FROM datasets WHERE (source, domain, iri) = (?, ?, ?)"
        (dataset,) = db.execute(query, name).fetchall()[0]
        rows = [
            (position, dataset, int(_role_of(h)), h.issued, h.record and bytes.fromhex(h.record))
            for position, h in headers
        ]
        db.executemany(
            f"""INSERT INTO dataset_entries (position, dataset, role, issued, removed, fingerprint)
            VALUES (?, ?, ?, ?, {times.FOREVER}, ?) ON CONFLICT (position)
            DO UPDATE SET fingerprint = excluded.fingerprint""",
            rows,
        )
        db.executemany(
            """UPDATE dataset_entries SET removed = ?1
            WHERE position = ?2 AND dataset = ?3 AND removed > ?1""",
            db.execute(_REMOVALS, (first, last)).fetchall(),
        )
        self.syncs.add(dataset, (assertion for _, assertion in entries))
        commits = [issued for _, _, role, issued, _ in rows if role == Role.COMMIT]
        db.execute(
            """UPDATE datasets SET latest = max(latest, ?), committed = max(committed, ?),
            revision = revision + 1 WHERE id = ?""",
            (max(header.issued for _, header in headers), max(commits, default=NEVER), dataset),
        )

    def all(self) -> list[StoredDataset]:
        return [*map(StoredDataset._make, self._db.execute(_DATASETS))]

    def find(self, source: str, domain: str, iri: str) -> StoredDataset | None:
        query = f"{_DATASETS} WHERE (source, domain, iri) = (?, ?, ?)"
        row = self._db.execute(query, (source, domain, iri)).fetchone()
        return StoredDataset(*row) if row else None

    def of(self, header: Header) -> StoredDataset | None:
        return self.find(header.source, header.domain, header.dataset) if header.dataset else None

    def lost(self, dataset: int) -> list[str]:
        """The CIDs that a sync has removed, and that are neither in the log nor purged."""
        query = """SELECT DISTINCT target FROM dataset_entries CROSS JOIN notices AS removal
            USING (position) WHERE dataset = ? AND role = ?
            AND NOT EXISTS (SELECT 1 FROM log WHERE cid = removal.target)
            AND NOT EXISTS (SELECT 1 FROM notices WHERE target = removal.target AND purged)"""
        return self._column(query, (dataset, Role.REMOVAL))

    def aged_out(self, dataset: int, site: str, offered: Iterable[str]) -> list[str]:
        """The CIDs of the records that an age limit has purged, but whose content may live on.

        It may if the record, or anything derived from it, is still stored here, or is `site`'s own
        in an `offered` domain and has no purge notice.
        """
        query = """WITH RECURSIVE copies (record, cid) AS (
                SELECT cid, cid FROM dataset_entries CROSS JOIN purged USING (position)
                CROSS JOIN log USING (position) WHERE dataset = ? AND role = ? AND aged
                UNION SELECT record, derived FROM copies CROSS JOIN derivations ON input = cid
            ) SELECT DISTINCT copies.record FROM copies CROSS JOIN log USING (cid)
            WHERE position NOT IN (SELECT position FROM purged)
            OR source = ? AND domain IN (SELECT value FROM json_each(?))
            AND NOT EXISTS (SELECT 1 FROM notices WHERE target = log.cid AND notices.purged)"""
        return self._column(query, (dataset, Role.RECORD, site, json.dumps([*offered])))

    def without_inputs(self, dataset: int) -> list[tuple[str, int]]:
        """The CID and time of each record that is not purged, and is linked to no input."""
        query = """SELECT cid, log.issued FROM dataset_entries CROSS JOIN log USING (position)
            WHERE dataset = ? AND role = ? AND fingerprint NOT NULL
            AND NOT EXISTS (SELECT 1 FROM derivations WHERE derived = cid)"""
        return self._db.execute(query, (dataset, Role.RECORD)).fetchall()

    def has_inputs(self, dataset: StoredDataset) -> bool:
        """Whether any entry is linked to an input, as the records of a view are."""
        query = """SELECT 1 FROM dataset_entries CROSS JOIN log USING (position)
            CROSS JOIN derivations ON derived = cid WHERE dataset = ?"""
        return self._exists(query, (dataset.id,))

    def last_purge(self, source: str, domain: str, after: int = 0) -> int:
        """The time of a source's latest purge notice in a domain, of those after a position."""
        query = """SELECT max(notices.issued) FROM notices INDEXED BY notices_purged
            CROSS JOIN log USING (position)
            WHERE purged AND log.source = ? AND domain = ? AND notices.position > ?"""
        return self._value(query, (source, domain, after)) or NEVER

    def next_ageing(self, dataset: StoredDataset, now: int) -> int:
        """When the next of a dataset's records passes its domain's age limit, or `FOREVER`."""
        query = """SELECT min(issued + span) FROM age_limits CROSS JOIN dataset_entries
            WHERE source = ? AND domain = ? AND dataset = ? AND role = ? AND issued + span >= ?"""
        values = dataset.source, dataset.domain, dataset.id, Role.RECORD, now
        return self._value(query, values) or times.FOREVER

    def last_purged_record(self, dataset: int) -> int | None:
        """When a record of a dataset was last purged, other than by an age limit."""
        query = """SELECT max(purged.at) FROM purged CROSS JOIN dataset_entries USING (position)
            WHERE dataset = ? AND role = ? AND NOT aged"""
        return self._value(query, (dataset, Role.RECORD))

    def is_overtaken(self, header: Header) -> bool:
        """Whether it is a commit whose records a later sync may have withdrawn. None is sent."""
        dataset = self.of(header) if is_commit(header) else None
        return dataset is not None and header.issued < dataset.latest

    def members(self, dataset: int, at: int, role: Role = Role.RECORD) -> Iterator[DatasetMember]:
        """The records that a sync left its dataset with, hidden and purged ones included."""
        branch = self.syncs.branch(dataset, at)
        yield from self._members(_UNREMOVED, _values(dataset, branch, role))
        yield from self.reinstated(dataset, branch, role)

    def member_positions(self, dataset: int, at: int) -> str:
        """The positions of a sync's `members`, joined by commas. That costs a tenth as much."""
        query = f"""SELECT group_concat(position) FROM dataset_entries AS entries WHERE {_UNREMOVED}
            UNION ALL SELECT group_concat(position) {_ENTRIES} WHERE {_REINSTATED}"""
        values = _values(dataset, self.syncs.branch(dataset, at))
        return ",".join(filter(None, self._column(query, values)))

    def members_with(self, dataset: int, at: int, hashes: Iterable[str]) -> Iterator[DatasetMember]:
        """Those of a sync's `members` that have one of these hashes, in hex, of key or content."""
        listed = "IN (SELECT upper(value) FROM json_each(:hashes))"
        has = f"(hex(substr(fingerprint, 1, 16)) {listed} OR hex(substr(fingerprint, 17)) {listed})"
        values = _values(dataset, self.syncs.branch(dataset, at))
        for condition in (_UNREMOVED, _REINSTATED):
            yield from self._members(
                f"{condition} AND {has}", values | {"hashes": json.dumps([*hashes])}
            )

    def count_unremoved(self, dataset: int) -> int:
        query = "SELECT count(*) FROM dataset_entries WHERE (dataset, role, removed) = (?, ?, ?)"
        return self._value(query, (dataset, Role.RECORD, times.FOREVER)) or 0

    def unremoved(self, dataset: int, role: Role = Role.RECORD) -> Iterator[DatasetMember]:
        """The records that no sync has removed, of all branches, and committed or not."""
        return self._members(_UNREMOVED, _values(dataset, Branch(times.FOREVER - 1), role))

    def reinstated(
        self, dataset: int, branch: Branch, role: Role = Role.RECORD
    ) -> Iterator[DatasetMember]:
        """The records that a branch has, though another branch has removed them."""
        return self._members(_REINSTATED, _values(dataset, branch, role))

    def is_reinstated(self, dataset: int, branch: Branch, position: int) -> bool:
        query = f"SELECT 1 {_ENTRIES} WHERE entries.position = :position AND {_REINSTATED}"
        values = _values(dataset, branch) | {"position": position}
        return bool(branch.foreign) and self._exists(query, values)

    def has_reinstated(self, dataset: StoredDataset) -> bool:
        """Whether another branch has removed a record of the current version."""
        values = _values(dataset.id, self.syncs.branch(dataset.id, dataset.committed))
        return self._exists(f"SELECT 1 {_ENTRIES} WHERE {_REINSTATED} LIMIT 1", values)

    def _members(self, condition: str, values: dict[str, object]) -> Iterator[DatasetMember]:
        query = f"SELECT position, cid, fingerprint {_ENTRIES} WHERE {condition}"
        return map(DatasetMember._make, self._db.execute(query, values))

    def count(self, dataset: int, at: int) -> int:
        """How many of a sync's `members` are not purged."""
        query = f"""SELECT count(fingerprint) + (
            SELECT count(fingerprint) {_ENTRIES} WHERE {_REINSTATED}
            ) FROM dataset_entries AS entries WHERE {_UNREMOVED}"""
        return int(self._value(query, _values(dataset, self.syncs.branch(dataset, at))) or 0)

    def history(self, dataset: StoredDataset, role: Role) -> list[int]:
        """The positions of the committed versions, or of the commits, the latest first."""
        query = """SELECT position FROM dataset_entries WHERE dataset = ? AND role = ?
            AND issued <= ? ORDER BY issued DESC, position DESC"""
        return self._column(query, (dataset.id, role, dataset.committed))

    def ever(self, dataset: int, role: Role) -> list[int]:
        """The positions of all entries with a role, committed or not, in the log's order."""
        query = "SELECT position FROM dataset_entries WHERE dataset = ? AND role = ? ORDER BY 1"
        return self._column(query, (dataset, role))

    def version_with(self, dataset: int, issued: int) -> int | None:
        """The position of the first version since a time, or else of the last, committed or not."""
        query = """SELECT position FROM dataset_entries WHERE dataset = ?1 AND role = ?2
            ORDER BY issued < ?3, abs(issued - ?3) LIMIT 1"""
        return self._value(query, (dataset, Role.VERSION, issued))

    def of_sync(self, dataset: int, role: Role, issued: int) -> list[int]:
        """The positions of the entries with a role that one sync has signed."""
        query = "SELECT position FROM dataset_entries WHERE dataset = ? AND role = ? AND issued = ?"
        return self._column(query, (dataset, role, issued))

    def entries(self, after: int, until: int) -> sqlite3.Cursor:
        """For each entry in (`after`, `until`]: position, dataset, and whether it is removed."""
        query = f"""SELECT position, dataset, removed < {times.FOREVER} FROM dataset_entries
            WHERE position > ? AND position <= ?"""
        return self._db.execute(query, (after, until))

    def removed_by(self, after: int, until: int) -> list[int]:
        """The positions of the entries that the notices in (`after`, `until`] remove."""
        query = """SELECT log.position FROM notices CROSS JOIN dataset_entries USING (position)
            CROSS JOIN log ON cid = target AND log.source = notices.source
            WHERE notices.position > ?1 AND notices.position <= ?2 AND log.position <= ?2"""
        return self._column(query, (after, until))

    def commits(self, after: int, until: int) -> list[tuple[int, int]]:
        """The dataset and the time of each commit in (`after`, `until`]."""
        query = """SELECT dataset, issued FROM dataset_entries
            WHERE position > ? AND position <= ? AND role = ?"""
        return self._db.execute(query, (after, until, Role.COMMIT)).fetchall()


# A purge rewrites the entry with a bare header, and `link` then erases its fingerprint.
own_tables(__name__, "datasets", "dataset_entries", on_purge=None)
