import pytest

from factmesh.errors import Conflict, Refused
from tests.cluster.steps import BRISK, assert_no_fault, holder, members
from tests.crawler.mocks import TITLE, entity, serving
from tests.support import wait_for


def titles(site, domain):
    return [
        row["t"] for row in site.client.query(f"SELECT ?t {{ ?s <{TITLE}> ?t }}", within=[domain])
    ]


def test_crawls_run_on_one_member_and_move_when_it_dies(nats, tmp_path):
    with serving() as web:
        root, idle = web.put("/daily", entity(title="daily")), web.put("/idle", entity())
        web.hold("/daily")
        web.hold("/idle")
        schedule = [{"url": root, "every": "1d", "domain": "d"}]
        with members(
            tmp_path, nats, (), settings=BRISK | {"crawl": {"schedule": schedule}}
        ) as sites:
            wait_for("the crawl", lambda: "/daily" in web.asked)
            victim = holder(sites, "crawl 1")
            (other,) = [site for site in sites if site is not victim]
            assert [one.state for one in other.client.crawls()] == ["running"]

            number = other.client.start_crawl(idle).id
            victim.client.cancel_crawl(number)
            with pytest.raises(Refused, match="cancelled"):
                other.client.crawl_report(number)

            victim.kill()
            web.released.set()
            assert other.client.crawl_report(1).stored == 1
            assert titles(other, "d") == ["daily"]
            assert holder([other], "schedule") is other
            assert [one.url for one in other.client.crawls()] == [idle, root]
            assert_no_fault(*sites)


def test_a_crawl_that_another_member_is_storing_cannot_be_cancelled(nats, tmp_path):
    with serving() as web, members(tmp_path, nats, ()) as sites:
        cited = [web.put(f"/{number}", entity(title="x" * 2000)) for number in range(500)]
        root = web.put("/root", entity(*cited))
        web.hold("/root")
        number = sites[0].client.start_crawl(root).id
        storing = holder(sites, f"crawl {number}")
        (other,) = [site for site in sites if site is not storing]
        wait_for("the crawl", lambda: web.asked)
        web.released.set()
        wait_for("that stage", lambda: storing.client.crawls()[0].stage in (None, "storing"))
        try:
            other.client.cancel_crawl(number)
        except Conflict:
            assert other.client.crawl_report(number).stored == 501
        else:
            wait_for("its end", lambda: "crawl" not in str(storing.client.cluster().members))
            assert other.client.status().assertions == 0
