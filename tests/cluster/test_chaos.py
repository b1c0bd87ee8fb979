"""Three servers and three members under load, while one after another is killed or frozen.

FACTMESH_CHAOS_SEEDS="1 2 3" runs a round of those events for each seed, where CI runs one.
"""

import itertools
import os
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from factmesh import Client
from factmesh.errors import Busy, Conflict, NoDaemon, Unavailable
from tests.cluster.servers import Nats, joined
from tests.cluster.steps import (
    BRISK,
    all_up,
    assert_no_fault,
    assert_same_logs,
    holder,
    kill,
    members,
    ready,
)
from tests.exchange.flow import rules, triple_rule
from tests.node.steps import EX, line, share
from tests.support import Site, wait_for

SEEDS = os.environ.get("FACTMESH_CHAOS_SEEDS", "0").split()
TOTAL = f"SELECT (COUNT(*) AS ?total) {{ ?s <{EX}value> ?v }}"


class Load:
    """Clients that send each request until it is acknowledged, to any member, under one key."""

    def __init__(self, sites, seed):
        self.sites, self.seed = sites, seed
        self.acknowledged = {}
        self.under_way = {}
        self.ending = threading.Event()
        self.pause = 0.1

    def client(self, number):
        chance = random.Random(f"{self.seed} {number}")
        for count in itertools.count():
            key = f"{number}-{count}"
            subjects = [f"{EX}{key}-{one}" for one in range(chance.choice([1, 1, 1, 3, 20]))]
            while True:
                self.under_way[number] = request = chance.choice(self.sites), key, subjects
                if self.send(*request):
                    break
            if self.ending.wait(self.pause):
                return

    def send(self, site, key, subjects):
        body = "\n".join(map(line, subjects)).encode()
        with suppress(NoDaemon, Unavailable, Conflict, Busy), Client(site.home.path) as client:
            results = client.submit(body, format="jsonl", domain="d", idempotency_key=key)
            assert {one.status for one in results} <= {None, 409, 503}, results
            if all(cids := [one.cid for one in results]):
                for subject, cid in zip(subjects, cids, strict=True):
                    assert self.acknowledged.setdefault(subject, cid) == cid
                return True
        self.ending.wait(self.pause / 2)
        return False

    def start(self, site):
        """The load eases meanwhile, or on a busy machine it would leave the daemon no CPU."""
        self.pause = 2
        ready(site.start())
        self.pause = 0.1

    def goes_on(self):
        before = len(self.acknowledged)
        wait_for("more writes", lambda: len(self.acknowledged) > before + 40, 120)


def kill_member(load, nats, cluster, chance):
    victim = holder(load.sites, chance.choice(["link", "rules"]))
    victim.kill()
    load.goes_on()
    load.start(victim)


def kill_leader(load, nats, cluster, chance):
    _, leader = nats.stream(cluster)
    nats.kill(leader)
    nats.stream(cluster)
    load.goes_on()
    nats.start(leader)
    nats.ready()


def freeze_member(load, nats, cluster, chance):
    victim = holder(load.sites, duty := chance.choice(["link", "rules", "pipeline"]))
    others = [site for site in load.sites if site is not victim]
    victim.process.send_signal(signal.SIGSTOP)
    try:
        holder(others, duty)
        # As clients do that give up on it. It has yet to answer some of these, and will try to.
        for _, key, subjects in list(load.under_way.values()):
            wait_for("a write", partial(load.send, chance.choice(others), key, subjects))
    finally:
        victim.process.send_signal(signal.SIGCONT)


def graphs(site, pattern):
    rows = site.client.query(f"SELECT ?s ?g {{ GRAPH ?g {{ {pattern} }} }}")
    return Counter((row["s"], row["g"].removeprefix("ipfs://")) for row in rows)


def test_each_acknowledged_assertion_ends_up_once_everywhere(
    nats_program, tmp_path, new_site, request
):
    partner = new_site(BRISK, start=False).start()
    with Nats(tmp_path) as nats, members(tmp_path, nats, (), ()) as sites:
        first = sites[0].client
        first.add_model("d", rules=rules(triple_rule("ex:seen", "ex:yes")))
        first.add_pipeline("d", "count", TOTAL, window="1s")
        partner.ready()
        share(sites[0], partner, "d")
        cluster, invitation, load = first.cluster().cluster, first.invite(), Load(sites, SEEDS)
        late = joined(tmp_path / "late", invitation, "late", kind=Site)
        request.addfinalizer(partial(kill, late))
        with ThreadPoolExecutor() as pool:
            clients = [pool.submit(load.client, number) for number in range(4)]
            try:
                for chance in map(random.Random, SEEDS):
                    for event in chance.sample([kill_member, kill_leader, freeze_member], 3):
                        load.goes_on()
                        print(event.__name__)
                        event(load, nats, cluster, chance)
                        all_up(*sites)
                load.start(late)
                load.goes_on()
            finally:
                load.ending.set()
        for client in clients:
            client.result()
        for site in (*sites, late, partner):
            check(site, load.acknowledged)
        assert_same_logs(*sites, late)
        assert_no_fault(*sites, late, partner)


def check(site, acknowledged):
    def counted():
        rows = site.client.query("SELECT ?n { ?s row:total ?n }", domain="d")
        return sum(row["n"] for row in rows)

    wait_for("the rules", lambda: len(graphs(site, f"?s <{EX}seen> ?o")) >= len(acknowledged))
    assert graphs(site, f"?s <{EX}value> ?v") == Counter(acknowledged.items())
    assert sorted(s for s, _ in graphs(site, f"?s <{EX}seen> ?o")) == sorted(acknowledged)
    wait_for("the windows", lambda: counted() == len(acknowledged))
