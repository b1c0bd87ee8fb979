"""One crawl, from its request to its report."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import trio
from msgspec.structs import replace

from factmesh.api.crawls import CrawlRequest, Report
from factmesh.crawler.fetch.documents import CLAIMS, DocumentFetcher
from factmesh.crawler.fetch.ipfs import IpfsFetcher, LinkedGateway
from factmesh.crawler.fetch.web import WebFetcher
from factmesh.crawler.frontier import Bounds, Frontier
from factmesh.crawler.history import CrawlHistory
from factmesh.crawler.merge import known_status
from factmesh.crawler.merge.merger import Merger, withdraw_copies
from factmesh.crawler.merge.purged import PURGED, PurgedDocuments, uncache
from factmesh.crawler.model.graph import CrawlGraph, CrawlNode
from factmesh.crawler.model.links import gateway_link, is_web, predicates, with_parts
from factmesh.crawler.model.settings import CrawlSettings
from factmesh.crawler.parse.parse_pool import ParsePool, Pin
from factmesh.crawler.parse.parser import FetchedDocument
from factmesh.crawler.parse.validate import CrawlVerdict, DocumentGraph, check
from factmesh.crawler.repair.patches import Patcher
from factmesh.crawler.repair.suggestions import suggest
from factmesh.crawler.report.build import is_complete, report_of
from factmesh.exchange.context import ExchangeContext
from factmesh.exchange.ingest.context_fetch import ContextFetcher
from factmesh.fetch import FetchSession
from factmesh.fetch.guard import Origin, read_url
from factmesh.formats import times
from factmesh.ipfs.network import Sources
from factmesh.ipfs.sources import Gateway
from factmesh.runtime.tasks import first_cause
from factmesh.store.findings import original

_TRIES = 4
_UNSAVED_SECONDS = 0.3
_REPAIR_ROUNDS = 25
_ERASE_SECONDS = 60
_STEP_DOCUMENTS = 250


@dataclass(frozen=True)
class CrawlContext:
    """The services and settings that all of a site's crawls share."""

    exchange: ExchangeContext
    sources: Sources
    settings: CrawlSettings
    is_public: known_status.IsPublic
    merging: trio.Lock


