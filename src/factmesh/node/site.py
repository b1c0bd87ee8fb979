"""The running parts of a site, as the HTTP routes see them."""

from dataclasses import dataclass

import trio

from factmesh.cluster.member import Member
from factmesh.crawler.service import Crawler
from factmesh.exchange import Exchange
from factmesh.federation.office import Office
from factmesh.federation.service import Federation
from factmesh.home import Home
from factmesh.keys import Keyring
from factmesh.limits import Limits
from factmesh.node.ipfs.files import Files
from factmesh.node.ipfs.outlet import Outlet
from factmesh.node.ipfs.pinning import Pinning
from factmesh.node.ndn import Ndn
from factmesh.node.settings import Settings
from factmesh.store import Database, Index, Log


@dataclass(frozen=True)
class Site:
    home: Home
    settings: Settings
    keyring: Keyring
    api_url: str
    limits: Limits
    database: Database
    index: Index
    exchange: Exchange
    federation: Federation
    office: Office
    files: Files
    outlet: Outlet
    pinning: Pinning
    crawler: Crawler
    ndn: Ndn
    member: Member | None
    """None on one machine."""
    followers: trio.Semaphore
    """One for each stream that may yet be opened."""
    stopping: trio.Event
    restarting: trio.Event
    """Set it to have the daemon read its home anew."""

    @property
    def id(self) -> str:
        return self.keyring.identity.site

    @property
    def log(self) -> Log:
        return Log(self.database.reader)
