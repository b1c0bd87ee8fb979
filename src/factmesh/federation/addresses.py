"""Multiaddrs: where this site can be reached, and which of a partner's it may dial."""

import ipaddress
import re
from typing import NamedTuple

import ifaddr

from factmesh.errors import BadRequest, excerpt
from factmesh.fetch import is_public

_ADDRESS = re.compile(
    r"/(ip4|ip6|dns|dns4|dns6)/([A-Za-z0-9.:_-]{1,253})/tcp/([0-9]{1,5})(?:/p2p/(\w{32,64}))?",
    re.ASCII,
)


class Address(NamedTuple):
    kind: str
    host: str
    port: int
    peer: str | None = None

    def __str__(self) -> str:
        return f"/{self.kind}/{self.host}/tcp/{self.port}" + (
            f"/p2p/{self.peer}" if self.peer else ""
        )

    @classmethod
    def read(cls, text: str) -> "Address":
        if (match := _ADDRESS.fullmatch(text.strip())) and int(match[3]) < 1 << 16:
            address = cls(match[1], match[2], int(match[3]), match[4])
            if address.kind.startswith("dns") or (
                address.ip and address.kind == f"ip{address.ip.version}"
            ):
                return address
        raise BadRequest(
            f"{excerpt(text)!r} is not a TCP multiaddr. Write /ip4/192.0.2.1/tcp/4737, "
            "/ip6/2001:db8::1/tcp/4737 or /dns/example.org/tcp/4737."
        )

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None


def reachable_at(bound: Address) -> list[Address]:
    """A wildcard stands for each of the machine's addresses, the most widely reachable first."""
    if not bound.ip or not bound.ip.is_unspecified:
        return [bound]
    found = [
        ipaddress.ip_address(one.ip if isinstance(one.ip, str) else one.ip[0])
        for adapter in ifaddr.get_adapters()
        for one in adapter.ips
    ]
    found = [ip for ip in found if ip.version == bound.ip.version and not ip.is_link_local]
    found.sort(key=lambda ip: (ip.is_loopback, not ip.is_global))
    return [bound._replace(host=str(ip)) for ip in found]


def credible(claimed: tuple[str, ...], peer: str, seen_at: str | None) -> tuple[str, ...]:
    """Of the addresses that a partner announces, those that cannot steer us into our own network.

    A private address or a name is dialled only when an operator has given it, in a ticket or an
    offer, or when the partner has connected from it.
    """
    kept = []
    for text in claimed:
        try:
            address = Address.read(text)
        except BadRequest:
            continue
        if address.ip and (address.host == seen_at or is_public(address.host)):
            kept.append(str(address._replace(peer=peer)))
    return tuple(kept)
