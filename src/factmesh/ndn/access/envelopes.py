"""The contents of packets: encrypted rows, content keys, manifests and readers' keys.

The TLV types 601 to 606 are NAC-ABE's, but the ciphertexts are not compatible with it.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple, Self

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from msgspec import Struct

from factmesh.ndn.access import abe
from factmesh.ndn.wire import names
from factmesh.ndn.wire.certificates import key_from, public_bytes
from factmesh.ndn.wire.names import DIGEST, GENERIC, NAME
from factmesh.ndn.wire.packets import CONTENT
from factmesh.ndn.wire.time_tree import Span
from factmesh.ndn.wire.tlv import (
    Dropped,
    Fields,
    elements,
    fields,
    number,
    read_number,
    repeated,
    tlv,
)

_WRAPPED_KEY, _CIPHERTEXT, _SIZE, _KEY_ID, _NONCE, _ATTRIBUTE = range(601, 607)
_NAMES, _RUN, _REVISION, _COUNT, _START, _WIDTH, _SERIAL, _ROWS, _REMOVED = range(128, 146, 2)
_SECOND = 608
SERIALS_PER_MANIFEST = 256


def _encrypt(key: bytes, plaintext: bytes, name: bytes) -> bytes:
    nonce = os.urandom(12)
    return tlv(_CIPHERTEXT, AESGCM(key).encrypt(nonce, plaintext, name)) + tlv(_NONCE, nonce)


def _decrypt(key: bytes, envelope: Fields, name: bytes) -> bytes:
    try:
        return AESGCM(key).decrypt(envelope[_NONCE], envelope[_CIPHERTEXT], name)
    except (InvalidTag, ValueError):
        raise Dropped(detail="it does not decrypt") from None


def _envelope(content: bytes) -> Fields:
    return fields(fields(content)[CONTENT])


def seal_row(key: bytes, row: bytes, name: bytes, second: int, key_name: bytes) -> bytes:
    """Encrypt a row with its second's key. `key_name` is a prefix of the content key's name."""
    described = number(_SIZE, len(row)) + number(_KEY_ID, second) + tlv(NAME, key_name)
    return tlv(CONTENT, _encrypt(key, row, name) + described)


class Second(NamedTuple):
    """Consecutive rows of one second. A row that was removed is None."""

    second: int
    serial: int
    """The serial number of the first row."""
    rows: list[bytes | None]


_read_second = msgspec.msgpack.Decoder(tuple[int, list[bytes | None]]).decode


def seal_seconds(
    key_of: Callable[[int], bytes], seconds: Iterable[Second], name: bytes, key_name: bytes
) -> bytes:
    """Pack rows into one packet's content, each second's under that second's key."""
    sealed = (
        _encrypt(key_of(second), msgspec.msgpack.encode(rest), name) + number(_KEY_ID, second)
        for second, *rest in seconds
    )
    return tlv(CONTENT, b"".join(tlv(_SECOND, one) for one in sealed) + tlv(NAME, key_name))


class SealedRows:
    """The encrypted content of a packet: one row, or the packed rows of one or more seconds."""

    def __init__(self, content: bytes) -> None:
        inner = fields(content)[CONTENT]
        self._packed = [fields(one) for one in repeated(inner, _SECOND)]
        self._envelope = fields(inner)

    @property
    def is_packed(self) -> bool:
        return bool(self._packed)

    @property
    def key_name(self) -> bytes:
        return self._envelope[NAME]

    def open(self, key_of: Callable[[int], bytes | None], name: bytes, serial: int) -> list[Second]:
        """Decrypt the seconds that `key_of` has a key for. `serial` is for a row that is alone."""
        opened = []
        for envelope in self._packed or [self._envelope]:
            if key := key_of(second := read_number(envelope[_KEY_ID])):
                plaintext = _decrypt(key, envelope, name)
                try:
                    rows = _read_second(plaintext) if self._packed else (serial, [plaintext])
                except ValueError:
                    raise Dropped from None
                opened.append(Second(second, *rows))
        return opened


def wrap_key(
    parameters: abe.Parameters, key: bytes, name: bytes, attributes: Sequence[bytes]
) -> bytes:
    secret, capsule = parameters.encapsulate(attributes)
    return tlv(CONTENT, tlv(_WRAPPED_KEY, capsule) + _encrypt(secret, key, name))


def unwrap_key(content: bytes, name: bytes, chosen: Sequence[tuple[int, bytes]]) -> bytes:
    envelope = _envelope(content)
    return _decrypt(abe.recover(envelope[_WRAPPED_KEY], chosen), envelope, name)


class ContentKey(NamedTuple):
    """The public part of a content key: its name, which lists its attributes, and its span."""

    name: bytes
    span: Span

    @classmethod
    def named(cls, stream: bytes, id_: str, attributes: Sequence[bytes], span: Span) -> Self:
        listed = b"".join(tlv(_ATTRIBUTE, attribute) for attribute in attributes)
        return cls(stream + names.name("CK", id_, "ENC-BY") + tlv(GENERIC, listed), span)

    @property
    def stream(self) -> bytes:
        return names.without(self.name, 4)

    @property
    def id(self) -> str:
        return elements(self.name)[-3][1].decode(errors="replace")

    @property
    def attributes(self) -> list[bytes]:
        return repeated(elements(self.name)[-1][1], _ATTRIBUTE)


