"""Mending the ways in which py-libp2p's multiplexer fails. Importing this patches it.

A subclass that is given as `muxer_opt` is ignored, so the class itself is changed.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import trio
from libp2p.stream_muxer.yamux.yamux import Yamux

from factmesh.waiting import shielded_for

_FRAME_WRITE_SECONDS = 30
_UNREAD_BYTES = 1 << 20
_WELCOME_UNREAD_BYTES = 64 << 20
_MOST_STREAMS = 16
_WELCOME_MOST_STREAMS = 1024

_write_frame = Yamux._write_frame
_read_data_body = Yamux._read_data_body
_welcome: Counter[Yamux] = Counter()


class LinkLost(Exception):
    pass


@contextmanager
def as_link_lost(what: str) -> Iterator[None]:
    """libp2p raises a score of unrelated types when a connection fails."""
    try:
        yield
    except Exception as error:  # noqa: BLE001
        cause: BaseException = error
        while deeper := cause.__cause__:
            cause = deeper
        raise LinkLost(f"{what}: {str(cause) or type(cause).__name__}") from None


@contextmanager
def welcome(muxer: Any) -> Iterator[None]:
    """Mark a connection as one that has business here. Others get little room and little time."""
    _welcome[muxer] += 1
    try:
        yield
    finally:
        _welcome[muxer] -= 1
        if not _welcome[muxer]:
            del _welcome[muxer]


def is_welcome(muxer: Any) -> bool:
    return muxer in _welcome


async def _write_whole_frame(muxer: Yamux, data: bytes) -> None:
    """A write that is cancelled halfway corrupts the connection for every stream on it."""
    with shielded_for(_FRAME_WRITE_SECONDS):
        return await _write_frame(muxer, data)
    await muxer.secured_conn.close()
    raise ConnectionError("the peer has stopped reading")


async def _read_bounded(muxer: Yamux, length: int) -> bytes:
    """It would buffer whatever a peer sends past its window, on any number of streams."""
    known = is_welcome(muxer)
    unread = length + sum(map(len, muxer.stream_buffers.values()))
    if unread > (_WELCOME_UNREAD_BYTES if known else _UNREAD_BYTES) or len(muxer.streams) > (
        _WELCOME_MOST_STREAMS if known else _MOST_STREAMS
    ):
        await muxer.secured_conn.close()
        raise trio.TooSlowError  # The one error on which it gives up the connection.
    return await _read_data_body(muxer, length)


Yamux._write_frame = _write_whole_frame  # type: ignore[method-assign,assignment]
Yamux._read_data_body = _read_bounded  # type: ignore[method-assign,assignment]
