"""The one way by which data makes the daemon fetch a URL. It reaches public addresses only."""

import ipaddress
import ssl
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import httpx
import trio
from msgspec import Meta, Struct

from factmesh.errors import Refused, Unavailable, excerpt
from factmesh.limits import Limits

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Not public, though some or all versions of `ipaddress` call them global.
_RESERVED = [
    ipaddress.ip_network(network)
    for network in ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20")
]


class FetchSettings(Struct, frozen=True, forbid_unknown_fields=True):
    public: Annotated[
        bool, Meta(description="Whether contexts may be fetched from public addresses.")
    ] = True
    allow_hosts: Annotated[
        tuple[str, ...],
        Meta(description='Hosts that may be fetched even if private, as "host" or "host:port".'),
    ] = ()


@dataclass(frozen=True)
class Fetched:
    url: str
    media_type: str
    body: bytes
    links: list[dict[str, str]]


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(ip.packed[12:]) if ip in _NAT64 else ip.sixtofour
        if inner := inner or ip.ipv4_mapped:
            return is_public(str(inner))
        if ip not in _GLOBAL_UNICAST:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in one for one in _RESERVED)


class Fetcher:
    def __init__(self, settings: FetchSettings, limits: Limits) -> None:
        self._settings = settings
        self._limits = limits

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()

    async def get(self, url: str, accept: str) -> Fetched:
        """Raises `Unavailable` where a later try may succeed, and `Refused` where not."""
        try:
            with trio.fail_after(self._limits.fetch_seconds):
                target = httpx.URL(url)
                for _ in range(self._limits.fetch_redirects + 1):
                    result = await self._get_one(target, accept)
                    if isinstance(result, Fetched):
                        return result
                    target = result
        except trio.TooSlowError:
            raise Unavailable(f"It took over {self._limits.fetch_seconds:g} s.") from None
        except (httpx.InvalidURL, UnicodeError, OverflowError) as error:
            raise Refused(f"It is not a URL: {error}.") from None
        except (httpx.HTTPError, OSError) as error:
            raise Unavailable(f"It cannot be reached: {error or type(error).__name__}.") from None
        raise Refused(f"It redirects more than {self._limits.fetch_redirects} times.")

    async def _addresses(self, url: httpx.URL) -> list[str]:
        if url.scheme not in ("http", "https") or not url.host:
            raise Refused("Only http and https URLs are fetched.")
        port = {"http": 80, "https": 443}[url.scheme] if url.port is None else url.port
        if not 0 < port < 65536:
            raise Refused(f"It is not a URL: there is no port {port}.")
        hosts = {host.lower() for host in self._settings.allow_hosts}
        names = (url.host, url.raw_host.decode(), f"[{url.host}]")
        allowed = any(name in hosts or f"{name}:{port}" in hosts for name in names)
        if not allowed and not self._settings.public:
            raise Refused("This site fetches nothing from outside (fetch.public in node.toml).")
        found = await trio.socket.getaddrinfo(url.raw_host, port, type=trio.socket.SOCK_STREAM)
        addresses = [str(entry[4][0]) for entry in found]
        if not allowed and not all(map(is_public, addresses)):
            raise Refused(f"{url.host} is a private address and is not in fetch.allow_hosts.")
        return addresses

    async def _get_one(self, url: httpx.URL, accept: str) -> Fetched | httpx.URL:
        *others, last = await self._addresses(url)
        for address in others:
            try:
                return await self._request(url, address, accept)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                continue
        return await self._request(url, last, accept)

    async def _request(self, url: httpx.URL, address: str, accept: str) -> Fetched | httpx.URL:
        """Connects to the address that was checked, as a second look-up could give another."""
        timeout = httpx.Timeout(None, connect=self._limits.fetch_seconds / 4)
        async with (
            httpx.AsyncClient(verify=self._tls, trust_env=False, timeout=timeout) as client,
            client.stream(
                "GET",
                url.copy_with(host=address),
                headers={
                    "Host": url.netloc.decode(),
                    "Accept": accept,
                    "Accept-Encoding": "identity",
                    "User-Agent": "factmesh",
                },
                extensions={"sni_hostname": url.raw_host.decode()},
            ) as response,
        ):
            if response.has_redirect_location:
                return url.join(response.headers["Location"])
            if not response.is_success:
                passing = response.is_server_error or response.status_code in (408, 429)
                raise (Unavailable if passing else Refused)(f"It answers {response.status_code}.")
            body = await self._body(response)
            media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
            return Fetched(str(url), media_type, body, list(response.links.values()))

    async def _body(self, response: httpx.Response) -> bytes:
        """httpx would inflate each chunk whole, and a small one can fill all memory."""
        body = bytearray()
        with trio.CancelScope() as reading:
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > self._limits.fetch_bytes:
                    reading.cancel()  # Unlike a break, this unwinds all of httpx's generators.
        self._check_size(body)
        coding = response.headers.get("Content-Encoding", "").strip().lower()
        if coding in ("", "identity"):
            return bytes(body)
        # Some hosts store their files compressed, and send them so whatever was asked for.
        if coding not in ("gzip", "x-gzip", "deflate"):
            raise Refused(f"It comes in the encoding {excerpt(coding)!r}, which was not asked for.")
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # With a gzip or a zlib header.
        try:
            inflated = inflater.decompress(body, self._limits.fetch_bytes + 1)
        except zlib.error:
            inflated = b""
        self._check_size(inflated)
        if not inflater.eof or inflater.unused_data:
            raise Refused(f"It is not the one whole {coding} stream that it claims to be.")
        return inflated

    def _check_size(self, body: bytes | bytearray) -> None:
        if len(body) > self._limits.fetch_bytes:
            raise self._limits.exceeded("fetch_bytes", "It")
