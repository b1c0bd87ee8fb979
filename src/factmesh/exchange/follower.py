"""Taking one deriver along the log: which step is due, and what to do when a worker fails at it."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from factmesh import times
from factmesh.errors import FactmeshError, Refused
from factmesh.exchange.derivers import Deriver, Derivers, Input, Window
from factmesh.exchange.parts import Parts
from factmesh.exchange.steps import Failure, Step, commit
from factmesh.exchange.worker import Worker
from factmesh.exchange.workers import NoWorker, Overran, WorkerDied

_LATE = times.SECOND // 2  # How long a window stays open for messages that are on their way in.
_LONGEST_WAIT_SECONDS = 60  # The clock may be set meanwhile.
_RETRY_SECONDS = 0.5
_MOST_DEATHS = 5  # On one input or window, before that is taken for the cause.
_CAREFUL_STEPS = 1000


class Follower:
    def __init__(self, parts: Parts, id_: int, turns: trio.Semaphore) -> None:
        self._parts = parts
        self._id = id_
        self._turns = turns
        self._derivers = Derivers(parts.database.reader)
        self._deaths = 0
        self._careful_steps = 0
        """Any input of a failed step may be the cause, so the next ones are taken singly."""

    async def run(self) -> None:
        """Returns when the deriver is paused or gone."""
        while (deriver := self._derivers.get(self._id)) and not deriver.paused:
            grown = self._parts.database.grown.next_ring
            following = self._derivers.next_input(deriver)
            window = self._derivers.first_stale_window(deriver)
            wait = (window.end + _LATE - times.now()) / times.SECOND if window else math.inf
            # While there is a backlog, a window is closed only once the inputs have moved past it.
            if window and wait <= 0 and (not following or following.issued >= window.end + _LATE):
                step = await self._close(deriver, window)
            elif following:
                step = await self._advance(deriver, following)
            else:
                with trio.move_on_after(min(wait, _LONGEST_WAIT_SECONDS)):
                    await grown.wait()
                continue
            if step:
                await self._commit(deriver, step)
            else:
                await trio.sleep(_RETRY_SECONDS * max(1, self._deaths))

    async def _advance(self, deriver: Deriver, following: Input) -> Step | None:
        """None means that it is to be tried again."""
        singly = bool(self._careful_steps or deriver.stops)
        try:
            async with self._turn():
                return await self._parts.workers.call(
                    "rule_seconds", Worker.advance, deriver, singly
                )
        except (Overran, WorkerDied) as error:
            if not singly:
                self._careful_steps = _CAREFUL_STEPS
            elif self._is_to_blame(error):
                failure = Failure(following.cid, str(error))
                return Step(following.position, failures=[failure], stopped=True)
            return None

    async def _close(self, deriver: Deriver, window: Window) -> Step | None:
        try:
            async with self._turn():
                return await self._parts.workers.call(
                    "window_seconds", Worker.close_window, deriver, window
                )
        except (Refused, WorkerDied) as error:
            if not self._is_to_blame(error):
                return None
            failure = Failure(f"the window from {times.write(window.start)}", str(error))
            stopped = isinstance(error, Overran | WorkerDied)
            return Step(deriver.position, failures=[failure], closed=window, stopped=stopped)

    def _is_to_blame(self, error: FactmeshError) -> bool:
        """A worker may be killed for reasons that have nothing to do with its job."""
        if not isinstance(error, WorkerDied):
            return True
        self._deaths += not isinstance(error, NoWorker)
        return self._deaths >= _MOST_DEATHS

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        with self._parts.stages.rules.holding():
            async with self._turns:
                yield

    async def _commit(self, deriver: Deriver, step: Step) -> None:
        parts = self._parts
        with parts.stages.provenance.holding(len(step.products)):
            await parts.database.write(lambda db: commit(db, parts.keyring.identity, deriver, step))
        self._deaths = 0
        self._careful_steps = max(0, self._careful_steps - 1)
