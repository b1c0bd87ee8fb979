"""The reader: it follows the streams of a grant, and decrypts the rows that the policy allows.

It needs no daemon, only the grant and the key that `request` left in its home.
"""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

from cachetools import LRUCache

from factmesh.errors import Refused
from factmesh.home import Home
from factmesh.ndn import addresses, envelopes, names, packets, psync, spans
from factmesh.ndn.certificates import Certificate
from factmesh.ndn.connection import Connection, Silence, Wish
from factmesh.ndn.envelopes import ContentKey, Manifest, ReaderKey, SealedRow
from factmesh.ndn.formula import Leaves
from factmesh.ndn.names import Layout
from factmesh.ndn.packets import Data
from factmesh.ndn.papers import Grant, key_for, read_paper, request
from factmesh.ndn.spans import Span
from factmesh.ndn.tlv import Dropped
from factmesh.ndn.trust import Trust

__all__ = ["Reader", "Row", "request"]

_MANIFESTS_AT_ONCE = 32
_SYNC_SECONDS = 1.9
_QUIET_SYNCS = 15  # After so many with no answer, a hello shows whether anyone is still there.
_METADATA = names.name("metadata")

_Chosen = list[tuple[int, bytes]]


class Row(NamedTuple):
    stream: str
    row: str
    time: int
    """In whole seconds since 1970."""


