"""libp2p over TCP, Noise and yamux, behind guards for the ways in which py-libp2p fails."""

import ipaddress
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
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
from factmesh.federation.settings import PeerSettings
from factmesh.keys import Key
from factmesh.waiting import shielded_for

_logger = logging.getLogger(__name__)

_FRAME_WRITE_SECONDS = 30
_DIAL_SECONDS = 10
_write_frame = Yamux._write_frame


async def _write_whole_frame(muxer: Yamux, data: bytes) -> None:
    """A write that is cancelled halfway corrupts the connection for every stream on it."""
    with shielded_for(_FRAME_WRITE_SECONDS):
        return await _write_frame(muxer, data)
    await muxer.secured_conn.close()
    raise ConnectionError("the peer has stopped reading")


# A subclass that is given as `muxer_opt` is ignored.
Yamux._write_frame = _write_whole_frame  # type: ignore[method-assign,assignment]


class LinkLost(Exception):
    pass


@contextmanager
def _as_link_lost(what: str) -> Iterator[None]:
    """libp2p raises a score of unrelated types when a connection fails."""
    try:
        yield
    except Exception as error:  # noqa: BLE001
        cause: BaseException = error
        while deeper := cause.__cause__:
            cause = deeper
        raise LinkLost(f"{what}: {cause or type(cause).__name__}") from None


class Channel:
    """A stream of frames to one peer."""

    def __init__(self, stream: Any, silence_seconds: float) -> None:
        self._stream = stream
        self._silence_seconds = silence_seconds
        self.peer: str = stream.muxed_conn.peer_id.to_base58()
        self.host: str | None = (stream.get_remote_address() or (None,))[0]

    async def send(self, frame: wire.Frame) -> None:
        with _as_link_lost("The connection was lost"):
            await self._stream.write(wire.encode(frame))

    async def receive(self, largest: int) -> wire.Frame:
        length = int.from_bytes(await self._read(wire.LENGTH_BYTES))
        if length > largest:
            raise Refused(
                f"The peer sent a frame of {length:,} bytes, and {largest:,} is the most."
            )
        return wire.decode(await self._read(length))

    async def _read(self, count: int) -> bytearray:
        data = bytearray()
        while len(data) < count:
            # A frozen peer counts as connected for minutes.
            with trio.move_on_after(self._silence_seconds) as waiting:
                with _as_link_lost("The connection was lost"):
                    data += await self._stream.read(count - len(data))
            if waiting.cancelled_caught:
                raise LinkLost(f"The peer was silent for {self._silence_seconds:g} s")
        return data

    async def close(self, *, connection: bool) -> None:
        """A connection that may be dead must go too, or the next stream would be put on it."""
        with shielded_for(1), suppress(LinkLost), _as_link_lost("Closing"):
            if connection:
                await self._stream.muxed_conn.secured_conn.close()
            else:
                await self._stream.reset()


class Transport:
    def __init__(self, host: Any, settings: PeerSettings, silence_seconds: float) -> None:
        self._host = host
        self._settings = settings
        self._silence_seconds = silence_seconds
        self.peer: str = host.get_id().to_base58()
        bound = [Address.read(str(address)) for address in host.get_transport_addrs()]
        reachable = [Address.read(text) for text in settings.announce] or [
            address for one in bound for address in reachable_at(one)
        ]
        self.addresses = tuple(str(one._replace(peer=self.peer)) for one in reachable)

    def serve(self, handler: Callable[[Channel], Awaitable[None]]) -> None:
        async def guarded(stream: Any) -> None:
            try:
                await handler(Channel(stream, self._silence_seconds))
            except Exception:  # It would end the whole host.
                _logger.exception("A link failed unexpectedly.")

        self._host.set_stream_handler(TProtocol(wire.PROTOCOL), guarded)

    async def dial(self, text: str) -> Channel:
        address = Address.read(text)
        with _as_link_lost(f"Cannot reach {address._replace(peer=None)}"):
            with trio.move_on_after(_DIAL_SECONDS):
                peer = ID.from_base58(address.peer or "")
                network = self._host.get_network()
                if not any(not one.is_closed for one in network.get_connections(peer)):
                    # Unlike `connect`, this neither blocks a peer after a failure nor guesses.
                    await network.dial_addr(await self._resolve(address), peer)
                stream = await self._host.new_stream(peer, [TProtocol(wire.PROTOCOL)])
                return Channel(stream, self._silence_seconds)
            await self._host.disconnect(peer)
            raise TimeoutError("no answer")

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
    key: Key, settings: PeerSettings, silence_seconds: float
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
        connection_config=ConnectionConfig(min_connections=0, low_watermark=0),
        disable_identify_address_discovery=True,
    )
    network: Any = host.get_network()
    network.retry_config = RetryConfig(max_retries=0)
    async with host.run([Multiaddr(text) for text in settings.listen]):
        if len(network.listeners) < len(settings.listen):
            raise Unavailable(f"Cannot listen on all of {', '.join(settings.listen)}.")
        yield Transport(host, settings, silence_seconds)


def _check_free(address: Address) -> None:
    """libp2p would share a taken port with its owner, or carry on with no address."""
    family = socket.AF_INET6 if address.kind == "ip6" else socket.AF_INET
    try:
        socket.create_server((address.host, address.port), family=family).close()
    except OSError as error:
        raise Unavailable(
            f"Cannot listen on {address}: {error.strerror}. Change peers.listen in node.toml."
        ) from None
