"""A contract: an offer that the publisher signs and an acceptance that the subscriber signs."""

import base64
from dataclasses import dataclass
from hashlib import sha256

import msgspec
from msgspec import Struct

from factmesh import times
from factmesh.assertion import Header, domain_name
from factmesh.errors import Refused
from factmesh.keys import KeyHistory, Statement, public_key

_TICKET = "factmesh1-"
_YEAR_10000 = 253_402_300_800 * times.SECOND


class Criteria(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Conditions on an assertion's provenance. One that is not understood is never skipped."""

    types: tuple[str, ...] = ()


class Offer(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    publisher: str
    subscriber: str
    source: str
    domain: str
    nonce: bytes
    issued: int
    until: int | None = None
    forwarding: bool = False
    criteria: Criteria = Criteria()

    def expired(self, now: int) -> bool:
        return self.until is not None and now >= self.until


class Acceptance(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    contract: str
    issued: int


def contract_id(offer: Statement) -> str:
    return sha256(offer.body).hexdigest()[:32]


def objection(offer: Offer, header: Header, now: int) -> str | None:
    """Why an assertion does not fit a contract, or None if it does. Both ends ask this."""
    if (header.source, header.domain) != (offer.source, offer.domain):
        return f"it is in the domain {header.domain} of {header.source}, not in the contract's"
    if header.is_notice:
        return None
    if offer.expired(now):
        return "the contract has expired"
    if offer.criteria.types and not set(offer.criteria.types).intersection(header.types):
        return "it has none of the contract's types"
    return None


@dataclass(frozen=True)
class Ticket:
    """An offer and where its publisher listens. It is no secret: one site alone can accept it."""

    statement: Statement
    addresses: tuple[str, ...]

    def __str__(self) -> str:
        data = msgspec.msgpack.encode((self.statement, self.addresses))
        return _TICKET + base64.urlsafe_b64encode(data).decode().rstrip("=")

    @classmethod
    def read(cls, text: str) -> "Ticket":
        text = "".join(text.split()).strip("\ufeff\"'<>")  # Mail programs fold and quote it.
        try:
            data = base64.urlsafe_b64decode(text.removeprefix(_TICKET) + "==")
            return cls(*msgspec.msgpack.decode(data, type=tuple[Statement, tuple[str, ...]]))
        except (ValueError, RecursionError):
            raise Refused(
                f"That is not a whole ticket. One starts with {_TICKET}, as `contract offer` "
                "prints it at the publishing site."
            ) from None

    def check(self) -> tuple[KeyHistory, Offer]:
        signer, offer = self.statement.check(Offer)
        if signer.site != offer.publisher:
            raise Refused("The ticket is not signed by the publisher that it names.")
        public_key(offer.source)
        instants = (offer.issued, offer.until or 0)
        if domain_name(offer.domain) != offer.domain or not all(
            0 <= t < _YEAR_10000 for t in instants
        ):
            raise Refused("The ticket's terms are ill-formed.")
        if offer.source != offer.publisher:
            raise Refused(
                "The ticket offers another site's domain, which this version cannot take."
            )
        return signer, offer
