"""Finding the providers of a block by the Routing V1 HTTP API, and fetching from them.

Anyone can announce any address to a router, so a provider is reached only through the fetch guard.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, zip_longest

import httpx
import libipld
import msgspec
import trio
from cachetools import LRUCache, TTLCache

from factmesh.config import hosts
from factmesh.errors import FactmeshError, NotFound, Refused, TooLarge, Unavailable, excerpt
from factmesh.fetch import FetchSession, is_public
from factmesh.fetch.location import Location
from factmesh.fetch.session import check_status
from factmesh.fetch.wire import HttpConnection
from factmesh.ipfs.cid import Cid, MissingBlock
from factmesh.ipfs.path import key_name
from factmesh.ipfs.race import Race
from factmesh.ipfs.sources import Gateway, Keep, OverHttp, Source

PeerAt = Callable[[str], Source]
"""Gives the Bitswap peer at a multiaddr."""

_HTTP, _BITSWAP = "transport-ipfs-gateway-http", "transport-bitswap"
_STREAM = "application/x-ndjson"
_MULTIADDR = re.compile(
    r"/(?:ip[46]|dns[46]?)/(?P<host>[A-Za-z0-9.:_-]{1,253})(?:/tcp/(?P<port>[0-9]{1,5}))?"
    r"(?P<web>/http|/https|/tls(?:/sni/(?P<sni>[A-Za-z0-9._-]{1,253}))?/http)?(?:/p2p/\w+)?"
)
_LAST_PORT = 65535
_ANSWER_BYTES = 1 << 20
_STRAGGLER_SECONDS = 1
_MOST_RECORDS = 100
_MOST_ADDRESSES = 24
_MOST_PEER_LOOKUPS = 3
_MOST_PROVEN = 4
_CACHED = 256
_CACHE_SECONDS = 60
_CAUSE_LETTERS = 600


class _Record(msgspec.Struct, rename="pascal"):
    """A record of the peer schema, or of the older schemas that name one protocol."""

    id: str = msgspec.field(name="ID")
    addrs: list[str] | None = None
    protocols: list[str] | None = None
    protocol: str | None = None

    def offers(self, protocol: str) -> bool:
        stated = [name.lower() for name in (*(self.protocols or ()), self.protocol) if name]
        return not stated or protocol in stated

    def addresses(self) -> list["ProviderAddress"]:
        found = []
        for match in filter(None, map(_MULTIADDR.fullmatch, self.addrs or ())):
            host = match["sni"] or match["host"]  # The certificate is for the former.
            port, web = int(match["port"] or 0), match["web"]
            if port > _LAST_PORT:
                continue
            if web and self.offers(_HTTP):
                scheme, usual = ("http", 80) if web == "/http" else ("https", 443)
                found.append(ProviderAddress(host, port or usual, scheme))
            elif port and not web and self.offers(_BITSWAP) and (key := key_name(self.id)):
                peer = libipld.encode_multibase("z", key.multihash)[1:]
                found.append(ProviderAddress(host, port, peer=peer))
        return sorted(found, key=lambda address: (address.is_private, not address.scheme))


class _Answer(msgspec.Struct, rename="pascal"):
    providers: list[msgspec.Raw] | None = None
    peers: list[msgspec.Raw] | None = None


@dataclass(frozen=True)
class ProviderAddress:
    """Where a provider listens: by HTTP with a `scheme`, or else by Bitswap as `peer`."""

    host: str
    port: int
    scheme: str = ""
    peer: str = ""

    @property
    def is_private(self) -> bool:
        try:
            return not is_public(self.host)
        except ValueError:
            return False


class ContentRouter(OverHttp):
    """A client for a Routing V1 HTTP API."""

    async def providers(self, cid: Cid) -> list[ProviderAddress]:
        """The addresses of a block's providers, with each provider's best before any second."""
        records = await self._records(f"providers/{cid._replace(version=1)}")
        keys = [key_name(record.id) for record in records if not record.addrs]
        has_others = any(record.addresses() for record in records)
        with trio.move_on_after(_STRAGGLER_SECONDS if has_others else math.inf):
            for key in list(filter(None, keys))[:_MOST_PEER_LOOKUPS]:
                with suppress(FactmeshError):
                    records += await self._records(f"peers/{key}")
        in_turn = chain(*zip_longest(*(record.addresses() for record in records)))
        addresses = dict.fromkeys(filter(None, in_turn))
        return sorted(addresses, key=lambda address: address.is_private)[:_MOST_ADDRESSES]

    async def ipns_record(self, key: Cid) -> bytes:
        return await self._ipns_record(f"/routing/v1/ipns/{key}")

    async def _records(self, path: str) -> list[_Record]:
        url, accept = f"{self.name}/routing/v1/{path}", f"{_STREAM}, application/json"
        return await self._session.request(url, {"Accept": accept}, _read_records)


async def _read_records(_: Location, response: HttpConnection) -> list[_Record]:
    if response.status == httpx.codes.NOT_FOUND:
        await response.skip()
        return []
    check_status(response)
    if response.media_type == _STREAM and "content-encoding" not in response.headers:
        return await _read_stream(response)
    body = await response.body(_ANSWER_BYTES, lambda: TooLarge("It answers too much."))
    if response.media_type == _STREAM:
        return _parsed(body.splitlines())
    try:
        answer = msgspec.json.decode(body, type=_Answer)
    except (ValueError, RecursionError):
        raise Refused("Its answer is not that of a Routing V1 API.") from None
    return _parsed(list(map(bytes, answer.providers or answer.peers or ())))


async def _read_stream(response: HttpConnection) -> list[_Record]:
    """Read until shortly after the first usable record, as a router may search on for long."""
    records: list[_Record] = []
    rest, size = b"", 0
    with trio.CancelScope() as scope:
        while size < _ANSWER_BYTES and len(records) < _MOST_RECORDS:
            if not (data := await response.read()):
                break
            size += len(data)
            *lines, rest = (rest + data).split(b"\n")
            records += (new := _parsed(lines))
            if scope.deadline == math.inf and any(record.addresses() for record in new):
                scope.deadline = trio.current_time() + _STRAGGLER_SECONDS
    return records + _parsed([rest])


def _parsed(texts: list[bytes]) -> list[_Record]:
    """The records that we understand. Routers may add other schemas."""
    records = []
    for text in texts[:_MOST_RECORDS]:
        with suppress(ValueError, RecursionError):
            records.append(msgspec.json.decode(text, type=_Record))
    return records


class _Provider:
    """One address of a provider, as a source. The guard checks it when it is first asked."""

    def __init__(self, address: ProviderAddress, session: FetchSession, peer_at: PeerAt) -> None:
        self.name = hosts.written(address.host, address.port)
        self._address = address
        self._session = session
        self._peer_at = peer_at
        self._source: Source | None = None

    async def block(self, cid: Cid, root: Cid | None = None) -> bytes:
        self._source = self._source or await self._open()
        return await self._source.block(cid)

    async def dag(self, cid: Cid, keep: Keep) -> None:
        if self._source:
            await self._source.dag(cid, keep)

    async def _open(self) -> Source:
        address = self._address
        if address.scheme:
            return Gateway(self._session, f"{address.scheme}://{self.name}")
        ips = await self._session.addresses(f"http://{self.name}")
        ip = min(ips, key=lambda ip: ":" in ip)  # IPv4 is the likelier to be routed.
        kind = "ip6" if ":" in ip else "ip4"
        return self._peer_at(f"/{kind}/{ip}/tcp/{address.port}/p2p/{address.peer}")


@dataclass
class _Lookup:
    addresses: list[ProviderAddress] | None = None
    running: trio.Lock = field(default_factory=trio.Lock)


class Providers:
    """The providers that one router names, as one source. `session` applies the fetch guard."""

    def __init__(self, router: ContentRouter, session: FetchSession, peer_at: PeerAt) -> None:
        self.name = router.name
        self._router = router
        self._session = session
        self._peer_at = peer_at
        self._proven: list[Source] = []
        """The providers that last gave a good block. They are asked before the router is."""
        self._known: LRUCache[ProviderAddress, Source] = LRUCache(_CACHED)
        self._roots: TTLCache[Cid, _Lookup] = TTLCache(_CACHED, _CACHE_SECONDS)

    async def block(self, cid: Cid, root: Cid | None = None) -> bytes:
        """Ask earlier providers, then those of `root`, as many announce only roots, then others."""
        asked: list[Source] = []
        failure: FactmeshError = NotFound("It knows no provider.")

        async def ask(sources: list[Source]) -> bytes | None:
            nonlocal failure
            if not (new := [source for source in sources if source not in asked]):
                return None
            asked.extend(new)
            try:
                data = await (race := Race(new)).block(cid)
            except MissingBlock as error:
                failure = NotFound(f"No provider gave it. {excerpt(error.why, _CAUSE_LETTERS)}")
                return None
            except Refused as error:
                failure = type(error)(excerpt(str(error), _CAUSE_LETTERS))
                return None
            self._proven = list(dict.fromkeys([race.first, *self._proven]))[:_MOST_PROVEN]
            return data

        data = await ask(self._proven)
        if data is None and root:
            data = await ask(self._sources(await self._of_root(root)))
        if data is None:
            data = await ask(self._sources(await self._router.providers(cid)))
        if data is None:
            raise failure
        return data

    async def dag(self, cid: Cid, keep: Keep) -> None:
        for source in self._proven[:1]:
            await source.dag(cid, keep)

    async def _of_root(self, root: Cid) -> list[ProviderAddress]:
        lookup = self._roots.setdefault(root, _Lookup())
        async with lookup.running:
            if lookup.addresses is None:
                try:
                    lookup.addresses = await self._router.providers(root)
                except (Refused, Unavailable):
                    lookup.addresses = []
            return lookup.addresses

    def _sources(self, addresses: list[ProviderAddress]) -> list[Source]:
        return [
            self._known.setdefault(address, _Provider(address, self._session, self._peer_at))
            for address in addresses
        ]
