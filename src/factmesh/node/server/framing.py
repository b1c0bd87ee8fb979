"""The bytes of an HTTP/1.1 reply: its head, and the framing of its body. It does no I/O."""

import time
from collections.abc import Iterable
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

from factmesh.node.server.parser import Incoming

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"

_JOINED_BYTES = 1 << 18
_STATUS_LINES = {
    status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus
}


@lru_cache(1)
def _date(second: int) -> bytes:
    return b"date: " + formatdate(second, usegmt=True).encode()


class Outgoing:
    """One reply. Its head is held back, to leave in one packet with the start of the body."""

    def __init__(
        self, request: Incoming, status: int, headers: Iterable[tuple[bytes, bytes]]
    ) -> None:
        lines = [_STATUS_LINES[status], _date(int(time.time()))]
        self._left: int | None = None
        for name, value in headers:
            lines.append(b"%b: %b" % (name, value))
            if name == b"content-length":
                self._left = int(value)
        is_empty = status in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)
        self._has_body = not is_empty and request.method != "HEAD"
        self._is_chunked = self._left is None and not is_empty and request.version == "1.1"
        if self._is_chunked:
            lines.append(b"transfer-encoding: chunked")
        if not request.keep_alive:
            lines.append(b"connection: close")
        head = b"\r\n".join(lines)
        if not head.count(b"\r") == head.count(b"\n") == len(lines) - 1 or b"\0" in head:
            raise ValueError("A reply's header holds a control character.")
        self.unsent_head = head + b"\r\n\r\n"
        self.is_complete = False

    def frame(self, body: bytes, *, is_last: bool) -> list[bytes]:
        """What to write for the next part of the body. A large part is not copied."""
        before, after = self.unsent_head, b""
        if not self._has_body:
            body, is_last = b"", True
        elif self._is_chunked:
            if body:
                before, after = b"%b%x\r\n" % (before, len(body)), b"\r\n"
            if is_last:
                after += b"0\r\n\r\n"
        elif self._left is not None:
            self._left -= len(body)
            if self._left < 0 or (is_last and self._left):
                raise ValueError("A reply's body does not have its declared length.")
        self.unsent_head, self.is_complete = b"", is_last
        parts = [before, body, after]
        return parts if len(body) > _JOINED_BYTES else [b"".join(parts)]
