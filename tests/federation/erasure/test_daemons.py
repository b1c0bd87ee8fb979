"""Erasure between real daemons. `a` waits a week, and the others hardly at all."""

import json
import os
import pty
import subprocess
import sys

import msgspec
import pytest

from factmesh.errors import Refused
from factmesh.federation.erasure.report import SignedReport
from factmesh.keys import Statement
from tests.datasets.steps import wait_for_version
from tests.datasets.test_views import wait_for_table
from tests.exchange.flow import events, rules, triple_rule
from tests.federation.erasure.steps import request, states, wait_for_states
from tests.federation.steps import EAGER, wait_for_contract, wait_for_state
from tests.node.maintenance.steps import files_holding, lose_and_restore, marker
from tests.node.steps import (
    SEGMENT_FULL,
    UNKNOWN_CID,
    done,
    fresh,
    message,
    problem,
    refused,
    share,
    started,
)
from tests.support import wait_for

PROMPT = {"limits": {**EAGER["limits"], "erasure_grace_seconds": 0.01}}


@pytest.fixture(scope="module")
def sites(module_site):
    made = started(*(module_site(settings, start=False) for settings in (EAGER, *[PROMPT] * 3)))
    yield made
    for site in made:
        site.stop_cleanly()


def test_after_an_erasure_over_three_hops_no_file_holds_the_content(sites, domain, tmp_path):
    """`b` derives from it, `c` republishes it, and the last contract has ended."""
    (a, b, c, d), secret = sites, marker()
    b.client.add_model(domain, rules=rules(triple_rule("ex:copy")), source=a.id)
    share(a, b, domain, allow_forwarding=True)
    share(b, c, domain, sources=[a.id, b.id], allow_forwarding=True, share_derived=True)
    last = share(c, d, domain, sources=[a.id, b.id, c.id])
    (scan := tmp_path / "scan.txt").write_text(secret * 3)
    document = message(fresh(), secret, filler=SEGMENT_FULL)
    cid = a.client.publish(document, domain=domain, attach=[scan])
    kept = a.client.publish(message(fresh(), "kept"), domain=domain)
    wait_for_state(d, cid)
    wait_for_state(d, c.client.republish(cid))
    wait_for("the inferences", lambda: len(events(d, domain, kind="inference")) == 2)
    d.client.end(last)
    wait_for_contract(c, last, "ended")
    assert all(files_holding(site, secret) for site in sites)

    a.client.purge(cid)
    wait_for("every confirmation", lambda: a.client.purge_status(cid).complete, 120)
    assert [files_holding(site, secret) for site in sites] == [[]] * 4
    holders = a.client.purge_status(cid).holders
    assert [(one.site, one.sender) for one in holders] == [
        (a.id, None),
        (b.id, a.id),
        (c.id, b.id),
        (d.id, c.id),
    ]
    signed = [msgspec.msgpack.decode(data, type=Statement) for data in holders[-1].statements]
    assert {SignedReport.check(one).body.holding[:2] for one in signed} == {
        (d.id, source.id) for source in (a, b, c)
    }
    assert d.client.standing(kept).state == "current"
    assert cid not in a.client.unconfirmed_purges()


def test_a_records_purge_reaches_the_subscriber_of_a_partners_view(sites, domain):
    (a, b, c, _), secret, out = sites, marker(), f"{domain}-out"
    people, view = f"{domain}/people", f"{out}/names"
    first = a.client.sync_dataset(people, f"id,name\np1,Ada\np2,{secret}\n", key="id")
    share(a, b, domain, allow_forwarding=True)
    wait_for_version(b, people, first.cid)
    b.client.view_dataset(view, people, columns="name")
    share(b, c, out)
    wait_for_table(c, view, f"name\nAda\n{secret}\n")

    (cid,) = a.client.purge_records(people, "p2").purged
    wait_for_states(a, cid, dict.fromkeys((a, b, c), "erased"))
    assert [files_holding(site, secret) for site in (a, b, c)] == [[]] * 3
    wait_for_table(c, view, "name\nAda\n")


def test_purges_whose_holders_are_alike_share_one_table(sites, domain):
    a, b, *_ = sites
    share(b, a, domain)
    cids = [b.client.publish(message(fresh(), marker()), domain=domain) for _ in range(3)]
    wait_for_state(a, cids[-1])
    b.client.purge(*cids)
    for cid in cids:
        wait_for_states(b, cid, {b: "erased", a: "waiting"})
    a.client.approve_erasure(cids[2])
    wait_for_states(b, cids[2], {b: "erased", a: "erased"})
    shown = b.run("purge", "--status", *cids)
    assert done(shown).count("sent by") == 2
    assert f"1 of 2 sites have confirmed the erasure of {cids[0]} and 1 more" in shown.stderr
    assert f"2 of 2 sites have confirmed the erasure of {cids[2]}." in shown.stderr
    a.client.approve_erasure(*cids[:2])
    for cid in cids:
        wait_for_states(b, cid, {b: "erased", a: "erased"})


