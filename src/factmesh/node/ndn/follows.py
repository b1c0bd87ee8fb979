"""Grants that travel under contracts, at the reader's site: their rows become its time series.

Each row is a measurement that this site signs, derived from the assertion that brought the grant.
So it leaves the site only if the producer allows forwarding, and it is purged with that assertion.
"""

import sqlite3
from contextlib import aclosing
from functools import partial

import msgspec
import trio

from factmesh.api.ndn import NdnFollow
from factmesh.assertion import Assertion
from factmesh.config.home import Home
from factmesh.errors import FactmeshError, Refused, Unavailable
from factmesh.exchange.context import ExchangeContext
from factmesh.exchange.core.message import Message, PublishOptions
from factmesh.exchange.retention.purge import purge
from factmesh.exchange.workers.process import Sealed, Worker
from factmesh.federation.admin import FederationAdmin
from factmesh.federation.contracts.contract import Ticket, check_offer, contract_id
from factmesh.federation.contracts.criteria import Criteria
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.erasure.content import held_content
from factmesh.formats import media_types, times
from factmesh.ndn.consumer.follow_step import FollowStep
from factmesh.ndn.process import follow
from factmesh.ndn.wire import addresses
from factmesh.node.ndn.followed_rows import FollowedRows, FollowRecord
from factmesh.node.ndn.offers import reader_of
from factmesh.runtime.child import Child, ChildDied
from factmesh.runtime.tasks import Signal, supervise
from factmesh.store import Entry, Log, annotations

_PURGED_AT_ONCE = 500
_SWEEP_PAUSE_SECONDS = 1
_NO_MEASUREMENT = "It has no number, or the domain's model refuses it."


class _GrantMessage(msgspec.Struct):
    grant: str


class _Dated(msgspec.Struct):
    time: str


def _time_of(row: Assertion) -> int:
    return times.read(msgspec.json.decode(annotations.json_of(row) or "", type=_Dated).time)


def _request(_: Worker, reader: str, home: Home) -> tuple[str, bytes]:
    """Return a reader's request, and the seed of its key."""
    from factmesh.ndn import grant_files  # noqa: PLC0415 (The daemon must not load it.)

    return grant_files.request(reader, home.path), grant_files.seed_of(reader, home)


def _takes_rows(db: sqlite3.Connection, contract: str, grant: str) -> bool:
    in_force = ContractRepository(db).find(contract).in_force(times.now())
    return in_force and not Log(db).is_withdrawn(grant)


