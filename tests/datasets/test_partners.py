"""Datasets at subscribers and behind a forwarder."""

import pytest

from factmesh.errors import BadRequest, Conflict, NotFound
from tests.datasets.steps import age_out, nights, numbered, table, values, wait_for_version, whole
from tests.federation.steps import settled, state, wait_for_contract
from tests.node.maintenance.steps import files_holding, marker
from tests.node.steps import contract, share, started
from tests.support import wait_for

MONDAY = "id,name,secret\n1,North,\n2,South,yes\n3,East,\n"
TUESDAY = "id,name,secret\n1,Norte,\n2,South,yes\n4,West,\n"


@pytest.fixture(scope="module")
def sites(module_site):
    sites = started(*(module_site(start=False) for _ in range(3)))
    yield sites
    for site in sites:
        site.stop_cleanly()


def test_every_site_shows_one_whole_version_or_the_next(sites, domain, name):
    source, forwarder, last = sites
    share(source, forwarder, domain, allow_forwarding=True)
    share(forwarder, last, domain, sources=source.id)
    rows = 900  # They fill several batches.

    def has_night(night):
        found = [nights(site, domain) for site in sites[1:]]
        assert all(list(counts.values()) in ([], [rows]) for counts in found), found
        if found[-1] and night:  # After the query, the drop may arrive at any moment.
            assert whole(last, name) in (numbered(rows, 1), numbered(rows, 2))
        return found[-1] == {night: rows}

    for night in (1, 2):
        source.client.sync_dataset(name, numbered(rows, night), key="id")
        wait_for("the version", lambda night=night: has_night(night))
    source.client.drop_dataset(name)
    wait_for("the drop", lambda: not has_night(0) and not nights(last, domain))
    wait_for_version(last, name, None)


def test_a_late_partner_gets_only_the_current_table(sites, domain, name):
    source, partner, _ = sites
    first = source.client.sync_dataset(name, MONDAY, key="id")
    source.client.sync_dataset(name, TUESDAY)
    third = source.client.revert_dataset(name, first.cid)
    share(source, partner, domain)
    wait_for_version(partner, name, third.cid)
    assert whole(partner, name) == MONDAY
    assert [version.cid for version in partner.client.dataset_log(name)] == [third.cid]
    assert not partner.client.ask('ASK { ?s ?p "West" }', domain=domain)
    with pytest.raises(NotFound, match="no version"):
        partner.client.get_dataset(name, version=first.cid)

    wait_for_version(partner, name, source.client.sync_dataset(name, TUESDAY).cid)
    assert partner.client.diff_dataset(name) == source.client.diff_dataset(name)
    partner.client.sync_dataset(name, "id\n1\n")
    with pytest.raises(BadRequest, match="--source"):
        partner.client.get_dataset(name)
    assert whole(partner, name, source=source.id) == TUESDAY


def test_a_partner_with_history_gets_every_version(sites, domain, name):
    source, partner, _ = sites
    first = source.client.sync_dataset(name, MONDAY, key="id")
    second = source.client.sync_dataset(name, TUESDAY)
    share(source, partner, domain, with_history=True)
    wait_for_version(partner, name, second.cid)
    assert whole(partner, name, version=first.cid) == MONDAY
    assert values(partner, domain, "name") == ["Norte", "South", "West"]


@pytest.mark.parametrize(
    ("criterion", "shown"),
    [("without_predicates", "1,North,\n3,East,\n"), ("predicates", "2,South,yes\n")],
)
def test_a_copy_whose_criteria_bar_records_is_partial(sites, domain, name, criterion, shown):
    source, partner, _ = sites
    made = share(source, partner, domain, **{criterion: f"urn:factmesh:domain:{domain}#secret"})
    wait_for_version(partner, name, source.client.sync_dataset(name, MONDAY, key="id").cid)
    assert table(partner, name) == (f"id,name,secret\n{shown}", True)
    [info] = (info for info in partner.client.datasets() if info.name == name)
    assert (info.records, info.held, info.partial) == (3, shown.count("\n"), True)
    assert contract(partner, made).refused == 0


