"""A crawled copy that the operator has purged or retracted, on either side of a restore."""

import pytest

from tests.crawler.mocks import entity, titles
from tests.federation.steps import state, wait_for_state
from tests.node.maintenance.steps import files_holding, marker, some_sites
from tests.node.maintenance.test_late_results import hear, restore_without
from tests.node.steps import done, share
from tests.support import wait_for


@pytest.fixture
def lost(new_site, web, tmp_path):
    """Two sites, a way to crawl, a way to restore, and a copy that the backup lacks."""
    a, b = some_sites(new_site, 2)
    share(a, b, "lab")
    done(a.run("backup", backup := tmp_path / "backup"))

    def crawl(title):
        root = web.put("/a", entity(title=title))
        return a.client.crawl_report(a.client.start_crawl(root, domain="lab").id)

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


def test_a_retracted_document_that_changes_back_is_stored_again(lost):
    a, _, crawl, _, first, secret = lost
    a.client.retract(first)
    assert [crawl(title).stored for title in (secret, "lab changed", secret)] == [0, 1, 1]
    assert titles(a, "lab") == [secret]
