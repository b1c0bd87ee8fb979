"""Selects the assertions for an export, and verifies and stores those of an import."""

import sqlite3
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from typing import IO

import trio

from factmesh.api.maintenance import Imported
from factmesh.assertion import Assertion, verify
from factmesh.assertion.dataset import is_commit
from factmesh.config.limits import Limits
from factmesh.errors import Refused, Unavailable, excerpt
from factmesh.exchange.ingest.partner_shapes import PartnerShapeCheck, Verdicts, inputs_of
from factmesh.exchange.workers.pool import WorkerPool
from factmesh.federation.contracts.key_trust import KeyHistories, key_denial_reason
from factmesh.federation.sync.admission import admit
from factmesh.federation.sync.recovery import reconcile
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.keys import KeyHistory, Keyring
from factmesh.node.maintenance.archives import ArchiveItem, read_items
from factmesh.node.maintenance.repair import repair_entry
from factmesh.store import Database, Inspection, Log, Objects, connect, signer_of
from factmesh.store.purges import invalidate_index

_STEP_POSITIONS = 50_000
_STEP_BYTES = 1 << 20

Verified = list[tuple[Assertion, dict[str, bytes]]]
_Tally = tuple[Counter[str], list[str], set[tuple[str | None, str]]]


def exported(
    path: Path, source: str | None, domains: tuple[str, ...]
) -> Generator[ArchiveItem, None, None]:
    """Yield items to export. Notices come first, so an import never shows retracted data.

    Datasets' commits come last, the latest first, so an import shows no part of a version.
    """
    commits = []
    with closing(connect(path)) as db:
        log, objects, now = Log(db), Objects(db), times.now()
        db.execute("BEGIN")
        steps = range(0, log.head().position, _STEP_POSITIONS)
        for is_notice, after in product((True, False), steps):
            chosen = partial(
                log.positions, after=after, until=after + _STEP_POSITIONS, notices=is_notice
            )
            positions = {p for name in domains or [None] for p in chosen(source, name)}
            for position in sorted(positions):
                entry = log.at(position)
                assertion, header = entry.assertion, entry.assertion.header
                if not header.is_notice and entry.why_hidden(now):
                    continue
                files = {cid: objects.get(cid) or b"" for cid in header.attachments}
                for cid, data in ((assertion.cid, assertion.data), *files.items()):
                    if file_cid(data) != cid:
                        raise Unavailable(f"{cid} is damaged. Run `factmesh check`.")
                item = ArchiveItem(assertion.cid, assertion.data, files)
                if is_commit(header):
                    commits.append(item)
                else:
                    yield item
    yield from reversed(commits)


