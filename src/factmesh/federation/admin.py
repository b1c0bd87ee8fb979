"""The operator's commands for contracts, public domains and keys, on a running site."""

import sqlite3
from collections.abc import Callable
from typing import TypeVar

import trio
from msgspec.structs import replace

from factmesh.api.partners import contracts as replies
from factmesh.errors import NotFound, Refused
from factmesh.federation.contracts import commands
from factmesh.federation.contracts.contract import (
    Offer,
    Ticket,
    check_offer,
    contract_id,
    sign_offer,
)
from factmesh.federation.contracts.criteria import Criteria
from factmesh.federation.contracts.key_trust import KeyHistories
from factmesh.federation.contracts.preview import preview
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.contracts.repository import ContractRecord, ContractRepository
from factmesh.federation.directory.profiles import Profiles, enclosed_in
from factmesh.federation.service import Federation
from factmesh.federation.status import ContractStatus
from factmesh.formats import times
from factmesh.keys import Identity, Keyring
from factmesh.p2p.multiaddrs import Address
from factmesh.store import Database

Result = TypeVar("Result")


class FederationAdmin:
    """Runs the operator's federation commands."""

    def __init__(self, keyring: Keyring, database: Database, federation: Federation) -> None:
        self.reports = ContractStatus(keyring.identity.site, database.reader, federation)
        self._keyring = keyring
        self._database = database
        self._federation = federation

    async def offer(
        self, terms: Offer, addresses: tuple[str, ...], count_seconds: float, *, dry_run: bool
    ) -> replies.Offered:
        """Preview and make an offer. `addresses` are the subscriber's, for us to dial."""
        addresses = _dialable(addresses)
        sign_offer(self._keyring.identity, terms)
        counted = await trio.to_thread.run_sync(  # type: ignore[call-arg]
            preview, self._database.path, terms, count_seconds, abandon_on_cancel=True
        )
        if dry_run:
            return counted

        def write(db: sqlite3.Connection, identity: Identity) -> Ticket:
            statement = commands.offer(db, identity, terms)
            ContractRepository(db).learn_addresses(terms.subscriber, addresses)
            return Ticket(statement, self._federation.addresses, Profiles(db).own(identity))

        ticket = await self._write(write)
        return replace(counted, id=contract_id(ticket.statement), ticket=str(ticket))

    async def accept(
        self, ticket: Ticket, narrowing: Criteria, addresses: tuple[str, ...], reader: str = ""
    ) -> replies.Contract:
        """Accept a ticket. `addresses` are the publisher's, tried before the ticket's."""
        addresses = _dialable(addresses + ticket.addresses)
        _check_offered(check_offer(ticket.statement)[1], narrowing)
        profile = enclosed_in(ticket)

        def write(db: sqlite3.Connection, identity: Identity) -> ContractRecord:
            record = commands.accept(db, identity, ticket.statement, narrowing, times.now(), reader)
            ContractRepository(db).learn_addresses(record.partner, addresses)
            if profile:
                Profiles(db).put_if_newer(profile)
            return record

        return self.reports.contract(await self._write(write))

    async def subscribe(
        self, address: str, source: str | None, domain: str, narrowing: Criteria
    ) -> replies.Contract:
        (address,) = _dialable((address,))
        answer = await self._federation.handshake.request_offer(address, source, domain)
        statement = answer.offer
        _, offer = check_offer(statement)
        if not offer.open or offer.pairs != [(source or offer.publisher, domain)]:
            raise Refused("The other site has offered something else than was asked for.")
        for record in ContractRepository(self._database.reader).with_partner(offer.publisher):
            same = record.offer.open and record.offer.pairs == offer.pairs and not record.outbound
            if same and record.narrowing == narrowing and record.in_force(times.now()):
                statement = record.statement
        return await self.accept(Ticket(statement, (address,), answer.profile), narrowing, ())

    async def end(self, contract: str) -> replies.Contract:
        record = await self._write(lambda db, own: commands.end(db, own, contract, times.now()))
        return self.reports.contract(record)

    async def add_address(self, contract: str, address: str) -> replies.Contract:
        contracts = ContractRepository(self._database.reader)
        record, addresses = contracts.find(contract), _dialable((address,))
        if not contracts.is_partner(record.partner):
            raise Refused("That is a subscriber to a public domain, and those are never dialled.")
        await self._database.write(
            lambda db: ContractRepository(db).learn_addresses(record.partner, addresses)
        )
        return self.reports.contract(record)

    async def open_domain(self, source: str, domain: str) -> None:
        unconfirmed = PublicDomains(self._database.reader).is_held(source, domain)
        await self._database.write(lambda db: PublicDomains(db).open(source, domain, times.now()))
        if unconfirmed:
            self._federation.reconnect_public_subscribers()
        self._federation.reconnect_declined()  # A restore may have lost an earlier opening.

    async def close_domain(self, source: str, domain: str) -> None:
        unconfirmed = PublicDomains(self._database.reader).is_held(source, domain)
        await self._write(
            lambda db, identity: PublicDomains(db).close(identity, source, domain, times.now())
        )
        if unconfirmed:
            self._federation.reconnect_public_subscribers()

    async def republish(self, cid: str, domain: str | None) -> str:
        return await self._write(
            lambda db, identity: commands.republish(db, identity, cid, domain, times.now())
        )

    async def set_distrusted(self, key: str, *, distrusted: bool) -> None:
        await self._write(
            lambda db, identity: commands.set_distrusted(db, identity, key, distrusted, times.now())
        )

    async def forget_history(self, site: str) -> None:
        if KeyHistories(self._database.reader).of(site) is None:
            raise NotFound(f"No keys are known of another site {site}. See `factmesh key list`.")

        def write(db: sqlite3.Connection) -> None:
            KeyHistories(db).forget(site)
            Profiles(db).forget(site)

        await self._database.write(write)

    async def _write(self, work: Callable[[sqlite3.Connection, Identity], Result]) -> Result:
        return await self._database.write(lambda db: work(db, self._keyring.identity))


def _check_offered(offer: Offer, narrowing: Criteria) -> None:
    """Refuse a domain or source that is not offered: a typo would waste the ticket."""
    for chosen, offered in ((narrowing.domains, offer.domains), (narrowing.sources, offer.sources)):
        if missing := [name for name in chosen if name not in offered]:
            raise Refused(f"{missing[0]} is not offered. Choose from {', '.join(offered)}.")


def _dialable(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(str(Address.read_dialable(text)) for text in texts)
