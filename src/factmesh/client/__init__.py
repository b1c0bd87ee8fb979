"""The Python client of a running site. It imports nothing heavy, so commands start quickly."""

from factmesh.client.access import Access
from factmesh.client.cluster import Cluster
from factmesh.client.contracts import Contracts
from factmesh.client.crawls import Crawls
from factmesh.client.ipfs import Ipfs
from factmesh.client.models import Models
from factmesh.client.ndn import Ndn
from factmesh.client.publishing import Publishing
from factmesh.client.reading import Reading
from factmesh.client.upkeep import Upkeep

__all__ = ["Client"]


class Client(Publishing, Reading, Models, Contracts, Ipfs, Crawls, Ndn, Upkeep, Access, Cluster):
    """A running site, found by its `home` as commands find it, or by `url` and `token`.

    It can be shared between threads. Every failure is a `FactmeshError`.
    """
