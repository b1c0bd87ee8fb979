"""The cluster's stream of transactions: appending to it, and following it.

It is read by sequence number, when a member says that it has grown or a look shows that. So there
is no consumer to lose when a server dies, and a member that is behind takes only what it can hold.
"""

import asyncio
import logging
import secrets
from collections import deque
from contextlib import suppress

import msgspec
import trio
from nats.js import api
from nats.js.errors import NotFoundError

from factmesh.cluster.bus import Bus, NoQuorum, Unanswered
from factmesh.cluster.order import Diverged, Order, Piece, Tip, Won, cut
from factmesh.errors import Unavailable
from factmesh.limits import Limits
from factmesh.waiting import Bell

_logger = logging.getLogger(__name__)

_LOOK_SECONDS = 1
_RETRY_SECONDS = 0.2
_AT_ONCE = 8
_UNAPPLIED_BYTES = 16 << 20
_TURN_SECONDS = 0.1
_REFUSAL = "The cluster takes no writes for now, and has stored nothing of this."
_read_piece = msgspec.msgpack.Decoder(Piece).decode


class LeftBehind(Unavailable):
    def __init__(self) -> None:
        super().__init__("This member was away so long that it needs a new copy of the log.")


class Uncertain(Unavailable):
    def __init__(self, cause: object) -> None:
        super().__init__(
            f"It is not known whether this was stored. {cause} "
            "Send it again with the same Idempotency-Key, or look before you do."
        )


def _has_dropped(state: api.StreamState, tip: Tip) -> bool:
    return state.first_seq > max(1, tip.sequence)


