"""Work that a restored site does again: it ends up current once, here and at the partner."""

from contextlib import closing

import pytest
import trio

from factmesh.exchange.core import notices
from factmesh.keys import Keyring
from factmesh.store import Database, Log, connect
from factmesh.store.recovery.returned import tag_of
from tests.federation.steps import settled
from tests.node.maintenance.steps import lose_and_restore, some_sites, sql
from tests.node.steps import done, fresh, message, share, values, wait_for_values
from tests.support import wait_for


def levels(site, domain):
    query = f"SELECT ?v {{ GRAPH ?g {{ ?s <urn:factmesh:domain:{domain}#level> ?v }} }}"
    return sorted(row["v"] for row in site.client.query(query))


def csv(path, *numbers):
    path.write_text("well,level\n" + "".join(f"north,{number}\n" for number in numbers))
    return path


@pytest.mark.parametrize("partner_is_down", [False, True])
def test_batches_and_files_that_are_sent_again(new_site, tmp_path, partner_is_down):
    a, b = some_sites(new_site, 2)
    contract = share(a, b, ["keyed", "file", "grown", "other", "mixed", "twice"])
    rows = [{"level": number // 2} for number in range(300)]  # Equal rows are separate messages.

    def batch(key="k"):
        return [r.cid for r in a.client.publish_many(rows, domain="keyed", idempotency_key=key)]

    def publish(name, *numbers):
        return done(a.run("publish", csv(tmp_path / f"{name}.csv", *numbers), "--domain", name))

    publish("grown", 1, 2)
    done(a.run("backup", backup := tmp_path / "backup"))
    first = batch(), publish("file", 1, 1, 2)
    publish("grown", 1, 2, 3)
    publish("other", 1, 5)
    publish("mixed", 1, 5)
    publish("mixed", 2, 7)
    publish("twice", 1, 5)
    publish("twice", 2, 5)
    settled(a, contract)
    if partner_is_down:
        b.stop()
    lose_and_restore(a, backup)
    a.start().ready()
    if not partner_is_down:
        wait_for("the recovery", lambda: not a.client.recovery().awaited)
    again = batch(), publish("file", 1, 1, 2)
    publish("grown", 1, 2, 3, 4)
    publish("other", 2, 5)  # Another table under the same name.
    publish("mixed", 1, 7)
    publish("twice", 1, 5)
    if partner_is_down:
        b.start().ready()
        wait_for("the recovery", lambda: not a.client.recovery().awaited)
        assert a.client.standing(first[0][0]).replaced_by == again[0][0]
    else:
        assert again == first
    assert (batch(), publish("file", 1, 1, 2)) == again
    settled(a, contract)
    expected = {
        "keyed": [row["level"] for row in rows],
        "file": [1, 1, 2],
        "grown": [1, 2, 3, 4],
        "other": [1, 2, 5, 5],
        "mixed": [1, 1, 2, 5, 7, 7],
        "twice": [1, 2, 5, 5],
    }
    for site in (a, b):
        assert {domain: levels(site, domain) for domain in expected} == expected

    assert set(batch("another key")).isdisjoint(first[0] + again[0])
    [upload] = a.client.uploads(domain="file")
    assert a.client.retract_upload(upload.id) == 3
    publish("file", 1, 1, 2)
    assert levels(a, "file") == [1, 1, 2]
    a.client.purge(*first[0])
    assert sql(a, "SELECT * FROM returned JOIN purged USING (position)") == []
    assert a.client.check().damage == []


def test_a_batch_is_known_again_without_a_line_that_was_purged(new_site, tmp_path):
    a, b = some_sites(new_site, 2)
    contract = share(a, b, "d")

    def batch(*numbers):
        rows = [{"level": number} for number in numbers]
        return [r.cid for r in a.client.publish_many(rows, domain="d", idempotency_key="k")]

    done(a.run("backup", backup := tmp_path / "backup"))
    first = batch(1, 2, 3)
    a.client.purge(first[1])
    settled(a, contract)
    lose_and_restore(a, backup)
    a.start().ready()
    wait_for("the recovery", lambda: not a.client.recovery().awaited)
    assert batch(1, 9, 3)[::2] == first[::2]  # A wrong guess looks like a right one.
    assert levels(a, "d") == [1, 3, 9]


@pytest.mark.parametrize("how", ["key", "file", "unnamed"])
def test_no_tag_depends_on_another_line(site, how):
    def tags(secret):
        body = b'{"a": 1}\n{"a": %d}\n{"a": 3}\n' % secret
        parameters = {"domain": "tags", "once": how != "key"} | (
            {"file": "f.jsonl"} if how == "file" else {}
        )
        headers = {"Content-Type": "application/x-ndjson"} | (
            {"Idempotency-Key": "k"} if how == "key" else {}
        )
        with site.http() as http:
            reply = http.post("/v1/publish", content=body, params=parameters, headers=headers)
        cids = [result["cid"] for result in reply.json()["results"]]
        with closing(connect(site.home.log)) as db:
            found = [tag_of(Log(db).header(cid)) for cid in cids]
        site.client.purge(*cids)
        sql(site, "DELETE FROM requests")  # As when the key has expired.
        return found

    one, other = tags(7), tags(8)
    assert [x == y for x, y in zip(one, other, strict=True)] == [True, False, True]


def test_the_later_of_two_successors_wins(new_site, tmp_path):
    a, b = some_sites(new_site, 2)
    contract, subject = share(a, b, "d"), fresh()
    first = a.client.publish(message(subject, 1), domain="d")
    done(a.run("backup", backup := tmp_path / "backup"))
    second = a.client.publish(message(subject, 2), supersedes=first)
    wait_for_values(b, subject, [2])
    b.stop()
    lose_and_restore(a, backup)
    third = a.start().ready().publish(message(subject, 3), supersedes=first)
    b.start().ready()
    wait_for("the recovery", lambda: not a.client.recovery().awaited)
    settled(a, contract)
    for site in (a, b):
        assert values(site, subject) == [3]
        assert [site.client.standing(cid).replaced_by for cid in (first, second)] == [third] * 2
        assert site.client.check().damage == []
    assert f"{first} was changed twice: {third} has won over {second}." in done(a.run("recovery"))


def test_check_finds_a_fork_that_an_older_version_has_left(new_site):
    a, b = some_sites(new_site, 2)
    contract, subject = share(a, b, "d"), fresh()
    first = a.client.publish(message(subject, 1), domain="d")
    a.client.publish(message(subject, 2), supersedes=first)
    third = a.client.publish(message(subject, 3), domain="d")
    a.stop()
    with closing(Database(a.home.log)) as database:

        def fork(db):
            old, new = (Log(db).get(cid).assertion for cid in (first, third))
            identity = Keyring.load(a.home).identity
            Log(db).append([notices.notice_for(identity, old, new.header.issued, third)])

        trio.run(database.write, fork)
    a.start().ready()
    settled(a, contract)
    theirs, own = b.client.check(), a.client.check()
    assert [(one.kind, one.name) for one in theirs.damage + own.damage] == [("fork", first)] * 2
    assert (theirs.damaged, own.damaged, own.mended) == (1, 0, 1)
    wait_for_values(b, subject, [3])
    assert b.client.check().damage == []
