"""Removing what has aged out: transient assertions, old events and files that nothing names."""

import sqlite3
from functools import partial

import trio

from factmesh import times
from factmesh.limits import Limits
from factmesh.store.database import Database
from factmesh.store.events import Events
from factmesh.store.log import Log
from factmesh.store.objects import Objects
from factmesh.waiting import persist

_PAUSE_SECONDS = 10
_DAY = 86_400


async def keep_house(database: Database, limits: Limits) -> None:
    async def keep_sweeping() -> None:
        while True:
            await _sweep(database, limits)
            await trio.sleep(min(_PAUSE_SECONDS, limits.transient_seconds, limits.event_seconds))

    await persist("Removing what has aged out", keep_sweeping)


async def _sweep(database: Database, limits: Limits) -> None:
    now = times.now()
    while due := Log(database.reader).due_for_discard(now):
        await database.write(partial(_discard, due))
    before = now - int(limits.event_seconds * times.SECOND)
    while last := Events(database.reader).outdated(before, limits.kept_events):
        await database.write(partial(_remove_events, last))
    # A suspended message may yet come to name a file.
    before = now - int((limits.suspended_seconds + _DAY) * times.SECOND)
    if Objects(database.reader).has_unnamed(before):
        await database.write(lambda db: Objects(db).remove_unnamed(before))


def _discard(positions: list[int], db: sqlite3.Connection) -> None:
    log = Log(db)
    for position in positions:
        header = log.at(position).assertion.header
        log.discard(position)
        for cid in header.attachments:
            Objects(db).detach(cid, position, header.issued)


def _remove_events(last: int, db: sqlite3.Connection) -> None:
    Events(db).remove_through(last)
