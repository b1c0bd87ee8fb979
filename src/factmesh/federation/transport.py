"""libp2p over TCP, Noise and yamux: streams of frames to other peers."""

import ipaddress
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from typing import Any

import trio
from libp2p import new_host
from libp2p.crypto import ed25519, x25519
from libp2p.custom_types import TProtocol
from libp2p.network.config import ConnectionConfig, RetryConfig
from libp2p.peer.id import ID
from libp2p.security.noise import transport as noise
from libp2p.stream_muxer.yamux.yamux import Yamux
from multiaddr import Multiaddr

from factmesh.errors import Refused, Unavailable
from factmesh.federation import wire
from factmesh.federation.addresses import Address, reachable_at
from factmesh.federation.guards import LinkLost, as_link_lost, is_welcome, welcome
from factmesh.federation.relay import HOP, STOP, Relayed, Relaying
from factmesh.federation.settings import PeerSettings
from factmesh.keys import Key
from factmesh.limits import Limits
from factmesh.waiting import shielded_for

_logger = logging.getLogger(__name__)

_DIAL_SECONDS = 10
_MOST_CONNECTIONS = 2048


class Channel:
    """A stream of frames to one peer."""

    def __init__(self, stream: Any, silence_seconds: float) -> None:
        self._stream = stream
        self._silence_seconds = silence_seconds
        self.peer: str = stream.muxed_conn.peer_id.to_base58()
        self.host: str | None = (stream.get_remote_address() or (None,))[0]

    async def send(self, frame: wire.Frame) -> None:
        with as_link_lost("The connection was lost"):
            await self._stream.write(wire.encode(frame))

    async def send_last(self, frame: wire.Frame) -> None:
        """Wait a little for the peer to hang up, as closing at once could discard the frame."""
        await self.send(frame)
        with trio.move_on_after(1), suppress(LinkLost):
            await self._read(1)

    def welcome(self) -> AbstractContextManager[None]:
        return welcome(self._stream.muxed_conn)

    async def receive(self, largest: Callable[[], int]) -> wire.Frame:
        """`largest` is asked once the frame's length has come."""
        length = int.from_bytes(await self._read(wire.LENGTH_BYTES))
        if length > largest():
            raise Refused(f"The peer sent a frame of {length:,} bytes, which is too long.")
        return wire.decode(await self._read(length))

    async def _read(self, count: int) -> bytearray:
        data = bytearray()
        while len(data) < count:
            # A frozen peer counts as connected for minutes.
            with trio.move_on_after(self._silence_seconds) as waiting:
                with as_link_lost("The connection was lost"):
                    data += await self._stream.read(count - len(data))
            if waiting.cancelled_caught:
                raise LinkLost(f"The peer was silent for {self._silence_seconds:g} s")
        return data

    async def close(self, *, connection: bool) -> None:
        """A connection that may be dead must go too, or the next stream would be put on it."""
        with shielded_for(1), suppress(LinkLost), as_link_lost("Closing"):
            if connection:
                await self._stream.muxed_conn.secured_conn.close()
            else:
                await self._stream.reset()