@pytest.mark.parametrize("criterion", ["types", "without_types"])
def test_a_version_goes_only_where_its_records_may(sites, domain, name, criterion):
    source, partner, _ = sites
    named = "wells" if criterion == "types" else "staff"
    made = share(source, partner, domain, **{criterion: f"urn:factmesh:domain:{domain}#{named}"})
    staff = source.client.sync_dataset(f"{domain}/staff", "name\nA. Person\n")
    wait_for_version(partner, name, source.client.sync_dataset(name, MONDAY, key="id").cid)
    settled(source, made)
    assert whole(partner, name) == MONDAY
    assert state(partner, staff.cid) is None


def test_removals_outlast_a_contract_and_a_new_one_completes_the_copy(sites, domain, name):
    source, partner, _ = sites
    made = share(source, partner, domain)
    wait_for_version(partner, name, source.client.sync_dataset(name, MONDAY, key="id").cid)
    source.client.end(made)
    second = source.client.sync_dataset(name, TUESDAY)
    wait_for("the removals", lambda: values(partner, domain, "name") == ["South"])
    assert table(partner, name) == ("id,name,secret\n2,South,yes\n", True)
    share(source, partner, domain)
    wait_for_version(partner, name, second.cid)
    assert whole(partner, name) == TUESDAY


def test_two_contracts_deliver_one_whole_version(sites, domain, name):
    source, partner, _ = sites
    settled(source, share(source, partner, domain, types="https://example.org/Other"))
    source.client.end(share(source, partner, domain, without_types="https://example.org/Other"))
    settled(source, share(source, partner, domain))
    source.client.sync_dataset(name, numbered(900, 1), key="id")
    assert wait_for("the version", lambda: nights(partner, domain)) == {1: 900}


@pytest.mark.parametrize("criterion", ["types", "predicates", "subjects"])
def test_a_version_holds_no_value_of_a_record(sites, domain, name, criterion):
    source, partner, _ = sites
    share(source, partner, domain, **{criterion: "urn:x:open"})
    barred = "<urn:x:secret/> a <urn:x:secret> ; <urn:x:secret> 1 ."
    for text in (barred, barred + barred.replace("secret/", "open").replace("secret", "open")):
        cid = source.client.sync_dataset(name, text).cid
        wait_for_version(partner, name, cid)
        assert b"urn:x:secret" not in partner.client.get(cid)
    copy, is_partial = table(partner, name)
    assert ["urn:x:open" in copy, "urn:x:secret" in copy, is_partial] == [True, False, True]


@pytest.mark.parametrize("forwarding_first", [True, False])
def test_versions_are_forwarded_whichever_contract_brings_their_commits(
    sites, domain, name, forwarding_first
):
    source, forwarder, last = sites
    contracts = {
        permits: share(source, forwarder, domain, allow_forwarding=permits)
        for permits in (forwarding_first, not forwarding_first)
    }
    share(forwarder, last, domain, sources=source.id)
    for night in range(1, 7):  # Which feed sends the commit depends on their ids and on timing.
        version = source.client.sync_dataset(name, numbered(3, night), key="id")
        wait_for_version(last, name, version.cid)
        assert whole(last, name) == numbered(3, night)

    source.client.end(contracts[True])
    wait_for_contract(forwarder, contracts[True], "ended")
    source.client.sync_dataset(name, numbered(3, 6).replace("2,6", "2,7"))
    wait_for("the removal", lambda: nights(last, domain) == {6: 2})


def test_a_removal_reaches_public_subscribers_after_their_permission_has_ended(sites, domain, name):
    source, forwarder, last = sites
    public = share(source, forwarder, domain, allow_forwarding=True, allow_public=True)
    forwarder.client.open_domain(domain, source=source.id)
    last.client.subscribe(forwarder.client.status().address, domain, source=source.id)
    wait_for_version(last, name, source.client.sync_dataset(name, numbered(4, 1), key="id").cid)
    source.client.end(public)
    share(source, forwarder, domain, allow_forwarding=True)
    for count in (3, 2):
        source.client.sync_dataset(name, numbered(count, 1))
        wait_for("the removal", lambda count=count: nights(last, domain) == {1: count})


