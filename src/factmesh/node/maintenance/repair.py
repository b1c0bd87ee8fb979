"""`factmesh check`: runs the verifier process, and repairs the damage that it reports."""

import sqlite3
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from functools import partial

import trio

from factmesh.api.maintenance import Checkup, Damage
from factmesh.assertion import Assertion, verify
from factmesh.cluster.membership import Membership
from factmesh.config.home import Home
from factmesh.config.limits import Limits
from factmesh.errors import NoDaemon, Refused, Unavailable
from factmesh.exchange.core.forks import settle_forks
from factmesh.federation.contracts.delegation import Delegations
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.sync.wire import MOST_WANTED, Copies
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.keys import Keyring
from factmesh.node.maintenance.verify import Defect, main
from factmesh.runtime.child import Child, ChildDied
from factmesh.store import Database, Inspection, Log, Objects
from factmesh.store.purges import invalidate_index

Ask = Callable[[str, tuple[str, ...]], Awaitable[Copies | None]]

_MAX_LISTED = 1000
_MAX_CARRIERS = 8


def check_at_rest(home: Home, limits: Limits) -> Checkup:
    """Run the check while the daemon is stopped. Nothing can be fetched from peers."""
    if Membership.load(home):
        raise NoDaemon(
            f"A member repairs its log through the cluster. Start it with {home.command('run')}."
        )
    with home.lock(transient=True):
        home.data.mkdir(0o700, exist_ok=True)
        with closing(Database(home.log)) as database:
            return trio.run(Check(home, database, limits, None).run)


class Check:
    """One run of the check. `ask` fetches copies from partners and from the cluster's `members`."""

    def __init__(
        self,
        home: Home,
        database: Database,
        limits: Limits,
        ask: Ask | None,
        members: Sequence[str] = (),
    ) -> None:
        self._members = members
        self._home = home
        self._database = database
        self._limits = limits
        self._ask = ask
        self._damage: list[Damage] = []
        self._repaired: Counter[bool] = Counter()
        self._wanted: dict[str, tuple[str, Defect]] = {}
        self._silent: set[str] = set()
        self._reindex = False

    async def run(self) -> Checkup:
        checked = {}
        child = await Child[None].start(self._limits.process_bytes, main, self._home)
        try:
            while message := await child.receive():
                kind, result = message
                if isinstance(result, Defect):
                    await self._repair(kind, result)
                else:
                    checked[kind] = result
                    await self._fetch()
        except ChildDied:
            raise Unavailable("The check's process has died. See the daemon's log.") from None
        finally:
            await child.aclose()
            if self._reindex:  # The index may have skipped or trusted damaged entries.
                with trio.CancelScope(shield=True):
                    await self._write(invalidate_index)
        return Checkup(checked, self._repaired[True], self._repaired[False], self._damage)

    async def _repair(self, kind: str, defect: Defect) -> None:
        remedy = None
        match defect.repair:
            case "fetch":
                self._wanted[defect.name] = kind, defect
                if len(self._wanted) >= MOST_WANTED:
                    await self._fetch()
                return
            case "rebuild" if await self._write(invalidate_index):
                remedy = "It is rebuilt from the log."
            case "rewrite" if await self._write(partial(_rewrite, defect.position)):
                remedy = "It was rewritten."
            case "settle" if await self._write(partial(self._settle, defect.name)):
                remedy = "The last of them has superseded the others."
            case "remove" if await self._write(lambda db: Objects(db).remove(defect.name)):
                remedy = "It was removed, as no assertion names it."
        self._note(kind, defect, remedy)

    def _settle(self, cid: str, db: sqlite3.Connection) -> None:
        settle_forks(db, Keyring.load(self._home).identity, [cid])

    async def _fetch(self) -> None:
        """Fetch damaged data. A CID may be private, so only partners in its domain are asked."""
        asking = {name: dict.fromkeys(self._wanted) for name in self._members}
        with suppress(sqlite3.DatabaseError, ValueError):
            db = self._database.reader
            contracts = ContractRepository(db)
            records = [record for record in contracts.all() if contracts.is_partner(record.partner)]
            for kind, defect in self._wanted.values():
                for cid, *pair in _carriers(db, kind, defect):
                    for record in records:
                        if tuple(pair) in record.offer.pairs:
                            asking.setdefault(record.partner, {})[cid] = None
        for partner, cids in asking.items():
            await self._fetch_from(partner, tuple(cids))
        for kind, defect in self._wanted.values():
            self._note(kind, defect, None)
        self._wanted.clear()

    async def _fetch_from(self, partner: str, cids: tuple[str, ...]) -> None:
        while self._ask and self._wanted and cids and partner not in self._silent:
            if (copies := await self._ask(partner, cids[:MOST_WANTED])) is None:
                self._silent.add(partner)
                return
            cids = cids[copies.more or MOST_WANTED :]
            for data in (*copies.files, *copies.objects):
                cid = await trio.to_thread.run_sync(file_cid, data)
                if cid in self._wanted:
                    kind, defect = self._wanted[cid]
                    if await self._write(partial(_put, kind, defect, data)):
                        del self._wanted[cid]
                        self._note(kind, defect, f"It was fetched again from {partner}.")

    async def _write(self, work: Callable[[sqlite3.Connection], object]) -> bool:
        """Try a repair and return whether it worked. A failure must not end the check."""
        try:
            await self._database.write(work)
        except (Unavailable, Refused, sqlite3.DatabaseError):
            return False
        return True

    def _note(self, kind: str, defect: Defect, remedy: str | None) -> None:
        self._reindex |= kind == "assertion" and bool(remedy)
        self._repaired[bool(remedy)] += 1
        if self._repaired[bool(remedy)] <= _MAX_LISTED:
            self._damage.append(Damage(kind, defect.name, defect.problem, remedy))


def _carriers(db: sqlite3.Connection, kind: str, defect: Defect) -> list[tuple[str, str, str]]:
    """Return the CID, source and domain of the assertions that carry the damaged data."""
    positions = [defect.position]
    if kind != "assertion":
        positions = Inspection(db).attaching(defect.name, _MAX_CARRIERS)
    return [(row.cid, row.source, row.domain) for row in map(Log(db).row, positions) if row]


def _rewrite(position: int, db: sqlite3.Connection) -> None:
    repair_entry(db, position, verify(Inspection(db).entry(position).data))


def _put(kind: str, defect: Defect, data: bytes, db: sqlite3.Connection) -> None:
    if kind == "assertion":
        repair_entry(db, defect.position, verify(data))
    elif Objects(db).repair(defect.name, data):
        Delegations(db).regrant([defect.position], times.now())


def repair_entry(db: sqlite3.Connection, position: int, assertion: Assertion) -> None:
    """Rewrite a log entry and offer it again, as a subscriber may have refused the damaged copy."""
    if not Log(db).positions(after=position - 1, until=position, purged=True):
        Log(db).rewrite(position, assertion)
        Delegations(db).regrant([position], times.now())
