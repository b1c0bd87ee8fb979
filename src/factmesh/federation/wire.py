"""The frames that two sites exchange: MessagePack maps, each behind its length in four bytes."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from factmesh.errors import Refused
from factmesh.keys import Statement

PROTOCOL = "/factmesh/sync/1"
LENGTH_BYTES = 4

HELLO_BYTES = 64 << 10
"""The largest first frame, which is all that a stranger can make us read."""
BATCH_BYTES = 1 << 20
"""A batch ends with the assertion that takes it past this."""
WINDOW = 4
"""Batches that may be unacknowledged on one link."""
PING_SECONDS = 5

Count = Annotated[int, Meta(ge=0, le=1 << 48)]
Position = tuple[Count, Annotated[bytes, Meta(max_length=32)]]
Reason = Annotated[str, Meta(max_length=1000)]


class Certificate(Struct, frozen=True):
    """A site's word that a libp2p peer speaks for it."""

    peer: str


class _Frame(Struct, frozen=True, tag_field="frame", tag=str.lower, omit_defaults=True):
    pass


class Hello(_Frame, frozen=True):
    certificate: Statement
    addresses: tuple[str, ...]
    run: bytes
    """Differs each time that the daemon starts."""
    largest: Count
    """The size of the largest assertion that the sender takes."""


class Subscribe(_Frame, frozen=True):
    contract: str
    acceptance: Statement
    cursor: Position


class Batch(_Frame, frozen=True):
    contract: str
    assertions: list[bytes]
    cursor: Position
    behind: Count = 0
    oversized: tuple[Reason, ...] = ()
    """The CIDs of assertions that were left out as larger than the subscriber takes."""


class Ack(_Frame, frozen=True):
    contract: str
    cursor: Position
    stored: Count = 0
    refused: Count = 0
    refusal: Reason | None = None


class Decline(_Frame, frozen=True):
    """The answer to a `Subscribe`, or with no contract to a `Hello`, that is not granted."""

    reason: Reason
    contract: str | None = None


class Ping(_Frame, frozen=True):
    pass


Frame = Hello | Subscribe | Batch | Ack | Decline | Ping

_decode = msgspec.msgpack.Decoder(Frame).decode


def encode(frame: Frame) -> bytes:
    data = msgspec.msgpack.encode(frame)
    return len(data).to_bytes(LENGTH_BYTES) + data


def decode(data: bytes | bytearray) -> Frame:
    try:
        frame: Frame = _decode(data)
    except (ValueError, RecursionError) as error:
        raise Refused(f"The peer sent a frame that cannot be read: {error}.") from None
    return frame
