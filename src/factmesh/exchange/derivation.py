"""The rules and provenance stages: one task for each deriver, following the log.

What a step derives is stored in the same transaction as the cursor after it, so a crash leaves
neither a gap nor a double.
"""

import logging
import math
import sqlite3
from functools import partial

import msgspec
import trio

from factmesh import replies, times
from factmesh.assertion import Assertion
from factmesh.errors import Busy, Refused, Unavailable
from factmesh.exchange import notices
from factmesh.exchange.derivers import Deriver, Derivers
from factmesh.exchange.deriving import Product, Step
from factmesh.exchange.parts import Parts
from factmesh.exchange.worker import Worker
from factmesh.exchange.workers import Overran, WorkerDied
from factmesh.store import Events, Log
from factmesh.waiting import Bell

_logger = logging.getLogger(__name__)

_CATCH_UP_SECONDS = 1
_LATE = times.SECOND // 2  # How long a window stays open for messages that are on their way in.
_DEATHS = 3  # On one input, before that is taken for the cause.


class Derivation:
    def __init__(self, parts: Parts) -> None:
        self.changed = Bell()
        """Ring it when a deriver has been added, replaced or removed."""
        self._parts = parts
        self._database = parts.database
        self._derivers = Derivers(parts.database.reader)
        self._log = Log(parts.database.reader)
        # One worker is left for new messages, however many rules run away.
        self._turns = trio.Semaphore(max(1, parts.workers.count - 1))

    async def run(self) -> None:
        tasks: dict[int, trio.CancelScope] = {}
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._follow_notices)
            while True:
                changed = self.changed.next_ring
                wanted = {deriver.id for deriver in self._derivers.all()}
                for id_ in tasks.keys() - wanted:
                    tasks.pop(id_).cancel()
                for id_ in wanted - tasks.keys():
                    tasks[id_] = trio.CancelScope()
                    nursery.start_soon(self._keep_running, id_, tasks[id_])
                await changed.wait()

    def check_room(self, domain: str) -> None:
        """Rules that fall behind push back on those who publish into their domain."""
        own = (self._parts.keyring.identity.site, domain)
        most = self._parts.limits.stage_items
        for deriver in self._derivers.all():
            spec = deriver.spec
            far = (
                spec.source,
                spec.domain,
            ) == own and self._database.head - deriver.position > most
            if far and not deriver.paused and self._lag(deriver) > most:
                raise Busy(f"The rules stage of {domain} is full. Try again in a moment.")

    async def catch_up(self) -> None:
        """Give derivers a moment, so that a query also sees what follows from the last write."""
        head = self._database.head
        with trio.move_on_after(_CATCH_UP_SECONDS):
            while True:
                committed = self._database.committed.next_ring
                if not any(self._has_input(one, head) for one in self._derivers.all()):
                    return
                await committed.wait()

    def listed(self) -> list[replies.Deriver]:
        return [
            replies.Deriver(
                "rules" if one.spec.kind == "rules" else one.spec.name,
                one.spec.source,
                one.spec.domain,
                one.spec.kind,
                one.spec.query,
                one.spec.stream,
                one.spec.window / times.SECOND if one.spec.window else None,
                "paused" if one.paused else "running",
                self._lag(one),
                one.produced,
                one.error,
            )
            for one in self._derivers.all()
        ]

    def _lag(self, deriver: Deriver) -> int:
        return self._log.count_after(deriver.spec.source, deriver.spec.domain, deriver.position)

    def _next_input(self, deriver: Deriver) -> tuple[int, str] | None:
        entries = self._log.domain_after(
            deriver.spec.source, deriver.spec.domain, deriver.position, 1
        )
        return (entries[0].cursor.position, entries[0].assertion.cid) if entries else None

    def _has_input(self, deriver: Deriver, head: float = math.inf) -> bool:
        following = None if deriver.paused else self._next_input(deriver)
        return following is not None and following[0] <= head

    async def _follow_notices(self) -> None:
        """This site's own notices are settled as they are made. These are its partners'."""
        while True:
            grown = self._database.grown.next_ring
            try:
                if notices.unsettled(self._database.reader):
                    await self._database.write(
                        lambda db: notices.settle(db, self._parts.keyring.identity)
                    )
            except Unavailable:
                await trio.sleep(1)
            else:
                await grown.wait()

    async def _keep_running(self, id_: int, scope: trio.CancelScope) -> None:
        careful_until = deaths = 0
        with scope:
            while (deriver := self._derivers.get(id_)) and not deriver.paused:
                grown = self._database.grown.next_ring
                singly = deriver.position < careful_until
                try:
                    wait = await self._work(deriver, singly=singly, forgiving=deaths < _DEATHS)
                except (Overran, Unavailable) as error:
                    # Any input of the step may be the cause, so go over them one by one.
                    careful_until = max(careful_until, deriver.position + (1 if singly else 250))
                    careful_until = max(careful_until, (self._next_input(deriver) or (0,))[0])
                    deaths += isinstance(error, WorkerDied)
                    await trio.sleep(0 if isinstance(error, Overran) else 0.5)
                    continue
                deaths = 0
                with trio.move_on_after(wait):
                    await grown.wait()

    async def _work(self, deriver: Deriver, *, singly: bool, forgiving: bool) -> float:
        """Do one thing that is due, and return how long to wait for more."""
        following = self._next_input(deriver)
        stale = self._derivers.first_stale_window(deriver) if deriver.spec.window else None
        wait = math.inf
        if stale:
            end = stale[0] + (deriver.spec.window or 0) + _LATE
            wait = min(60, (end - times.now()) / times.SECOND)
            # While there is a backlog, a window is closed only once the inputs have moved past it.
            if wait <= 0 and (
                not following or self._log.at(following[0]).assertion.header.issued >= end
            ):
                await self._close_window(deriver, *stale, forgiving=forgiving)
                return 0
        if not following:
            return wait
        stopped = False
        try:
            async with self._turns:
                with self._parts.stages.rules.holding():
                    step = await self._parts.workers.call(
                        "rule_seconds", Worker.advance, deriver, singly
                    )
        except (Overran, WorkerDied) as error:
            if not singly or (forgiving and isinstance(error, WorkerDied)):
                raise
            step, stopped = Step(following[0], failures=[(following[1], str(error))]), True
        with self._parts.stages.provenance.holding(len(step.products)):
            await self._database.write(partial(self._commit, deriver, step, stopped))
        return 0

    async def _close_window(
        self, deriver: Deriver, start: int, previous: str | None, *, forgiving: bool
    ) -> None:
        step = Step(deriver.position)
        try:
            async with self._turns:
                step.products = await self._parts.workers.call(
                    "window_seconds", Worker.close_window, deriver, start, previous
                )
        except (Refused, WorkerDied) as error:
            if forgiving and isinstance(error, WorkerDied):
                raise
            step.failures = [(f"the window from {times.write(start)}", str(error))]

        def commit(db: sqlite3.Connection) -> None:
            stored = self._commit(deriver, step, False, db)
            if stored is not None:
                if previous and not stored:
                    notices.retract(db, self._parts.keyring.identity, previous)
                Derivers(db).close_window(deriver, start, stored[0].cid if stored else None)

        await self._database.write(commit)

    def _commit(
        self, deriver: Deriver, step: Step, stopped: bool, db: sqlite3.Connection
    ) -> list[Assertion] | None:
        """Returns what was stored, or None if the deriver has been replaced meanwhile."""
        derivers, spec = Derivers(db), deriver.spec
        if derivers.get(deriver.id) != deriver:
            return None
        stored = [one for one in step.products if self._store(deriver, one, db)]
        for start in step.windows:
            derivers.touch_window(deriver, start)
        deriver = deriver._replace(
            position=step.position,
            produced=deriver.produced + len(stored),
            stops=deriver.stops + 1 if stopped else 0 if step.used else deriver.stops,
        )
        what = "The rules" if spec.kind == "rules" else f"The query {spec.name}"
        for given, cause in step.failures:
            pause = " Replace it to go on." if deriver.paused else ""
            deriver = deriver._replace(error=f"{what} failed on {given}. {cause}{pause}")
            _logger.warning("In %s: %r", spec.domain, deriver.error)
            Events(db).add(spec.domain, "response", "failed", input=given, error=deriver.error)
        derivers.save(deriver)
        return [one for one in stored if isinstance(one, Assertion)]

    def _store(self, deriver: Deriver, product: Product, db: sqlite3.Connection) -> bool:
        if not isinstance(product, Assertion):
            told = {
                "name": deriver.spec.name,
                "inputs": product.inputs,
                "result": msgspec.Raw(product.result),
            }
            Events(db).add(deriver.spec.domain, "response", "result", **told)
            return True
        log, header = Log(db), product.header
        if any(log.is_withdrawn(cid) for cid in header.derived_from):
            return False  # Its notice has been settled already, or is about to be.
        if header.revision_of and not log.is_withdrawn(header.revision_of):
            notices.supersede(db, self._parts.keyring.identity, product)
        else:
            log.append([product])
        notices.record_derivation(db, product)
        return True