class Import:
    """One import of an export file.

    A file gives no forwarding permission, and its key histories are trusted no more than a
    forwarder's.
    """

    def __init__(
        self, database: Database, keyring: Keyring, workers: WorkerPool, limits: Limits
    ) -> None:
        self._workers = workers
        self._database = database
        self._keyring = keyring
        self._limits = limits
        self._counts: Counter[str] = Counter()
        self._refusals: list[str] = []
        self._suspect: set[tuple[str | None, str]] = set()
        """The targets and sources of notices that are signed with a retired key."""
        self._verdicts: Verdicts = {}
        self._nonconforming: set[str] = set()
        """The CIDs of the assertions that this site's shapes refused."""

    async def run(self, file: IO[bytes]) -> Imported:
        """Import the file. A truncated or altered file is refused before anything is stored."""
        await trio.to_thread.run_sync(self._read_through, file)
        head = self._database.head
        with closing(self._steps(file)) as steps:
            while step := await trio.to_thread.run_sync(next, steps, None):
                shape_check = PartnerShapeCheck(self._database.reader, self._keyring.identity.site)
                self._verdicts = await shape_check.judge(self._workers, [item[0] for item in step])
                before = self._counts, self._refusals, self._suspect
                await self._database.write(partial(self._store, before, step))
        if self._counts["stored"]:
            await self._database.write(lambda db: reconcile(db, self._keyring.identity, head))
        log = Log(self._database.reader)
        for target, _ in self._suspect:
            if target and log.position_of(target) and not log.is_withdrawn(target):
                self._refuse(f"The notice for {target} is under a retired key.")
        stored, held, purged, refused = (
            self._counts[name] for name in ("stored", "held", "purged", "refused")
        )
        return Imported(stored, held, purged, refused, self._refusals)

    def _read_through(self, file: IO[bytes]) -> None:
        file.seek(0)
        for _ in read_items(file, self._limits):
            pass
        file.seek(0)

    def _steps(self, file: IO[bytes]) -> Generator[Verified, None, None]:
        step: Verified = []
        size = 0
        for item in read_items(file, self._limits):
            try:
                if len(item.data) > self._limits.assertion_bytes:
                    raise self._limits.exceeded("assertion_bytes", "It")
                step.append((verify(item.data), item.files))
            except Refused as error:
                self._refuse(f"{item.cid}: {error}")
            if (size := size + len(item.data) + sum(map(len, item.files.values()))) > _STEP_BYTES:
                yield from [step] if step else []
                step, size = [], 0
        yield from [step] if step else []

    def _store(self, before: _Tally, step: Verified, db: sqlite3.Connection) -> None:
        """Store a batch, starting from the saved tally, as a cluster may run the write twice."""
        counts, refusals, suspect = before
        self._counts, self._refusals, self._suspect = counts.copy(), refusals.copy(), suspect.copy()
        log, identity = Log(db), self._keyring.identity
        shape_check = PartnerShapeCheck(db, identity.site)
        for assertion, files in step:
            if log.is_purged(assertion.cid):
                self._counts["purged"] += 1
            elif position := log.position_of(assertion.cid):
                self._counts["held"] += 1
                _repair(db, position, assertion, files)
            elif reason := self._denial_reason(db, assertion):
                if assertion.header.is_notice:  # Its source has probably signed it again.
                    self._suspect.add((assertion.header.retracts, assertion.header.source))
                else:
                    self._refuse(f"{assertion.cid} is refused, as {reason}.")
            elif reason := self._violation(shape_check, assertion):
                self._nonconforming.add(assertion.cid)
                self._refuse(f"{assertion.cid} is refused. {reason}")
            elif admit(db, identity, [assertion], files):
                self._counts["stored"] += 1
            else:
                self._refuse(f"{assertion.cid} is refused, as an attachment is not in the file.")

    def _violation(self, shape_check: PartnerShapeCheck, assertion: Assertion) -> str | None:
        own = assertion.header.source == self._keyring.identity.site
        if not own and (cids := self._nonconforming.intersection(inputs_of(assertion.header))):
            return f"It is derived from {min(cids)}, which was refused."
        return shape_check.violation(assertion, self._verdicts)

    def _denial_reason(self, db: sqlite3.Connection, assertion: Assertion) -> str | None:
        header, own = assertion.header, self._keyring.identity.history
        known = own if header.source == own.site else KeyHistories(db).of(header.source)
        claimed = KeyHistory.read(header.key_history) if header.key_history else None
        if known and claimed and claimed.extends(known):
            known = claimed if known is own else KeyHistories(db).learn(claimed)
        if known and claimed and not known.data.startswith(claimed.data):
            return "its key history is not the one that is known of its source"
        if header.source == own.site:
            return "its key was declared stolen" if signer_of(header) in own.stolen else None
        if (assertion.cid, header.source) in self._suspect and not Log(db).notices(assertion):
            return "it is withdrawn by a notice under a retired key"
        return key_denial_reason(header, known)

    def _refuse(self, reason: str) -> None:
        self._counts["refused"] += 1
        if len(self._refusals) < self._limits.listed_problems:
            self._refusals.append(excerpt(reason, 500))


def _repair(
    db: sqlite3.Connection, position: int, assertion: Assertion, files: dict[str, bytes]
) -> None:
    if Inspection(db).entry(position).data not in (b"", assertion.data):
        repair_entry(db, position, assertion)
        invalidate_index(db)
    for cid in files.keys() & assertion.header.attachments:
        if Objects(db).get(cid) != files[cid]:
            Objects(db).repair(cid, files[cid])
