"""What is done on one member holds on the others. a holds all, b north and c south."""

import random
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import psutil
import pytest

from bench import workload
from factmesh import Client
from factmesh.api.publishing import RETRY_KEY
from factmesh.assertion import verify
from factmesh.errors import Refused, Unauthorized, Unavailable
from factmesh.ipfs.cid import file_cid
from factmesh.store.log import signer_of
from tests.cluster.steps import (
    BRISK,
    COUNT,
    all_up,
    assert_no_fault,
    assert_same_logs,
    holder,
    members,
)
from tests.crawler.mocks import entity, serving
from tests.exchange.flow import new_domain, rules, triple_rule
from tests.federation.steps import wait_for_state
from tests.node.maintenance.steps import files_holding, marker
from tests.node.steps import (
    EX,
    contract,
    done,
    fresh,
    line,
    message,
    refused,
    share,
    values,
    wait_for_values,
)
from tests.support import Site, command, files_in, identity, wait_for


@pytest.fixture(scope="module")
def sites(nats, tmp_path_factory):
    settings = {**BRISK, "exchange": {"workers": 1}}
    with members(tmp_path_factory.mktemp("m"), nats, ["North"], ["south"], settings=settings) as up:
        yield up
        assert_same_logs(*up)
        assert_no_fault(*up)


@pytest.fixture(scope="module")
def partner(module_site):
    return module_site(BRISK)


def test_status_shows_each_member(sites):
    rows = [row.split() for row in done(sites[1].run("cluster", "status")).splitlines()]
    assert [row[:3] for row in rows[-3:]] == [
        ["a", "up", "all"],
        ["b", "*", "up"],
        ["c", "up", "south"],
    ]
    assert len({site.id for site in sites}) == 1


def test_a_write_on_one_member_is_read_at_once_on_another(sites):
    chance = random.Random(0)
    for number in range(15):
        (writer, reader), subject = chance.sample(sites, 2), fresh()
        cid = writer.client.publish(message(subject, number), domain="north")
        assert reader.client.standing(cid).state == "current"
        assert values(reader, subject) == [number]


def test_many_small_writes_do_not_starve_a_large_one(sites, tmp_path):
    a, b, c = sites
    (path := tmp_path / "large").write_bytes(data := random.Random(1).randbytes(12 << 20))
    text = random.Random(2).randbytes(2 << 20).hex()

    def chatter(site):
        with Client(site.home.path) as client:
            while not large.done():
                client.publish(message(fresh()), domain="chatter")

    with ThreadPoolExecutor() as pool:
        large = pool.submit(a.client.publish, message(fresh(), text), domain="x", attach=[path])
        for job in [pool.submit(chatter, site) for site in (b, b, c, c)]:
            job.result()
    assert text.encode() in c.client.get(large.result())
    assert b.client.get_object(file_cid(data)) == data
    assert b"".join(c.client.ipfs_cat(f"ipfs://{file_cid(data)}")) == data


def test_a_key_that_was_used_on_one_member_stores_nothing_on_another(sites):
    sent, options = message(fresh()), {"domain": "north", "idempotency_key": marker()}
    assert len({site.client.publish(sent, **options) for site in sites}) == 1
    with pytest.raises(Refused, match="another request"):
        sites[1].client.publish(message(fresh()), **options)


def test_a_retry_that_all_members_get_at_once_is_stored_once(sites):
    def send(site, sent):
        return site.client.publish(sent, domain="north", idempotency_key=RETRY_KEY + sent["key"])

    with ThreadPoolExecutor() as pool:
        for sent in ({"key": marker()} for _ in range(10)):
            assert len(set(pool.map(send, sites, [sent] * len(sites)))) == 1


@pytest.mark.parametrize("options", [{"once": True}, {"idempotency_key": "overlapping"}])
def test_an_upload_that_all_members_get_at_once_is_stored_once(sites, options):
    rows, domain = [{"n": number} for number in range(300)], new_domain()
    with ThreadPoolExecutor() as pool:
        runs = pool.map(
            lambda site: site.client.publish_many(rows, domain=domain, **options), sites
        )
        assert len({tuple(result.cid for result in run) for run in runs}) == 1
    (upload,) = sites[0].client.uploads(domain=domain)
    assert sites[1].client.retract_upload(upload.id) == upload.stored == 300
    assert not sites[2].client.ask("ASK { ?m :n ?n }", domain=domain)


