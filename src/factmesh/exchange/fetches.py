"""Fetching and pinning the contexts that one request turns out to need."""

import trio

from factmesh.errors import FactmeshError
from factmesh.exchange import contexts
from factmesh.exchange.parts import Parts


class Fetches:
    """A thousand lines with one context ask for it once."""

    def __init__(self, parts: Parts, get: contexts.Get, limit: str = "request_fetches") -> None:
        self._parts = parts
        self._get = get
        self._limit = limit
        self._tried: dict[str, FactmeshError | None] = {}
        self._lock = trio.Lock()

    async def pin(self, url: str) -> FactmeshError | None:
        """Returns why that failed, if it did."""
        limits = self._parts.limits
        async with self._lock:
            if url not in self._tried:
                if len(self._tried) >= getattr(limits, self._limit):
                    return limits.exceeded(self._limit, "The number of new contexts")
                try:
                    location, document = await contexts.fetch_context(self._get, url, limits)
                    await self._parts.configure(
                        lambda db: contexts.pin(db, url, location, document, replace=False)
                    )
                    self._tried[url] = None
                except FactmeshError as error:
                    self._tried[url] = error
            return self._tried[url]
