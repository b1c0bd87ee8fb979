"""HTTP/1.1 requests from bytes, by the llhttp parser of httptools. It does no I/O.

A request whose end a proxy could place elsewhere is refused, and nothing after it is read.
"""

import re
from collections import deque
from dataclasses import dataclass, field
from http import HTTPStatus

import httptools

HEAD_BYTES = 1 << 20  # Stock clients send long queries by GET.
MOST_HEADERS = 200
_LENGTH_DIGITS = 20
_ABSOLUTE_URL = re.compile(rb"https?://([^/?#@]+)(?:/|(?=\?)|$)(.*)", re.IGNORECASE)


class Malformed(Exception):
    """The client has sent something that is not an acceptable request."""

    def __init__(self, reason: str, status: int = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(f"The request is not valid HTTP/1.1: {reason}.")
        self.status = status


@dataclass(slots=True)
class Incoming:
    """A request's head, and the part of its body that has arrived and has not been taken."""

    method: str
    target: bytes
    version: str
    headers: list[tuple[bytes, bytes]]
    keep_alive: bool
    expects_continue: bool
    body: list[bytes] = field(default_factory=list)
    is_complete: bool = False


class RequestParser:
    """Parses one connection's input into `requests`, up to the first `error`."""

    def __init__(self) -> None:
        self.requests: deque[Incoming] = deque()
        self.error: Malformed | None = None
        self._parser = httptools.HttpRequestParser(self)
        self._target = bytearray()
        self._headers: list[tuple[bytes, bytes]] = []
        self._open: Incoming | None = None
        """The request whose body is being read. Its trailers are ignored."""
        self._framing = b""
        """The header that says where the open request's body ends."""
        self._held_bytes = 0

    def feed(self, data: bytes) -> None:
        self._held_bytes += len(data)
        while data and not self.error:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                # The offer is declined, but llhttp has skipped the body. A new parser reads it.
                self._parser = httptools.HttpRequestParser(self)
                data = b"POST / HTTP/1.1\r\n%b\r\n%b" % (self._framing, data[upgrade.args[0] :])
            except httptools.HttpParserError as error:
                cause = error.__context__
                self.error = cause if isinstance(cause, Malformed) else Malformed(str(error))
        if self._held_bytes > HEAD_BYTES and not self.error:
            self.error = _too_large(f"its URL and headers exceed {HEAD_BYTES:,} bytes")
            if len(self._target) > HEAD_BYTES // 2:
                self.error.status = HTTPStatus.REQUEST_URI_TOO_LONG

    def on_url(self, part: bytes) -> None:
        if not self._open:
            self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._open:
            self._headers.append((name.lower(), value.rstrip(b" \t")))
            if len(self._headers) > MOST_HEADERS:
                raise _too_large(f"it has over {MOST_HEADERS} headers")

    def on_headers_complete(self) -> None:
        if self._open:
            return
        parser, target, headers = self._parser, bytes(self._target), self._headers
        self._target, self._headers, self._held_bytes = bytearray(), [], 0
        if (version := parser.get_http_version()) not in ("1.1", "1.0"):
            raise Malformed(f"its version is {version}", HTTPStatus.HTTP_VERSION_NOT_SUPPORTED)
        if not target.isascii():
            raise Malformed("its URL has characters that must be percent-encoded")
        is_current, hosts, expects_continue, self._framing = version == "1.1", 0, False, b""
        for name, value in headers:
            if name == b"host":
                hosts += 1
            elif name == b"expect":
                expects_continue = is_current and value.lower() == b"100-continue"
            elif name in (b"content-length", b"transfer-encoding"):
                is_length = name == b"content-length" and len(value) <= _LENGTH_DIGITS
                if self._framing or not (is_length or (is_current and value.lower() == b"chunked")):
                    raise Malformed("give one Content-Length, or Transfer-Encoding: chunked")
                self._framing = b"%b: %b\r\n" % (name, value)
        if hosts > 1 or (is_current and not hosts):
            raise Malformed("it needs exactly one Host header")
        if not target.startswith(b"/") and (url := _ABSOLUTE_URL.match(target)):
            others = [header for header in headers if header[0] != b"host"]
            target, headers = b"/" + url[2], [(b"host", url[1]), *others]  # RFC 9112, 3.2.2
        method, keep_alive = parser.get_method().decode(), is_current and parser.should_keep_alive()
        self._open = Incoming(method, target, version, headers, keep_alive, expects_continue)
        self.requests.append(self._open)

    def on_body(self, part: bytes) -> None:
        assert self._open
        self._open.body.append(part)
        self._held_bytes = 0

    def on_message_complete(self) -> None:
        assert self._open
        if not self._parser.should_upgrade():
            self._open.is_complete, self._open, self._held_bytes = True, None, 0


def _too_large(reason: str) -> Malformed:
    return Malformed(reason, HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
