"""The reader: it follows the streams of a grant, and decrypts the rows that the policy allows.

It needs no daemon, only the grant and the key that `request` left in its home.
"""

import copy
import io
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from typing import Any, BinaryIO, Self

from factmesh.config.home import Home
from factmesh.errors import Refused, excerpt
from factmesh.formats import times
from factmesh.ndn.access.access_tree import Leaves
from factmesh.ndn.access.envelopes import Manifest, ReaderKey
from factmesh.ndn.consumer.connection import ForwarderConnection, InterestTimeout, PendingInterest
from factmesh.ndn.consumer.decrypt import Decryptor, Row
from factmesh.ndn.consumer.fetch import PacketFetcher
from factmesh.ndn.consumer.offline import SavedPackets, probe_manifests
from factmesh.ndn.consumer.progress import Progress
from factmesh.ndn.grant_files import Grant, from_json, key_for, request
from factmesh.ndn.wire import addresses, names, packets, psync, time_tree
from factmesh.ndn.wire.certificates import NdnCertificate
from factmesh.ndn.wire.names import Layout
from factmesh.ndn.wire.tlv import Dropped

__all__ = ["Progress", "Reader", "Row", "request"]

_logger = logging.getLogger(__name__)

_MANIFESTS_AT_ONCE = 32
_SYNC_SECONDS = 1.9
_QUIET_SYNCS = 15  # After this many unanswered syncs, a hello tests the connection.


def _second(text: str | None, default: int) -> int:
    second, fraction = (default, 0) if text is None else divmod(times.read(text), times.SECOND)
    if fraction:
        raise Refused(f"Give {excerpt(str(text))} in whole seconds.")
    return second


