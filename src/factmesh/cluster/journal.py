"""The cluster's stream of transactions: appending to it, and following it.

It is read by sequence number, when a member announces that it has grown or a poll shows that. So
there is no consumer to lose when a server dies, and a lagging member reads only what it can hold.
"""

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

import msgspec
import trio
from nats.js import api
from nats.js.errors import NotFoundError

from factmesh.cluster.commit_order import (
    Chunk,
    CommitId,
    CommitOrder,
    Committed,
    Diverged,
    cut,
)
from factmesh.cluster.nats import ANSWER_SECONDS, NatsBus, NoQuorum, Unanswered
from factmesh.cluster.stream import LEADER_SECONDS, Stream, has_dropped
from factmesh.config.limits import Limits
from factmesh.errors import Unavailable
from factmesh.runtime.tasks import Signal

_logger = logging.getLogger(__name__)

_POLL_SECONDS = 1
_RETRY_SECONDS = 0.2
_AT_ONCE = 8
_UNAPPLIED_BYTES = 16 << 20
_STOPPING_SECONDS = 1
_ANNOUNCED_BYTES = 256 << 10
_ANNOUNCED_AHEAD = 64
_UNASKED = "NATS has yet to answer."
_REFUSAL = "The cluster takes no writes for now, and has stored nothing of this."
_read_chunk = msgspec.msgpack.Decoder(Chunk).decode


class LeftBehind(Unavailable):
    """The stream has been trimmed past the last transaction that this member applied."""

    def __init__(self) -> None:
        super().__init__("This member was away so long that it needs a new copy of the log.")


class Uncertain(Unavailable):
    """A write may or may not have been committed."""

    def __init__(self, cause: object) -> None:
        super().__init__(
            f"It is not known whether this was stored. {cause} "
            "Send it again with the same Idempotency-Key, or look before you do."
        )


