"""What each site must hold and must not, from docs/contracts.md. It imports nothing of factmesh.

It is told what operators do and what crosses each link, and raises `Breach` at the first wrong.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from math import inf


class Breach(AssertionError):
    pass


def require(condition, complaint):
    if not condition:
        raise Breach(complaint)


@dataclass(frozen=True)
class Claim:
    """An assertion, or with `retracts` a notice. `key` counts its source's keys from 0."""

    cid: str
    source: str
    domain: str
    key: int
    issued: int
    type: str | None = None
    subject: str | None = None
    inputs: tuple = ()
    files: tuple = ()
    retracts: str | None = None


@dataclass
class Contract:
    id: str
    publisher: str
    subscriber: str
    sources: tuple
    domains: tuple
    key: int
    criteria: dict = field(default_factory=dict)
    narrowing: dict = field(default_factory=dict)
    until: float = inf
    forwarding: bool = False
    public: bool = False
    share_derived: bool = False
    open: bool = False
    with_history: bool = False

    def covers(self, claim):
        return claim.source in self.sources and claim.domain in self.domains

    def meets(self, criteria, claim):
        tests = {
            "types": lambda value: claim.type in value,
            "without_types": lambda value: claim.type[-1] not in [v[-1].lower() for v in value],
            "subjects": lambda value: any(claim.subject.startswith(v.rstrip("*")) for v in value),
            "hand": lambda value: (value == "first-hand") == (claim.source == self.publisher),
            "derived": lambda value: value == bool(claim.inputs),
            "issued_from": lambda value: claim.issued >= value,
        }
        return self.covers(claim) and all(tests[k](value) for k, value in criteria.items())

    def admits(self, claim):
        return self.meets(self.criteria, claim) and self.meets(self.narrowing, claim)


@dataclass
class Memory:
    """What a site has been through. A restore takes it back."""

    held: set = field(default_factory=set)
    contracts: set = field(default_factory=set)
    adopted: set = field(default_factory=set)
    """Its own offers that it knows only from their subscribers."""
    ended: set = field(default_factory=set)
    routes: dict = field(default_factory=lambda: defaultdict(set))
    """By CID, each series of contracts by which it may have come."""
    keys: dict = field(default_factory=lambda: defaultdict(int))
    distrusted: set = field(default_factory=set)
    opened: set = field(default_factory=set)
    closed: set = field(default_factory=set)
    forgotten: dict = field(default_factory=dict)
    """By peer, what that knew to be withdrawn by this site when this was restored."""
    received: dict = field(default_factory=dict)
    """By contract, the run of deliveries that it is in."""


