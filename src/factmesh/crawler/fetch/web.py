"""Fetching web documents."""

import sqlite3
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import httpx
import msgspec
import trio

from factmesh.config.limits import Limits
from factmesh.crawler.fetch.robots import Robots
from factmesh.crawler.model.links import as_iri
from factmesh.crawler.parse.sniff import DATA, HTML, START_BYTES, may_hold_facts
from factmesh.errors import FactmeshError, Refused, Unavailable
from factmesh.fetch import Fetched, FetchSession
from factmesh.fetch.guard import ForbiddenAddress, Origin, read_url
from factmesh.fetch.location import Location
from factmesh.fetch.session import AGENT, check_status
from factmesh.fetch.wire import HttpConnection
from factmesh.formats import media_types, times
from factmesh.store import Database, PurgeBatch, own_tables
from factmesh.store.blocks import lacks_room

ACCEPT = (
    f"{media_types.JSON_LD}, {media_types.TURTLE};q=0.9, {media_types.N_QUADS};q=0.9, "
    f"{media_types.TRIG};q=0.9, {media_types.N_TRIPLES};q=0.9, {media_types.RDF_XML};q=0.8, "
    f"{media_types.JSON};q=0.5, {HTML};q=0.4, */*;q=0.1"
)

MOVED_TO = "moved to"
"""The key, among a page's headers, of the URL that permanent redirects have led to."""

_KEPT_HEADERS = ("content-type", "etag", "last-modified", "link", MOVED_TO)
_CONDITIONS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}
_ROBOTS_BYTES = 500 << 10
_UNSAVED_BYTES = 8 << 20
_SHORT_ROBOTS_BYTES = 2000
_CRAWL = "crawl"
"""The key, among a cached page's headers, of the start time of the crawl that fetched it."""


class _Page(NamedTuple):
    url: str
    fetched: int
    size: int
    location: str
    headers: bytes
    body: bytes

    def as_fetched(self) -> Fetched:
        return Fetched(self.location, self.body, msgspec.json.decode(self.headers))


