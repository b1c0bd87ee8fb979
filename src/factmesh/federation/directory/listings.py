"""Listings: the signed lists of domains from which catalogues are made."""

import sqlite3
from itertools import accumulate

import msgspec
from msgspec import Struct

from factmesh.api.partners.directory import CatalogueEntry, DomainDescription
from factmesh.assertion import domain_name
from factmesh.errors import Refused
from factmesh.federation.contracts.descriptions import DomainDescriptions
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.contracts.terms_of_use import checked_iri
from factmesh.federation.contracts.upstream import licence_of
from factmesh.formats import times
from factmesh.formats.plain_text import plain
from factmesh.keys import KeyHistory, Statement, public_key
from factmesh.store import Repository, own_tables

_MOST_BYTES = 128 << 10


class Listing(Struct, frozen=True, omit_defaults=True):
    """The domains that a site makes public or lists for the site `audience`."""

    audience: str
    issued: int
    entries: tuple[CatalogueEntry, ...] = ()
    omitted: int = 0

    @classmethod
    def fitting(cls, audience: str, issued: int, entries: list[CatalogueEntry]) -> "Listing":
        """A listing of as many entries as fit in a frame."""
        sizes = accumulate(len(msgspec.msgpack.encode(entry)) for entry in entries)
        count = sum(size <= _MOST_BYTES for size in sizes)
        return cls(audience, issued, tuple(entries[:count]), len(entries) - count)


def checked_texts(title: str, description: str, licence: str) -> tuple[str, str, str]:
    """A domain's title, description and licence in normal form."""
    return (
        plain(title, "title", 200),
        plain(description, "description", 4000, lines=True),
        checked_iri(licence, "licence"),
    )


def entries_for(db: sqlite3.Connection, site: str, audience: str | None) -> list[CatalogueEntry]:
    """The domains that are offered to or listed for `audience`, and then the public ones."""
    described = DomainDescriptions(db).all()
    public = PublicDomains(db).served(site, times.now())
    private = {pair for pair, one in described.items() if audience in one.listed_for}
    for record in ContractRepository(db).with_partner(audience) if audience else ():
        if record.outbound and not record.offer.open and record.in_force(times.now()):
            private.update(record.offer.pairs)
    return [
        CatalogueEntry(
            *pair, one.title, one.description, licence_of(db, site, pair), pair in public
        )
        for pair in (*sorted(private - public), *sorted(public))
        for one in [described.get(pair, DomainDescription())]
    ]


def check_listing(statement: Statement, audience: str) -> tuple[KeyHistory, Listing]:
    signer, listing = statement.check(Listing)
    if listing.audience != audience:
        raise Refused("The catalogue is for another site.")
    is_sound = listing.omitted >= 0 and 0 <= listing.issued < 1 << 57
    for entry in listing.entries:
        public_key(entry.source)
        texts = entry.title, entry.description, entry.licence
        is_sound &= (domain_name(entry.domain), checked_texts(*texts)) == (entry.domain, texts)
    if not is_sound:
        raise Refused("The catalogue is ill-formed.")
    return signer, listing


class Listings(Repository):
    """Stores what each partner last listed for this site."""

    def of(self, site: str) -> Listing | None:
        data = self._value("SELECT statement FROM listings WHERE site = ?", (site,))
        return msgspec.msgpack.decode(data, type=Statement).read(Listing) if data else None

    def put(self, site: str, statement: Statement) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO listings (site, statement) VALUES (?, ?)",
            (site, msgspec.msgpack.encode(statement)),
        )


own_tables(__name__, "listings", on_purge=None)
