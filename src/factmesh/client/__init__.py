"""The Python client of a running site. It imports nothing heavy, so commands start quickly."""

from factmesh.client.contracts import Contracts
from factmesh.client.models import Models
from factmesh.client.publishing import Publishing
from factmesh.client.reading import Reading

__all__ = ["Client"]


class Client(Publishing, Reading, Models, Contracts):
    """A running site, found by its `home` as commands find it, or by `url` and `token`.

    It can be shared between threads. Every failure is a `FactmeshError`.
    """
