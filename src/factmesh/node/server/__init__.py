"""The HTTP/1.1 server: it accepts connections, and passes their requests to an ASGI application."""

import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import trio
from starlette.types import ASGIApp

from factmesh.node.server.connection import ServerConnection

_logger = logging.getLogger(__name__)

_HANDSHAKE_SECONDS = 10
_MAX_MILLISECONDS = (1 << 31) - 1


async def serve(
    application: ASGIApp,
    sockets: Mapping[socket.socket, ssl.SSLContext | None],
    until: Callable[[], Awaitable[None]],
    *,
    stall_seconds: float,
    stop_seconds: float,
) -> None:
    """Serve on listening sockets, which it takes over, each with its TLS context if it has one.

    A client that reads nothing for `stall_seconds` is cut off. Once `until` has returned, open
    requests have `stop_seconds` to end.
    """
    connections: set[ServerConnection] = set()
    is_stopping = False

    async def handle(tls: ssl.SSLContext | None, plain: trio.SocketStream) -> None:
        try:
            scope = {
                "type": "http",
                "asgi": {"version": "3.0", "spec_version": "2.1"},
                "scheme": "https" if tls else "http",
                "client": plain.socket.getpeername()[:2],
                "server": plain.socket.getsockname()[:2],
            }
            stream = await _secured(plain, tls) if tls else plain
        except (OSError, trio.BrokenResourceError, trio.TooSlowError):
            return
        connections.add(connection := ServerConnection(stream, application, scope))
        try:
            if not is_stopping:
                await connection.serve()
        except Exception:  # It would end the daemon.
            _logger.exception("A connection has failed.")
        finally:
            connections.remove(connection)

    async with trio.open_nursery() as handlers:
        async with trio.open_nursery() as accepting:
            for sock, tls in sockets.items():
                timeout = min(int(stall_seconds * 1000) or 1, _MAX_MILLISECONDS)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout)
                listener = trio.SocketListener(trio.socket.socket(fileno=sock.detach()))
                accept = partial(trio.serve_listeners, handler_nursery=handlers)
                accepting.start_soon(accept, partial(handle, tls), [listener])
            await until()
            accepting.cancel_scope.cancel()
        is_stopping = True
        for connection in connections:
            connection.stop()
        handlers.cancel_scope.deadline = trio.current_time() + stop_seconds


async def _secured(plain: trio.SocketStream, tls: ssl.SSLContext) -> trio.abc.Stream:
    stream = trio.SSLStream(plain, tls, server_side=True)
    with trio.fail_after(_HANDSHAKE_SECONDS):
        await stream.do_handshake()
    return stream
