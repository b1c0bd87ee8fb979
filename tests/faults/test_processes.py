"""Kills, failing writes and a clock that jumps. docs/faults.md says how to run them in full."""

import errno
import itertools
import os
import re
import shutil
from collections import Counter
from contextlib import ExitStack, suppress

import psutil
import pytest

from factmesh.errors import NoDaemon, Suspended, Unavailable
from tests.crawler.mocks import serving
from tests.faults.load import PATIENCE, SETTINGS, Mesh, patiently, size
from tests.faults.oracle import judge
from tests.faults.shim import Mode, ShimmedSite, build
from tests.ndn import study
from tests.node.steps import SEGMENT_FULL
from tests.support import wait_for

pytestmark = [
    pytest.mark.skipif(not shutil.which("cc"), reason="the shim needs a C compiler"),
    pytest.mark.timeout(size(300, 7200)),
]

ROUNDS = int(os.environ.get("FAULTS_ROUNDS", "10"))
DAY = 86_400
WAL = "log.sqlite-wal"


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    library = build(tmp_path_factory.mktemp("shim"))
    with ExitStack() as stack:
        sites = [ShimmedSite(tmp_path_factory.mktemp(name), SETTINGS, library) for name in "abc"]
        sites[0].configure({"ndn": study.settings()["ndn"]})
        for site in sites:
            stack.callback(site.stop)
        yield Mesh(sites, stack.enter_context(serving()), study.Study(sites[0]))


def revive(site):
    site.kill()
    site.start()
    patiently(site.client.status)


def save_index(site):
    """Have the index write a segment."""
    with suppress(Suspended):  # Its worker may have been killed just now.
        patiently(site.client.publish, {"padding": SEGMENT_FULL}, domain="padding")
    wait_for("the suspended messages", lambda: not patiently(site.client.suspended), PATIENCE)
    patiently(site.client.ask, "ASK {}")


def children(site, module):
    found = []
    for one in psutil.Process(site.process.pid).children():
        with suppress(psutil.Error):
            found += [one] * bool(re.search(f"{module} import main", " ".join(one.cmdline())))
    return found


def test_kills(mesh, chance):
    """No kill waits for a start, so some overlap and some strike a process that is starting."""
    a, b, _ = mesh.sites
    victims = [
        *itertools.product(mesh.sites, ["daemon", "index.process", "index.process"]),
        *itertools.product([a, b, b], ["workers.process"]),  # C has no work for one.
        *itertools.product(
            [a], ["daemon", "index.process", "index.process", "workers.process", "workers.process"]
        ),
        *itertools.product([a], ["ndn.process"] * 2),
        (b, "index.process"),
    ]
    quick = [
        (a, "workers.process"),
        (a, "ndn.process"),
        (b, "index.process"),
        (b, "daemon"),
        (a, "daemon"),
    ]
    killed = Counter()
    for plan in size([quick], [chance.sample(victims, len(victims)) for _ in range(ROUNDS)]):
        with mesh.load(chance) as progress:
            for site, module in plan:
                if chance.random() < 0.3:
                    save_index(site)
                progress(chance.randint(1, 2))
                if module == "daemon":
                    kill_daemon(site, chance)
                else:
                    found = wait_for(module, lambda s=site, m=module: children(s, m), PATIENCE)
                    chance.choice(found).kill()
                killed[module] += 1
        judge(mesh)
        print(dict(killed), len(mesh.messages), "messages", flush=True)


def kill_daemon(site, chance):
    """Half of them die in the middle of a commit."""
    if chance.random() < 0.5:
        with site.failing(WAL, Mode.KILL, spared=chance.randrange(60)):
            wait_for("the kill", site.process.poll, PATIENCE)
    site.kill()
    site.start()


