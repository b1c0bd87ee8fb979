"""The Python client of a running site. It imports nothing heavy, so commands start quickly."""

from factmesh.client.site import Client

__all__ = ["Client"]
