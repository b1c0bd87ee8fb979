"""What this site knows of a crawled document: who may have a copy, and whether it is withdrawn."""

import sqlite3
from collections.abc import Callable, Iterable

from factmesh.assertion import Assertion, Header
from factmesh.crawler.model.graph import CrawlNode, LocalOrigin
from factmesh.ipfs import Cid, file_cid
from factmesh.store import Log, own_tables, signer_of
from factmesh.store.blocks import Blocks
from factmesh.store.findings import original

IsPublic = Callable[[int], bool]
"""Whether the release check lets anyone have the entry at a position of the log."""


class Origins:
    """Looks up the restrictions on documents that a crawl reads from the site's own store."""

    def __init__(self, db: sqlite3.Connection, site: str, domain: str, is_public: IsPublic) -> None:
        self._blocks = Blocks(db)
        self._log = Log(db)
        self._own = site, domain
        self._is_public = is_public
        self._entries: dict[int, tuple[tuple[bool, bool, bool], str]] = {}

    def of(self, cid: Cid) -> LocalOrigin:
        owners = self._blocks.owners(cid)
        if owners.fetched and not owners.assertions:
            return LocalOrigin()
        if positions := owners.assertions or owners.files:
            (_, public, _), owner = max(map(self._entry, positions))
            private = not public and bool(owners.assertions)
            return LocalOrigin((owner,), () if public else (owner,), private)
        # An upload that no assertion names yet. It is restricted by a CID that no log holds.
        return LocalOrigin((), () if cid.inline is not None else (file_cid(cid.multihash),))

    def _entry(self, position: int) -> tuple[tuple[bool, bool, bool], str]:
        """An entry's rank among the owners of a block, and the entry's CID."""
        if position not in self._entries:
            entry = self._log.at(position)
            header = entry.assertion.header
            is_own = (header.source, header.domain) == self._own
            rank = entry.is_live, self._is_public(position), is_own
            self._entries[position] = rank, entry.assertion.cid
        return self._entries[position]


def notices_in(nodes: Iterable[CrawlNode]) -> list[tuple[str, str, str | None]]:
    """The notices among crawled documents: each one's target key, CID and replacement."""
    signed = (node.parsed.signed for node in nodes if node.parsed and node.parsed.signed)
    return [
        (original(header.source, header.retracts), cid, header.replaced_by)
        for cid, header in signed
        if header.retracts
    ]


def remember_notices(db: sqlite3.Connection, rows: list[tuple[str, str, str | None]]) -> None:
    db.executemany(
        "INSERT OR IGNORE INTO met_notices (original, notice, replaced_by) VALUES (?, ?, ?)", rows
    )


def withdrawal(db: sqlite3.Connection, node: CrawlNode, now: int) -> str | None:
    """Why the content of a document no longer counts, as far as this site knows."""
    log = Log(db)
    if node.parsed and node.parsed.signed and node.parsed.kind != "notice":
        cid, header = node.parsed.signed
        if reason := _noticed(db, cid, header):
            return reason
        if log.visibility.is_too_old(cid):
            return "past its domain's age limit at this site"
        if signer_of(header) in log.visibility.distrusted():
            return "signed by a key that this site distrusts"
        if log.visibility.is_any_restricted([cid]):
            return "derived from an assertion that is hidden at this site"
        if header.transient or (header.valid_until or now + 1) <= now:
            return "transient" if header.transient else "expired"
    for owner in node.origin.inputs:
        if log.is_withdrawn(owner) or log.visibility.is_any_restricted([owner]):
            return f"added under {owner}, which is withdrawn"
    return None


def _noticed(db: sqlite3.Connection, cid: str, header: Header) -> str | None:
    query = "SELECT notice, replaced_by FROM met_notices WHERE original = ?"
    known = db.execute(query, (original(header.source, cid),)).fetchall()
    for notice in Log(db).notices(Assertion(cid, header, b"")):
        known.append((notice.cid, notice.header.replaced_by))
    for notice_cid, replacement in sorted(known, key=lambda row: not row[1]):
        return f"superseded by {replacement}" if replacement else f"retracted by {notice_cid}"
    return None


own_tables(__name__, "met_notices", on_purge=None)
