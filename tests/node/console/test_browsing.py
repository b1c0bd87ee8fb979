"""The routes for domains, pages and records."""

import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factmesh.assertion import Header, new_nonce, seal
from factmesh.formats import times
from factmesh.node.browsing.catalogue import page_of
from factmesh.node.browsing.outlines import Outlines
from factmesh.node.browsing.record import record_of
from factmesh.store import Database, Log
from tests.support import identity, wait_for

_PROV = "http://www.w3.org/ns/prov#"


@pytest.fixture(scope="module")
def get(site):
    with site.http() as http:

        def get(path, token=None, status=200, **parameters):
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            reply = http.get(f"/v1/{path}", params=parameters, headers=headers)
            assert reply.status_code == status, reply.text
            return reply.json()

        yield get


def test_pages_hold_each_assertion_once_and_the_newest_first(site, get):
    names = ["p", "q", "p", "r"] * 3
    cids = [site.client.publish({"n": n}, domain=name) for n, name in enumerate(names)]
    token = site.client.create_token("pq", "read", domains=["p", "q"]).secret

    @settings(max_examples=12)
    @given(st.integers(1, 10), st.sampled_from([{}, {"domain": "P"}]))
    def walk(limit, choice):
        pages = [get("assertions", token, limit=limit, **choice)]
        while older := pages[-1]["older"]:
            pages.append(get("assertions", token, limit=limit, before=older, **choice))
        wanted = [c for c, n in zip(cids, names, strict=True) if n in ("p" if choice else "pq")]
        assert [one["cid"] for page in pages for one in page["assertions"]] == wanted[::-1]
        assert all(page["assertions"] for page in pages)

    walk()
    assert {one["name"]: one["assertions"] for one in get("domains", token)} == {"p": 6, "q": 3}
    site.client.retract(cids[1])
    assert get("domains", token)[1]["assertions"] == 4
    get("assertions", token, 403, domain="r")
    get("assertions", token, 403, domain="p", source=identity(3).site)
    get("assertions", token, 404, before=cids[3])
    get(f"assertions/{cids[3]}/record", token, 404)
    get("assertions", None, 400, limit=201)


def test_a_record_tells_a_limited_token_nothing_of_other_domains(site, get):
    secret = site.client.publish({"word": "concealed"}, domain="closed")
    citing = f"<urn:x:s> <{_PROV}used> <ipfs://{secret}> ."
    shown = site.client.publish(citing.encode(), format="turtle", domain="shown")
    token = site.client.create_token("shown", "read", domains="shown").secret
    assert str(get(f"assertions/{shown}/record")).count("concealed") == 1
    record = get(f"assertions/{shown}/record", token)
    assert "concealed" not in str(record)
    assert record["custody"]["links"] == [{"origin": secret, "result": shown, "relation": "cited"}]


def test_a_purged_assertion_shows_nothing_that_it_said(site, get):
    cid = site.client.publish({"name": "a person"}, domain="mistake")
    site.client.purge(cid)
    record = get(f"assertions/{cid}/record")
    assert (record["assertion"]["state"], record["signature"]["state"]) == ("gone", "gone")
    assert "person" not in str([record, get("assertions", domain="mistake")])


def test_the_signature_is_checked_on_the_stored_bytes_and_its_key_is_followed(new_site):
    site = new_site()
    cids = kept, damaged, swapped = [site.client.publish({"word": "north"}) for _ in range(3)]
    site.client.rotate_key(stolen=True)
    cids.append(site.client.publish({"word": "north"}))
    site.client.ask("ASK {}")  # The index has now read them whole.
    with closing(sqlite3.connect(site.home.log)) as db, db:
        data = Log(db).get(kept).assertion.data
        rows = [(data.replace(b"north", b"s\xffuth"), damaged), (data, swapped)]
        db.executemany("UPDATE log SET data = ? WHERE cid = ?", rows)
    with site.http() as http:
        records = [http.get(f"/v1/assertions/{cid}/record").json() for cid in cids]
        assert len(http.get("/v1/assertions").json()["assertions"]) == 4
    assert [(one["signature"]["state"], one["signature"]["key_state"]) for one in records] == [
        ("valid", "stolen"),
        ("invalid", "stolen"),
        ("invalid", "stolen"),
        ("valid", "current"),
    ]
    assert [one["triples"] for one in records] == [2, 0, 0, 2]
    assert [bool(one["assertion"]["summary"]) for one in records] == [True, False, False, True]


def test_forwarders_are_told_to_the_owner_alone(site, module_site, get):
    source, between = module_site(), module_site()
    between.client.accept(source.client.offer(between.id, "far", allow_forwarding=True).ticket)
    offer = between.client.offer(site.id, "far", sources=source.id, allow_forwarding=True)
    site.client.accept(offer.ticket)
    cid = source.client.publish({"a": 1}, domain="far")
    wait_for("delivery", lambda: get("assertions", domain="far")["assertions"])
    assert get(f"assertions/{cid}/record")["custody"]["forwarders"] == [between.id]
    token = site.client.create_token("all", "read").secret
    assert get(f"assertions/{cid}/record", token)["custody"]["forwarders"] == []
    get(f"contracts/{offer.id}/ticket", status=409)


