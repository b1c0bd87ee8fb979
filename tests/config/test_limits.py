"""Each limit, lowered: input that reaches it goes in, and one unit more is refused by name."""

import http.client
import json
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing

import pytest

from factmesh.config.limits import Limits
from factmesh.errors import FactmeshError, Refused
from factmesh.p2p.multiaddrs import Address
from tests.crawler.mocks import entity, serving
from tests.exchange.flow import deriver, events, new_domain
from tests.support import ROOT, wait_for

ELSEWHERE = {
    "exchange/ingest/test_back_pressure.py": "stage_items",
    "exchange/rules/test_pipelines.py": "window_seconds",
    "exchange/rules/test_rules.py": "rule_seconds",
    "exchange/core/test_streams.py": "open_streams transient_seconds",
    "exchange/ingest/test_suspension.py": "suspended_bytes suspended_seconds",
    "crawler/test_following.py": "crawl_graph_bytes",
    "crawler/test_politeness.py": "host_requests",
    "ipfs/test_gateway.py": "peer_silence_seconds",
    "ipfs/test_sources.py": "cache_bytes",
    "node/test_daemon.py": "stop_seconds",
    "node/test_sparql.py": "query_seconds query_memory_bytes query_disk_bytes",
    "federation/checkpoints/test_runs.py": "checkpoint_seconds checkpoint_heartbeat_seconds",
    "federation/steps.py": "peer_retry_seconds",
    "federation/contracts/test_offers.py": "offer_count_seconds",
    "federation/erasure/test_daemons.py": "erasure_grace_seconds",
    "p2p/test_relay.py": "relay_circuits",
    "federation/sync/test_strangers.py": "public_contracts public_links public_links_per_host "
    "public_bytes_per_second stranger_seconds",
    "fetch/test_fetch.py": "fetch_seconds",
    "datasets/test_mishaps.py": "dataset_bytes dataset_seconds",
}
SIZES = {
    "message_bytes": 2000,
    "message_triples": 20,
    "message_depth": 5,
    "request_bytes": 30_000,
    "request_messages": 10,
    "query_bytes": 300,
    "query_result_bytes": 200,
    "fetch_bytes": 500,
    "fetch_redirects": 2,
    "request_fetches": 3,
    "ipfs_bytes": 10_000,
    "import_bytes": 1000,
    "window_messages": 3,
}
CRAWLS = {"crawl_depth": 2, "crawl_documents": 4, "crawl_bytes": 10_000, "crawl_contexts": 2}
BOUNDS = {
    "assertion_bytes": 20_000,
    "listed_problems": 2,
    "event_bytes": 3000,
    "kept_events": 3,
    "idempotency_seconds": 0.001,
    "unknown_connections": 3,
    "stranger_seconds": 3600,
}
QUEUES = {
    "pending_bytes": 10_000,
    "stage_requests": 3,
    "running_queries": 1,
    "waiting_queries": 2,
    "running_crawls": 1,
    "waiting_crawls": 1,
    "kept_crawls": 2,
    "crawl_violations": 2,
    "host_pause_seconds": 2,
}
TIMES = {"message_seconds": 0.001, "request_seconds": 2, "crawl_seconds": 2, "event_seconds": 0.5}
BLOCK_COST = 1024
MEMORY = {"process_bytes": 512 << 20}


@pytest.fixture(scope="module")
def web():
    with serving() as server:
        yield server


def limited(web, limits):
    return {"fetch": {"allow_hosts": [web.host]}, "exchange": {"workers": 1}, "limits": limits}


@pytest.fixture(scope="module")
def small(module_site, web):
    return module_site(limited(web, SIZES | BOUNDS))


@pytest.fixture(scope="module")
def narrow(module_site, web):
    return module_site(limited(web, CRAWLS | QUEUES))


@pytest.fixture(scope="module")
def hasty(module_site, web):
    return module_site(limited(web, TIMES))


def page():
    return f"/{uuid.uuid4().hex}"


def submit(site, text, syntax="json", **options):
    results = site.client.submit(text, format=syntax, **options)
    if errors := [one.error for one in results if one.error]:
        raise Refused(errors[0])
    return results


def under(*contexts):
    return json.dumps({"@context": list(contexts), "a:p": 1})


def context(web, size=0):
    return web.put(page(), '{"@context": {}}'.ljust(size))


def redirected(web, count):
    return web.redirect(page(), redirected(web, count - 1)) if count else context(web)


def result_of(site, size):
    query = f'SELECT ("{"x" * (size - len("a..") - len(".."))}" AS ?a) {{}}'
    assert len(site.client.query_as(query, "text/csv").body) == size


def imported(site, size):
    (path := site.home.path / "export.jsonl").write_bytes(b"\n" * size)
    site.client.import_file(path)


