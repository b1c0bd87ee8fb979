"""HTTP requests with address checks, rate limits, redirects and connection reuse."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from string import punctuation
from typing import Self, TypeVar
from urllib.parse import quote

import httpx
import trio
from cachetools import LRUCache

from factmesh.config.limits import Limits
from factmesh.errors import NotFound, Refused, Unavailable
from factmesh.fetch.guard import FetchSettings, ForbiddenAddress, Guard, Origin, read_url
from factmesh.fetch.location import Location
from factmesh.fetch.pace import BUSY, HostLimiter
from factmesh.fetch.wire import FAILURES, HttpConnection, OnData, request_bytes
from factmesh.formats import media_types
from factmesh.formats.http import media_type_in

Result = TypeVar("Result")
Take = Callable[[Location, HttpConnection], Awaitable[Result]]
"""Reads the final response of a request, within the request's time limit."""

AGENT = "factmesh"

_DEFAULT_HEADERS = {"User-Agent": AGENT, "Accept-Encoding": "identity"}
_REDIRECTS = (301, 302, 303, 307, 308)
_PERMANENT = (301, 308)
_WHOLE = (200, 203)
_TEMPORARY = (202, 408, 429)
_RANGE_FROM_START = re.compile(r"(?i)bytes 0-(?P<last>[0-9]{1,20})/(?P<size>[0-9]{1,20})")
_DENIALS = (401, 403, 451)
_IDLE_CONNECTIONS = 128
_KNOWN_HOSTS = 10_000


@dataclass(frozen=True)
class Fetched:
    """A complete response, and its URL after redirects."""

    url: str
    body: bytes
    headers: dict[str, str]

    @property
    def media_type(self) -> str:
        return media_type_in(self.headers)

    @property
    def links(self) -> list[dict[str, str]]:
        header = {b"link": self.headers.get("link", "").encode("latin-1")}
        return [link for link in httpx.Response(200, headers=header).links.values() if link]

    @property
    def json_ld_alternate(self) -> str | None:
        """The URL of the page's JSON-LD version, if a Link header names one, as on schema.org."""
        if "link" not in self.headers or self.media_type.endswith("json"):
            return None
        for link in self.links:
            if (link.get("rel"), link.get("type")) == ("alternate", media_types.JSON_LD):
                return str(_joined(self.url, link["url"]))
        return None


class Fetcher:
    """A site's fetch settings, and the rate limits that all of its sessions share."""

    def __init__(self, settings: FetchSettings, limits: Limits) -> None:
        self.limits = limits
        self.settings = settings
        self._paces: LRUCache[tuple[str, int], HostLimiter] = LRUCache(_KNOWN_HOSTS)

    def pace(self, origin: Origin) -> HostLimiter:
        if (known := self._paces.get(origin[1:])) is None:
            known = self._paces[origin[1:]] = HostLimiter(self.limits.host_requests)
        return known

    async def get(self, url: str, accept: str) -> Fetched:
        """Fetch one document. Raises `Unavailable` if a retry may succeed, else `Refused`."""
        async with FetchSession(self) as session:
            with trio.move_on_after(self.limits.fetch_seconds):
                return await session.request(url, {"Accept": accept}, session.whole)
            raise Unavailable(f"It took over {self.limits.fetch_seconds:g} s.")


