"""The route that sends a stream as server-sent events."""

from collections.abc import Callable
from contextlib import aclosing

import msgspec
import trio
from msgspec import Struct
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from factmesh.api import reading as api
from factmesh.assertion import domain_name
from factmesh.errors import Busy
from factmesh.exchange.core.proven import KNOWLEDGE
from factmesh.exchange.core.streams import STREAMS, DomainStream, Event
from factmesh.node.api.handlers import handles
from factmesh.node.api.request import Call
from factmesh.node.api.responses import HEADERS
from factmesh.store.sqlite.database import NotCurrent

_OF_MESSAGES = ("accepted", "refused")


class _EventSummary(Struct):
    event: str
    source: str | None = None
    content: object = KNOWLEDGE[0]
    """In a response to Proven's wrapper: whether it is knowledge, a query or something else."""


_summary = msgspec.json.Decoder(_EventSummary).decode


class _EventSource(Response):
    """A reply that runs until the reader leaves, its token is revoked or the daemon stops."""

    def __init__(
        self, call: Call, stream: DomainStream, follow: bool, shows: Callable[[Event], bool] | None
    ) -> None:
        super().__init__(None, 200, HEADERS, "text/event-stream")
        del self.headers["Content-Length"]
        self._site, self._stream, self._follow = call.site, stream, follow
        self._revoked, self._shows = call.rights.revoked, shows

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(body: bytes) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": True})

        async def end_on_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            nursery.cancel_scope.cancel()

        async def end_on_revocation() -> None:
            await self._revoked.wait()
            nursery.cancel_scope.cancel()

        is_behind = False
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async with self._site.followers, trio.open_nursery() as nursery:
            nursery.start_soon(end_on_disconnect)
            nursery.start_soon(end_on_revocation)
            # With this id, a reader who is cut off before the first event still resumes from here.
            await write(b"retry: 1000\nid: %s\n\n" % self._stream.position.encode())
            async with aclosing(
                self._stream.read(follow=self._follow, until=self._site.stopping)
            ) as batches:
                async for events in batches:
                    shown = filter(self._shows, events)
                    lines = [b"id: %s\ndata: %s\n\n" % (id_.encode(), data) for id_, data in shown]
                    await write(b"".join(lines) or b": still here\n\n")
                    try:
                        await self._site.database.barrier(recent=True)
                    except NotCurrent:
                        is_behind = True
                        break
            nursery.cancel_scope.cancel()
        if (is_behind or self._revoked.is_set()) and not self._follow:
            return  # The reply is cut off, as a proper end would say that this was all.
        await send({"type": "http.response.body"})


def _is_of_own_message(call: Call, summary: _EventSummary) -> bool:
    """Whether a response is to a message for this site's domain. Others may quote any domain."""
    own = summary.source in (None, call.site.id)
    return own and summary.event in _OF_MESSAGES and summary.content in KNOWLEDGE


def _narrowed(
    call: Call, domain: str, name: str, source: str | None
) -> tuple[str | None, Callable[[Event], bool] | None]:
    """The single source to read, or None if several, and a filter for the token's events."""
    if call.rights.domains is None:
        return source, None
    if name not in STREAMS[:2]:
        call.rights.require_domain(call.site.id, domain)
        if name == "suspend":
            return None, None
        return None, lambda event: _is_of_own_message(call, _summary(event.data))
    sources = call.rights.sources(domain, source) or set()
    if len(sources) == 1:
        return sources.pop(), None
    return None, lambda event: _summary(event.data).source in sources


@handles(api.FollowStream)
async def follow(call: Call, op: api.FollowStream) -> Response:
    site = call.site
    domain = domain_name(op.domain)
    source, shows = _narrowed(call, domain, op.name, op.source and call.site_id(op.source))
    stream = DomainStream(site.database, site.limits, domain, op.name, source)
    if last := call.request.headers.get("Last-Event-ID"):
        stream.resume_after(last)
    elif op.new:
        stream.skip_to_end()
    if not site.followers.value:
        raise Busy("Too many streams are open (limits.open_streams).")
    return _EventSource(call, stream, op.follow, shows)
