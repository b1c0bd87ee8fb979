"""The attribute authority: it serves the ABE parameters, and makes and delivers readers' keys."""

import logging
from typing import NamedTuple

import msgspec
import trio
from cryptography.hazmat.primitives.asymmetric import ec

from factmesh.errors import FactmeshError, TooLarge
from factmesh.ndn.access import abe, access_tree, envelopes
from factmesh.ndn.access.access_tree import Clause
from factmesh.ndn.access.deny_typos import deny_lookalikes
from factmesh.ndn.access.envelopes import Leaf, NoSuchGrant, ReaderKey
from factmesh.ndn.access.policy import read_policy
from factmesh.ndn.net.forwarder import Forwarder
from factmesh.ndn.producer.catalogue import StreamRecord
from factmesh.ndn.producer.context import ProducerContext
from factmesh.ndn.producer.grants import GrantRecord, Grants
from factmesh.ndn.producer.publisher import content_key
from factmesh.ndn.wire import names, packets, time_tree
from factmesh.ndn.wire.certificates import NdnCertificate
from factmesh.ndn.wire.names import VERSION
from factmesh.ndn.wire.packets import Interest
from factmesh.ndn.wire.time_tree import Span
from factmesh.ndn.wire.tlv import Dropped, elements, number

_logger = logging.getLogger(__name__)

_FRESH_MS = 1000
_LEAVES_AT_ONCE = 50
_WITHHELD = (
    "Some rows that the policy allows are withheld, because a name that it denies may be misspelt. "
    "Ask the producer to look at `factmesh ndn status`."
)


class Formula(NamedTuple):
    """A grant's policy as clauses, the streams that it covers, and any warning of a typo."""

    sections: list[tuple[abe.Master, list[Clause]]]
    """The policy's sections, once for each generation of the secret."""
    streams: list[StreamRecord]
    typo: str | None
    scope: str
    """A digest of the policy and of the names that are denied as lookalikes."""


