"""libp2p's circuit relay v2, for sites that cannot dial each other.

py-libp2p's own service relays for anyone and keeps one circuit for each peer, so only its messages
are used. A relay sees only the Noise ciphertext of the two ends.
"""

import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio
from libp2p.connection_types import ConnectionType
from libp2p.custom_types import TProtocol
from libp2p.network.connection.raw_connection import RawConnection
from libp2p.peer.id import ID
from libp2p.relay.circuit_v2.pb import circuit_pb2 as pb
from libp2p.utils.varint import decode_uvarint_from_stream, encode_varint_prefixed
from multiaddr import Multiaddr

from factmesh.federation.addresses import Address
from factmesh.federation.guards import LinkLost, as_link_lost, welcome
from factmesh.limits import Limits
from factmesh.waiting import shielded_for

_logger = logging.getLogger(__name__)

HOP = TProtocol("/libp2p/circuit/relay/0.2.0/hop")
STOP = TProtocol("/libp2p/circuit/relay/0.2.0/stop")

_MESSAGE_BYTES = 4096
_ANSWER_SECONDS = 10
_RESERVATION_SECONDS = 3600
_RENEWAL_SECONDS = 5  # It is also the heartbeat that keeps a NAT's mapping alive.

Connect = Callable[[Address], Awaitable[ID]]


async def _send(stream: Any, message: Any) -> None:
    await stream.write(encode_varint_prefixed(message.SerializeToString()))


async def _receive(stream: Any, kind: Any) -> Any:
    with trio.fail_after(_ANSWER_SECONDS):
        if (length := await decode_uvarint_from_stream(stream)) > _MESSAGE_BYTES:
            raise ValueError("the message is too long")
        data = b""
        while len(data) < length:
            data += await stream.read(length - len(data))
    return kind.FromString(data)


async def _ask(stream: Any, request: Any) -> None:
    await _send(stream, request)
    if (status := (await _receive(stream, type(request))).status) != pb.OK:
        raise PermissionError(f"the relay says {pb.Status.Name(status)}")


async def _close(stream: Any) -> None:
    with shielded_for(1), suppress(LinkLost), as_link_lost("Closing"):
        await stream.close()


def _circuit(
    stream: Any, relay: ID, peer: ID, *, initiator: bool
) -> tuple[RawConnection, Multiaddr]:
    address = Multiaddr(f"/p2p/{relay}/p2p-circuit/p2p/{peer}")
    return RawConnection(stream, initiator, ConnectionType.RELAYED, [address]), address


class Relaying:
    """The relay's part. Only the peers in `clients` can reserve, and anyone can reach those."""

    def __init__(self, host: Any, clients: tuple[str, ...], limits: Limits) -> None:
        self._host = host
        self._clients = clients
        self._limits = limits
        self._reserved: dict[str, float] = {}
        self._circuits: Counter[str] = Counter()

    def has_reserved(self, peer: ID) -> bool:
        return time.time() < self._reserved.get(str(peer), 0)

    async def on_hop(self, stream: Any) -> None:
        peer = stream.muxed_conn.peer_id
        with suppress(LinkLost), as_link_lost("Relaying"):
            request = await _receive(stream, pb.HopMessage)
            reply = pb.HopMessage(type=pb.HopMessage.STATUS, status=pb.PERMISSION_DENIED)
            if request.type == pb.HopMessage.CONNECT:
                reply.status = await self._connect(stream, ID(request.peer.id))
            elif request.type == pb.HopMessage.RESERVE and str(peer) in self._clients:
                self._reserved[str(peer)] = reply.reservation.expire = (
                    int(time.time()) + _RESERVATION_SECONDS
                )
                reply.status = pb.OK
                await self._drop_older_connections(stream.muxed_conn)
            if reply.status != pb.UNUSED:
                await _send(stream, reply)
        await _close(stream)

    async def _drop_older_connections(self, muxer: Any) -> None:
        """One that died unnoticed would swallow the circuits."""
        for one in list(self._host.get_network().get_connections(muxer.peer_id)):
            if one.muxed_conn is muxer:
                break
            await one.muxed_conn.secured_conn.close()

    async def _connect(self, stream: Any, target: ID) -> Any:
        """Returns the status to refuse with, or UNUSED once the circuit has run its course."""
        if not self.has_reserved(target) or not self._host.get_network().get_connections(target):
            return pb.NO_RESERVATION
        if self._circuits[str(target)] >= self._limits.relay_circuits:
            return pb.RESOURCE_LIMIT_EXCEEDED
        self._circuits[str(target)] += 1
        onward = None
        try:
            with as_link_lost("Relaying"), trio.fail_after(_ANSWER_SECONDS):
                onward = await self._host.new_stream(target, [STOP])
                caller = pb.PeerId(id=stream.muxed_conn.peer_id.to_bytes())
                await _ask(onward, pb.StopMessage(type=pb.StopMessage.CONNECT, peer=caller))
                await _send(stream, pb.HopMessage(type=pb.HopMessage.STATUS, status=pb.OK))
            with welcome(stream.muxed_conn), welcome(onward.muxed_conn):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._copy, stream, onward, nursery.cancel_scope)
                    nursery.start_soon(self._copy, onward, stream, nursery.cancel_scope)
        except LinkLost:
            return pb.CONNECTION_FAILED
        finally:
            self._circuits[str(target)] -= 1
            if onward:
                await _close(onward)
        return pb.UNUSED

    async def _copy(self, source: Any, sink: Any, circuit: trio.CancelScope) -> None:
        with suppress(LinkLost), as_link_lost("Relaying"):
            while True:
                with trio.fail_after(2 * self._limits.peer_silence_seconds):
                    data = await source.read(1 << 16)
                await sink.write(data)
        circuit.cancel()


