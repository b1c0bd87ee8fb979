"""Fetching packets whose whole chain of trust holds."""

from factmesh.ndn import names, packets
from factmesh.ndn.certificates import Certificate
from factmesh.ndn.connection import Connection, Wish
from factmesh.ndn.packets import Data
from factmesh.ndn.trust import Trust


class Fetcher:
    def __init__(self, connection: Connection, schema: str, anchor: Certificate) -> None:
        self.connection = connection
        self._trust = Trust(schema, anchor, self._certificate)

    def many(self, wishes: list[Wish], seconds: float | None = None) -> list[Data]:
        return self.connection.fetch_checked(wishes, self._checked, seconds)

    def object(self, wish: Wish, seconds: float | None = None) -> tuple[Data, bytes]:
        """Its first segment, and the content of all."""
        (first,) = self.many([wish], seconds)
        return first, self.whole(first)

    def whole(self, first: Data) -> bytes:
        if not (last := first.last_segment):
            return first.content
        base = names.without(first.name, 1)
        wishes = [Wish(base + names.segment(n)) for n in range(1, last + 1)]
        rest = self.many(wishes)
        return b"".join(one.content for one in (first, *rest))

    def _checked(self, wire: bytes) -> Data:
        self._trust.check(data := packets.read_data(wire))
        return data

    def _certificate(self, name: bytes) -> bytes:
        return self.connection.fetch([Wish(name, prefix=True)])[0]
