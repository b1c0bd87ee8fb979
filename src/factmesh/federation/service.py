"""Keeping one link to each partner, whichever side dials."""

import logging
import random
import secrets
import sqlite3
from functools import partial

import trio

from factmesh.errors import FactmeshError, Refused
from factmesh.federation import wire
from factmesh.federation.addresses import credible
from factmesh.federation.ledger import Ledger
from factmesh.federation.link import Link
from factmesh.federation.session import Session
from factmesh.federation.transport import Channel, LinkLost, Transport
from factmesh.keys import Identity, KeyHistory, Statement
from factmesh.limits import Limits
from factmesh.store import Database
from factmesh.waiting import Bell

_logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.25


class Federation:
    def __init__(
        self, identity: Identity, database: Database, transport: Transport, limits: Limits
    ) -> None:
        self.addresses = transport.addresses
        self.sessions: dict[str, Session] = {}
        self.errors: dict[str, str] = {}
        """Why there is no link, by partner."""
        self._site = identity.site
        self._database = database
        self._ledger = Ledger(database.reader)
        self._transport = transport
        self._limits = limits
        self._contracts_changed = Bell()
        self._session_ended = Bell()
        self._hello = wire.Hello(
            Statement.sign(identity, wire.Certificate(transport.peer)),
            transport.addresses,
            secrets.token_bytes(8),
            limits.assertion_bytes,
        )

    def contracts_changed(self, partner: str) -> None:
        self._contracts_changed.ring()
        if session := self.sessions.get(partner):
            session.link.subscribe()
            session.wake()

    async def run(self) -> None:
        self._transport.serve(partial(self._converse, dialled=None))
        dialled: set[str] = set()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._follow_log)
            while True:
                changed = self._contracts_changed.next_ring
                for partner in set(self._ledger.partners()) - dialled:
                    dialled.add(partner)
                    nursery.start_soon(self._keep_linked, partner)
                await changed.wait()

    async def _follow_log(self) -> None:
        while True:
            grown = self._database.grown.next_ring
            for session in self.sessions.values():
                session.wake()
            await grown.wait()

    async def _keep_linked(self, partner: str) -> None:
        pause = _FIRST_RETRY_SECONDS
        while True:
            while partner in self.sessions:
                await self._session_ended.next_ring.wait()
            changed = self._contracts_changed.next_ring
            if channel := await self._dial(partner):
                began = trio.current_time()
                await self._converse(channel, partner)
                if trio.current_time() - began > pause:
                    pause = _FIRST_RETRY_SECONDS
            with trio.move_on_after(pause * random.uniform(0.5, 1)):
                await changed.wait()
            pause = min(2 * pause, self._limits.peer_retry_seconds)

    async def _dial(self, partner: str) -> Channel | None:
        failures = []
        for address in self._ledger.addresses(partner):
            try:
                return await self._transport.dial(address)
            except LinkLost as error:
                failures.append(str(error))
        if failures and partner not in self.sessions:
            self._note_error(partner, failures[0])
        return None

    async def _converse(self, channel: Channel, dialled: str | None) -> None:
        """`dialled` is the site that we meant to reach, or None if the peer dialled us."""
        superfluous = False
        try:
            with trio.fail_after(self._limits.peer_silence_seconds):
                partner, hello = await self._greet(channel, dialled)
            link = Link(partner, hello, self._database.reader)
            dialler = self._site if dialled else partner
            session = Session(link, channel, self._database, self._limits, hello.run, dialler)
            superfluous = not await self._hold(session)
        except (LinkLost, FactmeshError, trio.TooSlowError) as error:
            if dialled and dialled not in self.sessions:
                self._note_error(dialled, str(error) or "The peer did not say who it is")
        finally:
            await channel.close(connection=not superfluous)

    async def _greet(self, channel: Channel, dialled: str | None) -> tuple[str, wire.Hello]:
        """The dialler speaks first, so that a stranger learns nothing."""
        if dialled:
            await channel.send(self._hello)
        hello = await channel.receive(wire.HELLO_BYTES)
        if isinstance(hello, wire.Decline):
            raise Refused(hello.reason)
        if not isinstance(hello, wire.Hello):
            raise Refused("The peer did not begin with a greeting.")
        try:
            history = await self._admit(channel, hello, dialled)
        except Refused as error:
            await channel.send(wire.Decline(str(error)))
            with trio.move_on_after(1):  # Closing at once could discard the reason.
                await channel.receive(0)
            raise
        if not dialled:
            await channel.send(self._hello)
        return history.site, hello

    async def _admit(self, channel: Channel, hello: wire.Hello, dialled: str | None) -> KeyHistory:
        history, certificate = hello.certificate.check(wire.Certificate)
        if certificate.peer != channel.peer:
            raise Refused("The site's certificate is for another libp2p peer.")
        if dialled not in (None, history.site):
            raise Refused(f"The address belongs to {history.site}, not to {dialled}.")
        if not self._ledger.is_partner(history.site):
            raise Refused("The other site holds no contract with this one yet.")

        def remember(db: sqlite3.Connection) -> None:
            Ledger(db).pin_history(history)
            addresses = credible(hello.addresses, channel.peer, channel.host)
            Ledger(db).learn_addresses(history.site, addresses)

        await self._database.write(remember)
        return history

    async def _hold(self, session: Session) -> bool:
        """Serve the session until it ends. False means that another serves in its place."""
        partner = session.link.partner
        if rival := self.sessions.get(partner):
            # Both sides dialled at once, and both keep the link that the lower id dialled.
            if rival.run == session.run and rival.dialler < session.dialler:
                return False
            rival.give_way()
        self.sessions[partner] = session
        self.errors.pop(partner, None)
        _logger.info("Linked to %s.", partner)
        try:
            reason = await session.serve()
        finally:
            if not session.replaced:
                del self.sessions[partner]
                self._session_ended.ring()
        if reason and not session.replaced:
            self._note_error(partner, reason)
        return not session.replaced

    def _note_error(self, partner: str, reason: str) -> None:
        if self.errors.get(partner) != reason:
            self.errors[partner] = reason
            _logger.warning("No link to %s: %r", partner, reason)
