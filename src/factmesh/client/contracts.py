"""Contracts."""

from collections.abc import Sequence

from factmesh.client.base import Base
from factmesh.client.documents import Time, time_text
from factmesh.replies import Contract, Offered


class Contracts(Base):
    def offer(
        self,
        to: str,
        domain: str,
        *,
        types: Sequence[str] = (),
        until: Time | None = None,
        allow_forwarding: bool = False,
        addresses: Sequence[str] = (),
    ) -> Offered:
        """Offer a domain to the site `to`. Hand it the `ticket`."""
        terms = {
            "to": to,
            "domain": domain,
            "types": types,
            "until": time_text(until),
            "allow_forwarding": allow_forwarding,
            "addresses": addresses,
        }
        return self._json("POST", "/v1/contracts/offer", Offered, terms)

    def accept(self, ticket: str, *, addresses: Sequence[str] = ()) -> Contract:
        """Countersign an offer. Delivery starts as soon as one site reaches the other."""
        body = {"ticket": ticket, "addresses": addresses}
        return self._json("POST", "/v1/contracts/accept", Contract, body)

    def contracts(self) -> list[Contract]:
        return self._json("GET", "/v1/contracts", list[Contract])