class Transport:
    def __init__(self, host: Any, settings: PeerSettings, limits: Limits) -> None:
        self._host = host
        self._settings = settings
        self._limits = limits
        self.peer: str = host.get_id().to_base58()
        bound = [Address.read(str(address)) for address in host.get_transport_addrs()]
        reachable = [Address.read(text) for text in settings.announce] or [
            address for one in bound for address in reachable_at(one)
        ]
        relays = [Address.read(text) for text in settings.relays]
        reachable += [one._replace(relay=one.peer) for one in relays]
        self.addresses = tuple(str(one._replace(peer=self.peer)) for one in reachable)
        self._relaying = Relaying(host, settings.relay_for, limits)
        self._relayed = Relayed(host, relays, self._connect)

    def serve(self, handler: Callable[[Channel], Awaitable[None]]) -> None:
        silence = self._limits.peer_silence_seconds
        self._handle(wire.PROTOCOL, lambda stream: handler(Channel(stream, silence)))
        if self._settings.relay_for:
            self._handle(HOP, self._relaying.on_hop)
        if self._settings.relays:
            self._handle(STOP, self._relayed.on_stop)

    def _handle(self, protocol: str, handler: Callable[[Any], Awaitable[None]]) -> None:
        async def guarded(stream: Any) -> None:
            try:
                await handler(stream)
            except Exception:  # It would end the whole host.
                _logger.exception("A link failed unexpectedly.")

        self._host.set_stream_handler(TProtocol(protocol), guarded)

    async def run(self) -> None:
        """Keep reservations at relays, and close connections that linger with no business here."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._relayed.run)
            idle: set[Any] = set()
            while True:
                await trio.sleep(max(self._limits.stranger_seconds, _DIAL_SECONDS))
                muxers = [one.muxed_conn for one in self._host.get_network().get_connections()]
                before, idle = idle, {one for one in muxers if not self._has_business(one)}
                for muxer in before & idle:
                    with trio.move_on_after(1), suppress(LinkLost), as_link_lost("Closing"):
                        await muxer.secured_conn.close()

    def _has_business(self, muxer: Any) -> bool:
        peer = muxer.peer_id
        return (
            is_welcome(muxer)
            or str(peer) in self._relayed.in_use
            or self._relaying.has_reserved(peer)
        )

    async def dial(self, text: str) -> Channel:
        address = Address.read(text)
        with as_link_lost(f"Cannot reach {address._replace(peer=None)}"):
            with trio.move_on_after(_DIAL_SECONDS):
                stream = await self._host.new_stream(
                    await self._connect(address), [TProtocol(wire.PROTOCOL)]
                )
                return Channel(stream, self._limits.peer_silence_seconds)
            await self._host.disconnect(ID.from_base58(address.peer or ""))
            raise TimeoutError("no answer")

    async def _connect(self, address: Address) -> ID:
        peer, network = ID.from_base58(address.peer or ""), self._host.get_network()
        if any(not one.is_closed for one in network.get_connections(peer)):
            return peer
        if address.relay:
            await self._relayed.dial(address, peer)
        else:
            # Unlike `connect`, this neither blocks a peer after a failure nor guesses.
            await network.dial_addr(await self._resolve(address), peer)
        return peer

    async def _resolve(self, address: Address) -> Multiaddr:
        if self._settings.local and not (
            address.ip.is_loopback if address.ip else address.host == "localhost"
        ):
            raise PermissionError("this site dials only loopback (peers.local in node.toml)")
        families = {"dns4": socket.AF_INET, "dns6": socket.AF_INET6}
        found = await trio.socket.getaddrinfo(
            address.host, address.port, families.get(address.kind, 0), socket.SOCK_STREAM
        )
        ip = min((ipaddress.ip_address(one[4][0]) for one in found), key=lambda ip: ip.version)
        return Multiaddr(str(Address(f"ip{ip.version}", str(ip), address.port)))


@asynccontextmanager
async def open_transport(
    key: Key, settings: PeerSettings, limits: Limits
) -> AsyncIterator[Transport]:
    for text in settings.listen:
        _check_free(Address.read(text))
    pair = ed25519.create_new_key_pair(key.seed)
    host = new_host(
        key_pair=pair,
        # The default also accepts plaintext.
        sec_opt={
            noise.PROTOCOL_ID: noise.Transport(pair, x25519.create_new_key_pair().private_key)
        },
        muxer_opt={TProtocol("/yamux/1.0.0"): Yamux},
        # With these at zero, libp2p dials nobody of its own accord.
        connection_config=ConnectionConfig(
            min_connections=0,
            low_watermark=0,
            high_watermark=_MOST_CONNECTIONS,
            max_connections=_MOST_CONNECTIONS,
        ),
        disable_identify_address_discovery=True,
    )
    network: Any = host.get_network()
    network.retry_config = RetryConfig(max_retries=0)
    async with host.run([Multiaddr(text) for text in settings.listen]):
        if len(network.listeners) < len(settings.listen):
            raise Unavailable(f"Cannot listen on all of {', '.join(settings.listen)}.")
        yield Transport(host, settings, limits)


def _check_free(address: Address) -> None:
    """libp2p would share a taken port with its owner, or carry on with no address."""
    family = socket.AF_INET6 if address.kind == "ip6" else socket.AF_INET
    try:
        socket.create_server((address.host, address.port), family=family).close()
    except OSError as error:
        raise Unavailable(
            f"Cannot listen on {address}: {error.strerror}. Change peers.listen in node.toml."
        ) from None
