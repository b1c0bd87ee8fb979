"""Putting a site's parts together, and running them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from factmesh.exchange import Exchange, Workers
from factmesh.federation.office import Office
from factmesh.federation.service import Federation
from factmesh.federation.transport import open_transport
from factmesh.fetch import Fetcher
from factmesh.home import Home
from factmesh.keys import Keyring
from factmesh.node.ndn import open_ndn
from factmesh.node.settings import Settings
from factmesh.node.site import Site
from factmesh.store import Database, Index
from factmesh.store.housekeeping import keep_house


@asynccontextmanager
async def open_site(
    home: Home, settings: Settings, keyring: Keyring, database: Database, api_url: str
) -> AsyncIterator[Site]:
    limits = settings.limits
    index = Index(database, home.index, limits)
    workers = Workers(settings.exchange.worker_count, home, limits)
    exchange = Exchange(keyring, database, workers, Fetcher(settings.fetch, limits), limits)
    async with (
        open_transport(keyring.transport, settings.peers, limits) as peers,
        open_ndn(home, settings, keyring, database) as ndn,
        trio.open_nursery() as nursery,
    ):
        federation = Federation(keyring, database, peers, limits)
        office = Office(home, keyring, database, federation, workers.refresh)
        await office.finish_rotation()
        for part in (index, exchange, federation):
            nursery.start_soon(part.run)
        nursery.start_soon(keep_house, database, limits)
        yield Site(
            home=home,
            settings=settings,
            keyring=keyring,
            api_url=api_url,
            limits=limits,
            database=database,
            index=index,
            exchange=exchange,
            federation=federation,
            office=office,
            ndn=ndn,
            followers=trio.Semaphore(limits.open_streams),
            stopping=trio.Event(),
        )
        nursery.cancel_scope.cancel()