def sealed(signer=1, domain="d", value='"1"', **header):
    who = identity(signer)
    content = [] if "retracts" in header else [("<urn:x:s>", "<urn:x:p>", value, "")]
    return seal(who, Header(who.site, domain, new_nonce(), times.now(), **header), content)


@pytest.fixture
def log(tmp_path):
    """Adds assertions to a log that no daemon holds, and gives its path."""
    Database(path := tmp_path / "log.sqlite").close()

    def add(*assertions):
        with closing(sqlite3.connect(path)) as db, db:
            Log(db).append(assertions)
        return path

    return add


def record(path, assertion):
    with Outlines.of(path, None) as outlines:
        return record_of(outlines, outlines.get(assertion.cid), identity(1).history, owner=True)


def test_only_a_source_makes_versions_of_its_assertion_and_a_circle_ends(log):
    first = sealed()
    second, claimed = sealed(revision_of=first.cid), sealed(5, revision_of=first.cid)
    pairs = ((5, first, claimed), (1, first, second), (1, second, first))
    notices = [sealed(by, retracts=old.cid, replaced_by=new.cid) for by, old, new in pairs]
    path = log(first, second, claimed, *notices)
    assert [one.cid for one in record(path, first).versions] == [first.cid, second.cid]
    assert [one.cid for one in record(path, claimed).versions] == [claimed.cid]


def test_a_wide_or_deep_custody_is_cut_and_says_so(log):
    chain = [sealed()]
    for _ in range(40):
        chain.append(sealed(derived_from=(chain[-1].cid,)))
    wide = sealed(derived_from=tuple(one.cid for one in chain))
    path = log(*chain, wide)
    for assertion, complete in ((chain[3], True), (chain[-1], False), (wide, False)):
        custody = record(path, assertion).custody
        assert custody.complete == complete
        assert len(custody.nodes) <= 25
        ends = {cid for link in custody.links for cid in (link.origin, link.result)}
        assert ends == {one.cid for one in custody.nodes}


def test_a_large_assertion_is_listed_without_its_bytes_and_still_verified(log):
    path = log(large := sealed(value=f'"{"x" * 100_000}"'))
    with Outlines.of(path, None) as outlines:
        assert len(outlines.get(large.cid).assertion.data) == 1
    found = record(path, large)
    assert (found.assertion.state, found.signature.state) == ("current", "valid")
    assert len(found.statements[0][2]) < 3000


@pytest.mark.parametrize("size", [10, 100_000])
def test_custody_follows_the_citations_of_an_assertion_of_any_size(log, size):
    who, chain = identity(1), [sealed()]
    for _ in range(2):
        content = [
            ("<urn:x:s>", f"<{_PROV}wasDerivedFrom>", f"<ipfs://{chain[-1].cid}>", ""),
            ("<urn:x:s>", "<urn:x:p>", f'"{"x" * size}"', ""),
        ]
        chain.append(seal(who, Header(who.site, "d", new_nonce(), times.now()), content))
    custody = record(log(*chain), chain[-1]).custody
    assert [one.cid for one in custody.nodes] == [one.cid for one in reversed(chain)]


def test_a_page_takes_the_same_steps_however_long_the_log_is(log):
    site = identity(1).site
    path = log(*(sealed(domain=name) for name in ["rare"] * 6 + ["d"] * 6))

    def steps(choice):
        taken = []
        with Outlines.of(path, None) as outlines:
            outlines.db.set_progress_handler(lambda: taken.append(1), 1)
            assert len(page_of(outlines, [choice], None, 5).assertions) == 5
        return len(taken)

    choices = [(None, None), (None, "rare"), (site, "rare"), (None, "d"), (site, "d")]
    short = [steps(one) for one in choices]
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(
            """WITH RECURSIVE n (i) AS (SELECT 100 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)
            INSERT INTO log (position, cid, history, source, domain, issued, header, data)
            SELECT i, i, history, source, domain, issued, header, data FROM n, log
            WHERE position = 12"""
        )
    assert [steps(one) for one in choices] == pytest.approx(short, rel=0.1)


def test_pages_can_be_searched_and_limited_to_what_is_current(site, get):
    def found(**asked):
        pages = [get("assertions", domain="sought", limit=2, **asked)]
        while older := pages[-1]["older"]:
            pages.append(get("assertions", domain="sought", limit=2, before=older, **asked))
        return [one["cid"] for page in pages for one in page["assertions"]][::-1]

    north, old, purged, large = (
        site.client.publish({"well": well, "nitrate": 61.4, "more": more}, domain="sought")
        for well, more in (("Nörth", 1), ("Nörth", 2), ("Nörth", 3), ("Mill", "x " * 40_000))
    )
    site.client.publish({"well": "Mill"}, domain="sought", valid_until="2001-01-01")
    site.client.retract(old)
    site.client.purge(purged)
    version = site.client.sync_dataset("sought/wells", b"n,well,a\n1,Quarry,2\n", key="well").cid
    (row,) = found(search="quarry")
    assert found(current=True) == [north, large, row]
    assert found(search="61.4 NÖR") == [north, old]
    assert found(search="mill", current=True) == [large]
    assert found(search="nitrate") == found(search="message") == []
    assert get(f"assertions/{row}/record")["assertion"]["summary"] == "well: Quarry · n: 1 · a: 2"
    names = [get(f"assertions/{cid}/record")["dataset"] for cid in (row, version, north)]
    assert names == ["sought/wells", "sought/wells", None]
