"""The running parts of a site, as the HTTP routes see them."""

from dataclasses import dataclass

from factmesh.exchange import Exchange
from factmesh.federation.office import Office
from factmesh.federation.service import Federation
from factmesh.keys import Identity
from factmesh.limits import Limits
from factmesh.store import Database, Index, Log


@dataclass(frozen=True)
class Site:
    identity: Identity
    api_url: str
    limits: Limits
    database: Database
    index: Index
    exchange: Exchange
    federation: Federation
    office: Office

    @property
    def log(self) -> Log:
        return Log(self.database.reader)
