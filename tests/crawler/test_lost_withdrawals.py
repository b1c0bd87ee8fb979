"""A crawled copy that the operator has purged or retracted, on either side of a restore."""

from functools import partial

import pytest

from tests.crawler.mocks import entity, titles
from tests.federation.steps import state, wait_for_state
from tests.node.maintenance.steps import files_holding, marker, some_sites
from tests.node.maintenance.test_late_results import hear, restore_without
from tests.node.steps import done, share
from tests.support import wait_for


def crawl_at(site, web, title, domain="lab"):
    root = web.put("/a", entity(title=title))
    return site.client.crawl_report(site.client.start_crawl(root, domain=domain).id)


@pytest.fixture
def lost(new_site, web, tmp_path):
    """Two sites, a way to crawl, a way to restore, and a copy that the backup lacks."""
    a, b = some_sites(new_site, 2)
    share(a, b, "lab")
    done(a.run("backup", backup := tmp_path / "backup"))
    crawl = partial(crawl_at, a, web)
    first = crawl(secret := f"lab {marker()}").documents[0].stored
    wait_for_state(b, first)
    return a, b, crawl, lambda: restore_without(a, backup, b), first, secret


def test_the_duplicate_of_a_purged_copy_is_erased_when_it_returns(lost):
    a, b, crawl, restore, first, secret = lost
    restore()
    a.client.purge(crawl(secret).documents[0].stored)
    hear(a, b)
    wait_for("the purge", lambda: b.client.standing(first).purged_by_source)
    wait_for("the scrub", lambda: not files_holding(a, secret))
    assert titles(a, "lab") == titles(b, "lab") == []


def test_an_earlier_version_of_a_purged_copy_does_not_return_as_current(lost):
    a, b, crawl, restore, first, _ = lost
    restore()
    a.client.purge(crawl("lab changed").documents[0].stored)
    hear(a, b)
    wait_for_state(b, first, "retracted")
    assert state(a, first) == "retracted"


@pytest.mark.parametrize("how", ["purge", "retract"])
@pytest.mark.parametrize("when", ["lost", "lost, and crawled before the answer", "returned"])
def test_a_withdrawn_copy_comes_back_only_when_the_document_changes(lost, how, when):
    a, b, crawl, restore, first, secret = lost
    if when != "returned":
        getattr(a.client, how)(first)
        wait_for_state(b, first, "retracted")
    restore()
    if "crawled" in when:
        assert crawl(secret).stored == 1
    hear(a, b)
    if when == "returned":
        getattr(a.client, how)(first)
    assert (titles(a, "lab"), crawl(secret).stored) == ([], 0)
    wait_for("the scrub", lambda: how == "retract" or not files_holding(a, secret))
    assert (crawl("lab changed").stored, titles(a, "lab")) == (1, ["lab changed"])


@pytest.mark.parametrize("how", ["purge", "retract"])
def test_a_withdrawn_document_that_changes_back_is_stored_again_and_stays(lost, how):
    a, b, crawl, restore, first, secret = lost
    getattr(a.client, how)(first)
    reports = [crawl(title) for title in (secret, "lab changed", secret)]
    assert [report.stored for report in reports] == [0, 1, 1]
    wait_for_state(b, reports[-1].documents[0].stored)
    restore()
    hear(a, b)
    assert titles(a, "lab") == [secret]


def test_a_later_answer_leaves_a_document_that_has_changed_back(new_site, web, tmp_path):
    a, b, c = some_sites(new_site, 3)
    share(a, b, "lab")
    share(a, c, "other")
    done(a.run("backup", backup := tmp_path / "backup"))
    wait_for_state(b, first := crawl_at(a, web, "lab first").documents[0].stored)
    a.client.retract(first)
    wait_for_state(b, first, "retracted")
    restore_without(a, backup, b, c)
    hear(a, b)
    assert [crawl_at(a, web, f"lab {x}").stored for x in ("first", "second", "first")] == [0, 1, 1]
    hear(a, c)
    assert titles(a, "lab") == ["lab first"]


def test_a_purge_after_the_recovery_takes_both_copies(lost):
    a, b, crawl, restore, first, secret = lost
    restore()
    second = crawl(secret).documents[0].stored
    hear(a, b)
    a.client.purge(second)
    assert not files_holding(a, secret)
    wait_for("the purge", lambda: b.client.standing(first).purged_by_source)


def test_a_returned_copy_stays_beside_one_in_another_domain(lost):
    a, b, crawl, restore, first, secret = lost
    restore()
    other = crawl(secret, domain="other").documents[0].stored
    hear(a, b)
    assert [state(a, first), state(a, other)] == ["current"] * 2
