"""Notices that name a slot, at a site that was on the released version."""

import shutil

from tests.crawler.mocks import entity, serving
from tests.support import wait_for
from tests.upgrade.daemons import CURRENT, RELEASED

COPIES = 'SELECT ?g { GRAPH ?g { ?s ?p "a title" } }'


def crawl(site, web):
    """The CIDs of the site's current copies after a crawl."""
    site.cli("crawl", web.put("/a", entity(title="a title")), "--domain", "d")
    return [graph.removeprefix("ipfs://") for (graph,) in site.select(COPIES)]


def test_a_purged_copy_stays_purged_after_restoring_a_released_backup(new_daemon, tmp_path):
    a, b = (new_daemon(RELEASED, name).configure().start() for name in "ab")
    a.ready().share(b.ready(), "d")
    b.wait_for_state(a.publish({"f": 1}, "d"))
    a.stop()
    a.cli("backup", backup := tmp_path / "backup")
    a.program = CURRENT
    a.start().ready()
    with serving() as web:
        (cid,) = crawl(a, web)
        b.wait_for_state(cid)
        a.cli("purge", "--yes", cid)
        b.wait_for_state(cid, "retracted")
        a.stop()
        shutil.rmtree(a.home)
        a.cli("restore", backup)
        a.start().ready()
        wait_for("the answer", lambda: not a.api("GET", "/v1/recovery")["awaited"])
        assert crawl(a, web) == []
    b.stop()
    b.program = CURRENT
    b.start().ready()
    assert "metadata" not in b.run("check").stdout
