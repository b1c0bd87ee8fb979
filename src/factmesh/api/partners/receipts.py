"""Evidence of delivery: receipts and audits."""

from typing import Annotated

from msgspec import Meta, Struct

from factmesh.api.operation import Operation, Route

RECEIPT = "factmesh receipt 1"

Statement = tuple[bytes, bytes, bytes]
Hash = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$")]


class Inclusion(Struct, frozen=True, forbid_unknown_fields=True):
    """An RFC 9162 inclusion proof that a CID is among those that a checkpoint lists."""

    cid: Annotated[str, Meta(pattern=r"^[a-z2-7]+$")]
    index: int
    path: tuple[Hash, ...]


class Signed(Struct, frozen=True, forbid_unknown_fields=True):
    """A receipt's statements, each as a key history, a body and a signature."""

    offer: Statement
    acceptance: Statement
    checkpoint: Statement
    countersignature: Statement
    histories: Annotated[tuple[bytes, ...], Meta(max_length=2)]
    """Later key histories of the two sites, if they declare a key stolen."""


class Receipt(Struct, frozen=True, forbid_unknown_fields=True):
    """A checkpoint that both sites have signed. The other members follow from `signed`."""

    type: str
    id: str
    contract: str
    publisher: str
    subscriber: str
    sources: tuple[str, ...]
    domains: tuple[str, ...]
    at: str
    """The later of the two signing times."""
    sent: int
    refused: int
    """How many of the sent copies the subscriber did not store."""
    withheld: int
    expired: int
    pending: int
    root: str
    began: str
    """The receipt covers what was sent from this time on."""
    whole: bool
    """Whether the publisher then began at the start of its log."""
    previous: str | None
    """The id of the last receipt before a restore or another new start."""
    stolen_keys: tuple[str, ...]
    """The keys that signed the checkpoint and have been declared stolen since."""
    proof: Inclusion | None
    signed: Signed


class Difference(Struct, frozen=True):
    """An assertion that is `missing` at this site, or that is `extra` to the checkpoint."""

    kind: str
    cid: str
    reason: str


class Audit(Struct, frozen=True):
    """How what this site holds compares with a contract's latest checkpoint."""

    ok: bool
    at: str
    sent: int
    withheld: int
    expired: int
    held: int
    erased: int
    """Delivered, and since purged or discarded here."""
    missing: int
    extra: int
    later: int
    """Copies that were delivered after the checkpoint."""
    uncovered: int
    """Assertions from before the checkpoint's run began."""
    differences: list[Difference]
    problems: list[str]
    expired_earlier: int = 0
    """The most that had expired in any earlier run. A restored publisher may have lost those."""


class GetReceipt(Operation[Receipt], frozen=True):
    """Get the last checkpoint that both sites had signed by `at`, with a proof for `cid`."""

    route = Route("GET", "/v1/contracts/{id}/receipt")
    id: str
    at: str | None = None
    cid: str | None = None


class AuditContract(Operation[Audit], frozen=True):
    """Compare what this site holds with a contract's latest checkpoint."""

    route = Route("GET", "/v1/contracts/{id}/audit")
    id: str
