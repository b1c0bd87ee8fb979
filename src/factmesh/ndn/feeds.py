"""Streams that a domain feeds. Each row is one signed assertion, which the daemon has judged."""

from factmesh import times
from factmesh.ndn import spans
from factmesh.ndn.catalogue import Stream
from factmesh.ndn.feed_items import Item
from factmesh.ndn.lookup import Lookup
from factmesh.ndn.parts import Parts
from factmesh.ndn.publisher import Publisher, Row


class Feeds:
    def __init__(self, parts: Parts, lookup: Lookup, publisher: Publisher) -> None:
        self._parts = parts
        self._lookup = lookup
        self._publisher = publisher

    def cursor(self, name: str, domain: str) -> tuple[int, bytes]:
        query = "SELECT position, history FROM streams WHERE id = ? AND domain = ?"
        rows = self._parts.state.db.execute(query, (self._stream(name).id, domain)).fetchall()
        return rows[0] if rows else (0, b"")

    async def feed(self, name: str, domain: str, items: list[Item], end: tuple[int, bytes]) -> None:
        """What has gone before is passed over, so the same items may come again."""
        parts, stream = self._parts, self._stream(name)
        taken: dict[str, tuple[int, bytes]] = {}
        withheld = []

        def time_of(cid: str) -> int | None:
            query = "SELECT time FROM fed WHERE stream = ? AND cid = ?"
            return taken[cid][0] if cid in taken else parts.state.one(query, stream.id, cid)

        for item in items:
            # A notice has its target's time, so that it reaches those who could read the target.
            time = time_of(item.retracts) if item.retracts else item.issued
            if time is None or time_of(item.cid) is not None:
                continue
            if objection := item.objection or self._objection(item, time):
                withheld.append(f"{item.cid} is withheld: {objection}.")
            else:
                taken[item.cid] = (time, item.data)
        fed = [(stream.id, cid, time) for cid, (time, _) in taken.items()]
        labels = self._lookup.labels(stream.folded, [(time, "") for time, _ in taken.values()])
        rows = [
            Row(time // times.SECOND, data, found)
            for (time, data), found in zip(taken.values(), labels, strict=True)
        ]

        def record(count: int) -> None:
            parts.state.db.executemany("INSERT OR IGNORE INTO fed VALUES (?, ?, ?)", fed[:count])

        await self._publisher.publish(stream, rows, record)
        with parts.state.writing() as db:
            query = "UPDATE streams SET position = ?, history = ?, domain = ? WHERE id = ?"
            db.execute(query, (*end, domain, stream.id))
            if withheld:
                parts.catalogue.note_refused(stream, len(withheld), withheld[-1])

    def _objection(self, item: Item, time: int) -> str | None:
        if len(item.data) > self._parts.limits.ndn_row_bytes:
            return "it is larger than the limit ndn_row_bytes"
        return None if 0 <= time < spans.END * times.SECOND else "its time of issue is out of range"

    def _stream(self, name: str) -> Stream:
        return self._parts.catalogue.stream(self._parts.layout.stream(name))
