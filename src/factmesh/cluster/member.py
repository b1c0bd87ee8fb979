"""This home as a running member of a cluster: its log, its leases and its heartbeat."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import astuple
from functools import partial
from operator import attrgetter
from typing import Any

import trio
from msgspec.structs import replace

from factmesh.api import cluster as replies
from factmesh.assertion import domain_name
from factmesh.cluster.commit_slot import CommitSlot
from factmesh.cluster.heartbeats import Heartbeat, MemberList
from factmesh.cluster.journal import Journal, LeftBehind
from factmesh.cluster.key_sync import KeySync
from factmesh.cluster.leases import NatsLeases
from factmesh.cluster.membership import Membership
from factmesh.cluster.nats import NoQuorum, bus_for
from factmesh.cluster.offload import OtherMembers
from factmesh.cluster.recovery import RecoverySteps
from factmesh.cluster.replica import Replica, last_trim, note_trim, tip_of
from factmesh.cluster.rpc import Rpc
from factmesh.cluster.settings import ClusterSettings
from factmesh.cluster.snapshot import SnapshotServer, diverged_logs, fetch_copy
from factmesh.cluster.upgrade import upgrade_log
from factmesh.config.home import Home
from factmesh.config.limits import Limits
from factmesh.errors import Conflict, NotFound, Unavailable, excerpt
from factmesh.formats import times
from factmesh.keys import Keyring
from factmesh.runtime.tasks import Signal, first_of, supervise
from factmesh.store import Database, Index, cautious_now, purge_counts
from factmesh.store.sqlite.database import LOG_FORMAT

_CONNECT_SECONDS = 3
_TRIM_SECONDS = 5
_LISTED_LEASES = 50


async def _watch_clock() -> None:
    """Poll the clock, so that a jump is detected even while another member has the purge lease."""
    while True:
        cautious_now()
        await trio.sleep(1)


class LocalMember:
    """The parts that make this daemon a member, and their background tasks."""

    replica: Replica
    others: OtherMembers
    keys: KeySync
    recovery: RecoverySteps

    def __init__(
        self,
        home: Home,
        membership: Membership,
        settings: ClusterSettings,
        limits: Limits,
        version: str,
    ) -> None:
        self.membership = membership
        self.domains = frozenset(map(domain_name, settings.domains))
        self._is_open = False
        self._has_diverged_logs = False
        self._index: Index | None = None
        """The site's index, while the site serves."""
        self._home = home
        self._limits = limits
        self._heartbeat = Heartbeat(
            membership.member,
            version,
            membership.joined,
            domains=tuple(sorted(self.domains)),
            format=LOG_FORMAT.version,
        )
        self._bus = bus = bus_for(home, membership, settings)
        self.journal = Journal(bus, limits)
        self._slot = CommitSlot(bus, self.journal)
        self.member_list = MemberList(bus, self._describe, limits, self._is_stuck)
        self.leases = NatsLeases(bus, self.member_list, self.domains, limits)
        self._calls = Rpc(bus)

    @asynccontextmanager
    async def open(self, keyring: Keyring) -> AsyncIterator[None]:
        """Connect to NATS and open the log. A member that has its log starts even without NATS."""
        async with self._bus.connect(_CONNECT_SECONDS), trio.open_nursery() as nursery:
            nursery.start_soon(supervise, "Renewing this member's heartbeat", self.member_list.keep)
            nursery.start_soon(self._stop_if_name_taken)
            await self._prepare_log()
            self._home.announce("")
            self._has_diverged_logs = bool(diverged_logs(self._home.log))
            keys = self.keys = KeySync(self._home, self.membership, keyring)
            replica = self.replica = Replica(
                self._home.log,
                self.membership.cluster,
                self._slot,
                self._limits.quorum_seconds,
                leases=self.leases,
                before_commit=keys.share,
            )
            with closing(replica):
                self._is_open, replica.objection = True, self._objection
                if self.membership.founding:
                    replace(self.membership, founding=False).save(self._home)
                self.others = OtherMembers(self.member_list, self._calls, self.replica)
                self.recovery = RecoverySteps(
                    replica, self.journal.stream, self.member_list, self._calls, self._limits
                )
                keys.adopt(replica.reader)
                replica.on_change({"shared_key"}, partial(keys.adopt, replica.reader))
                async with trio.open_nursery() as tasks:
                    self._start(tasks)
                    await self.replica.take_backlog()
                    try:
                        yield
                    finally:
                        self._heartbeat, self._index = self._describe(), None
                    tasks.cancel_scope.cancel()
            nursery.cancel_scope.cancel()

    def _start(self, nursery: trio.Nursery) -> None:
        copies = SnapshotServer(self._home.log, self._calls, self._has_diverged)
        for what, task in {
            "Following the cluster": self.journal.follow,
            "Hearing which members are writing": self._slot.listen,
            "Taking in the cluster's writes": self.replica.keep_up,
            "Giving back leases": self.leases.run,
            "Serving other members": self._calls.serve,
            "Serving copies of the log": copies.run,
            "Erasing the traces of purges": self._clear_after_purges,
            "Watching the clock": _watch_clock,
            "Trimming the stream": partial(self.leases.hold, "trim", self._trim),
        }.items():
            nursery.start_soon(supervise, what, task)

    def start_serving(self, api: str, addresses: tuple[str, ...], index: Index) -> None:
        """Tell the other members that this member serves requests, and at which addresses."""
        self._heartbeat = replace(self._heartbeat, serving=True, api=api, addresses=addresses)
        self._index = index
        self.member_list.renew_soon()

    def _describe(self) -> Heartbeat:
        heartbeat = replace(self._heartbeat, diverged=self._has_diverged())
        if self._index is None:
            return heartbeat
        return replace(
            heartbeat,
            applied=self.replica.tip.sequence,
            assertions=self.replica.head,
            index_lag=self._index.lag,
            duties=tuple(sorted(self.leases.held)[:_LISTED_LEASES]),
        )

    def _has_diverged(self) -> bool:
        """Whether this member may have acknowledged writes that the stream lacks."""
        return self._is_open and (
            self.journal.has_diverged or self.replica.is_halted or self._has_diverged_logs
        )

    def _objection(self) -> Unavailable | None:
        """No member is current while one has diverged, as that one may hold a revocation."""
        names = [name for name, beat in self.member_list.heartbeats.items() if beat.diverged]
        if not (names := names + [self.membership.member] * self._has_diverged_logs):
            return None
        return Unavailable(
            f"NATS has lost writes that {', '.join(sorted(names))} may have acknowledged. Start "
            "every member, and run `factmesh cluster recover`."
        )

    def _is_stuck(self) -> bool:
        """Whether this member alone cannot write, so that others should take over its jobs."""
        return self._is_open and (
            bool(self.replica.fault) or not isinstance(self.journal.outage, NoQuorum | None)
        )

    async def until_restart_is_due(self) -> None:
        """Wait until this member needs a new copy of the log, or has a new stream."""
        due = self.recovery.restart_due
        while not due.is_set() and (
            self.replica.is_halted or not isinstance(self.journal.outage, LeftBehind)
        ):
            await first_of(due, self.journal.changed.next_event)

    async def _stop_if_name_taken(self) -> None:
        await self.member_list.name_taken.wait()
        raise Conflict(
            f"A member named {self.membership.member} is running already. "
            "Join again with an empty home and another --name."
        )

    async def _prepare_log(self) -> None:
        """Give this member a log of the current format, from which it can follow the stream."""
        home, cluster, say = self._home, self.membership.cluster, self._home.announce_delay
        if self.membership.founding:
            (await trio.to_thread.run_sync(Database, home.log)).close()
            return
        if not await self._needs_copy():
            with suppress(LeftBehind):
                await upgrade_log(home.log, cluster, self._slot, self.member_list, say)
                return
        await fetch_copy(home, cluster, self.member_list, self._calls)

    async def _needs_copy(self) -> bool:
        if (tip := tip_of(self._home.log, self.membership.cluster)) is None:
            return True
        with suppress(NoQuorum):
            return await self.journal.stream.has_dropped(tip)
        return False

    async def _trim(self) -> None:
        """Keep dropping from the stream what every present member has applied."""
        log = self.replica
        while True:
            await trio.sleep(min(_TRIM_SECONDS, self._limits.lease_seconds / 2))
            since = cautious_now() - self._limits.absence_seconds * times.SECOND
            heartbeats = self.member_list.heartbeats.values()
            present = [heartbeat.applied for heartbeat in heartbeats if heartbeat.at > since]
            floor = min([log.tip.sequence, *present])
            # The note of a trim is one message.
            if floor > last_trim(log.reader) + 1 and not self.journal.outage:
                with suppress(Unavailable):
                    await log.barrier()  # The floor means nothing in any other stream.
                    await self.journal.stream.trim(floor)
                    await log.write(partial(note_trim, floor))

    async def _clear_after_purges(self) -> None:
        """Erase the deleted bytes in this member's file. One member does the rest of a scrub."""
        purged = Signal()
        self.replica.on_change({"upkeep"}, purged.notify)
        while True:
            changed = purged.next_event
            if purge_counts(self.replica.reader).purges:
                await self.replica.erase_traces()
            await changed.wait()

    async def forget(self, name: str) -> None:
        """Remove a stopped member from the list."""
        await self.member_list.read()
        if name == self.membership.member or name in self.member_list.alive:
            raise Conflict(f"The member {name} is running. Stop it first.")
        if name not in self.member_list.heartbeats:
            raise NotFound(f"There is no member {excerpt(name)!r}. See `factmesh cluster status`.")
        await self.member_list.forget(name)

    async def status(self) -> replies.Cluster:
        reason = await self.replica.doubt()
        member_list, outage = self.member_list, self.journal.outage
        if not isinstance(outage, NoQuorum):
            with suppress(NoQuorum):
                await member_list.read()
                reason = reason or self._objection()
        own = replace(member_list.describe(), at=times.now())
        heartbeats = sorted([own, *member_list.heartbeats.values()], key=attrgetter("name"))
        most = max(heartbeat.assertions for heartbeat in heartbeats)

        def described(heartbeat: Heartbeat) -> replies.Member:
            up = heartbeat is own or heartbeat.name in member_list.alive
            state: Any = "down" if not up else "up" if heartbeat.serving else "joining"
            state = "unknown" if isinstance(outage, NoQuorum) and heartbeat is not own else state
            return replies.Member(
                heartbeat.name,
                "diverged" if heartbeat.diverged else state,
                heartbeat.domains or None,
                heartbeat.assertions,
                most - heartbeat.assertions,
                heartbeat.index_lag,
                heartbeat.duties if up else (),
                heartbeat.api,
                heartbeat.addresses,
                heartbeat.version,
                times.write(heartbeat.at),
            )

        return replies.Cluster(
            self.membership.cluster,
            own.name,
            not reason,
            str(reason) if reason else None,
            list(map(described, heartbeats)),
            *astuple(self.replica.commit_counts),
        )
