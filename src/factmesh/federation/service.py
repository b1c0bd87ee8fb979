"""The federation service, which runs the sessions with other sites."""

import random
from contextlib import nullcontext, suppress
from functools import partial

import trio

from factmesh.config.home import Home
from factmesh.config.limits import Limits
from factmesh.errors import FactmeshError, Unavailable
from factmesh.exchange.workers.pool import WorkerPool
from factmesh.federation.contracts.public_domains import TokenBucket
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.directory.names import Directory
from factmesh.federation.rotation import KeyRotation
from factmesh.federation.sync.authenticate import Peer
from factmesh.federation.sync.connection_log import ConnectionLog
from factmesh.federation.sync.handshake import Handshake
from factmesh.federation.sync.protocol import PeerProtocol
from factmesh.federation.sync.recovery import RecoveryDeadline
from factmesh.federation.sync.refusals import Refusals
from factmesh.federation.sync.sender import SyncContext
from factmesh.federation.sync.session import PeerSession
from factmesh.federation.sync.subscription_index import SubscriptionIndex
from factmesh.federation.sync.transport import Channel, Transport
from factmesh.federation.sync.wire import Copies
from factmesh.formats import times
from factmesh.keys import Keyring
from factmesh.p2p.yamux_patch import ConnectionLost
from factmesh.runtime.leases import Leases
from factmesh.runtime.tasks import Signal, first_of, supervise
from factmesh.store import Database

_FIRST_RETRY_SECONDS = 0.25
_STEADY_SECONDS = 5
_INDEX_PAUSE_SECONDS = 0.002


def _session_lease(partner: str) -> str:
    """The name of the lease that lets one cluster member hold the session with a partner."""
    return f"link {partner}"


