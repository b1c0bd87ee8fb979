"""Crawls."""

from factmesh.client.base import Base


class Crawls(Base):
    pass
