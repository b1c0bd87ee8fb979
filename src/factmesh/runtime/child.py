"""Child processes for the daemon's heavy work: starting, calling and restarting them.

The two ends exchange length-prefixed pickles over a private socket pair. The daemon sends the
arguments of the child's main function, then calls, and None to ask for an exit. The child sends
pairs of a call's number and a value: None when the call starts, then its result or its error.
A message that answers no call has None for a number.
"""

import fcntl
import gc
import itertools
import math
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Self, TypeVar, cast

import trio

from factmesh.errors import FactmeshError
from factmesh.runtime.tasks import Signal, shielded_for

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Service = TypeVar("Service")

IDLE_SECONDS = 600
"""A worker or an index with no job for this long is ended, to free its memory."""
LENGTH_BYTES = 8
_JOINED_BYTES = 1 << 20


class ChildDied(Exception):
    """The child process has ended."""


class NotStarted(ChildDied):
    """The child process ended or hung before it started the call."""


class PendingCall(NamedTuple):
    """A request to run `method` on the child's service object."""

    number: int
    state: Any
    """What the child must load or catch up with before it starts the call."""
    method: Callable[..., Any]
    arguments: tuple[Any, ...]


class _Parts(list[bytes]):
    write = list.append


def frame(message: object) -> list[bytes]:
    """A message behind its length. A long one is in parts, which spares copies of its bytes."""
    pickle.dump(message, parts := _Parts(), pickle.HIGHEST_PROTOCOL)
    parts.insert(0, (size := sum(map(len, parts))).to_bytes(LENGTH_BYTES))
    return parts if size > _JOINED_BYTES else [b"".join(parts)]


