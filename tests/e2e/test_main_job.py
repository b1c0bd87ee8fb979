"""Federation as its users see it: commands and clients at real daemons."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from factmesh.errors import NotFound
from tests.node.steps import (
    EX,
    PROV,
    PROVENANCE,
    contract,
    done,
    fresh,
    held,
    line,
    message,
    refused,
    share,
    started,
    values,
    wait_for_values,
)
from tests.support import command, wait_for

UNREACHABLE = {"peers": {"listen": []}}


@pytest.fixture(scope="module")
def sites(module_site):
    sites = started(*(module_site(start=False) for _ in range(3)))
    yield sites
    for site in sites:
        site.stop_cleanly()


def settled(publisher, contract_id):
    """Wait until the subscriber has acknowledged all that it is to get."""
    wait_for("no lag", lambda: contract(publisher, contract_id).lag == 0)


def test_a_partner_queries_what_is_published_and_proves_who_said_it(sites, domain, tmp_path):
    (a, b, _), subject = sites, fresh()
    first = done(a.run("publish", "-", "--domain", domain, stdin=line(subject, 1)))
    ticket = done(a.run("contract", "offer", "--to", b.id, "--domain", domain))
    assert len(ticket.split()) == 1
    contract_id = done(b.run("contract", "accept", ticket))
    wait_for_values(b, subject, [1])
    second = a.client.publish(message(subject, 2), domain=domain)
    wait_for_values(b, subject, [1, 2])

    who = f"GRAPH ?g {{ <{subject}> ?p 2 }} GRAPH {PROVENANCE} {{ ?g <{PROV}wasAttributedTo> ?s }}"
    assert b.client.query(f"SELECT ?g ?s {{ {who} }}") == [{"g": f"ipfs://{second}", "s": a.id}]
    exported = done(b.run("get", second))
    report = json.loads(done(command("--home", tmp_path, "verify", "--json", "-", stdin=exported)))
    assert (report["cid"], report["source"]) == (second, a.id)

    refused(b.run("retract", first), a.id)
    a.client.retract(first)
    a.client.publish(message(subject, 3), supersedes=second)
    wait_for_values(b, subject, [3])
    settled(a, contract_id)
    for site, role in ((a, "publisher"), (b, "subscriber")):
        listed = json.loads(done(site.run("contract", "list", "--json")))
        (row,) = [row for row in listed if row["id"] == contract_id]
        assert (row["role"], row["state"], row["delivered"]) == (role, "active", 5)
        assert (row["refused"], row["last_error"]) == (0, None)
        assert contract_id in done(site.run("contract", "list"))


def test_other_domains_and_open_offers_stay_private(sites, domain):
    (a, b, _), subject = sites, fresh()
    offered = a.client.offer(b.id, f"{domain}.offered")
    private = [a.client.publish(message(subject), domain=f"{domain}.{n}") for n in ("x", "offered")]
    share(a, b, domain)
    private.append(a.client.publish(message(subject)))
    a.client.publish(message(subject, 2), domain=domain)
    wait_for_values(b, subject, [2])
    for cid in private:
        with pytest.raises(NotFound):
            b.client.get(cid)
    assert contract(a, offered.id).state == "offered"
    assert b.client.status().refused == 0


def test_a_partners_domain_is_not_passed_on_under_the_same_name(sites, domain):
    (a, b, c), subject = sites, fresh()
    share(a, b, domain)
    share(b, c, domain)
    a.client.publish(message(subject, 1), domain=domain)
    wait_for_values(b, subject, [1])
    b.client.publish(message(subject, 2), domain=domain)
    wait_for_values(c, subject, [2])
    assert values(a, subject) == [1]


def test_types_narrow_a_contract_and_a_wider_one_fills_in(sites, domain):
    (a, b, _), subject = sites, fresh()
    types = ["--type", f"{EX}Well", "--type", f"{EX}Spring"]
    ticket = done(a.run("contract", "offer", "--to", b.id, "--domain", domain, *types))
    contract_id, before = b.client.accept(ticket).id, held(b)
    kinds = ["Well", "Sewer", "Spring"]
    batch = [message(subject, n, **{"@type": kind}) for n, kind in enumerate(kinds)]
    results = a.client.publish_many(batch, domain=domain)
    settled(a, contract_id)
    assert values(b, subject) == [0, 2]
    a.client.publish(message(subject, 3), supersedes=results[0].cid)
    settled(a, contract_id)
    assert values(b, subject) == [2]
    share(a, b, domain)
    wait_for_values(b, subject, [1, 2, 3])
    assert held(b) == before + 5


def test_after_its_end_a_contract_carries_only_notices(sites, domain):
    (a, b, _), subject = sites, fresh()
    cid = a.client.publish(message(subject, 1), domain=domain)
    seconds = 1
    while not values(b, subject):  # On a slow machine a short contract ends before it delivers.
        seconds *= 2
        until = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
        offer = a.run("contract", "offer", "--to", b.id, "--domain", domain, "--until", until)
        accept = b.run("contract", "accept", offer.stdout)
        if contract_id := accept.stdout.strip():
            wait_for("the end", lambda one=contract_id: contract(a, one).state == "expired")
    a.client.publish(message(subject, 2), domain=domain)
    a.client.retract(cid)
    wait_for("the retraction", lambda: b.client.standing(cid).state == "retracted")
    settled(a, contract_id)
    assert values(b, subject) == []
    assert contract(b, contract_id).state == "expired"
    refused(b.run("contract", "accept", offer.stdout), "expired")


def test_a_ticket_serves_one_site_and_survives_the_mail(sites, domain):
    (a, b, c), subject = sites, fresh()
    a.client.publish(message(subject), domain=domain)
    offered = a.client.offer(b.id, domain)
    ticket = offered.ticket
    for stranger in (a, c):
        refused(stranger.run("contract", "accept", ticket), b.id)
    refused(b.run("contract", "accept", ticket[:-30]), "whole ticket")
    folded = "\r\n".join(ticket[at : at + 72] for at in range(0, len(ticket), 72))
    assert done(b.run("contract", "accept", "-", stdin=folded)) == offered.id
    assert done(b.run("contract", "accept", ticket)) == offered.id
    wait_for_values(b, subject, [1])
    assert values(c, subject) == []
    assert offered.id not in [one.id for one in c.client.contracts()]


def test_an_offer_that_could_never_serve_is_refused(sites, domain):
    a, b, _ = sites
    before, offer = a.client.contracts(), ["contract", "offer", "--domain", domain, "--to"]
    refused(a.run(*offer, a.id), "own id")
    refused(a.run(*offer, b.id, "--until", "2001-01-01"), "past")
    refused(a.run(*offer, b.id, "--type", "Well"), "IRI")
    refused(a.run(*offer, b.id, "--address", "/ip4/127.0.0.1/tcp/1"), "/p2p/")
    assert len(a.client.contracts()) == len(before)


def test_both_directions_at_once(sites, domain):
    (a, _, c), subject = sites, fresh()
    tickets = [a.client.offer(c.id, domain).ticket, c.client.offer(a.id, domain).ticket]
    c.client.accept(tickets[0])
    a.client.accept(tickets[1])
    for start in range(0, 600, 100):
        site = c if start % 200 else a
        site.client.publish_many(
            (message(subject, n) for n in range(start, start + 100)), domain=domain
        )
    for site in (a, c):
        wait_for_values(site, subject, list(range(600)))


def test_an_assertion_of_many_megabytes_arrives_whole(sites, domain):
    a, b, _ = sites
    contract_id = share(a, b, domain)
    cid = a.client.publish(message(fresh(), [str(n) * (2 << 20) for n in range(3)]), domain=domain)
    settled(a, contract_id)
    assert b.client.get(cid, format="nquads") == a.client.get(cid, format="nquads")


def test_a_site_that_does_not_listen_subscribes_and_publishes(sites, new_site, domain):
    a, hidden, subject = sites[0], new_site(UNREACHABLE), fresh()
    address = a.client.status().address
    offer = ["contract", "offer", "--to", a.id, "--domain", domain, "--address", address]
    a.client.accept(done(hidden.run(*offer)))
    hidden.client.publish(message(subject, 1), domain=domain)
    wait_for_values(a, subject, [1])
    share(a, hidden, domain)
    a.client.publish(message(subject, 2), domain=domain)
    wait_for_values(hidden, subject, [1, 2])


def test_two_sites_with_no_address_are_told_why_nothing_comes(new_site):
    a, b = started(*(new_site(UNREACHABLE, start=False) for _ in range(2)))
    offer = a.run("contract", "offer", "--to", b.id, "--domain", "d")
    accept = b.run("contract", "accept", offer.stdout)
    errors = [one.last_error or "" for site in (a, b) for one in site.client.contracts()]
    assert "address" in " ".join([offer.stderr, accept.stderr, *errors])


def test_delivery_resumes_whichever_side_was_away(new_site):
    (a, b), subject = started(new_site(start=False), new_site(start=False)), fresh()
    first = a.client.publish(message(subject, 1), domain="d")
    ticket = a.client.offer(b.id, "d").ticket
    a.stop()
    contract_id = b.client.accept(ticket).id
    wait_for("the reason", lambda: contract(b, contract_id).last_error)
    a.restart()
    wait_for_values(b, subject, [1])
    settled(a, contract_id)
    assert contract(b, contract_id).last_error is None

    assert b.stop() == 0
    a.client.publish(message(subject, 2), supersedes=first)
    wait_for("the loss of the link", lambda: not contract(a, contract_id).connected)
    assert contract(a, contract_id).lag == 2
    b.restart()
    wait_for_values(b, subject, [2])

    assert a.stop() == 0
    assert values(b, subject) == [2]
    a.configure({"peers": {"listen": ["/ip4/127.0.0.1/tcp/0"]}})
    a.restart().publish(message(subject, 3), domain="d")
    wait_for_values(b, subject, [2, 3])
    assert held(b) == 4
    assert "Traceback" not in a.output.read_text() + b.output.read_text()