@pytest.mark.parametrize("mode", [Mode.REFUSE, Mode.TEAR, Mode.LAND], ids=lambda mode: mode.name)
def test_a_write_fails_at_each_step_of_a_commit(mesh, chance, mode):
    """Nothing else commits meanwhile. The last step is the sync."""
    a, keys, step = mesh.a, [], 0
    while True:
        key = f"{mode.name}{len(keys)}"
        error = chance.choice([errno.EIO, errno.ENOSPC, errno.EDQUOT])

        def publish(key=key):
            return a.client.publish({"key": key}, domain="quiet", idempotency_key=key)

        with a.failing(WAL, mode, spared=step, error=error) as struck:
            try:
                publish()
            except Unavailable:
                assert struck()
            else:
                assert not struck()
        synced = a.orders.syncs_failed and step > 1  # A new write-ahead log begins with one.
        step = step + 1 if struck() else a.orders.calls - 1  # Commits differ by a page or two.
        if synced and mode is Mode.LAND:
            before = a.client.status().assertions
            revive(a)
            assert a.client.status().assertions == before + 1  # It failed, and yet it is there.
        assert publish() == publish()
        keys.append(key)
        if synced:
            break
    query = f'SELECT ?k {{ ?m :key ?k FILTER STRSTARTS(?k, "{mode.name}") }}'
    assert sorted(row["k"] for row in a.client.query(query, domain="quiet")) == sorted(keys)
    print(len(keys), "steps")


def test_writes_fail_under_load(mesh, chance):
    places = [*itertools.product(mesh.sites, [WAL, "/index/"]), (mesh.a, "/data/")]
    for _ in range(size(1, 4)):
        with mesh.load(chance) as progress:
            for site, path in size([(mesh.b, WAL), (mesh.a, "/index/")], places * 2):
                mode = chance.choice([Mode.REFUSE, Mode.TEAR, Mode.LAND])
                plan = {"spared": chance.randrange(40), "count": chance.choice([1, 1, 3])}
                error = chance.choice([errno.EIO, errno.ENOSPC])
                with site.failing(path, mode, error=error, **plan) as struck:
                    while path == "/index/" and not struck():
                        save_index(site)
                    wait_for("the fault", struck, PATIENCE)
                    progress(1)
                if chance.random() < size(0, 0.15):
                    revive(site)
                elif chance.random() < 0.5:
                    save_index(site)
        judge(mesh)


def test_a_clock_that_is_ahead_for_a_while_purges_nothing(mesh):
    a = mesh.a
    a.client.set_age_limit("aged", "90d")
    cid = a.client.publish({"kept": True}, domain="aged", idempotency_key="aged")
    a.orders.seconds_off += 400 * DAY
    wait_for("the warning", lambda: "jumped ahead" in a.output.read_text(), PATIENCE)
    assert a.client.publish({"kept": True}, domain="aged", idempotency_key="aged") == cid
    assert not patiently(a.client.ask, "ASK { ?m :kept true }", domain="aged")
    a.orders.seconds_off -= 400 * DAY
    assert a.client.get(cid)
    assert patiently(a.client.ask, "ASK { ?m :kept true }", domain="aged")
    a.client.set_age_limit("aged", None)


def test_a_start_under_a_clock_that_is_far_ahead_purges_nothing(mesh):
    a = mesh.a
    a.client.set_age_limit("slept", "90d")
    cid = a.client.publish({"kept": True}, domain="slept")
    a.stop()
    warnings = a.output.read_text().count("jumped ahead")
    a.orders.seconds_off += 400 * DAY
    a.start().ready()
    wait_for("the warning", lambda: a.output.read_text().count("jumped ahead") > warnings, PATIENCE)
    assert not patiently(a.client.ask, "ASK { ?m :kept true }", domain="slept")
    a.orders.seconds_off -= 400 * DAY
    assert a.client.get(cid)
    a.client.set_age_limit("slept", None)


def test_clocks_jump(mesh, chance):
    for _ in range(size(1, 4)):
        start = mesh.a.orders.seconds_off
        with mesh.load(chance) as progress:
            for off in size([-DAY, 400 * DAY, 0], [-DAY, 400 * DAY, 0, 20, -20, 3600, 0]):
                for site in mesh.sites:
                    site.orders.seconds_off = start + chance.choice([off, off, -off])
                progress(2)
                site = chance.choice(mesh.sites)
                if chance.random() < 0.5:
                    save_index(site)
                for index in children(site, "index.process"):
                    with suppress(psutil.NoSuchProcess, NoDaemon):
                        index.kill()
        # A window that was opened in the future closes only when its time comes.
        mesh.a.orders.seconds_off = start + 401 * DAY
        mesh.send(mesh.fresh(chance))
        judge(mesh)