class Relayed:
    """The part of a site that is reached through relays, or reaches another through one."""

    def __init__(self, host: Any, relays: list[Address], connect: Connect) -> None:
        self._host = host
        self._relays = relays
        self._connect = connect
        self.in_use = {relay.peer for relay in relays}
        """The relays whose connections must be left open."""

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            for relay in self._relays:
                nursery.start_soon(self._keep_reserved, relay)

    async def dial(self, address: Address, peer: ID) -> None:
        self.in_use.add(address.relay)
        relay = await self._connect(address._replace(peer=address.relay, relay=None))
        stream = await self._host.new_stream(relay, [HOP])
        try:
            await _ask(
                stream,
                pb.HopMessage(type=pb.HopMessage.CONNECT, peer=pb.PeerId(id=peer.to_bytes())),
            )
            circuit, _ = _circuit(stream, relay, peer, initiator=True)
            await self._host.get_network().upgrade_outbound_raw_conn(circuit, peer)
        except BaseException as error:
            await _close(stream)
            if not isinstance(error, PermissionError):
                await self._hang_up(relay)
            raise

    async def on_stop(self, stream: Any) -> None:
        relay = stream.muxed_conn.peer_id
        try:
            with as_link_lost("Being relayed to"):
                request = await _receive(stream, pb.StopMessage)
                known = any(one.peer == str(relay) for one in self._relays)
                status = pb.OK if known else pb.PERMISSION_DENIED
                await _send(stream, pb.StopMessage(type=pb.StopMessage.STATUS, status=status))
                if known:
                    circuit = _circuit(stream, relay, ID(request.peer.id), initiator=False)
                    await self._host.get_network().upgrade_inbound_raw_conn(*circuit)
                    return
        except LinkLost:
            pass
        await _close(stream)

    async def _keep_reserved(self, address: Address) -> None:
        failure = None
        while True:
            try:
                with (
                    as_link_lost(f"Cannot reserve at the relay {address}"),
                    trio.fail_after(2 * _ANSWER_SECONDS),
                ):
                    stream = await self._host.new_stream(await self._connect(address), [HOP])
                    try:
                        await _ask(stream, pb.HopMessage(type=pb.HopMessage.RESERVE))
                    finally:
                        await _close(stream)
                failure = None
            except LinkLost as error:
                if failure != (failure := str(error)):
                    _logger.warning("%r. See that it lists this site in peers.relay_for.", failure)
                if "the relay says" not in failure:
                    await self._hang_up(ID.from_base58(address.peer or ""))
            await trio.sleep(1 if failure else _RENEWAL_SECONDS)

    async def _hang_up(self, relay: ID) -> None:
        with shielded_for(1), suppress(LinkLost), as_link_lost("Closing"):
            for one in list(self._host.get_network().get_connections(relay)):
                await one.muxed_conn.secured_conn.close()
