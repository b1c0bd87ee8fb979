"""Fetches and decrypts the rows listed in manifests, skipping those that the key cannot read."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from factmesh.ndn.access import envelopes
from factmesh.ndn.access.access_tree import Leaves
from factmesh.ndn.access.envelopes import ContentKey, Manifest, RowRun, SealedRows
from factmesh.ndn.consumer.connection import PendingInterest
from factmesh.ndn.consumer.fetch import PacketFetcher
from factmesh.ndn.consumer.progress import Progress
from factmesh.ndn.wire import names, packets, time_tree
from factmesh.ndn.wire.names import Layout
from factmesh.ndn.wire.time_tree import Span

_METADATA = names.name("metadata")
_FIRST_SEGMENT = names.segment(0)

_Chosen = list[tuple[int, bytes]]


class Row(NamedTuple):
    """A decrypted row, with its stream's name and its time in whole seconds since 1970."""

    stream: str
    row: str
    time: int


def is_metadata(stream: bytes, run: RowRun) -> bool:
    return run.packets[0][0].startswith(_METADATA, len(stream))


class Decryptor:
    """Decrypts rows with a reader's key, and caches the content keys."""

    def __init__(self, fetcher: PacketFetcher, layout: Layout, leaves: Leaves) -> None:
        self.leaves = leaves
        self.metadata: dict[str, str] = {}
        self.seconds = range(time_tree.END)
        """The seconds whose rows are wanted."""
        self._fetcher = fetcher
        self._layout = layout
        self._secrets: LRUCache[tuple[bytes, Span], bytes] = LRUCache(4096)

    def rows(
        self, stream: bytes, manifests: list[Manifest], progress: Progress
    ) -> Iterator[dict[int, Row]]:
        """Yield each manifest's readable rows by serial number, and note the stream's columns."""
        stream_uri = names.uri(stream)
        keys = {run.key for manifest in manifests for run in manifest.runs}
        described = {run.key for one in manifests for run in one.runs if is_metadata(stream, run)}
        access = {
            key: self._access(key) if key in described or self._is_wanted(key.span) else {}
            for key in keys
        }
        self._unwrap({key: chosen for key in keys if (chosen := access[key].get(key.span))})
        readable = [[run for run in manifest.runs if access[run.key]] for manifest in manifests]
        wanted = (one for runs in readable for run in runs for one in run.packets)
        interests = [PendingInterest(name, digest=sha) for name, sha in wanted]
        wires = iter(self._fetcher.connection.fetch(interests))
        for runs in readable:
            rows = {}
            for run in runs:
                for serial, second, text in self._opened(run, access[run.key], wires):
                    if run.key in described:
                        self.metadata[stream_uri] = text
                        columns = tuple(msgspec.json.decode(text)["columns"])
                        progress.columns.setdefault(stream_uri, {})[serial] = columns
                    elif second in self.seconds:
                        rows[serial] = Row(stream_uri, text, second)
            yield rows

    def note_read(self, stream: bytes, manifests: list[Manifest], progress: Progress) -> None:
        """Count the readable rows of manifests as delivered, even if they are gone since."""
        uri, to_open = names.uri(stream), []
        for run in (run for manifest in manifests for run in manifest.runs):
            if is_metadata(stream, run) or run.key.span not in self._access(run.key):
                to_open.append(run)
            else:
                for serial in run.serials:
                    progress.add(uri, serial)
        for serial in next(self.rows(stream, [Manifest(0, to_open)], progress)):
            progress.add(uri, serial)

    def _opened(
        self, run: RowRun, access: dict[Span, _Chosen], wires: Iterator[bytes]
    ) -> Iterator[tuple[int, int, str]]:
        """Yield the serial number, second and text of a run's rows, taking its packets' wires."""
        key_of = partial(self._secret, run.key, access)
        for position in range(len(run.packets)):
            data = packets.read_data(next(wires))
            if data.meta and data.content_type == packets.NACK_CONTENT:
                # The manifest's digest authenticates a packet, unless rows were removed from it.
                data = self._fetcher.checked(PendingInterest(data.name), data.wire)
                if not data.content:
                    continue
            sealed = SealedRows(self._fetcher.reassemble(data))
            for second, first, rows in sealed.open(key_of, data.name, run.serials.start + position):
                for serial, row in enumerate(rows, first):
                    if row is not None:
                        yield serial, second, row.decode()

    def _is_wanted(self, span: Span) -> bool:
        return span.start < self.seconds.stop and self.seconds.start < span.start + span.width

    def _access(self, key: ContentKey) -> dict[Span, _Chosen]:
        """The key leaves that decrypt a content key's span, whole or in its allowed parts."""
        attributes = key.attributes
        if chosen := self.leaves.choose(attributes):
            return {key.span: chosen}
        return self.leaves.subspans(key.span, attributes)

    def _unwrap(self, keys: dict[ContentKey, _Chosen]) -> None:
        new = [key for key in keys if not self._secrets.get((key.name, key.span))]
        interests = [PendingInterest(key.name + _FIRST_SEGMENT) for key in new]
        for key, data in zip(new, self._fetcher.fetch(interests), strict=True):
            secret = envelopes.unwrap_key(self._fetcher.reassemble(data), key.name, keys[key])
            self._secrets[key.name, key.span] = secret

    def _secret(self, key: ContentKey, access: dict[Span, _Chosen], second: int) -> bytes | None:
        for span in (key.span, time_tree.around(second, 60), Span(second, 1)):
            if span in access:
                if not (secret := self._secrets.get((key.name, span))):
                    name = self._layout.subkey(key.id, *span)
                    _, content = self._fetcher.fetch_object(PendingInterest(name + _FIRST_SEGMENT))
                    secret = envelopes.unwrap_key(content, name, access[span])
                    self._secrets[key.name, span] = secret
                return time_tree.narrowed(secret, span.width, Span(second, 1))
        return None
