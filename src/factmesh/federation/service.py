"""Keeping one link to each partner, whichever side dials."""

import logging
import random
import secrets
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

import trio

from factmesh import times
from factmesh.errors import FactmeshError, Refused, Unavailable
from factmesh.federation import wire
from factmesh.federation.addresses import credible
from factmesh.federation.greeting import Peer, check_business, recognise
from factmesh.federation.guards import LinkLost
from factmesh.federation.ledger import Ledger
from factmesh.federation.link import Link
from factmesh.federation.public import Allowance, PublicDomains
from factmesh.federation.sending import Shared
from factmesh.federation.session import Session
from factmesh.federation.transport import Channel, Transport
from factmesh.federation.trust import Histories
from factmesh.federation.watch import Watch
from factmesh.keys import Keyring, Statement
from factmesh.limits import Limits
from factmesh.store import Database
from factmesh.waiting import Bell

_logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.25


class Federation:
    def __init__(
        self, keyring: Keyring, database: Database, transport: Transport, limits: Limits
    ) -> None:
        self.addresses = transport.addresses
        self.peer_id = transport.peer
        self.sessions: dict[str, Session] = {}
        self.errors: dict[str, str] = {}
        """Why there is no link, by partner."""
        self._keyring = keyring
        self._site = keyring.identity.site
        self._database = database
        self._ledger = Ledger(database.reader)
        self._transport = transport
        self._limits = limits
        allowance = Allowance(limits.public_bytes_per_second)
        self._shared = Shared(self._site, database.reader, Watch(database.reader), allowance)
        self._run = secrets.token_bytes(8)
        self._contracts_changed = Bell()
        self._diallers: dict[str, Bell] = {}
        self._strangers: Counter[str | None] = Counter()

    def contracts_changed(self, partner: str) -> None:
        self._contracts_changed.ring()
        if partner in self._diallers:
            self._diallers[partner].ring()
        if session := self.sessions.get(partner):
            session.link.refresh()
            session.wake()

    def trust_changed(self) -> None:
        for session in self.sessions.values():
            session.wake()

    def key_changed(self) -> None:
        """Begin every link again, so that each partner sees the new key at once."""
        self._run = secrets.token_bytes(8)
        for session in self.sessions.values():
            session.stop()

    async def run(self) -> None:
        self._transport.serve(partial(self._converse, dialled=None))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._transport.run)
            nursery.start_soon(self._follow_log)
            while True:
                changed = self._contracts_changed.next_ring
                for partner in set(self._ledger.partners()) - self._diallers.keys():
                    self._diallers[partner] = Bell()
                    nursery.start_soon(self._keep_linked, partner)
                with trio.move_on_after(await self._close_expired()):
                    await changed.wait()

    async def request_offer(self, address: str, source: str | None, domain: str) -> Statement:
        """Ask the site at `address` for a contract on one of its public domains."""
        try:
            channel = await self._transport.dial(address)
            try:
                with trio.fail_after(self._limits.peer_silence_seconds):
                    await channel.send(self._hello(channel, wants=(source, domain)))
                    frame = await channel.receive(lambda: wire.CONTROL_BYTES)
            finally:
                await channel.close(connection=False)
        except (LinkLost, trio.TooSlowError) as error:
            raise Unavailable(f"{error or 'The other site does not answer'}.") from None
        if not isinstance(frame, wire.Offered):
            raise Refused(frame.reason if isinstance(frame, wire.Decline) else "No offer came.")
        return frame.offer

    async def _close_expired(self) -> float:
        """Returns the seconds until that is next worth doing."""
        if (until := self._ledger.next_expiry()) is not None and until <= times.now():
            with suppress(Unavailable):
                await self._database.write(lambda db: Ledger(db).close_expired(times.now()))
            until = self._ledger.next_expiry()
        return 60 if until is None else max(0.1, min(60, (until - times.now()) / times.SECOND))

    async def _follow_log(self) -> None:
        while True:
            committed = self._database.committed.next_ring
            while self._shared.watch.advance():
                await trio.lowlevel.checkpoint()
            await committed.wait()

    async def _keep_linked(self, partner: str) -> None:
        pause, bell = _FIRST_RETRY_SECONDS, self._diallers[partner]
        while True:
            rung, began = bell.next_ring, trio.current_time()
            if session := self.sessions.get(partner):
                await session.ended.wait()
                rung, lasted = bell.next_ring, trio.current_time() - began
            elif not self._ledger.addresses(partner):
                await rung.wait()
                continue
            elif channel := await self._dial(partner):
                began = trio.current_time()
                await self._converse(channel, partner)
                rung, lasted = bell.next_ring, trio.current_time() - began
            else:
                lasted = 0
            pause = _FIRST_RETRY_SECONDS if lasted > pause else pause
            with trio.move_on_after(pause * random.uniform(0.5, 1)):
                await rung.wait()
            pause = min(2 * pause, self._limits.peer_retry_seconds)

    async def _dial(self, partner: str) -> Channel | None:
        failures = []
        for address in self._ledger.addresses(partner):
            try:
                return await self._transport.dial(address)
            except LinkLost as error:
                failures.append(str(error))
        if partner not in self.sessions:
            self._note_error(partner, failures[0])
        return None

    async def _converse(self, channel: Channel, dialled: str | None) -> None:
        """`dialled` is the site that we meant to reach, or None if the peer dialled us."""
        spare = False  # Whether the connection may be serving another stream.
        try:
            with trio.fail_after(
                self._limits.peer_silence_seconds if dialled else self._limits.stranger_seconds
            ):
                run, peer = self._run, await self._greet(channel, dialled)
            if peer is None:
                spare = True
            elif run == self._run:
                stranger = not self._ledger.is_partner(peer.site)
                with channel.welcome(), self._counting(channel) if stranger else nullcontext():
                    spare = not await self._hold(
                        channel, peer, self._site if dialled else peer.site, stranger
                    )
        except (LinkLost, FactmeshError, trio.TooSlowError) as error:
            if dialled and dialled not in self.sessions:
                self._note_error(dialled, str(error) or "The peer did not say who it is.")
        finally:
            await channel.close(connection=not spare)

    def _hello(
        self,
        channel: Channel,
        partner: str | None = None,
        wants: tuple[str | None, str] | None = None,
    ) -> wire.Hello:
        certificate = wire.Certificate(self._transport.peer, channel.peer)
        return wire.Hello(
            Statement.sign(self._keyring.identity, certificate),
            self.addresses[:64] if partner and self._ledger.is_partner(partner) else (),
            self._run,
            self._limits.assertion_bytes,
            self._ledger.credential(partner) if partner else None,
            wants,
        )

    async def _greet(self, channel: Channel, dialled: str | None) -> Peer | None:
        """The dialler speaks first, so that a stranger learns nothing. None: it wanted an offer."""
        if dialled:
            await channel.send(self._hello(channel, dialled))
        hello = await channel.receive(lambda: wire.CONTROL_BYTES)
        if not isinstance(hello, wire.Hello):
            raise Refused(hello.reason if isinstance(hello, wire.Decline) else "No greeting came.")
        db, identity = self._database.reader, self._keyring.identity
        try:
            peer = recognise(
                db, hello, wire.Certificate(channel.peer, self._transport.peer), dialled
            )
            if hello.wants and not dialled:
                source, domain = hello.wants
                offer = PublicDomains(db).offer(
                    identity, peer.site, source or self._site, domain, times.now()
                )
                await channel.send_last(wire.Offered(offer))
                return None
            check_business(db, identity, peer)
            if self._ledger.is_partner(peer.site):
                await self._database.write(partial(_remember, peer, channel))
                self._shared.watch.wake_all()  # Its key history may be news to our subscribers.
            else:
                self._check_room(channel)
        except Refused as error:
            await channel.send_last(wire.Decline(str(error)[:1000]))
            if hello.wants:
                return None
            raise
        if not dialled:
            await channel.send(self._hello(channel, peer.site))
        return peer

    def _check_room(self, channel: Channel) -> None:
        if (
            self._strangers.total() >= self._limits.public_links
            or self._strangers[channel.host] >= self._limits.public_links_per_host
        ):
            raise Refused("The other site has all the public subscribers that it takes for now.")

    @contextmanager
    def _counting(self, channel: Channel) -> Iterator[None]:
        self._check_room(channel)
        self._strangers[channel.host] += 1
        try:
            yield
        finally:
            self._strangers -= Counter([channel.host])

    async def _hold(self, channel: Channel, peer: Peer, dialler: str, stranger: bool) -> bool:
        """Serve the link until it ends. False means that another serves in its place."""
        if rival := self.sessions.get(peer.site):
            # Both sides dialled at once, and both keep the link that the lower id dialled.
            same = (rival.link.peer.hello.run, rival.link.peer.history) == (
                peer.hello.run,
                peer.history,
            )
            if same and rival.dialler < dialler:
                return False
            rival.give_way()
        link = partial(Link, self._shared, self._keyring.identity, peer, self._limits)
        self.sessions[peer.site] = session = Session(
            link, channel, self._database, self._limits, dialler
        )
        self.errors.pop(peer.site, None)
        if peer.site in self._diallers:
            self._diallers[peer.site].ring()  # It may have learned its first address.
        _logger.log(logging.DEBUG if stranger else logging.INFO, "Linked to %s.", peer.site)
        try:
            reason = await session.serve(stranger=stranger)
        finally:
            if not session.replaced:
                del self.sessions[peer.site]
            session.ended.set()
        if reason and not session.replaced and not stranger:
            self._note_error(peer.site, reason)
        return not session.replaced

    def _note_error(self, partner: str, reason: str) -> None:
        if self.errors.get(partner) != reason:
            self.errors[partner] = reason
            _logger.warning("No link to %s: %r", partner, reason)


def _remember(peer: Peer, channel: Channel, db: sqlite3.Connection) -> None:
    ledger = Ledger(db)
    Histories(db).check_current(peer.history)
    Histories(db).learn(peer.history)
    known = ledger.addresses(peer.site)
    ledger.learn_addresses(
        peer.site, credible(peer.hello.addresses, channel.peer, channel.host, known)
    )