def window(site, count):
    """It starts again if the messages fall into two windows."""
    submit(site, '{"a": 1}\n' * count, "jsonl", domain=(domain := new_domain()))
    if len({one["issued"][:19] for one in events(site, domain)}) > 1:
        return window(site, count)
    site.client.add_pipeline(domain, "n", "SELECT (1 AS ?n) {}", window="1s", from_start=True)
    wait_for("the window", lambda: (one := deriver(site, domain, "n")).produced or one.last_error)
    if error := deriver(site, domain, "n").last_error:
        raise Refused(error)
    return None


ATTEMPTS = {
    "message_bytes": lambda site, _, n: submit(site, '{"a": 1}'.ljust(n)),
    "message_triples": lambda site, _, n: submit(site, json.dumps(list(range(n - 1)))),
    "message_depth": lambda site, _, n: submit(site, '{"a":' * n + "1" + "}" * n),
    "request_bytes": lambda site, _, n: submit(site, '{"a": 1}\n'.ljust(n), "jsonl"),
    "request_messages": lambda site, _, n: submit(site, '{"a": 1}\n' * n, "jsonl"),
    "query_bytes": lambda site, _, n: site.client.ask("ASK {}".ljust(n)),
    "query_result_bytes": lambda site, _, n: result_of(site, n),
    "fetch_bytes": lambda site, web, n: submit(site, under(context(web, n))),
    "fetch_redirects": lambda site, web, n: submit(site, under(redirected(web, n))),
    "request_fetches": lambda site, web, n: submit(site, under(*(context(web) for _ in range(n)))),
    "ipfs_bytes": lambda site, _, n: site.client.ipfs_add(bytes(n - BLOCK_COST)),
    "import_bytes": lambda site, _, n: imported(site, n),
    "window_messages": lambda site, _, n: window(site, n),
}


@pytest.mark.parametrize(("name", "most"), SIZES.items())
def test_sizes(small, web, name, most):
    ATTEMPTS[name](small, web, most)
    with pytest.raises(FactmeshError, match=name):
        ATTEMPTS[name](small, web, most + 1)


def test_a_last_line_counts_though_it_has_no_line_break(small):
    with pytest.raises(Refused, match="request_messages"):
        submit(small, "\n".join(['{"a": 1}'] * (SIZES["request_messages"] + 1)), "jsonl")


def test_an_assertion_counts_with_its_attachments(small):
    def attach(size):
        return submit(small, '{"a": 1}', attach=[small.client.add_object(b"x" * size, "a")])[0].cid

    room = BOUNDS["assertion_bytes"] - len(small.client.get(attach(1), format="nquads"))
    attach(room - 2)  # A signature's length in base 58 varies.
    with pytest.raises(Refused, match="assertion_bytes"):
        attach(room + 3)


def test_listed_problems(small):
    document = {"@context": {}, "a:p": 1, "a": 1, "b": 1, "c": 1}
    (result,) = submit(small, json.dumps(document), lenient=True)
    assert result.warnings[2:] == ("and 1 more",)


def test_an_event_leaves_out_content_that_is_too_large(small):
    for text in ("x", "x" * 1500):
        submit(small, json.dumps({"a": text}), domain="events")
    assert ["content" in one for one in events(small, "events")] == [True, False]


def test_an_idempotency_key_lapses(small):
    def publish():
        return submit(small, '{"a": 1}', idempotency_key="k")[0].cid

    first = publish()
    wait_for("the key to lapse", lambda: publish() != first)


def test_the_oldest_events_go(small, hasty):
    def lines(site):
        return [one["line"] for one in events(site, "old", "response")]

    assert len(small.client.submit("?\n" * 5, format="jsonl", domain="old")) == 5
    wait_for("a refusal", lambda: hasty.client.publish_many(["?"], domain="old") and lines(hasty))
    wait_for("event_seconds", lambda: not lines(hasty))
    wait_for("kept_events", lambda: lines(small) == [3, 4, 5])


def test_the_oldest_connection_with_no_business_makes_room(small):
    address = Address.read(small.client.status().address)
    greeting = b"\x13/multistream/1.0.0\n"
    with ExitStack() as stack:
        opened = []
        for _ in range(BOUNDS["unknown_connections"] + 1):
            opened.append(socket.create_connection((address.host, address.port), 60))
            stack.enter_context(opened[-1]).sendall(greeting)
            assert opened[-1].recv(len(greeting), socket.MSG_WAITALL) == greeting
        assert opened[0].recv(1) == b""
        opened[1].sendall(b"\x03/?\n")
        assert opened[1].recv(1)


def crawl(site, url, **order):
    return site.client.crawl_report(site.client.start_crawl(url, **order).id)


def chain(web, links):
    return web.put(page(), entity(chain(web, links - 1)) if links else entity())


def with_contexts(web, count):
    document = entity()
    contexts = [document["@context"], *(context(web) for _ in range(count))]
    return web.put(page(), {**document, "@context": contexts})


ROOTS = {
    "crawl_depth": chain,
    "crawl_documents": lambda web, n: web.put(
        page(), entity(*(chain(web, 0) for _ in range(n - 1)))
    ),
    "crawl_bytes": lambda web, n: web.put(page(), json.dumps(entity()).ljust(n)),
    "crawl_contexts": with_contexts,
}


