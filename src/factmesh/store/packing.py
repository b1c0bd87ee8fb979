"""How the log stores an assertion's file and header. Unpacking gives back the same bytes.

A packed file is the byte 1, the nonce in 16 bytes, and each IPFS chunk of the file as a Zstandard
frame behind its length, so that one block can be read alone. Before a chunk is compressed, the
assertion's id, source and nonce are each replaced by a byte that UTF-8 never uses. The frames
share `vocabulary.txt` as a dictionary, which holds nothing that a purge would have to remove.

A packed header is a MessagePack array of the nonce and the optional fields, in their order.
There, hexadecimal fields are bytes, and a type under `urn:factmesh:` starts with the last colon.

A file with another first byte is stored as it is, and a header that is a map is whole: version 0.1
wrote those. Stored logs depend on all of this, so another dictionary needs another first byte.
"""

import io
import sqlite3
import threading
from collections.abc import Iterator
from importlib import resources
from typing import Any

import msgspec
import zstandard
from msgspec.structs import astuple, fields

from factmesh.assertion import FM, Assertion, Header
from factmesh.ipfs.cid import CHUNK_BYTES

UNREADABLE = b"\0"
"""Stands for content that cannot be unpacked. It matches no CID."""

_PACKED = b"\1"
_PREFIX_BYTES = 17
_LENGTH_BYTES = 3
_ID, _SOURCE, _NONCE = b"\xff", b"\xfe", b"\xfd"
_DICTIONARY = (
    (resources.files(__package__) / "vocabulary.txt")
    .read_bytes()
    .replace(b"{id}", _ID)
    .replace(b"{source}", _SOURCE)
    .replace(b"{nonce}", _NONCE)
)
_MAP_STARTS = frozenset(bytes([first]) for first in (*range(0x80, 0x90), 0xDE))
_REQUIRED = 4
"""A header starts with source, domain, nonce and issued."""
_HEX = {"nonce": "", "dataset": f"{FM}dataset:", "record": ""}
"""The hexadecimal fields, and the text before their digits."""


class _Codec(threading.local):
    """A thread's own Zstandard contexts."""

    def __init__(self) -> None:
        words = zstandard.ZstdCompressionDict(_DICTIONARY, zstandard.DICT_TYPE_RAWCONTENT)
        self.compress = zstandard.ZstdCompressor(1, words).compress
        self.decompress = zstandard.ZstdDecompressor(words).decompress


codec = _Codec()
_PackedHeader: Any = msgspec.defstruct(
    "PackedHeader",
    [
        ("nonce", bytes),
        *(
            (field.name, bytes | None if field.name in _HEX else field.type, field.default)
            for field in fields(Header)[_REQUIRED:]
        ),
    ],
    array_like=True,
)
_HEX_AT = {_PackedHeader.__struct_fields__.index(name): start for name, start in _HEX.items()}
_DEFAULTS = astuple(_PackedHeader(b""))
_read_whole = msgspec.msgpack.Decoder(Header).decode
_read_packed = msgspec.msgpack.Decoder(_PackedHeader).decode


def pack_header(header: Header) -> bytes:
    types = tuple([iri[len(FM) - 1 :] if iri.startswith(FM) else iri for iri in header.types])
    values: list[Any] = [header.nonce, types, *astuple(header)[_REQUIRED + 1 :]]
    for at, start in _HEX_AT.items():
        if values[at] is not None:
            values[at] = bytes.fromhex(values[at].removeprefix(start))
    end = len(values)
    while end > 1 and values[end - 1] == _DEFAULTS[end - 1]:
        end -= 1
    return msgspec.msgpack.encode(values[:end])


def unpack_header(stored: bytes, source: str, domain: str, issued: int) -> Header:
    """A row's header. Raises ValueError if it is damaged."""
    if stored[:1] in _MAP_STARTS:
        return _read_whole(stored)
    values = list(astuple(_read_packed(stored)))
    for at, start in _HEX_AT.items():
        if values[at] is not None:
            values[at] = start + values[at].hex()
    types = tuple([FM + iri[1:] if iri.startswith(":") else iri for iri in values[1]])
    return Header(source, domain, values[0], issued, types, *values[2:])


