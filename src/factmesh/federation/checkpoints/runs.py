"""The stored runs of each contract, and their countersigned checkpoints.

A run is an append-only list of the CIDs that were sent. A run that continues another shares the
first `base` CIDs with its parent, so it covers all that the parent covered up to there.
"""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import msgspec

from factmesh.federation.checkpoints.statements import Checkpoint, Countersigned, digest_of
from factmesh.formats import times
from factmesh.store import Repository, own_tables
from factmesh.store.restore_record import Restore


class Run(NamedTuple):
    """A run's row. `number` is local, and `id` is what both parties call it."""

    contract: str
    id: bytes
    began: int
    whole: bool
    start: int = 0
    """The position in the publisher's log after which the run began."""
    previous: bytes = b""
    secret: bytes = b""
    """The publisher's key for slips."""
    parent: int | None = None
    base: int = 0
    restored: int = 0
    """The time of this site's last restore before the run."""
    batches: int = 0
    size: int = 0
    withheld: int = 0
    expired: int = 0
    state: bytes = b""
    """MessagePack: the publisher's feed cursor, or what the subscriber keeps of recent batches."""
    dispute: str | None = None
    """Why the last checkpoint was not countersigned."""
    number: int = 0

    @property
    def counts(self) -> tuple[int, int, int]:
        return self.size, self.withheld, self.expired


_COLUMNS = """contract, id, began, whole, start, previous, secret, parent, base, restored,
    batches, size, withheld, expired, state, dispute"""
_RUNS = f"SELECT {_COLUMNS}, number FROM runs WHERE"
_ADD = f"INSERT INTO runs ({_COLUMNS}) VALUES ({', '.join('?' * (len(Run._fields) - 1))})"


class Runs(Repository):
    """Reads and writes runs and countersigned checkpoints."""

    def at(self, number: int) -> Run | None:
        return self._first("number = ?", number)

    def named(self, contract: str, id_: bytes) -> Run | None:
        return self._first("contract = ? AND id = ?", contract, id_)

    def latest(self, contract: str) -> Run | None:
        return self._first("contract = ? ORDER BY number DESC LIMIT 1", contract)

    def all(self, contract: str) -> list[Run]:
        """A contract's runs, the latest first."""
        rows = self._db.execute(f"{_RUNS} contract = ? ORDER BY number DESC", (contract,))
        return list(map(Run._make, rows))

    def add(self, run: Run) -> Run:
        run = run._replace(restored=self._last_restore(), dispute=None)
        return run._replace(number=self._db.execute(_ADD, run[:-1]).lastrowid or 0)

    def restored_during(self, run: Run) -> bool:
        return run.restored != self._last_restore()

    def advance(self, run: Run) -> None:
        self._db.execute(
            """UPDATE runs SET batches = ?, size = ?, withheld = ?, expired = ?, state = ?
            WHERE number = ?""",
            (run.batches, *run.counts, run.state, run.number),
        )

    def set_dispute(self, run: Run, reason: str | None) -> None:
        query = "UPDATE runs SET dispute = ? WHERE contract = ? AND id = ?"
        self._db.execute(query, (reason, run.contract, run.id))

    def unused(self, contract: str) -> list[Run]:
        """The runs that no checkpoint, dispute or other run refers to."""
        query = f"""{_RUNS} contract = ?1 AND dispute IS NULL
            AND number NOT IN (SELECT parent FROM runs WHERE contract = ?1 AND parent NOT NULL)
            AND NOT EXISTS (SELECT 1 FROM checkpoints WHERE contract = ?1 AND run = runs.id)"""
        return list(map(Run._make, self._db.execute(query, (contract,))))

    def delete(self, runs: Iterable[Run]) -> None:
        self._db.executemany("DELETE FROM runs WHERE number = ?", [(run.number,) for run in runs])

    def add_checkpoint(self, signed: Countersigned) -> None:
        body, data = signed.checkpoint.read(Checkpoint), msgspec.msgpack.encode(signed)
        self._db.execute(
            """INSERT OR IGNORE INTO checkpoints (contract, run, digest, at, signed)
            VALUES (?, ?, ?, ?, ?)""",
            (body.contract, body.run, digest_of(signed.checkpoint), signed.at, data),
        )

    def checkpoint(
        self, contract: str, by: int = times.FOREVER, run: bytes | None = None
    ) -> Countersigned | None:
        """The last checkpoint that both parties had signed by a time, optionally in one run."""
        return next(self.checkpoints(contract, by, run), None)

    def checkpoints(self, contract: str, by: int, run: bytes | None) -> Iterator[Countersigned]:
        """The same, and then each earlier one."""
        query = f"""SELECT signed FROM checkpoints WHERE contract = :contract AND at <= :by
            {"" if run is None else "AND run = :run"}
            ORDER BY at DESC, rowid DESC LIMIT 1 OFFSET :skipped"""
        values = {"contract": contract, "by": by, "run": run}
        for skipped in count():
            if (data := self._value(query, {**values, "skipped": skipped})) is None:
                return
            yield msgspec.msgpack.decode(data, type=Countersigned)

    def first_time(self, contract: str) -> int | None:
        return self._value("SELECT min(at) FROM checkpoints WHERE contract = ?", (contract,))

    def delete_checkpoints(self, contract: str, kept: int = 0) -> None:
        """Delete all but the latest `kept`."""
        self._db.execute(
            """DELETE FROM checkpoints WHERE rowid IN (SELECT rowid FROM checkpoints
            WHERE contract = ? ORDER BY at DESC, rowid DESC LIMIT -1 OFFSET ?)""",
            (contract, kept),
        )

    def _last_restore(self) -> int:
        restore = Restore.read(self._db)
        return restore.at if restore else 0

    def _first(self, condition: str, *values: object) -> Run | None:
        row = self._db.execute(f"{_RUNS} {condition}", values).fetchone()
        return Run._make(row) if row else None


own_tables(__name__, "runs", "checkpoints", on_purge=None)