@pytest.mark.parametrize(("name", "most"), CRAWLS.items())
def test_crawls(narrow, web, name, most):
    assert crawl(narrow, ROOTS[name](web, most)).complete
    report = crawl(narrow, ROOTS[name](web, most + 1))
    assert not report.complete
    assert name in (report.cut_off or report.documents[0].reason)


def test_violations_past_the_limit_are_only_counted(narrow, web):
    cited = [web.put(page(), entity(by=None)) for _ in range(3)]
    report = crawl(narrow, web.put(page(), entity(*cited)))
    assert (len(report.violations), report.violation_count) == (2, 3)


@pytest.mark.parametrize("seconds", [1, 3600])
def test_a_pause_that_a_host_asks_for(narrow, seconds):
    with serving() as web:
        url = web.put("/a", entity())
        answers = iter([(429, {"Retry-After": seconds}, b""), web.pages["/a"]])
        web.pages["/a"] = lambda _: next(answers)
        report = crawl(narrow, url, allow_hosts=[web.host])
    assert report.complete if seconds == 1 else "host_pause_seconds" in report.documents[0].reason


def test_crawls_run_wait_and_are_forgotten(narrow):
    client = narrow.client
    with serving() as web, narrow.http() as api:
        url = web.put("/a", entity())
        web.hold("/a")
        first, second = (client.start_crawl(url, allow_hosts=[web.host]).id for _ in range(2))
        wait_for("the first to run", lambda: web.asked)
        states = {one.id: one.state for one in client.crawls()}
        assert (states[first], states[second]) == ("running", "waiting")
        third = api.post("/v1/crawls", json={"url": url})
        web.released.set()
        assert client.crawl_report(second).complete
        last = crawl(narrow, url, allow_hosts=[web.host]).id
    assert {one.id for one in client.crawls()} == {second, last}
    assert (third.status_code, "waiting_crawls" in third.text) == (429, True)


def one_too_many(site, count, path, media_type, body, release):
    """All are sent at once, and none that is let in can end before `release`."""
    with site.http() as api, ThreadPoolExecutor(count + 1) as pool:
        headers = {"Content-Type": media_type}
        sent = [
            pool.submit(api.post, path, content=body, headers=headers) for _ in range(count + 1)
        ]
        try:
            refusal = next(as_completed(sent, 60)).result()
        finally:
            release()
        assert sorted(one.result().status_code for one in sent) == [200] * count + [429]
    return refusal.text


@pytest.mark.parametrize(
    ("name", "count", "size"), [("stage_requests", 3, 0), ("pending_bytes", 2, 5000)]
)
def test_requests_that_are_held(narrow, web, name, count, size):
    body = under(url := context(web)).ljust(size)
    web.released.clear()
    web.hold(url.removeprefix(web.url))
    assert name in one_too_many(
        narrow, count, "/v1/publish", "application/json", body, web.released.set
    )


def test_queries_that_run_and_wait(narrow):
    assert narrow.client.ask("ASK {}")
    (index,) = narrow.children("index.process")
    index.suspend()
    # One runs, one has a short try beside it, and two wait.
    refusal = one_too_many(narrow, 4, "/sparql", "application/sparql-query", "ASK {}", index.resume)
    assert "waiting_queries" in refusal


def test_a_worker_that_runs_out_of_memory_takes_nothing_with_it(new_site):
    site = new_site({"limits": MEMORY | {"message_triples": 1 << 30, "assertion_bytes": 1 << 30}})
    with pytest.raises(Refused, match="process_bytes"):
        submit(site, "<a:s> <a:p> " + "(" * (30 << 20), "turtle", dry_run=True)
    assert submit(site, '{"a": 1}')[0].cid


def test_a_message_that_takes_too_long(hasty):
    with pytest.raises(Refused, match="message_seconds"):
        submit(hasty, json.dumps(list(range(100_000))))


def test_a_body_that_stalls(hasty):
    headers = {"Authorization": f"Bearer {hasty.home.read_token()}", "Content-Length": "9"}
    host = hasty.home.api_url().removeprefix("http://")
    with closing(http.client.HTTPConnection(host, timeout=60)) as connection:
        connection.request(
            "POST", "/v1/publish", b"{", headers | {"Content-Type": "application/json"}
        )
        assert b"request_seconds" in connection.getresponse().read()


def test_a_crawl_that_stalls(hasty):
    with serving() as web:
        url = web.put("/a", entity())
        web.hold("/a")
        assert "crawl_seconds" in crawl(hasty, url, allow_hosts=[web.host]).cut_off


def test_no_limit_goes_untried():
    tried = {*SIZES, *CRAWLS, *BOUNDS, *QUEUES, *TIMES, *MEMORY}
    for file, names in ELSEWHERE.items():
        text = (ROOT / "tests" / file).read_text()
        tried.update(name for name in names.split() if name in text)
    apart = ("ndn_", "lease_", "quorum_", "absence_")
    assert tried == {name for name in Limits.__struct_fields__ if not name.startswith(apart)}
