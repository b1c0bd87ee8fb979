"""What the HTTP API answers. The daemon writes these and the client reads them."""

from typing import Literal

from msgspec import Struct


class Status(Struct, frozen=True):
    id: str
    address: str
    """The address at which a partner is likeliest to reach this site."""
    addresses: tuple[str, ...]
    api: str
    assertions: int
    """All that the log holds: this site's and its partners', withdrawn ones and notices too."""
    contracts: int
    refused: int
    """Assertions from partners that were forged, altered or outside their contract."""
    version: str


class Result(Struct, frozen=True, omit_defaults=True):
    """What became of one message. It has a `cid` or an `error`; on a good dry run, neither."""

    cid: str | None = None
    error: str | None = None
    status: int | None = None
    """The HTTP status that the error has on its own. With 503, a later try may succeed."""
    line: int | None = None
    """Where the message stands in JSON Lines."""
    triples: int | None = None
    """On a dry run, how many triples would be published."""
    warnings: tuple[str, ...] = ()
    """The flaws that `lenient` let pass, and results of shapes that are less than violations."""


class Results(Struct, frozen=True):
    results: list[Result]


class Standing(Struct, frozen=True, omit_defaults=True):
    """Whether an assertion still counts at this site."""

    cid: str
    source: str
    domain: str
    issued: str
    state: Literal["current", "retracted", "superseded", "expired", "not yet valid", "notice"]
    notice: str | None = None
    replaced_by: str | None = None


class Offered(Struct, frozen=True):
    id: str
    ticket: str


class Contract(Struct, frozen=True):
    id: str
    role: Literal["publisher", "subscriber"]
    partner: str
    source: str
    domain: str
    types: tuple[str, ...]
    forwarding: bool
    until: str | None
    state: Literal["offered", "active", "expired"]
    connected: bool
    lag: int | None
    """Assertions of the domain that the subscriber has yet to be asked for, if that is known."""
    delivered: int
    refused: int
    last_error: str | None