class Reader:
    """`grant` is the text of a grant. `address` replaces the forwarder that it names.

    After `patience` seconds with no answer, `rows(once=True)` raises `Unavailable`, while a reader
    that follows calls `on_trouble` and goes on trying.
    """

    def __init__(
        self,
        grant: str,
        home: str | os.PathLike[str] | None = None,
        *,
        address: str | None = None,
        patience: float = 30,
        on_trouble: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.positions: dict[str, int] = {}
        """The last manifest of each stream whose rows have all been given. Set it to resume."""
        self.metadata: dict[str, str] = {}
        """For each stream, JSON with its `metadata` and its `columns`."""
        paper = read_paper(grant, Grant)
        key_name, self._private = key_for(paper, Home(home))
        self._layout = Layout(paper.prefix, paper.authority)
        self._key_name = self._layout.reader_key(key_name, paper.id)
        try:
            where = addresses.forwarder_address(address or paper.address)
            anchor = Certificate.from_text(paper.anchor)
        except ValueError as error:
            raise Refused(f"{error}.") from None
        except Dropped:
            raise Refused("The grant's anchor is damaged. Ask for the grant again.") from None
        self._connection = Connection(where, patience)
        self._on_trouble = on_trouble
        self._trust = Trust(paper.schema, anchor, self._certificate)
        self._key = ReaderKey("active", 0, [], [], {})
        self._leaves = Leaves(self._key)
        self._version = 0
        self._announced: dict[bytes, int] = {}
        self._table = b""
        self._secrets: LRUCache[tuple[bytes, Span], bytes] = LRUCache(4096)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    @property
    def dropped(self) -> Counter[str]:
        """Packets, by cause."""
        return self._connection.dropped

    @property
    def ending(self) -> str | None:
        """Why no later rows can be read, if that is so."""
        return {
            "revoked": "The grant is revoked, so later rows cannot be read.",
            "held": "The producer was restored, and holds this grant. Ask to be granted again.",
        }.get(self._key.state)

    def rows(self, *, once: bool = False) -> Iterator[Row]:
        """All that there are, in each stream's order, and then, unless `once`, each as it comes."""
        for batch in self.batches(once=once):
            yield from batch

    def batches(self, *, once: bool = False) -> Iterator[list[Row]]:
        """The same, a manifest at a time. An empty batch means that the reader has caught up."""
        quiet, self._table = 0, b""
        while True:
            try:
                known = set(self._key.streams)
                if quiet >= _QUIET_SYNCS or not self._table:
                    quiet = 0
                    self._take_state(Wish(self._layout.hello, True, True), None)
                self._update_key(self._announced.get(self._layout.reader_keys, 1))
                for stream in list(self._key.streams):
                    yield from self._catch_up(stream)
                yield []
                if once:
                    return
                if self.ending:
                    raise Refused(self.ending)
                if set(self._key.streams) != known:
                    self._table = b""  # The filter may have kept news of new streams from us.
                else:
                    quiet = 0 if self._sync() else quiet + 1
            except Silence as error:
                if once:
                    raise
                self._on_trouble(str(error))
                self._table = b""
            except Dropped as error:
                raise Refused(
                    f"The producer has signed a packet that is unusable: {error}."
                ) from None

    def _sync(self) -> bool:
        topics = [self._layout.reader_keys, *map(names.manifests, self._key.streams)]
        name = self._layout.sync + psync.Filter.of(topics).encode() + self._table
        try:
            self._take_state(Wish(name, True, True), _SYNC_SECONDS)
        except Silence:
            return False
        return True

    def _take_state(self, wish: Wish, seconds: float | None) -> None:
        first, content = self._object(wish, seconds)
        if first.content_type == packets.NACK_CONTENT:
            self._table = b""
            return
        self._announced |= psync.read_state(content)
        self._table = names.components(first.name)[-3]

    def _update_key(self, revision: int) -> None:
        while self._version < revision:
            first, content = self._object(Wish(self._key_name, True, True))
            if first.content_type == packets.NACK_CONTENT:
                raise Refused("The producer knows no such grant. Ask for it to be granted again.")
            name = names.without(first.name, 1)
            self._key = ReaderKey.open(content, self._private, name)
            if self._key.error:
                raise Refused(f"The producer cannot make this reader's key. {self._key.error}")
            self._leaves, self._version = Leaves(self._key), names.last_number(name)
            if self._version < revision:
                time.sleep(0.1)  # A cache has answered, or the key was being made meanwhile.

    def _catch_up(self, stream: bytes) -> Iterator[list[Row]]:
        topic, shown = names.manifests(stream), names.uri(stream)
        for first, last in self._key.streams.get(stream, ()):
            end = min(last, self._announced.get(topic, 0)) + 1
            for start in range(
                max(first, self.positions.get(shown, 0) + 1), end, _MANIFESTS_AT_ONCE
            ):
                numbers = range(start, min(end, start + _MANIFESTS_AT_ONCE))
                manifests = self._connection.fetch_checked(
                    [Wish(names.numbered(topic, n)) for n in numbers],
                    lambda wire: Manifest.read(self._checked(wire).content),
                )
                self._update_key(max(one.revision for one in manifests))
                # A grant that is held may come back, and then these are still to be read.
                readable = [one for one in manifests if one.revision <= self._key.revision]
                for n, rows in zip(numbers, self._open(stream, readable), strict=False):
                    if rows:
                        yield rows
                    self.positions[shown] = n
                if len(readable) < len(manifests):
                    return

    def _open(self, stream: bytes, manifests: list[Manifest]) -> Iterator[list[Row]]:
        shown = names.uri(stream)
        keys = {run.key for one in manifests for run in one.runs}
        ways = {key: self._ways(key) for key in keys}
        self._unwrap({key: way for key in keys if (way := ways[key].get(key.span))})
        wanted = [[run for run in one.runs if ways[run.key]] for one in manifests]
        wishes = [
            Wish(name, digest=sha) for runs in wanted for run in runs for name, sha in run.rows
        ]
        wires = iter(self._connection.fetch(wishes))
        for runs in wanted:
            rows = []
            for key, listed in runs:
                for _ in listed:
                    data = packets.read_data(next(wires))
                    sealed = SealedRow(self._whole(data))
                    if secret := self._secret(key, ways[key], sealed.second):
                        text = sealed.open(secret, data.name).decode()
                        if data.name.startswith(_METADATA, len(stream)):
                            self.metadata[shown] = text
                        else:
                            rows.append(Row(shown, text, sealed.second))
            yield rows

    def _ways(self, key: ContentKey) -> dict[Span, _Chosen]:
        """The leaves that open all of a key's span, or else each part of it that is allowed."""
        attributes = key.attributes
        if chosen := self._leaves.choose(attributes):
            return {key.span: chosen}
        return self._leaves.parts(key.span, attributes)

    def _unwrap(self, keys: dict[ContentKey, _Chosen]) -> None:
        new = [key for key in keys if not self._secrets.get((key.name, key.span))]
        wishes = [Wish(key.name + names.segment(0)) for key in new]
        for key, data in zip(
            new, self._connection.fetch_checked(wishes, self._checked), strict=True
        ):
            secret = envelopes.unwrap_key(self._whole(data), key.name, keys[key])
            self._secrets[key.name, key.span] = secret

    def _secret(self, key: ContentKey, ways: dict[Span, _Chosen], second: int) -> bytes | None:
        for span in (key.span, spans.around(second, 60), Span(second, 1)):
            if span in ways:
                if not (secret := self._secrets.get((key.name, span))):
                    name = self._layout.part(key.id, *span)
                    content = self._object(Wish(name + names.segment(0)))[1]
                    secret = envelopes.unwrap_key(content, name, ways[span])
                    self._secrets[key.name, span] = secret
                return spans.narrowed(secret, span.width, Span(second, 1))
        return None

    def _object(self, wish: Wish, seconds: float | None = None) -> tuple[Data, bytes]:
        """Its first segment, and the content of all."""
        (first,) = self._connection.fetch_checked([wish], self._checked, seconds)
        return first, self._whole(first)

    def _whole(self, first: Data) -> bytes:
        if not (last := first.last_segment):
            return first.content
        base = names.without(first.name, 1)
        wishes = [Wish(base + names.segment(n)) for n in range(1, last + 1)]
        rest = self._connection.fetch_checked(wishes, self._checked)
        return b"".join(one.content for one in (first, *rest))

    def _checked(self, wire: bytes) -> Data:
        self._trust.check(data := packets.read_data(wire))
        return data

    def _certificate(self, name: bytes) -> bytes:
        return self._connection.fetch([Wish(name, prefix=True)])[0]
