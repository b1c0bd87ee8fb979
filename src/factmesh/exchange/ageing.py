"""Discarding transient assertions when their time is up and no pipeline has yet to read them."""

import sqlite3
from functools import partial

import trio

from factmesh import times
from factmesh.assertion import Header
from factmesh.exchange.derivers import Deriver, Derivers
from factmesh.exchange.parts import Parts
from factmesh.store import Log, Objects

_PAUSE_SECONDS = 10


async def age_out(parts: Parts) -> None:
    pause = min(_PAUSE_SECONDS, parts.limits.transient_seconds)
    while True:
        now = times.now()
        while due := Log(parts.database.reader).due_for_discard(now):
            await parts.database.write(partial(_discard, due, now + 1 + int(pause * times.SECOND)))
        await trio.sleep(pause)


def _discard(positions: list[int], later: int, db: sqlite3.Connection) -> None:
    log, derivers = Log(db), Derivers(db)
    running = [one for one in derivers.all() if not one.paused]
    for position in positions:
        header = log.at(position).assertion.header
        if needs := [at for one in running if (at := _needed(derivers, one, position, header))]:
            query = "UPDATE log SET discard_at = ? WHERE position = ?"
            db.execute(query, (max(later, *needs), position))
            continue
        log.discard(position)
        for cid in header.attachments:
            Objects(db).detach(cid, position, header.issued)


def _needed(derivers: Derivers, deriver: Deriver, position: int, header: Header) -> int | None:
    """If the deriver has yet to use this assertion, a time before which to ask again is no use."""
    spec = deriver.spec
    if (spec.source, spec.domain) != (header.source, header.domain) or not spec.takes(header):
        return None
    if position > deriver.position:
        return times.now()
    window = derivers.first_stale_window(deriver)
    if window and position > spec.first and window.start <= header.issued:
        return min(window.end, times.now() + 3600 * times.SECOND)  # It may be removed meanwhile.
    return None
