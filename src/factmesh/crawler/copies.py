"""Sealing found documents as assertions that say "found there", and no more."""

import sqlite3
import zlib
from hashlib import sha256
from typing import NamedTuple

from factmesh import times
from factmesh.assertion import Assertion, Header, new_nonce, quads, seal
from factmesh.assertion.header import FM
from factmesh.assertion.quads import PROV, XSD
from factmesh.crawler.standing import is_too_old
from factmesh.crawler.trail import Stop
from factmesh.errors import Refused
from factmesh.exchange.repeats import FOUND_AT
from factmesh.exchange.worker import Worker
from factmesh.store import Log

FOUND_WHEN, GRADE, SIGNED_BY = (f"<{FM}{name}>" for name in ("foundWhen", "grade", "foundSignedBy"))
QUOTED_FROM = f"<{PROV}wasQuotedFrom>"


class Copy(NamedTuple):
    url: str
    grade: str
    text: str
    digest: bytes
    dates: tuple[int | None, int | None]
    follows: str | None
    """The domain's last copy from that URL, which it replaces unless that is withdrawn."""
    replaces: str | None
    restricted_by: tuple[str, ...]
    inputs: tuple[str, ...]
    """It is withdrawn and purged with these, even one that the site gets only later."""
    signed: tuple[str, str] | None
    """The source and the CID of the assertion that it is a copy of."""


class Sealed(NamedTuple):
    """A crawl holds all of these until its end, so their files are compressed."""

    cid: str
    header: Header
    packed: bytes

    def opened(self) -> Assertion:
        return Assertion(self.cid, self.header, zlib.decompress(self.packed))


class Held(NamedTuple):
    digest: bytes = b""
    grade: str = ""
    cid: str | None = None


def place(url: str) -> bytes:
    return sha256(url.encode(errors="replace")).digest()


def held(db: sqlite3.Connection, domain: str, url: str) -> Held:
    query = "SELECT digest, grade, cid FROM findings WHERE domain = ? AND place = ?"
    return Held(*db.execute(query, (domain, place(url))).fetchone() or ())


def digest_of(stop: Stop) -> bytes:
    cid = stop.reading.signed[0] if stop.reading and stop.reading.signed else ""
    said = " ".join((*stop.origin.inputs, *stop.origin.restricted_by, cid, stop.text))
    return sha256(said.encode()).digest()


def copy_of(db: sqlite3.Connection, stop: Stop, domain: str) -> Copy | str | None:
    """If the domain has it at that grade or a better one, its CID there, or None if retracted."""
    origin, digest = stop.origin, digest_of(stop)
    cid, theirs = stop.reading.signed if stop.reading and stop.reading.signed else ("", None)
    old_digest, old_grade, old = held(db, domain, stop.url)
    withdrawn = old and Log(db).has_notice(old)
    if old and digest == old_digest:
        if withdrawn:
            return None
        # The grades happen to be in the order of the alphabet.
        if old_grade <= stop.grade and not is_too_old(db, old):
            return old
    return Copy(
        stop.url,
        stop.grade,
        stop.text,
        digest,
        (theirs.valid_from, theirs.valid_until) if theirs else (None, None),
        old,
        None if withdrawn else old,
        origin.restricted_by,
        (*origin.inputs, cid) if theirs else origin.inputs,
        (theirs.source, cid) if theirs else None,
    )


def seal_all(worker: Worker, copies: list[Copy], domain: str, found: int) -> dict[str, Sealed]:
    when = f'"{times.write(found)}"^^<{XSD}dateTime>'
    sealed = {}
    for copy in copies:
        try:
            place = quads.iri(copy.url)
        except ValueError:
            place = quads.literal(copy.url)
        remarks = [(FOUND_AT, place), (FOUND_WHEN, when), (GRADE, quads.literal(copy.grade))]
        if copy.signed:
            remarks.append((SIGNED_BY, f"<{copy.signed[0]}>"))
            remarks.append((QUOTED_FROM, f"<ipfs://{copy.signed[1]}>"))
        header = Header(
            worker.identity.site,
            domain,
            new_nonce(),
            times.now(),
            valid_from=copy.dates[0],
            valid_until=copy.dates[1],
            revision_of=copy.replaces,
            derived_from=copy.restricted_by,
            kind="secondary" if copy.grade == "secondary" else "found",
        )
        try:
            assertion = seal(worker.identity, header, quads.split(copy.text), remarks)
            if len(assertion.data) > worker.limits.assertion_bytes:
                raise worker.limits.exceeded("assertion_bytes", "Its assertion")
        except Refused as error:
            raise Refused(f"{copy.url} cannot be stored. {error}") from None
        sealed[copy.url] = Sealed(assertion.cid, assertion.header, zlib.compress(assertion.data, 1))
    return sealed
