"""Running the sync protocol over a channel."""

from collections.abc import Callable

import trio

from factmesh.assertion import Assertion
from factmesh.config.limits import Limits
from factmesh.errors import FactmeshError, Refused
from factmesh.exchange.ingest.partner_shapes import PartnerShapeCheck
from factmesh.exchange.workers.pool import WorkerPool
from factmesh.federation.sync import wire
from factmesh.federation.sync.checkpointer import LOOK_SECONDS
from factmesh.federation.sync.protocol import PeerProtocol
from factmesh.federation.sync.receiver import CheckedBatch, check
from factmesh.federation.sync.repair_client import Done
from factmesh.federation.sync.transport import Channel
from factmesh.formats import times
from factmesh.p2p.yamux_patch import ConnectionLost
from factmesh.runtime.tasks import Signal
from factmesh.store import Database

_GATHER_SECONDS = 0.05
"""The pause between small batches of a busy feed. Each costs both sites a sync of the log."""
_THROTTLE_SECONDS = 0.05


class PeerSession:
    """A live session with one site: the tasks that drive a `PeerProtocol`."""

    def __init__(
        self,
        protocol: Callable[[Done], PeerProtocol],
        channel: Channel,
        database: Database,
        workers: WorkerPool,
        limits: Limits,
        dialler: str,
    ) -> None:
        self._wakeup = Signal()
        self.protocol = protocol(self.wake)
        self.dialler = dialler
        self.began = trio.current_time()
        self.ended = trio.Event()
        self._channel = channel
        self._database = database
        self._workers = workers
        self._limits = limits
        self._scope = trio.CancelScope()
        self._waits_for = 0.0
        """The timeout of `_send`'s last wait, or 0 while it gathers entries and needs no waking."""

    def wake(self) -> None:
        self._wakeup.notify()

    def stop(self) -> None:
        self._scope.cancel()

    async def serve(self, *, public: bool) -> str | None:
        """Run the session. Returns why the connection was lost, or None if it was stopped."""
        reason = None
        if not public:
            self._channel.widen()
        # Separate tasks let the network, the CPU and the disk work at once.
        received, to_check = trio.open_memory_channel[wire.Frame](2 * wire.WINDOW)
        checked, to_store = trio.open_memory_channel[wire.Frame | CheckedBatch](0)
        acks, to_note = trio.open_memory_channel[wire.Ack](wire.WINDOW)
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._read, received, acks)
                    nursery.start_soon(self._check, to_check, checked)
                    nursery.start_soon(self._store, to_store)
                    nursery.start_soon(self._note_acks, to_note)
                    nursery.start_soon(self._send)
                    if public:
                        nursery.start_soon(self._expect_subscription)
        except* (ConnectionLost, FactmeshError) as errors:
            reason = str(errors.exceptions[0])
        finally:
            self.protocol.sender.close()
        return reason

    async def _expect_subscription(self) -> None:
        await trio.sleep(self._limits.stranger_seconds)
        if self.protocol.sender.idle and not self.protocol.subscribes:
            raise Refused("The peer has asked for nothing.")

    def _largest(self) -> int:
        if self.protocol.accepts_large_frames:
            return self._limits.assertion_bytes + wire.BATCH_SLACK_BYTES
        return wire.CONTROL_BYTES

    async def _read(
        self, received: trio.MemorySendChannel[wire.Frame], acks: trio.MemorySendChannel[wire.Ack]
    ) -> None:
        while True:
            frame = await self._channel.receive(self._largest)
            if isinstance(frame, wire.Ping | wire.End | wire.Decline | wire.Copies | wire.Inquiry):
                # An honest peer sends few of these frames, and a flood of them must stay cheap.
                await trio.sleep(0.001)
            if isinstance(frame, wire.Ack):
                await acks.send(frame)
            elif not isinstance(frame, wire.Ping):
                await received.send(frame)

    async def _check(
        self,
        queue: trio.MemoryReceiveChannel[wire.Frame],
        checked: trio.MemorySendChannel[wire.Frame | CheckedBatch],
    ) -> None:
        largest = self._limits.assertion_bytes
        earlier: list[Assertion] = []  # The batch before, which may still be on its way to disk.
        async for frame in queue:
            if isinstance(frame, wire.Batch) and self.protocol.subscribes:
                batch = await trio.to_thread.run_sync(check, frame, largest)
                shapes = PartnerShapeCheck(self._database.reader, self.protocol.site)
                assertions = [assertion for assertion, _ in batch.copies]
                batch.verdicts = await shapes.judge(self._workers, assertions, earlier)
                earlier = assertions
                await checked.send(batch)
            else:
                await checked.send(frame)

    async def _store(self, queue: trio.MemoryReceiveChannel[wire.Frame | CheckedBatch]) -> None:
        async for frame in queue:
            write = self.protocol.receive(frame, times.now())
            self.wake()
            if write:
                (await self._database.write(write))()
                self.wake()

    async def _note_acks(self, queue: trio.MemoryReceiveChannel[wire.Ack]) -> None:
        """Store acknowledgements. Taking the next one any sooner would outrun `KEPT_STATES`."""
        async for ack in queue:
            write = self.protocol.receive(ack, times.now())
            assert write
            self._wake_if_sooner()
            # All the partners that got one message then share a commit.
            (await self._database.write(write, gather=self.protocol.sender.is_at_rest))()
            self._wake_if_sooner()

    def _wake_if_sooner(self) -> None:
        """Wake `_send` if a frame may now be due before its timeout. Most acks change nothing."""
        if self._longest_wait() < self._waits_for:
            self.wake()

    async def _send(self) -> None:
        pause = min(wire.PING_SECONDS, self._limits.peer_silence_seconds / 3)
        ping_at, gathered_at = trio.current_time() + pause, 0.0
        can_compress = wire.ZSTD in self.protocol.peer.hello.features
        while True:
            await self._database.barrier(recent=True)
            wakeup = self._wakeup.next_event
            gathering = (now := trio.current_time()) < gathered_at
            frame = self.protocol.next_frame(times.now(), gathering=gathering)
            if frame is None and now < ping_at:
                self._waits_for = 0 if gathering else self._longest_wait()
                due_at = gathered_at if gathering else now + self._waits_for
                with trio.move_on_at(min(ping_at, due_at)):
                    await wakeup.wait()
                continue
            if isinstance(frame, wire.Batch) and self.protocol.sender.is_trickle(frame):
                gathered_at = now + _GATHER_SECONDS
            # Most of a batch is repeated IRIs. One assertion alone is sent sooner as it is.
            compress = can_compress and isinstance(frame, wire.Batch) and len(frame.copies) > 1
            await self._channel.send(frame or wire.Ping(), compress=compress)
            ping_at = trio.current_time() + pause

    def _longest_wait(self) -> float:
        """The seconds after which a frame may be due although nothing wakes the session."""
        if self.protocol.sender.throttled:
            return _THROTTLE_SECONDS
        return LOOK_SECONDS if self.protocol.checkpointer.waiting else wire.PING_SECONDS
