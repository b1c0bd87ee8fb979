"""Sealing found documents as assertions that say "found there", and no more."""

import sqlite3
from hashlib import sha256
from typing import NamedTuple

from factmesh import times
from factmesh.assertion import Assertion, Header, new_nonce, quads, seal
from factmesh.assertion.header import FM
from factmesh.assertion.quads import PROV, XSD
from factmesh.crawler.trail import Stop
from factmesh.errors import Refused
from factmesh.exchange.worker import Worker
from factmesh.store import Log

FOUND_AT, FOUND_WHEN, GRADE = (f"<{FM}{name}>" for name in ("foundAt", "foundWhen", "grade"))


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
    signed: tuple[str, str] | None
    """The source and the CID of the assertion that it is a copy of."""


class Held(NamedTuple):
    digest: bytes = b""
    grade: str = ""
    cid: str | None = None


def place(url: str) -> bytes:
    return sha256(url.encode(errors="replace")).digest()


def held(db: sqlite3.Connection, domain: str, url: str) -> Held:
    query = "SELECT digest, grade, cid FROM findings WHERE domain = ? AND place = ?"
    return Held(*db.execute(query, (domain, place(url))).fetchone() or ())


def copy_of(db: sqlite3.Connection, stop: Stop, domain: str) -> Copy | str | None:
    """If the domain has it at that grade or a better one, its CID there, or None if retracted."""
    origin, log = stop.origin, Log(db)
    cid, theirs = stop.reading.signed if stop.reading and stop.reading.signed else ("", None)
    said = " ".join((*origin.inputs, *origin.restricted_by, cid, stop.text))
    digest = sha256(said.encode()).digest()
    old_digest, old_grade, old = held(db, domain, stop.url)
    withdrawn = old and log.is_withdrawn(old)
    # The grades happen to be in the order of the alphabet. What was retracted stays so.
    if digest == old_digest and (old_grade <= stop.grade or withdrawn):
        return None if withdrawn else str(old)
    return Copy(
        stop.url,
        stop.grade,
        stop.text,
        digest,
        (theirs.valid_from, theirs.valid_until) if theirs else (None, None),
        old,
        None if withdrawn else old,
        origin.restricted_by,
        origin.inputs,
        (theirs.source, cid) if theirs else None,
    )


def seal_all(worker: Worker, copies: list[Copy], domain: str, found: int) -> dict[str, Assertion]:
    when = f'"{times.write(found)}"^^<{XSD}dateTime>'
    sealed = {}
    for copy in copies:
        try:
            place = quads.iri(copy.url)
        except ValueError:
            place = quads.literal(copy.url)
        remarks = [(FOUND_AT, place), (FOUND_WHEN, when), (GRADE, quads.literal(copy.grade))]
        if copy.signed:
            remarks.append((f"<{FM}foundSignedBy>", f"<{copy.signed[0]}>"))
            remarks.append((f"<{PROV}wasQuotedFrom>", f"<ipfs://{copy.signed[1]}>"))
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
        sealed[copy.url] = assertion
    return sealed
