"""Streams as server-sent events."""

from contextlib import aclosing

import trio
from msgspec import Struct
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from factmesh.assertion import domain_name
from factmesh.errors import Busy
from factmesh.exchange.streams import Stream
from factmesh.node.api.boundary import HEADERS, Call
from factmesh.node.api.terms import site_id
from factmesh.node.site import Site


class _Following(Struct, forbid_unknown_fields=True):
    source: str | None = None
    new: bool = False
    follow: bool = True


class _EventSource(Response):
    """It ends when the reader leaves or the daemon stops."""

    def __init__(self, site: Site, stream: Stream, follow: bool) -> None:
        super().__init__(None, 200, HEADERS, "text/event-stream")
        del self.headers["Content-Length"]
        self._site, self._stream, self._follow = site, stream, follow

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(body: bytes) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": True})

        async def end_on_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            nursery.cancel_scope.cancel()

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async with self._site.followers, trio.open_nursery() as nursery:
            nursery.start_soon(end_on_disconnect)
            # With this id, a reader who is cut off before the first event still resumes from here.
            await write(b"retry: 1000\nid: %s\n\n" % self._stream.position.encode())
            async with aclosing(
                self._stream.read(follow=self._follow, until=self._site.stopping)
            ) as batches:
                async for events in batches:
                    lines = [b"id: %s\ndata: %s\n\n" % (id_.encode(), data) for id_, data in events]
                    await write(b"".join(lines) or b": still here\n\n")
            nursery.cancel_scope.cancel()
        # Outside the nursery: the server answers this with a disconnect, and if that cancelled the
        # call, the connection would be neither closed nor fit for another request.
        await send({"type": "http.response.body"})


async def follow(call: Call) -> Response:
    site, path, given = call.site, call.request.path_params, call.parameters(_Following)
    source = given.source and site_id(given.source)
    stream = Stream(site.database, site.limits, domain_name(path["domain"]), path["name"], source)
    if last := call.request.headers.get("Last-Event-ID"):
        stream.resume_after(last)
    elif given.new:
        stream.skip_to_end()
    if not site.followers.value:
        raise Busy("Too many streams are open (limits.open_streams).")
    return _EventSource(site, stream, given.follow)


ROUTES = [("GET", "/v1/streams/{domain}/{name}", follow)]