def test_models_and_contexts_hold_at_once_on_the_others(sites):
    (a, b, c), domain, url = sites, new_domain(), f"{fresh()}.jsonld"
    b.client.publish(message(fresh()), domain=domain)
    a.client.add_model(domain, schema={"required": ["unit"]})
    with pytest.raises(Refused, match="unit"):
        b.client.publish(message(fresh()), domain=domain)
    c.client.remove_model(domain, "schema")
    c.client.add_context(url, {"@context": {"@vocab": EX}})
    b.client.publish({"@context": url, "@id": (subject := fresh()), "value": 3}, domain=domain)
    assert values(a, subject) == [3]


def test_a_token_works_everywhere_until_it_is_revoked_anywhere(sites):
    a, b, c = sites
    a.client.publish(message(subject := fresh()), domain="south")
    secret = a.client.create_token("reader", "read", domains="south").secret
    with Client(url=b.home.api_url(), token=secret) as reader:
        assert reader.ask(f"ASK {{ <{subject}> ?p ?o }}")
        c.client.revoke_token("reader")
        with pytest.raises(Unauthorized):
            reader.ask("ASK {}")


def test_rules_run_on_a_member_that_holds_the_domain(sites):
    a, b, c = sites
    b.client.add_model("south", rules=rules(triple_rule("ex:copy")))
    b.client.publish(message(subject := fresh(), 7), domain="south")
    assert holder(sites, "rules south") in (a, c)
    wait_for("the rule", lambda: b.client.ask(f"ASK {{ <{subject}> <{EX}copy> 7 }}"))


def test_a_query_that_no_member_can_answer_whole_is_refused(sites):
    a, b, c = sites
    for domain in ("north", "south"):
        a.client.publish(message(fresh()), domain=domain)
    counts = {one: a.client.query(COUNT, within=[one]) for one in ("north", "south")}
    assert counts["north"] != a.client.query(COUNT) == b.client.query(COUNT)
    assert b.client.query(COUNT, source=b.id) == a.client.query(COUNT, source=b.id)
    a.stop()
    try:
        for domain, count in counts.items():
            assert b.client.query(COUNT, within=[domain]) == count
            assert b.client.query(COUNT, within=[f"{b.id}/{domain}"]) == count
        with pytest.raises(Unavailable, match=r"holds all of \w.*north, south"):
            b.client.query(COUNT, source=b.id)
        assert b.client.query(COUNT, source=identity(1).site) == [{"n": 0}]
        refused(c.run("query", COUNT), "No member that is up holds all of", "--in")
        with pytest.raises(Unavailable, match="north, south"):
            b.client.query(COUNT, within=["north", "south"])
    finally:
        a.start()
        all_up(*sites)


def test_in_narrows_a_query_on_one_machine_too(partner):
    one, other = new_domain(), new_domain()
    partner.client.publish_many([line(fresh()), line(fresh())], domain=one)
    partner.client.publish(message(fresh()), domain=other)
    assert done(partner.run("query", COUNT, "--in", one.upper())).split()[-1] == "2"
    partner.client.publish(message(fresh()), domain=one)
    for within, count in (([one], 3), ([one, other], 4), (["unknown"], 0)):
        assert partner.client.query(COUNT, within=within) == [{"n": count}]


def test_a_busy_member_hands_batches_to_others(sites):
    a, *others = sites

    def worked():
        workers = [one for site in others for one in site.children("workers.process")]
        return sum(psutil.Process(one.pid).cpu_times().user for one in workers)

    before, held = worked(), a.client.status().assertions
    sent = [workload.message(number) for number in range(2000)]
    sent[1500] = b"{"
    results = a.client.submit(b"\n".join(sent), format="jsonl", domain=(domain := new_domain()))
    assert worked() > before
    assert [one.line for one in results if not one.cid] == [1501]
    assert a.client.status().assertions == held + 1999
    stored = [one["cid"] for one in a.client.tail(domain, follow=False)]
    assert stored == [one.cid for one in results if one.cid]


