"""HTTP to the daemon: the token, pooled connections, retries, and errors."""

import io
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from factmesh import errors
from factmesh.client.transport import Body, HttpTransport
from factmesh.config import hosts
from factmesh.config.home import Home
from factmesh.errors import FactmeshError, NoDaemon, Refused
from factmesh.formats.http import media_type_in

_BUSY_SECONDS = 120
_RECONNECT_SECONDS = 3
_ERRORS: dict[int | None, type[FactmeshError]] = {
    kind.status: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, FactmeshError) and "status" in vars(kind)
}


class _Disconnected(NoDaemon):
    """The connection broke, so the daemon may have carried out the request."""


class Reply(NamedTuple):
    """An HTTP reply that has been read whole."""

    status: int
    media_type: str
    body: bytes

    def checked(self) -> "Reply":
        """This reply, or the exception that its error status stands for."""
        if self.status < HTTPStatus.BAD_REQUEST:
            return self
        try:
            detail = msgspec.json.decode(self.body)["detail"]
        except (ValueError, KeyError, TypeError):
            detail = f"The server answered {self.status}."
        raise error_for(self.status, detail)


def error_for(status: int | None, detail: str) -> FactmeshError:
    return _ERRORS.get(status, FactmeshError)(detail)


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url := url.strip())
        host, _ = parts.hostname or "", parts.port
        if parts.scheme not in ("http", "https") or not host or not re.fullmatch("[!-?A-~]+", url):
            raise ValueError
    except ValueError:
        # It is not quoted, as it may hold a password.
        raise Refused("The site's URL must be like https://facts.example.org:8737.") from None
    if parts.scheme == "http" and not hosts.is_loopback(host):
        raise Refused(f"The token would go to {host} in the clear. Use an https:// URL.")
    return url


def _checked_token(token: str) -> str:
    """Validate a token. An empty token must never fall back to the owner's."""
    if not re.fullmatch("[!-~]+", token := token.strip().removeprefix("\ufeff")):
        raise Refused("The token is empty or has characters that no token has. Copy it again.")
    return token


class Connection:
    """A pool of HTTP connections to one daemon, which threads may share."""

    def __init__(
        self, home: str | os.PathLike[str] | None, url: str | None, token: str | None
    ) -> None:
        self._home = Home(home)
        self._url = url and _checked_url(url)
        self._token = None if token is None else _checked_token(token)
        self._token_was_given = token is not None
        self._idle: list[HttpTransport] = []
        self._lock = threading.Lock()

    def request(self, method: str, target: str, body: Body, headers: Mapping[str, str]) -> Reply:
        """Send a request, and repeat it while the daemon answers 429."""
        give_up, pause = time.monotonic() + _BUSY_SECONDS, 0.05
        while True:
            reply = self._exchange(method, target, body, headers)
            if reply.status != errors.Busy.status or time.monotonic() > give_up:
                return reply
            if not isinstance(body, bytes | None):
                if not body.seekable():
                    return reply
                body.seek(0)
            time.sleep(pause := min(1, 2 * pause))

    def _exchange(self, method: str, target: str, body: Body, headers: Mapping[str, str]) -> Reply:
        """Send a request. If it has an Idempotency-Key and the connection breaks, send it again."""
        give_up = None
        while True:
            try:
                with self._response(method, target, body, headers) as transport:
                    return _reply(transport)
            except NoDaemon as error:
                if isinstance(error, _Disconnected) and "Idempotency-Key" in headers:
                    give_up = give_up or time.monotonic() + _RECONNECT_SECONDS
                if give_up is None or time.monotonic() > give_up:
                    raise
            time.sleep(0.1)

    def download(self, target: str, headers: dict[str, str] | None = None) -> Iterator[bytes]:
        """Yield a reply's body in chunks, and raise if it is cut short. It fills in `headers`."""
        with self._response("GET", target, None, {}) as transport:
            if transport.response().status != HTTPStatus.OK:
                _reply(transport).checked()
            if headers is not None:
                headers.update(transport.response().headers)
            yield from transport.body()

    def events(self, target: str, headers: Mapping[str, str]) -> Iterator[dict[bytes, bytes]]:
        """Yield the fields of each server-sent event."""
        with self._response("GET", target, None, headers) as transport:
            if transport.response().status != HTTPStatus.OK:
                _reply(transport).checked()
            fields: dict[bytes, bytes] = {}
            partial = bytearray()
            for chunk in transport.body():
                *lines, partial = (partial + chunk).split(b"\n")
                for line in lines:
                    if line:
                        fields.update([bytes(line).partition(b": ")[::2]])
                    else:
                        yield fields
                        fields = {}

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    @contextmanager
    def _response(
        self, method: str, target: str, body: Body, headers: Mapping[str, str]
    ) -> Iterator[HttpTransport]:
        """Send a request, and give its connection once the head of the response has come."""
        transport = self._take()
        reusable = sent = False
        try:
            self._token = self._token or self._home.read_token()
            headers = {**headers, "Authorization": f"Bearer {self._token}"}
            transport.send(method, target, body, headers)
            sent = True
            status = transport.response().status
            if status == HTTPStatus.UNAUTHORIZED and not self._token_was_given:
                self._token = None  # The owner's token may have been changed.
            yield transport
            reusable = status < HTTPStatus.BAD_REQUEST
        except OSError as error:
            raise (_Disconnected if sent else NoDaemon)(
                f"The daemon at {transport.host}:{transport.port} does not answer ({error}). "
                f"Start it with {self._home.command('run')}."
            ) from None
        finally:
            if reusable:
                with self._lock:
                    self._idle.append(transport)
            else:
                transport.close()

    def _take(self) -> HttpTransport:
        while True:
            with self._lock:
                if not self._idle:
                    break
                transport = self._idle.pop()
            if transport.is_reusable:
                return transport
            transport.close()
        url = self._url or self._home.api_url()
        if url is None:
            raise NoDaemon(
                self._home.delay()
                or f"No daemon runs in {self._home.path}. "
                f"Start one with {self._home.command('run')}."
            )
        return HttpTransport(url)


def _reply(transport: HttpTransport) -> Reply:
    response, body = transport.response(), io.BytesIO()
    body.writelines(transport.body())
    return Reply(response.status, media_type_in(response.headers), body.getvalue())
