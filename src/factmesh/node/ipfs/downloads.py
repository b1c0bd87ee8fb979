"""Responses that are read from the store as they are sent, and the room for those of strangers."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from weakref import WeakSet

import trio
from starlette.responses import StreamingResponse
from starlette.types import Message, Send

from factmesh.errors import Busy, FactmeshError, Refused

_PIECE_BYTES = 256 << 10
_PIECE_SECONDS = 0.005
_MOST_OPEN = 256
_MOST_FROM_A_HOST = 64


class Download(StreamingResponse):
    def __init__(
        self,
        parts: Iterator[bytes],
        headers: dict[str, str],
        media_type: str,
        turn: Callable[[], AbstractAsyncContextManager[None]] = nullcontext,
    ) -> None:
        super().__init__((), 200, headers, media_type)
        self.host = ""
        self.on_sent: Callable[[int], None] = lambda _: None
        self.moved = math.inf
        """Since when it has been waiting for its client."""
        self._parts: Iterator[bytes] | None = parts
        self._turn = turn
        self._ended = False

    @property
    def is_open(self) -> bool:
        return self._parts is not None

    def abandon(self) -> None:
        """Hypercorn's writes cannot be cancelled, but what the walk holds can be let go."""
        self._parts = None

    async def stream_response(self, send: Send) -> None:
        """On a failure the body is left unfinished, so that the client cannot take it for whole."""
        try:
            head = {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
            await self._send(send, head)
            while not self._ended:
                await trio.lowlevel.checkpoint()
                async with self._turn():
                    piece = self._next_piece()
                body = {"type": "http.response.body", "body": piece, "more_body": not self._ended}
                self.on_sent(len(piece))
                await self._send(send, body)
        except FactmeshError:
            return
        finally:
            self.abandon()

    async def _send(self, send: Send, message: Message) -> None:
        self.moved = trio.current_time()
        await send(message)
        self.moved = math.inf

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
    """Those of strangers."""

    def __init__(self, silence_seconds: float) -> None:
        self.bytes_sent = 0
        self._silence_seconds = silence_seconds
        self._open: WeakSet[Download] = WeakSet()

    def count(self) -> int:
        return sum(one.is_open for one in self._open)

    def _note_sent(self, size: int) -> None:
        self.bytes_sent += size

    def admit(self, download: Download, host: str) -> None:
        """One whose client has stopped reading gives up its place."""
        for one in list(self._open):
            if not one.is_open or trio.current_time() > one.moved + self._silence_seconds:
                one.abandon()
                self._open.remove(one)
        hosts = [one.host for one in self._open]
        if len(hosts) >= _MOST_OPEN or hosts.count(host) >= _MOST_FROM_A_HOST:
            raise Busy("The gateway has all the downloads that it takes. Try again in a moment.")
        download.host, download.on_sent = host, self._note_sent
        self._open.add(download)
