"""A process for one query's slow regex matches, which would hold the index's interpreter lock."""

import os
import pickle
import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from factmesh.runtime.child import LENGTH_BYTES, Parent, frame, spawn


class RegexProcess:
    """Starts at its first call. Once it is killed, every call raises ChildProcessError."""

    def __init__(self, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        self._calling = threading.Lock()
        self._started: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._killed = False

    @property
    def has_started(self) -> bool:
        return self._started is not None

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        with self._calling:
            if not self._started:
                self._started = spawn(main, self._memory_bytes)
                self._started[1].sendall(b"".join(frame(())))
            if not self._killed:
                with suppress(OSError, EOFError), self._started[1].makefile("rb") as replies:
                    self._started[1].sendall(b"".join(frame((function, arguments))))
                    return pickle.loads(replies.read(int.from_bytes(replies.read(LENGTH_BYTES))))[1]
            raise ChildProcessError("the process for its regular expression has ended")

    def kill(self) -> None:
        self._killed = True
        if self._started:
            self._started[0].kill()

    def close(self) -> None:
        self.kill()
        if self._started:
            self._started[0].communicate()
            self._started[1].close()


def main(index: Parent) -> None:
    os.nice(10)
    while True:
        function, arguments = index.receive()
        index.send(function(*arguments))
