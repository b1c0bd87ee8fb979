"""Processes that do the daemon's heavy work, and that it can kill when that work runs away.

The two ends exchange length-prefixed pickles over a socket pair that nobody else holds.
"""

import fcntl
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

import trio

_LENGTH_BYTES = 8


class ChildDied(Exception):
    pass


def _frame(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(data).to_bytes(_LENGTH_BYTES) + data


class Child:
    """The daemon's end. The child runs `module.main` with a `Parent`."""

    def __init__(self, module: str, memory_bytes: int) -> None:
        ours, theirs = socket.socketpair()
        program = (
            f"from {__name__} import Parent; daemon = Parent({theirs.fileno()}, {memory_bytes}); "
            f"from {module} import main; main(daemon)"
        )
        with ours, theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            kept = socket.socket(fileno=ours.detach())
        self._stream = trio.SocketStream(trio.socket.from_stdlib_socket(kept))
        self._sending = trio.StrictFIFOLock()
        self._buffer = bytearray()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def send(self, message: object) -> None:
        async with self._sending:
            try:
                await self._stream.send_all(_frame(message))
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                raise ChildDied from None
            except trio.Cancelled:
                self.kill()  # Half a message would garble all that follow.
                raise

    async def receive(self) -> Any:
        return pickle.loads(await self._take(int.from_bytes(await self._take(_LENGTH_BYTES))))

    async def _take(self, count: int) -> bytearray:
        while len(self._buffer) < count:
            try:
                data = await self._stream.receive_some(1 << 18)
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                raise ChildDied from None
            if not data:
                raise ChildDied
            self._buffer += data
        taken = self._buffer[:count]
        del self._buffer[:count]
        return taken

    def kill(self) -> None:
        self._process.kill()

    async def aclose(self) -> None:
        self.kill()
        with trio.CancelScope(shield=True):
            await self._stream.aclose()
            await trio.to_thread.run_sync(self._process.communicate)


class Parent:
    """The child's end."""

    def __init__(self, descriptor: int, memory_bytes: int) -> None:
        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        if ceiling == resource.RLIM_INFINITY or memory_bytes < ceiling:
            resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, ceiling))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold keys and data.
        # systemd signals every process of a unit at once, but we must outlast open requests.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        # When the daemon dies, its end of our stdin closes and the kernel sends SIGIO, which ends
        # us even inside native code that holds the GIL.
        fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._reader = self._socket.makefile("rb")
        self._sending = threading.Lock()

    def send(self, message: object) -> None:
        with self._sending:
            try:
                self._socket.sendall(_frame(message))
            except ConnectionError:  # The daemon has died, and SIGIO is on its way.
                os._exit(0)

    def receive(self) -> Any:
        return pickle.loads(self._take(int.from_bytes(self._take(_LENGTH_BYTES))))

    def _take(self, count: int) -> bytes:
        with suppress(ConnectionError):
            if len(data := self._reader.read(count)) == count:
                return data
        os._exit(0)
