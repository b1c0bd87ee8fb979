"""Comparing what a site holds with a contract's latest checkpoint."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from factmesh.api.partners.receipts import Audit, Difference
from factmesh.assertion.dataset import is_commit
from factmesh.assertion.merkle import MerkleTree
from factmesh.errors import NotFound
from factmesh.federation.checkpoints.publisher import mark_of
from factmesh.federation.checkpoints.receipts import last_checkpoint, require_list
from factmesh.federation.checkpoints.runs import Run, Runs
from factmesh.federation.checkpoints.statements import Checkpoint
from factmesh.federation.checkpoints.tree import RunTree
from factmesh.federation.contracts.delegation import Delegations
from factmesh.federation.contracts.release_check import ReleaseCheck
from factmesh.federation.contracts.repository import ContractRecord
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.store import Entry, Inspection, Log
from factmesh.store.annotations import says_purged
from factmesh.store.arrivals import UNRECORDED, Arrivals

_STEP_ENTRIES = 1000


def audit(db: sqlite3.Connection, record: ContractRecord, listed: int) -> Audit:
    """Read all that the contract covers, and name up to `listed` differences of each kind."""
    require_list(record)
    signed, runs = last_checkpoint(db, record), Runs(db)
    checkpoint = signed.checkpoint.read(Checkpoint)
    run = runs.named(record.id, checkpoint.run)
    if run is None or run.size < checkpoint.sent:
        raise NotFound(
            "This site was restored, and lacks the list behind the latest checkpoint. "
            "A new checkpoint follows once the two sites are connected."
        )
    comparison = _Comparison(db, record, run, listed)
    problems = [
        f"A checkpoint was not countersigned: {other.dispute}"
        for other in runs.all(record.id)
        if other.dispute
    ]
    if comparison.compare_list(checkpoint.sent) != checkpoint.root:
        problems.append("This site's list of the deliveries does not give the checkpoint's root.")
    if record.outbound:
        comparison.find_left_out()
    else:
        comparison.find_undelivered()
    counts = comparison.counts
    return Audit(
        ok=not (problems or comparison.differences),
        at=times.write(signed.at),
        sent=checkpoint.sent,
        withheld=checkpoint.withheld,
        expired=checkpoint.expired,
        later=run.size - checkpoint.sent,
        **{name: counts[name] for name in ("held", "erased", "missing", "extra", "uncovered")},
        differences=comparison.differences,
        problems=problems,
        expired_earlier=max(
            (other.expired for other in runs.all(record.id) if other.number < run.number), default=0
        ),
    )


class _Comparison:
    def __init__(
        self, db: sqlite3.Connection, record: ContractRecord, run: Run, listed: int
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.differences: list[Difference] = []
        self._db = db
        self._log = Log(db)
        self._record = record
        self._run = run
        self._listed = listed
        self._in_run = bytearray(self._log.head().position + 1)

    def compare_list(self, size: int) -> bytes:
        """Look up each CID of the run, and return the root over the first `size`."""
        tree, absent = MerkleTree(), set()
        for cid in chain.from_iterable(RunTree(self._db, self._run).leaves(self._run.size)):
            entry = self._log.get(cid)
            is_new = not self._in_run[entry.cursor.position] if entry else cid not in absent
            if entry:
                self._in_run[entry.cursor.position] = True
            else:
                absent.add(cid)
            if tree.size < size:
                tree.extend([cid.encode()])
                if is_new:
                    self._check_held(cid, entry)
            elif entry and is_new and self._run.dispute:
                self._differs("extra", cid, "It was sent, and the checkpoint for it is disputed.")
        return tree.root()

    def find_left_out(self) -> None:
        """At a publisher: entries that the run has passed, and that the contract would send."""
        mark, record = mark_of(self._run), self._record
        release = ReleaseCheck(self._db, record.offer.publisher, times.now())
        due = {position for _, position in Delegations(self._db).regrants_after(mark.regrant, -1)}
        for entry in self._others(mark.position):
            # A dataset's commit may have gone under another contract with the same site.
            is_excused = entry.cursor.position in due or is_commit(entry.assertion.header)
            if is_excused or release.judge(record, entry).denial_reason or self._is_moot(entry):
                continue
            if entry.cursor.position <= self._run.start:
                self.counts["uncovered"] += 1
            else:
                self._differs("extra", entry.assertion.cid, "It fits, and was left out.")

    def _is_moot(self, entry: Entry) -> bool:
        """Whether this is a partner's notice that the subscriber has no use for.

        A notice that came with no forwarding permission is passed over, and its target may gain
        the permission later. The target then goes behind a notice, or not at all.
        """
        header, log = entry.assertion.header, self._log
        if header.source == self._record.offer.publisher or not header.retracts:
            return False
        target = log.get(header.retracts)
        if not target or Delegations(self._db).has_any(entry.cursor.position):
            return False
        if not self._in_run[target.cursor.position]:
            return target.cursor.position > self._run.start
        others = (log.position_of(notice.cid) or 0 for notice in log.notices(target.assertion))
        return not says_purged(entry.assertion) and any(self._in_run[at] for at in others)

    def find_undelivered(self) -> None:
        """At a subscriber: entries of the offered domains that no contract has brought."""
        for entry in self._others(times.FOREVER):
            brought_by = Arrivals(self._db).contract_of(entry.cursor.position)
            if brought_by in (UNRECORDED, self._record.id):
                self.counts["uncovered"] += 1
            elif brought_by is None:
                self._differs("extra", entry.assertion.cid, "No contract has brought it.")

    def _check_held(self, cid: str, entry: Entry | None) -> None:
        if entry is None and {*Inspection(self._db).purged_by(cid)} & {*self._record.offer.sources}:
            self.counts["erased"] += 1
        elif entry is None:
            self._differs("missing", cid, "It was refused on arrival, or has been lost.")
        elif _is_erased(entry):
            self.counts["erased"] += 1
        elif file_cid(entry.assertion.data) != cid:
            self._differs("missing", cid, "Its copy is damaged. Run `factmesh check`.")
        else:
            self.counts["held"] += 1

    def _others(self, until: int) -> Iterator[Entry]:
        """The entries of the offered domains that have content and are not in the run."""
        for pair in self._record.offer.pairs:
            step = [0]
            while step := self._log.positions(*pair, step[-1], _STEP_ENTRIES, until=until):
                entries = self._log.each([at for at in step if not self._in_run[at]])
                yield from (entry for entry in entries if not _is_erased(entry))

    def _differs(self, kind: str, cid: str, reason: str) -> None:
        self.counts[kind] += 1
        if self.counts[kind] <= self._listed:
            self.differences.append(Difference(kind, cid, reason))


def _is_erased(entry: Entry) -> bool:
    return entry.purged or bool(entry.assertion.header.transient and not entry.assertion.data)
