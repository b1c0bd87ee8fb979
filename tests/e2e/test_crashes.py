import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from factmesh import Client
from factmesh.errors import NoDaemon
from tests.node.steps import EX, contract, fresh, held, message, share, started, wait_for_values
from tests.support import wait_for


@pytest.fixture
def pair(new_site):
    return started(new_site(start=False), new_site(start=False))


def publish_until(home, finished, acknowledged):
    """A careful writer: it repeats a batch under the same key until that is acknowledged."""
    with Client(home) as client:
        for start in itertools.count(step=100):
            batch = [message(f"{EX}{n}", n) for n in range(start, start + 100)]

            def attempt(batch=batch, key=str(start)):
                try:
                    return client.publish_many(batch, domain="d", idempotency_key=key)
                except NoDaemon:
                    return None

            acknowledged += [result.cid for result in wait_for("the publisher", attempt)]
            if finished.wait(0.02):
                return


@pytest.mark.parametrize("victim", [0, 1], ids=["publisher", "subscriber"])
def test_every_acknowledged_assertion_arrives_once_despite_sigkill(pair, victim):
    (a, b), finished, acknowledged = pair, threading.Event(), []
    contract_id = share(a, b, "d")
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(publish_until, a.home.path, finished, acknowledged)
        try:
            for _ in range(2):
                goal = held(b) + 300
                wait_for("a transfer", lambda goal=goal: held(b) >= goal or writer.done())
                pair[victim].kill()
                pair[victim].restart()
        finally:
            finished.set()
    writer.result()
    wait_for("no lag", lambda: contract(a, contract_id).lag == 0)
    expected = [{"g": f"ipfs://{cid}", "n": n} for n, cid in enumerate(acknowledged)]
    for site in pair:
        query = f"SELECT ?g ?n {{ GRAPH ?g {{ ?s <{EX}value> ?n }} }} ORDER BY ?n"
        assert site.client.query(query) == expected
        assert site.client.query("SELECT (COUNT(*) AS ?n) { ?s ?p ?o }") == [{"n": len(expected)}]
        assert held(site) == len(expected)
        assert "Traceback" not in site.output.read_text()
    assert (contract(b, contract_id).delivered, b.client.status().refused) == (len(expected), 0)


@pytest.mark.parametrize("victim", [0, 1], ids=["publisher", "subscriber"])
def test_a_site_restored_from_an_old_copy_strands_nobody(pair, victim, tmp_path):
    (a, b), site, subject = pair, pair[victim], fresh()
    share(a, b, "d")
    a.client.publish(message(subject, 1), domain="d")
    wait_for_values(b, subject, [1])
    site.stop()
    shutil.copytree(site.home.data, tmp_path / "copy")
    site.restart()
    a.client.publish(message(subject, 2), domain="d")
    wait_for_values(b, subject, [1, 2])
    site.stop()
    shutil.rmtree(site.home.data)
    shutil.copytree(tmp_path / "copy", site.home.data)
    site.restart()
    a.client.publish(message(subject, 3), domain="d")
    wait_for_values(b, subject, [1, 2, 3])
    assert held(b) == 3
