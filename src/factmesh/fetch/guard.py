"""Parses URLs, and decides which addresses the daemon may connect to."""

import ipaddress
import re
from collections.abc import Iterable
from typing import Annotated, NamedTuple

import httpx
import trio
from msgspec import Meta, Struct

from factmesh.errors import Refused

_LOCAL_SUBDOMAIN = re.compile(r"[a-z0-9-]+\.ip[fn]s\.localhost")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Not public, though some or all versions of `ipaddress` call them global.
_RESERVED = [
    ipaddress.ip_network(network)
    for network in ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20")
]


class FetchSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[fetch]` table of node.toml."""

    public: Annotated[
        bool, Meta(description="Whether contexts and crawls may reach public addresses.")
    ] = True
    allow_hosts: Annotated[
        tuple[str, ...],
        Meta(description='Hosts that may be fetched even if private, as "host" or "host:port".'),
    ] = ()


class ForbiddenAddress(Refused):
    """The site's settings or the server forbid fetching this URL."""


class Origin(NamedTuple):
    """The scheme, host and port of a URL."""

    scheme: str
    host: str
    """In ASCII, and with no brackets."""
    port: int

    @classmethod
    def of(cls, url: httpx.URL) -> "Origin":
        if url.scheme not in ("http", "https") or not url.raw_host:
            raise ForbiddenAddress("Only http and https URLs are fetched.")
        port = {"http": 80, "https": 443}[url.scheme] if url.port is None else url.port
        if not 0 < port < 65536:
            raise Refused(f"It is not a URL: there is no port {port}.")
        host = url.raw_host.decode()
        # Kubo redirects from localhost to these names, which not every resolver knows.
        is_subdomain = url.scheme == "http" and _LOCAL_SUBDOMAIN.fullmatch(host)
        return cls(url.scheme, "localhost" if is_subdomain else host, port)

    @property
    def host_and_port(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def is_plainly_private(self) -> bool:
        """Whether the host is localhost or a private IP address, without a DNS lookup."""
        try:
            return self.host == "localhost" or not is_public(self.host)
        except ValueError:
            return False


def read_url(text: str) -> httpx.URL:
    """Parse a URL, or raise `Refused`."""
    try:
        url = httpx.URL(text)
        _ = url.host  # Only this decodes an xn-- name.
    except (httpx.InvalidURL, UnicodeError, OverflowError) as error:
        raise Refused(f"It is not a URL: {error}.") from None
    return url


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(ip.packed[12:]) if ip in _NAT64 else ip.sixtofour
        if inner := inner or ip.ipv4_mapped:
            return is_public(str(inner))
        if ip not in _GLOBAL_UNICAST:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _RESERVED)


class Guard:
    """Refuses private addresses, except those of hosts that the operator has allowed."""

    def __init__(self, settings: FetchSettings, allow_hosts: Iterable[str]) -> None:
        self._public = settings.public
        self._allowed: set[Origin] = set()
        self._hosts = {host.lower() for host in (*settings.allow_hosts, *allow_hosts)}

    def allows(self, name: str, origin: Origin) -> bool:
        """Whether the host is allowed by name. With fetch.public off, any other is refused."""
        if origin in self._allowed:
            return True
        names = (name, origin.host, f"[{origin.host}]")
        if any(one in self._hosts or f"{one}:{origin.port}" in self._hosts for one in names):
            self._allowed.add(origin)
            return True
        if not self._public:
            raise ForbiddenAddress(
                "This site fetches nothing from outside (fetch.public in node.toml)."
            )
        return False

    async def addresses(self, name: str, origin: Origin) -> list[str]:
        """Resolve and check the host. Connect to the result, as a second lookup could differ."""
        allowed = self.allows(name, origin)
        records = await trio.socket.getaddrinfo(
            origin.host.encode(), origin.port, type=trio.socket.SOCK_STREAM
        )
        addresses = [str(entry[4][0]) for entry in records]
        if not allowed and not all(map(is_public, addresses)):
            raise ForbiddenAddress(f"{name} is a private address and is not in fetch.allow_hosts.")
        return addresses
