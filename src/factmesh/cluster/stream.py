"""The stream of transactions as NATS keeps it: creating, inspecting and trimming it."""

import secrets
from contextlib import suppress

import msgspec
import trio
from nats.js import api
from nats.js.errors import NotFoundError

from factmesh.cluster.changeset import packed
from factmesh.cluster.commit_order import Chunk, CommitId
from factmesh.cluster.nats import LostStream, NatsBus, NoQuorum

LEADER_SECONDS = 3
"""How long after it last heard from a follower a leader can rely on it. NATS elects after 4 s."""


def has_dropped(state: api.StreamState, tip: CommitId) -> bool:
    return state.first_seq > tip.sequence + 1


def _has_quorum(cluster: api.ClusterInfo | None) -> bool:
    """Whether the answer is from a leader that cannot have been replaced.

    A leader that was frozen or cut off goes on answering for some seconds, with an old length.
    """
    if not (cluster and cluster.replicas):
        return True
    heard = sum(0 < (peer.active or 0) < LEADER_SECONDS * 1e9 for peer in cluster.replicas)
    return bool(cluster.leader) and 2 * (1 + heard) > 1 + len(cluster.replicas)


class Stream:
    """The cluster's stream in JetStream."""

    def __init__(self, bus: NatsBus) -> None:
        self.name = f"factmesh-{bus.membership.cluster}"
        self.subject = f"{bus.prefix}.log"
        self.is_given_up = False
        self._bus = bus
        self._trimming = trio.Lock()

    def seal(self, chunk: Chunk) -> bytes:
        return self._bus.membership.seal("log", msgspec.msgpack.encode(chunk))

    async def create(self, replicas: int) -> None:
        config = api.StreamConfig(
            self.name, subjects=[self.subject], num_replicas=replicas, deny_delete=True
        )
        await self._bus.add_stream(config)

    async def begin_anew(self, replicas: int) -> CommitId:
        """Replace the stream by one that continues no member's log, and return its first commit."""
        bus = self._bus

        async def delete() -> None:
            with suppress(NotFoundError):
                await bus.patient_js.delete_stream(self.name)

        await bus.do(delete)
        await self.create(replicas)
        id_, base = secrets.token_bytes(16), CommitId(0, secrets.token_bytes(16))
        chunk = Chunk(id_, base, bus.membership.member, 0, 1, packed([]))
        sealed = self.seal(chunk)
        stored = await bus.do(lambda: bus.patient_js.publish(self.subject, sealed))
        return CommitId(stored.seq, id_)

    async def trim(self, sequence: int) -> None:
        """Drop all messages before this sequence number, unless the stream has been given up."""
        async with self._trimming:
            if not self.is_given_up:
                await self._bus.do(lambda: self._bus.js.purge_stream(self.name, sequence))

    async def give_up(self) -> None:
        """Leave the stream to a recovery, which replaces it by a shorter one of the same name.

        A later trim would empty the new stream, and leave every member behind.
        """
        async with self._trimming:
            self.is_given_up = True

    async def has_dropped(self, tip: CommitId) -> bool:
        """Whether the stream has been trimmed past the message that follows `tip`."""
        return has_dropped(await self.state(), tip)

    async def state(self) -> api.StreamState:
        async def ask() -> api.StreamInfo:
            with suppress(NotFoundError):
                return await self._bus.js.stream_info(self.name)
            raise LostStream("NATS has lost the cluster's stream. Run `factmesh cluster recover`.")

        info = await self._bus.do(ask)
        if not _has_quorum(info.cluster):
            raise NoQuorum("JetStream has no quorum: most of its servers must be up and have room.")
        return info.state