class GrantFollows:
    """Accepts offers of grants, and runs a process for each that reads its rows."""

    def __init__(self, home: Home, context: ExchangeContext, admin: FederationAdmin) -> None:
        self._home = home
        self._context = context
        self._database = database = context.database
        self._admin = admin
        self._rows = FollowedRows(database.reader)
        self._troubles: dict[str, str] = {}
        self._changed = Signal()
        database.on_row_change("follows", ("contract", "address"), lambda _: self._changed.notify())

    async def follow(self, ticket: Ticket, domain: str | None, connect: str | None) -> NdnFollow:
        """Accept a ticket, or change where an accepted one's forwarder is reached."""
        contract, (_, offer) = contract_id(ticket.statement), check_offer(ticket.statement)
        if not offer.ndn:
            raise Refused("The ticket offers no NDN grant. Use `factmesh contract accept`.")
        try:
            address = addresses.forwarder_address(connect or offer.ndn)
        except ValueError as error:
            raise Refused(f"{error}.") from None
        if isinstance(address, str) and not connect:
            raise Refused(f"The forwarder is a Unix socket. To use it: --connect {offer.ndn}")
        known = self._rows.follows().get(contract)
        domain = domain or (known.domain if known else f"ndn-{contract[:8]}")
        self._rows.check_domain(contract, domain)
        if known:
            seed = known.seed
        else:
            workers, reader = self._context.workers, reader_of(contract)
            request, seed = await workers.call("message_seconds", _request, reader, self._home)
            await self._admin.accept(ticket, Criteria(), (), request)
        uri = addresses.to_uri(address)
        await self._database.write(lambda db: FollowedRows(db).put(contract, domain, uri, seed))
        return self._described(self._rows.follows()[contract])

    def report(self) -> list[NdnFollow]:
        return list(map(self._described, self._rows.follows().values()))

    def _described(self, record: FollowRecord) -> NdnFollow:
        contract = self._admin.reports.show(record.contract)
        grant = self._grant(record.contract)
        return NdnFollow(
            record.contract,
            contract.partner,
            record.domain,
            record.address,
            contract.state if grant or contract.state != "active" else "waiting",
            grant.assertion.cid if grant else None,
            self._rows.count(record.id),
            record.refused,
            self._troubles.get(record.contract) or contract.last_error,
            record.refusal,
        )

    async def run(self) -> None:
        running: dict[tuple[str, str], trio.CancelScope] = {}

        async def keep(contract: str, scope: trio.CancelScope) -> None:
            lease, task = f"follow {contract[:8]}", partial(self._follow, contract)
            with scope:
                async with trio.open_nursery() as tasks:
                    hold = partial(self._database.leases.hold, lease, task)
                    tasks.start_soon(supervise, "Following an NDN grant", hold)
                    sweep = partial(self._purge_returned, contract)
                    tasks.start_soon(supervise, "Purging returned NDN rows", sweep)

        async with trio.open_nursery() as nursery:
            while True:
                changed = self._changed.next_event
                wanted = {(one.contract, one.address) for one in self._rows.follows().values()}
                for key in running.keys() - wanted:
                    running.pop(key).cancel()
                for key in wanted - running.keys():
                    running[key] = trio.CancelScope()
                    nursery.start_soon(keep, key[0], running[key])
                await changed.wait()

    def _grant(self, contract: str) -> Entry | None:
        """Return the assertion that brought a contract's grant, once it has come."""
        log, record = Log(self._database.reader), ContractRepository(self._database.reader)
        found = log.positions(*record.find(contract).offer.pairs[0], limit=1, notices=False)
        return log.at(found[0]) if found else None

    async def _awaited_grant(self, contract: str) -> Entry:
        while not (grant := self._grant(contract)):
            await self._database.grown.next_event.wait()
        return grant

    async def _purge_returned(self, contract: str) -> None:
        """Purge the measurements that a partner returns after a restore, or that a merge adds.

        Their rows are unknown, so no withdrawal could reach them. The follower reads those rows
        again, as its progress is as old as the table `followed_rows`.
        """
        grant = (await self._awaited_grant(contract)).assertion.cid
        site, log = self._context.keyring.identity.site, Log(self._database.reader)
        domain, checked = self._rows.follows()[contract].domain, 0
        while True:
            grown = self._database.grown.next_event
            found = log.positions(
                site, domain, checked, _PURGED_AT_ONCE, notices=False, purged=False
            )
            cids = [
                one.cid
                for one in (entry.assertion for entry in log.each(self._rows.unlisted(found)))
                if one.header.kind == "measurement" and one.header.derived_from == (grant,)
            ]
            if cids:
                await self._database.write(partial(self._purge_cids, cids))
            if found:
                checked = found[-1]
                await trio.lowlevel.checkpoint()
            else:
                await grown.wait()
                await trio.sleep(_SWEEP_PAUSE_SECONDS)

    async def _follow(self, contract: str) -> None:
        grant = await self._awaited_grant(contract)
        if not self._is_finished(record := self._rows.follows()[contract], grant.assertion.cid):
            try:
                await self._read(record, grant.assertion)
            except FactmeshError as error:
                self._troubles[contract] = str(error)
                raise
        self._troubles.pop(contract, None)
        if self._rows.follows()[contract].progress:  # It names the streams of rows that are gone.
            await self._database.write(lambda db: FollowedRows(db).advance(record.id, b"", 0, None))

    def _is_finished(self, record: FollowRecord, grant: str) -> bool:
        """Whether no more rows can come, and none are left that the producer could withdraw."""
        is_open = _takes_rows(self._database.reader, record.contract, grant)
        return not (is_open or self._rows.has_rows(record.id))

    async def _read(self, record: FollowRecord, grant: Assertion) -> None:
        try:
            text = msgspec.json.decode(annotations.json_of(grant) or "", type=_GrantMessage).grant
        except ValueError:
            raise Refused("The producer has sent something else than a grant.") from None
        key = reader_of(record.contract), record.seed
        arguments = *key, text, self._home, record.address, record.progress
        child = await Child[None].start(self._context.limits.process_bytes, follow, *arguments)
        async with aclosing(child):
            while not self._is_finished(record, grant.cid):
                try:
                    message = await child.receive()
                except ChildDied:
                    raise Unavailable("The follower's process has ended.") from None
                if isinstance(message, FactmeshError):
                    raise message
                if isinstance(message, str):
                    self._troubles[record.contract] = message
                else:
                    await self._store(record, grant.cid, message)
                    record = record._replace(progress=message.progress)

    async def _store(self, record: FollowRecord, grant: str, step: FollowStep) -> None:
        """Purge a step's withdrawn rows, and then store its new rows with its progress."""
        may_be_more = bool(step.withdrawn)
        while may_be_more:
            may_be_more = await self._database.write(partial(self._purge, record, step))
        for serials, before in step.withdrawn_before:
            await self._purge_older(record, step.stream, serials, before)
        options = PublishOptions(
            media_types.JSON, record.domain, measurement=True, derived_from=(grant,)
        )
        batch = [Message(0, data) for data in step.messages.values()]
        outcomes = await self._context.workers.seal(batch, options) if batch else []
        sealed = {
            serial: outcome.assertion
            for serial, outcome in zip(step.messages, outcomes, strict=True)
            if isinstance(outcome, Sealed)
        }
        # The worker's errors may quote a row, which must not outlast its withdrawal.
        refusals = step.refusals + [_NO_MEASUREMENT] * (len(batch) - len(sealed))

        def write(db: sqlite3.Connection) -> None:
            log, rows = Log(db), FollowedRows(db)
            rows.check_progress(record.id, record.progress)
            if _takes_rows(db, record.contract, grant):
                first = log.head().position + 1
                log.append(sealed.values())
                for position, (serial, assertion) in enumerate(sealed.items(), first):
                    log.derivations.record(assertion)
                    rows.add(position, record.id, step.stream, serial)
            rows.advance(record.id, step.progress, len(refusals), next(iter(refusals), None))

        await self._database.write(write)

    def _purge(self, record: FollowRecord, step: FollowStep, db: sqlite3.Connection) -> bool:
        """Purge some of a step's withdrawn rows, and return whether there were any."""
        rows, found = FollowedRows(db), list[int]()
        rows.check_progress(record.id, record.progress)
        for serials in step.withdrawn:
            found += rows.positions(record.id, step.stream, serials, _PURGED_AT_ONCE - len(found))
        if cids := [entry.assertion.cid for entry in Log(db).each(sorted(set(found)))]:
            self._purge_cids(cids, db)
        return bool(cids)

    async def _purge_older(
        self, record: FollowRecord, stream: str, serials: range, before: int
    ) -> None:
        """Purge those of a stream's rows with these serial numbers that are dated before a time."""
        log = Log(self._database.reader)
        while found := self._rows.positions(record.id, stream, serials, _PURGED_AT_ONCE):
            rows = (entry.assertion for entry in log.each(sorted(found)))
            if cids := [row.cid for row in rows if _time_of(row) < before]:
                await self._database.write(partial(self._purge_cids, cids))
            serials = range(max(found.values()) + 1, serials.stop)
            await trio.lowlevel.checkpoint()

    def _purge_cids(self, cids: list[str], db: sqlite3.Connection) -> None:
        purge(db, self._context.keyring.identity, cids, held=held_content(db))
