"""The first step of a sync, in a worker: finding which records differ from those in the log.

The changes go to numbered files in the sync's folder, and the CIDs that stay go to the file `KEPT`.
Memory holds only a hash and a CID for each record.
"""

import pickle
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple, cast

from factmesh.api import datasets as api
from factmesh.assertion import Quad, quads
from factmesh.assertion.dataset import Description
from factmesh.assertion.header import annotations_in
from factmesh.assertion.signed import Annotation
from factmesh.datasets import versions
from factmesh.datasets.reading import shown_change, visible
from factmesh.datasets.records import (
    BadLine,
    BadLines,
    Fingerprints,
    RecordSource,
    SourceRecord,
    Sync,
)
from factmesh.datasets.versions import HeldVersion
from factmesh.errors import Conflict
from factmesh.exchange.workers.process import Worker
from factmesh.store import Log
from factmesh.store.datasets import DatasetMember, Role, StoredDataset

KEPT = "kept"
CID_BYTES = 59

_HASH = 16
_NO_DIGEST = bytes(_HASH)
_PART_CHANGES = 1000
_PART_BYTES = 1 << 20
_PREVIEWED = 5
_FORGOTTEN = "The last version is purged, hidden or past an age limit, with its key and its schema."


class PendingChange(NamedTuple):
    """A record to sign, a record to remove, or both."""

    line: int
    fingerprint: bytes
    content: str | list[Quad] | None
    annotations: tuple[Annotation, ...]
    replaces: str | None


@dataclass
class Plan:
    """What a sync would do, given the state `base` of its dataset."""

    base: StoredDataset | None
    previous: HeldVersion | None
    problems: BadLines
    description: Description | None = None
    """None if the dataset is dropped."""
    number: int = 1
    parent: str | None = None
    """The version that the sync builds on, or None if it starts a branch and keeps no record."""
    start: int | None = None
    """The time of the first sync of the parent's branch, if that is known."""
    replaced: list[int] | None = None
    """The positions of `Contents.replaced`. `KEPT` then lists none of the other records."""
    old_versions: list[str] = field(default_factory=list)
    parts: list[Path] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """How many records were `held`, are `absent` from the source, and are `kept`, `added`,
    `changed` and `removed`."""
    preview: list[api.RowChange] = field(default_factory=list)
    columns: list[api.Column] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    read_as: dict[str, str | int] = field(default_factory=dict)

    @property
    def base_cid(self) -> str:
        return self.previous.cid if self.previous else api.NO_VERSION

    @property
    def records(self) -> int:
        return self.counts["kept"] + self.counts["added"] + self.counts["changed"]


def make_plan(worker: Worker, sync: Sync, source: RecordSource) -> Plan:
    log = Log(worker.db)
    base = log.datasets.find(sync.source, sync.domain, sync.iri)
    previous = versions.current(log, base)
    plan = Plan(base, previous, BadLines(worker.limits.listed_problems))
    is_forgotten = bool(base and not previous and versions.latest_cid(log, base))
    plan.warnings += [_FORGOTTEN] * is_forgotten
    if base:
        plan.number = len({*log.datasets.history(base, Role.VERSION)}) + 1
        if latest := next(versions.history(log, base), None):
            plan.number = max(plan.number, latest.version.number + 1)
        plan.old_versions = [old.cid for old in log.datasets.unremoved(base.id, Role.VERSION)]
    contents = source.read(worker, sync, previous and previous.version)
    with (sync.folder / KEPT).open("wb") as kept:
        planner = _Planner(log, sync, plan, kept, contents and contents.replaced)
        if is_forgotten and sync.append and planner.holds_any():
            raise Conflict(f"{_FORGOTTEN} Sync the whole table once, without --append.")
        if contents:
            plan.description = contents.description
            for item in contents.records:
                if isinstance(item, SourceRecord):
                    planner.take(item)
                elif isinstance(item, DatasetMember):
                    planner.take_again(item)
                else:
                    plan.problems.add(item)
            plan.columns, plan.read_as = list(contents.columns), dict(contents.read_as)
            plan.warnings += contents.warnings
            if is_forgotten and not sync.force and _lacks_key(contents.description):
                raise Conflict(f"{_FORGOTTEN} Give --key again, or --force if it had none.")
        planner.finish()
    return plan


