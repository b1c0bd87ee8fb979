"""The one way by which data makes the daemon fetch a URL. It reaches public addresses only."""

from factmesh.fetch.guard import FetchSettings, is_public
from factmesh.fetch.session import Fetched, Fetcher, Session

__all__ = ["FetchSettings", "Fetched", "Fetcher", "Session", "is_public"]
