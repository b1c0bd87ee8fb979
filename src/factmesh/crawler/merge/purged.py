"""Purged documents that a crawl meets again. They are not validated, stored or cached."""

import sqlite3
from collections import defaultdict

from factmesh.crawler.fetch.web import uncache_pages
from factmesh.crawler.merge.copies import crawl_withdrawals, digest_of, slot_of, still_holds
from factmesh.crawler.model.graph import CrawlNode
from factmesh.keys import Identity
from factmesh.store import Log
from factmesh.store.blocks import Blocks
from factmesh.store.findings import Findings, place
from factmesh.store.purges import have_members_erase_traces
from factmesh.store.slots import Slots

PURGED = "purged at this site"


class PurgedDocuments:
    """Recognises the crawled documents that the operator has purged."""

    def __init__(self, db: sqlite3.Connection, identity: Identity) -> None:
        self._log = Log(db)
        self._slots = Slots(db, identity)
        self._withdrawals = crawl_withdrawals(self._slots)
        self._digests: dict[bytes, set[bytes]] = defaultdict(set)
        for where, digest in Findings(db).purged():
            self._digests[where].add(digest)

    def under(self, node: CrawlNode, nodes: dict[str, CrawlNode]) -> list[CrawlNode]:
        """The nodes to treat as purged: `node` if it is, and the files that only it attaches."""
        signed = node.parsed and node.parsed.signed
        if not (self._had_copy(node) or (signed and self._log.is_purged(signed[0]))):
            return []
        files = [nodes.get(f"ipfs://{cid}") for cid in signed[1].attachments] if signed else []
        return [node, *(file for file in files if file and file.parsed and not file.origin.inputs)]

    def _had_copy(self, node: CrawlNode) -> bool:
        """Whether a purged copy had this node's content, unchanged and not added again since.

        The notices tell of a copy that a restore has lost, and the digests of one with no slot.
        """
        if not (node.text and (self._digests or self._withdrawals)):
            return False
        digest, digests = digest_of(node), self._digests.get(place(node.url), ())
        known = {slot_of(self._slots, node, other) for other in digests}
        slot = slot_of(self._slots, node, digest)
        purges = (one for one in self._withdrawals.get(slot, ()) if one.purged)
        return slot in known or any(still_holds(self._log.db, one, node.url) for one in purges)


def uncache(nodes: list[CrawlNode], db: sqlite3.Connection) -> None:
    for node in nodes:
        if node.cid:
            Blocks(db).uncache(node.cid)
    have_members_erase_traces(db)
    uncache_pages(db, {url for node in nodes for url in (node.url, node.base)})