class Model:
    def __init__(self, names, now):
        self.now = now
        self.memory = {name: Memory() for name in names}
        self.key = dict.fromkeys(names, 0)
        self.stolen = set()
        self.revived = set()
        """The contracts whose endings a restore has lost. Feeds stay past what those held back."""
        self.claims = {}
        self.contracts = {}

    # Must not: asked at each step.

    def restored(self, site):
        """A notice under an older key may be a thief's, and need not be taken back."""
        memory = self.memory[site]
        memory.forgotten = {
            peer: {
                one.retracts
                for one in map(self.claims.get, theirs.held)
                if one.retracts and one.source == site and one.key == self.key[site]
            }
            for peer, theirs in self.memory.items()
        }

    def check_link(self, site, peer, key):
        require(key >= self.memory[site].keys[peer], f"{site} deals with a retired key of {peer}")

    def sent(self, contract, cids, files, to_thief):
        """Returns the routes by which each copy may be travelling."""
        terms = self.contracts[contract]
        named = {one for cid in cids for one in self.claims[cid].files}
        require(named.issuperset(files), f"{terms.publisher} sends a file that no copy names")
        routes = {}
        for number, cid in enumerate(cids):
            claim = self.claims[cid]
            routes[cid] = self._ways_out(terms, claim)
            require(routes[cid], f"{claim} leaks under {terms}")
            forgotten = self.memory[terms.publisher].forgotten.get(terms.subscriber, ())
            is_owed = cid in forgotten and not to_thief  # A thief need not return a notice.
            if not claim.retracts and (is_owed or self._notices(terms.publisher, claim)):
                ahead = {self.claims[one].retracts for one in cids[:number]}
                require(cid in ahead, f"{claim} is withdrawn, and is sent as if it stood")
        return routes

    def stored(self, contract, routes, new):
        terms = self.contracts[contract]
        memory = self.memory[terms.subscriber]
        for claim in map(self.claims.get, new):
            require(claim.cid in routes, f"{terms.subscriber} holds {claim}, which was not sent")
            require(claim.retracts or contract not in memory.ended, f"{claim} came after the end")
            require(not self._key_bars(terms.subscriber, terms, claim), f"{claim} has an old key")
        memory.held.update(new)
        for cid in memory.held.intersection(routes):
            claim = self.claims[cid]
            passed_over = contract in memory.ended and not claim.retracts
            if not passed_over and not self._key_bars(terms.subscriber, terms, claim):
                memory.routes[cid] |= routes[cid]

    def excusable(self, contract, cids):
        """Those that a forwarder may send in good faith, as it has not yet heard of a rotation."""
        terms = self.contracts[contract]
        return sum(self._key_bars(terms.subscriber, terms, self.claims[cid]) for cid in cids)

    def may_skip(self, site, cid):
        """A forwarder passes over what is withdrawn while the notice is under a retired key."""
        claim = self.claims[cid]
        return claim.source != site and self.key[claim.source] and self._notices(site, claim)

    def _ways_out(self, terms, claim):
        site, direct = terms.publisher, {(terms.id,)}
        memory = self.memory[site]
        if not terms.covers(claim) or self._key_bars(site, terms, claim):
            return set()
        if claim.retracts:
            return direct if self._passes_on(site, claim, terms.open) else set()
        over = terms.id in memory.ended or self.now() >= terms.until
        closed = terms.open and (claim.source, claim.domain) not in memory.opened
        if over or closed or self._distrusts(site, claim) or not terms.admits(claim):
            return set()
        if self._notices(site, claim) and not terms.with_history:
            return set()
        if claim.source == site:
            return direct if self._inputs_may_go(terms, claim, self._leaves) else set()
        return {
            (*route, terms.id)
            for route in self._leaves(site, claim, terms.open)
            if all(self.contracts[one].publisher != terms.subscriber for one in route)
        }

    def _leaves(self, site, claim, public):
        memory = self.memory[site]
        return [
            route
            for route in memory.routes[claim.cid]
            if route[-1] not in memory.ended
            and self._allows_history(site, claim, map(self.contracts.get, route))
            and all(self._gives_leave(self.contracts[one], public) for one in route)
        ]

    def _allows_history(self, site, claim, contracts):
        return not self._notices(site, claim) or all(one.with_history for one in contracts)

    def _gives_leave(self, terms, public):
        return terms.forwarding and self.now() < terms.until and (terms.public or not public)

    def _inputs_may_go(self, terms, claim, leaves):
        def may_go(given):
            if given.cid not in self.memory[terms.publisher].held:  # A restore has lost it.
                return False
            if self._distrusts(terms.publisher, given):
                return False
            if not self._allows_history(terms.publisher, given, [terms]):
                return False
            if given.source != terms.publisher:
                return leaves(terms.publisher, given, terms.public)
            fits = terms.meets({} if terms.share_derived else terms.criteria, given)
            return fits and self._inputs_may_go(terms, given, leaves)

        return all(may_go(self.claims[cid]) for cid in claim.inputs)

    def _passes_on(self, site, notice, public=False):
        routes = self.memory[site].routes
        return notice.source == site or any(
            self.contracts[route[-1]].forwarding
            and (not public or all(self.contracts[one].public for one in route))
            for route in routes[notice.cid] | routes[notice.retracts]
        )

    def _key_bars(self, site, terms, claim):
        retired = claim.key < self.memory[site].keys[claim.source]
        unsafe = bool(claim.retracts) or (claim.source, claim.key) in self.stolen
        return claim.source != terms.publisher and retired and unsafe

    def _distrusts(self, site, claim):
        return (claim.source, claim.key) in self.memory[site].distrusted

    def _notices(self, site, claim):
        held = map(self.claims.get, self.memory[site].held)
        return [one for one in held if (one.retracts, one.source) == (claim.cid, claim.source)]

    # Must: asked once every link is up and quiet.

    def check_complete(self):
        """Returns how many duties there were."""
        duties = 0
        for claim in self.claims.values():
            is_held = claim.cid in self.memory[claim.source].held
            if is_held and not claim.retracts and not self._lost_its_notice(claim):
                for site in self._owed(claim, public=None):
                    require(claim.cid in self.memory[site].held, f"{site} lacks {claim}")
                    duties += 1
        for site, memory in self.memory.items():
            own = [one for one in map(self.claims.get, memory.held) if one.source == site]
            renewed = {one.retracts for one in own if one.key == self.key[site]}
            stale = [one for one in own if one.retracts and one.retracts not in renewed]
            require(not stale, f"No forwarder can pass on {stale}")
        for terms in filter(self._served, self.contracts.values()):
            ours, theirs = self.memory[terms.publisher], self.memory[terms.subscriber]
            agreed = (terms.id in ours.ended) == (terms.id in theirs.ended)
            agreed |= terms.open and terms.id in theirs.ended - ours.contracts  # Lost to a restore.
            require(agreed or self.now() >= terms.until, f"One side is not told: {terms} is over")
            for claim in map(self.claims.get, theirs.held):
                if any(route[-1] == terms.id for route in theirs.routes[claim.cid]):
                    duties += self._check_corrected(terms, claim)
                    told = theirs.keys[claim.source] >= ours.keys[claim.source]
                    require(told, f"{terms.subscriber} is not told of {claim.source}'s new key")
        return duties

    def _lost_its_notice(self, claim):
        """A feed passes over what is withdrawn, and stays past it if a restore loses the notice."""
        return not self._notices(claim.source, claim) and any(
            (one.retracts, one.source) == (claim.cid, claim.source) for one in self.claims.values()
        )

    def _check_corrected(self, terms, claim):
        due = any(
            notice.key == self.key[claim.source] or claim.source == terms.publisher
            for notice in self._notices(terms.publisher, claim)
            if self._passes_on(terms.publisher, notice, terms.open)
        )
        told = self._notices(terms.subscriber, claim)
        require(told or not due, f"{terms.subscriber} is not told that {claim} is withdrawn")
        return due

    def _served(self, terms):
        """Whether the subscriber asks for it, and the publisher has it or can take it back."""
        ours = self.memory[terms.publisher]
        once_open = terms.open and (*terms.sources, *terms.domains) in ours.opened | ours.closed
        provable = once_open or terms.key == self.key[terms.publisher]
        asked = terms.id in self.memory[terms.subscriber].contracts
        return asked and (terms.id in ours.contracts or provable) and self._on_speaking_terms(terms)

    def _on_speaking_terms(self, terms):
        pair = terms.publisher, terms.subscriber
        return not any(
            (other, self.key[other]) in self.memory[site].distrusted
            for site, other in (pair, pair[::-1])
        )

    def _owed(self, claim, public, route=()):
        """The sites to which contracts in force lead. Unless `public` is None: with that leave."""
        site = route[-1].subscriber if route else claim.source
        shaky = (claim.source, claim.key) in self.stolen or (
            self.key[claim.source] and self._notices(site, claim)
        )
        if self._distrusts(site, claim) or (route and shaky):
            return
        if claim.inputs and self._notices(claim.source, claim):
            return
        for terms in self.contracts.values():
            if terms.publisher != site or not self._carries(terms, claim, route):
                continue
            further = (*route, terms)
            if public is None or all(self._gives_leave(one, public) for one in further):
                yield terms.subscriber
            if terms.forwarding:
                yield from self._owed(claim, public, further)

    def _carries(self, terms, claim, route):
        def sure_leave(site, given, public):
            held = given.cid in self.memory[given.source].held
            return held and site in self._owed(given, public)

        return (
            self._served(terms)
            and terms.id not in self.memory[terms.publisher].ended | self.revived
            and self.now() < terms.until
            and terms.admits(claim)
            and all(self._allows_history(one, claim, (*route, terms)) for one in self.memory)
            and all(one.publisher != terms.subscriber for one in route)
            and (not terms.open or all(one.public for one in route))
            and (route or self._inputs_may_go(terms, claim, sure_leave))
        )
