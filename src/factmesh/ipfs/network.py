"""A site's ways into the IPFS network, and one job's use of them."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from factmesh.fetch import Fetcher, FetchSession
from factmesh.fetch.wire import OnData
from factmesh.ipfs.ipns import DnsLinks, IpnsResolver, RecordMemory
from factmesh.ipfs.providers import ContentRouter, PeerAt, Providers
from factmesh.ipfs.race import Race
from factmesh.ipfs.settings import IpfsSettings
from factmesh.ipfs.sources import Gateway, Kubo, Source, host_of

_TRIES = 3


@dataclass(frozen=True)
class Sources:
    """The sources that the operator has named. They may be at private addresses."""

    settings: IpfsSettings
    fetcher: Fetcher
    peer_at: PeerAt
    records: RecordMemory | None = None

    def session(self, urls: Iterable[str], on_data: OnData | None = None) -> FetchSession:
        """A session that may reach Kubo and `urls`."""
        hosts = map(host_of, filter(None, [*urls, self.settings.kubo]))
        return FetchSession(self.fetcher, hosts, _TRIES, on_data)

    @asynccontextmanager
    async def open(
        self,
        gateways: tuple[str, ...] | None,
        on_data: OnData | None = None,
        allow_hosts: Iterable[str] = (),
    ) -> AsyncIterator["Network"]:
        """`gateways` replaces the setting. Providers may be private only if in `allow_hosts`."""
        gateways = self.settings.gateways if gateways is None else gateways
        routers = self.settings.routers_beside(gateways, public=self.fetcher.settings.public)
        async with (
            self.session([*gateways, *routers], on_data) as trusted,
            FetchSession(self.fetcher, allow_hosts, 1, on_data) as guarded,
        ):
            yield Network(self, trusted, guarded, gateways, routers)


class Network:
    """The sources of blocks and names for one job, such as a crawl."""

    def __init__(
        self,
        sources: Sources,
        trusted: FetchSession,
        guarded: FetchSession,
        gateways: Sequence[str],
        routers: Sequence[str],
    ) -> None:
        settings, fetcher = sources.settings, sources.fetcher
        self._sessions = trusted, guarded
        self.kubo = [Kubo(trusted, settings.kubo)] if settings.kubo else []
        self.peers = list(map(sources.peer_at, settings.peers))
        self.gateways = [Gateway(trusted, url) for url in gateways]
        self.routers = [ContentRouter(trusted, url) for url in routers]
        self._providers = [Providers(router, guarded, sources.peer_at) for router in self.routers]
        seconds, public = fetcher.limits.fetch_seconds, fetcher.settings.public
        self.names = IpnsResolver(
            [*self.kubo, *self.gateways, *self.routers],
            DnsLinks(settings.resolvers, seconds, public=public),
            sources.records,
        )

    @property
    def requests(self) -> int:
        return sum(session.requests for session in self._sessions)

    def race(self, first: Sequence[Source] = ()) -> Race:
        """A race between `first` and the configured sources."""
        return Race([*first, *self.kubo, *self.peers, *self.gateways, *self._providers])