class RowRun(NamedTuple):
    """Rows under one content key, as the names and digests of their packets."""

    key: ContentKey
    packets: list[tuple[bytes, bytes]]
    serials: range


def listed_packet(name: bytes, wire: bytes) -> tuple[bytes, bytes]:
    return name, sha256(wire).digest()


class Manifest(NamedTuple):
    """The signed list of a stream's newly published rows, grouped by content key."""

    revision: int
    """The catalogue's revision. An older reader's key may lack a leaf for these rows."""
    runs: list[RowRun]
    removed: Sequence[range] = ()
    """The serial numbers of earlier rows that have been purged."""
    removed_before: Sequence[tuple[range, int]] = ()
    """Serial numbers of which the rows dated before a time, in microseconds, have been purged."""

    def encode(self) -> bytes:
        full = (
            tlv(NAME, name + tlv(DIGEST, sha)) for run in self.runs for name, sha in run.packets
        )
        runs = (
            number(_COUNT, len(listed))
            + tlv(NAME, key.name)
            + number(_START, key.span.start)
            + number(_WIDTH, key.span.width)
            + _write_serials(serials)
            for key, listed, serials in self.runs
        )
        described = b"".join(tlv(_RUN, run) for run in runs)
        removed = b"".join(tlv(_REMOVED, _write_serials(serials)) for serials in self.removed)
        for serials, before in self.removed_before:
            removed += tlv(_REMOVED, _write_serials(serials) + number(_START, before))
        return tlv(_NAMES, b"".join(full)) + described + number(_REVISION, self.revision) + removed

    @classmethod
    def read(cls, content: bytes, sequence: int = 0) -> Self:
        """Decode manifest number `sequence`. Rows with no serial number get one by position."""
        field = fields(content)
        rows = [(full[:-34], full[-32:]) for full in repeated(field[_NAMES], NAME)]
        runs, position = [], sequence * SERIALS_PER_MANIFEST
        for run in map(fields, repeated(content, _RUN)):
            count, start, width = (read_number(run[kind]) for kind in (_COUNT, _START, _WIDTH))
            key = ContentKey(run[NAME], Span(start, width))
            runs.append(RowRun(key, rows[:count], _read_serials(run, position, count)))
            position += count
            del rows[:count]
        removed, removed_before = [], []
        for one in map(fields, repeated(content, _REMOVED)):
            if _START in one:
                removed_before.append((_read_serials(one, 0, 0), read_number(one[_START])))
            else:
                removed.append(_read_serials(one, 0, 0))
        return cls(read_number(field[_REVISION]), runs, removed, removed_before)


def _write_serials(serials: range) -> bytes:
    return number(_SERIAL, serials.start) + number(_ROWS, len(serials))


def _read_serials(found: Fields, first: int, count: int) -> range:
    first = read_number(found[_SERIAL]) if _SERIAL in found else first
    return range(first, first + (read_number(found[_ROWS]) if _ROWS in found else count))


class Leaf(Struct, frozen=True, array_like=True):
    """The part of a reader's key for one attribute of one clause."""

    section: int
    clause: int
    attribute: bytes
    span: Span | None
    points: bytes


class NoSuchGrant(Struct, frozen=True):
    """The answer in place of a key. With it, a follower whose grant was lost learns of purges."""

    first: int
    """The number with which each stream's manifests have gone on since the last restore."""
    lost_after: int | None


class ReaderKey(Struct, frozen=True):
    """A reader's decryption key, with the state of its grant and the streams that it covers."""

    state: Literal["active", "revoked", "held"]
    revision: int
    """The key has the leaves for all rows published up to this revision of the catalogue."""
    clauses: list[int]
    """The number of clauses in each section."""
    leaves: list[Leaf]
    streams: dict[bytes, list[tuple[int, int]]]
    """The first and last number of each run of a stream's manifests. A restore starts a new run."""
    error: str | None = None
    scope: str = ""
    """A digest of what the key allows. If it changes, rows that were skipped may be readable."""
    withheld: str | None = None
    """Why the key does not open all that the policy allows."""
    lost_after: int | None = None
    """A stream that is not listed, and was read at a later revision, is lost and not purged."""

    def seal(self, reader: ec.EllipticCurvePublicKey, name: bytes) -> bytes:
        ephemeral = key_from(os.urandom(32))
        public = public_bytes(ephemeral.public_key())
        key = _shared_key(ephemeral, reader, public)
        sealed = _encrypt(key, msgspec.msgpack.encode(self), name)
        return tlv(CONTENT, tlv(_WRAPPED_KEY, public) + sealed)

    @classmethod
    def open(cls, content: bytes, reader: ec.EllipticCurvePrivateKey, name: bytes) -> Self:
        envelope = _envelope(content)
        try:
            ephemeral = serialization.load_der_public_key(public := envelope[_WRAPPED_KEY])
            if not isinstance(ephemeral, ec.EllipticCurvePublicKey):
                raise Dropped
            plaintext = _decrypt(_shared_key(reader, ephemeral, public), envelope, name)
            return msgspec.msgpack.decode(plaintext, type=cls)
        except ValueError:
            raise Dropped from None


def _shared_key(
    ours: ec.EllipticCurvePrivateKey, theirs: ec.EllipticCurvePublicKey, salt: bytes
) -> bytes:
    return HKDF(hashes.SHA256(), 32, salt, b"factmesh DKEY").derive(
        ours.exchange(ec.ECDH(), theirs)
    )