class FetchSession:
    """The requests and open connections of one job, such as a crawl."""

    def __init__(
        self,
        fetcher: Fetcher,
        allow_hosts: Iterable[str] = (),
        tries: int = 1,
        on_data: OnData | None = None,
    ) -> None:
        """`tries` is the number of attempts for a request that is answered with 429 or 503."""
        self.requests = 0
        self._on_data = on_data or (lambda _: None)
        self.limits = fetcher.limits
        self.pace = fetcher.pace
        self._guard = Guard(fetcher.settings, allow_hosts)
        self._tries = tries
        self._idle: dict[Origin, list[HttpConnection]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for connections in self._idle.values():
            while connections:
                await connections.pop().close()

    async def addresses(self, url: str) -> list[str]:
        """The IP addresses of a URL's host that the guard allows, for a connection of any kind."""
        target = Location.read(url)
        try:
            return await self._guard.addresses(target.name, target.origin)
        except OSError as error:
            raise Unavailable(f"It cannot be reached: {error}.") from None

    async def whole(self, target: Location, response: HttpConnection) -> Fetched:
        check_status(response)
        too_large = partial(self.limits.exceeded, "fetch_bytes", "It")
        body = await response.body(self.limits.fetch_bytes, too_large)
        return Fetched(target.url, body, response.headers)

    async def request(
        self,
        url: str,
        headers: Mapping[str, str],
        take: Take[Result],
        *,
        post: bytes | None = None,
        seconds: float | None = None,
        before: Callable[[Location], Awaitable[None]] | None = None,
        on_move: Callable[[httpx.URL], None] | None = None,
    ) -> Result:
        """Send a GET, following redirects, or a POST, and return what `take` reads.

        A crawl passes `before`, which may refuse each URL and makes the crawl delay apply.
        `on_move` is told each new URL for as long as every redirect has been permanent.
        """
        target, redirects, tries = Location.read(url), 0, self._tries

        async def answered(response: HttpConnection) -> tuple[Result] | httpx.URL | None:
            nonlocal on_move
            if response.status in _REDIRECTS and "location" in response.headers and post is None:
                await response.skip()
                new = _joined(target.url, response.headers["location"])
                if on_move := on_move if response.status in _PERMANENT else None:
                    on_move(new)
                return new
            if response.status in BUSY and tries > 1:
                await response.skip()
                return None
            return (await take(target, response),)

        while redirects <= self.limits.fetch_redirects:
            self._guard.allows(target.name, target.origin)
            if before:
                await before(target)
            pace = self.pace(target.origin)
            try:
                pace.slots.acquire_nowait()
            except trio.WouldBlock:
                await pace.slots.acquire()
            try:
                longest_pause = self.limits.host_pause_seconds if self._tries > 1 else 0
                await pace.wait(longest_pause, is_page=before is not None)
                answer = await self._once(target, pace, headers, post, seconds, answered)
            finally:
                pace.slots.release()
            if isinstance(answer, tuple):
                return answer[0]
            if answer is None:
                tries -= 1
            else:
                target, redirects = Location.of(answer), redirects + 1
        most = self.limits.fetch_redirects
        raise ForbiddenAddress(f"It redirects more than {most} times (limits.fetch_redirects).")

    async def _once(
        self,
        target: Location,
        pace: HostLimiter,
        headers: Mapping[str, str],
        post: bytes | None,
        seconds: float | None,
        answered: Callable[[HttpConnection], Awaitable[Result]],
    ) -> Result:
        fields = {"Host": target.authority, **_DEFAULT_HEADERS, **headers}
        request = request_bytes(target.path, fields, post)
        self.requests += 1
        try:
            with trio.move_on_after(seconds := seconds or self.limits.fetch_seconds):
                connection = await self._ask(target, request)
                try:
                    pace.answered(connection.status, connection.headers)
                    return await answered(connection)
                finally:
                    await self._put_back(target.origin, connection)
        except FAILURES as error:
            cause = error.__cause__ if not str(error) and error.__cause__ else error
            raise Unavailable(f"It cannot be reached: {cause or type(cause).__name__}.") from None
        raise Unavailable(f"It took over {seconds:g} s.")

    async def _ask(self, target: Location, request: bytes) -> HttpConnection:
        origin = target.origin
        while True:
            if reused := bool(self._idle.get(origin)):
                connection = self._idle[origin].pop()
            else:
                addresses = await self._guard.addresses(target.name, origin)
                connection = await HttpConnection.connect(
                    origin, addresses, self.limits.fetch_seconds / 4, self._on_data
                )
            try:
                await connection.ask(request)
            except BaseException as error:
                await connection.close()
                if not (reused and isinstance(error, FAILURES)):  # The host may have closed it.
                    raise
            else:
                return connection

    async def _put_back(self, origin: Origin, connection: HttpConnection) -> None:
        if not connection.reusable:
            return await connection.close()
        self._idle[origin] = [*self._idle.pop(origin, ()), connection]
        if sum(map(len, self._idle.values())) + len(self._idle) > _IDLE_CONNECTIONS:
            for old in self._idle.pop(next(iter(self._idle))):
                await old.close()
        return None


def check_status(response: HttpConnection) -> None:
    """Raise unless the body is the whole document. Not every status of success promises that."""
    status = response.status
    if status == httpx.codes.PARTIAL_CONTENT:
        covered = _RANGE_FROM_START.fullmatch(response.headers.get("content-range", ""))
        if not covered or int(covered["last"]) + 1 != int(covered["size"]):
            raise Unavailable("It answers 206, with only a part.")
    elif status not in _WHOLE:
        temporary = status >= 500 or status in _TEMPORARY
        permanent = ForbiddenAddress if status in _DENIALS else NotFound
        raise (Unavailable if temporary else permanent)(f"It answers {status}.")


def _joined(url: str, reference: str) -> httpx.URL:
    """Resolve a URL from a header, in which a server may have put unescaped UTF-8."""
    try:
        return read_url(url).join(read_url(quote(reference, punctuation, "latin-1")))
    except (ValueError, httpx.InvalidURL) as error:
        raise Refused(f"It is not a URL: {error}.") from None
