"""Getting a batch of messages through a worker and into the log, whatever befalls the worker."""

import sqlite3
from collections.abc import Awaitable, Callable

from factmesh.assertion import Assertion
from factmesh.errors import FactmeshError, Unavailable
from factmesh.exchange import notices
from factmesh.exchange.expansion import MissingContext
from factmesh.exchange.message import Message, Options
from factmesh.exchange.parts import Parts
from factmesh.exchange.suspended import Suspension
from factmesh.exchange.worker import Sealed
from factmesh.exchange.workers import NoWorker, Overran, WorkerDied
from factmesh.keys import Identity
from factmesh.store import Log

Fate = Sealed | FactmeshError | Suspension
Pin = Callable[[str], Awaitable[FactmeshError | None]]


async def seal_batch(parts: Parts, batch: list[Message], options: Options, pin: Pin) -> list[Fate]:
    try:
        outcomes = await parts.workers.seal(batch, options)
    except WorkerDied as error:
        return [Suspension(str(error), begun=not isinstance(error, NoWorker))] * len(batch)
    except Overran as error:
        if len(batch) == 1:
            return [Overran(f"The message takes too long to check. {error}")]
        return [(await seal_batch(parts, [one], options, pin))[0] for one in batch]
    fates: dict[int, Fate] = {}
    for at, outcome in enumerate(outcomes):
        if not isinstance(outcome, MissingContext):
            fates[at] = outcome
        elif failure := await pin(outcome.url):
            passing = isinstance(failure, Unavailable)
            fates[at] = Suspension(str(failure), outcome.url) if passing else failure
    if again := [at for at in range(len(batch)) if at not in fates]:
        retried = await seal_batch(parts, [batch[at] for at in again], options, pin)
        fates.update(zip(again, retried, strict=True))
    return [fates[at] for at in range(len(batch))]


def append(db: sqlite3.Connection, identity: Identity, fates: list[Fate]) -> list[Fate]:
    """Store those that were sealed. One that would supersede a second time is refused after all."""
    fates = list(fates)
    plain: list[Assertion] = []
    for at, fate in enumerate(fates):
        if isinstance(fate, Sealed) and fate.assertion.header.revision_of:
            try:
                notices.supersede(db, identity, fate.assertion)
            except FactmeshError as error:
                fates[at] = error
        elif isinstance(fate, Sealed):
            plain.append(fate.assertion)
    Log(db).append(plain)
    return fates
