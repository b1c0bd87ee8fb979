"""A TCP connection in the form that py-libp2p's Noise reads and writes."""

import trio
from libp2p.io.exceptions import ConnectionClosedError
from libp2p.io.trio import TrioTCPStream

_READ_AHEAD_BYTES = 4096


class TcpStream(TrioTCPStream):
    """A stream that reads ahead, so that a short message and its length take one system call.

    It takes no locks: one task reads a connection, and `Muxer` lets one write at a time.
    """

    def __init__(self, stream: trio.SocketStream) -> None:
        super().__init__(stream)
        self._unread = b""

    async def read(self, n: int | None = None) -> bytes:
        if n != 0 and not self._unread:
            try:
                self._unread = await self.stream.receive_some(max(n or 0, _READ_AHEAD_BYTES))
            except trio.BrokenResourceError as error:
                raise ConnectionClosedError(str(error)) from error
            except trio.ClosedResourceError:
                return b""
        data = self._unread[:n]
        self._unread = self._unread[len(data) :]
        return data

    async def write(self, data: bytes) -> None:
        try:
            await self.stream.send_all(data)
        except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
            raise ConnectionClosedError(str(error)) from error