class Federation:
    """Keeps one session with each partner, whichever side dials, and serves public subscribers."""

    def __init__(
        self,
        home: Home,
        keyring: Keyring,
        database: Database,
        transport: Transport,
        workers: WorkerPool,
        limits: Limits,
    ) -> None:
        self.peer_id = transport.peer
        self.sessions: dict[str, PeerSession] = {}
        self._connection_log = ConnectionLog(
            lambda site: Directory(database.reader, self._site).named(site)
        )
        self.errors = self._connection_log.errors
        """The last connection error, by partner."""
        self._last_seen: dict[str, int] = {}
        self._started_at = times.now()
        self._keyring = keyring
        self._site = keyring.identity.site
        self._database = database
        self._contracts = ContractRepository(database.reader)
        self._transport = transport
        self._workers = workers
        self._limits = limits
        reader = database.reader
        rate_limit = TokenBucket(limits.public_bytes_per_second)
        recovery = RecoveryDeadline(
            reader, times.now() + int(limits.peer_retry_seconds * times.SECOND)
        )
        index = SubscriptionIndex(reader)
        self._context = SyncContext(self._site, reader, index, rate_limit, recovery)
        self.keys = KeyRotation(home, keyring, database, self._key_changed)
        self.handshake = Handshake(keyring, database, transport, limits, self.keys.catch_up)
        self._contracts_changed = Signal()
        self._diallers: dict[str, Signal] = {}
        self._started = trio.current_time()
        terms = "partner", "id", "acceptance", "over_at"  # An acknowledgement changes none of them.
        database.on_row_change("contracts", terms, self._partner_changed)
        database.on_row_change("partners", ("site", "addresses"), self._partner_changed)
        database.on_row_change("histories", ("site", "history"), self._wake)
        database.on_change({"distrusted"}, self._trust_changed)
        database.on_row_change("profiles", ("site", "statement"), lambda _: self._tell_about())
        database.on_change({"domain_descriptions", "public_domains"}, self._tell_about)

    @property
    def addresses(self) -> tuple[str, ...]:
        return self._transport.addresses

    def away_since(self, partner: str) -> int:
        """When the last session with a partner ended, or else when this service started."""
        return self._last_seen.get(partner, self._started_at)

    def _partner_changed(self, partner: str) -> None:
        self._contracts_changed.notify()
        if session := self.sessions.get(partner):
            session.protocol.refresh()
        self._wake(partner)

    def _tell_about(self) -> None:
        for session in self.sessions.values():
            session.protocol.about.refresh()
            session.wake()

    def _trust_changed(self) -> None:
        for site in {*self.sessions, *self._diallers}:
            self._wake(site)

    def _wake(self, site: str) -> None:
        if site in self._diallers:
            self._diallers[site].notify()
        if session := self.sessions.get(site):
            session.wake()

    def _key_changed(self) -> None:
        """Give the workers the new key, and restart every session so that partners see it."""
        self._workers.refresh()
        self.handshake.begin_new_run()
        for session in self.sessions.values():
            session.stop()

    def reconnect_partners(self) -> None:
        """Restart the sessions with partners, so that they learn every cluster member's address."""
        for partner, session in self.sessions.items():
            if self._contracts.is_partner(partner):
                session.stop()

    def reconnect_public_subscribers(self) -> None:
        """Restart public subscribers' sessions, once a restored domain is confirmed or closed."""
        for site in {record.partner for record in self._contracts.guests()} & self.sessions.keys():
            self.sessions[site].stop()

    def reconnect_declined(self) -> None:
        """Restart the sessions in which an offer was declined, so that it is shown again."""
        for session in self.sessions.values():
            if session.protocol.has_declined:
                session.stop()

    async def want(self, partner: str, cids: tuple[str, ...]) -> Copies | None:
        """Ask a partner for lost assertions. Returns None if no session or answer comes."""
        answers, answered = [], trio.Event()
        with trio.move_on_at(self._started + _STEADY_SECONDS):  # It may be connecting.
            while partner not in self.sessions:  # noqa: ASYNC110
                await trio.sleep(_FIRST_RETRY_SECONDS)

        def take(copies: Copies) -> None:
            answers.append(copies)
            answered.set()

        if session := self.sessions.get(partner):
            session.protocol.repairs.want(cids, take)
            session.wake()
            with trio.move_on_after(self._limits.request_seconds):
                await first_of(answered, session.ended)
        return answers[0] if answers else None

    async def run(self) -> None:
        self._transport.serve(self._on_dialled)
        async with trio.open_nursery() as nursery:
            await nursery.start(self._transport.run)
            nursery.start_soon(supervise, "Watching the log for subscribers", self._follow_log)
            await supervise("Keeping up with contracts", partial(self._follow_contracts, nursery))

    async def _follow_contracts(self, nursery: trio.Nursery) -> None:
        while True:
            changed = self._contracts_changed.next_event
            for partner in set(self._contracts.partners()) - self._diallers.keys():
                self._diallers[partner] = Signal()
                nursery.start_soon(supervise, "Dialling", partial(self._keep_connected, partner))
            with trio.move_on_after(await self._close_expired()):
                await changed.wait()

    async def _close_expired(self) -> float:
        """Close expired contracts, and return the seconds until the next check."""
        if (until := self._contracts.next_expiry()) is not None and until <= times.now():
            try:
                await self._database.write(
                    lambda db: ContractRepository(db).close_expired(times.now())
                )
            except Unavailable:
                return _STEADY_SECONDS
            until = self._contracts.next_expiry()
        return 60 if until is None else max(0.1, min(60, (until - times.now()) / times.SECOND))

    async def _follow_log(self) -> None:
        while True:
            committed = self._database.committed.next_event
            if Refusals(self._database.reader).any_stale():
                for session in self.sessions.values():
                    if session.protocol.must_ask_again:
                        session.stop()
            while self._context.index.advance():  # noqa: ASYNC110
                # With a mere checkpoint, a step would run each time that a request yields.
                await trio.sleep(_INDEX_PAUSE_SECONDS)
            await committed.wait()

    async def _keep_connected(self, partner: str) -> None:
        pause, signal = _FIRST_RETRY_SECONDS, self._diallers[partner]
        while True:
            notified = signal.next_event
            if not (session := self.sessions.get(partner)):
                if not self._contracts.addresses(partner):
                    await notified.wait()
                    continue
                await self._database.leases.until_free(_session_lease(partner))
                session = self.sessions.get(partner) or await self._dial(partner, notified)
            if session:
                await session.ended.wait()
                notified = signal.next_event
                if trio.current_time() - session.began > _STEADY_SECONDS:
                    pause = _FIRST_RETRY_SECONDS
            with trio.move_on_after(pause * random.uniform(0.5, 1)):
                await notified.wait()
            pause = min(2 * pause, self._limits.peer_retry_seconds)

    async def _dial(self, partner: str, notified: trio.Event) -> PeerSession | None:
        """Try each address until one gives a session: an impostor may answer at an old one."""
        failures = []
        for address in (addresses := self._contracts.addresses(partner)):
            try:
                channel = await self._transport.dial(address)
                async with self._database.leases.attempt(_session_lease(partner)) as leased:
                    if leased:
                        return await self._handle(channel, partner)
                await channel.close()
                return None
            except (ConnectionLost, FactmeshError) as error:
                failures.append(error)
            if partner in self.sessions or (
                notified.is_set() and addresses != self._contracts.addresses(partner)
            ):
                return None
            # A refusal by the site is more informative than an unreachable address.
            failure = min(failures, key=lambda error: isinstance(error, ConnectionLost))
            self._connection_log.lost(partner, str(failure))
        return None

    async def _on_dialled(self, channel: Channel) -> None:
        with suppress(ConnectionLost, FactmeshError):
            await self._handle(channel, None)

    async def _handle(self, channel: Channel, dialled: str | None) -> PeerSession | None:
        """Authenticate and run a session. `dialled` is the site we called, or None if inbound."""
        limits, run = self._limits, self.handshake.run
        seconds = limits.peer_silence_seconds if dialled else limits.stranger_seconds
        try:
            await self._database.barrier()
            with channel.keep_open() if dialled else nullcontext(), trio.fail_after(seconds):
                peer = await self.handshake.authenticate(channel, dialled)
            if peer:
                await self.keys.finish()
            if peer is None or run != self.handshake.run:
                return None
            public = not self._contracts.is_partner(peer.site)
            # A public subscriber is never dialled, so it reaches only one member and needs no
            # lease.
            leases = Leases() if public or dialled else self._database.leases
            slot = self.handshake.public_slot(channel) if public else nullcontext()
            with channel.keep_open(), slot:
                async with leases.attempt(_session_lease(peer.site)) as leased:
                    dialler = self._site if dialled else peer.site
                    return await self._serve(channel, peer, dialler, public) if leased else None
            return None
        except trio.TooSlowError:
            raise ConnectionLost("The peer did not say who it is.") from None
        finally:
            await channel.close()

    async def _serve(self, channel: Channel, peer: Peer, dialler: str, public: bool) -> PeerSession:
        """Run a session until it ends, or return the existing session that takes its place."""
        rival = self.sessions.get(peer.site)
        # If both sides dialled at once, both keep the session that the lower id dialled.
        if rival and rival.dialler < dialler and rival.protocol.peer.hello.run == peer.hello.run:
            return rival
        protocol = partial(PeerProtocol, self._context, self._keyring.identity, peer, self._limits)
        self.sessions[peer.site] = session = PeerSession(
            protocol, channel, self._database, self._workers, self._limits, dialler
        )
        if rival:
            rival.stop()
        reason = None
        try:
            if not public:
                self._connection_log.connected(peer.site)
                # Only now that the session is listed, or a first address would be dialled at once.
                await self.handshake.learn_addresses(peer, channel)
            async with trio.open_nursery() as nursery:
                if not public:
                    nursery.start_soon(self._note_when_steady, peer.site)
                reason = await session.serve(public=public)
                nursery.cancel_scope.cancel()
        finally:
            if self.sessions.get(peer.site) is session:
                del self.sessions[peer.site]
                if not public:  # A peer's connection that ends cancels this task with no reason.
                    self.errors[peer.site] = "The connection has ended."
                    self._last_seen[peer.site] = times.now()
            session.ended.set()
        if reason and peer.site not in self.sessions and not public:
            self._connection_log.lost(peer.site, reason)
        return session

    async def _note_when_steady(self, partner: str) -> None:
        await trio.sleep(_STEADY_SECONDS)
        self._connection_log.steady(partner)
