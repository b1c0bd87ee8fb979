"""Upkeep."""

from factmesh.client.base import Base


class Upkeep(Base):
    pass
