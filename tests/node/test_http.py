import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from factmesh.errors import TooLarge
from tests.node.steps import (
    EX,
    UNKNOWN_CID,
    done,
    fresh,
    held,
    line,
    problem,
    refused,
    values,
)
from tests.support import wait_for

JSON_LD = "application/ld+json"
LINES = "application/x-ndjson"


@pytest.fixture
def api(site):
    with site.http() as api:
        yield api


@pytest.fixture(scope="module")
def small(module_site):
    limits = {"message_bytes": 2000, "request_bytes": 20_000, "pending_bytes": 2000}
    return module_site({"limits": limits | {"message_triples": 10, "request_messages": 20}})


def post(api, body, media_type=JSON_LD, key=None, **parameters):
    headers = {"Content-Type": media_type} | ({"Idempotency-Key": key} if key else {})
    return api.post("/v1/publish", content=body, headers=headers, params=parameters)


def cids(response):
    assert response.status_code == 200, response.text
    return [result.get("cid") for result in response.json()["results"]]


@pytest.mark.parametrize(
    "header", [None, b"Bearer wrong", b"Bearer", b"Bearer \xe9", b"Basic eDp5"]
)
@pytest.mark.parametrize(
    "route",
    [
        "POST /v1/publish",
        "GET /sparql?query=ASK%7B%7D",
        "POST /sparql",
        f"GET /v1/assertions/{UNKNOWN_CID}",
        "GET /v1/status",
        "GET /v1/contracts",
        "POST /v1/contracts/offer",
    ],
)
def test_routes_need_the_token(api, route, header):
    del api.headers["Authorization"]
    response = api.request(*route.split(), headers={"Authorization": header} if header else {})
    assert "factmesh token" in problem(response, 401)
    assert response.headers["WWW-Authenticate"].startswith("Bearer")


def test_the_printed_token_opens_the_api_and_healthz_needs_none(site):
    token = done(site.run("token"))
    with httpx.Client(base_url=site.client.status().api, trust_env=False) as api:
        assert api.get("/healthz").status_code == 200
        assert api.get("/v1/status", headers={"Authorization": f"bearer {token}"}).is_success
    assert token not in site.output.read_text()


@pytest.mark.parametrize(
    ("route", "status"),
    [
        ("GET /nowhere", 404),
        ("DELETE /v1/publish", 405),
        ("GET /v1/assertions/nonsense", 400),
        (f"GET /v1/assertions/{UNKNOWN_CID}", 404),
        ("GET /sparql?query=", 400),
        ("GET /sparql?query=%FF", 400),
        ("POST /v1/contracts/offer", 400),
    ],
)
def test_errors_are_problem_documents(api, route, status):
    assert problem(api.request(*route.split()), status)


@pytest.mark.parametrize(
    ("media_type", "template"),
    [
        ("application/json", line("SUBJECT", "é")),
        ("Application/LD+JSON; charset=utf-8", line("SUBJECT", "é")),
        (LINES, line("SUBJECT", "é") + "\r\n"),
        ("text/turtle", f'@prefix : <{EX}> . <SUBJECT> :value "é" .'),
        ("application/trig", f'<{EX}g> {{ <SUBJECT> <{EX}value> "é" }}'),
        ("application/n-triples", f'<SUBJECT> <{EX}value> "é" .'),
        ("application/n-quads", f'<SUBJECT> <{EX}value> "é" <{EX}g> .'),
    ],
)
def test_each_syntax_is_published(site, api, media_type, template):
    subject = fresh()
    (cid,) = cids(post(api, template.replace("SUBJECT", subject), media_type, domain="Study"))
    assert values(site, subject) == ["é"]
    assert site.client.standing(cid).domain == "study"


@pytest.mark.parametrize("media_type", ["text/plain", "application/x-www-form-urlencoded", ""])
def test_another_media_type_gets_415_and_the_list(api, media_type):
    assert "text/turtle" in problem(post(api, line(fresh()), media_type), 415)


