"""HTTP to the daemon: the token, a kept connection, patience with 429, and errors as exceptions."""

import http.client
import os
import select
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import msgspec

from factmesh import errors
from factmesh.errors import FactmeshError, NoDaemon
from factmesh.home import Home

_BUSY_SECONDS = 120
_ERRORS: dict[int | None, type[FactmeshError]] = {
    kind.status: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, FactmeshError) and "status" in vars(kind)
}


class Reply(NamedTuple):
    status: int
    media_type: str
    body: bytes

    def checked(self) -> "Reply":
        if self.status < http.client.BAD_REQUEST:
            return self
        try:
            detail = msgspec.json.decode(self.body)["detail"]
        except (ValueError, KeyError, TypeError):
            detail = f"The server answered {self.status}."
        raise error_for(self.status, detail)


def error_for(status: int | None, detail: str) -> FactmeshError:
    return _ERRORS.get(status, FactmeshError)(detail)


class Connection:
    def __init__(
        self, home: str | os.PathLike[str] | None, url: str | None, token: str | None
    ) -> None:
        self._home = Home(home)
        self._url = url
        self._token = token
        self._idle: list[http.client.HTTPConnection] = []
        self._lock = threading.Lock()

    def request(
        self,
        method: str,
        path: str,
        parameters: Mapping[str, str | None] | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        given = {name: value for name, value in (parameters or {}).items() if value is not None}
        target = f"{path}?{urlencode(given, errors='replace')}" if given else path
        give_up = time.monotonic() + _BUSY_SECONDS
        while True:
            reply = self._exchange(method, target, body, headers or {})
            if reply.status != errors.Busy.status or time.monotonic() > give_up:
                return reply
            time.sleep(1)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def _exchange(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Reply:
        connection = self._take()
        self._token = self._token or self._home.read_token()
        headers = {**headers, "Authorization": f"Bearer {self._token}"}
        prefix = urlsplit(self._url or "").path.rstrip("/")
        try:
            # If the daemon has refused the body unread, its reply says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, prefix + target, body, headers)
            response = connection.getresponse()
            media_type = response.headers.get_content_type()
            reply = Reply(response.status, media_type, response.read())
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise NoDaemon(
                f"The daemon at {connection.host}:{connection.port} does not answer ({error}). "
                "Start it with `factmesh run`."
            ) from None
        if reply.status >= http.client.BAD_REQUEST:
            connection.close()  # It may hold an unread body.
        else:
            with self._lock:
                self._idle.append(connection)
        return reply

    def _take(self) -> http.client.HTTPConnection:
        with self._lock:
            while self._idle:
                connection = self._idle.pop()
                if connection.sock:
                    closed = select.poll()
                    closed.register(connection.sock, select.POLLIN)
                    if not closed.poll(0):
                        return connection
                connection.close()
        url = self._url or self._home.api_url()
        if url is None:
            raise NoDaemon(f"No daemon runs in {self._home.path}. Start one with `factmesh run`.")
        parts = urlsplit(url)
        secure = parts.scheme == "https"
        return (http.client.HTTPSConnection if secure else http.client.HTTPConnection)(parts.netloc)
