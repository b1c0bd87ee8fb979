"""One client's connection, on which requests are passed to an ASGI application in turn.

The application runs in the connection's own task, and the socket is read only when it asks for
more. So a body arrives no faster than it is used, and a reply is made no faster than it is read.
"""

import logging
from contextlib import suppress
from urllib.parse import unquote

import trio
from starlette.types import ASGIApp, Message, Scope

from factmesh.node.api.responses import problem
from factmesh.node.server.framing import CONTINUE, Outgoing
from factmesh.node.server.parser import Incoming, RequestParser

_logger = logging.getLogger(__name__)

IDLE_SECONDS = 60
"""How long a client has to send the whole head of its next request."""
DISCARD_SECONDS = 10
_CLOSE_SECONDS = 1
_READ_BYTES = 1 << 16
_LOST = (trio.BrokenResourceError, trio.ClosedResourceError)


class ServerConnection:
    """Serves the requests on a stream. `scope` has the ASGI fields that they all share."""

    def __init__(self, stream: trio.abc.Stream, application: ASGIApp, scope: Scope) -> None:
        self._stream = stream
        self._application = application
        self._scope = scope
        self._parser = RequestParser()
        self._waiting = trio.CancelScope()
        self._is_stopping = False
        self._has_input = True
        self._is_broken = False
        """Whether a reply was cut off, so that nothing more may be written."""
        self._is_answered = False
        """Whether the whole reply to the current request is written."""
        self._receiving = trio.CancelScope()
        self._request: Incoming
        self._reply: Outgoing | None = None
        self._is_body_taken = False

    def stop(self) -> None:
        """End the connection once the current request, if there is one, is answered."""
        self._is_stopping = True
        self._waiting.cancel()

    async def serve(self) -> None:
        """Answer requests until either side has had enough. The caller closes the socket."""
        parser = self._parser
        while not self._is_stopping:
            with self._waiting_for(IDLE_SECONDS):
                while not (parser.requests or parser.error) and await self._read():
                    pass
            if parser.requests:
                request, application = parser.requests.popleft(), self._application
            elif parser.error:
                request = Incoming("GET", b"", "1.1", [], False, False, is_complete=True)
                application = problem(parser.error.status, str(parser.error))
            else:
                break
            await self._answer(request, application)
            if not self._is_answered:
                return
            if not request.is_complete:
                await self._discard_body(request)
            if not (request.keep_alive and request.is_complete):
                break
        if parser.requests or parser.error:
            await self._linger()
        if isinstance(self._stream, trio.SSLStream):
            with trio.move_on_after(_CLOSE_SECONDS):  # The alert says that no reply was cut off.
                await self._stream.aclose()

    def _waiting_for(self, seconds: float) -> trio.CancelScope:
        """A time limit on waiting for the client, which `stop` cuts short."""
        self._waiting = trio.move_on_after(0 if self._is_stopping else seconds)
        return self._waiting

    async def _answer(self, request: Incoming, application: ASGIApp) -> None:
        self._request, self._reply = request, None
        self._is_body_taken = self._is_answered = False
        path, _, query = request.target.partition(b"?")
        scope = {
            **self._scope,
            "http_version": request.version,
            "method": request.method,
            "path": unquote(path.decode()),
            "raw_path": path,
            "query_string": query,
            "headers": request.headers,
        }
        if request.expects_continue and not request.is_complete:
            await self._write(CONTINUE)
        try:
            await application(scope, self._receive, self._send)
        except Exception:
            _logger.exception("A request has failed.")
        if self._reply and self._reply.unsent_head:  # The client then sees a body that is cut off.
            await self._write(self._reply.unsent_head)

    async def _receive(self) -> Message:
        """The next part of the body. After the last, it waits for the reply's or client's end."""
        request, parser = self._request, self._parser
        while not (self._is_answered or self._is_broken):
            if request.body or (request.is_complete and not self._is_body_taken):
                body, self._is_body_taken = b"".join(request.body), request.is_complete
                request.body.clear()
                return {"type": "http.request", "body": body, "more_body": not request.is_complete}
            with trio.CancelScope() as self._receiving:
                if request.is_complete and (parser.requests or parser.error):
                    await trio.sleep_forever()  # Reading on would buffer any number of requests.
                if parser.error or not await self._read():
                    # The application now gives up on its reply, which must not look whole.
                    self._is_broken |= self._reply is not None
                    break
        await trio.lowlevel.checkpoint()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            request = self._request
            if self._is_stopping or (self._parser.error and not request.is_complete):
                request.keep_alive = False
            self._reply = Outgoing(request, message["status"], message.get("headers", ()))
        elif self._reply and not self._reply.is_complete:
            await trio.lowlevel.checkpoint_if_cancelled()
            is_last = not message.get("more_body")
            for part in self._reply.frame(message.get("body", b""), is_last=is_last):
                await self._write(part)
            if self._reply.is_complete and not self._is_broken:
                self._is_answered = True
                self._receiving.cancel()
        else:
            await trio.lowlevel.checkpoint()

    async def _read(self) -> bool:
        """Parse more input, and return whether there was any."""
        if self._has_input:
            try:
                data = await self._stream.receive_some(_READ_BYTES)
            except _LOST:
                data = b""
            self._has_input = bool(data)
            self._parser.feed(bytes(data))
        return self._has_input

    async def _write(self, data: bytes) -> None:
        """Write, unless an earlier write has failed or was cancelled halfway."""
        if self._is_broken or not data:
            return await trio.lowlevel.checkpoint()
        try:
            await self._stream.send_all(data)
        except (*_LOST, trio.Cancelled) as error:
            self._is_broken = True
            self._receiving.cancel()
            if isinstance(error, trio.Cancelled):
                raise

    async def _discard_body(self, request: Incoming) -> None:
        """Drop the rest of a body, so that a client that sends it all before it reads can do so."""
        with self._waiting_for(DISCARD_SECONDS):
            while not (request.is_complete or self._parser.error) and await self._read():
                request.body.clear()

    async def _linger(self) -> None:
        """Let the client close first. Closing on unread input resets it, and loses the reply."""
        with self._waiting_for(DISCARD_SECONDS), suppress(*_LOST):
            if isinstance(self._stream, trio.abc.HalfCloseableStream):
                await self._stream.send_eof()
            async for _ in self._stream:
                pass
