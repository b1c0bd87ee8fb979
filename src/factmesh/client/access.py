"""Access."""

from factmesh.client.base import Base


class Access(Base):
    pass