class CrawlRun:
    """One run of a crawl: it fetches the documents, validates them, stores them and reports."""

    def __init__(
        self,
        context: CrawlContext,
        number: int,
        request: CrawlRequest,
        shapes: bytes | None,
        started: int,
    ) -> None:
        self.stage = "fetching"
        self.visited: Callable[[], int] = int
        self._context = context
        self._exchange = context.exchange
        self._number = number
        self._request = request
        self._shapes = shapes
        self._started = started
        self._bounds = bounds = Bounds(request, context.exchange.limits)
        maxima = int(bounds.most["depth"]), int(bounds.most["documents"])
        self._merger = Merger(context.exchange, request.domain, started)
        self._custody = predicates(context.settings.links)
        followed = with_parts(self._custody) if request.secondary else self._custody
        self._patcher = Patcher(context.exchange.workers, followed)
        self.graph = CrawlGraph(request.url, *maxima, reveal=request.reveal_links)

    async def run(self) -> Report:
        request, graph = self._request, self.graph
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._merger.seal_ahead)
                requests = await self._fetch()
                self.stage = "checking"
                retracted = await self._note_withdrawals()
                await self._forget_purged()
                nodes = await trio.to_thread.run_sync(graph.in_order)
                checked = [node for node in nodes if node.text]
                verdict = await self._check(checked)
                nursery.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise first_cause(group) from None
        cut_off, merged = self._bounds.passed, None
        patches = []
        if request.repair:
            suggested = await trio.to_thread.run_sync(suggest, graph, checked, verdict)
            patches = await self._patcher.patches(suggested)
        passes = is_complete(graph, cut_off) and not verdict.total
        if passes or (request.repair and await self._leave_out(checked, verdict)):
            self.stage = "storing"
            await self._exchange.database.write(
                lambda db: CrawlHistory(db).begin_storing(self._number)
            )
            async with self._context.merging:
                merged = await self._merger.merge(nodes)
        begun = self._number, request, self._started
        found = graph, checked, verdict, cut_off
        return await trio.to_thread.run_sync(
            report_of, *begun, *found, merged, retracted, requests, patches
        )

    def _on_read(self, node: CrawlNode, source: FetchedDocument | None) -> None:
        self._merger.expect(node)
        if source and self._request.repair:
            self._patcher.keep(node, source)

    async def _fetch(self) -> int:
        """Fetch and parse every reachable document, and return the number of requests."""
        exchange, context = self._exchange, self._context
        request, bounds = self._request, self._bounds
        linked = gateway_link(request.url)
        root = read_url(linked.gateway if linked else request.url) if is_web(request.url) else None
        allowed = list(request.allow_hosts)
        if root and (origin := Origin.of(root)).is_plainly_private:
            allowed.append(origin.host_and_port)  # The operator has typed that very address.
        downloaded = bounds.counter("bytes")
        async with (
            FetchSession(context.sources.fetcher, allowed, _TRIES, downloaded) as session,
            context.sources.open(request.gateways, downloaded, request.allow_hosts) as network,
        ):
            # A site that lists its claims by CID is the likeliest to have them.
            own = root and (root.path.endswith(CLAIMS) or root.raw_path == b"/")
            hints = [Gateway(session, str(root.join(".")))] if root and own and not linked else []
            spend = bounds.counter("bytes")
            by_gateway: dict[str | None, IpfsFetcher] = {}

            def ipfs(gateway: str | None) -> IpfsFetcher:
                """The host of a gateway link is asked first, and only for what links name there."""
                if gateway not in by_gateway:
                    host = LinkedGateway(session, gateway) if gateway else None
                    race = network.race([host, *hints] if host else hints)
                    by_gateway[gateway] = IpfsFetcher(exchange.database, race, spend, host)
                return by_gateway[gateway]

            web = WebFetcher(exchange.database, session, self._started)
            site = exchange.keyring.identity.site
            origins = known_status.Origins(
                exchange.database.reader, site, request.domain, context.is_public
            )
            fetcher = DocumentFetcher(ipfs, network.names, web, session, origins.of, spend)
            parsers = ParsePool(exchange.workers, self._custody, others=request.secondary)

            def pin(secret: bool) -> Pin:
                fetch = partial(fetcher.context, secret=secret)
                return ContextFetcher(exchange, fetch, "crawl_contexts").pin

            pins = {False: pin(False), True: pin(True)}
            frontier = Frontier(
                self.graph, bounds, fetcher, parsers, pins, self._on_read, self._merger.stored_as
            )
            self.visited = lambda: frontier.visited

            def forget_failures() -> None:
                for blocks in by_gateway.values():
                    blocks.failures.clear()
                web.forget_failures()
                network.names.forget_failures()

            async def save() -> None:
                with trio.CancelScope(shield=True):  # A crawl that resumes starts from here.
                    await web.flush()
                    for blocks in list(by_gateway.values()):
                        await blocks.flush()

            async def keep_saving() -> None:
                while True:
                    await trio.sleep(_UNSAVED_SECONDS)
                    await save()

            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(keep_saving)
                    await frontier.run(request, forget_failures)
                    nursery.cancel_scope.cancel()
            finally:
                await save()
            return session.requests + network.requests

    async def _note_withdrawals(self) -> int:
        """Store the notices found, whatever the verdict. Returns how many copies they retract."""
        nodes, exchange, now = self.graph.nodes.values(), self._exchange, times.now()
        if rows := known_status.notices_in(nodes):
            await exchange.database.write(lambda db: known_status.remember_notices(db, rows))
        gone = [row[0] for row in rows]
        purges = known_status.notices_in(s for s in nodes if s.parsed and s.parsed.says_purged)
        for node in nodes:
            if node.origin.inputs or (node.parsed and node.parsed.signed):
                node.withdrawn = known_status.withdrawal(exchange.database.reader, node, now)
                if node.withdrawn and node.parsed and (signed := node.parsed.signed):
                    gone.append(original(signed[1].source, signed[0]))
                await trio.lowlevel.checkpoint()

        def withdraw(db: sqlite3.Connection) -> int:
            identity = exchange.keyring.identity
            purged = withdraw_copies(db, identity, [row[0] for row in purges], purged=True)
            return purged + withdraw_copies(db, identity, gone)

        return await exchange.database.write(withdraw) if gone else 0

    async def _forget_purged(self) -> None:
        database, nodes = self._exchange.database, self.graph.nodes
        purged = PurgedDocuments(database.reader, self._exchange.keyring.identity)
        met: list[CrawlNode] = []
        for number, node in enumerate(nodes.values()):
            met += purged.under(node, nodes)
            if not number % _STEP_DOCUMENTS:
                await trio.lowlevel.checkpoint()
        for node in met:
            node.withdrawn = node.withdrawn or PURGED
            node.parsed = node.parsed and replace(node.parsed, notes=())
        if met:
            await database.write(partial(uncache, met))
            with trio.move_on_after(_ERASE_SECONDS):  # A backup may be reading the log.
                await database.erase_traces()

    async def _check(self, nodes: list[CrawlNode]) -> CrawlVerdict:
        graphs = [DocumentGraph(node.base, node.text, node.grade == "secondary") for node in nodes]
        return await self._exchange.workers.call(
            "crawl_seconds", check, graphs, self._shapes, self._request.domain
        )

    async def _leave_out(self, nodes: list[CrawlNode], verdict: CrawlVerdict) -> bool:
        """Leave out violating documents until the rest conforms, and return whether it does."""
        for _ in range(_REPAIR_ROUNDS):
            if not verdict.total or not nodes:
                break
            for number in verdict.to_blame:
                nodes[number].left_out = True
            nodes = [node for node in nodes if node.text]
            verdict = await self._check(nodes)
        return not verdict.total
