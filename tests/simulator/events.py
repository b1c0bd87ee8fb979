"""What may happen in a run. Each event is done to a real site and told to the model."""

from contextlib import suppress
from copy import deepcopy
from math import inf

from factmesh.assertion.quads import TYPE
from factmesh.errors import Refused
from factmesh.exchange.core import notices
from factmesh.federation.contracts import commands
from factmesh.federation.contracts.contract import Offer, contract_id
from factmesh.federation.contracts.criteria import Criteria
from factmesh.federation.contracts.public_domains import PublicDomains
from factmesh.store import Log
from tests.simulator.model import Contract
from tests.simulator.sites import Site
from tests.simulator.world import TICK, World

TYPES = ("urn:t:a", "urn:t:b", "urn:t:c")
SUBJECTS = ("urn:s:north:1", "urn:s:north:2", "urn:s:south:1")
FILES = (b"map", b"photo", b"table")


def simulate(seed, steps=500):
    """Raises `Breach` if the model objects, and else returns counts of what took place."""
    with World(seed).running() as world:
        # Each run leaves some kinds of trouble out, so that the others are not drowned in them.
        weights = USUAL | {one: n for one, n in TROUBLE.items() if world.random.random() < 0.6}
        sites = list(world.sites.values())
        for site in sites * 2:
            offer(world, site)
            accept(world, site)
        for event in world.random.choices(list(weights), list(weights.values()), k=steps):
            world.now += TICK
            with suppress(Refused):  # The operator is told no, and nothing has changed.
                event(world, world.random.choice(sites))
                world.tally[event.__name__] += 1
        world.settle()
        return world.tally


def _domain(world):
    return world.random.choice(("water", "water", "water", "soil"))


def _source(world):
    """Most contracts are about the same few sources, so that routes meet and loop."""
    return world.random.choice("AAABBC")


def _other(world, site):
    return world.random.choice([one for one in world.sites.values() if one.name != site.name])


def _pick(world, options):
    if not (options := list(options)):
        raise Refused("There is none to pick.")
    return world.random.choice(options)


def _claim(world, site, *, own=None):
    claims = map(world.model.claims.get, site.held())
    return _pick(
        world, (c for c in claims if not c.retracts and own in (None, c.source == site.name))
    )


def _criteria(world, chance):
    options = {
        "types": tuple(world.random.sample(TYPES, 2)),
        "without_types": (world.random.choice((*TYPES, "URN:T:%2DA", "B")),),
        "subjects": (world.random.choice(("urn:s:north:*", *SUBJECTS)),),
        "hand": world.random.choice(("first-hand", "forwarded")),
        "derived": world.random.random() < 0.5,
        "issued_from": world.now,
    }
    return {name: value for name, value in options.items() if world.random.random() < chance}


def publish(world, site, inputs=(), **fields):
    kind, subject = world.random.choice(TYPES), world.random.choice(SUBJECTS)
    files = tuple(one for one in FILES if world.random.random() < 0.15)
    content = [(f"<{subject}>", TYPE, f"<{kind}>", "")]
    site.publish(_domain(world), content, files, derived_from=inputs, **fields)
    world.signed(site, type=kind, subject=subject, files=files, inputs=inputs)


def publish_at_source(world, _):
    publish(world, world.sites[_source(world)])


def derive(world, site):
    inputs = tuple({_claim(world, site).cid: None for _ in range(world.random.randint(1, 2))})
    if any(map(Log(site.db).is_withdrawn, inputs)):
        raise Refused("Rules derive nothing from what is withdrawn.")
    publish(world, site, inputs)


def republish(world, site):
    claim = _claim(world, site, own=False)
    held = site.held()
    if site.do(commands.republish, claim.cid, _domain(world), world.now) in held:
        raise Refused("The domain has a copy already.")
    world.signed(
        site, type=claim.type, subject=claim.subject, files=claim.files, inputs=(claim.cid,)
    )


def retract(world, site):
    site.do(notices.retract, _claim(world, site, own=True).cid)
    world.signed(site)