def test_an_operator_holds_releases_and_approves_a_request(sites, domain):
    (a, b, *_), secret = sites, marker()
    share(b, a, domain)
    wait_for_state(a, cid := b.client.publish(message(fresh(), secret), domain=domain))
    refused(b.run("purge", "--status", cid), "no purge")
    refused(a.run("erasure", "approve", cid), "No other site has asked")
    b.client.purge(cid)
    due = request(a, cid).due
    wait_for_states(b, cid, {b: "erased", a: "waiting"})
    assert f"until {due}" in done(b.run("purge", "--status"))
    assert "in their grace period: 1." in a.run("doctor").stdout
    assert "has not confirmed: 1." in b.run("doctor").stdout
    assert 'factmesh_erasure_requests{state="waiting"} 1.0' in a.client.metrics()
    assert "factmesh_purges_unconfirmed 1.0" in b.client.metrics()

    done(a.run("erasure", "hold", cid, "--reason", "Court order\x1b[2J\n7"))
    wait_for_states(b, cid, {b: "erased", a: "held"})
    assert "Court order\\u001B[2J\\n7" in done(b.run("purge", "--status", cid))
    skipped = a.run("erasure", "approve", "--all")
    assert done(skipped) == ""
    assert "leaves out 1 request on hold" in skipped.stderr
    assert "No erasure request" not in skipped.stderr
    assert a.client.purged_by_source() == []
    assert a.client.hold_erasure(cid, reason=None)[0].due == due
    assert files_holding(a, secret)

    (answer,) = json.loads(done(a.run("erasure", "approve", f"ipfs://{cid}", "--json")))
    assert (answer["state"], files_holding(a, secret)) == ("erased", [])
    wait_for("the confirmation", lambda: b.client.purge_status(cid).complete)
    with a.http() as http:
        hold = "/v1/erasures/hold"
        problem(http.post(hold, json={"cids": [cid], "reason": "Too late"}), 409)
        problem(http.post(hold, json={"cids": [cid], "reason": " "}), 400)
        problem(http.post(hold, json={"cids": [UNKNOWN_CID], "reason": "None"}), 404)


@pytest.mark.parametrize("way", ["approve", "purge", "record"])
def test_held_content_is_deleted_only_by_its_cid_and_with_confirmation(sites, domain, way):
    (a, b, *_), secret, name = sites, marker(), f"{domain}/people"
    share(b, a, domain)
    synced = b.client.sync_dataset(name, f"id,name\n1,{secret}\n2,Bo\n".encode(), key="id")
    wait_for_version(a, name, synced.cid)
    (cid,) = b.client.purge_records(name, "1").purged
    request(a, cid)
    a.client.hold_erasure(cid, reason="Court order")
    for choice in (("--key", "1"), ("--where", "id < 9")):
        refused(a.run("dataset", "purge", name, *choice, "--yes"), cid, "is on hold")
    with pytest.raises(Refused, match=f"{cid}, which is on hold"):
        a.client.purge_records(name, "1")
    planned = a.client.purge_records(name, record=cid, dry_run=True)
    assert planned.warnings == (f"{cid} is on hold: Court order",)
    deletion = {
        "approve": ("erasure", "approve", f"<ipfs://{cid}>"),
        "purge": ("purge", f"ipfs://{cid}"),
        "record": ("dataset", "purge", name, "--record", cid),
    }[way]
    refused(a.run(*deletion, stdin=""), "Court order", "--yes")
    assert request(a, cid).state == "held"
    assert files_holding(a, secret)
    done(a.run(*deletion, "--yes"))
    wait_for_states(b, cid, {b: "erased", a: "erased"})
    assert files_holding(a, secret) == []


@pytest.mark.parametrize("line", ["erasure approve --all", "purge --purged-by-source"])
def test_a_hold_that_is_placed_during_the_question_counts(sites, domain, line):
    a, b, *_ = sites
    share(b, a, domain)
    wait_for_state(a, cid := b.client.publish(message(fresh(), marker()), domain=domain))
    b.client.purge(cid)
    request(a, cid)
    keyboard, terminal = pty.openpty()
    words = [sys.executable, "-m", "factmesh", "--home", a.home.path, *line.split()]
    with subprocess.Popen(words, stdin=terminal, stderr=subprocess.PIPE) as process:
        said = b""
        while b"undone" not in said and (more := process.stderr.read1()):
            said += more
        a.client.hold_erasure(cid, reason="Court order")
        os.write(keyboard, b"y\n")
        assert b"has just been put on hold" in process.stderr.read()
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    assert request(a, cid).state == "held"
    a.client.approve_erasure(cid)


