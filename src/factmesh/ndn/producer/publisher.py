"""Encrypts and signs rows, and queues them for the repo with their content keys and manifests."""

import itertools
import os
import time
from collections.abc import Callable, Container, Iterator, Sequence
from hashlib import sha256

import msgspec
import trio

from factmesh.ndn.access import envelopes
from factmesh.ndn.access.attributes import Label
from factmesh.ndn.access.envelopes import ContentKey, Manifest, RowRun, Second, listed_packet
from factmesh.ndn.producer import queue
from factmesh.ndn.producer.catalogue import StreamRecord
from factmesh.ndn.producer.context import ProducerContext
from factmesh.ndn.producer.ledger import PlainRow
from factmesh.ndn.producer.queue import QueueItem
from factmesh.ndn.producer.state import ProducerState
from factmesh.ndn.wire import names, packets, time_tree
from factmesh.ndn.wire.names import VERSION
from factmesh.ndn.wire.repo_commands import RepoObject
from factmesh.ndn.wire.time_tree import Span
from factmesh.ndn.wire.tlv import number
from factmesh.store.sqlite.tables import own_ndn_tables

_ITEM_ROWS, _ITEM_RUNS, _ITEM_BYTES = 500, 16, 1 << 20
_SEGMENT_BYTES = 6500
# With its name, a packet then takes a quarter of the repo's page. A larger one takes a whole page.
_PACK_BYTES = 3700
_SECOND_BYTES, _ROW_BYTES = 60, 3  # The most that packing adds for each.
_MANIFEST_BYTES = 7200
_PAUSE_SECONDS = 0.001  # Long enough for the repo and the readers to take several steps.


class RowPublisher:
    """Publishes rows and stream metadata."""

    def __init__(self, context: ProducerContext) -> None:
        self._context = context
        self._width = time_tree.GRANULARITIES[context.settings.granularity]

    async def publish(
        self,
        stream: StreamRecord,
        rows: Sequence[PlainRow],
        record: Callable[[int, list[PlainRow]], None],
        *,
        packed: bool = True,
    ) -> None:
        """Queue rows that are all new or all relabelled, and give them names and serial numbers.

        `record` is called in each batch's transaction, with the number of earlier rows and the
        batch's rows. Unless `packed`, each row has a packet to itself.
        """
        done = 0
        while done < len(rows):
            while self._context.state.fact("queue_packets") and self._context.queue_is_full:
                await self._context.committed.next_event.wait()
            builder = _ItemBuilder(self._context, stream)
            with self._context.state.writing():
                batch = list(rows[done : done + _ITEM_ROWS])
                new = [row for row in batch if not row.serial]
                first = self._context.catalogue.next_serial(stream)
                for serial, row in enumerate(new, first):
                    row.serial = serial
                count = self._seal(builder, batch, packed)
                builder.enqueue()
                for row in new[count:]:
                    row.serial = 0
                if new:
                    self._context.catalogue.note_rows(stream, count, first + count)
                record(done, batch[:count])
            done += count
            await trio.sleep(_PAUSE_SECONDS)

    def publish_metadata(self, stream: StreamRecord, metadata: bytes, columns: list[str]) -> None:
        """Publish a stream's metadata once, and again only if its columns change."""
        context = self._context
        digest = context.keychain.derive("columns", msgspec.json.encode(columns))
        if context.state.scalar("SELECT columns FROM streams WHERE id = ?", stream.id) == digest:
            return
        text = msgspec.json.encode({"metadata": msgspec.Raw(metadata), "columns": columns})
        builder = _ItemBuilder(self._context, stream)
        with context.state.writing():
            key = builder.key([context.pseudonyms.metadata], Span(0, 1))
            # The columns apply from the next row on, even to a row that is relabelled later.
            row = PlainRow(0, text, serial=context.catalogue.next_serial(stream))
            builder.add(names.name("metadata", "v1"), key, [row], packed=False)
            builder.enqueue()
            context.catalogue.set_columns(stream, digest)

    def publish_removal(self, stream: StreamRecord, rows: Sequence[PlainRow]) -> None:
        """Queue a manifest that tells readers which rows of a ledger's page have been purged."""
        serials = enumerate(sorted(row.serial for row in rows))
        runs = (list(run) for _, run in itertools.groupby(serials, lambda one: one[1] - one[0]))
        builder = _ItemBuilder(self._context, stream)
        builder.enqueue([range(run[0][1], run[-1][1] + 1) for run in runs])

    def publish_lost_removal(self, stream: StreamRecord, serials: range, before: int) -> None:
        """Queue a manifest that tells readers to purge those of these rows that are so old."""
        _ItemBuilder(self._context, stream).enqueue(removed_before=[(serials, before)])

    def _seal(self, builder: "_ItemBuilder", rows: Sequence[PlainRow], packed: bool) -> int:
        pseudonyms, width, count = self._context.pseudonyms, self._width, 0

        def run_key(item: tuple[int, PlainRow]) -> tuple[int, frozenset[Label], bool, int]:
            index, row = item
            large = len(row.text) > _SEGMENT_BYTES
            return row.second // width, row.labels, large, row.serial - index

        runs = itertools.islice(itertools.groupby(enumerate(rows), run_key), _ITEM_RUNS)
        for (period, labels, large, _), items in runs:
            members = [row for _, row in items]
            self._context.catalogue.note_labels(labels)
            span = Span(period * width, width)
            spans = map(pseudonyms.span, time_tree.lineage(span))
            key = builder.key([*spans, *pseudonyms.of_labels(labels)], span)
            suffix = names.name("DATA", time.strftime("%Y%m%d%H%M%S", time.gmtime(span.start)))
            for run in ([row] for row in members) if large else [members]:
                builder.add(suffix, key, run, packed=packed and len(run) > 1)
                count += len(run)
                if builder.size > _ITEM_BYTES:
                    return count
        return count