def test_a_public_subscription_that_gets_nothing_holds_up_no_commit(sites, domain, name):
    source, forwarder, last = sites
    share(source, forwarder, domain, allow_forwarding=True)
    forwarder.client.open_domain(domain, source=source.id)
    last.client.subscribe(forwarder.client.status().address, domain, source=source.id)
    onward = share(forwarder, last, domain, sources=[source.id])
    for night in range(1, 5):
        version = source.client.sync_dataset(name, numbered(3, night), key="id").cid
        wait_for_version(last, name, version)
    forwarder.client.end(onward)
    source.client.sync_dataset(name, numbered(2, 4))
    wait_for("the removal", lambda: nights(last, domain) == {4: 2})


def shared_and_aged_out(source, partner, domain, name):
    """The CIDs of three records that only the partner still has."""
    share(source, partner, domain)
    wait_for_version(partner, name, source.client.sync_dataset(name, MONDAY, key="id").cid)
    rows = partner.client.query("SELECT ?g { GRAPH ?g { ?row :id [] } }", domain=domain)
    age_out(source, domain)
    return [row["g"].removeprefix("ipfs://") for row in rows]


def wait_for_requests(site, cids):
    wait_for("the requests", lambda: all(site.client.standing(c).purged_by_source for c in cids))


def test_a_purge_asks_before_it_takes_or_leaves_records_that_have_aged_out(sites, domain, name):
    source, partner, _ = sites
    old = shared_and_aged_out(source, partner, domain, name)
    wait_for_version(partner, name, source.client.sync_dataset(name, TUESDAY, key="id").cid)
    for key, matches in (("9", 0), ("1", 1)):
        with pytest.raises(Conflict, match=f"3 records have passed an age .* {matches} match"):
            source.client.purge_records(name, key)
    with pytest.raises(NotFound, match="They stay"):
        source.client.purge_records(name, "9", unsearchable="keep")

    kept = source.client.purge_records(name, "1", unsearchable="keep")
    assert (len(kept.purged), kept.unsearchable) == (1, 3)
    wait_for_version(partner, name, kept.version)
    assert whole(partner, name) == TUESDAY.replace("1,Norte,\n", "")
    assert [state(partner, cid) for cid in old] == ["retracted"] * 3

    assert set(source.client.purge_records(name, "1", unsearchable="purge").purged) == set(old)
    wait_for_requests(partner, old)
    assert source.client.purge_records(name, "2").unsearchable == 0


def test_a_purge_reaches_aged_out_records_that_are_current_at_a_partner(sites, domain, name):
    source, partner, _ = sites
    old = shared_and_aged_out(source, partner, domain, name)
    with pytest.raises(Conflict, match="3 records have passed an age limit"):
        source.client.purge_records(name, "1")

    (named,) = partner.client.purge_records(name, "1", dry_run=True).purged
    source.client.purge(named)
    wait_for_requests(partner, [named])
    assert [partner.client.standing(cid).purged_by_source for cid in old].count(True) == 1

    assert len(source.client.purge_records(name, "1", unsearchable="purge").purged) == 2
    wait_for_requests(partner, old)
    wait_for_version(partner, name, source.client.sync_dataset(name, TUESDAY, key="id").cid)
    assert whole(partner, name) == TUESDAY


@pytest.mark.parametrize("has_view", [False, True])
def test_aged_out_records_matter_to_a_purge_only_while_they_live_on(sites, domain, name, has_view):
    site = sites[0]
    site.client.sync_dataset(name, marked := f"id,note\n1,{(secret := marker())}\n", key="id")
    if has_view:
        site.client.view_dataset(f"{domain}-out/notes", name, columns="note")
    age_out(site, domain)
    site.client.sync_dataset(name, marked, key="id")
    if has_view:
        with pytest.raises(Conflict, match="1 records have passed an age limit"):
            site.client.purge_records(name, "1")
    site.client.purge_records(name, "1", unsearchable="purge" if has_view else None)
    assert not files_holding(site, secret)
