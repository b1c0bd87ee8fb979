"""Listening and dialling: streams of frames to other peers, over TCP or through a relay."""

import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from itertools import chain, zip_longest
from typing import Any

import trio

from factmesh.config.limits import Limits
from factmesh.errors import Refused, Unavailable
from factmesh.federation.sync import wire
from factmesh.keys import Key
from factmesh.p2p.connections import Connections, PeerConnection, surviving
from factmesh.p2p.multiaddrs import Address, reachable_at
from factmesh.p2p.relay import HOP, STOP, RelayClient, RelayServer
from factmesh.p2p.settings import PeerSettings
from factmesh.p2p.tcp import TcpStream
from factmesh.p2p.yamux_patch import ConnectionLost, MuxedStream, as_connection_lost

_DIAL_SECONDS = 10
_READ_AHEAD_BYTES = 4096


class Channel:
    """A stream of frames to one peer."""

    def __init__(
        self, connection: PeerConnection, stream: MuxedStream, silence_seconds: float
    ) -> None:
        self.peer = connection.peer
        self.host = connection.host
        self.keep_open = connection.keep_open
        self._connection = connection
        self._stream = stream
        self._silence_seconds = silence_seconds
        self._unread = bytearray()

    def widen(self) -> None:
        """Enlarge the stream's flow-control window to hold a partner's full window of batches."""
        self._stream.widen(wire.WINDOW * wire.BATCH_BYTES)

    async def send(self, frame: wire.Frame, *, compress: bool = False) -> None:
        data = (
            await trio.to_thread.run_sync(wire.encode_compressed, frame)
            if compress
            else wire.encode(frame)
        )
        with as_connection_lost("The connection was lost"):
            await self._stream.write(data)

    async def send_last(self, frame: wire.Frame) -> None:
        await self.send(frame)
        await self._stream.linger()

    async def receive(self, largest: Callable[[], int]) -> wire.Frame:
        """Read a frame. `largest` is called for the size limit once the length has arrived."""
        is_compressed, length = divmod(
            int.from_bytes(await self._read(wire.LENGTH_BYTES)), wire.COMPRESSED
        )
        if length > largest():
            raise Refused(f"The peer sent a frame of {length:,} bytes, which is too long.")
        data = await self._read(length)
        return wire.decode(wire.decompress(data, largest()) if is_compressed else data)

    async def _read(self, count: int) -> bytearray:
        data = self._unread
        while len(data) < count:
            # TCP would take minutes to notice a frozen peer.
            with trio.move_on_after(self._silence_seconds) as waiting:
                with as_connection_lost("The connection was lost"):
                    data += await self._stream.read(max(count - len(data), _READ_AHEAD_BYTES))
            if waiting.cancelled_caught:
                raise ConnectionLost(f"The peer was silent for {self._silence_seconds:g} s")
        self._unread = data[count:]
        del data[count:]
        return data

    async def close(self) -> None:
        if self._connection.is_kept_open:
            await self._stream.close()
        else:
            self._connection.drop()


