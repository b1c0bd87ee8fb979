"""Storing a crawl's documents in a domain."""

import sqlite3
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import trio

from factmesh.assertion import Assertion
from factmesh.crawler.merge.copies import (
    Copy,
    copy_of,
    crawl_withdrawals,
    seal_all,
    still_holds,
    stored_copies,
    stored_copy,
)
from factmesh.crawler.model.graph import CrawlNode
from factmesh.crawler.model.links import is_mutable
from factmesh.errors import FactmeshError, Unavailable
from factmesh.exchange.context import ExchangeContext
from factmesh.exchange.core import notices
from factmesh.exchange.core.returned_copies import adopt_copies
from factmesh.keys import Identity
from factmesh.runtime.tasks import shielded_for
from factmesh.store import Log
from factmesh.store.findings import Findings, original, place
from factmesh.store.restore_record import Restore
from factmesh.store.slots import Slots, Withdrawal

_BATCH_DOCUMENTS = 250
_BATCH_BYTES = 4 << 20
_AHEAD_SECONDS = 5
_WRITE_BYTES = 32 << 20


class Merged(NamedTuple):
    """How many documents a crawl stored, found unchanged, and skipped as retracted.

    `emptied` counts the copies that it retracted because their documents have no triples now.
    """

    stored: int = 0
    unchanged: int = 0
    retracted: int = 0
    emptied: int = 0


class Merger:
    """Seals a crawl's documents in the workers, and stores the new and changed ones."""

    def __init__(self, context: ExchangeContext, domain: str, found: int) -> None:
        self._context = context
        self._domain = domain
        self._found = found
        self._sealed: dict[Copy, Assertion] = {}
        self._signer = context.keyring.identity.key.did
        self._slots = Slots(context.database.reader, context.keyring.identity)
        self._withdrawals: dict[str, list[Withdrawal]] = {}
        self._began = context.database.head
        self._read: list[CrawlNode] = []
        self._batch_is_full = trio.Event()

    def expect(self, node: CrawlNode) -> None:
        self._read.append(node)
        if len(self._read) >= _BATCH_DOCUMENTS:
            self._batch_is_full.set()

    def stored_as(self, url: str) -> str | None:
        """The CID of the domain's copy of a URL, unless that copy is withdrawn."""
        db = self._context.database.reader
        cid = stored_copy(db, self._domain, url).cid
        return cid if cid and not Log(db).is_withdrawn(cid) else None

    async def seal_ahead(self) -> None:
        """Seal documents while the crawl waits for the network. `merge` uses those still wanted."""
        while True:
            await self._batch_is_full.wait()
            nodes = self._read[-_BATCH_DOCUMENTS:]
            del self._read[-_BATCH_DOCUMENTS:]
            if len(self._read) < _BATCH_DOCUMENTS:
                self._batch_is_full = trio.Event()
            copies = self._copies_of(nodes).values()
            new = [copy for copy in copies if isinstance(copy, Copy) and not copy.replaces]
            # Cancelling a job kills its worker, and a short job ends sooner than a new worker
            # starts.
            for batch in _batches(new, _BATCH_BYTES)[:1]:
                with shielded_for(_AHEAD_SECONDS), suppress(FactmeshError):
                    await self._seal(batch)

    async def merge(self, nodes: list[CrawlNode]) -> Merged:
        """Seal every document, then store them. A rerun stores only what is still missing."""
        database, identity = self._context.database, self._context.keyring.identity
        if Restore.read(database.reader):
            await database.write(partial(adopt_copies, identity, self._domain))
        self._withdrawals = crawl_withdrawals(self._slots)
        copies: dict[CrawlNode, Copy] = {}
        emptied: dict[CrawlNode, str] = {}
        for start in range(0, len(nodes), _BATCH_DOCUMENTS):
            some = nodes[start : start + _BATCH_DOCUMENTS]
            for node, copy in self._copies_of(some).items():
                if isinstance(copy, Copy):
                    copies[node] = copy
                else:
                    node.stored = copy
            for node in some:
                is_empty = node.parsed and not node.parsed.text and node.status == "ok"
                if is_empty and is_mutable(node.url) and (old := self.stored_as(node.url)):
                    emptied[node] = old
            await trio.lowlevel.checkpoint()
        if identity.key.did != self._signer:
            self._sealed.clear()
        await self._seal_in_workers([copy for copy in copies.values() if copy not in self._sealed])
        for batch in _batches(list(copies.values()), _WRITE_BYTES, len(copies)):
            pairs = [(copy, self._sealed[copy]) for copy in batch]
            await database.write(partial(_store, identity, self._domain, pairs, self._began))
        if emptied:
            await database.write(partial(_forget, identity, self._domain, emptied))
        for node, old in emptied.items():
            node.reason = f"It has no triples of its own now, so its copy {old} was retracted."
        for node, copy in copies.items():
            node.stored = self._sealed[copy].cid
        self._sealed.clear()
        had = [bool(node.stored) for node in nodes if node.text and node not in copies]
        return Merged(len(copies), sum(had), len(had) - sum(had), len(emptied))

    def _copies_of(self, nodes: list[CrawlNode]) -> dict[CrawlNode, Copy | str | None]:
        db, nodes = self._context.database.reader, [node for node in nodes if node.text]
        stored = stored_copies(db, self._domain, [node.url for node in nodes])
        found = {x: copy_of(db, self._slots, x, old) for x, old in zip(nodes, stored, strict=True)}
        for node, copy in found.items() if self._withdrawals else ():
            named = self._withdrawals.get(copy.slot, []) if isinstance(copy, Copy) else []
            if any(one.domain == self._domain and still_holds(db, one, node.url) for one in named):
                found[node] = None
        return found

    async def _seal_in_workers(self, copies: list[Copy]) -> None:
        batches = _batches(copies, _BATCH_BYTES)
        failures: list[FactmeshError] = []

        async def work() -> None:
            try:
                while batches and not failures:
                    await self._seal(batches.pop())
            except FactmeshError as error:
                failures.append(error)

        async with trio.open_nursery() as nursery:
            for _ in range(self._context.workers.count):
                nursery.start_soon(work)
        if failures:
            raise failures[0]

    async def _seal(self, batch: list[Copy]) -> None:
        call = self._context.workers.call
        sealed = await call("message_seconds", seal_all, batch, self._domain, self._found)
        self._sealed.update(zip(batch, sealed, strict=True))