class Reader:
    """Reads a grant's rows. `grant` is the grant's text, and `address` overrides its forwarder.

    After `patience` seconds with no answer, `rows(once=True)` raises `Unavailable`. Without `once`,
    the reader calls `on_trouble` and keeps trying. It calls `on_withheld` if the producer
    withholds rows that the policy allows, or is down. `streams` are prefixes to read, and `since`
    and `until` are the whole seconds to read from and before, in ISO 8601.
    """

    def __init__(
        self,
        grant: str,
        home: str | os.PathLike[str] | None = None,
        *,
        address: str | None = None,
        streams: Sequence[str] = (),
        since: str | None = None,
        until: str | None = None,
        patience: float = 30,
        on_trouble: Callable[[str], None] = lambda _: None,
        on_withheld: Callable[[str], None] = _logger.warning,
    ) -> None:
        self.progress = Progress()
        """What has been read. Set it to resume."""
        self._on_withheld = on_withheld
        file = from_json(grant, Grant)
        key_name, self._private = key_for(file, Home(home))
        self._layout = Layout(file.prefix, file.authority)
        self._key_name = self._layout.reader_key(key_name, file.id)
        try:
            forwarder = addresses.forwarder_address(address or file.address)
            anchor = NdnCertificate.from_text(file.anchor)
        except ValueError as error:
            raise Refused(f"{error}.") from None
        except Dropped:
            raise Refused("The grant's anchor is damaged. Ask for the grant again.") from None
        self._connection = ForwarderConnection(forwarder, patience)
        self._on_trouble = on_trouble
        self._saved = SavedPackets(
            Home(home).path / "ndn-packets" / sha256(self._key_name).hexdigest()
        )
        self._fetcher = PacketFetcher(
            self._connection, file.schema, anchor, self._saved, self._layout.authority
        )
        self._prefixes = {self._below(text): text for text in streams}
        self._key = ReaderKey("active", 0, [], [], {})
        self._decryptor = Decryptor(self._fetcher, self._layout, Leaves(self._key))
        self._decryptor.seconds = seconds = range(_second(since, 0), _second(until, time_tree.END))
        self._selection = (
            f" {sorted(self._prefixes)} {seconds}" if streams or since or until else ""
        )
        self.metadata = self._decryptor.metadata
        """For each stream, JSON with its `metadata` and its `columns`."""
        self._version = 0
        self._announced: dict[bytes, int] = {}
        self._iblt = b""
        self._filter = b""
        self._updated: set[bytes] = set()
        """The streams that may have unread manifests."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._saved.save()

    @property
    def positions(self) -> dict[str, int]:
        """The number of the last fully read manifest of each stream."""
        return self.progress.positions

    @positions.setter
    def positions(self, positions: dict[str, int]) -> None:
        self.progress.positions = positions

    @property
    def dropped(self) -> Counter[str]:
        """The number of dropped packets, by cause."""
        return self._connection.dropped

    @property
    def ending(self) -> str | None:
        """The reason why no more rows can be read, or None if the grant is active."""
        return {
            "revoked": "The grant is revoked, so no rows can be read.",
            "held": "The producer was restored and disabled this grant. Ask to be granted again.",
        }.get(self._key.state)

    def rows(self, *, once: bool = False) -> Iterator[Row]:
        """Yield the existing rows in each stream's order and then, unless `once`, new rows."""
        for batch in self.batches(once=once):
            yield from batch

    def write_table(self, format: str, out: BinaryIO) -> None:
        """Write the existing rows as one table, in "csv" or "parquet"."""
        from factmesh.ndn.row_table import write_rows  # noqa: PLC0415 (It is slow to load.)

        records = (
            (*row, self.progress.columns_of(row.stream, serial))
            for batch in self._batches(once=True)
            for serial, row in batch.items()
        )
        before = copy.deepcopy(self.progress)
        try:
            write_rows(format, records, out)
        except BaseException:
            self.progress = before  # The rows were not written, so they must be read again.
            raise

    def frame(self) -> Any:
        """Return the existing rows as a pandas frame. It needs pandas and PyArrow."""
        from factmesh.ndn.row_table import to_frame  # noqa: PLC0415 (It is slow to load.)

        self.write_table("parquet", out := io.BytesIO())
        return to_frame(out.getvalue())

    def batches(self, *, once: bool = False) -> Iterator[list[Row]]:
        """Yield the rows of each manifest as a list. An empty list means the reader caught up."""
        for batch in self._batches(once=once):
            yield list(batch.values())

    def _batches(self, *, once: bool) -> Iterator[dict[int, Row]]:
        quiet, self._iblt = 0, b""
        while True:
            try:
                version = self._version
                if quiet >= _QUIET_SYNCS or not self._iblt:
                    quiet = 0
                    self._hello()
                self._update_key(self._announced.get(self._layout.reader_keys, 1))
                if self._is_rescoped():
                    # Rows that were skipped may be readable, and delivered rows are not repeated.
                    if self.progress.scope:
                        self.positions = {}
                    else:
                        self._complete_progress()
                    self.progress.scope = self._key.scope + self._selection
                    self._updated |= self._key.streams.keys()
                if self._fetcher.offline:
                    runs = {one: self._key.streams[one] for one in self._selected(strict=False)}
                    self._announced |= probe_manifests(self._connection, runs, self.positions)
                    self._updated |= self._key.streams.keys()
                for stream in sorted(self._updated & self._selected(strict=once)):
                    yield from self._catch_up(stream)
                    self._updated.discard(stream)
                if self._is_rescoped():
                    self._iblt = b""
                    continue
                self._saved.save()
                yield {}
                if once:
                    return
                self._check_not_ended()
                if self._version != version or self._fetcher.offline:
                    # The old Bloom filter may have hidden updates to new streams.
                    self._iblt = b""
                else:
                    quiet = 0 if self._sync() else quiet + 1
            except InterestTimeout as error:
                if once:
                    raise
                self._on_trouble(str(error))
                self._iblt = b""
            except Dropped as error:
                raise Refused(
                    f"The producer has signed a packet that is unusable: {error}."
                ) from None

    def _check_not_ended(self) -> None:
        if self.ending:
            raise Refused(self.ending)

    def _is_rescoped(self) -> bool:
        return bool(self._key.scope) and self._key.scope + self._selection != self.progress.scope

    def _complete_progress(self) -> None:
        """Find the delivered rows and the columns, if only the positions were saved."""
        for stream in self._key.streams:
            for _, manifests in self._manifests(
                stream, 1, self.positions.get(names.uri(stream), 0)
            ):
                self._decryptor.note_read(stream, manifests, self.progress)

    def _below(self, text: str) -> names.Words:
        return names.folded(self._layout.below(names.stream_words(text)))

    def _selected(self, *, strict: bool) -> set[bytes]:
        """Return the key's streams that were asked for. If `strict`, each prefix must have one."""
        selected = set() if self._prefixes else set(self._key.streams)
        for prefix, text in self._prefixes.items():
            found = {
                one
                for one in self._key.streams
                if names.begins(
                    names.folded(self._layout.below(names.words(names.uri(one)))), prefix
                )
            }
            if strict and not found and not self.ending:
                raise Refused(f"The grant covers no stream under {excerpt(text)}.")
            selected |= found
        return selected

    def _hello(self) -> None:
        """Learn the latest manifests. If only the producer is silent, go on with the saved key."""
        try:
            self._fetch_state(PendingInterest(self._layout.hello, True, True), None)
            self._fetcher.offline = False
        except InterestTimeout:
            if not self._connection.is_up or self._key_name not in self._saved.wires:
                raise
            if not self._fetcher.offline:
                self._on_withheld(
                    "The producer does not answer, so the latest rows may be missing."
                )
            self._fetcher.offline, self._iblt = True, b""

    def _sync(self) -> bool:
        name = self._layout.sync + self._filter + self._iblt
        try:
            self._fetch_state(PendingInterest(name, True, True), _SYNC_SECONDS)
        except InterestTimeout:
            return False
        return True

    def _fetch_state(self, interest: PendingInterest, seconds: float | None) -> None:
        first, content = self._fetcher.fetch_object(interest, seconds)
        if first.content_type == packets.NACK_CONTENT:
            self._iblt = b""
            return
        self._announced |= (updates := psync.read_state(content))
        self._updated |= {names.without(topic, 1) for topic in updates}
        self._iblt = names.components(first.name)[-3]

    def _update_key(self, revision: int) -> None:
        while self._version < revision and not (self._fetcher.offline and self._version):
            first, content = self._fetcher.fetch_object(PendingInterest(self._key_name, True, True))
            if first.content_type == packets.NACK_CONTENT:
                self._use_key(self._key_without_grant(content), revision)
                return
            name = names.without(first.name, 1)
            old, self._key = self._key, ReaderKey.open(content, self._private, name)
            if self._key.withheld and not old.withheld:
                self._on_withheld(self._key.withheld)
            self._saved.keep_version(self._key_name, name)
            if self._key.error:
                raise Refused(f"The producer cannot make this reader's key. {self._key.error}")
            self._use_key(self._key, names.last_number(name))
            if self._version < revision:
                time.sleep(0.1)  # A cache has answered, or the key was being made meanwhile.

    def _key_without_grant(self, _answer: bytes) -> ReaderKey:
        raise Refused("The producer knows no such grant. Ask for it to be granted again.")

    def _use_key(self, key: ReaderKey, version: int) -> None:
        self._key, self._decryptor.leaves, self._version = key, Leaves(key), version
        topics = [self._layout.reader_keys, *map(names.manifests, key.streams)]
        self._filter = psync.BloomFilter.of(topics).encode()

    def _manifests(
        self, stream: bytes, lowest: int, highest: int
    ) -> Iterator[tuple[range, list[Manifest]]]:
        """Yield a stream's manifests from `lowest` to `highest` in batches, with their numbers."""
        topic = names.manifests(stream)
        for first, last in self._key.streams.get(stream, ()):
            end = min(last, highest) + 1
            for start in range(max(first, lowest), end, _MANIFESTS_AT_ONCE):
                numbers = range(start, min(end, start + _MANIFESTS_AT_ONCE))
                fetched = self._fetcher.fetch(
                    [PendingInterest(names.numbered(topic, n)) for n in numbers]
                )
                yield numbers, list(map(Manifest.read, (data.content for data in fetched), numbers))

    def _catch_up(self, stream: bytes) -> Iterator[dict[int, Row]]:
        unread = self.positions.get(names.uri(stream), 0) + 1
        announced = self._announced.get(names.manifests(stream), 0)
        for numbers, manifests in self._manifests(stream, unread, announced):
            self._update_key(max(manifest.revision for manifest in manifests))
            readable = self._readable(manifests)
            decrypted = self._decryptor.rows(stream, readable, self.progress)
            for n, manifest, opened in zip(numbers, readable, decrypted, strict=False):
                yield from self._deliver(stream, n, manifest, opened)
            if len(readable) < len(manifests):
                return

    def _readable(self, manifests: list[Manifest]) -> list[Manifest]:
        """A disabled grant may be renewed, so the position stays before the other manifests."""
        return [manifest for manifest in manifests if manifest.revision <= self._key.revision]

    def _deliver(
        self, stream: bytes, sequence: int, manifest: Manifest, opened: dict[int, Row]
    ) -> Iterator[dict[int, Row]]:
        """Yield those of a manifest's opened rows that are new, and then note the progress."""
        uri = names.uri(stream)
        if rows := {n: row for n, row in opened.items() if not self.progress.has(uri, n)}:
            yield rows
        for serial in rows:
            self.progress.add(uri, serial)
        self.positions[uri] = sequence
