import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from factmesh.api.publishing import RETRY_KEY
from tests.exchange.flow import (
    caught_up,
    deriver,
    events,
    kill_workers,
    new_domain,
    objects,
    rules,
    triple_rule,
    workers,
)
from tests.node.steps import EX, done, fresh, line, values, wait_for_values
from tests.support import QuietHandler, WebServer, wait_for

CONTEXT = {"@context": {"value": f"{EX}value"}}


@pytest.fixture
def host():
    """Answers 503 until it is `up`."""

    class Handler(QuietHandler):
        def do_GET(self):
            self.send_response(200 if server.up else 503)
            self.send_header("Retry-After", "0")
            self.send_header("Content-Type", "application/ld+json")
            self.end_headers()
            self.wfile.write(json.dumps(CONTEXT).encode())

    with WebServer(Handler).serving() as server:
        server.up = False
        server.url += "/context"
        server.settings = {"fetch": {"allow_hosts": [server.host]}}
        yield server


def reading(host, subject, value):
    return {"@context": host.url, "@id": subject, "value": value}


def test_a_suspended_message_survives_a_crash_and_goes_first(new_site, host):
    site, subject = new_site(host.settings), fresh()
    with site.http() as http:
        response = http.post("/v1/publish", json=reading(host, subject, 1))
    (first,) = response.json()["results"]
    assert (response.status_code, "cid" in first) == (202, False)
    assert host.url in first["error"]
    told = site.run("publish", "-", stdin=json.dumps(reading(host, subject, 2)))
    assert (told.returncode, told.stdout, told.stderr[:10]) == (1, "", "suspended:")
    site.kill()
    site.start().ready()
    numbers = [one.id for one in site.client.suspended()]
    assert (len(numbers), numbers[0], values(site, subject)) == (2, first["suspended"], [])
    host.up = True
    last = site.client.publish(reading(host, subject, 3))
    resumed = events(site, "default", "suspend", event="resumed")
    assert [one["suspended"] for one in resumed] == numbers
    cids = [one["cid"] for one in resumed]
    assert [one["cid"] for one in events(site, "default")] == [*cids, last]
    assert [one["cid"] for one in events(site, "default", "response", event="accepted")] == cids
    assert (values(site, subject), site.client.status().suspended) == ([1, 2, 3], 0)


def test_messages_go_in_unprompted_and_only_a_key_makes_two_one(new_site, host):
    site, subject = new_site(host.settings), fresh()
    numbers = [
        site.client.submit(reading(host, subject, 1), idempotency_key=key)[0].suspended
        for key in (None, None, "key", "key")
    ]
    assert numbers == [1, 2, 3, 3]
    site.client.publish_many(reading(host, subject, n) for n in range(600))
    host.up = True
    wait_for_values(site, subject, list(range(600)))
    assert len(events(site, "default")) == 603


def test_a_retry_gets_the_first_answer_whatever_has_happened_since(new_site, host):
    site, subject = new_site(host.settings), fresh()

    def send(value):
        sent, key = reading(host, subject, value), f"{RETRY_KEY}{value}"
        return site.client.submit(sent, idempotency_key=key)

    suspended = send(1)
    assert send(1) == suspended
    host.up = True
    wait_for_values(site, subject, [1])
    refused_later, purged = send(2), send(3)
    site.client.purge(purged[0].cid)
    assert (send(1), send(3)) == (suspended, purged)
    shapes = f"""@prefix sh: <http://www.w3.org/ns/shacl#> . <{EX}S> a sh:NodeShape ;
        sh:targetSubjectsOf <{EX}value> ; sh:property [ sh:path <{EX}value> ; sh:maxCount 0 ] ."""
    site.client.add_model("default", shapes=shapes)
    assert send(4)[0].error
    assert send(2) == refused_later
    assert values(site, subject) == [1, 2]


def test_the_operator_can_drop_a_message_or_pin_its_context(new_site, host):
    site, subject = new_site(host.settings), fresh()
    sent = site.client.publish_many([reading(host, subject, 1), reading(host, subject, 2)])
    site.client.submit(reading(host, subject, 3) | {"unknown": 1})
    done(site.run("suspended", "drop", sent[0].suspended))
    site.client.add_context(host.url, CONTEXT)
    assert values(site, subject) == [2]
    dropped, flawed = events(site, "default", "response", event="refused")
    assert ("operator" in dropped["error"], "unknown" in flawed["error"]) == (True, True)


def test_suspension_is_bounded_in_size_and_time(new_site, host):
    site = new_site({**host.settings, "limits": {"suspended_bytes": 1}})
    statuses = [site.client.submit(reading(host, EX, n))[0].status for n in (1, 2)]
    assert statuses == [202, 503]
    site.configure({"limits": {"suspended_seconds": 0.001}})
    site.restart()
    (event,) = wait_for("the end", lambda: events(site, "default", "suspend", event="dropped"))
    assert "suspended_seconds" in event["error"]


def test_killing_workers_under_load_loses_and_doubles_nothing(new_site):
    site, domain, subject = new_site(), new_domain(), fresh()
    site.client.add_model(domain, rules=rules(triple_rule("ex:copy")))
    results, enough = [], threading.Event()

    def produce():
        while not enough.is_set():
            lines = [line(subject, len(results) + n) for n in range(600)]
            results.extend(site.client.publish_many(lines, domain=domain))

    with ThreadPoolExecutor() as pool:
        producing = pool.submit(produce)
        try:
            kills = 0
            while kills < 3 or not any(one.suspended for one in results):
                before = deriver(site, domain).produced
                wait_for("work", lambda n=before: deriver(site, domain).produced > n)
                wait_for("a worker", lambda: workers(site))
                kill_workers(site)
                kills += 1
        finally:
            enough.set()
        producing.result()
    assert all(one.cid or one.suspended for one in results)
    wait_for("all to resume", lambda: not site.client.status().suspended)
    caught_up(site, domain)
    assert values(site, subject) == objects(site, subject, "copy") == list(range(len(results)))
    assert site.client.status().assertions == 2 * len(results)
