"""Real sites on one side, the model on the other, and the steps that carry frames between sites."""

import random
from collections import Counter, deque
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from factmesh.config.limits import Limits
from factmesh.errors import Refused
from factmesh.exchange.core import notices
from factmesh.federation.checkpoints.statements import OUT_OF_STEP, Checkpoint
from factmesh.federation.contracts.contract import contract_id
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.sync import checkpointer, sender, wire
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.keys import KeyHistory
from factmesh.store import Log
from tests.simulator.caches import cached_signatures
from tests.simulator.deliveries import Received
from tests.simulator.evidence import check_evidence
from tests.simulator.model import Breach, Claim, Model, require
from tests.simulator.sites import Site, connect

TICK = times.SECOND // 100
LIMITS = Limits(checkpoint_seconds=0.1, checkpoint_heartbeat_seconds=3)


def key_number(history):
    return len(KeyHistory.read(history).keys) - 1 if history else 0


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 1_800_000_000 * times.SECOND
        self.tally = Counter()
        self.thieves = []
        self.tickets = []
        self.backups = {}
        self.cut_off = set()
        """The names on one side of a partition."""
        self._late = set()
        """The pairs of sites whose link a late write may have put out of step."""
        self._seen = {}
        self._routes = {}

    @contextmanager
    def running(self):
        """The seed decides the clock, the nonces and the size of batches."""
        with ExitStack() as stack:
            for target, value in {
                "factmesh.formats.times.now": lambda: self.now,
                "secrets.token_bytes": self.random.randbytes,
            }.items():
                stack.enter_context(patch(target, value))
            stack.enter_context(cached_signatures())
            step = self.random.choice([1, 3, 1000])
            stack.enter_context(patch.object(sender, "_STEP_ENTRIES", step))
            stack.enter_context(patch.object(checkpointer, "LOOK_SECONDS", TICK / times.SECOND))
            self.sites = {
                name: Site(name, LIMITS) for name in "ABCDEF"[: self.random.randint(3, 6)]
            }
            self.names = {site.id: name for name, site in self.sites.items()}
            self.model = Model(self.sites, lambda: self.now)
            yield self

    def memory(self, site):
        return self.model.memory[site.name]

    def news(self, site):
        """The CIDs that its log has gained since this was last asked."""
        cids = site.held(self._seen.get(site, 0))
        self._seen[site] = Log(site.db).head().position
        return cids

    def reread(self, site):
        """After a restore, its log is as long as the model remembers it."""
        self._seen[site] = len(self.memory(site).held)

    def signed(self, site, **content):
        """Tell the model of what `site` has just signed: at most one assertion, and notices."""
        for cid in self.news(site):
            header = Log(site.db).header(cid)
            if cid not in self.model.claims:
                self.model.claims[cid] = Claim(
                    cid,
                    site.name,
                    header.domain,
                    key_number(header.key_history),
                    header.issued,
                    **({"retracts": header.retracts} if header.is_notice else content),
                )
            if site not in self.thieves:
                self.memory(site).held.add(cid)

    def learn_key(self, site, history):
        if site not in self.thieves:
            keys, other = self.memory(site).keys, self.names[KeyHistory.read(history).site]
            keys[other] = max(keys[other], key_number(history))

    def link(self, dialler, listener):
        if self.is_cut(dialler, listener):
            return
        for site, other in ((listener, dialler), (dialler, listener)):
            try:
                site.greet(other)
            except Refused:
                return
            self._check_peer(site, other.identity.history)
            if ContractRepository(site.db).is_partner(other.id):
                self.learn_key(site, other.identity.history.data)
        end = connect(dialler, listener)
        self._routes[end], self._routes[end.other] = deque(), deque()

    def is_cut(self, site, other):
        return (site.name in self.cut_off) != (other.name in self.cut_off)

    def write_late(self, end):
        """Commit the write that a link had begun before another took its place."""
        self._late.add(frozenset((end.site.name, end.other.site.name)))
        self.receive(end)
        self.tally["late writes"] += 1

    def ends(self):
        return [end for site in (*self.sites.values(), *self.thieves) for end in site.ends]

    def send(self, end):
        with self._link_may_end(end):
            frame = end.send()
            if frame:
                self._check_peer(end.site, end.protocol.peer.history)
            if isinstance(frame, wire.Batch):
                sent = self._sent(end, frame), self._offered(end.site, frame.contract)
                self._routes[end.other].append(sent)
            elif isinstance(frame, wire.CheckpointReply):
                require(frame.countersignature, f"{end.site.name} disputes: {frame.reason}")
            return frame

    def receive(self, end):
        """The next of the three steps that a frame takes. Returns whether there was one."""
        with self._link_may_end(end):
            if end.done:
                end.finish()
            elif end.pending:
                refused = ContractRepository(end.site.db).totals()[1]
                end.commit()
                if end.site not in self.thieves:
                    self._committed(end, ContractRepository(end.site.db).totals()[1] - refused)
                else:
                    self.signed(end.site)  # It too signs returned notices again.
            elif end.inbox:
                end.read()
            else:
                return False
        return True

    def keep_house(self, site):
        """What the daemon's other tasks do. Returns whether the log has grown."""
        ContractRepository(site.db).close_expired(self.now)
        head = Log(site.db).head()
        site.do(notices.settle)
        self.signed(site)
        while site.shared.index.advance():
            pass
        return head != Log(site.db).head()

    def settle(self):
        """Bring up the links that are down, let them fall quiet, and ask the model what is owed."""
        for thief in self.thieves:
            thief.hang_up()
        sites = list(self.sites.values())
        self.cut_off.clear()
        for pair in self._late:
            self._drop_between(*map(self.sites.get, sorted(pair)))
        self._late.clear()
        for _ in range(2):  # A link may end on what is learned in the first round.
            for site in sites:
                for other in sites:
                    if ContractRepository(site.db).is_partner(other.id) and not any(
                        end.other.site is other for end in site.ends
                    ):
                        self.link(site, other)
            self._quieten(sites)
        self._await_checkpoints(sites)
        for end in self.ends():
            for contract in end.served():
                check_evidence(self, end.site, end.other.site, contract)
        self.tally["duties"] += self.model.check_complete()
        for site in sites:
            named = {one for cid in site.held() for one in self.model.claims[cid].files}
            require(site.files() == named, f"{site.name} has other files than its log names")

    def _drop_between(self, site, other):
        for end in [end for end in site.ends if end.other.site is other]:
            end.drop()

    def _await_checkpoints(self, sites):
        for _ in range(100):
            self.now += TICK
            self._quieten(sites)
            if not any(end.protocol.checkpointer.waiting for end in self.ends()):
                return
        raise Breach("A checkpoint never comes")

    def _offered(self, site, contract):
        """The position of each CID that a contract covers, and whether the contract is over."""
        terms, claims = self.model.contracts[contract], self.model.claims
        offered = {cid: at for at, cid in enumerate(site.held(), 1) if terms.covers(claims[cid])}
        return offered, ContractRepository(site.db).get(contract).over_at is not None

    def _quieten(self, sites):
        for _ in range(500):
            busy = any([self.keep_house(site) for site in sites])  # noqa: C419
            for end in self.ends():
                while end in end.site.ends and (self.receive(end) or self.send(end)):
                    busy = True
            if not busy:
                return
        raise Breach("The links never fall quiet")

    def _check_peer(self, site, history):
        if site not in self.thieves:
            self.model.check_link(site.name, self.names[history.site], len(history.keys) - 1)

    def _sent(self, end, batch):
        cids = [file_cid(data) for data, _ in batch.copies if data]
        if end.site in self.thieves:
            return {cid: {(batch.contract,)} for cid in cids}
        self.tally["copies"] += len(cids)
        self.tally["forwarded"] += sum(bool(data and chain) for data, chain in batch.copies)
        return self.model.sent(batch.contract, cids, batch.objects, end.other.site in self.thieves)

    def _committed(self, end, refused):
        site, frame, memory = end.site, end.frame, self.memory(end.site)
        if not isinstance(frame, wire.Ack):
            self._check_peer(site, end.protocol.peer.history)
        match frame:
            case wire.Subscribe():
                terms = self.model.contracts[contract_id(frame.offer)]
                if not terms.open:
                    memory.adopted |= {terms.id} - memory.contracts
                    self.learn_key(site, end.protocol.peer.history.data)
                memory.contracts.add(terms.id)
                closed = terms.open and (*terms.sources, *terms.domains) not in memory.opened
                if frame.ending or closed:
                    memory.ended.add(terms.id)
            case wire.Copies():
                self.tally["taken back"] += len(frame.files)
                self.signed(site)
            case wire.End():
                memory.ended.add(frame.contract)
            case wire.CheckpointOffered():
                body = frame.checkpoint.read(Checkpoint)
                memory.received[frame.contract].check(body.sent, body.root)
                self.tally["checkpoints"] += 1
                self.tally["linked runs"] += bool(body.previous)
            case wire.Batch():
                self._stored(end, frame, refused)

    def _stored(self, end, batch, refused):
        for history in batch.histories:
            self.learn_key(end.site, history)
        routes, (offered, over) = self._routes[end].popleft()
        self.model.stored(batch.contract, routes, self.news(end.site))
        cids = []
        for data, _ in batch.copies:
            cids.append(file_cid(data) if data else cids[-1])
        received = self.memory(end.site).received.setdefault(batch.contract, Received())
        received.add(batch.run, cids, batch.mark.position, offered, over=over)
        if refused > self.model.excusable(batch.contract, cids):
            reason = ContractRepository(end.site.db).get(batch.contract).refusal
            raise Breach(f"{end.site.name} refuses an honest copy: {reason}")
        self.tally["refused"] += refused

    @contextmanager
    def _link_may_end(self, end):
        """Between honest sites, only a retired or distrusted key or a late write ends a link."""
        try:
            yield
        except Refused as error:
            reason, pair = str(error), {end.site.name, end.other.site.name}
            is_late = reason == OUT_OF_STEP and pair in self._late
            require(is_late or "is retired" in reason or "is distrusted" in reason, reason)
            end.drop()
