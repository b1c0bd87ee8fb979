"""Streaming responses for IPFS content, and the limits on anonymous downloads."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from weakref import WeakKeyDictionary

import trio
from starlette.responses import StreamingResponse
from starlette.types import Message, Send

from factmesh.errors import Busy, FactmeshError, Refused

_PIECE_BYTES = 256 << 10
_PIECE_SECONDS = 0.005
_MAX_OPEN = 256
_MAX_PER_HOST = 64


class Download(StreamingResponse):
    """A response that is read from the store while it is sent, each piece inside `throttle()`."""

    def __init__(
        self,
        parts: Iterator[bytes],
        headers: dict[str, str],
        media_type: str,
        throttle: Callable[[], AbstractAsyncContextManager[None]] = nullcontext,
        on_sent: Callable[[int], None] = lambda _: None,
    ) -> None:
        super().__init__((), 200, headers, media_type)
        self._on_sent = on_sent
        self.blocked_since = math.inf
        """When the current write began to wait for the client."""
        self._parts: Iterator[bytes] | None = parts
        self._throttle = throttle
        self._ended = False

    @property
    def is_open(self) -> bool:
        return self._parts is not None

    def abandon(self) -> None:
        """Release the block iterator, although a write may still wait for the client."""
        self._parts = None

    async def stream_response(self, send: Send) -> None:
        """Send the body. A failure leaves it unfinished, so that the client sees the error."""
        try:
            head = {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
            await self._send(send, head)
            while not self._ended:
                await trio.lowlevel.checkpoint()
                async with self._throttle():
                    piece = self._next_piece()
                body = {"type": "http.response.body", "body": piece, "more_body": not self._ended}
                self._on_sent(len(piece))
                await self._send(send, body)
        except FactmeshError:
            return
        finally:
            self.abandon()

    async def _send(self, send: Send, message: Message) -> None:
        self.blocked_since = trio.current_time()
        await send(message)
        self.blocked_since = math.inf

    def _next_piece(self) -> bytes:
        if self._parts is None:
            raise Refused("The client has stopped reading.")
        parts, size, until = [], 0, time.monotonic() + _PIECE_SECONDS
        for part in self._parts:
            parts.append(part)
            if (size := size + len(part)) >= _PIECE_BYTES or time.monotonic() > until:
                break
        else:
            self._ended = True
        return b"".join(parts)


class Downloads:
    """The gateway's open downloads, limited in total and for each host."""

    def __init__(self, silence_seconds: float) -> None:
        self.bytes_sent = 0
        self._silence_seconds = silence_seconds
        self._hosts: WeakKeyDictionary[Download, str] = WeakKeyDictionary()

    def count(self) -> int:
        return sum(download.is_open for download in self._hosts)

    def note_sent(self, size: int) -> None:
        self.bytes_sent += size

    def admit(self, download: Download, host: str) -> None:
        """Register a download or raise `Busy`. Stalled downloads lose their slots."""
        for other in list(self._hosts):
            stalled = trio.current_time() > other.blocked_since + self._silence_seconds
            if stalled or not other.is_open:
                other.abandon()
                del self._hosts[other]
        hosts = list(self._hosts.values())
        if len(hosts) >= _MAX_OPEN or hosts.count(host) >= _MAX_PER_HOST:
            raise Busy("The gateway has too many open downloads. Try again in a moment.")
        self._hosts[download] = host