def _batches(copies: list[Copy], size: int, count: int = _BATCH_DOCUMENTS) -> list[list[Copy]]:
    batches: list[list[Copy]] = []
    budget = 0
    for copy in copies:
        if budget <= 0 or len(batches[-1]) >= count:
            batches.append([])
            budget = size
        batches[-1].append(copy)
        budget -= len(copy.text)
    return batches


def _store(
    identity: Identity,
    domain: str,
    pairs: list[tuple[Copy, Assertion]],
    began: int,
    db: sqlite3.Connection,
) -> None:
    log = Log(db)
    purged = {one.slot for one in Slots(db, identity).withdrawals(began) if one.purged}
    stored = stored_copies(db, domain, [copy.url for copy, _ in pairs])
    for (copy, _), old in zip(pairs, stored, strict=True):
        if old.cid != copy.follows:
            raise Unavailable(f"Another member has stored {copy.url} meanwhile.")
        if copy.slot in purged or any(map(log.is_purged, copy.inputs)):
            raise Unavailable("One of its documents has been purged meanwhile.")
    log.append(sealed for _, sealed in pairs if not sealed.header.revision_of)
    for copy, assertion in pairs:
        if assertion.header.revision_of:
            notices.supersede(db, identity, assertion)
        if copy.inputs or copy.restricted_by:
            log.derivations.record(assertion, copy.inputs)
        if any(map(log.is_withdrawn, copy.inputs)):  # That happened while the crawl ran.
            notices.retract(db, identity, assertion.cid)
    rows = []
    for copy, sealed in pairs:
        key = domain, place(copy.url)
        signed = copy.signed and original(*copy.signed)
        rows.append((*key, copy.digest, copy.grade, sealed.cid, signed))
    Findings(db).put(rows)


def _forget(
    identity: Identity, domain: str, emptied: dict[CrawlNode, str], db: sqlite3.Connection
) -> None:
    """Retract the old copies of URLs that have stopped giving any RDF of their own."""
    for node, cid in emptied.items():
        if not Log(db).is_withdrawn(cid):
            notices.retract(db, identity, cid)
            Findings(db).remove(domain, place(node.url))


def withdraw_copies(
    db: sqlite3.Connection, identity: Identity, originals: list[str], *, purged: bool = False
) -> int:
    """Retract the copies of withdrawn assertions, in any domain. Returns how many were current."""
    count = 0
    for key in originals:
        for cid in Findings(db).copies_of(key):
            stood = not Log(db).is_withdrawn(cid)
            if purged or stood:
                notices.retract(db, identity, cid, purged=purged)
            count += stood
    return count
