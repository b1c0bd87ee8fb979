"""The pool of worker processes. Each job goes to a ready worker, under a time limit."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Concatenate

import trio

from factmesh.config.home import Home
from factmesh.config.limits import Limits
from factmesh.errors import TooLarge, Unavailable
from factmesh.exchange.core.message import Message, PublishOptions
from factmesh.exchange.workers.process import Outcome, Worker, main
from factmesh.runtime.child import IDLE_SECONDS, Arguments, Child, ChildDied, NotStarted, Result


class WorkerDied(Unavailable):
    """A worker process died during a job."""


class NoWorker(WorkerDied):
    """No worker started the job, so the job is not the cause of the failure."""


class WorkerTimeout(TooLarge):
    """A job was stopped at its time limit."""


class _WorkerProcess(Child[Worker]):
    start_seconds = 120
    idle_since = 0.0


class WorkerPool:
    """Runs jobs in up to `count` worker processes, and replaces workers that die."""

    def __init__(self, count: int, home: Home, limits: Limits) -> None:
        self.count = count
        self._home = home
        self._limits = limits
        self._turns = trio.Semaphore(count)
        self._ready: deque[_WorkerProcess] = deque()
        self._revision = 0

    @property
    def reach(self) -> int:
        """How many batches can be checked at once."""
        return self.count

    async def seal(self, batch: list[Message], options: PublishOptions) -> list[Outcome]:
        return await self.call("message_seconds", Worker.seal_all, batch, options)

    def refresh(self) -> None:
        """Make every later job see the keys, contexts and models that are stored now."""
        self._revision += 1

    async def run(self) -> None:
        """Start one worker, and end idle ones. The others start when there is work for them."""
        try:
            with suppress(NoWorker):
                async with self._turns:
                    self._put_back(await self._take())
            while True:
                await trio.sleep(IDLE_SECONDS / 10)
                cutoff = trio.current_time() - IDLE_SECONDS
                while self._ready and self._ready[0].idle_since < cutoff:
                    await self._ready.popleft().aclose()
        finally:
            while self._ready:
                await self._ready.pop().aclose()

    async def call(
        self,
        limit: str,
        method: Callable[Concatenate[Worker, Arguments], Result],
        *arguments: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Result:
        """Run `method` in a worker, for at most the time in the field `limit` of `Limits`."""
        seconds = getattr(self._limits, limit)
        async with self._turns:
            child = await self._take()
            try:
                return await child.call(seconds, self._revision, method, *arguments, **named)
            except NotStarted:
                child.kill()
                raise NoWorker("The worker died before it could begin.") from None
            except ChildDied:
                child.kill()
                raise WorkerDied(
                    "The worker died, perhaps out of memory (limits.process_bytes)."
                ) from None
            except trio.TooSlowError:
                raise WorkerTimeout(
                    f"It was stopped after {seconds:g} s (limits.{limit})."
                ) from None
            finally:
                if child.killed:
                    await child.aclose()
                else:
                    self._put_back(child)

    def _put_back(self, child: _WorkerProcess) -> None:
        child.idle_since = trio.current_time()
        self._ready.append(child)

    async def _take(self) -> _WorkerProcess:
        while self._ready:
            if (child := self._ready.pop()).alive:
                return child
            await child.aclose()
        limits = self._limits
        try:
            return await _WorkerProcess.start(limits.process_bytes, main, self._home, limits)
        except OSError as error:
            raise NoWorker(f"No worker can be started: {error}.") from None
