"""The pool of worker processes. Each job goes to a ready worker, under a time limit."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import trio

from factmesh.child import Child, ChildDied
from factmesh.errors import Unavailable
from factmesh.exchange.worker import Worker
from factmesh.home import Home
from factmesh.limits import Limits

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Workers:
    def __init__(self, count: int, home: Home, limits: Limits) -> None:
        self.count = count
        self._home = home
        self._limits = limits
        self._turns = trio.Semaphore(count)
        self._ready: list[Child] = []
        self._revision = 0

    def refresh(self) -> None:
        """Make every later job see the keys, contexts and models that are stored now."""
        self._revision += 1

    async def run(self) -> None:
        """Start one worker. The others start when there is work for them."""
        try:
            self._ready.append(await self._start())
            await trio.sleep_forever()
        finally:
            for child in self._ready:
                await child.aclose()

    async def call(
        self,
        method: Callable[Concatenate[Worker, Arguments], Result],
        *arguments: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Result:
        async with self._turns:
            child = await self._take()
            try:
                reply = await self._ask(child, (self._revision, method, arguments))
            except BaseException:
                await child.aclose()
                raise
            self._ready.append(child)
        if isinstance(reply, BaseException):
            raise reply
        return cast(Result, reply)

    async def _ask(self, child: Child, job: object) -> Any:
        try:
            with trio.move_on_after(self._limits.message_seconds):
                await child.send(job)
                return await child.receive()
        except ChildDied:
            raise Unavailable(
                "The worker died over this message, perhaps for want of memory "
                "(limits.process_bytes). Try again, or see the daemon's log."
            ) from None
        raise self._limits.exceeded("message_seconds", "The time taken to check the message")

    async def _take(self) -> Child:
        while self._ready:
            if (child := self._ready.pop()).alive:
                return child
            await child.aclose()
        return await self._start()

    async def _start(self) -> Child:
        child = Child(Worker.__module__, self._limits.process_bytes)
        with trio.CancelScope(shield=True):
            await child.send((self._home, self._limits))
        return child
