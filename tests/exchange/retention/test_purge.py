import json
import random
import re
import sqlite3
from contextlib import closing

import httpx
import pytest

from factmesh.errors import NotFound
from factmesh.formats import times
from tests.exchange.flow import events, new_domain, rules, triple_rule, wait_for_objects
from tests.federation.steps import settled, state, wait_for_state
from tests.node.maintenance.steps import files_holding, lose_and_restore, marker, some_sites, sql
from tests.node.steps import (
    EX,
    SEGMENT_FULL,
    contract,
    done,
    fresh,
    message,
    refused,
    share,
    values,
)
from tests.support import files_in, wait_for

ECHO = f"SELECT ?v {{ ?s <{EX}value> ?v }}"


@pytest.fixture(scope="module")
def pair(module_site):
    return some_sites(module_site, 2)


def personal(secret):
    return message(f"{EX}{secret}", secret, **{"@type": f"{EX}{secret}Type"})


def attachment(site, secret):
    return site.client.add_object(secret.encode() * 2000, f"{secret}.txt")


def test_no_byte_of_what_is_purged_stays_in_the_home(pair):
    a, secret, domain = pair[0], marker(), new_domain()
    a.client.add_model(domain, rules=rules(triple_rule("ex:copy")))
    a.client.add_pipeline(domain, "echo", ECHO)
    a.client.add_pipeline(domain, "windowed", ECHO, window="1s")
    kept = a.client.publish(message(subject := fresh()), domain=domain)
    cid = a.client.publish(personal(secret), domain=domain, attach=[attachment(a, secret)])
    point = {"time": "2027-03-01T09:30:00Z", "who": secret, "level": 1}
    measured = a.client.publish(point, domain=domain, series=secret)
    flawed = {"@id": fresh(), f"{EX}value": 2, secret: 1, "@context": {}}
    warned = a.client.publish(flawed, domain=domain, lenient=True, idempotency_key="once")
    asking = {"content": "query", "domain": domain, "message": {"query": ECHO}}
    assert secret in json.dumps(a.client.disclose(asking))
    wait_for("the window", lambda: secret in str(events(a, domain, pipeline="windowed")))
    a.client.retract(cid)
    a.client.publish(message(fresh(), padding=SEGMENT_FULL))
    a.restart().ask("ASK {}")
    assert {name.split("/")[1] for name in files_holding(a, secret)} >= {"log.sqlite", "index"}
    assert len(done(a.run("purge", "--dry-run", cid)).split()) > 2
    assert sql(a, "SELECT 1 FROM purged JOIN log USING (position) WHERE domain = ?", domain) == []
    done(a.run("purge", cid, measured, warned))
    assert files_holding(a, secret) == []
    refused(a.run("get", cid), "purged")
    assert (values(a, subject), state(a, kept), a.client.series(domain)) == ([1], "current", [])
    assert a.client.publish(flawed, domain=domain, lenient=True, idempotency_key="once") == warned
    a.client.publish(message(subject := fresh(), "afterwards"), domain=domain)
    wait_for("a window", lambda: "afterwards" in str(events(a, domain, pipeline="windowed")))
    wait_for_objects(a, subject, "copy", ["afterwards"])
    a.client.ask("ASK {}", as_of=times.write(times.now()))
    assert a.client.check().damage == []
    a.kill()
    a.start().ready()
    assert files_holding(a, secret) == []


def test_a_purge_retracts_at_subscribers_and_a_notice_cannot_be_purged(pair):
    (a, b), domain = pair, new_domain()
    share(a, b, domain)
    wait_for_state(b, cid := a.client.publish(message(fresh()), domain=domain))
    assert a.client.purge(cid).retracted == (cid,)
    wait_for_state(b, cid, "retracted")
    refused(a.run("purge", b.client.standing(cid).notice), "is a notice")
    assert a.client.purge(cid).scrubbed


def test_a_partners_assertion_is_not_taken_in_again(pair, tmp_path):
    (a, b), secret, domain = pair, marker(), new_domain()
    b.client.add_model(domain, rules=rules(triple_rule("ex:copy")), source=a.id)
    share(a, b, domain, allow_forwarding=True)
    file = attachment(a, secret)
    cid = a.client.publish(personal(secret), domain=domain, attach=[file])
    wait_for_objects(b, f"{EX}{secret}", "copy", [secret])
    copy = b.client.republish(cid, domain="elsewhere")
    assert copy in b.client.purge(cid).derived
    settled(a, again := share(a, b, domain))
    a.client.export(tmp_path / "all", domains=domain)
    assert b.client.import_file(tmp_path / "all").purged == 1
    assert (files_holding(b, secret), contract(b, again).refused) == ([], 0)
    assert state(a, cid) == "current"
    wait_for_state(b, a.client.publish(message(fresh()), domain=domain, attach=[file]))


def test_a_file_that_another_assertion_has_stays_and_is_named(pair):
    a, file = pair[0], attachment(pair[0], marker())
    one, other = (a.client.publish(message(fresh()), attach=[file]) for _ in range(2))
    assert other in a.run("purge", one).stderr
    assert a.client.get_object(file.partition("/")[0])


