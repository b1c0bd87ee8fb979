"""The migration of a member's log, at the same place in the stream as on every other member.

A transaction holds rows of one format, so a member applies all transactions of its log's format
before it migrates. Once no member of an older program runs, it appends an empty transaction of the
new format. Every member migrates just before the first such transaction to commit. An older
program stops following there, so none of its writes can commit afterwards.
"""

import logging
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import trio

from factmesh.cluster.changeset import packed
from factmesh.cluster.commit_slot import CommitSlot
from factmesh.cluster.heartbeats import MemberList
from factmesh.cluster.journal import Journal, LeftBehind
from factmesh.cluster.replica import Replica
from factmesh.errors import Unavailable
from factmesh.runtime.tasks import supervise
from factmesh.store.sqlite.database import LOG_FORMAT, Database, stored_version

_logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


async def upgrade_log(
    path: Path, cluster: str, slot: CommitSlot, member_list: MemberList, say: Callable[[str], None]
) -> None:
    """Bring the log to the current format. It waits for NATS and for older members to stop.

    `say` is given each new reason for a delay.
    """
    journal = slot.journal
    while (version := stored_version(path)) < LOG_FORMAT.version:
        with closing(Replica(path, cluster, slot, 0, LOG_FORMAT.up_to(version))) as log:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(supervise, "Following the cluster", journal.follow)
                target = await _follow_to_next_format(log, journal, member_list, say)
                nursery.cancel_scope.cancel()
        if target is None:
            raise LeftBehind
        say("Migrating the log.")
        (await trio.to_thread.run_sync(Database, path, LOG_FORMAT.up_to(target))).close()


async def _follow_to_next_format(
    log: Replica, journal: Journal, member_list: MemberList, say: Callable[[str], None]
) -> int | None:
    """Follow the stream to a newer log format and return its version. None if left behind."""
    await journal.asked.wait()
    logged = None
    while not isinstance(journal.outage, LeftBehind):
        if journal.unapplied and journal.unapplied[0].format > log.version:
            return journal.unapplied[0].format
        try:
            if journal.unapplied:
                await log.catch_up()
                continue
            _check_ready(journal, member_list)
            if journal.order.seen >= journal.last:
                await journal.append(log.tip, packed([]), 0)
                continue
        except Unavailable as error:
            if (delay := f"Waiting to migrate the log. {error}") != logged:
                _logger.warning("%s", logged := delay)
                say(delay)
        with trio.move_on_after(_POLL_SECONDS):
            await journal.changed.next_event.wait()
    return None


def _check_ready(journal: Journal, member_list: MemberList) -> None:
    if journal.outage or not member_list.is_alive:
        raise Unavailable(str(journal.outage or "The other members are not known yet."))
    alive = member_list.alive.values()
    if older := [heartbeat.name for heartbeat in alive if heartbeat.format < LOG_FORMAT.version]:
        raise Unavailable(f"Stop the members of an older version: {', '.join(sorted(older))}.")
