"""The steps of a recovery that concern NATS and the other members. See `node.cluster.recovery`."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio

from factmesh.cluster.commit_order import CommitId
from factmesh.cluster.heartbeats import MemberList
from factmesh.cluster.replica import Replica, set_tip
from factmesh.cluster.rpc import MemberGone, Rpc
from factmesh.cluster.snapshot import diverged_logs, download, drop_diverged_logs
from factmesh.cluster.stream import Stream
from factmesh.config.limits import Limits
from factmesh.errors import Conflict

Result = TypeVar("Result")

_NOWHERE = CommitId(1 << 62, b"merged")
"""The tip of a merged log until its stream begins. Every stream differs from it."""


class RecoverySteps:
    """What the recovering member does, and the jobs that it calls on the others."""

    def __init__(
        self,
        replica: Replica,
        stream: Stream,
        member_list: MemberList,
        calls: Rpc,
        limits: Limits,
    ) -> None:
        self.restart_due = trio.Event()
        self._replica = replica
        self._stream = stream
        self._member_list = member_list
        self._calls = calls
        self._lease_seconds = limits.lease_seconds
        self._replicas = 1
        self._is_leading = False
        calls.jobs |= {"greet": self._greet, "halt": self._halt, "rejoin": self._rejoin}

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Lead a recovery. Meanwhile this member joins no other, so of two at once both fail."""
        self._check_idle()
        self._is_leading = True
        try:
            yield
        finally:
            self._is_leading = False

    async def find_members(self) -> list[str]:
        """The other members that have a log. It raises unless they and NATS all answer."""
        member_list, names = self._member_list, []
        known = dict(member_list.heartbeats)
        self._replicas = await member_list.bucket.ensure()
        await trio.sleep(self._lease_seconds / 2)  # NATS may have lost their heartbeats too.
        await member_list.read()
        for name, heartbeat in sorted((known | member_list.heartbeats).items()):
            try:
                await self._calls.call(name, "greet")
                names.append(name)
            except MemberGone:
                if heartbeat.serving or heartbeat.diverged:
                    raise Conflict(
                        f"The member {name} does not answer, and may have writes that no other "
                        f"has. Start it, or give it up with `factmesh cluster forget {name}`."
                    ) from None
        return names

    async def collect_logs(self, names: list[str], folder: Path) -> list[Path]:
        """Halt every member, and return the logs to merge. Copies go into `folder`."""
        await self._replica.halt()
        paths = diverged_logs(self._replica.path)
        files = {name: await self._calls.call(name, "halt") for name in names}
        for name in names:
            for file in files[name]:
                paths.append(folder / str(len(paths)))
                await download(self._calls, name, paths[-1], file)
        return paths

    async def merge(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """Run a write on this member's log alone, which then continues no stream."""

        def detached(db: sqlite3.Connection) -> Result:
            set_tip(self._replica.cluster, _NOWHERE, db)
            return work(db)

        return await self._replica.write_locally(detached)

    async def resume(self, names: list[str]) -> None:
        """Begin a new stream from this member's log, and restart every member on it."""
        await trio.to_thread.run_sync(drop_diverged_logs, self._replica.path)
        tip = await self._stream.begin_anew(self._replicas)
        await self._replica.write_locally(partial(set_tip, self._replica.cluster, tip))
        for name in names:
            with suppress(MemberGone, Conflict):  # It then shows as diverged, and loses nothing.
                await self._calls.call(name, "rejoin")
        self.restart_due.set()

    def _check_idle(self) -> None:
        if self._is_leading or self.restart_due.is_set():
            raise Conflict("A recovery is under way already. See `factmesh cluster status`.")

    async def _greet(self) -> None:
        self._check_idle()

    async def _halt(self) -> list[str]:
        """Take no more writes, and name the files of this member's logs."""
        self._check_idle()
        await self._replica.halt()
        self._member_list.renew_soon()
        return [path.name for path in (self._replica.path, *diverged_logs(self._replica.path))]

    async def _rejoin(self) -> None:
        """Give up this member's logs, which have been merged, and restart to copy the result."""
        if not self._replica.is_halted:
            raise Conflict("This member has restarted since its log was copied.")
        await trio.to_thread.run_sync(drop_diverged_logs, self._replica.path)
        await self._replica.write_locally(partial(set_tip, self._replica.cluster, None))
        self.restart_due.set()
