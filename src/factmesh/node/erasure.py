"""The erasure service: it times the grace periods, and checks that purges have left no trace."""

import math
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

import trio

from factmesh.api.partners.erasure import ErasureRequest
from factmesh.cluster.member import LocalMember
from factmesh.cluster.replica import last_trim
from factmesh.config.home import Home
from factmesh.config.limits import Limits
from factmesh.datasets.cache.folder import remove_purged
from factmesh.errors import Unavailable
from factmesh.exchange.retention.scrub import wait_until_scrubbed
from factmesh.federation.erasure.holders import Holders
from factmesh.federation.erasure.requests import ErasureRequests, StoredRequest
from factmesh.federation.erasure.steps import ErasureSteps
from factmesh.federation.service import Federation
from factmesh.federation.sync.recovery import RecoveryState
from factmesh.formats import times
from factmesh.keys import Keyring
from factmesh.node.ndn.proxy import NdnProxy
from factmesh.runtime.tasks import Signal, supervise
from factmesh.store import Database, cautious_now, connect, purge_counts
from factmesh.store.index.manifest import purges_applied

_PAUSE_SECONDS = 0.05
_MEMBER_SECONDS = 0.5
_CLOCK_SECONDS = 60
_WATCHED = {
    "restricted",  # Each purge notice touches it.
    "erasure_requests",
    "erasure_unable",
    "notice_key",
    "histories",
    "distrusted",
    "restored",
    "heard",
}


class ErasureService:
    """Runs the steps of `federation.erasure` in the background and for the operator."""

    def __init__(
        self,
        home: Home,
        keyring: Keyring,
        database: Database,
        federation: Federation,
        ndn: NdnProxy,
        member: LocalMember | None,
        limits: Limits,
    ) -> None:
        self._home = home
        self._keyring = keyring
        self._database = database
        self._sessions = federation.sessions
        self._ndn = ndn
        self._member = member
        # A longer period would end after the last time that can be written.
        self._grace = int(min(limits.erasure_grace_seconds, 1 << 35) * times.SECOND)
        self._requests = ErasureRequests(database.reader)
        self._changed = Signal()
        database.on_change(_WATCHED, self._changed.notify)
        database.on_row_change("contracts", ("id", "acceptance"), lambda _: self._changed.notify())
        database.on_change({"erasure_reports", "erasure_links"}, self._tell_sessions)
        if member:
            member.others.offer("clear", self._clear_own_files)

    async def run(self) -> None:
        async def work() -> None:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(supervise, "Carrying out erasure requests", self._follow)
                nursery.start_soon(supervise, "Confirming erasures", self._keep_clearing)

        await self._database.leases.hold("erasure", work)

    async def catch_up(self) -> None:
        """Give each purge notice its request, and bring the requests' states up to date."""
        while self._steps(self._database.reader).is_behind():
            await self.write(ErasureSteps.catch_up)

    async def try_to_catch_up(self) -> None:
        """Catch up before a read, which must also work on a full disk and without a quorum."""
        with suppress(Unavailable):
            await self.catch_up()

    async def write(self, work: Callable[[ErasureSteps], None]) -> None:
        await self._database.write(lambda db: work(self._steps(db)))

    async def wait_until_cleared(self) -> None:
        while self._requests.awaits_clearing():
            await self._changed.next_event.wait()
        await self.catch_up()

    async def unconfirmed(self) -> list[str]:
        """The CIDs of this site's purged assertions that a holder has yet to confirm as erased."""

        def listed() -> list[str]:
            with closing(connect(self._home.log)) as db:
                return Holders(db).unconfirmed(self._keyring.identity.site)

        return [] if self._requests.is_empty() else await trio.to_thread.run_sync(listed)

    def described(self, requests: list[StoredRequest]) -> list[ErasureRequest]:
        steps = self._steps(self._database.reader)
        return [
            ErasureRequest(
                request.cid,
                request.source,
                request.domain,
                request.state,
                times.write(request.seen),
                times.write(due) if (due := steps.due(request)) else None,
                request.hold if request.state == "held" else None,
                steps.is_unproven(request),
            )
            for request in requests
        ]

    def _steps(self, db: sqlite3.Connection) -> ErasureSteps:
        recovering = bool(RecoveryState(db).awaited())
        return ErasureSteps(db, self._keyring.identity, self._grace, recovering=recovering)

    def _tell_sessions(self) -> None:
        for session in self._sessions.values():
            session.protocol.inquiries.refresh()
            session.wake()

    async def _follow(self) -> None:
        while True:
            changed = self._changed.next_event
            await self.catch_up()
            due, now = self._steps(self._database.reader).next_due(), cautious_now()
            if due is not None and due <= now:
                await self.write(partial(ErasureSteps.erase_due, now=now))
                continue
            wait = math.inf if due is None else min((due - now) / times.SECOND, _CLOCK_SECONDS)
            with trio.move_on_after(wait):
                await changed.wait()
            await trio.sleep(_PAUSE_SECONDS)

    async def _keep_clearing(self) -> None:
        while True:
            changed = self._changed.next_event
            if self._requests.awaits_clearing():
                await self._clear(purge_counts(self._database.reader).purges)
            else:
                await changed.wait()

    async def _clear(self, purges: int) -> None:
        """Wait until no file holds what these purges removed, and record that."""
        await wait_until_scrubbed(self._database)
        await self._ndn.wait_until_purged()
        if member := self._member:
            sequence = member.replica.tip.sequence
            await self._clear_own_files(purges)
            await self._clear_other_members(member, purges)
            # The stream keeps its last message, which is the note of the scrub or a later one.
            while last_trim(self._database.reader) < sequence - 1:
                await self._database.committed.next_event.wait()
        await self._database.write(lambda db: ErasureRequests(db).note_cleared(purges))

    async def _clear_other_members(self, member: LocalMember, purges: int) -> None:
        """Have each member clear its files. One that is down must come back or be forgotten."""
        cleared: set[str] = set()
        while True:
            await member.member_list.read()
            for heartbeat in member.others.serving():
                if heartbeat.name not in cleared:
                    with suppress(Unavailable):
                        await member.others.ask(heartbeat, "clear", purges)
                        cleared.add(heartbeat.name)
            if member.member_list.heartbeats.keys() <= cleared:
                return
            await trio.sleep(_MEMBER_SECONDS)

    async def _clear_own_files(self, purges: int) -> None:
        while purges_applied(self._home.index) < purges:  # noqa: ASYNC110
            await trio.sleep(_PAUSE_SECONDS)
        await self._ndn.wait_until_purged()
        await remove_purged(self._database)
        await self._database.erase_traces()