class Transport:
    """Accepts and dials libp2p connections for this site, and knows the site's addresses."""

    def __init__(
        self, key: Key, listeners: list[socket.socket], settings: PeerSettings, limits: Limits
    ) -> None:
        self.connections = connections = Connections(key, limits)
        self._listeners = listeners
        self._settings = settings
        self._limits = limits
        self.peer = connections.peer
        bound = [
            Address.read(text)._replace(port=listener.getsockname()[1])
            for text, listener in zip(settings.listen, listeners, strict=True)
        ]
        direct = [Address.read(text) for text in settings.announce] or [
            address for listening in bound for address in reachable_at(listening)
        ]
        relays = [Address.read(text) for text in settings.relays]
        relayed = [relay._replace(relay=relay.peer) for relay in relays]
        # A site has a relay because its own addresses do not reach it, unless it announces them.
        reachable = direct + relayed if settings.announce else relayed + direct
        self.addresses = tuple(str(address._replace(peer=self.peer)) for address in reachable)
        self._own_addresses = self.addresses
        self._relayed = RelayClient(connections, relays, self._connect, limits)
        if relays:
            connections.handlers[STOP] = self._relayed.on_stop
        if settings.relay_for:
            relaying = RelayServer(connections, settings.relay_for, direct, limits)
            connections.handlers[HOP] = relaying.on_hop

    def advertise(self, members: Iterable[tuple[str, ...]]) -> bool:
        """Add other cluster members' addresses to our own. Returns whether any address is new."""
        before = set(self.addresses)
        # Partners keep few addresses, so each member's first address comes early.
        interleaved = chain.from_iterable(zip_longest(self._own_addresses, *members))
        self.addresses = tuple(dict.fromkeys(filter(None, interleaved)))
        return bool(set(self.addresses) - before)

    def serve(self, handler: Callable[[Channel], Awaitable[None]]) -> None:
        self.connections.handlers[wire.PROTOCOL] = lambda connection, stream: handler(
            Channel(connection, stream, self._limits.peer_silence_seconds)
        )

    async def run(self, task_status: Any = trio.TASK_STATUS_IGNORED) -> None:
        """Accept connections. Nothing can be dialled until this task has started."""
        async with trio.open_nursery() as nursery:
            await nursery.start(self.connections.run)
            nursery.start_soon(self._relayed.run)
            for sock in self._listeners:
                listener = trio.SocketListener(trio.socket.from_stdlib_socket(sock))
                nursery.start_soon(self._accept, listener, nursery)
            task_status.started()

    async def _accept(self, listener: trio.SocketListener, nursery: trio.Nursery) -> None:
        while True:
            try:
                nursery.start_soon(self._on_accepted, await listener.accept())
            except OSError:  # Out of file descriptors, say.
                await trio.sleep(0.1)

    async def _on_accepted(self, stream: trio.SocketStream) -> None:
        async with stream:
            with surviving("A connection"), suppress(OSError):
                await self.connections.serve(TcpStream(stream), stream.socket.getpeername()[0])

    async def dial(self, text: str) -> Channel:
        """Open a channel on a connection of its own, so that closing it affects no other."""
        address = Address.read(text)
        with as_connection_lost(f"Cannot reach {address._replace(peer=None)}"):
            connection = await self.connect(address)
            try:
                stream = await connection.open(wire.PROTOCOL)
            except BaseException:
                connection.drop()
                raise
            return Channel(connection, stream, self._limits.peer_silence_seconds)

    async def connect(self, address: Address) -> PeerConnection:
        return await (self._relayed.dial if address.relay else self._connect)(address)

    async def _connect(self, address: Address) -> PeerConnection:
        if self._settings.local and not (
            address.ip.is_loopback if address.ip else address.host == "localhost"
        ):
            raise PermissionError("this site dials only loopback (peers.local in node.toml)")
        host = address.host
        with trio.fail_after(_DIAL_SECONDS):
            if family := {"dns4": socket.AF_INET, "dns6": socket.AF_INET6}.get(address.kind):
                host = str((await trio.socket.getaddrinfo(host, address.port, family))[0][4][0])
            stream = await trio.open_tcp_stream(host, address.port)
        raw = TcpStream(stream)
        ip, _ = raw.get_remote_address() or (host, 0)
        return await self.connections.join(raw, address.peer or "", ip)


@asynccontextmanager
async def open_transport(
    key: Key, settings: PeerSettings, limits: Limits
) -> AsyncIterator[Transport]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(_listen(Address.read(text))) for text in settings.listen]
        yield Transport(key, listeners, settings, limits)


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if address.kind == "ip6" else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family, backlog=1024)
    except OSError as error:
        raise Unavailable(
            f"Cannot listen on {address}: {os.strerror(error.errno or 0)}. "
            "Change peers.listen in node.toml."
        ) from None
