"""A client's side of HTTP/1.1: a request's head, and its response by httptools. It does no I/O."""

import re
from collections.abc import Mapping

import httptools

from factmesh.errors import Refused

HEAD_BYTES = 256 << 10
"""The most that may arrive with no part of a body: heads, chunk extensions or trailers."""

_SPACED = bytes.maketrans(b"\0\r\n", b"   ")  # As RFC 9110, section 5.5, asks.
_LENGTH_DIGITS = 20
_HEAD = re.compile(r"[A-Z]++ [!-~]++ HTTP/1\.1\r\n(?:[\w-]++: [^\0\r\n]*+\r\n)*+\r\n")


def request_head(method: str, target: str, headers: Mapping[str, str]) -> bytes:
    """All of a request before its body. Raises `Refused` if a line break would change it."""
    fields = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    head = f"{method} {target} HTTP/1.1\r\n{fields}\r\n"
    if not _HEAD.fullmatch(head) or head.count("\n") != len(headers) + 2:
        raise Refused("Its request would hold a character that HTTP forbids.")
    return head.encode("latin-1")


def media_type_in(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


class BadResponse(ConnectionError):
    """A server's answer is not HTTP, or is cut short."""


class _Surplus(Exception):
    pass


class ResponseParser:
    """Parses the final response to a request. `status` is 0 until its head is whole."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.parts: list[bytes] = []
        """What has arrived of the body, and has not been taken by the caller."""
        self.is_complete = False
        self.keeps_alive = False
        self._bodiless_bytes = 0
        self._parser = httptools.HttpResponseParser(self)
        # Browsers accept these. Each response has its own parser, so none can pass for the next.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def feed(self, data: bytes | bytearray) -> None:
        """Parse more bytes. Empty bytes are the end of the stream."""
        if not data:
            is_framed = "content-length" in self.headers or "transfer-encoding" in self.headers
            if not self.status or is_framed:
                raise BadResponse("it hung up" + " before the body's end" * bool(self.status))
            self.is_complete = True
            return
        self._bodiless_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            raise BadResponse("it switches to another protocol") from None
        except httptools.HttpParserError as error:
            cause: BaseException = error
            if isinstance(error, httptools.HttpParserCallbackError) and error.__context__:
                cause = error.__context__
                if not isinstance(cause, BadResponse | _Surplus):  # Such as KeyboardInterrupt.
                    raise cause from None
            if not self.is_complete:
                raise BadResponse(f"its answer is not HTTP ({cause})") from None
            self.keeps_alive = False
        if self._bodiless_bytes > HEAD_BYTES:
            raise BadResponse("its headers are too long")
        if self.is_complete:
            del self._parser  # It refers back to us, so only the collector would free both.

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise _Surplus

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Or it is a trailer.
            key = name.strip().lower().decode("latin-1")
            text, headers = value.translate(_SPACED).strip().decode("latin-1"), self.headers
            headers[key] = f"{headers[key]}, {text}" if key in headers else text

    def on_headers_complete(self) -> None:
        headers, status = self.headers, self._parser.get_status_code()
        if status < 200:
            headers.clear()
            return
        if "transfer-encoding" in headers:
            if headers["transfer-encoding"].lower() != "chunked":
                raise BadResponse("Only chunked is known as a Transfer-Encoding")
            headers.pop("content-length", None)
        length = headers.get("content-length", "0")
        if not (length.isdecimal() and len(length) <= _LENGTH_DIGITS):
            raise BadResponse("Invalid Content-Length")
        self.status = status

    def on_body(self, data: bytes) -> None:
        if not self.status:
            raise BadResponse("An interim response has a body")
        self.parts.append(data)
        self._bodiless_bytes = 0

    def on_message_complete(self) -> None:
        if self.status:
            self.is_complete, self.keeps_alive = True, self._parser.should_keep_alive()