def test_a_hold_keeps_an_earlier_version_and_a_views_row(sites, domain):
    (a, b, *_), secret, name = sites, marker(), f"{domain}/people"
    share(b, a, domain, allow_forwarding=True)
    old = b.client.publish(message(fresh(), marker()), domain=domain)
    wait_for_state(a, old)
    new = b.client.publish(message(fresh(), "new"), domain=domain, supersedes=old)
    synced = b.client.sync_dataset(name, f"id,name\n1,{secret}\n2,Bo\n".encode(), key="id")
    wait_for_version(a, name, synced.cid)
    a.client.view_dataset(f"{domain}-out/names", name, columns="name")
    planned = a.client.purge_records(name, "1", dry_run=True)
    (record,), (row,) = planned.purged, planned.derived
    b.client.purge(old, record)
    for cid in (old, record):
        request(a, cid)
    a.client.hold_erasure(old, record, reason="Court order")

    with pytest.raises(Refused, match=f"purge {old}, which is on hold"):
        a.client.purge(new, with_earlier_versions=True)
    with pytest.raises(Refused, match=f"{row}, derived from {record}, which is on hold"):
        a.client.purge(row, old)
    assert not {old, record, row} & {*a.client.purged_by_source()}
    assert a.client.purge(old, row, record).purged == (old, row, record)
    assert files_holding(a, secret) == []


def test_the_purge_of_an_input_leaves_a_partners_held_result(sites, domain):
    (a, b, *_), secret = sites, marker()
    share(a, b, domain, allow_forwarding=True)
    share(b, a, domain, share_derived=True)
    cid = a.client.publish(message(fresh(), secret), domain=domain)
    wait_for_state(b, cid)
    wait_for_state(a, copy := b.client.republish(cid))
    b.client.purge(copy)
    request(a, copy)
    assert a.client.purge(cid, dry_run=True).derived == (copy,)
    a.client.hold_erasure(copy, reason="Court order")

    purged = a.run("purge", cid, "--yes")
    assert done(purged).split() == [cid]
    assert f"{copy} is derived from it, and stays on hold" in purged.stderr
    assert request(a, copy).state == "held"
    assert files_holding(a, secret)
    a.client.approve_erasure(copy)
    assert files_holding(a, secret) == []


def test_content_that_a_restore_brings_back_is_reported_and_erased_again(
    sites, new_site, domain, tmp_path
):
    a, holder, secret = sites[0], new_site(EAGER), marker()
    share(a, holder, domain, erasure=False)
    wait_for_state(holder, cid := a.client.publish(message(fresh(), secret), domain=domain))
    done(holder.run("backup", backup := tmp_path / "site.tar"))
    a.client.purge(cid)
    assert request(holder, cid).due is None
    holder.client.approve_erasure(cid)
    wait_for_states(a, cid, {a: "erased", holder: "erased"})

    lose_and_restore(holder, backup)
    holder.start().ready()
    wait_for_states(a, cid, {a: "erased", holder: "waiting"})
    assert "that need approval: 1." in holder.run("doctor").stdout
    done(holder.run("purge", "--purged-by-source"))
    wait_for("the confirmation", lambda: states(a, cid)[holder.id] == "erased")
    assert files_holding(holder, secret) == []


def test_a_purge_of_older_data_completes_once_the_operator_confirms_the_restore(
    sites, new_site, domain, tmp_path
):
    source, holder = new_site(EAGER), sites[1]
    share(source, holder, domain)
    wait_for_state(holder, cid := source.client.publish(message(fresh(), "old"), domain=domain))
    refused(source.run("recovery", "--confirm"), "never restored")
    source.client.sync_dataset(name := f"{domain}/t", "id\n1\n", key="id")
    done(source.run("backup", backup := tmp_path / "site.tar"))
    wait_for_version(holder, name, source.client.sync_dataset(name, "id\n1\n2\n", key="id").cid)
    lose_and_restore(source, backup)
    source.start().ready()
    wait_for("the recovery", lambda: not source.client.recovery().awaited)
    source.client.purge(cid)
    wait_for_states(source, cid, {source: "erased", holder: "erased"})
    assert not source.client.purge_status(cid).complete
    assert "recovery --confirm" in source.run("recovery").stderr
    assert json.loads(done(source.run("recovery", "--confirm", "--json")))["confirmed"]
    assert source.client.purge_status(cid).complete
