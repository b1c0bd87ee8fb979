"""Resolving IPNS names: a key by its signed record, and a domain by DNSLink."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Protocol

import dns.asyncresolver
import dns.exception
import dns.nameserver
import dns.resolver
import trio
from libp2p.records.ipns import IPNSValidator, ParsedIPNSRecord

from factmesh.config import hosts
from factmesh.errors import FactmeshError, NotFound, Refused, Unavailable, excerpt
from factmesh.fetch.guard import ForbiddenAddress
from factmesh.formats import times
from factmesh.ipfs.cid import BadBlock, Cid
from factmesh.ipfs.path import IpfsPath, IpnsPath, key_name

_MOST_HOPS = 32
_STRAGGLER_SECONDS = 2
_CONTENT_PATH = re.compile("/(ipfs|ipns)/([^/]+)(.*)", re.DOTALL)


class BadRecord(BadBlock):
    """An IPNS record is ill-formed, or not signed by the key that its name is."""


class NameSource(Protocol):
    """A place that IPNS records can be fetched from."""

    name: str

    async def ipns_record(self, key: Cid) -> bytes: ...


class RecordMemory(Protocol):
    """The newest record of each key that earlier jobs have seen."""

    def recall(self, key: str) -> bytes | None: ...

    async def keep(self, key: str, record: bytes, sequence: int, expires: int) -> None: ...


class DnsLinks:
    """Looks up DNSLink records at the given servers, or with `public` at the machine's own."""

    def __init__(self, servers: Sequence[str], seconds: float, *, public: bool) -> None:
        self._servers = [hosts.read(server, "") for server in servers]
        self._seconds = seconds
        self._public = public

    async def target(self, domain: str) -> IpfsPath | IpnsPath:
        if not (self._servers or self._public):
            raise ForbiddenAddress(
                "This site asks no DNS server (fetch.public and ipfs.resolvers in node.toml)."
            )
        try:
            resolver = dns.asyncresolver.Resolver(configure=not self._servers)
            if self._servers:
                resolver.nameservers = [dns.nameserver.Do53Nameserver(*at) for at in self._servers]
            answer = await resolver.resolve(f"_dnslink.{domain}.", "TXT", lifetime=self._seconds)
            texts = [b"".join(record.strings) for record in answer]
        except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
            texts = []
        except (dns.exception.DNSException, OSError) as error:
            cause = excerpt(str(error), 200)
            raise Unavailable(f"The DNS lookup of {domain} failed: {cause}") from None
        targets = set()
        for text in texts:
            if text.startswith(b"dnslink="):
                with suppress(Refused):  # DNSLink has other namespaces too.
                    targets.add(_content_path(text.removeprefix(b"dnslink=").strip()))
        if len(targets) > 1:  # DNS gives them in any order.
            raise Refused(f"{domain} has {len(targets)} DNSLink records that differ.")
        if not targets:
            raise NotFound(f"_dnslink.{domain} has no TXT record with an IPFS or IPNS path.")
        return targets.pop()


class IpnsResolver:
    """Resolves each name once, so that one job sees one version of what the name points to."""

    def __init__(
        self, sources: Sequence[NameSource], dns_links: DnsLinks, memory: RecordMemory | None = None
    ) -> None:
        self._memory = memory
        self._sources = sources
        self._dns_links = dns_links
        self._targets: dict[str, IpfsPath | IpnsPath] = {}
        self._failures: dict[str, FactmeshError] = {}
        self._resolving: dict[str, trio.Lock] = defaultdict(trio.Lock)

    async def resolve(self, path: IpnsPath) -> IpfsPath:
        name, names = path
        for _ in range(_MOST_HOPS):
            target = self._targets.get(name) or await self._look_up(name)
            names = target.names + names
            if isinstance(target, IpfsPath):
                return IpfsPath(target.root, names)
            name = target.name
        raise Refused(f"{path.name} leads through more than {_MOST_HOPS} names, or in a circle.")

    def forget_failures(self) -> None:
        self._failures.clear()

    async def _look_up(self, name: str) -> IpfsPath | IpnsPath:
        async with self._resolving[name]:
            if name not in self._targets and name not in self._failures:
                try:
                    if key := key_name(name):
                        self._targets[name] = _content_path(await self._newest_value(key))
                    else:
                        self._targets[name] = await self._dns_links.target(name)
                except FactmeshError as error:
                    self._failures[name] = error
            if name in self._failures:
                raise self._failures[name].with_traceback(None)
            return self._targets[name]

    async def _newest_value(self, key: Cid) -> bytes:
        """Ask every source, because one may hold a record that is valid but has been replaced."""
        records: dict[bytes, ParsedIPNSRecord] = {}
        failures: dict[str, FactmeshError] = {}

        async def ask(source: NameSource) -> None:
            try:
                data = await source.ipns_record(key)
                records[data] = _verified(key, data)
            except FactmeshError as error:
                failures[source.name] = error
            else:
                scope = nursery.cancel_scope
                scope.deadline = min(scope.deadline, trio.current_time() + _STRAGGLER_SECONDS)

        async with trio.open_nursery() as nursery:
            for source in self._sources:
                nursery.start_soon(ask, source)
        if records:
            value = (await self._newest(key, records)).value
            return value if isinstance(value, bytes) else str(value).encode()
        causes = " ".join(f"{name}: {error}" for name, error in sorted(failures.items()))
        forged = any(isinstance(error, BadRecord) for error in failures.values())
        raise (BadRecord if forged else NotFound)(
            f"No source gave a valid IPNS record for {key}. "
            + (causes or "This site has no source: see [ipfs] in node.toml.")
        )

    async def _newest(self, key: Cid, records: dict[bytes, ParsedIPNSRecord]) -> ParsedIPNSRecord:
        """The newest of these records and the remembered one, which it then replaces."""
        if known := self._memory and self._memory.recall(str(key)):
            with suppress(FactmeshError):  # It may have expired.
                records = {known: _verified(key, known), **records}
        data, newest = max(records.items(), key=lambda one: (one[1].sequence, one[1].validity))
        if self._memory and data != known:
            expires = int(newest.validity.timestamp() * times.SECOND)
            await self._memory.keep(str(key), data, newest.sequence, expires)
        return newest


def _verified(key: Cid, data: bytes) -> ParsedIPNSRecord:
    validator = IPNSValidator(check_expiration=False)
    try:
        record = validator.validate_with_details(f"/ipns/{key.multihash.hex()}", data)
    except Exception as error:  # noqa: BLE001
        raise BadRecord(f"Its record is invalid: {excerpt(str(error), 200)}.") from None
    if record.validity <= datetime.now(UTC):
        raise NotFound(f"Its record expired on {record.validity:%Y-%m-%d}.")
    return record


def _content_path(value: bytes) -> IpfsPath | IpnsPath:
    text = value.decode(errors="surrogateescape")
    if not (match := _CONTENT_PATH.fullmatch(text)):
        raise Refused(f"The name points to {excerpt(text)!r}, which is no IPFS or IPNS path.")
    kind = IpfsPath if match[1] == "ipfs" else IpnsPath
    return kind.of(match[2], match[3].split("/"))