def supersede(world, site):
    old = _claim(world, site, own=True)
    site.publish(
        _domain(world), [(f"<{SUBJECTS[0]}>", TYPE, f"<{TYPES[0]}>", "")], revision_of=old.cid
    )
    world.signed(site, type=TYPES[0], subject=SUBJECTS[0])


def offer(world, site):
    chance, to = world.random.random, _other(world, site)
    sources = tuple(sorted({site.name, _source(world), _source(world)} - {to.name}))
    domains = tuple(sorted({_domain(world), _domain(world)}))
    criteria, forwarding = _criteria(world, 0.08), chance() < 0.75
    until = world.now + world.random.randint(1, 800) * TICK if chance() < 0.25 else None
    leave = {
        "forwarding": forwarding,
        "public": forwarding and chance() < 0.5,
        "share_derived": chance() < 0.3,
        "with_history": chance() < 0.5,
    }
    ids, nonce = tuple(world.sites[one].id for one in sources), world.random.randbytes(16)
    terms = Offer(
        site.id, to.id, ids, domains, nonce, world.now, until, Criteria(**criteria), **leave
    )
    ticket = site.do(commands.offer, terms)
    _note(world, ticket, site, to, sources, domains, criteria=criteria, until=until or inf, **leave)
    world.memory(site).contracts.add(contract_id(ticket))


def _note(world, ticket, site, to, sources, domains, **terms):
    name, key = contract_id(ticket), world.model.key[site.name]
    world.model.contracts[name] = Contract(name, site.name, to.name, sources, domains, key, **terms)
    world.tickets.append(ticket)


def accept(world, _):
    ticket = _pick(world, world.tickets)
    world.tickets.remove(ticket)
    terms = world.model.contracts[contract_id(ticket)]
    site, terms.narrowing = world.sites[terms.subscriber], _criteria(world, 0.05)
    site.do(commands.accept, ticket, Criteria(**terms.narrowing), world.now)
    world.model.check_link(site.name, terms.publisher, terms.key)
    world.learn_key(site, ticket.history)
    world.memory(site).contracts.add(terms.id)
    site.contracts_changed()


def end(world, site):
    contract = _pick(world, sorted(world.memory(site).contracts))
    site.do(commands.end, contract, world.now)
    world.memory(site).ended.add(contract)
    site.contracts_changed()


def open_domain(world, site):
    pair = world.random.choice((site.name, _source(world))), _domain(world)
    PublicDomains(site.db).open(world.sites[pair[0]].id, pair[1], world.now)
    world.memory(site).opened.add(pair)
    world.memory(site).closed.discard(pair)
    for end in [one for one in site.ends if one.protocol.has_declined]:
        end.drop()
    subscribe(world, site)


def subscribe(world, site):
    source, domain = _pick(world, sorted(world.memory(site).opened))
    to, public = _other(world, site), PublicDomains(site.db)
    ticket = public.offer(site.identity, to.id, world.sites[source].id, domain, world.now)
    _note(world, ticket, site, to, (source,), (domain,), forwarding=True, public=True, open=True)


def close_domain(world, site):
    memory = world.memory(site)
    source, domain = pair = _pick(world, sorted(memory.opened))
    PublicDomains(site.db).close(site.identity, world.sites[source].id, domain, world.now)
    memory.opened.remove(pair)
    memory.closed.add(pair)
    for terms in map(world.model.contracts.get, memory.contracts):
        if terms.open and (terms.publisher, *terms.sources, *terms.domains) == (site.name, *pair):
            memory.ended.add(terms.id)
    site.contracts_changed()


def distrust(world, site):
    """Or trust again."""
    other, distrusted = world.sites[_source(world)], world.memory(site).distrusted
    key = min(
        distrusted, default=(other.name, world.random.randint(0, world.model.key[other.name]))
    )
    did = world.sites[key[0]].identity.history.keys[key[1]]
    site.do(commands.set_distrusted, did, key not in distrusted, world.now)
    distrusted ^= {key}


