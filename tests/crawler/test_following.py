"""Which links are followed, how documents are graded, and where a crawl stops."""

import pytest

from factmesh.errors import Refused
from tests.crawler.mocks import PROV, entity, grades, passed, path_of, statuses


def test_only_an_unbroken_chain_of_cids_is_grounded(crawl, web, domain):
    both, beyond = (web.block(entity(title=f"{domain}{n}")) for n in range(2))
    page = web.put("/page", entity(both, beyond))
    far = web.block(entity(near := web.block(entity(both))))
    root = web.block(entity(page, far))
    assert grades(crawl(root, grounded=True)) == {
        **dict.fromkeys([root, far, near, both], "grounded"),
        **dict.fromkeys([page, beyond], "published"),
    }
    assert set(grades(crawl(page)).values()) == {"published"}
    with pytest.raises(Refused, match="not trusted"):
        crawl(page, grounded=True)


def test_a_second_crawl_of_grounded_documents_asks_and_stores_nothing(crawl, web, domain):
    root = web.block(entity(web.block(entity(title=domain))))
    first = crawl(root)
    web.requests.clear()
    second = crawl(f" <IPFS://{root[7:]}>\r\n")
    assert (first.stored, second.stored, second.unchanged, web.requests) == (2, 0, 2, [])
    assert [one.stored for one in first.documents] == [one.stored for one in second.documents]


def test_each_document_of_a_cycle_is_fetched_once(crawl, web):
    web.put("/b", entity("a#part", "b", "c"))
    web.put("/c", entity("b"))
    assert passed(crawl(web.put("/a", entity("b", "c"))))
    assert sorted(web.asked) == ["/a", "/b", "/c"]


def test_urls_that_redirect_to_one_document_give_one_copy(crawl, web):
    web.put("/b", entity())
    report = crawl(web.put("/a", entity("b", web.redirect("/old", "/b"))))
    assert (passed(report), report.stored) == (True, 2)


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ("qualifiedDerivation", "entity"),
        ("qualifiedGeneration", "activity"),
        ("qualifiedAssociation", "hadPlan"),
        ("qualifiedAttribution", "agent"),
    ],
)
def test_qualified_forms_are_followed(crawl, web, outer, inner):
    cited = web.put("/b", entity())
    report = crawl(web.put("/a", entity(**{f"prov:{outer}": {f"prov:{inner}": {"@id": "b"}}})))
    assert (report.documents[1].url, report.documents[1].link) == (cited, PROV + inner)


def test_names_are_not_missing_documents(crawl, web):
    agents = ["did:key:z6", "urn:uuid:1", "mailto:a@lab.example", "ethereum://0x1", "/staff/1"]
    report = crawl(web.put("/a", entity(by=agents, madeBy={"@id": "/run/1", "title": "A run"})))
    assert passed(report)
    assert [one.url for one in report.names] == [f"{web.url}/run/1", f"{web.url}/staff/1"]
    assert not crawl(web.put("/a", entity(madeBy="/run/1"))).complete
    assert not crawl(web.put("/a", entity("/staff/1", by="/staff/1"))).complete
    assert not crawl(web.put("/a", entity(by=web.put("/broken", "{")))).complete


def test_the_links_are_a_setting(new_site, web):
    client = new_site({"crawl": {"links": ["http://www.w3.org/2000/01/rdf-schema#seeAlso"]}}).client
    root = web.put("/a", entity("gone", see=web.put("/b", entity())))
    assert passed(client.crawl_report(client.start_crawl(root).id))
    assert web.asked == ["/a", "/b"]


def test_missing_and_corrupt_blocks_are_told_apart(crawl, web, other, domain):
    missing, corrupt = (other.block(entity(title=f"{domain}{n}")) for n in range(2))
    web.put(path_of(corrupt), entity(title="forged"))
    report = crawl(root := web.block(entity(missing, corrupt)))
    assert statuses(report) == {root: "ok", missing: "missing", corrupt: "corrupt"}
    assert (report.complete, report.stored) == (False, 0)
    assert passed(crawl(root, gateways=[web.url, other.url]))


def test_a_site_is_entered_at_its_claims_and_asked_for_what_they_list(crawl, web, domain):
    web.put("/fact.claims", entity(listed := web.block(entity(title=domain))), "text/plain")
    assert statuses(crawl(web.url, gateways=[]))[listed] == "ok"


@pytest.mark.parametrize("status", [200, 403, 404])
def test_a_site_with_no_claims_is_entered_at_its_home_page(crawl, web, status):
    web.put("/fact.claims", "<html>No such page", "text/html", status)
    web.put("/", "<html>", "text/html", Link='<a>; rel="alternate"; type="application/ld+json"')
    web.put("/a", entity())
    assert crawl(f"{web.url}/").checked == 1


def test_secondary_links_are_fetched_on_request_and_lead_nowhere(crawl, web):
    aside = web.put("/aside", entity("beyond"))
    root = web.put("/a", entity(see=[aside, "gone"]))
    assert len(crawl(root).documents) == 1
    report = crawl(root, secondary=True)
    assert passed(report)
    assert grades(report) == {root: "published", aside: "secondary", f"{web.url}/gone": "secondary"}


@pytest.mark.parametrize(
    "limit", [{"max_depth": 3}, {"max_documents": 4}, {"max_bytes": 1000}, {"max_seconds": 0.3}]
)
def test_a_crawl_that_is_cut_off_is_not_complete(crawl, web, limit):
    for number in range(5):
        web.put(f"/{number}", entity(*[str(number + 1)][: 4 - number]))
    if "max_seconds" in limit:
        web.hold("/4")
    report = crawl(f"{web.url}/0", **limit)
    assert (report.complete, report.stored) == (False, 0)
    assert report.cut_off.startswith("--" + next(iter(limit)).replace("_", "-"))
    web.released.set()
    assert passed(crawl(f"{web.url}/0", max_depth=4, max_documents=5))


def test_the_sites_limits_cannot_be_raised_by_an_order(new_site, web):
    limits = {"crawl_documents": 2, "crawl_graph_bytes": 5000, "crawl_contexts": 1}
    client = new_site({"limits": limits}).client

    def crawl(document):
        return client.crawl_report(client.start_crawl(web.put("/a", document), max_documents=9).id)

    assert crawl(entity("b", "c")).cut_off == "limits.crawl_documents is 2"
    assert crawl(entity(title="x" * 5000)).cut_off == "limits.crawl_graph_bytes is 5,000"
    contexts = [web.put(f"/context{n}", {"@context": {}}) for n in range(2)]
    assert "crawl_contexts" in crawl({"@context": contexts}).documents[0].reason


def test_a_deep_chain_is_checked_and_drawn(crawl, site, web, domain):
    last = root = web.block(entity(by=None, title=domain))
    for _ in range(1100):  # Deeper than Python recurses.
        root = web.block(entity(root))
    report = crawl(root)
    assert (report.complete, report.checked, report.violations[0].chain[-1]) == (True, 1101, last)
    assert b"more in between" in site.client.crawl_page(report.id)
