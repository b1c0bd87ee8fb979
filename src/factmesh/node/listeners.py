"""The API's listening sockets. Any address beyond loopback requires TLS or a TLS proxy."""

import resource
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NoReturn

from factmesh.config import hosts
from factmesh.config.home import Home
from factmesh.errors import Refused
from factmesh.node.settings import ApiSettings

_BACKLOG = 1024


@dataclass
class Listeners:
    """The bound sockets of the API, with their URLs."""

    main: socket.socket
    plain: socket.socket
    """Under TLS, a second socket on loopback, so that local commands need no certificate."""
    tls: ssl.SSLContext | None
    url: str
    local_url: str

    @property
    def sockets(self) -> dict[socket.socket, ssl.SSLContext | None]:
        return {self.plain: None, self.main: self.tls}


@contextmanager
def listening(home: Home, api: ApiSettings) -> Iterator[Listeners]:
    tls = load_certificate(home, api) if api.tls_certificate else None
    # Under the usual 1,024, idle clients could leave no descriptor for the log or a worker.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with ExitStack() as stack:
        main = plain = stack.enter_context(bind(api))
        url = local_url = _url("http", main)
        if tls:
            plain = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG))
            url, local_url = _url("https", main, *api.hosts[:1]), _url("http", plain)
        yield Listeners(main, plain, tls, url, local_url)


def bind(api: ApiSettings) -> socket.socket:
    host, port = api.host_and_port()
    try:
        ip = str(socket.getaddrinfo(host, port, hosts.family(host), socket.SOCK_STREAM)[0][4][0])
    except OSError as error:
        raise hosts.cannot_listen(api.listen, error, "api.listen") from None
    if not (hosts.is_loopback(ip) or api.tls_certificate or api.proxy):
        raise Refused(
            f"api.listen is {api.listen}, where tokens would cross the network in the clear. "
            "In node.toml, set api.tls_certificate and api.tls_key, or api.proxy = true if a "
            "proxy in front does TLS."
        )
    return hosts.listen(ip, port, "api.listen", _BACKLOG)


def load_certificate(
    home: Home, api: ApiSettings, into: ssl.SSLContext | None = None
) -> ssl.SSLContext:
    certificate, key = home.path / api.tls_certificate, home.path / api.tls_key

    def no_password() -> NoReturn:
        raise Refused(f"{key} has a passphrase, which a daemon cannot ask for. Remove it.")

    context = into or ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        for path in (certificate, key):
            path.open("rb").close()  # OpenSSL would not say which one is missing.
        if key.stat().st_mode & 0o007:
            raise Refused(f"Other users may read the secret in {key}. Run: chmod o= {key}")
        context.load_cert_chain(certificate, key, no_password)
    except ssl.SSLError:
        raise Refused(
            f"{certificate} and {key} are not a certificate and its key, in PEM. "
            "See api.tls_certificate and api.tls_key in node.toml."
        ) from None
    except OSError as error:
        raise Refused(f"{error.filename} cannot be read for TLS: {error.strerror}.") from None
    return context


def _url(scheme: str, listener: socket.socket, name: str | None = None) -> str:
    host, port = listener.getsockname()[:2]
    host = name or {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{scheme}://{hosts.written(host, port)}"