class Journal:
    """This member's connection to the stream of transactions."""

    def __init__(self, bus: NatsBus, limits: Limits) -> None:
        self.stream = Stream(bus)
        self.unapplied: deque[Committed] = deque()
        """Committed transactions that the log has yet to apply."""
        self.last = 0
        """How long the stream is known to be."""
        self.outage: Unavailable | None = NoQuorum(_UNASKED)
        """Why the stream cannot be used at present."""
        self.changed = Signal()
        """Notified when `unapplied`, `last` or `outage` changes."""
        self.asked = trio.Event()
        """Set once NATS has first answered, or failed to."""
        self.order = CommitOrder(CommitId())
        self._bus = bus
        self._patience = limits.quorum_seconds
        self._announcements = bus.listen("grown")
        self._outage_since = trio.current_time()
        self._diverged_since = 0.0
        self._failing = 0.0, 0.0
        """From when to when NATS has last failed to take a chunk."""
        self._known: dict[int, Chunk] = {}
        """Messages that need not be fetched."""
        self.is_anchored = False
        """Whether the stream is known to continue what this member has read."""
        self._polling = trio.Lock()
        self._polled = 0.0

    def rewind(self, tip: CommitId) -> None:
        """Forget what was read after `tip`. `follow` must not be running."""
        self.order, self.asked, self.outage = CommitOrder(tip), trio.Event(), NoQuorum(_UNASKED)
        self.unapplied.clear()

    @property
    def has_diverged(self) -> bool:
        """Whether the stream differs from the log for longer than a new leader may lag."""
        lasts = trio.current_time() > self._diverged_since + ANSWER_SECONDS
        return isinstance(self.outage, Diverged) and lasts

    def hurry(self) -> None:
        """Shorten all waits, since the daemon is stopping and a write cannot be cancelled."""
        self._patience = min(self._patience, _STOPPING_SECONDS)
        self.changed.notify()

    async def follow(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._hear)
            while True:
                try:
                    await self._follow()
                except Unavailable as error:
                    self._note(error)
                    await trio.sleep(_RETRY_SECONDS)

    async def poll(self, max_age: float = 0) -> api.StreamState | None:
        """Poll the length of the stream, unless a poll began within the last `max_age` seconds.

        So callers that come during one poll share the next.
        """
        if self._polled > (since := trio.current_time() - max_age):
            return None
        async with self._polling:
            if self._polled > since:
                return None
            began, seen = trio.current_time(), self.order.seen
            state = await self.stream.state()
            # While this member was not looking, NATS may have lost messages and taken others.
            self.is_anchored &= state.last_seq >= seen and began < self._polled + LEADER_SECONDS
            self._polled = began
            self._grown(state.last_seq)
            return state

    async def wait_out_outage(self, seconds: float) -> None:
        """Wait until the outage ends, or has lasted `seconds`."""
        await self.until(lambda: not self.outage, self._outage_since, seconds)

    async def wait_for_quorum(self) -> None:
        """Wait as long as an election may take. In a longer outage, raise `NoQuorum` at once."""
        await self.wait_out_outage(self._patience)
        if self.outage:
            raise NoQuorum(f"{_REFUSAL} {self.outage}")

    async def until(self, holds: Callable[[], object], since: float, seconds: float) -> bool:
        """Wait for a condition, at most `seconds` from `since`. Return whether it holds."""
        while not holds():
            if trio.current_time() >= (deadline := since + min(seconds, self._patience)):
                return False
            with trio.move_on_at(deadline):
                await self.changed.next_event.wait()
        return True

    async def append(self, base: CommitId, data: bytes, seconds: float) -> CommitId | None:
        """Append a transaction, and return its id, or None if another was committed first.

        `NoQuorum` means that it was certainly not committed.
        """
        bus, id_ = self._bus, secrets.token_bytes(16)
        if self.unapplied:  # It has lost, and all that is left to do is to claim the next slot.
            data = b"-"
        chunks = cut(id_, base, bus.membership.member, data, bus.chunk_bytes, seconds)
        for chunk in chunks:
            await self._send(chunk, doubtful=chunk is chunks[-1])
            if self.unapplied:
                break
        if await self.until(lambda: self.unapplied, trio.current_time(), self._patience):
            return self.unapplied[0].tip if self.unapplied[0].tip.id == id_ else None
        raise Uncertain(self.outage or "NATS has taken it, but does not give it back.")

    async def _send(self, chunk: Chunk, *, doubtful: bool) -> None:
        bus, unanswered = self._bus, False
        sealed = self.stream.seal(chunk)

        async def send() -> int:
            sequence = (await bus.js.publish(self.stream.subject, sealed)).seq
            attached = sealed if len(sealed) <= _ANNOUNCED_BYTES else b""
            await bus.announce_from_loop("grown", sequence.to_bytes(8) + attached)
            return sequence

        # A leader that has lost its followers answers polls for a while, so no outage is known.
        since, now = self._failing[0], trio.current_time()
        if now > self._failing[1] + ANSWER_SECONDS:
            since = now
        while True:
            try:
                self._hear_of(await bus.do(send), chunk)
                self._failing = 0, 0
                return
            except NoQuorum as error:
                unanswered |= isinstance(error, Unanswered)
                self._failing = since, trio.current_time()
                if self.unapplied:
                    return
                if trio.current_time() > since + self._patience:
                    if unanswered and doubtful:
                        raise Uncertain(error) from None
                    raise NoQuorum(f"{_REFUSAL} {error}") from None
                await trio.sleep(_RETRY_SECONDS)

    def applied(self, count: int) -> None:
        """Note that the log has applied the next `count` transactions."""
        for _ in range(count):
            self.unapplied.popleft()
        self.changed.notify()

    async def _hear(self) -> None:
        async for data, _ in self._announcements:
            if isinstance(self.outage, NoQuorum):  # Another member has a quorum, so wait again.
                self._outage_since = trio.current_time()
            self._hear_of(int.from_bytes(data[:8]), self._open(data[8:]))

    def _hear_of(self, sequence: int, chunk: Chunk | None) -> None:
        if chunk and self.order.seen < sequence <= self.order.seen + _ANNOUNCED_AHEAD:
            self._known[sequence] = chunk
        self._grown(sequence)

    def _open(self, sealed: bytes | None) -> Chunk | None:
        data = self._bus.membership.unseal("log", sealed) if sealed else None
        return None if data is None else _read_chunk(data)

    def _grown(self, sequence: int) -> None:
        if sequence > self.last:
            self.last = sequence
            self.changed.notify()

    async def _follow(self) -> None:
        """Read new messages. An outage ends only once the message that it stopped at is read."""
        following = self.order.seen + 1
        await self._anchor()
        while self.is_anchored:
            if self.outage and self.order.seen >= min(following, self.last):
                self._note(None)
            changed, order = self.changed.next_event, self.order
            backlog = (len(commit.data) for commit in self.unapplied)
            if order.seen < self.last and sum(backlog) < _UNAPPLIED_BYTES:
                until = min(self.last, order.seen + _AT_ONCE)
                for chunk in await self._read(order.seen + 1, until):
                    self.unapplied.extend(filter(None, [order.take(chunk)]))
                    self._known.pop(order.seen, None)
                    self.changed.notify()
            else:
                with trio.move_on_at(self._polled + _POLL_SECONDS):
                    await changed.wait()
            if trio.current_time() >= self._polled + _POLL_SECONDS:
                await self.poll()

    async def _anchor(self) -> None:
        """Check that the stream still holds the last transaction that this member has read."""
        self._known.clear()
        self.is_anchored, self._polled, self.last, tip = False, 0, 0, self.order.tip
        while (state := await self.poll()) is None:
            continue
        if has_dropped(state, tip):
            raise LeftBehind
        if tip.sequence > state.last_seq:
            raise Diverged(tip.sequence)
        if tip.sequence >= max(1, state.first_seq):
            (message,) = await self._read(tip.sequence, tip.sequence)
            if not message or message.id != tip.id:
                raise Diverged(tip.sequence)
        self.order, self.is_anchored = CommitOrder(tip), True

    async def _read(self, first: int, last: int) -> list[Chunk | None]:
        """Read the messages from `first` to `last`, or at least the first of them."""

        async def read_message(sequence: int) -> Chunk | None:
            return self._open((await self._bus.js.get_msg(self.stream.name, sequence)).data)

        async def read_missing() -> list[Chunk | None]:
            with suppress(NotFoundError):
                return await asyncio.gather(*map(read_message, missing))
            raise NoQuorum(f"NATS does not give message {first:,} of the stream.")

        missing = list(takewhile(lambda number: number not in self._known, range(first, last + 1)))
        return await self._bus.do(read_missing) if missing else [self._known[first]]

    def _note(self, outage: Unavailable | None) -> None:
        if outage and not (self.outage or self.stream.is_given_up):
            since, until = self._failing
            now = trio.current_time()
            self._outage_since = since if now < until + 2 * ANSWER_SECONDS else now
            _logger.warning("Reads and writes are delayed. %s", outage)
        elif self.outage and not (outage or self.stream.is_given_up):
            _logger.info("The cluster takes writes.")
        if not isinstance(self.outage, Diverged):
            self._diverged_since = trio.current_time()
        self.outage = outage
        self.asked.set()
        self.changed.notify()
