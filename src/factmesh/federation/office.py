"""What an operator does with contracts: offer, accept and list."""

import secrets
import sqlite3
from typing import Any

from factmesh import replies, times
from factmesh.errors import BadRequest, Refused
from factmesh.federation.addresses import Address
from factmesh.federation.contract import Acceptance, Criteria, Offer, Ticket, contract_id
from factmesh.federation.ledger import Ledger, Record
from factmesh.federation.service import Federation
from factmesh.keys import Identity, Statement, public_key
from factmesh.store import Database, Log


class Office:
    def __init__(self, identity: Identity, database: Database, federation: Federation) -> None:
        self._identity = identity
        self._database = database
        self._federation = federation
        self._ledger = Ledger(database.reader)

    async def offer(
        self,
        subscriber: str,
        domain: str,
        *,
        criteria: Criteria,
        until: int | None,
        forwarding: bool,
        addresses: tuple[str, ...],
    ) -> replies.Offered:
        """`addresses` are the subscriber's, for when it cannot dial this site."""
        site, now = self._identity.site, times.now()
        public_key(subscriber)
        if subscriber == site:
            raise Refused("That is this site's own id. Ask the partner for its `factmesh status`.")
        nonce = secrets.token_bytes(16)
        offer = Offer(site, subscriber, site, domain, nonce, now, until, forwarding, criteria)
        if offer.expired(now):
            raise Refused("The contract would end in the past. Give a later time.")
        statement = Statement.sign(self._identity, offer)
        addresses = _dialable(addresses)

        def write(db: sqlite3.Connection) -> None:
            Ledger(db).add(subscriber, statement)
            Ledger(db).learn_addresses(subscriber, addresses)

        await self._database.write(write)
        self._federation.contracts_changed(subscriber)
        ticket = Ticket(statement, self._federation.addresses)
        return replies.Offered(contract_id(statement), str(ticket))

    async def accept(self, text: str, addresses: tuple[str, ...]) -> replies.Contract:
        """`addresses` are the publisher's, for when those in the ticket do not reach it."""
        ticket = Ticket.read(text)
        history, offer = ticket.check()
        if offer.subscriber != self._identity.site or offer.publisher == offer.subscriber:
            raise Refused(
                f"The ticket is for {offer.subscriber}, and this site is {self._identity.site}. "
                "Ask the publisher for an offer to this id."
            )
        if offer.expired(now := times.now()):
            raise Refused("The offer has expired. Ask the publisher for a new one.")
        contract = contract_id(ticket.statement)
        acceptance = Statement.sign(self._identity, Acceptance(contract, now))
        addresses = _dialable(addresses + ticket.addresses)

        def write(db: sqlite3.Connection) -> Record | None:
            ledger = Ledger(db)
            ledger.add(offer.publisher, ticket.statement)
            ledger.pin_history(history)
            ledger.countersign(contract, acceptance)
            ledger.learn_addresses(offer.publisher, addresses)
            return ledger.get(contract)

        record = await self._database.write(write)
        assert record is not None
        self._federation.contracts_changed(offer.publisher)
        return self._describe(record)

    def contracts(self) -> list[replies.Contract]:
        return [self._describe(record) for record in self._ledger.all()]

    def _describe(self, record: Record) -> replies.Contract:
        offer = record.offer
        session = self._federation.sessions.get(record.partner)
        error = self._federation.errors.get(record.partner)
        lag = None
        if record.outbound:
            log = Log(self._database.reader)
            lag = log.count_after(offer.source, offer.domain, record.cursor.position)
        elif session:
            lag = session.link.behind.get(record.id)
            error = session.link.declined.get(record.id)
        state: Any = "active" if record.acceptance else "offered"
        return replies.Contract(
            id=record.id,
            role="publisher" if record.outbound else "subscriber",
            partner=record.partner,
            source=offer.source,
            domain=offer.domain,
            types=offer.criteria.types,
            forwarding=offer.forwarding,
            until=None if offer.until is None else times.write(offer.until),
            state="expired" if offer.expired(times.now()) else state,
            connected=session is not None,
            lag=lag,
            delivered=record.delivered,
            refused=record.refused,
            last_error=error or record.refusal,
        )


def _dialable(texts: tuple[str, ...]) -> tuple[str, ...]:
    addresses = [Address.read(text) for text in texts]
    for address in addresses:
        if not address.peer:
            raise BadRequest(f"{address} lacks /p2p/…. Copy all that `factmesh status` prints.")
    return tuple(map(str, addresses))
