"""py-libp2p's yamux multiplexer, with fixes for its flow control, cancellation and closing."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio
from libp2p.abc import ISecureConn
from libp2p.io.abc import ReadWriteCloser
from libp2p.io.utils import read_exactly
from libp2p.stream_muxer.yamux import yamux
from libp2p.utils.varint import decode_uvarint_from_stream

from factmesh.runtime.tasks import shielded_for

_STALL_SECONDS = 300
_HEADER = struct.Struct(yamux.YAMUX_HEADER_FORMAT)
_CHUNK_BYTES = 65_519 - _HEADER.size  # A frame then fills one Noise message, and not two.


class ConnectionLost(Exception):
    """A connection to a peer failed or was closed."""


@contextmanager
def as_connection_lost(what: str) -> Iterator[None]:
    """Convert the many unrelated exceptions of a failed libp2p connection to `ConnectionLost`."""
    try:
        yield
    except Exception as error:  # noqa: BLE001
        raise ConnectionLost(f"{what}: {_reason(error)}") from None


def _reason(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _reason(error.exceptions[0])
    if isinstance(error, trio.TooSlowError):
        return "no answer"
    if isinstance(error, OSError) and error.errno and error.strerror:
        # A resolver's numbers are negative, and unknown to strerror.
        return os.strerror(error.errno) if error.errno > 0 else error.strerror
    return _reason(error.__cause__) if error.__cause__ else str(error) or type(error).__name__


class Muxer(yamux.Yamux):
    """A yamux multiplexer with uncancellable writes and bounded read buffers."""

    def __init__(self, secured: ISecureConn, *, dialled: bool, write_seconds: float) -> None:
        super().__init__(secured, secured.get_remote_peer(), dialled)
        self.widened = 0
        """The bytes that open streams have granted beyond their initial windows."""
        self._write_seconds = write_seconds

    async def _write_frame(self, data: bytes) -> None:
        """Write a whole frame. A write cancelled halfway would corrupt every stream."""
        if not self.event_shutting_down.is_set():
            with shielded_for(self._write_seconds):
                async with self._write_lock:
                    return await self.secured_conn.write(data)
            self.abandon()
        raise ConnectionError("the peer has gone, or has stopped reading")

    async def _read_data_body(self, length: int) -> bytes:
        """Read a frame's data within the granted windows. py-libp2p would buffer any amount."""
        granted = yamux.DEFAULT_WINDOW_SIZE * len(self.streams) + self.widened
        unread = sum(map(len, self.stream_buffers.values()))
        # Allow one more window, for data in transit to a stream that we have just closed.
        if unread > granted or length > granted + yamux.DEFAULT_WINDOW_SIZE:
            raise trio.TooSlowError  # The only error on which py-libp2p closes the connection.
        # py-libp2p's timeout is left out, as whoever reads a stream has a time limit already.
        return await read_exactly(self.secured_conn, length)

    async def read_open(self, stream: yamux.YamuxStream, n: int | None) -> bytes:
        """Read an open stream without locks. After b"", `read_stream` has the rest or the error."""
        id_ = stream.stream_id
        if self.stream_buffers.get(id_):
            await trio.lowlevel.checkpoint()
        while id_ in self.stream_events and id_ in self.stream_buffers:
            if stream.closed or stream.recv_closed or self.event_shutting_down.is_set():
                break
            if buffer := self.stream_buffers[id_]:
                data = bytes(buffer[: n or None])
                del buffer[: len(data)]
                return data
            if self.stream_events[id_].is_set():
                self.stream_events[id_] = trio.Event()
            await self.stream_events[id_].wait()
        return b""

    def abandon(self) -> None:
        """Fail every task that waits on the connection, without waiting for the peer."""
        self.event_shutting_down.set()
        for event in self.stream_events.values():
            event.set()


class MuxedStream(ReadWriteCloser):
    """A yamux stream with its own flow control.

    py-libp2p's sends a window update for each read, and fails a write after 5 s.
    """

    def __init__(self, stream: yamux.YamuxStream, muxer: Muxer) -> None:
        self._stream = stream
        self._muxer = muxer
        self._window = yamux.DEFAULT_WINDOW_SIZE
        self._owed = 0
        self._closed = False

    def widen(self, window: int) -> None:
        """Set how many bytes the peer may have in transit, from the next read on."""
        if not self._closed:
            self._muxer.widened += window - self._window
            self._owed += window - self._window
            self._window = window

    async def read(self, n: int | None = None) -> bytes:
        if self._owed >= self._window // 4:
            owed, self._owed = self._owed, 0
            self._stream.recv_window += owed
            await self._stream.send_window_update(owed)
        data = await self._muxer.read_open(self._stream, n)
        data = data or await self._muxer.read_stream(self._stream.stream_id, n or -1)
        self._owed += len(data)
        return data

    async def write(self, data: bytes) -> None:
        stream, rest = self._stream, memoryview(data)
        while rest:
            size = min(await self._send_window(), _CHUNK_BYTES, len(rest))
            stream.send_window -= size
            header = _HEADER.pack(0, yamux.TYPE_DATA, 0, stream.stream_id, size)
            await self._muxer._write_frame(header + rest[:size])
            rest = rest[size:]

    async def _send_window(self) -> int:
        """Wait for the send window to open. py-libp2p gives no signal, so poll with back-off."""
        await trio.lowlevel.checkpoint_if_cancelled()
        waited = 0.0
        while not (self._closed or self._stream.closed or self._muxer.event_shutting_down.is_set()):
            if self._stream.send_window > 0:
                return self._stream.send_window
            if waited > _STALL_SECONDS:
                raise ConnectionError("the peer has stopped reading")
            await trio.sleep(pause := min(0.005 + waited / 4, 0.5))
            waited += pause
        raise ConnectionError("the stream is closed")

    async def finish(self) -> None:
        """Close our half of the stream, and wait briefly for the peer to close its half."""
        await self._stream.close()
        await self.linger()

    async def linger(self) -> None:
        """Wait a little for the peer to hang up, as closing at once could discard what we wrote."""
        with trio.move_on_after(1), suppress(ConnectionLost), as_connection_lost("Closing"):
            await self.read(1)

    async def close(self) -> None:
        """Free the stream at once. py-libp2p would keep it until the peer has closed it too."""
        if self._closed:
            return
        self.widen(yamux.DEFAULT_WINDOW_SIZE)
        self._closed = True
        self._muxer.stream_buffers.pop(self._stream.stream_id, None)
        self._muxer._finalize_stream_locked(self._stream, fully_closed=True)
        with trio.CancelScope(shield=True), suppress(ConnectionLost), as_connection_lost("Closing"):
            await self._stream.reset()

    def get_remote_address(self) -> None:
        return None


async def read_delimited(source: ReadWriteCloser, largest: int) -> bytes:
    """Read a length-prefixed message of at most `largest` bytes. libp2p's reader has no limit."""
    if (length := await decode_uvarint_from_stream(source)) > largest:
        raise ValueError("the message is too long")
    data = bytearray()
    while len(data) < length:
        if not (more := await source.read(length - len(data))):
            raise ConnectionError("the peer has hung up")
        data += more
    return bytes(data)
