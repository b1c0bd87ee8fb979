"""Background removal of transient assertions, and of those past their domain's age limit."""

import sqlite3
from functools import partial

import trio

from factmesh.assertion import Header
from factmesh.exchange.context import ExchangeContext
from factmesh.exchange.core.returned_copies import adopt_copies
from factmesh.exchange.retention.purge import purge_aged
from factmesh.exchange.retention.scrub import keep_scrubbed
from factmesh.exchange.rules.jobs import Job, Jobs
from factmesh.exchange.rules.steps import derive_from_revealed
from factmesh.exchange.rules.windows import RECENT, Windows
from factmesh.formats import times
from factmesh.runtime.tasks import supervise
from factmesh.store import Log, Objects, cautious_now

_PAUSE_SECONDS = 10
_LONGEST_DELAY = 86_400 * times.SECOND
_DELAY_PER_ENTRY = times.SECOND // 100  # So that scanning the log takes a small part of the time.
_STEP_ENTRIES = 500


async def age_out(context: ExchangeContext) -> None:
    async with trio.open_nursery() as nursery:
        for what, task in (
            ("Discarding transient assertions", partial(_keep_discarding, context)),
            ("Purging by age", partial(_keep_age_limits, context)),
            ("Removing the traces of a purge", partial(keep_scrubbed, context.database)),
        ):
            nursery.start_soon(supervise, what, task)


def set_age_limit(source: str, domain: str, span: int | None, db: sqlite3.Connection) -> None:
    """Set or lift a domain's age limit. What the old limit hid but did not purge may return."""
    log, now = Log(db), times.now()
    old = {limit[:2]: limit[2] for limit in log.visibility.age_limits()}.get((source, domain))
    log.visibility.set_age_limit(source, domain, span)
    if old is not None and (span is None or span > old):
        issued = -times.FOREVER if span is None else now - span, now - old
        hidden = log.positions(source, domain, notices=False, purged=False, issued=issued)
        derive_from_revealed(db, hidden)


async def _keep_age_limits(context: ExchangeContext) -> None:
    """Purge what age limits hide. Each purge scans the log's file, so sweeps are infrequent."""
    database = context.database
    swept: dict[tuple[str, str, int], int] = {}
    while True:
        limits, now = Log(database.reader).visibility.age_limits(), cautious_now()
        swept = {limit: swept.get(limit, 0) for limit in limits}
        for limit in limits:
            source, domain, span = limit
            delay = min(max(span, database.head * _DELAY_PER_ENTRY), _LONGEST_DELAY)
            if abs(now - swept[limit]) >= delay:
                await _sweep(context, source, domain, now - span)
                swept[limit] = now
        await trio.sleep(1)


async def _sweep(context: ExchangeContext, source: str, domain: str, before: int) -> None:
    def purge(positions: list[int], db: sqlite3.Connection) -> None:
        if source == (identity := context.keyring.identity).site:
            adopt_copies(identity, domain, db)
        purge_aged(positions, db)

    log, last = Log(context.database.reader), 0
    while step := log.positions(source, domain, last, _STEP_ENTRIES):
        issued = -times.FOREVER, before
        if old := log.positions(
            source, domain, last, until=step[-1], notices=False, purged=False, issued=issued
        ):
            await context.database.write(partial(purge, old))
        last = step[-1]
        await trio.lowlevel.checkpoint()


async def _keep_discarding(context: ExchangeContext) -> None:
    """Discard transient assertions that have expired and that no pipeline still needs."""
    pause = min(_PAUSE_SECONDS, context.limits.transient_seconds)
    grace = min(RECENT, int(context.limits.transient_seconds * times.SECOND))
    while True:
        now = times.now()
        while due := Log(context.database.reader).due_for_discard(now):
            later = now + 1 + int(pause * times.SECOND)
            await context.database.write(partial(_discard, due, later, grace))
        await trio.sleep(pause)


def _discard(positions: list[int], later: int, grace: int, db: sqlite3.Connection) -> None:
    log, windows = Log(db), Windows(db)
    running = [job for job in Jobs(db).all() if not job.paused]
    for position in positions:
        header = log.at(position).assertion.header
        if needs := [
            until for job in running if (until := _needed(windows, job, position, header, grace))
        ]:
            log.postpone_discard(position, max(later, *needs))
            continue
        log.discard(position)
        for cid in header.attachments:
            Objects(db).detach(cid, position, header.issued)


def _needed(windows: Windows, job: Job, position: int, header: Header, grace: int) -> int | None:
    """When to check again if a job still needs this assertion, or None if it does not.

    An input is kept for `grace` after its window's end, so that a late input can still be counted.
    """
    spec = job.spec
    if (spec.source, spec.domain) != (header.source, header.domain) or not spec.takes(header):
        return None
    now = times.now()
    if position > job.position:
        return now
    ends = [
        end
        for start in windows.starts_of(job.id, position)
        if (end := start + (spec.window or 0) + grace) > now or windows.is_waiting(job.id, start)
    ]
    # The pipeline may be removed meanwhile.
    return min(max(now, *ends), now + 3600 * times.SECOND) if ends else None
