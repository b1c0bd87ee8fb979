"""Streams that a domain feeds. Each row is a signed assertion that passed the release check."""

from factmesh.errors import Unavailable
from factmesh.formats import times
from factmesh.ndn.ingest.episodes import EpisodeIndex
from factmesh.ndn.ingest.feed_items import FeedItem
from factmesh.ndn.producer import queue
from factmesh.ndn.producer.catalogue import StreamRecord
from factmesh.ndn.producer.context import ProducerContext
from factmesh.ndn.producer.ledger import PlainRow
from factmesh.ndn.producer.publisher import RowPublisher
from factmesh.ndn.producer.repo import remove_packet
from factmesh.ndn.producer.state import ProducerState
from factmesh.ndn.wire import time_tree
from factmesh.store.sqlite.tables import own_ndn_tables


class FedStreams:
    """Publishes assertions as rows, and removes them again."""

    def __init__(
        self, context: ProducerContext, lookup: EpisodeIndex, publisher: RowPublisher
    ) -> None:
        self._context = context
        self._lookup = lookup
        self._publisher = publisher

    async def cursor(self, name: str, domain: str) -> tuple[int, bytes, int]:
        return self._context.catalogue.cursor(self._stream(name), domain)

    async def feed(
        self, name: str, domain: str, items: list[FeedItem], end: tuple[int, bytes, int]
    ) -> None:
        """Publish the items and save the cursor `end`. Items published earlier are skipped."""
        context, state, stream = self._context, self._context.state, self._stream(name)
        accepted: dict[str, tuple[int, bytes]] = {}
        withheld = []

        def time_of(cid: str) -> int | None:
            query = "SELECT time FROM fed WHERE stream = ? AND cid = ?"
            time = accepted[cid][0] if cid in accepted else state.scalar(query, stream.id, cid)
            return None if time is None else int(time)

        for item in items:
            # A notice has its target's time, so that it reaches those who could read the target.
            time = time_of(item.retracts) if item.retracts else item.issued
            if time is None or time_of(item.cid) is not None:
                continue
            if denial_reason := item.denial_reason or self._denial_reason(item, time):
                withheld.append(f"{item.cid} is withheld: {denial_reason}.")
            else:
                accepted[item.cid] = (time, item.data)
        fed = [(cid, stream.id, time) for cid, (time, _) in accepted.items()]
        labels = self._lookup.labels(stream.folded, [(time, "") for time, _ in accepted.values()])
        rows = [
            PlainRow(time, data, row_labels)
            for (time, data), row_labels in zip(accepted.values(), labels, strict=True)
        ]

        def record(before: int, sealed: list[PlainRow]) -> None:
            named = [(*fed[index], row.name) for index, row in enumerate(sealed, before)]
            query = "INSERT INTO fed (cid, stream, time, name) VALUES (?, ?, ?, ?)"
            state.db.executemany(query, named)

        await self._publisher.publish(stream, rows, record, packed=False)
        if not context.settings.repo:
            targets = (item.retracts for item in items if item.retracts)
            await self._remove([cid for cid in targets if time_of(cid) is not None])
        with state.writing():
            context.catalogue.set_cursor(stream, domain, end)
            if withheld:
                context.catalogue.note_refused(stream, len(withheld), withheld[-1])

    async def forget(self, cids: list[str]) -> bool:
        """Remove assertions from the embedded repo. Return False if it has no fed rows at all."""
        if self._context.settings.repo or not self._has_fed():
            return False
        await self._remove(cids)
        return True

    async def erase_traces(self) -> None:
        """Overwrite what removed rows have left in the state file and its write-ahead log."""
        if self._has_fed() and not self._context.state.erase_free_space():
            raise Unavailable("The NDN producer's database is being read, so it cannot be erased.")

    async def _remove(self, cids: list[str]) -> None:
        context, state = self._context, self._context.state
        query = "SELECT cid, stream, name FROM fed WHERE cid = ? AND name NOT NULL"
        rows = [row for cid in cids for row in state.db.execute(query, (cid,)).fetchall()]
        streams = {stream for _, stream, _ in rows}
        for stream in streams:
            while queue.holds_rows_of(state, stream):
                await context.committed.next_event.wait()
        signers = {id_: context.keychain.of_stream(context.catalogue.name(id_)) for id_ in streams}
        with state.writing() as db:
            for cid, stream, name in rows:
                remove_packet(state, name, signers[stream])
                db.execute("UPDATE fed SET name = NULL WHERE cid = ? AND stream = ?", (cid, stream))

    def _has_fed(self) -> bool:
        return bool(self._context.state.scalar("SELECT 1 FROM fed LIMIT 1"))

    def _denial_reason(self, item: FeedItem, time: int) -> str | None:
        if len(item.data) > self._context.limits.ndn_row_bytes:
            return "it is larger than the limit ndn_row_bytes"
        in_range = 0 <= time < time_tree.END * times.SECOND
        return None if in_range else "its time of issue is out of range"

    def _stream(self, name: str) -> StreamRecord:
        return self._context.catalogue.stream(self._context.layout.stream(name))


def fed_streams(state: ProducerState) -> set[int]:
    """Return the ids of the streams that have rows from a domain."""
    return {id_ for (id_,) in state.db.execute("SELECT DISTINCT stream FROM fed")}


own_ndn_tables(__name__, "fed")
