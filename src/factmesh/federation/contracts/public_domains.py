"""Public domains, to which any site may subscribe, and the rate limit for those subscribers."""

import sqlite3

from msgspec.structs import replace

from factmesh.api.partners import contracts as replies
from factmesh.errors import Refused
from factmesh.federation.contracts.contract import Ending, Offer, check_offer
from factmesh.federation.contracts.repository import ContractRecord, ContractRepository
from factmesh.federation.contracts.terms_of_use import TermsOfUse
from factmesh.federation.contracts.upstream import licence_of
from factmesh.formats import times
from factmesh.keys import Identity, Statement
from factmesh.store import Entry, Log, Repository, own_tables


class TokenBucket:
    """Limits the bytes of the log read for all public subscribers, with a burst of one second."""

    def __init__(self, bytes_per_second: int) -> None:
        self._rate = bytes_per_second
        self._left = float(bytes_per_second)
        self._updated = 0

    def has_capacity(self, now: int) -> bool:
        earned = max(0, now - self._updated) * self._rate / times.SECOND
        self._left, self._updated = min(self._rate, self._left + earned), now
        return self._left > 0

    def spend(self, size: int) -> None:
        self._left -= size


def open_terms(
    publisher: str, subscriber: str, source: str, domain: str, nonce: bytes, issued: int
) -> Offer:
    offer = Offer(publisher, subscriber, (source,), (domain,), nonce, issued)
    return replace(offer, forwarding=True, public=True, open=True)


class PublicDomains(Repository):
    """Stores which domains are public, and makes and ends the offers for them."""

    def state(self, source: str, domain: str) -> tuple[bool, int] | None:
        """Whether a domain is public and since when, or None if it never was."""
        query = """SELECT open AND NOT held, since FROM public_domains
            WHERE source = ? AND domain = ?"""
        row = self._db.execute(query, (source, domain)).fetchone()
        return (bool(row[0]), row[1]) if row else None

    def is_open(self, source: str, domain: str) -> bool:
        return (self.state(source, domain) or (False,))[0]

    def permissions(self, source: str, domain: str) -> list[ContractRecord]:
        """The contracts, ended ones too, that let this site make a partner's domain public."""
        inbound = ContractRepository(self._db).inbound()
        return [one for one in inbound if one.offer.public and (source, domain) in one.offer.pairs]

    def served(self, site: str, now: int) -> set[tuple[str, str]]:
        """The sources and names of the public domains that are `site`'s own, or are permitted."""
        pairs = ((one.source, one.domain) for one in self.listed())
        return {
            pair
            for pair in pairs
            if pair[0] == site or any(one.in_force(now) for one in self.permissions(*pair))
        }

    def open_since(self, source: str, instant: int) -> list[str]:
        """A source's domains that are public or held, or were closed since an instant."""
        query = "SELECT domain FROM public_domains WHERE source = ? AND (open OR since >= ?)"
        return self._column(query, (source, instant))

    def withdrawn_while_open(self, entry: Entry) -> bool:
        """Whether a withdrawn entry was current at some time since its domain was last opened."""
        if entry.notice is None or entry.notice < entry.cursor.position:
            return False
        # A partner's notice may come late or bear a wrong time, so position and time must agree.
        query = """SELECT 1 FROM public_domains WHERE source = :source AND domain = :domain
            AND open AND :position > coalesce(head, 0) AND :issued >= since"""
        notice = Log(self._db).row(entry.notice)
        return bool(notice and self._db.execute(query, notice._asdict()).fetchone())

    def is_held(self, source: str, domain: str) -> bool:
        """Whether a domain was public in a restored backup and awaits confirmation."""
        query = "SELECT 1 FROM public_domains WHERE source = ? AND domain = ? AND held"
        return self._exists(query, (source, domain))

    def hold_all(self) -> None:
        self._db.execute("UPDATE public_domains SET held = open")

    def listed(self, *, held: bool = False) -> list[replies.PublicDomain]:
        query = "SELECT source, domain, since FROM public_domains WHERE open AND held = ?"
        rows = self._db.execute(query, (held,))
        return [
            replies.PublicDomain(source, domain, times.write(since))
            for source, domain, since in rows
        ]

    def open(self, source: str, domain: str, now: int) -> None:
        """Make a domain public. `since` and `head` record when it last opened or closed."""
        self._db.execute(
            """INSERT INTO public_domains (source, domain, open, since, head, held)
            VALUES (?, ?, 1, ?, ?, 0) ON CONFLICT DO UPDATE SET open = 1, held = 0,
            since = iif(open, since, excluded.since), head = iif(open, head, excluded.head)""",
            (source, domain, now, Log(self._db).head().position),
        )

    def close(self, identity: Identity, source: str, domain: str, now: int) -> set[str]:
        """Make a domain private, end every subscription to it, and return the subscribers."""
        if self.state(source, domain) is None:
            raise Refused(f"The domain {domain} is not public. See `factmesh domain list`.")
        self._db.execute(
            """UPDATE public_domains SET open = 0, held = 0, since = ?, head = ?
            WHERE source = ? AND domain = ? AND open""",
            (now, Log(self._db).head().position, source, domain),
        )
        contracts = ContractRepository(self._db)
        ended = [
            record
            for record in contracts.guests()
            if record.offer.pairs == [(source, domain)] and record.over_at is None
        ]
        for record in ended:
            contracts.end(record.id, Statement.sign(identity, Ending(record.id, now)), now)
        return {record.partner for record in ended}

    def merge(self, other: sqlite3.Connection, identity: Identity) -> None:
        """Take each domain's latest opening or closing from a log that has diverged."""
        query = "SELECT source, domain, open AND NOT held, since FROM public_domains"
        for source, domain, is_open, since in other.execute(query).fetchall():
            if since > (self.state(source, domain) or (False, 0))[1]:
                if not is_open:
                    self.open(source, domain, since)  # Only a domain that has a row can be closed.
                    self.close(identity, source, domain, since)
                elif not self.is_open(source, domain):
                    self.open(source, domain, since)
        for record in ContractRepository(self._db).guests():
            self.end_if_closed(identity, record.id, record.offer, times.now())

    def end_if_closed(self, identity: Identity, contract: str, offer: Offer, now: int) -> None:
        """End an offer, as of the closing, that a subscriber shows after its domain was closed."""
        query = "SELECT open, since, head FROM public_domains WHERE source = ? AND domain = ?"
        row = self._db.execute(query, offer.pairs[0]).fetchone()
        is_open, closed, head = row or (False, 0, None)
        if offer.issued > closed:  # A restore has undone the opening under which it was made.
            closed, head = now, None
        if not is_open:
            ending = Statement.sign(identity, Ending(contract, closed))
            ContractRepository(self._db).end(contract, ending, closed, head)

    def offer(
        self, identity: Identity, subscriber: str, source: str, domain: str, now: int
    ) -> Statement:
        """Sign an offer for a public domain. Nothing is stored until it comes back accepted."""
        if not self.is_open(source, domain):
            raise Refused("The other site has no such public domain.")
        use = TermsOfUse(
            licence=licence_of(self._db, identity.site, (source, domain)), erasure=True
        )
        terms = open_terms(identity.site, subscriber, source, domain, use.nonce(), now)
        statement = Statement.sign(identity, terms)
        check_offer(statement)
        return statement


own_tables(__name__, "public_domains", on_purge=None)
