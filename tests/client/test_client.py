import io
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal

import pytest

from factmesh import Client
from factmesh.errors import BadRequest, NoDaemon, NotFound, Refused, TooLarge, Unauthorized
from tests.node.steps import EX, UNKNOWN_CID, fresh, held, line, message, values


def test_a_document_is_objects_text_bytes_or_a_file(site, tmp_path):
    subject = fresh()
    (path := tmp_path / "one.ttl").write_text(f"<{subject}> <{EX}value> 5 .")
    documents = [message(subject, 1), [message(subject, 2)], line(subject, 3)]
    for document in [*documents, line(subject, 4).encode(), path]:
        site.client.publish(document)
    assert values(site, subject) == [1, 2, 3, 4, 5]


def test_rows_hold_python_values(site):
    terms = f"(1 AS ?i) (1.5 AS ?d) (1e3 AS ?f) (true AS ?b) ('a'@en AS ?t) (<{EX}> AS ?n) ?none"
    (row,) = site.client.query(f"SELECT {terms} {{}}")
    assert row == {"i": 1, "d": Decimal("1.5"), "f": 1000.0, "b": True, "t": "a", "n": EX}
    assert [type(row[name]) for name in "idfb"] == [int, Decimal, float, bool]


def test_construct_gives_a_graph_and_the_wrong_method_says_so(site):
    site.client.publish(message(subject := fresh(), [1, 2]))
    graph = site.client.construct(f"DESCRIBE <{subject}>")
    assert sorted(value.toPython() for value in graph.objects()) == [1, 2]
    with pytest.raises(Refused, match="ask"):
        site.client.query("ASK {}")
    with pytest.raises(Refused, match="query"):
        site.client.ask("SELECT * {}")


def test_publish_many_gives_one_result_a_message_in_order(site):
    subject = fresh()
    batch = [message(subject, 1), "", "{", line(subject, 2).replace(", ", ",\r\n")]
    results = site.client.publish_many(iter(batch))
    assert [(one.line, bool(one.cid)) for one in results] == list(enumerate([1, 0, 0, 1], 1))
    assert values(site, subject) == [1, 2]
    assert site.client.publish_many([]) == []


@pytest.mark.parametrize("kind", ["not a number", "oversized"])
def test_publish_many_loses_no_result_to_one_bad_message(site, kind):
    subject = fresh()
    bad = message(subject, "x" * (70 << 20) if kind == "oversized" else float("nan"))
    results = site.client.publish_many([message(subject, 1), bad, message(subject, 3)])
    assert [bool(result.cid) for result in results] == [True, False, True]
    assert values(site, subject) == [1, 3]


def test_publish_many_with_a_key_can_be_repeated_across_batches(site):
    subject, before = fresh(), held(site)
    batch = [line(subject, n).replace(":", ":" + " " * (1 << 20), 1) for n in range(6)]
    first, second = (site.client.publish_many(batch, idempotency_key=subject) for _ in range(2))
    assert first == second
    assert [result.line for result in first] == [1, 2, 3, 4, 5, 6]
    assert held(site) == before + 6


def test_times_are_dates_or_have_a_zone(site):
    cid = site.client.publish(message(fresh()), valid_from=date(9000, 1, 1))
    assert site.client.standing(cid).state == "not yet valid"
    with pytest.raises(BadRequest, match="zone"):
        site.client.publish(message(fresh()), valid_from=datetime.fromisoformat("2027-01-01T09:00"))


def test_errors_have_their_kind_and_leave_the_client_usable(site):
    with pytest.raises(NotFound):
        site.client.get(UNKNOWN_CID)
    with pytest.raises(TooLarge, match="query_bytes"):
        site.client.ask("ASK {}" + " " * (20 << 20))
    with pytest.raises(TypeError, match="domian"):
        site.client.publish(message(EX), domian="typo")
    assert site.client.ask("ASK {}")


def test_a_url_and_token_stand_for_a_home(site):
    url = site.client.status().api
    with Client(url=f"{url}/", token=site.home.read_token()) as client:
        assert client.status().id == site.id
    with Client(url=url, token="wrong") as client, pytest.raises(Unauthorized):
        client.status()
    with pytest.raises(Refused, match="token"):
        Client(url=url)


def test_threads_share_a_client(site):
    subject = fresh()
    with ThreadPoolExecutor(16) as pool:
        cids = set(pool.map(lambda n: site.client.publish(message(subject, n)), range(200)))
    assert len(cids) == 200
    assert values(site, subject) == list(range(200))


def test_a_client_outlasts_a_restart_on_another_port(new_site):
    site = new_site()
    with Client(site.home.path) as client:
        before = client.status()
        site.kill()
        with pytest.raises(NoDaemon):
            client.status()
        site.configure({"api": {"listen": "127.0.0.1:0"}})
        site.restart()
        assert client.status().id == before.id


def test_a_table_that_is_open_as_text_is_refused(site):
    with pytest.raises(Refused, match="open as text"):
        site.client.sync_dataset("geo/wells", io.StringIO("id\n1\n"), key="id")