class Journal:
    def __init__(self, bus: Bus, limits: Limits) -> None:
        self.name = f"factmesh-{bus.membership.cluster}"
        self.won: deque[Won] = deque()
        """Transactions that count, and that the log has yet to take."""
        self.last = 0
        """How long the stream is known to be."""
        self.trouble: Unavailable | None = NoQuorum("NATS has yet to answer.")
        self.news = Bell()
        """Rings when any of those changes."""
        self.order = Order(Tip())
        self._bus = bus
        self._subject = f"{bus.prefix}.log"
        self._limits = limits
        self._announcements = bus.listen("grown")
        self._troubled_since = trio.current_time()
        self._own: dict[int, Piece] = {}
        self._anchored = False
        self._looking = trio.Lock()
        self._looked = 0.0
        self._yielding: tuple[str, float] = ("", 0)

    async def create(self, replicas: int) -> None:
        config = api.StreamConfig(
            self.name, subjects=[self._subject], num_replicas=replicas, deny_delete=True
        )
        await self._bus.add_stream(config)

    async def trim(self, sequence: int) -> None:
        """Drop all before that message."""
        await self._bus.do(lambda: self._bus.js.purge_stream(self.name, sequence))

    async def has_dropped(self, tip: Tip) -> bool:
        return _has_dropped(await self._state(), tip)

    async def _state(self) -> api.StreamState:
        info = await self._bus.do(lambda: self._bus.js.stream_info(self.name))
        if info.cluster and info.cluster.replicas and not info.cluster.leader:
            raise NoQuorum("JetStream has no quorum: most of its servers must be up.")
        return info.state

    async def follow(self, tip: Tip) -> None:
        self.order = Order(tip)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._hear)
            while True:
                try:
                    await self._follow()
                except Unavailable as error:
                    self._note(error)
                    await trio.sleep(_RETRY_SECONDS)

    async def look(self) -> api.StreamState | None:
        """Learn how long the stream is now. Callers that come during one look share the next."""
        asked = trio.current_time()
        async with self._looking:
            if self._looked > asked:
                return None
            began, seen = trio.current_time(), self.order.seen
            state = await self._state()
            self._looked, self._anchored = began, self._anchored and state.last_seq >= seen
            self._grown(state.last_seq)
            return state

    async def wait_for_quorum(self) -> None:
        """An election is sat out. After that, each write is refused at once."""
        with trio.move_on_at(self._troubled_since + self._limits.quorum_seconds):
            while self.trouble:
                await self.news.next_ring.wait()
        if self.trouble:
            raise NoQuorum(f"{_REFUSAL} {self.trouble}")

    async def wait_for_turn(self) -> None:
        """Those who have lost go first, or a busy member could win every time."""
        while (first := next(iter(self.order.losers), None)) not in (
            None,
            self._bus.membership.member,
        ):
            if self._yielding[0] != first:
                needs = _TURN_SECONDS + 2 * self.order.losers[first]
                self._yielding = (
                    first,
                    trio.current_time() + min(needs, self._limits.quorum_seconds),
                )
            with trio.move_on_at(self._yielding[1]) as waiting:
                await self.news.next_ring.wait()
            if waiting.cancelled_caught:
                self.order.losers.pop(first, None)
            if first not in self.order.losers:
                self._yielding = "", 0

    async def append(self, base: Tip, data: bytes, seconds: float) -> Tip | None:
        """None if another transaction has come first. Raises `NoQuorum` only if it cannot count."""
        bus, id_ = self._bus, secrets.token_bytes(16)
        pieces = cut(id_, base, bus.membership.member, data, bus.piece_bytes, seconds)
        for piece in pieces:
            # A piece of one that has lost still tells the others to wait.
            await self._send(piece, doubtful=piece is pieces[-1])
            if self.won:
                break
        with trio.move_on_after(self._limits.quorum_seconds):
            while not self.won:
                await self.news.next_ring.wait()
            return self.won[0].tip if self.won[0].tip.id == id_ else None
        raise Uncertain(self.trouble or "NATS has taken it, but does not give it back.")

    async def _send(self, piece: Piece, *, doubtful: bool) -> None:
        bus, unanswered = self._bus, False
        sealed = bus.membership.seal("log", msgspec.msgpack.encode(piece))
        give_up = trio.current_time() + self._limits.quorum_seconds
        while True:
            try:
                sequence = (await bus.do(lambda: bus.js.publish(self._subject, sealed))).seq
                break
            except NoQuorum as error:
                unanswered |= isinstance(error, Unanswered)
                if self.won:
                    return
                if trio.current_time() > give_up:
                    if unanswered and doubtful:
                        raise Uncertain(error) from None
                    raise NoQuorum(f"{_REFUSAL} {error}") from None
                await trio.sleep(_RETRY_SECONDS)
        if sequence > self.order.seen:
            self._own[sequence] = piece
        self._grown(sequence)
        await bus.announce("grown", sequence.to_bytes(8))

    def applied(self, count: int) -> None:
        for _ in range(count):
            self.won.popleft()
        self.news.ring()

    async def _hear(self) -> None:
        async for data, _ in self._announcements:
            self._grown(int.from_bytes(data))

    def _grown(self, sequence: int) -> None:
        if sequence > self.last:
            self.last = sequence
            self.news.ring()

    async def _follow(self) -> None:
        await self._anchor()
        self._note(None)
        while self._anchored:
            news, order = self.news.next_ring, self.order
            if order.seen < self.last and sum(len(one.data) for one in self.won) < _UNAPPLIED_BYTES:
                for piece in await self._read(
                    order.seen + 1, min(self.last, order.seen + _AT_ONCE)
                ):
                    self.won.extend(filter(None, [order.take(piece)]))
                    self.news.ring()
            else:
                with trio.move_on_at(self._looked + _LOOK_SECONDS):
                    await news.wait()
            if trio.current_time() >= self._looked + _LOOK_SECONDS:
                await self.look()

    async def _anchor(self) -> None:
        """See that the stream still holds the transaction at which this member stands."""
        self._own.clear()
        self._looked, self.last, tip = 0, 0, self.order.tip
        while (state := await self.look()) is None:
            continue
        if _has_dropped(state, tip):
            raise LeftBehind
        if tip.sequence:
            found = (
                await self._read(tip.sequence, tip.sequence) if tip.sequence <= self.last else []
            )
            if not (found and found[0] and found[0].id == tip.id):
                raise Diverged(tip.sequence)
        self.order, self._anchored = Order(tip), True

    async def _read(self, first: int, last: int) -> list[Piece | None]:
        bus = self._bus

        async def one(sequence: int) -> Piece | None:
            if piece := self._own.pop(sequence, None):
                return piece
            data = bus.membership.unseal("log", (await bus.js.get_msg(self.name, sequence)).data)
            return None if data is None else _read_piece(data)

        async def all_() -> list[Piece | None]:
            with suppress(NotFoundError):
                return await asyncio.gather(*map(one, range(first, last + 1)))
            raise NoQuorum(f"NATS does not give message {first:,} of the stream.")

        if first in self._own:
            return [self._own.pop(first)]
        return await bus.do(all_)

    def _note(self, trouble: Unavailable | None) -> None:
        if trouble and not self.trouble:
            self._troubled_since = trio.current_time()
            _logger.warning("Writes are held up. %s", trouble)
        elif self.trouble and not trouble:
            _logger.info("The cluster takes writes.")
        self.trouble = trouble
        self.news.ring()
