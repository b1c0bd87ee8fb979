"""A `Link` on a real channel: one task reads, one stores and one sends."""

import trio

from factmesh import times
from factmesh.errors import FactmeshError
from factmesh.federation import wire
from factmesh.federation.link import Link, check
from factmesh.federation.transport import Channel, LinkLost
from factmesh.limits import Limits
from factmesh.store import Database
from factmesh.waiting import Bell


class Session:
    def __init__(
        self,
        link: Link,
        channel: Channel,
        database: Database,
        limits: Limits,
        run: bytes,
        dialler: str,
    ) -> None:
        self.link = link
        self.run = run
        self.dialler = dialler
        self.replaced = False
        self._channel = channel
        self._database = database
        self._limits = limits
        self._news = Bell()
        self._scope = trio.CancelScope()

    def wake(self) -> None:
        self._news.ring()

    def give_way(self) -> None:
        self.replaced = True
        self._scope.cancel()

    async def serve(self) -> str | None:
        """Returns why the link was lost, or None if it gave way to another."""
        reason = None
        # Reading goes on while a batch is stored, since libp2p resets a stream that stalls.
        received, queue = trio.open_memory_channel[wire.Frame](2 * wire.WINDOW)
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._read, received)
                    nursery.start_soon(self._store, queue)
                    nursery.start_soon(self._send)
        except* (LinkLost, FactmeshError) as errors:
            reason = str(errors.exceptions[0])
        return reason

    async def _read(self, received: trio.MemorySendChannel[wire.Frame]) -> None:
        largest = self._limits.assertion_bytes + 4 * wire.BATCH_BYTES
        while True:
            frame = await self._channel.receive(largest)
            if not isinstance(frame, wire.Ping):
                await received.send(frame)

    async def _store(self, queue: trio.MemoryReceiveChannel[wire.Frame]) -> None:
        async for frame in queue:
            if isinstance(frame, wire.Batch):
                checked = await trio.to_thread.run_sync(check, frame)
                write = self.link.receive(checked, times.now())
            else:
                write = self.link.receive(frame, times.now())
            if write:
                (await self._database.write(write))()
            self.wake()

    async def _send(self) -> None:
        pause = min(wire.PING_SECONDS, self._limits.peer_silence_seconds / 3)
        ping_at = trio.current_time() + pause
        while True:
            news = self._news.next_ring
            frame = self.link.next_frame(times.now())
            if frame is None:
                with trio.move_on_at(ping_at):
                    await news.wait()
                    continue
                frame = wire.Ping()
            await self._channel.send(frame)
            ping_at = trio.current_time() + pause
