"""NATS as trio tasks see it. nats-py needs asyncio, so that runs on a thread of its own."""

import asyncio
import logging
import ssl
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import nats.errors
import trio
from nats.aio.client import Client, RawCredentials
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import StreamConfig

from factmesh.cluster.membership import Membership
from factmesh.cluster.settings import FILES, ClusterSettings, nats_urls, split_login
from factmesh.config.home import Home
from factmesh.errors import Refused, Unavailable
from factmesh.runtime.tasks import shielded_for

Result = TypeVar("Result")

ANSWER_SECONDS = 2

_ELECTION_SECONDS = 30
_REPLICAS = 3
_CHUNK_BYTES = 768 << 10
_ENVELOPE_BYTES = 512
_QUEUED_MESSAGES = 1024

# nats-py starts TLS under asyncio's streams, which then warn of each connection that a server ends.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received" not in str(record.msg))


class NoQuorum(Unavailable):
    """NATS cannot be reached, or most of its servers cannot reach each other."""


class Unanswered(NoQuorum):
    """NATS did not answer a request, which may still have had its effect."""


class LostStream(NoQuorum):
    """NATS answers, but no longer has the cluster's stream."""


class NatsBus:
    """The connection to NATS, with encrypted announcements between members."""

    def __init__(self, membership: Membership, options: dict[str, Any]) -> None:
        self.membership = membership
        self.prefix = f"factmesh.{membership.cluster}"
        self.client = Client()
        self._options = options
        self._loop = asyncio.new_event_loop()
        self._trio = trio.lowlevel.current_trio_token()
        self._why = "it has yet to answer"
        self._listeners: dict[str, Callable[[Msg], Awaitable[None]]] = {}
        self._connected = trio.Event()

    @property
    def js(self) -> JetStreamContext:
        return self.client.jetstream(timeout=ANSWER_SECONDS)

    @property
    def patient_js(self) -> JetStreamContext:
        """For requests that may have to wait for an election."""
        return self.client.jetstream(timeout=_ELECTION_SECONDS)

    @property
    def chunk_bytes(self) -> int:
        """How many bytes one message can carry."""
        return min(_CHUNK_BYTES, self.client.max_payload - _ENVELOPE_BYTES)

    @property
    def default_replicas(self) -> int:
        return _REPLICAS if self.client._server_info.get("cluster") else 1

    async def do(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        """Run a nats-py coroutine. Any NATS error that it does not catch becomes `NoQuorum`."""
        if not self.client.is_connected:
            await trio.lowlevel.checkpoint()
            raise NoQuorum(f"No NATS server can be reached: {self._why}.")
        try:
            return await self._on_loop(work())
        except (nats.errors.NoRespondersError, nats.js.errors.NoStreamResponseError):
            raise NoQuorum("JetStream has no quorum, or has lost the cluster's stream.") from None
        except nats.js.errors.APIError as error:
            raise NoQuorum(f"JetStream says: {error.description or 'it has no quorum'}.") from None
        except (nats.errors.Error, OSError):
            raise Unanswered("JetStream does not answer, and may have lost its quorum.") from None

    async def add_stream(self, config: StreamConfig) -> None:
        await self.do(lambda: self.patient_js.add_stream(config))

    def announce(self, topic: str, data: bytes) -> None:
        """Send a message to every member that is listening. It may be lost."""
        if self.client.is_connected:
            asyncio.run_coroutine_threadsafe(self.announce_from_loop(topic, data), self._loop)

    async def announce_from_loop(self, topic: str, data: bytes) -> None:
        """Like `announce`, for use inside a coroutine that `do` runs."""
        with suppress(nats.errors.Error, OSError):
            await self.client.publish(f"{self.prefix}.{topic}", self.membership.seal(topic, data))

    async def send(self, subject: str, data: bytes) -> None:
        await self.do(lambda: self.client.publish(subject, data))

    def listen(self, topic: str) -> trio.MemoryReceiveChannel[tuple[bytes, str]]:
        """Receive a topic's messages, each with its reply subject. Call this before `connect`."""
        sending, receiving = trio.open_memory_channel[tuple[bytes, str]](_QUEUED_MESSAGES)

        def deliver(data: bytes, reply: str) -> None:
            with suppress(trio.WouldBlock):
                sending.send_nowait((data, reply))

        async def take(message: Msg) -> None:
            if (data := self.membership.unseal(topic, message.data)) is not None:
                self._soon(lambda: deliver(data, message.reply))

        self._listeners[f"{self.prefix}.{topic}"] = take
        return receiving

    @asynccontextmanager
    async def connect(self, patience: float) -> AsyncIterator[None]:
        """Stay connected during the block. It starts after `patience` seconds at the latest."""
        thread = threading.Thread(target=self._loop.run_forever, name="nats", daemon=True)
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(self._connect(), self._loop)
            with trio.move_on_after(patience):
                await self._connected.wait()
            yield
        finally:
            with shielded_for(ANSWER_SECONDS), suppress(nats.errors.Error, OSError):
                await self._on_loop(self._close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()
            self._loop.close()

    async def _connect(self) -> None:
        async def note(error: Exception) -> None:
            hung_up = isinstance(error, ConnectionResetError | BrokenPipeError)
            if hung_up and "Authorization" in self._why:
                return  # A server that turns a client away may hang up before its reason is read.
            self._why = str(error).removeprefix("nats: ") or "it does not answer"

        async def close() -> None:
            closed.set()

        # nats-py reconnects by itself, but gives up for good at most errors that a server sends.
        while True:
            closed = asyncio.Event()
            try:
                await self.client.connect(
                    error_cb=note,
                    closed_cb=close,
                    name=f"factmesh {self.membership.member}",
                    max_reconnect_attempts=-1,
                    reconnect_time_wait=0.25,  # type: ignore[arg-type]
                    ping_interval=ANSWER_SECONDS,
                    max_outstanding_pings=3,
                    no_echo=True,
                    **self._options,
                )
                for subject, take in self._listeners.items():
                    await self.client.subscribe(subject, cb=take)
                self._soon(self._connected.set)
                await closed.wait()
                await note(self.client.last_error or OSError("it has hung up"))
            except Exception as error:  # noqa: BLE001
                await note(error)  # Ill-formed credentials raise all sorts.
            await asyncio.sleep(1)
            self.client = Client()

    async def _close(self) -> None:
        try:
            if self.client.is_connected:
                await self.client.close()
        finally:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            if transport := self.client._transport:  # A try that was cut short leaves it open.
                transport.close()  # type: ignore[no-untyped-call]
                await transport.wait_closed()  # type: ignore[no-untyped-call]

    async def _on_loop(self, work: Coroutine[Any, Any, Result]) -> Result:
        done, future = trio.Event(), asyncio.run_coroutine_threadsafe(work, self._loop)
        future.add_done_callback(lambda _: self._soon(done.set))
        try:
            await done.wait()
        finally:
            future.cancel()
        if future.cancelled():
            raise TimeoutError
        return future.result()

    def _soon(self, call: Callable[[], object]) -> None:
        with suppress(trio.RunFinishedError):
            self._trio.run_sync_soon(call)


def _read_credentials(path: Path) -> RawCredentials:
    """Read a .creds file with its line ends normalised, as nats-py would keep them in the key."""
    text = path.read_text("utf-8-sig", "replace")
    if not ("BEGIN NATS USER JWT" in text and "BEGIN USER NKEY SEED" in text):
        raise Refused(f"{path} is not a NATS .creds file.")
    return RawCredentials(text)


def bus_for(home: Home, membership: Membership, settings: ClusterSettings) -> NatsBus:
    """Make a bus, not yet connected, with the servers, login and TLS files of the settings."""
    paths = {name: str(home.path / text) for name in FILES if (text := getattr(settings, name))}
    for path in paths.values():
        open(path).close()  # So that a missing one is named.
    servers, login = split_login(nats_urls(settings.nats or membership.nats))
    options: dict[str, Any] = {"servers": servers, **login}
    if "credentials" in paths:
        options["user_credentials"] = _read_credentials(Path(paths["credentials"]))
    if paths.keys() - {"credentials"} or any(url.startswith("tls:") for url in servers):
        try:
            options["tls"] = tls = ssl.create_default_context(cafile=paths.get("tls_ca"))
            if "tls_certificate" in paths:
                tls.load_cert_chain(paths["tls_certificate"], paths.get("tls_key"), password="")
        except ssl.SSLError as error:
            raise Refused(f"The TLS files in [cluster] cannot be used: {error}.") from None
        options["servers"] = [url.replace("nats://", "tls://") for url in servers]
    return NatsBus(membership, options)