@pytest.mark.parametrize(
    "parameters",
    [
        {"dry-run": "true"},
        {"domain": "a b"},
        {"domain": ""},
        {"base": "x"},
        {"valid_from": "soon"},
        {"header": 1 << 64},
    ],
)
def test_a_bad_parameter_publishes_nothing(site, api, parameters):
    before = held(site)
    assert problem(post(api, line(fresh()), **parameters), 400)
    assert held(site) == before


def test_bad_lines_are_reported_in_place_and_the_rest_go_in(site, api):
    subject = fresh()
    lines = [b"{" if n % 97 == 5 else line(subject, n).encode() for n in range(600)]
    lines[300] = b'"\xff"'
    results = post(api, b"\n".join(lines), LINES).json()["results"]
    good = [n for n in range(600) if n % 97 != 5 and n != 300]
    assert [n for n, result in enumerate(results) if "cid" in result] == good
    assert all(("cid" in result) != ("error" in result) for result in results)
    assert [result["line"] for result in results] == list(range(1, 601))
    rows = site.client.query(f"SELECT ?g ?v {{ GRAPH ?g {{ <{subject}> <{EX}value> ?v }} }}")
    assert {row["v"]: row["g"] for row in rows} == {n: f"ipfs://{results[n]['cid']}" for n in good}


@pytest.mark.parametrize("body", ["", "\n\n", "{\n[\n"])
def test_lines_with_no_good_one_are_a_problem(api, body):
    assert problem(post(api, body, LINES), 422)


def test_a_repeated_key_gets_the_same_reply_even_after_a_crash(new_site):
    site, subject = new_site(), fresh()
    body = "\n".join([line(subject, 1), "{", line(subject, 2)])
    with site.http() as api:
        first = post(api, body, LINES, "key").json()
        assert post(api, body, LINES, "key").json() == first
    site.kill()
    site.restart()
    with site.http() as api:
        assert post(api, body, LINES, "key").json() == first
    assert held(site) == 2


def test_a_key_cannot_serve_another_request(site, api):
    subject, key = fresh(), fresh()
    cids(post(api, line(subject), key=key))
    before = held(site)
    assert "Idempotency-Key" in problem(post(api, line(subject, 2), key=key), 422)
    assert "Idempotency-Key" in problem(post(api, line(subject), key=key, domain="other"), 422)
    assert held(site) == before


def test_a_key_that_races_with_itself_stores_once(site, api):
    body, key, before = line(fresh()), fresh(), held(site)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: post(api, body, key=key), range(8)))
    assert {reply.status_code for reply in replies} == {200}
    assert len({cids(reply)[0] for reply in replies}) == 1
    assert held(site) == before + 1


def test_a_superseding_request_can_be_repeated_under_its_key(site, api):
    subject, key = fresh(), fresh()
    (old,) = cids(post(api, line(subject)))
    first, second = (cids(post(api, line(subject, 2), key=key, supersedes=old)) for _ in range(2))
    assert first == second
    assert values(site, subject) == [2]


@pytest.mark.parametrize(
    ("body", "media_type", "limit"),
    [
        (line(EX, "x" * 2000), JSON_LD, "message_bytes"),
        (line(EX, "x" * 2000), LINES, "message_bytes"),
        (line(EX, list(range(11))), JSON_LD, "message_triples"),
        (f"<a> <b> {', '.join(map(str, range(11)))} .", "text/turtle", "message_triples"),
        (f"{line(EX, 'x' * 1500)}\n" * 15, LINES, "request_bytes"),
        (f"{line(EX)}\n" * 30, LINES, "request_messages"),
        ("[" * 500 + "]" * 500, JSON_LD, "message_depth"),
    ],
    ids=lambda value: value[-20:],
)
@pytest.mark.parametrize("chunked", [False, True])
def test_413_names_the_limit(small, body, media_type, limit, chunked):
    before = held(small)
    with small.http() as api:
        response = post(api, iter([body.encode()]) if chunked else body, media_type)
    assert f"limits.{limit}" in problem(response, 413)
    assert held(small) == before


def test_tens_of_megabytes_too_many_are_refused_by_name(site, tmp_path):
    path, before = tmp_path / "large.jsonld", held(site)
    path.write_text(line(EX, "x" * (40 << 20)))
    for _ in range(3):
        with pytest.raises(TooLarge, match="message_bytes"):
            site.client.publish(path)
    refused(site.run("publish", path), path, "message_bytes")
    assert held(site) == before


