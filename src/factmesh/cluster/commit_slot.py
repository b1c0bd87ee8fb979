"""Whose turn it is to commit. This affects fairness and wasted work, and never the outcome."""

from functools import partial

import msgspec
import trio

from factmesh.cluster.commit_order import Claim
from factmesh.cluster.journal import Journal
from factmesh.cluster.nats import NatsBus

_SLOT_SECONDS = 0.1
_WORK_SECONDS = 0.5
_PASS = -1


class CommitSlot:
    """This member's wait for its turn, by the stream's claims and the members' announcements."""

    def __init__(self, bus: NatsBus, journal: Journal) -> None:
        self.journal = journal
        self._bus = bus
        self._intents = bus.listen("working")
        self._working: dict[str, int] = {}
        """The members that say they are running a transaction, and on which base."""

    async def wait(self) -> None:
        """Let members that lost a conflict commit first, or a busy member could always win."""
        while not self.journal.outage and (claims := self.journal.order.claims):
            member, claim = next(iter(claims.items()))
            if member == self._bus.membership.member:
                break
            is_past = partial(self._is_past, member, claim)
            patience = _SLOT_SECONDS + 2 * claim.seconds
            if not await self.journal.until(is_past, trio.current_time(), patience):
                del claims[member]
        # This only saves work that would be lost, so it gives way to one transaction at most.
        base = self.journal.order.tip.sequence
        if not await self.journal.until(
            partial(self._is_free, base), trio.current_time(), _WORK_SECONDS
        ):
            self._working.clear()
        self._tell_intent(self.journal.order.tip.sequence)

    def release(self) -> None:
        """Tell the other members that this member has nothing to append after all."""
        self.journal.order.claims.pop(self._bus.membership.member, None)
        self._tell_intent(_PASS)

    def _tell_intent(self, base: int) -> None:
        self._bus.announce("working", msgspec.msgpack.encode((self._bus.membership.member, base)))

    async def listen(self) -> None:
        async for data, _ in self._intents:
            member, base = msgspec.msgpack.decode(data)
            self._working[member] = base
            if base == _PASS:
                self.journal.order.claims.pop(member, None)
            self.journal.changed.notify()

    def _is_free(self, base: int) -> bool:
        return (
            self.journal.order.tip.sequence > base
            or max(self._working.values(), default=_PASS) < base
        )

    def _is_past(self, member: str, claim: Claim) -> bool:
        return bool(self.journal.outage) or self.journal.order.claims.get(member) != claim