def _lacks_key(description: Description) -> bool:
    """Whether the records are rows or lines, and have no key."""
    if description.schema is not None:
        return not description.schema.get("primaryKey")
    return description.reading.get("key") == []


def read_part(path: Path) -> list[PendingChange]:
    return list(map(PendingChange._make, pickle.loads(path.read_bytes())))


class _Planner:
    """Compares records with the current version's, and removes those of any other branch.

    Sites that follow only notices must end up with the same records as those that follow branches.
    So a record stays only if it is in the version that the sync builds on, and has no notice.
    """

    def __init__(
        self,
        log: Log,
        sync: Sync,
        plan: Plan,
        kept: IO[bytes],
        replaced: list[DatasetMember] | None,
    ) -> None:
        self._log, self._sync, self._plan, self._kept = log, sync, plan, kept
        self._keys: dict[bytes, bytes | int] = {}
        """For a key in the log, its content's hash and its CID. Once it is read, its line."""
        self._purged: list[str] = []
        self._surplus: list[str] = []
        self._outworn: dict[bytes, DatasetMember] = {}
        """By key, the current records that cannot stay, and are signed anew if they are wanted."""
        self._fingerprints = Fingerprints(sync.iri)
        self._changes: list[tuple[object, ...]] = []
        self._size = 0
        if plan.previous and replaced is not None:
            self._load_only(plan.previous, replaced)
        elif plan.base:
            self._load(plan.base)

    def _issued(self, held: bytes) -> int:
        header = self._log.header(held[_HASH:].decode())
        return header.issued if header else 0

    def _load(self, base: StoredDataset) -> None:
        log, keys = self._log, cast("dict[bytes, bytes]", self._keys)
        restricted = versions.restricted(log)
        others, count = {member.position for member in log.datasets.unremoved(base.id)}, 0
        for count, member in enumerate(self._current(base), 1):  # noqa: B007
            position, cid, fingerprint = member
            if position in others:
                others.remove(position)
            elif fingerprint:
                self._outworn[fingerprint[:_HASH]] = member
            if fingerprint is None:
                self._purged.append(cid)
            elif (key := fingerprint[:_HASH]) in keys:  # Partners returned it after a restore.
                pair = [keys[key], fingerprint[_HASH:] + cid.encode()]
                older, keys[key] = sorted(pair, key=self._issued)
                self._surplus.append(older[_HASH:].decode())
            elif position in restricted and log.why_hidden(position):
                keys[key] = _NO_DIGEST + cid.encode()
            else:
                keys[key] = fingerprint[_HASH:] + cid.encode()
        self._surplus += (row.cid for row in map(log.row, sorted(others)) if row)
        self._plan.counts["held"] = len(keys)
        self._choose_parent(base, count)

    def _load_only(self, previous: HeldVersion, members: list[DatasetMember]) -> None:
        plan, held = self._plan, previous.version.records
        for _, cid, fingerprint in members:
            if fingerprint:
                self._keys[fingerprint[:_HASH]] = fingerprint[_HASH:] + cid.encode()
        plan.replaced = [member.position for member in members]
        plan.counts.update(held=held, kept=held - len(members))
        self._choose_parent(previous.dataset, held)

    def _current(self, base: StoredDataset) -> Iterator[DatasetMember]:
        previous = self._plan.previous
        if previous:
            return previous.members(self._log)
        return self._log.datasets.members(base.id, base.committed)

    def _choose_parent(self, base: StoredDataset, held: int) -> None:
        log, plan = self._log, self._plan
        if versions.can_build_on(log, base, plan.previous, held):
            plan.parent = versions.latest_cid(log, base)
            plan.start = log.datasets.syncs.branch(base.id, base.committed).start
        else:
            self._outworn = {
                one.fingerprint[:_HASH]: one for one in self._current(base) if one.fingerprint
            }

    def holds_any(self) -> bool:
        """Whether the log has a record that is neither purged nor hidden."""
        return any(isinstance(h, bytes) and h[:_HASH] != _NO_DIGEST for h in self._keys.values())

    def take(self, record: SourceRecord) -> None:
        line, _, content, annotations = record
        key, digest, size = self._fingerprints.of(record)
        if not self._stays(line, key, digest):
            self._sign(line, key, digest, content, annotations, size)

    def take_again(self, member: DatasetMember) -> None:
        """Take a record of an earlier version. One that is withdrawn is signed anew."""
        if member.fingerprint:
            key, digest = member.fingerprint[:_HASH], member.fingerprint[_HASH:]
            if self._stays(0, key, digest):
                return
            for old in visible(self._log, [member.position]):
                noted = tuple(annotations_in(old.signed_quads(), old.header.node))
                self._sign(0, key, digest, old.content(), noted, len(old.data))
                return
        self._plan.counts["lost"] += 1

    def _stays(self, line: int, key: bytes, digest: bytes) -> bool:
        """Whether there is nothing to sign for a record, as it is in the log or is a duplicate."""
        held = self._keys.get(key)
        if isinstance(held, int):
            other = f"line {held}" if held else "another record"
            self._plan.problems.add(BadLine(line, f"It has the same key as {other}."))
            return True
        if held is None or not held.startswith(digest) or key in self._outworn:
            return False
        self._keys[key] = line
        self._kept.write(held[_HASH:])
        return True

    def _sign(
        self,
        line: int,
        key: bytes,
        digest: bytes,
        content: str | list[Quad],
        annotations: tuple[Annotation, ...],
        size: int,
    ) -> None:
        held = self._keys.get(key)
        replaces = held[_HASH:].decode() if isinstance(held, bytes) else None
        self._keys[key] = line
        self._size += size
        change = line, key + digest, content, annotations, replaces
        self._note("changed" if replaces else "added", change)

    def _note(self, kind: api.ChangeKind, change: tuple[object, ...]) -> None:
        plan = self._plan
        plan.counts[kind] += 1
        if self._sync.preview and plan.counts[kind] <= _PREVIEWED:
            _, _, content, _, replaces = PendingChange._make(change)
            old = next(visible(self._log, [self._log.position_of(replaces or "") or 0]), None)
            new = quads.split(content) if isinstance(content, str) else content
            before = plan.previous and plan.previous.version, old.content() if old else None
            plan.preview.append(
                shown_change(self._sync.domain, kind, before, (plan.description, new))
            )
        self._changes.append(change)
        if len(self._changes) >= _PART_CHANGES or self._size >= _PART_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._changes:
            path = self._sync.folder / str(len(self._plan.parts))
            path.write_bytes(pickle.dumps(self._changes))
            self._plan.parts.append(path)
            self._changes, self._size = [], 0

    def _unread(self) -> Iterator[str]:
        return (held[_HASH:].decode() for held in self._keys.values() if isinstance(held, bytes))

    def _renew_outworn(self) -> None:
        for key, member in self._outworn.items():
            if isinstance(self._keys[key], bytes):
                self.take_again(member)
            if isinstance(held := self._keys[key], bytes):  # It is hidden.
                self._surplus.append(held[_HASH:].decode())
                del self._keys[key]

    def finish(self) -> None:
        plan, append = self._plan, self._sync.append
        if append:
            self._renew_outworn()
            self._kept.writelines(map(str.encode, self._unread()))
        else:
            plan.counts["absent"] = sum(1 for _ in self._unread())
        for cid in chain(() if append else self._unread(), self._purged, self._surplus):
            self._note("removed", (0, b"", None, (), cid))
        self._flush()
        plan.counts["kept"] += self._kept.tell() // CID_BYTES
        if lost := plan.counts["lost"]:
            plan.warnings.append(f"{lost:,} of that version's records are purged, and stay out.")