class _Packed(Assertion, frozen=True, gc=False):
    """An assertion whose `data` is packed. Its file has `size` bytes."""

    size: int
    packed_header: bytes


def prepacked(assertion: Assertion) -> Assertion:
    """The assertion packed for `Log.append`. Its `data` is no longer the file."""
    if assertion.header.is_notice:  # `append` reads its file.
        return assertion
    header, data, size = packed_columns(assertion)
    return _Packed(assertion.cid, assertion.header, data, size, header)


def packed_columns(assertion: Assertion) -> tuple[bytes, bytes, int]:
    """The packed header, the packed file and the file's size, as a row of the log holds them."""
    if isinstance(assertion, _Packed):
        return assertion.packed_header, assertion.data, assertion.size
    return pack_header(assertion.header), pack(assertion), len(assertion.data)


def file_size(assertion: Assertion) -> int:
    return assertion.size if isinstance(assertion, _Packed) else len(assertion.data)


def pack(assertion: Assertion) -> bytes:
    data, header = assertion.data, assertion.header
    if not data:
        return data
    own_id, source, nonce = _own_texts(header)
    parts = [_PACKED, bytes.fromhex(header.nonce)]
    for start in range(0, len(data), CHUNK_BYTES):
        # `replace` would search for each text twice.
        chunk = _ID.join(data[start : start + CHUNK_BYTES].split(own_id))
        frame = codec.compress(_NONCE.join(_SOURCE.join(chunk.split(source)).split(nonce)))
        parts += len(frame).to_bytes(_LENGTH_BYTES), frame
    return b"".join(parts)


def unpack(stored: bytes, source: str) -> bytes:
    """The file of an assertion of `source`. If it is damaged, the result does not match its CID."""
    if stored[:1] != _PACKED:
        return stored
    start = _PREFIX_BYTES + _LENGTH_BYTES
    if start + int.from_bytes(stored[_PREFIX_BYTES:start]) == len(stored):  # Most have one chunk.
        try:
            return _chunk(stored[start:], Header(source, "", stored[1:_PREFIX_BYTES].hex(), 0))
        except (zstandard.ZstdError, ValueError):
            return UNREADABLE
    (file := io.BytesIO()).writelines(chunks(io.BytesIO(stored), source))  # A join holds it twice.
    return file.getvalue() or UNREADABLE


def chunks(stored: sqlite3.Blob | io.BytesIO, source: str | None, skip: int = 0) -> Iterator[bytes]:
    """A stored file's IPFS chunks after the first `skip`. An attached file has no `source`."""
    prefix = stored.read(_PREFIX_BYTES)
    try:
        if source is None or prefix[:1] != _PACKED:
            stored.seek(skip * CHUNK_BYTES)
            yield from iter(lambda: stored.read(CHUNK_BYTES), b"")
            return
        for _ in range(skip):
            stored.seek(int.from_bytes(stored.read(_LENGTH_BYTES)), io.SEEK_CUR)
        header = Header(source, "", prefix[1:].hex(), 0)
        while frame := stored.read(int.from_bytes(stored.read(_LENGTH_BYTES))):
            yield _chunk(frame, header)
    except (zstandard.ZstdError, ValueError):
        yield UNREADABLE


def _chunk(frame: bytes, header: Header) -> bytes:
    if zstandard.frame_content_size(frame) > CHUNK_BYTES:
        raise ValueError("the frame's size is damaged")
    own_id, key, nonce = _own_texts(header)
    return codec.decompress(frame).replace(_NONCE, nonce).replace(_SOURCE, key).replace(_ID, own_id)


def _own_texts(header: Header) -> tuple[bytes, bytes, bytes]:
    key = header.source.removeprefix("did:key:")
    return header.node.encode(), key.encode(), header.nonce.encode()
