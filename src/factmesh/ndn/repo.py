"""The embedded repo. It takes the commands of ndn-python-repo 0.4, but only those that the trust
schema accepts, and it says "done" only of what is on disk."""

import logging

import trio
from cachetools import LRUCache

from factmesh.errors import Unavailable
from factmesh.ndn import commands, packets
from factmesh.ndn.commands import Object
from factmesh.ndn.faces import ask
from factmesh.ndn.forwarder import Forwarder
from factmesh.ndn.packets import Interest
from factmesh.ndn.parts import Parts
from factmesh.ndn.tlv import Dropped

_logger = logging.getLogger(__name__)

_MOST_COMMANDS = 256
_MOST_PACKETS = 20_000


class Repo:
    def __init__(self, parts: Parts, forwarder: Forwarder, nursery: trio.Nursery) -> None:
        self._parts = parts
        self._forwarder = forwarder
        self._nursery = nursery
        self._running = 0
        self._statuses: LRUCache[bytes, bytes] = LRUCache(2 * _MOST_COMMANDS)
        self._reply = forwarder.serve([parts.layout.repo], self._on_interest)
        forwarder.sources.append(lambda wanted: parts.state.packet("repo", wanted))

    def _on_interest(self, wanted: Interest) -> None:
        repo = self._parts.layout.repo
        if wanted.name.startswith(commands.check_prefix(repo)):
            status = self._statuses.get(commands.read_check(wanted.parameters))
            self._answer(wanted, status or commands.write_status(commands.UNKNOWN))
        elif not wanted.name.startswith(commands.notify_prefix(repo)):
            raise Dropped("forbidden")
        elif self._running >= _MOST_COMMANDS:
            raise Dropped("overflow")
        else:
            publisher, nonce = commands.read_notify(wanted.parameters)
            self._running += 1
            self._nursery.start_soon(
                self._obey, wanted, commands.message_name(publisher, repo, nonce)
            )

    async def _obey(self, notice: Interest, name: bytes) -> None:
        try:
            if message := await ask(self._forwarder, packets.interest(name)):
                self._parts.credentials.trust.check(message)
                objects = commands.read_objects(message.content)
                if sum(one.segments for one in objects) > _MOST_PACKETS:
                    raise Dropped("overflow")
                status = commands.write_status(await self._insert(objects), objects)
                self._statuses[commands.command_id(message.content)] = status
                self._answer(notice, b"")
        except Dropped as error:
            self._forwarder.dropped[error.cause] += 1
        finally:
            self._running -= 1

    async def _insert(self, objects: list[Object]) -> int:
        rows = []
        for name in (name for one in objects for name in one.packet_names()):
            if not (wire := self._forwarder.held(Interest(name))):
                if not (data := await ask(self._forwarder, packets.interest(name, 1))):
                    return commands.FAILED
                wire = data.wire
            rows.append((name, wire))
        try:
            with self._parts.state.writing() as db:
                db.executemany("INSERT OR IGNORE INTO repo VALUES (?, ?)", rows)
        except Unavailable as error:
            _logger.warning("%s", error)
            return commands.FAILED
        return commands.DONE

    def _answer(self, wanted: Interest, content: bytes) -> None:
        self._reply(packets.data(wanted.name, content, packets.DIGEST_SIGNER), wanted)
