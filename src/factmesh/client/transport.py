"""One blocking HTTP/1.1 connection to a daemon, or to a proxy in front of it."""

import select
import socket
from collections.abc import Iterator, Mapping
from typing import IO
from urllib.parse import urlsplit

from factmesh.errors import Refused
from factmesh.formats.http import ResponseParser, request_head

Body = bytes | IO[bytes] | None

_READ_BYTES = 64 << 10
_JOINED_BYTES = 64 << 10
_CHUNK_BYTES = 256 << 10


class HttpTransport:
    """Sends requests to a URL in turn. It connects at the first, and fails with `OSError`."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._is_secure = parts.scheme == "https"
        self.host, self.port = parts.hostname, parts.port or (443 if self._is_secure else 80)
        self._prefix = parts.path.rstrip("/")
        self._fields = {"Host": parts.netloc, "Accept-Encoding": "identity"}
        self._socket: socket.socket | None = None
        self._readable = select.poll()
        self._response = ResponseParser()

    @property
    def is_reusable(self) -> bool:
        """Whether the last response was read whole, and the server has not hung up since."""
        return self._response.keeps_alive and not self._readable.poll(0)

    def send(self, method: str, target: str, body: Body, headers: Mapping[str, str]) -> None:
        self._response, fields = ResponseParser(), {**self._fields, **headers}
        if not isinstance(body, bytes | None):
            fields["Transfer-Encoding"] = "chunked"
        elif body or method != "GET":
            fields["Content-Length"] = str(len(body or b""))
        head, write = request_head(method, self._prefix + target, fields), self._connected().sendall
        for part in _parts(head, body):
            try:
                write(part)
            except OSError:  # If the server has refused the body unread, its reply says why.
                return

    def response(self) -> ResponseParser:
        """Wait for the head of the response."""
        while not self._response.status:
            self._receive()
        return self._response

    def body(self) -> Iterator[bytes]:
        """The parts of the response's body as they arrive. It raises if they are cut short."""
        response = self.response()
        while response.parts or not response.is_complete:
            if response.parts:
                data, response.parts = b"".join(response.parts), []
                yield data
            else:
                self._receive()

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def _receive(self) -> None:
        assert self._socket
        self._response.feed(self._socket.recv(_READ_BYTES))

    def _connected(self) -> socket.socket:
        if self._socket is None:
            self._socket = socket.create_connection((self.host, self.port))
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._is_secure:
                self._socket = _secured(self._socket, self.host)
            self._readable.register(self._socket, select.POLLIN)
        return self._socket


def _parts(head: bytes, body: Body) -> Iterator[bytes]:
    """What to write. A short request is one packet, so that the server is woken once."""
    if not isinstance(body, bytes | None):
        yield head
        while chunk := body.read(_CHUNK_BYTES):
            yield b"%x\r\n%b\r\n" % (len(chunk), chunk)
        yield b"0\r\n\r\n"
    elif body and len(body) > _JOINED_BYTES:
        yield from (head, body)
    else:
        yield head + (body or b"")


def _secured(plain: socket.socket, host: str | None) -> socket.socket:
    import ssl  # noqa: PLC0415 (Most commands talk to loopback, and start sooner without it.)

    try:
        return ssl.create_default_context().wrap_socket(plain, server_hostname=host)
    except ssl.SSLCertVerificationError as error:
        raise Refused(
            f"The certificate of {host} is not trusted: {error.verify_message}. "
            "For an authority of your own, name its file in SSL_CERT_FILE."
        ) from None
