"""Fetching and reading all that a root leads to, many documents at once and within limits."""

from collections import deque
from collections.abc import Callable

import trio

from factmesh.crawler.readers import Readers
from factmesh.crawler.reading import Forged, Found
from factmesh.crawler.settings import Order
from factmesh.crawler.trail import Stop, Trail
from factmesh.crawler.visiting import Secret, Visitor
from factmesh.errors import FactmeshError, NotFound, TooLarge, Unavailable
from factmesh.exchange.fetches import Fetches
from factmesh.fetch.guard import Barred
from factmesh.ipfs import BadBlock
from factmesh.limits import Limits
from factmesh.replies.crawls import Status

_AT_ONCE = 256
_LINK_BYTES = 200


class Bounds:
    """A crawl's limits. Its order can lower them, and passing one cuts the crawl off."""

    def __init__(self, order: Order, limits: Limits) -> None:
        asked = {
            "depth": order.max_depth,
            "documents": order.max_documents,
            "bytes": order.max_bytes,
            "seconds": order.max_seconds,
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


class Traversal:
    def __init__(
        self, trail: Trail, bounds: Bounds, visitor: Visitor, readers: Readers, contexts: Fetches
    ) -> None:
        self.visited = 0
        self._trail = trail
        self._bounds = bounds
        self._visitor = visitor
        self._readers = readers
        self._contexts = contexts
        self._grow = bounds.counter("graph_bytes")

    async def run(self, order: Order, before_repair: Callable[[], None]) -> None:
        trail, bounds = self._trail, self._bounds
        with bounds.scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._readers.run)
                await self._exhaust([trail.root])
                if order.repair and (missing := self._missing()):
                    before_repair()
                    await self._exhaust(missing)
                if order.secondary:
                    await self._exhaust(trail.aside())
                nursery.cancel_scope.cancel()
        if bounds.scope.cancelled_caught:
            bounds.cut_off("seconds")
            trail.settle()
        elif trail.too_many or trail.too_deep:
            bounds.cut_off("documents" if trail.too_many else "depth")
        trail.drop_copies()

    def _missing(self) -> list[Stop]:
        stops = self._trail.stops.values()
        missing = [stop for stop in stops if stop.status in ("missing", "corrupt")]
        self.visited -= len(missing)
        return missing

    async def _exhaust(self, stops: list[Stop]) -> None:
        waiting, tasks = deque(stops), 0

        def hire() -> None:
            nonlocal tasks
            for _ in range(min(len(waiting), _AT_ONCE - tasks)):
                tasks += 1
                nursery.start_soon(work, waiting.popleft())

        async def work(stop: Stop | None) -> None:
            nonlocal tasks
            while stop:
                await self._visit(stop)
                waiting.extend(self._trail.onward(stop))
                stop = waiting.popleft() if waiting else None
                hire()
            tasks -= 1

        while waiting:
            async with trio.open_nursery() as nursery:
                hire()
            if stops[0].grade != "secondary":
                waiting.extend(self._trail.settle())

    async def _visit(self, stop: Stop) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        stop.held_back = False
        try:
            found = await self._visitor.visit(stop)
            if isinstance(found, Found):
                found = await self._readers.read(found, self._contexts)
        except FactmeshError as error:
            stop.status, stop.reason = _status_of(error), str(error)
            stop.held_back = isinstance(error, Secret) and stop.secret
        else:
            stop.status, stop.reason, stop.reading = "ok", None, found
            self._grow(len(found.text) + _LINK_BYTES * len(found.links))
            if stop is self._trail.root and not (found.triples or found.links or found.signed):
                stop.status = "unreadable"
                stop.reason = "It holds no facts: no JSON-LD, other RDF or signed assertion."
        self.visited += 1


def _status_of(error: FactmeshError) -> Status:
    match error:
        case BadBlock() | Forged():
            return "corrupt"
        case NotFound() | Unavailable():
            return "missing"
        case Barred() | TooLarge():
            return "refused"
    return "unreadable"
