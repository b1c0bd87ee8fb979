"""An HTTP/1.1 connection: requests and their responses on a trio stream."""

import ssl
import zlib
from collections.abc import Callable, Mapping
from functools import cache

import httpx
import trio

from factmesh.errors import Refused, TooLarge, excerpt
from factmesh.fetch.guard import Origin
from factmesh.formats.http import (
    HEAD_BYTES,
    BadResponse,
    ResponseParser,
    media_type_in,
    request_head,
)

FAILURES = (OSError, trio.BrokenResourceError)

_READ_BYTES = 64 << 10
"""Each read allocates this much. From 128 KiB on, that takes system calls."""

OnData = Callable[[int], None]
"""Is told the size of each part of a body, and may raise to stop the download."""


@cache
def _tls() -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    context.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)  # Set up to Python 3.11.4.
    return context


def request_bytes(path: str, headers: Mapping[str, str], post: bytes | None) -> bytes:
    """A GET, or a POST of `post`."""
    if post is None:
        return request_head("GET", path, headers)
    return request_head("POST", path, {**headers, "Content-Length": str(len(post))}) + post


class HttpConnection:
    """One connection, and the response to the last request that `ask` sent on it."""

    def __init__(self, stream: trio.abc.Stream, on_data: OnData) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self._on_data = on_data
        self._stream = stream
        self._peeked = b""
        self._response = ResponseParser()

    @classmethod
    async def connect(
        cls, origin: Origin, addresses: list[str], seconds: float, on_data: OnData
    ) -> "HttpConnection":
        """Try the addresses in order, giving `seconds` to each but the last."""
        *others, last = addresses
        stream: trio.abc.Stream | None = None
        for address in others:
            try:
                with trio.fail_after(seconds):
                    stream = await trio.open_tcp_stream(address, origin.port)
                break
            except (OSError, trio.TooSlowError):
                continue
        stream = stream or await trio.open_tcp_stream(last, origin.port)
        if origin.scheme == "https":
            stream = trio.SSLStream(stream, _tls(), server_hostname=origin.host)
        return cls(stream, on_data)

    @property
    def media_type(self) -> str:
        return media_type_in(self.headers)

    @property
    def reusable(self) -> bool:
        return self._response.keeps_alive

    async def ask(self, request: bytes) -> None:
        self._peeked, self._response = b"", (response := ResponseParser())
        await self._stream.send_all(request)
        while not response.status:
            response.feed(await self._receive())
        self.status, self.headers = response.status, response.headers

    async def read(self) -> bytes:
        """Return the next chunk of the body, still compressed, or empty bytes at its end."""
        if data := self._peeked:
            self._peeked = b""
            return data
        response = self._response
        while not (response.parts or response.is_complete):
            response.feed(await self._receive())
        if data := b"".join(response.parts):
            response.parts.clear()
            self._on_data(len(data))
        return data

    async def _receive(self) -> bytes | bytearray:
        """By RFC 9112, section 9.8, only TLS's closure alert ends a body that has no length."""
        try:
            return await self._stream.receive_some(_READ_BYTES)
        except trio.BrokenResourceError as error:
            if isinstance(error.__cause__, ssl.SSLEOFError):
                raise BadResponse("it hung up without ending TLS") from None
            raise

    async def peek(self, size: int) -> bytes:
        """Return the body's first `size` bytes or more, which `read` will return again."""
        start = bytearray()
        while len(start) < size and (data := await self.read()):
            start += data
        self._peeked = bytes(start)
        return self._peeked

    async def skip(self) -> None:
        """Discard a short body, so that the connection can be used again."""
        if int(self.headers.get("content-length", HEAD_BYTES)) < HEAD_BYTES:
            while await self.read():
                pass

    async def body(self, most: int, too_large: Callable[[], TooLarge]) -> bytes:
        if int(self.headers.get("content-length", 0)) > most:
            raise too_large()
        body = bytearray()
        while data := await self.read():
            body += data
            if len(body) > most:
                raise too_large()
        coding = self.headers.get("content-encoding", "").strip().lower()
        if coding in ("", "identity"):
            return bytes(body)
        # Some hosts store their files compressed, and send them so whatever was asked for.
        if coding not in ("gzip", "x-gzip", "deflate"):
            raise Refused(f"It comes in the encoding {excerpt(coding)!r}, which was not asked for.")
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # With a gzip or a zlib header.
        try:
            inflated = inflater.decompress(body, most + 1)
        except zlib.error:
            inflated = b""
        if len(inflated) > most:
            raise too_large()
        if not inflater.eof or inflater.unused_data:
            raise Refused(f"It is not the one whole {coding} stream that it claims to be.")
        self._on_data(max(0, len(inflated) - len(body)))
        return inflated

    async def close(self) -> None:
        await trio.aclose_forcefully(self._stream)