def test_a_purge_is_finished_after_a_reader_and_a_crash(pair):
    a, secret = pair[0], marker()
    cid = a.client.publish(personal(secret))
    with closing(sqlite3.connect(a.home.log)) as reader, a.http() as http:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM log").fetchall()
        with pytest.raises(httpx.ReadTimeout):
            http.post("/v1/purge", json={"cids": [cid]}, timeout=0.5)
        wait_for_state(a, cid, None)
        a.client.publish(message(fresh()))
        a.kill()
    a.start().ready()
    wait_for("the scrub", lambda: sql(a, "SELECT purges = scrubbed FROM upkeep") == [(1,)])
    assert files_holding(a, secret) == []


def test_a_restore_purges_again_what_the_site_has_purged_since(new_site, tmp_path):
    (a, b), secret = some_sites(new_site, 2), marker()
    share(a, b, "d")
    wait_for_state(b, cid := a.client.publish(personal(secret), domain="d"))
    done(a.run("backup", tmp_path / "a"))
    wait_for_state(b, later := a.client.publish(personal(secret), domain="d"))
    a.client.purge(cid, later)
    wait_for_state(b, later, "retracted")
    lose_and_restore(a, tmp_path / "a")
    a.start().ready()
    wait_for("the purge", lambda: sql(a, "SELECT scrubbed FROM upkeep") != [(0,)])
    assert files_holding(a, secret) == []


def test_an_age_limit_purges_a_domain_and_keeps_its_notices(pair):
    (a, b), secret, domain = pair, marker(), new_domain()
    share(a, b, domain)
    elsewhere = a.client.publish(message(subject := fresh()))
    cid, withdrawn = (a.client.publish(personal(secret), domain=domain) for _ in range(2))
    wait_for_state(b, withdrawn)  # What is withdrawn before it leaves is never sent.
    notice = a.client.retract(withdrawn)
    wait_for_state(b, withdrawn, "retracted")
    refused(a.run("domain", "age-limit", domain, "soon"), "not a span")
    done(a.run("domain", "age-limit", domain, "2s"))
    assert domain in done(a.run("domain", "age-limit"))
    wait_for("the purge", lambda: not files_holding(a, secret))
    assert (state(a, elsewhere), values(a, subject)) == ("current", [1])
    assert (state(a, cid), state(a, notice), state(b, cid)) == (None, "notice", "current")
    a.client.retract(cid)
    wait_for_state(b, cid, "retracted")
    done(b.run("domain", "age-limit", domain, "1s", "--source", a.id))
    wait_for("the purge", lambda: not files_holding(b, secret))
    done(a.run("domain", "age-limit", domain, "none"))
    assert a.client.age_limits() == []


def test_what_is_too_old_is_hidden_before_it_is_purged(new_site):
    a = new_site()
    a.client.set_age_limit("d", "4s")
    cid = a.client.publish(message(subject := fresh()), domain="d")
    with closing(sqlite3.connect(a.home.log)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert values(a, subject) == [1] or state(a, cid) is None
        wait_for("it to be hidden", lambda: not values(a, subject))
        with pytest.raises(NotFound, match="age limit"):
            a.client.get(cid)
        assert (events(a, "d"), sql(a, "SELECT * FROM purged")) == ([], [])


def test_a_purge_names_earlier_versions_and_can_take_them_along(pair):
    (a, b), domain, secret = pair, new_domain(), marker()
    share(a, b, domain)
    versions = [None]
    for _ in range(4):
        cid = a.client.publish(personal(secret), domain=domain, supersedes=versions[-1])
        wait_for_state(b, cid)
        versions.append(cid)
    _, first, second, third, last = versions
    assert a.client.purge(third).earlier_versions == (second, first)
    assert b.client.purge(last, dry_run=True).earlier_versions == (third, second, first)
    assert f"--with-earlier-versions: {second} {first}" in a.run("purge", last).stderr
    assert files_holding(a, secret)
    assert done(a.run("purge", last, "--with-earlier-versions")).split() == [last, second, first]
    assert files_holding(a, secret) == []


@pytest.mark.parametrize("seed", range(6))
def test_purges_in_batches_leave_no_byte_in_any_file_or_backup(pair, seed, tmp_path):
    a, chance, domain, secrets = pair[0], random.Random(seed), new_domain(), {}
    for number in range(300):
        secret = f"secret{chance.getrandbits(96):024x}"
        data = secret.encode() * chance.randrange(35, 200)
        if seed % 2 and number % 2:
            secrets[a.client.ipfs_add(data, domain=domain).assertion] = secret
        else:
            file = a.client.add_object(data)
            secrets[a.client.publish({"n": secret}, domain=domain, attach=[file])] = secret
    gone = chance.sample(list(secrets), 250)
    for start in range(0, len(gone), 50):
        assert a.client.purge(*gone[start : start + 50]).scrubbed
    done(a.run("backup", tmp_path / "backup.tar"))
    files = [*files_in(a.home.path), *files_in(tmp_path)]
    found = {one.decode() for _, data in files for one in re.findall(b"secret[0-9a-f]{24}", data)}
    assert found & set(secrets.values()) == {secrets[cid] for cid in secrets.keys() - gone}
    assert a.client.check().damage == []
