"""A site's signed report on what it has done about a source's purge."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from factmesh.api.partners.erasure import MOST_REASON_LETTERS
from factmesh.errors import Refused
from factmesh.formats import times
from factmesh.keys import KeyHistory, Statement

MOST_RECIPIENTS = 500
_STATEMENT_BYTES = 128 << 10

Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9:]{1,64}\Z")]
Time = Annotated[int, Meta(ge=0, le=times.SECOND << 37)]
RequestState = Literal["waiting", "held", "deleting", "erased"]


class SiteHolding(NamedTuple):
    """A copy that `site` may have of an assertion of `source`."""

    site: Name
    source: Name
    cid: Name

    def __str__(self) -> str:
        return " ".join(self)

    @classmethod
    def read(cls, text: str) -> "SiteHolding":
        return cls(*text.split(" "))


class Erasure(Struct, frozen=True, omit_defaults=True):
    """The state of a holding, which covers all that its site has derived from the assertion."""

    holding: SiteHolding
    issued: Time
    state: RequestState
    reason: Annotated[str, Meta(max_length=MOST_REASON_LETTERS)] = ""
    """Why the operator has put the request on hold."""
    due: Time = 0
    """When the grace period ends, or 0 if the request does not wait for one."""
    recipients: Annotated[tuple[SiteHolding, ...], Meta(max_length=MOST_RECIPIENTS)] = ()
    """The subscribers' copies, and the site's own assertions that are derived from this one."""
    unable: Annotated[tuple[Name, ...], Meta(max_length=MOST_RECIPIENTS)] = ()
    """The sites among the recipients whose version cannot report."""
    unlisted: bool = False
    """Whether others may have copies too: the domain was public, or the recipients are too many."""
    restored: Time = 0
    """When a restore may have lost the site's record of what it derived or sent before, or 0."""
    no_forwarding: Annotated[tuple[Name, ...], Meta(max_length=MOST_RECIPIENTS)] = ()
    """The sites among the recipients that can report, and that no offer has allowed to forward."""


class SignedReport(NamedTuple):
    """A report with its statement and its signer's keys."""

    statement: Statement
    signer: KeyHistory
    body: Erasure

    @classmethod
    def check(cls, statement: Statement) -> "SignedReport":
        if len(statement.body) + len(statement.history) > _STATEMENT_BYTES:
            raise Refused("The erasure report is over 128 KiB.")
        report = cls(statement, *statement.check(Erasure))
        if report.signer.site != report.body.holding.site:
            raise Refused("The erasure report is not signed by the site that it is about.")
        return report

    @classmethod
    def read(cls, statement: Statement) -> "SignedReport":
        """A report that was checked before it was stored."""
        return cls(statement, KeyHistory.read(statement.history), statement.read(Erasure))

    def follows(self, other: "SignedReport") -> bool:
        """Whether it is the later report. A later key counts first, as a thief chooses the time."""
        mine, theirs = ((len(one.signer.keys), one.body.issued) for one in (self, other))
        return mine > theirs
