"""The forwarder's connections: those that it accepts, and the one to an outside forwarder."""

import errno
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import trio

from factmesh.errors import Unavailable
from factmesh.ndn import addresses, names, packets
from factmesh.ndn.addresses import Address
from factmesh.ndn.forwarder import (
    CONTROL_RESPONSE,
    CONTROL_STATUS,
    Face,
    Forwarder,
    route_parameters,
)
from factmesh.ndn.packets import Data, Signer
from factmesh.ndn.tlv import Dropped, fields, read_number, tlv
from factmesh.waiting import Bell

_logger = logging.getLogger(__name__)

_PAUSE_BYTES = 1 << 17  # With this much unsent, a face's Interests wait.
_MOST_BYTES = 1 << 20  # With this much, packets for it are dropped.
_TURN_PACKETS = 128
_COST = 100  # Above a repo's, which NFD then prefers for the rows.


async def ask(forwarder: Forwarder, wire: bytes, *, here: bool = True) -> Data | None:
    """Send an Interest from this process. None means a Nack, or no answer in its lifetime."""
    answers, answered = [], trio.Event()

    def take(answer: bytes) -> None:
        answers.append(packets.unwrap(answer)[0])
        answered.set()

    forwarder.receive(Face(take, trusted=True), wire, here=here)
    with trio.move_on_after(packets.read_interest(wire).seconds):
        await answered.wait()
    return packets.read_data(answers[0]) if answers and answers[0] else None


class Link:
    """A face on a stream."""

    def __init__(
        self,
        forwarder: Forwarder,
        stream: trio.SocketStream,
        *,
        trusted: bool = False,
        uplink: bool = False,
    ) -> None:
        self.face = Face(self._queue, trusted, uplink)
        self.heard = trio.current_time()
        self.scope = trio.CancelScope()
        self._forwarder = forwarder
        self._stream = stream
        self._unsent = bytearray()
        self._filled, self._drained = Bell(), Bell()

    async def run(self) -> None:
        try:
            with self.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write)
                    await self._read()
                    self.scope.cancel()
        finally:
            self._forwarder.close(self.face)
            self._stream.socket.close()

    def _queue(self, wire: bytes) -> None:
        if len(self._unsent) > _MOST_BYTES:
            self._forwarder.dropped["overflow"] += 1
            return
        if not self._unsent:
            self._filled.ring()
        self._unsent += wire

    async def _write(self) -> None:
        with suppress(trio.BrokenResourceError):
            while True:
                if not self._unsent:
                    await self._filled.next_ring.wait()
                sending, self._unsent = self._unsent, bytearray()
                self._drained.ring()
                await self._stream.send_all(memoryview(sending))
        self.scope.cancel()

    async def _read(self) -> None:
        rest = b""
        try:
            while chunk := await self._stream.receive_some(1 << 16):
                wires, rest = packets.frames(rest + chunk)
                self.heard = trio.current_time()
                for count, wire in enumerate(wires, 1):
                    # A repo that is slow to read may be so because we are slow to read from it.
                    while len(self._unsent) > _PAUSE_BYTES and not self.face.prefixes:
                        await self._drained.next_ring.wait()
                    self._forwarder.receive(self.face, wire)
                    if count % _TURN_PACKETS == 0:
                        await trio.lowlevel.checkpoint()
        except Dropped as error:
            self._forwarder.dropped[error.cause] += 1
        except trio.BrokenResourceError:
            pass


def listen(host: str, port: int, last_port: int | None, setting: str) -> trio.SocketListener:
    """Port 0 takes the last port if that is still free, since grants name it."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        try:
            bound = socket.create_server((host, port or last_port or 0), family=family)
        except OSError:
            bound = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise Unavailable(
            f"Cannot listen on {host}:{port}: {cause}. Change ndn.{setting} in node.toml."
        ) from None
    return trio.SocketListener(trio.socket.from_stdlib_socket(bound))


def listen_unix(path: Path) -> trio.SocketListener:
    """The daemon's umask keeps other users out."""
    bound = socket.socket(socket.AF_UNIX)
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            if path.is_socket() and probe.connect_ex(str(path)) == errno.ECONNREFUSED:
                path.unlink()
        bound.bind(str(path))
        bound.listen()
    except OSError as error:
        bound.close()
        raise Unavailable(
            f"Cannot listen on {path}: {error.strerror or error}. Change ndn.socket in node.toml."
        ) from None
    return trio.SocketListener(trio.socket.from_stdlib_socket(bound))


async def accept(
    forwarder: Forwarder, listener: trio.SocketListener, most: int, *, trusted: bool
) -> None:
    links: set[Link] = set()

    async def serve(stream: trio.SocketStream) -> None:
        if len(links) >= most:
            # To turn newcomers away would let idle connections shut every reader out.
            links.remove(quietest := min(links, key=lambda one: one.heard))
            quietest.scope.cancel()
        links.add(link := Link(forwarder, stream, trusted=trusted))
        try:
            await link.run()
        finally:
            links.discard(link)

    await trio.serve_listeners(serve, [listener])


class Uplink:
    """`prefixes` gives those that we answer for. It is asked again whenever `changed` rings."""

    def __init__(
        self,
        forwarder: Forwarder,
        address: Address,
        signer: Signer,
        prefixes: Callable[[], list[bytes]],
        changed: Bell,
    ) -> None:
        self.error: str | None = None
        self._forwarder = forwarder
        self._address = address
        self._signer = signer
        self._prefixes = prefixes
        self._changed = changed

    async def run(self) -> None:
        pause = 0.1
        while True:
            try:
                link = Link(self._forwarder, await self._connect(), uplink=True)
            except (OSError, trio.TooSlowError) as error:
                self._fail(f"does not answer ({getattr(error, 'strerror', None) or 'no reply'})")
            else:
                self._forwarder.route(b"", link.face)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._register, link)
                    await link.run()
                    nursery.cancel_scope.cancel()
                if not self.error:
                    pause = 0.1
                    self._fail("has closed the connection")
            await trio.sleep(pause := min(2 * pause, 3))

    async def _connect(self) -> trio.SocketStream:
        with trio.fail_after(10):
            if isinstance(self._address, str):
                return await trio.open_unix_socket(self._address)
            return await trio.open_tcp_stream(*self._address)

    async def _register(self, link: Link) -> None:
        scope = "localhost" if addresses.is_local(self._address) else "localhop"
        command = names.name(scope, "nfd", "rib", "register")
        registered: set[bytes] = set()
        while True:
            changed = self._changed.next_ring
            for prefix in [one for one in self._prefixes() if one not in registered]:
                name = command + tlv(names.GENERIC, route_parameters(prefix, _COST))
                wanted = packets.signed_interest(name, b"", self._signer)
                reply = await ask(self._forwarder, wanted, here=False)
                if (status := _status(reply)) != 200:
                    self._fail(f"did not register {names.uri(prefix)} ({status or 'no reply'})")
                    link.scope.cancel()
                    return
                registered.add(prefix)
            self.error = None
            await changed.wait()

    def _fail(self, cause: str) -> None:
        error = f"The NDN forwarder at {addresses.written(self._address)} {cause}."
        if error != self.error:
            _logger.warning("%s", error)
        self.error = error


def _status(reply: Data | None) -> int | None:
    with suppress(Dropped):
        if reply:
            return read_number(fields(fields(reply.content)[CONTROL_RESPONSE])[CONTROL_STATUS])
    return None
