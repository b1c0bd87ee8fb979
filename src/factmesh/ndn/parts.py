"""What the pieces of a producer share."""

from dataclasses import dataclass

from factmesh.limits import Limits
from factmesh.ndn.catalogue import Catalogue
from factmesh.ndn.credentials import Credentials
from factmesh.ndn.envelopes import ContentKey
from factmesh.ndn.labels import Pseudonyms
from factmesh.ndn.names import Layout
from factmesh.ndn.settings import NdnSettings
from factmesh.ndn.state import State
from factmesh.waiting import Bell


@dataclass(frozen=True)
class Parts:
    settings: NdnSettings
    limits: Limits
    layout: Layout
    state: State
    catalogue: Catalogue
    credentials: Credentials
    pseudonyms: Pseudonyms
    committed: Bell

    def secret_of(self, key: ContentKey) -> bytes:
        """It is derived, so that the state holds nothing that decrypts a row."""
        return self.credentials.derive("content", key.name)

    @property
    def queue_is_full(self) -> bool:
        return bool(self.state.fact("queue_bytes") >= self.limits.ndn_queue_bytes)