def rotate(world, site, *, stolen=False):
    if stolen:
        world.model.stolen.add((site.name, world.model.key[site.name]))
        world.memory(site).forgotten = {}
    site.rotate(stolen=stolen)
    world.model.key[site.name] += 1
    _started(world, site)


def _started(world, site):
    world.signed(site)
    world.memory(site).ended |= {
        name
        for name in world.memory(site).adopted
        if (site.name, world.model.contracts[name].key) in world.model.stolen
    }


def steal(world, site):
    """The thief has the working key and a copy of the log. The site then declares it stolen."""
    thief = Site(site.name)
    thief.identity = site.identity
    thief.restore(site.backup())
    world.thieves.append(thief)
    world.news(thief)
    rotate(world, site, stolen=True)


def plant(world, _):
    """A thief signs something, retracts something, and dials a site that may not know yet."""
    thief = _pick(world, world.thieves)
    publish(world, thief)
    retract(world, thief)
    world.keep_house(thief)
    world.link(thief, _other(world, thief))


def back_up(world, site):
    world.backups[site.name] = (
        site.backup(),
        deepcopy(world.memory(site)),
        world.now,
        world.model.key[site.name],
    )


def restore(world, site):
    """The log is from an old copy, the keys are the latest, and public domains are confirmed."""
    if site.name not in world.backups:
        return back_up(world, site)
    backup, memory, taken, key = world.backups[site.name]
    world.model.revived |= world.memory(site).ended - memory.ended
    world.model.memory[site.name] = deepcopy(memory)
    world.memory(site).forgotten = {}
    for other in world.model.memory.values():
        other.forgotten.pop(site.name, None)
    if world.random.random() < 0.3:  # The files were copied back by hand.
        site.restore(backup)
    else:
        site.restore(backup, (taken, site.identity.history.keys[key]))
        world.model.restored(site.name)
        for source, domain in memory.opened:
            PublicDomains(site.db).open(world.sites[source].id, domain, world.now)
    world.reread(site)
    return _started(world, site)


def restart(world, site):
    site.start()


def change_member(world, site):
    """Another member of the site's cluster takes its links over, while the first still writes."""
    site.in_cluster = True
    for end in list(site.ends):
        while end in site.ends and not end.pending and world.receive(end):
            pass
    begun = [end for end in site.ends if end.pending and end.other.site not in world.thieves]
    site.start()
    for end in begun:
        world.link(site, end.other.site)
        with suppress(Refused):
            traffic(world, site)
        world.write_late(end)
        site.contracts_changed()


def partition(world, site):
    """Cut a site and some others off from the rest, or heal the last cut."""
    others = {name for name in world.sites if world.random.random() < 0.3}
    world.cut_off = set() if world.cut_off else {site.name, *others}
    for end in world.ends():
        if world.is_cut(end.site, end.other.site):
            end.drop()


def dial(world, site):
    other = _other(world, site)
    if not any(one.other.site is other for one in site.ends):
        world.link(site, other)


def drop(world, site):
    _pick(world, site.ends).drop()


def keep_house(world, site):
    world.keep_house(site)


def traffic(world, _):
    """A few steps on any links. A frame may be left unread, unwritten or unacknowledged."""
    for _ in range(world.random.randint(1, 40)):
        step = world.random.choice((world.send, world.receive, world.receive))
        step(_pick(world, world.ends()))


def calm(world, _):
    world.settle()


USUAL = {
    traffic: 60,
    dial: 25,
    keep_house: 20,
    publish: 3,
    publish_at_source: 5,
    derive: 3,
    republish: 3,
    retract: 2,
    supersede: 2,
    offer: 3,
    accept: 6,
    calm: 0.7,
}
TROUBLE = {
    drop: 5,
    restart: 2,
    change_member: 3,
    partition: 1,
    end: 2,
    open_domain: 1.5,
    subscribe: 1.5,
    close_domain: 1,
    distrust: 0.7,
    rotate: 0.7,
    steal: 0.7,
    plant: 4,
    back_up: 1.5,
    restore: 3,
}
