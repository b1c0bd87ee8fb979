"""Builds a site's components, and runs their background tasks."""

import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

import trio

from factmesh.cluster.member import LocalMember
from factmesh.cluster.membership import Membership
from factmesh.cluster.offload import SharedIndex, SharedWorkers
from factmesh.config.home import Home
from factmesh.crawler.crawl import CrawlContext
from factmesh.crawler.service import Crawler
from factmesh.datasets.cache.keeper import CacheKeeper
from factmesh.datasets.forks import ForkKeeper
from factmesh.datasets.pages import RowPages
from factmesh.datasets.service import DatasetService
from factmesh.datasets.views import ViewKeeper
from factmesh.errors import Refused, Unavailable
from factmesh.exchange import Exchange, ModelDocument, WorkerPool
from factmesh.federation.admin import FederationAdmin
from factmesh.federation.directory.vouching import Vouching
from factmesh.federation.service import Federation
from factmesh.federation.sync.transport import open_transport
from factmesh.fetch import Fetcher
from factmesh.formats import media_types
from factmesh.ipfs.network import Sources
from factmesh.keys import Keyring
from factmesh.node.cluster.status import run_as_member
from factmesh.node.erasure import ErasureService
from factmesh.node.ipfs.files import Files
from factmesh.node.ipfs.pinning import Pinning
from factmesh.node.ipfs.public_blocks import PublicBlocks
from factmesh.node.ndn.follows import GrantFollows
from factmesh.node.ndn.offers import GrantOffers
from factmesh.node.ndn.proxy import open_ndn
from factmesh.node.settings import Settings
from factmesh.node.site import Site
from factmesh.node.version import VERSION
from factmesh.p2p.bitswap import Bitswap
from factmesh.p2p.multiaddrs import Address
from factmesh.runtime.tasks import supervise
from factmesh.store import Database, Index
from factmesh.store.ipns_records import IpnsRecords
from factmesh.store.retention.garbage import run_garbage_collector


@asynccontextmanager
async def open_log(
    home: Home, settings: Settings, keyring: Keyring
) -> AsyncIterator[tuple[Database, LocalMember | None]]:
    home.data.mkdir(exist_ok=True)
    if membership := Membership.load(home):
        member = LocalMember(home, membership, settings.cluster, settings.limits, VERSION)
        async with member.open(keyring):
            yield member.replica, member
    else:
        # A migration may take long, and the daemon must tell systemd meanwhile that it is alive.
        with closing(await trio.to_thread.run_sync(Database, home.log)) as database:
            yield database, None


@asynccontextmanager
async def open_site(
    home: Home,
    settings: Settings,
    keyring: Keyring,
    database: Database,
    member: LocalMember | None,
    api_url: str,
) -> AsyncIterator[Site]:
    limits, count = settings.limits, settings.exchange.worker_count
    if member:
        index: Index = SharedIndex(
            member.replica, home.index, limits, member.domains, member.others
        )
        workers: WorkerPool = SharedWorkers(count, home, limits, member.others)
    else:
        index, workers = Index(database, home.index, limits), WorkerPool(count, home, limits)
    fetcher = Fetcher(settings.fetch, limits)
    exchange = Exchange(keyring, database, workers, fetcher, limits)
    public_blocks = PublicBlocks(database, keyring.identity.site, limits)
    async with (
        open_transport(keyring.transport, settings.peers, limits) as peers,
        open_ndn(home, settings, keyring, database) as ndn,
        trio.open_nursery() as nursery,
    ):
        federation = Federation(home, keyring, database, peers, workers, limits)
        admin = FederationAdmin(keyring, database, federation)
        with suppress(Unavailable):  # The first session tries again.
            await federation.keys.finish()
        bitswap = Bitswap(peers.connections, peers.connect, public_blocks.block, limits)
        for peer in settings.ipfs.peers:
            Address.read_dialable(peer)  # A mistyped address stops the start, and not each fetch.
        sources = Sources(settings.ipfs, fetcher, bitswap.peer_at, IpnsRecords(database))
        crawl_context = CrawlContext(
            exchange.context,
            sources,
            settings.crawl,
            lambda position: public_blocks.standing(position).public,
            trio.Lock(),
        )
        crawler = Crawler(crawl_context, partial(_read_shapes, home, exchange))
        pinning = Pinning(database, public_blocks, sources)
        vouching = Vouching(database, fetcher)
        erasure = ErasureService(home, keyring, database, federation, ndn, member, limits)
        for service in (index, exchange, federation, erasure, vouching, crawler):
            nursery.start_soon(service.run)
        if settings.ipfs.pin:  # Each member may have a Kubo of its own, which no other can unpin.
            job = f"pinning {member.membership.member}" if member else "pinning"
            nursery.start_soon(
                supervise, "Pinning", partial(database.leases.hold, job, pinning.run)
            )
        nursery.start_soon(run_garbage_collector, database, limits)
        datasets = DatasetService(exchange.context, home.scratch, fetcher.get)
        views = ViewKeeper(database, datasets, keyring)
        nursery.start_soon(supervise, "A view", partial(database.leases.hold, "views", views.run))
        forks = ForkKeeper(database, datasets, keyring.identity.site)
        nursery.start_soon(supervise, "A fork", partial(database.leases.hold, "forks", forks.run))
        cache = CacheKeeper(home, database, datasets)
        for follow in (cache.follow_purges, cache.follow_versions):
            nursery.start_soon(supervise, "The cache of tables", follow)
        ndn_offers = GrantOffers(keyring, database, ndn, admin, exchange)
        nursery.start_soon(supervise, "An NDN grant under a contract", ndn_offers.run)
        if ndn.enabled and ndn.is_member:
            nursery.start_soon(supervise, "Serving NDN readers", ndn_offers.keep_serving)
        ndn_follows = GrantFollows(home, exchange.context, admin)
        nursery.start_soon(ndn_follows.run)
        site = Site(
            home=home,
            settings=settings,
            keyring=keyring,
            api_url=api_url,
            limits=limits,
            database=database,
            index=index,
            exchange=exchange,
            datasets=datasets,
            views=views,
            pages=RowPages(database, datasets, limits),
            federation=federation,
            admin=admin,
            erasure=erasure,
            vouching=vouching,
            files=Files(keyring, database, sources, limits),
            public_blocks=public_blocks,
            pinning=pinning,
            crawler=crawler,
            ndn=ndn,
            ndn_offers=ndn_offers,
            ndn_follows=ndn_follows,
            member=member,
            followers=trio.Semaphore(limits.open_streams),
            stopping=trio.Event(),
            restarting=trio.Event(),
        )
        if member:
            nursery.start_soon(run_as_member, site, member, peers)
        gc.freeze()  # Otherwise each full collection scans every imported module.
        gc.set_threshold(10_000)  # At Python's 700, a crawl's live objects are scanned often.
        yield site
        nursery.cancel_scope.cancel()


async def _read_shapes(home: Home, exchange: Exchange, name: str) -> bytes:
    path = home.path / name
    try:
        data = await trio.Path(path).read_bytes()
    except OSError as error:
        raise Refused(f"{path}: {error.strerror}.") from None
    media_type = media_types.INPUT[media_types.SUFFIXES.get(path.suffix.lower(), "turtle")]
    return await exchange.prepare("shapes", ModelDocument(data, media_type, name))
