"""Sealing crawled documents as assertions that state only where and when they were found."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from hashlib import sha256

from msgspec import Struct

from factmesh.assertion import FM, Assertion, Header, Quad, new_nonce, quads, seal
from factmesh.assertion.quads import XSD
from factmesh.crawler.model.graph import CrawlNode
from factmesh.crawler.model.links import has_cid
from factmesh.errors import Refused
from factmesh.exchange.core.originals import QUOTED_FROM
from factmesh.exchange.workers.process import Worker
from factmesh.formats import times
from factmesh.store import Log
from factmesh.store.annotations import COPY_KINDS, FOUND_AT, SIGNED_BY
from factmesh.store.findings import Findings, StoredCopy, place
from factmesh.store.packing import prepacked
from factmesh.store.slots import DIGITS, Slots, Withdrawal

FOUND_WHEN, GRADE = f"<{FM}foundWhen>", f"<{FM}grade>"

_LOOKUPS = 250


class Copy(Struct, frozen=True, gc=False):
    """A crawled document that is to be sealed and stored as an assertion."""

    url: str
    grade: str
    text: str
    digest: bytes
    slot: str
    dates: tuple[int | None, int | None]
    follows: str | None
    """The domain's last copy from this URL, which is replaced unless it is withdrawn."""
    replaces: str | None
    restricted_by: tuple[str, ...]
    inputs: tuple[str, ...]
    """The copy is withdrawn and purged with these assertions, even those that arrive later."""
    signed: tuple[str, str] | None
    """The source and the CID of the original, if the document is a signed assertion."""
    origin: str | None
    labels: tuple[str, ...]
    """The original's Skolem prefix, and its own label for each blank node of `text`."""


def stored_copy(db: sqlite3.Connection, domain: str, url: str) -> StoredCopy:
    return Findings(db).get(domain, place(url))


def stored_copies(db: sqlite3.Connection, domain: str, urls: list[str]) -> Iterator[StoredCopy]:
    for start in range(0, len(urls), _LOOKUPS):
        yield from Findings(db).among(domain, [*map(place, urls[start : start + _LOOKUPS])])


def digest_of(node: CrawlNode) -> bytes:
    cid = node.parsed.signed[0] if node.parsed and node.parsed.signed else ""
    said = " ".join((*node.origin.inputs, *node.origin.restricted_by, cid, node.text))
    return sha256(said.encode()).digest()


def slot_of(slots: Slots, node: CrawlNode, digest: bytes) -> str:
    """A document's slot. What a CID names is the same document, however it is parsed."""
    is_fixed = has_cid(node.url) and not node.origin.inputs
    return slots.of_document(place(node.url), b"" if is_fixed else digest)


def still_holds(db: sqlite3.Connection, withdrawal: Withdrawal, url: str) -> bool:
    """Whether no copy from a URL has been stored since one was withdrawn, in that domain."""
    cid = stored_copy(db, withdrawal.domain, url).cid
    last = Log(db).header(cid) if cid else None
    return last is None or last.issued <= withdrawal.issued


def crawl_withdrawals(slots: Slots) -> dict[str, list[Withdrawal]]:
    """The operator's withdrawals of crawled copies, by slot. A restore may have lost the copies."""
    found = defaultdict(list)
    for one in slots.withdrawals():
        if one.kind in COPY_KINDS:
            found[one.slot].append(one)
    return dict(found)


def copy_of(
    db: sqlite3.Connection, slots: Slots, node: CrawlNode, stored: StoredCopy
) -> Copy | str | None:
    """A document's copy to store, or an equivalent stored copy's CID, or None if retracted."""
    origin, digest = node.origin, digest_of(node)
    cid, theirs = node.parsed.signed if node.parsed and node.parsed.signed else ("", None)
    prefix, labels = (node.parsed.origin, node.parsed.labels) if node.parsed else (None, ())
    old_digest, old_grade, old = stored
    withdrawn = old and Log(db).has_notice(old)
    if old and digest == old_digest:
        if withdrawn:
            return None
        # The grades, best first, are in alphabetical order.
        fresh = old_grade <= node.grade and not Log(db).visibility.is_too_old(old)
        if fresh and not (labels and _has_own_nodes(db, old)):
            return old
    return Copy(
        node.url,
        node.grade,
        node.text,
        digest,
        slot_of(slots, node, digest),
        (theirs.valid_from, theirs.valid_until) if theirs else (None, None),
        old,
        None if withdrawn else old,
        origin.restricted_by,
        (*origin.inputs, cid) if theirs else origin.inputs,
        (theirs.source, cid) if theirs else None,
        prefix,
        labels,
    )


def _has_own_nodes(db: sqlite3.Connection, cid: str) -> bool:
    """Whether a stored copy renamed its original's blank nodes, and so duplicates values."""
    entry = Log(db).get(cid)
    return bool(entry and entry.is_live and entry.assertion.origin == entry.assertion.header.node)


def _content(copy: Copy) -> tuple[list[Quad], str | None]:
    """The graph and its Skolem prefix, which are the same in every crawl of one document."""
    graph = quads.split(copy.text)
    if copy.origin:
        own = {f"_:b{number}": label for number, label in enumerate(copy.labels)}
        graph = [(own.get(s, s), p, own.get(o, o), own.get(g, g)) for s, p, o, g in graph]
        return graph, copy.origin
    if "_:" not in copy.text:
        return graph, None
    return graph, f"{FM}id:{sha256(place(copy.url) + copy.text.encode()).hexdigest()[:40]}"


def seal_all(worker: Worker, copies: list[Copy], domain: str, found: int) -> list[Assertion]:
    when = f'"{times.write(found)}"^^<{XSD}dateTime>'
    sealed = []
    for copy in copies:
        try:
            place = quads.iri(copy.url)
        except ValueError:
            place = quads.literal(copy.url)
        annotations = [(FOUND_AT, place), (FOUND_WHEN, when), (GRADE, quads.literal(copy.grade))]
        if copy.signed:
            annotations.append((SIGNED_BY, f"<{copy.signed[0]}>"))
            annotations.append((QUOTED_FROM, f"<ipfs://{copy.signed[1]}>"))
        header = Header(
            worker.identity.site,
            domain,
            copy.slot + new_nonce()[DIGITS:],
            times.now(),
            valid_from=copy.dates[0],
            valid_until=copy.dates[1],
            revision_of=copy.replaces,
            derived_from=copy.restricted_by,
            kind="secondary" if copy.grade == "secondary" else "found",
        )
        content, origin = _content(copy)
        try:
            assertion = seal(worker.identity, header, content, annotations, origin)
            if len(assertion.data) > worker.limits.assertion_bytes:
                raise worker.limits.exceeded("assertion_bytes", "Its assertion")
        except Refused as error:
            raise Refused(f"{copy.url} cannot be stored. {error}") from None
        sealed.append(assertion)
    # A crawl keeps its copies in memory until it ends. A loop of its own stays in the CPU cache.
    return [*map(prepacked, sealed)]