def _packs(rows: list[PlainRow], space: int) -> Iterator[list[PlainRow]]:
    """Divide rows among packets, with as many in each as fit."""
    pack: list[PlainRow] = []
    size, last = 0, None
    for row in rows:
        needed, second = len(row.text) + _ROW_BYTES, row.second
        size += needed + _SECOND_BYTES * (second != last)
        if pack and size > space:
            yield pack
            pack, size = [], needed + _SECOND_BYTES
        pack.append(row)
        last = second
    yield pack


def _seconds(rows: list[PlainRow]) -> Iterator[Second]:
    for second, members in itertools.groupby(rows, lambda row: row.second):
        first, *others = members
        yield Second(second, first.serial, [first.text, *(row.text for row in others)])


class _ItemBuilder:
    """Builds one queue item."""

    def __init__(self, context: ProducerContext, stream: StreamRecord) -> None:
        self.size = 0
        self._context = context
        self._generation = context.generations.current
        self._stream = stream
        self._signer = context.keychain.of_stream(stream.name)
        self._item = QueueItem([], [], [])
        self._runs: list[tuple[ContentKey, list[tuple[bytes, bytes]], list[int]]] = []
        """Each run's key, its packets, and the serial numbers at which those begin and end."""

    def key(self, attributes: list[bytes], span: Span) -> ContentKey:
        """Return the content key for these attributes in this stream and epoch, made if new."""
        context = self._context
        stream = context.pseudonyms.stream(self._stream.folded)
        epoch = context.pseudonyms.epoch(context.catalogue.epoch[1])
        # Sorting keeps an attribute's position from revealing its kind.
        attributes = sorted([stream, epoch, *attributes])
        digest = sha256(b"".join(attributes)).digest()
        if name := context.state.scalar("SELECT name FROM content_keys WHERE digest = ?", digest):
            return ContentKey(name, span)
        id_ = str(int.from_bytes(os.urandom(10)))
        key = ContentKey.named(self._stream.name, id_, attributes, span)
        generation = self._generation
        secret = generation.secret_of(key)
        content = envelopes.wrap_key(generation.parameters, secret, key.name, attributes)
        self._include(key.name, packets.segmented(key.name, content, self._signer))
        query = """INSERT INTO content_keys (digest, id, name, start, width, generation)
            VALUES (?, ?, ?, ?, ?, ?)"""
        context.state.db.execute(query, (digest, id_, key.name, *span, generation.number))
        return key

    def add(self, suffix: bytes, key: ContentKey, rows: list[PlainRow], *, packed: bool) -> None:
        """Encrypt small rows as the segments of one version, or one large row as several."""
        # The version is random, so that no name is reused after a restore.
        base = self._stream.name + suffix + number(VERSION, int.from_bytes(os.urandom(7)) >> 3)
        key_of, short_name = self._generation.keys_of_seconds(key), names.without(key.name, 2)
        wires, listed, bounds = [], [], []
        space = _PACK_BYTES - 4 * len(self._stream.name)  # It is in the names of the keys too.
        for index, members in enumerate(_packs(rows, space if packed else 0)):
            name, first = base + names.segment(index), members[0]
            for row in members:
                row.name = name
            if packed:
                content = envelopes.seal_seconds(key_of, _seconds(members), name, short_name)
            else:
                secret = key_of(first.second)
                content = envelopes.seal_row(secret, first.text, name, first.second, short_name)
            if len(first.text) > _SEGMENT_BYTES:
                wires = packets.segmented(base, content, self._signer, size=_SEGMENT_BYTES)
            else:
                wires.append(packets.data(name, content, self._signer))
            listed.append(listed_packet(name, wires[index]))
            bounds.append(first.serial)
        self._include(base, wires)
        self._runs.append((key, listed, [*bounds, rows[-1].serial + 1]))

    def enqueue(
        self, removed: Sequence[range] = (), removed_before: Sequence[tuple[range, int]] = ()
    ) -> None:
        state, stream, item = self._context.state, self._stream, self._item
        previous = self._context.catalogue.last_manifest(stream)
        last, revision = max(previous, state.fact("first") - 1), self._context.catalogue.revision
        for runs in self._manifests():
            name = names.numbered(names.manifests(stream.name), last := last + 1)
            item.manifests.append(RepoObject(name))
            content = Manifest(revision, runs, removed, removed_before).encode()
            item.wires.append(packets.data(name, content, self._signer))
        self._context.catalogue.note_manifests(stream, len(item.manifests), last)
        queue.add(state, stream.id, previous, item)

    def _include(self, name: bytes, wires: list[bytes]) -> None:
        self._item.data.append(RepoObject(name, len(wires)))
        self._item.wires += wires
        self.size += sum(map(len, wires))

    def _manifests(self) -> Iterator[list[RowRun]]:
        """Divide the rows among manifests, with as many in each as fit in a packet."""
        runs: list[RowRun] = []
        space = _MANIFEST_BYTES
        for key, rows, bounds in self._runs:
            row_bytes, overhead, start = len(rows[-1][0]) + 38, len(key.name) + 46, 0
            while start < len(rows):
                if (fitting := (space - overhead) // row_bytes) < 1:
                    yield runs
                    runs, space = [], _MANIFEST_BYTES
                    continue
                taken = rows[start : start + fitting]
                runs.append(RowRun(key, taken, range(bounds[start], bounds[start + len(taken)])))
                start, space = start + len(taken), space - overhead - row_bytes * len(taken)
        yield runs


def remove_content_keys(state: ProducerState, stream: bytes) -> None:
    query = "DELETE FROM content_keys WHERE name >= ? AND name < ?"
    state.db.execute(query, (stream, stream + b"\xff"))


def content_key(state: ProducerState, id_: str) -> tuple[ContentKey, int] | None:
    """Return the content key with an id, and the generation of its secret."""
    query = "SELECT name, start, width, generation FROM content_keys WHERE id = ?"
    rows = state.db.execute(query, (id_,)).fetchall()
    return next(((ContentKey(name, Span(*span)), made_in) for name, *span, made_in in rows), None)


def attributes_in_use(state: ProducerState, except_in: Container[bytes]) -> set[bytes]:
    """Return the attributes of the content keys of all streams but those with these names."""
    rows = state.db.execute("SELECT name, start, width FROM content_keys")
    keys = (ContentKey(name, Span(*span)) for name, *span in rows)
    return {one for key in keys if key.stream not in except_in for one in key.attributes}


own_ndn_tables(__name__, "content_keys")