def test_a_stock_client_gets_the_413_for_tens_of_megabytes(api):
    assert "message_bytes" in problem(post(api, b" " * (40 << 20)), 413)


def test_a_client_that_sends_all_before_it_reads_gets_the_413(site, api):
    """As urllib does. Closing on an unread body resets the connection, and the reason is lost."""
    headers = {"Authorization": api.headers["Authorization"], "Content-Type": JSON_LD}
    with closing(http.client.HTTPConnection(api.base_url.netloc.decode(), timeout=60)) as plain:
        plain.request("POST", "/v1/publish", b" " * (40 << 20), headers)
        assert plain.getresponse().status == 413


@pytest.mark.parametrize("size", [40 << 20, 70 << 20])
def test_one_huge_line_does_not_take_its_neighbours_with_it(site, tmp_path, size):
    subject, path = fresh(), tmp_path / "lines.jsonl"
    path.write_text("\n".join([line(subject, 1), line(subject, "x" * size), line(subject, 3), ""]))
    result = site.run("publish", path)
    assert result.returncode == 1
    assert "line 2" in result.stderr
    assert values(site, subject) == [1, 3]


def test_a_full_site_says_429_until_there_is_room(small):
    subject = fresh()
    body = line(subject).ljust(1500).encode()
    with (
        small.http() as api,
        closing(http.client.HTTPConnection(api.base_url.netloc.decode())) as slow,
    ):
        headers = {"Authorization": api.headers["Authorization"], "Content-Type": JSON_LD}
        headers |= {"Content-Length": "1500", "Expect": "100-continue"}
        slow.request("POST", "/v1/publish", body[:10], headers)
        assert slow.sock.recv(1, socket.MSG_PEEK)  # The daemon has the head of the request.

        def turned_away():
            response = post(api, body, dry_run="true")
            return response if response.status_code == 429 else None

        response = wait_for("a 429", turned_away)
        assert problem(response, 429)
        assert int(response.headers["Retry-After"]) > 0
        assert api.get("/healthz").is_success
        with ThreadPoolExecutor() as pool:
            patient = pool.submit(small.client.publish, line(subject, 2).ljust(1500))
            slow.send(body[10:])
            assert "cid" in json.load(slow.getresponse())["results"][0]
            assert patient.result()
    assert values(small, subject) == [1, 2]


@pytest.mark.parametrize(
    ("accept", "media_type"),
    [
        ("*/*", JSON_LD),
        ("application/n-quads", "application/n-quads"),
        ("application/trig;q=0.5, application/n-quads;q=0.9", "application/n-quads"),
        ("*/*, application/trig", "application/trig"),
        ("text/html, application/xml;q=0.9, */*;q=0.8", JSON_LD),
        ("application/ld+json;q=0, application/*", "application/n-quads"),
    ],
)
def test_an_assertion_is_negotiated(api, accept, media_type):
    (cid,) = cids(post(api, line(subject := fresh())))
    response = api.get(f"/v1/assertions/{cid}", headers={"Accept": accept})
    assert response.headers["Content-Type"].startswith(media_type)
    assert response.headers["Vary"] == "Accept"
    assert subject in response.text


def test_an_unknown_format_gets_406_and_the_list(api):
    (cid,) = cids(post(api, line(fresh())))
    assert JSON_LD in problem(
        api.get(f"/v1/assertions/{cid}", headers={"Accept": "image/png"}), 406
    )


def test_a_wrong_method_lists_the_right_ones_and_a_stray_slash_redirects(api):
    assert set(api.put("/sparql").headers["Allow"].split(", ")) == {"GET", "HEAD", "POST"}
    assert api.head("/v1/status").status_code == 200
    assert api.delete(f"/v1/suspended/{'9' * 5000}").status_code == 404
    moved = api.get("/v1/status/?a=b")
    assert (moved.status_code, moved.headers["Location"]) == (
        307,
        api.base_url.join("/v1/status?a=b"),
    )