def spawn(
    main: Callable[..., None], memory_bytes: int
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Start a process that runs `main`, and return it with our end of its socket."""
    ours, theirs = socket.socketpair()
    program = (
        f"from {__name__} import Parent; daemon = Parent({theirs.fileno()}, {memory_bytes}); "
        f"from {main.__module__} import {main.__name__} as main; "
        "main(daemon, *daemon.receive())"
    )
    with ours, theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", program],
            stdin=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Or NumPy starts one for each core.
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
        return process, socket.socket(fileno=ours.detach())


class Child(Generic[Service]):
    """The daemon's handle on one child process, which runs methods of a `Service` object."""

    start_seconds = math.inf
    """How long the child may take to start a call."""

    def __init__(self, main: Callable[..., None], memory_bytes: int) -> None:
        self._process, kept = spawn(main, memory_bytes)
        self._stream = trio.SocketStream(trio.socket.from_stdlib_socket(kept))
        self._sending = trio.StrictFIFOLock()
        self._buffer = bytearray()
        self._numbers = itertools.count()
        self._inboxes: dict[int | None, deque[Any]] = {None: deque()}
        self._reading = False
        self._read = Signal()
        self.killed = False
        """Whether the process was ended on purpose."""

    @classmethod
    async def start(
        cls,
        memory_bytes: int,
        main: Callable[Concatenate["Parent", Arguments], None],
        *arguments: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Self:
        """Run the module-level function `main` in a new process."""
        child = cls(main, memory_bytes)
        with trio.CancelScope(shield=True), suppress(ChildDied):  # Its first use reports that.
            await child._send(arguments)
        return child

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def call(
        self,
        seconds: float | None,
        state: object,
        method: Callable[Concatenate[Service, Arguments], Result],
        *arguments: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Result:
        """Run `method` in the child, and return or raise what it does. Calls may overlap.

        The limit of `seconds` counts from when the child has reached `state`. A call with a limit
        kills the child if it is cancelled, or if it overruns, which raises `trio.TooSlowError`.
        """
        number, started = next(self._numbers), False
        self._inboxes[number] = deque()
        try:
            with trio.fail_after(self.start_seconds):
                with trio.CancelScope(shield=seconds is None):  # Half a message garbles the rest.
                    await self._send(PendingCall(number, state, method, arguments))
                await self.receive(number)
            started = True
            with trio.fail_after(math.inf if seconds is None else seconds):
                reply = await self.receive(number)
        except BaseException as error:
            if seconds is not None and not isinstance(error, ChildDied):
                self.kill()
            if not started and isinstance(error, ChildDied | trio.TooSlowError):
                raise NotStarted from None
            raise
        finally:
            del self._inboxes[number]
        if isinstance(reply, BaseException):
            raise reply
        return cast(Result, reply)

    async def receive(self, number: int | None = None) -> Any:
        """Return the child's next message. One waiting task reads the socket for all of them."""
        while not self._inboxes[number]:
            if self._reading:
                await self._read.next_event.wait()
                continue
            self._reading = True
            try:
                recipient, message = await self._read_frame()
                if recipient in self._inboxes:
                    self._inboxes[recipient].append(message)
            finally:
                self._reading = False
                self._read.notify()
        return self._inboxes[number].popleft()

    async def _read_frame(self) -> Any:
        buffer = self._buffer
        while len(buffer) < (end := LENGTH_BYTES + int.from_bytes(buffer[:LENGTH_BYTES])):
            data = b""
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                data = await self._stream.receive_some(1 << 18)
            if not data:
                raise ChildDied
            buffer += data
        self._buffer = buffer[end:]
        return pickle.loads(memoryview(buffer)[LENGTH_BYTES:end])

    async def _send(self, message: object) -> None:
        async with self._sending:
            try:
                for part in frame(message):
                    await self._stream.send_all(part)
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                raise ChildDied from None

    def kill(self) -> None:
        self.killed = True
        self._process.kill()

    async def aclose(self, grace_seconds: float = 0) -> None:
        """End the process, after giving it `grace_seconds` to exit by itself."""
        with shielded_for(grace_seconds), suppress(ChildDied):
            await self._send(None)
            while True:
                await self.receive()
        self._process.kill()
        with trio.CancelScope(shield=True):
            await self._stream.aclose()
            await trio.to_thread.run_sync(self._process.communicate)


class Supervisor(ABC, Generic[Service]):
    """Keeps one child process running, by starting another whenever it ends."""

    def __init__(self, grace_seconds: float = 0) -> None:
        self._child: Child[Service] | None = None
        self._started = Signal()
        self._grace_seconds = grace_seconds

    @abstractmethod
    async def _spawn(self) -> Child[Service]:
        """Start a process."""

    @abstractmethod
    async def _on_exit(self, child: Child[Service]) -> None:
        """Report that the process has ended. The next one starts when this returns."""

    def _on_message(self, message: Any) -> None:
        """Handle a message that answers no call."""

    async def start(self) -> Child[Service]:
        self._child = child = await self._spawn()
        self._started.notify()
        return child

    async def run(self) -> None:
        while True:
            child = self._child or await self.start()
            try:
                while True:
                    self._on_message(await child.receive())
            except ChildDied:
                await self._on_exit(child)
            finally:
                await self.stop()

    async def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            await child.aclose(self._grace_seconds)


class Parent:
    """A child process's connection to the daemon."""

    def __init__(self, descriptor: int, memory_bytes: int) -> None:
        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        if ceiling == resource.RLIM_INFINITY or memory_bytes < ceiling:
            resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, ceiling))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold keys and data.
        gc.set_threshold(50_000)  # A batch is many small tuples, and few cycles.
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

    def answer(self, call: PendingCall, service: object, *errors: type[BaseException]) -> None:
        """Run a call on `service`. A `FactmeshError` or one of `errors` goes to the caller."""
        expected: tuple[type[BaseException], ...] = (FactmeshError, *errors)
        self.send(None, call.number)
        try:
            self.send(call.method(service, *call.arguments), call.number)
        except expected as error:
            self.send(error, call.number)

    def send(self, message: object, number: int | None = None) -> None:
        with self._sending:
            try:
                for part in frame((number, message)):
                    self._socket.sendall(part)
            except ConnectionError:  # The daemon has died, and SIGIO is on its way.
                os._exit(0)

    def receive(self) -> Any:
        return pickle.loads(self._take(int.from_bytes(self._take(LENGTH_BYTES))))

    def _take(self, count: int) -> bytes:
        with suppress(ConnectionError):
            if len(data := self._reader.read(count)) == count:
                return data
        os._exit(0)
