"""The traversal of a crawl, and its limits."""

import sqlite3
from collections import deque
from collections.abc import Callable

import trio

from factmesh.api.crawls import CrawlRequest, Status
from factmesh.config.limits import Limits
from factmesh.crawler.fetch.documents import SECRET, DocumentFetcher
from factmesh.crawler.model.graph import CrawlGraph, CrawlNode
from factmesh.crawler.parse.lost_sources import StoredAs, check_source
from factmesh.crawler.parse.parse_pool import ParsePool, Pin
from factmesh.crawler.parse.parser import FetchedDocument, Forged, Unreadable
from factmesh.errors import FactmeshError, NotFound, TooLarge, Unavailable
from factmesh.exchange.workers.pool import NoWorker
from factmesh.fetch.guard import ForbiddenAddress
from factmesh.ipfs import BadBlock
from factmesh.store.blocks import NotKept

_AT_ONCE = 256
_LINK_BYTES = 200


class Bounds:
    """A crawl's limits, which its request can lower. Exceeding one cuts the crawl off."""

    def __init__(self, request: CrawlRequest, limits: Limits) -> None:
        asked = {
            "depth": request.max_depth,
            "documents": request.max_documents,
            "bytes": request.max_bytes,
            "seconds": request.max_seconds,
            "graph_bytes": None,
        }
        self.most: dict[str, float] = {}
        self._setters: dict[str, str] = {}
        for name, value in asked.items():
            limit = getattr(limits, f"crawl_{name}")
            lower = value is not None and value < limit
            self.most[name] = value if value is not None and lower else limit
            self._setters[name] = f"--max-{name}" if lower else f"limits.crawl_{name}"
        self.passed: str | None = None
        self.scope = trio.move_on_after(self.most["seconds"])

    def cut_off(self, name: str) -> None:
        self.passed = self.passed or f"{self._setters[name]} is {self.most[name]:,.10g}"

    def counter(self, name: str) -> Callable[[int], None]:
        spent = 0

        def spend(size: int) -> None:
            nonlocal spent
            if (spent := spent + size) > self.most[name]:
                self.cut_off(name)
                self.scope.cancel()

        return spend


class Frontier:
    """Fetches and parses every document that the root leads to, many at once."""

    def __init__(
        self,
        graph: CrawlGraph,
        bounds: Bounds,
        fetcher: DocumentFetcher,
        parsers: ParsePool,
        pins: dict[bool, Pin],
        on_read: Callable[[CrawlNode, FetchedDocument | None], None],
        stored_as: StoredAs,
    ) -> None:
        """`pins` maps a node's `secret` to the function that fetches its JSON-LD contexts."""
        self.visited = 0
        self._on_read = on_read
        self._stored_as = stored_as
        self._graph = graph
        self._bounds = bounds
        self._fetcher = fetcher
        self._parsers = parsers
        self._pins = pins
        self._grow = bounds.counter("graph_bytes")

    async def run(self, request: CrawlRequest, before_repair: Callable[[], None]) -> None:
        graph, bounds = self._graph, self._bounds
        with bounds.scope:
            await self._exhaust([graph.root])
            if request.repair:
                await self._repair(before_repair, secondary=False)
            if request.secondary:
                await self._exhaust(await trio.to_thread.run_sync(graph.expand_secondary))
                if request.repair:
                    await self._repair(before_repair, secondary=True)
        if bounds.scope.cancelled_caught:
            bounds.cut_off("seconds")
            await trio.to_thread.run_sync(graph.settle)
        elif graph.too_many or graph.too_deep:
            bounds.cut_off("documents" if graph.too_many else "depth")
        await trio.to_thread.run_sync(graph.drop_unconfirmed)
        await trio.to_thread.run_sync(graph.drop_copies)

    async def _repair(self, before: Callable[[], None], *, secondary: bool) -> None:
        """Retry the missing documents that fail the crawl, and look for any that have moved."""
        missing = self._missing(secondary)
        if secondary and missing:
            parts = await trio.to_thread.run_sync(self._graph.parts)
            missing = [node for node in missing if node.url in parts or node.status == "corrupt"]
        if missing:
            before()
            await self._exhaust(missing)
        for node in self._missing(secondary):
            if node.is_absent:
                node.moved_to = await self._fetcher.namesake(node)

    def _missing(self, secondary: bool) -> list[CrawlNode]:
        nodes = (n for n in self._graph.nodes.values() if (n.grade == "secondary") == secondary)
        return [node for node in nodes if node.status in ("missing", "corrupt")]

    async def _exhaust(self, nodes: list[CrawlNode]) -> None:
        pending, tasks = deque(nodes), 0

        def spawn() -> None:
            nonlocal tasks
            for _ in range(min(len(pending), _AT_ONCE - tasks)):
                tasks += 1
                nursery.start_soon(work, pending.popleft())

        async def work(node: CrawlNode | None) -> None:
            nonlocal tasks
            while node:
                await self._visit(node, nursery)
                pending.extend(self._graph.expand(node))
                node = pending.popleft() if pending else None
                spawn()
            tasks -= 1

        while pending:
            async with trio.open_nursery() as nursery:
                spawn()
            if nodes[0].grade != "secondary":
                pending.extend(await trio.to_thread.run_sync(self._graph.settle))

    async def _visit(self, node: CrawlNode, nursery: trio.Nursery) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        first, secret = node.status is None, node.secret
        node.withheld = node.is_absent = False
        node.reason = node.mend = None
        source = None
        try:
            result = await self._fetcher.visit(node)
            source = result if isinstance(result, FetchedDocument) else None
            if isinstance(result, FetchedDocument):
                result = await self._parsers.read(result, self._pins[secret], nursery)
            check_source(node, result, self._stored_as)
        except (NoWorker, NotKept, sqlite3.Error):
            raise
        except Exception as error:  # noqa: BLE001
            failure = error if isinstance(error, FactmeshError) else Unreadable.after(error)
            node.status, node.reason, node.mend = _status_of(failure), str(failure), failure.mend
            node.is_absent = type(failure) is NotFound
            node.withheld = secret and SECRET in node.reason
            if source and node.status == "unreadable":
                self._on_read(node, source)
            await trio.lowlevel.checkpoint()  # A refusal may be raised without any checkpoint.
        else:
            node.status, node.parsed = "ok", result
            self._grow(len(result.text) + _LINK_BYTES * len(result.links))
            self._on_read(node, source)
            if node is self._graph.root and not (result.triples or result.links or result.signed):
                node.status = "unreadable"
                node.reason = "It holds no facts: no JSON-LD, other RDF or signed assertion."
                node.mend = "Crawl an RDF form of it, such as PROV-O in Turtle or JSON-LD."
            if result.loses_links and node.grade != "secondary":
                node.status = "unreadable"
                node.reason = "It has a link of custody that cannot be followed."
        self.visited += first


def _status_of(error: FactmeshError) -> Status:
    match error:
        case BadBlock() | Forged():
            return "corrupt"
        case NotFound() | Unavailable():
            return "missing"
        case ForbiddenAddress() | TooLarge():
            return "refused"
    return "unreadable"
