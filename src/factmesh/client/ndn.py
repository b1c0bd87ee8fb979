"""Ndn."""

from factmesh.client.base import Base


class Ndn(Base):
    pass
