"""Joining the NDN producer to the rest of a site."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from factmesh.home import Home
from factmesh.keys import Keyring
from factmesh.node.settings import Settings
from factmesh.store import Database


class Ndn:
    """The site's NDN parts."""


@asynccontextmanager
async def open_ndn(
    home: Home, settings: Settings, keyring: Keyring, database: Database
) -> AsyncIterator[Ndn]:
    yield Ndn()