class WebFetcher:
    """Fetches pages with conditional requests and a cache, and obeys robots.txt.

    Pages cached by the crawl that began at `since` are not requested again, so a crawl can resume.
    """

    def __init__(self, database: Database, session: FetchSession, since: int) -> None:
        self._database = database
        self._session = session
        self._since = str(since)
        self._robots: dict[Origin, Robots | FactmeshError | trio.Event] = {}
        self._unsaved: list[_Page] = []
        self._unsaved_bytes = 0

    async def get(self, url: str) -> Fetched:
        row = self._database.reader.execute("SELECT * FROM pages WHERE url = ?", (url,)).fetchone()
        old = _Page(*row).as_fetched() if row else None
        if old and old.headers.get(_CRAWL) == self._since:
            return old
        headers = {"Accept": ACCEPT}

        async def before(target: Location) -> None:
            await self._check_robots(target)
            # An ETag or a date is valid only for its own URL, and a redirect may have changed.
            for name, condition in _CONDITIONS.items():
                headers.pop(condition, None)
                if old and name in old.headers and target.url == old.url:
                    headers[condition] = old.headers[name]

        async def take(target: Location, response: HttpConnection) -> Fetched:
            if old and len(headers) > 1 and response.status == httpx.codes.NOT_MODIFIED:
                await response.read()
                return old
            check_status(response)
            if "content-encoding" not in response.headers:
                start, most = await response.peek(START_BYTES), self._session.limits.fetch_bytes
                large = int(response.headers.get("content-length", 0)) > most
                if len(start) >= START_BYTES and not may_hold_facts(
                    target.url, response.media_type, start, too_large=large
                ):  # No CID vouches for it, so the rest is of no use.
                    return Fetched(target.url, b"", {**response.headers, "content-type": DATA})
            return await self._session.whole(target, response)

        moves: list[httpx.URL] = []
        fetched = await self._session.request(
            url, headers, take, before=before, on_move=moves.append
        )
        fetched.headers.pop(MOVED_TO, None)
        if moves:
            fetched.headers[MOVED_TO] = as_iri(str(moves[-1].copy_with(userinfo=b"")))
        await self._keep(url, fetched)
        return fetched

    def forget_failures(self) -> None:
        self._robots = {
            key: rules for key, rules in self._robots.items() if isinstance(rules, Robots)
        }

    async def _check_robots(self, target: Location) -> None:
        origin = target.origin
        while isinstance(rules := self._robots.get(origin), trio.Event):
            await rules.wait()
        if rules is None:
            self._robots[origin] = asking = trio.Event()
            try:
                rules = await self._fetch_robots(target)
            finally:
                del self._robots[origin]
                asking.set()
            self._robots[origin] = rules
        if isinstance(rules, FactmeshError):
            raise rules.with_traceback(None)
        if rules.size > _SHORT_ROBOTS_BYTES:  # Its thousands of patterns are tried one by one.
            is_allowed = await trio.to_thread.run_sync(rules.allows, target.path.encode())
        else:
            is_allowed = not rules.size or rules.allows(target.path.encode())
        if not is_allowed:
            raise ForbiddenAddress("The host's robots.txt forbids it.")

    async def _fetch_robots(self, target: Location) -> Robots | FactmeshError:
        """Fetch robots.txt. By RFC 9309, a missing one allows all and an unreachable one none."""

        async def take(_: Location, response: HttpConnection) -> bytes:
            check_status(response)
            try:
                return await _start_of_robots(response, self._session.limits)
            except Refused as error:  # There are rules, though we cannot tell which.
                raise Unavailable(str(error)) from None

        url = str(read_url(target.url).join("/robots.txt"))
        try:
            text = await self._session.request(url, {}, take)
        except Unavailable as error:
            return Unavailable(f"Its host's robots.txt cannot be fetched. {error}")
        except Refused:
            text = b""
        rules = await trio.to_thread.run_sync(Robots, text, AGENT)
        self._session.pace(target.origin).space(rules.delay)
        return rules

    async def _keep(self, url: str, fetched: Fetched) -> None:
        if "no-store" in fetched.headers.get("cache-control", "").lower():
            return
        kept = {name: fetched.headers[name] for name in _KEPT_HEADERS if name in fetched.headers}
        kept[_CRAWL], size = self._since, len(fetched.body) + len(url)
        self._unsaved.append(
            _Page(url, times.now(), size, fetched.url, msgspec.json.encode(kept), fetched.body)
        )
        self._unsaved_bytes += size
        if self._unsaved_bytes > _UNSAVED_BYTES:
            await self.flush()

    async def flush(self) -> None:
        pages, self._unsaved, self._unsaved_bytes = self._unsaved, [], 0
        query = """INSERT OR REPLACE INTO pages (url, fetched, size, location, headers, body)
            VALUES (?, ?, ?, ?, ?, ?)"""
        if pages and not lacks_room(self._database):
            with suppress(Unavailable):  # It is only a cache.
                await self._database.write(lambda db: db.executemany(query, pages).close())


async def _start_of_robots(response: HttpConnection, limits: Limits) -> bytes:
    """Read the start of robots.txt, in whole lines: a truncated rule would match too much."""
    if "content-encoding" in response.headers:
        text = await response.body(
            limits.fetch_bytes, partial(limits.exceeded, "fetch_bytes", "It")
        )
    else:
        text = await response.peek(_ROBOTS_BYTES + 1)
    if len(text) <= _ROBOTS_BYTES:
        return text
    return text[: max(text.rfind(end, 0, _ROBOTS_BYTES + 1) for end in b"\r\n") + 1]


def sweep_pages(db: sqlite3.Connection, cache_bytes: int) -> None:
    db.execute(
        """DELETE FROM pages WHERE rowid IN (SELECT id FROM (
            SELECT rowid AS id, sum(size) OVER (ORDER BY fetched DESC, rowid) AS total FROM pages)
            WHERE total > ?)""",
        (cache_bytes,),
    )


def uncache_pages(db: sqlite3.Connection, urls: set[str]) -> None:
    """Remove the cached pages that were asked for, or found after redirects, at these URLs."""
    pages = db.execute("SELECT url, location FROM pages").fetchall() if urls else []
    db.executemany(
        "DELETE FROM pages WHERE url = ?", [page[:1] for page in pages if urls & {*page}]
    )


def _on_purge(db: sqlite3.Connection, batch: PurgeBatch) -> None:
    if until := batch.cached_until:
        db.execute("DELETE FROM pages WHERE fetched <= ?", (until,))


own_tables(__name__, "pages", on_purge=_on_purge)