class Authority:
    """Answers Interests for the ABE parameters, readers' keys and subkeys of content keys."""

    def __init__(
        self, context: ProducerContext, grants: Grants, forwarder: Forwarder, nursery: trio.Nursery
    ) -> None:
        self._context = context
        self._grants = grants
        self._nursery = nursery
        self._signer = context.keychain.authority.signer
        context.catalogue.revise()  # Settings may have changed, so readers' keys are reissued.
        grants.discard_revoked_keys()
        self.publish_parameters()
        self._issuing: set[str] = set()
        self._reply = forwarder.serve([context.layout.authority], self._on_interest)

    def publish_parameters(self) -> None:
        context = self._context
        # The signature differs each time, so the name needs a new version.
        self._parameters = packets.data(
            context.layout.parameters + number(VERSION, context.catalogue.revision),
            context.generations.current.master.parameters,
            self._signer,
            packets.meta(fresh_ms=5000),
        )

    def formula(self, record: GrantRecord) -> Formula:
        catalogue, limits = self._context.catalogue, self._context.limits
        policy, labels = read_policy(record.policy, self._context.layout), catalogue.labels()
        known = catalogue.streams()
        typo = deny_lookalikes(policy, [stream.folded for stream in known], labels)
        sections, active = policy.sections, record.state == "active"
        streams = [
            stream
            for stream in known
            if (active or stream.id <= (record.until_stream or 0))
            and any(section.covers(stream.folded) for section in sections)
        ]
        words, clauses = [stream.folded for stream in streams], []
        for generation in self._context.generations.all:
            every, count = catalogue.epochs(generation.number), 0
            epochs = [salt for n, salt in every if active or n <= (record.until_epoch or 0)]
            for section in sections:
                made = access_tree.clauses(section, generation.pseudonyms, words, labels, epochs)
                clauses.append((generation.master, made))
                if (count := count + sum(map(len, made))) > limits.ndn_policy_leaves:
                    raise limits.exceeded("ndn_policy_leaves", "The key for this policy")
        denied = [(sorted(section.denied), section.labels) for section in sections]
        scope = self._context.keychain.derive("scope", msgspec.json.encode((record.policy, denied)))
        return Formula(clauses, streams, typo, scope[:16].hex())

    def _on_interest(self, interest: Interest) -> None:
        layout = self._context.layout
        if interest.name.startswith(layout.reader_keys):
            self._on_key_interest(interest)
        elif interest.name.startswith(layout.subkeys):
            self._on_subkey_interest(interest)
        else:
            self._reply(self._parameters, interest)

    def _on_key_interest(self, interest: Interest) -> None:
        layout = self._context.layout
        parts = elements(interest.name.removeprefix(layout.reader_keys))
        record = self._grants.get(parts[1][1].decode(errors="replace")) if parts[1:] else None
        if not record:
            name = interest.name + names.name("none", "0")
            if len(parts) == 2 and len(name) < 2000:
                meta = packets.meta(packets.NACK_CONTENT, _FRESH_MS)
                context = self._context
                answer = NoSuchGrant(context.state.fact("first"), context.catalogue.lost_after)
                content = msgspec.msgpack.encode(answer)
                self._reply(packets.data(name, content, self._signer, meta), interest)
            return
        base = layout.reader_key(NdnCertificate.read(record.certificate).key_name, record.id)
        first = base + number(VERSION, self._context.catalogue.revision) + names.segment(0)
        segment = Interest(first) if len(parts) == 2 else interest
        if wire := self._context.state.served(segment):
            self._reply(wire, interest)
        elif len(parts) == 2 and record.id not in self._issuing:
            self._issuing.add(record.id)
            self._nursery.start_soon(self._issue, record.id, base)

    async def _issue(self, id_: str, base: bytes) -> None:
        try:
            while record := self._grants.get(id_):
                catalogue = self._context.catalogue
                version, lost_after = catalogue.revision, catalogue.lost_after
                key, warning = await self._key(record, version)
                if record.state != "active":
                    key = msgspec.structs.replace(key, lost_after=lost_after)
                # Retry if it was revoked or replaced meanwhile.
                if self._grants.get(id_) == record:
                    self._grants.note_error(record, warning)
                    self._deliver(record, key, base, base + number(VERSION, version))
                    return
        except FactmeshError as error:
            _logger.warning("A reader's key could not be issued: %s", error)
        finally:
            self._issuing.discard(id_)

    async def _key(self, record: GrantRecord, version: int) -> tuple[ReaderKey, str | None]:
        """Make a reader's key. Also return a warning or error for the operator, if there is one."""
        if record.state != "active":
            # It lists later streams too, so that a follower still learns of their purges.
            rules = read_policy(record.policy, self._context.layout).sections
            streams = [
                stream
                for stream in self._context.catalogue.streams()
                if any(section.covers(stream.folded) for section in rules)
            ]
            runs = self._runs(streams)
        if record.state == "revoked":
            return ReaderKey(record.state, 0, [], [], runs), None
        revision = version if record.until_revision is None else record.until_revision
        try:
            sections, streams, typo, scope = self.formula(record)
        except TooLarge as error:
            return ReaderKey(record.state, revision, [], [], {}, str(error)), str(error)
        if record.state == "active":
            runs = self._runs(streams)
        stored = self._grants.leaves(record)
        leaves, new_leaves = [], []
        for n, (master, section) in enumerate(sections):
            shares = master.shares(b"%d %b" % (n, record.salt), len(section))
            for m, clause in enumerate(section):
                for attribute, span in clause.items():
                    if not (points := stored.get((n, m, attribute))):
                        points = abe.leaf(shares[m], attribute)
                        new_leaves.append((n, m, attribute, points))
                        if len(new_leaves) % _LEAVES_AT_ONCE == 0:
                            await trio.lowlevel.checkpoint()
                    leaves.append(Leaf(n, m, attribute, span, points))
        if self._grants.get(record.id) == record:
            self._grants.add_leaves(record, new_leaves)
        counts, withheld = [len(section) for _, section in sections], typo and _WITHHELD
        return ReaderKey(record.state, revision, counts, leaves, runs, None, scope, withheld), typo

    def _runs(self, streams: list[StreamRecord]) -> dict[bytes, list[tuple[int, int]]]:
        return {stream.name: self._context.catalogue.runs(stream) for stream in streams}

    def _deliver(self, record: GrantRecord, key: ReaderKey, base: bytes, name: bytes) -> None:
        reader = NdnCertificate.read(record.certificate).key
        assert isinstance(reader, ec.EllipticCurvePublicKey)
        wires = packets.segmented(name, key.seal(reader, name), self._signer, fresh_ms=_FRESH_MS)
        with self._context.state.writing():
            self._context.state.stop_serving(base)
            self._context.state.serve(wires)
        self._reply(wires[0], Interest(base, can_be_prefix=True))

    def _on_subkey_interest(self, interest: Interest) -> None:
        """Serve the key of a minute or second at which a policy's time range begins or ends."""
        state, pseudonyms = self._context.state, self._context.pseudonyms
        if wire := state.served(interest):
            return self._reply(wire, interest)
        suffix = interest.name.removeprefix(self._context.layout.subkeys)
        parts = [value for _, value in elements(suffix)]
        if len(parts) != 4 or not all(text.isdigit() and len(text) < 100 for text in parts[:3]):
            raise Dropped
        id_, subspan = parts[0].decode(), Span(int(parts[1]), int(parts[2]))
        if found := content_key(state, id_):
            key, made_in = found
            inside = subspan.width < key.span.width and key.span.contains(subspan.start)
            subkey_name = self._context.layout.subkey(id_, *subspan)
            exact = interest.name == subkey_name + names.segment(0)
            in_use = "SELECT 1 FROM leaves WHERE attribute = ? LIMIT 1"
            if exact and inside and state.scalar(in_use, attribute := pseudonyms.span(subspan)):
                generation = self._context.generations.all[made_in]
                secret = time_tree.narrowed(generation.secret_of(key), key.span.width, subspan)
                content = envelopes.wrap_key(
                    generation.parameters, secret, subkey_name, [*key.attributes, attribute]
                )
                state.serve(wires := packets.segmented(subkey_name, content, self._signer))
                self._reply(wires[0], interest)
        return None
