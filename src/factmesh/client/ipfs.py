"""Ipfs."""

from factmesh.client.base import Base


class Ipfs(Base):
    pass