def test_contracts_and_public_domains_are_the_sites(sites, partner):
    (a, b, c), given, public, taken = sites, new_domain(), new_domain(), new_domain()
    made = share(b, partner, given)
    c.client.publish(message(subject := fresh()), domain=given)
    wait_for_values(partner, subject, [1])
    wait_for("the link", lambda: all(contract(site, made).connected for site in sites))
    for site in sites:
        wait_for("a checkpoint", lambda site=site: contract(site, made).checkpoint)
        wait_for("its receipt", lambda site=site: site.client.receipt(made).sent == 1)
        assert site.client.audit(made).ok
    a.client.end(made)
    wait_for("its end", lambda: contract(partner, made).state == "ended")

    share(partner, c, taken)
    cid = partner.client.publish(message(fresh()), domain=taken)
    wait_for_state(b, cid)

    a.client.open_domain(public)
    partner.client.subscribe(c.client.status().address, public)
    wait_for_state(partner, b.client.publish(message(fresh()), domain=public))


def test_a_purge_reaches_every_members_disk(sites):
    a, b, _ = sites
    cid = a.client.publish(message(fresh(), secret := marker()), domain="north")
    wait_for("it on disk", lambda: all(files_holding(site, secret) for site in sites))
    assert b.client.purge(cid).purged == (cid,)
    wait_for("no trace", lambda: not any(files_holding(site, secret) for site in sites))


def test_a_crawl_leaves_what_was_purged_on_no_members_disk(sites):
    client = sites[0].client
    with serving() as web:
        url = web.put("/a", entity(title=(secret := marker())))
        (copy,) = client.crawl_report(client.start_crawl(url).id).documents
        client.purge(copy.stored)
        wait_for("no trace", lambda: not any(files_holding(site, secret) for site in sites))
        assert client.crawl_report(client.start_crawl(url).id).stored == 0
    assert_same_logs(*sites)
    wait_for("no trace", lambda: not any(files_holding(site, secret) for site in sites))


def test_all_members_follow_a_rotation(sites, partner):
    (a, b, c), domain = sites, new_domain()
    share(a, partner, domain)
    with pytest.raises(Refused, match=r"next\.key is not here"):
        b.client.rotate_key()
    with pytest.raises(Refused, match="cluster's secret"):
        a.client.rotate_key(stolen=True)
    key = a.client.rotate_key()
    for site in sites:
        cid = site.client.publish(message(fresh()), domain=domain)
        assert signer_of(verify(c.client.get(cid, format="nquads")).header) == key
        wait_for_state(partner, cid)


def test_nats_holds_no_key_token_or_content(sites, nats):
    a, domain = sites[0], marker()
    token = a.client.create_token("any", "read").secret
    a.client.add_model(domain, rules=rules(triple_rule("ex:copy")))
    a.client.publish(message(fresh(), content := marker()), domain=domain)
    holder(sites, f"rules {domain}")
    on_disk = b"".join(data for _, data in files_in(nats.folder))
    assert a.client.cluster().cluster.encode() in on_disk
    keys = [(a.home.keys / name).read_text().strip() for name in ("site.key", "transport.key")]
    for secret in (token, content, domain, a.id, a.home.read_token(), *keys):
        assert secret.encode() not in on_disk
    assert not any(bytes.fromhex(key) in on_disk for key in keys)
    duties = [duty for one in a.client.cluster().members for duty in one.duties]
    assert not any(sha256(duty.encode()).hexdigest()[:16].encode() in on_disk for duty in duties)


def test_a_members_backup_restores_as_a_site_on_one_machine(sites, tmp_path):
    b = sites[1]
    b.client.publish(message(subject := fresh()), domain="south")
    done(b.run("backup", backup := tmp_path / "backup"))
    done(command("--home", tmp_path / "alone", "restore", backup))
    alone = Site(tmp_path / "alone", {"api": {"listen": "127.0.0.1:0"}, "peers": {"listen": []}})
    with alone:
        alone.ready()
        assert values(alone, subject) == [1]
        refused(alone.run("cluster", "status"), "on one machine")
