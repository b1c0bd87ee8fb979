"""A crawl does not pass a link that it could not follow, or a CID that it did not check."""

import pytest

from factmesh.cli.commands.crawls import text_of
from factmesh.ipfs import Cid
from factmesh.ipfs.cid import RAW
from tests.crawler.mocks import (
    CONTEXT,
    PROV,
    as_bytes,
    entity,
    grades,
    page,
    passed,
    path_of,
    statuses,
    titles,
)

LOST = {
    "object": entity({"@id": "#lost part"}),
    "agent": entity(by="Jane Doe"),
    "absolute": entity("ipfs://lost file"),
    "keyword": entity("@lost"),
    "subject": entity(see={"@id": "#my part", "from": "gone"}),
    "graph": entity(see={"@id": "my graph", "@graph": [entity("gone")]}),
    "reverse": entity(**{"@reverse": {"from": {"@id": "#my part"}}}),
    "list": entity({"@list": ["#lost part"]}),
    "no base": entity("gone", **{"@context": [CONTEXT, {"@base": None}], "@id": "urn:a"}),
    "text": entity(**{"prov:used": "rows.csv"}),
    "agent as text": entity(**{"prov:actedOnBehalfOf": "ipfs://gone"}),
    "key": entity(wasDerivedFrom="gone"),
    "plain key": entity(used={"@id": "gone"}),
    "below a key": entity(parts=[{"prov:used": {"@id": "gone"}}]),
    "prefix": {"@context": {}, "@id": "", "prov:used": {"@id": "gone"}},
    "namespace": entity(**{"https://www.w3.org/ns/prov#used": {"@id": "gone"}}),
    "after many notes": entity("#lost part", **{f"key{n}": n for n in range(200)}),
    "only triple": {"@context": CONTEXT, "from": "#lost part"},
}


def through(web, url):
    return f"{web.url}/ipfs/{url.removeprefix('ipfs://')}"


def test_a_link_that_cannot_be_followed_makes_a_crawl_incomplete(crawl, web):
    urls = [web.put(f"/{name.replace(' ', '-')}", body) for name, body in LOST.items()]
    urls += [
        web.put(f"/page-{name.replace(' ', '-')}", page(body), "text/html")
        for name, body in LOST.items()
    ]
    urls.append(web.put("/turtle", f'<> <{PROV}used> ("rows.csv") .', "text/turtle"))
    about = f'<r:Description r:about=""><used xmlns="{PROV}" r:resource="a b"/></r:Description>'
    xml = f'<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#">{about}</r:RDF>'
    assert not crawl(web.put("/xml", entity(web.put("/x", xml, "application/rdf+xml")))).complete
    report = crawl(root := web.put("/root", entity(*urls)))
    assert statuses(report) == {root: "ok", **dict.fromkeys(urls, "unreadable")}
    assert all("link of custody" in one.reason and one.notes for one in report.documents[1:])
    assert (report.complete, report.stored) == (False, 0)


def test_the_other_links_of_such_a_document_are_followed(crawl, web):
    cited = web.put("/b", entity())
    report = crawl(root := web.put("/a", entity("#lost part", cited)))
    assert statuses(report) == {root: "unreadable", cited: "ok"}
    assert report.summary[0] == "Incomplete."
    assert passed(crawl(web.put("/c", entity(see=root)), secondary=True))


def test_a_link_by_a_scheme_that_is_not_fetched_makes_a_crawl_incomplete(crawl, web):
    links = ["s3://bucket/rows.csv", "htps://lab.example/rows.csv", "C:/data/rows.csv"]
    report = crawl(root := web.put("/a", entity(*links)))
    assert statuses(report) == {root: "ok", **dict.fromkeys(links, "refused")}
    assert not report.complete
    names = entity("urn:rows", {"@id": links[0], "title": "Rows"}, by="ldap://lab.example/jo")
    assert passed(crawl(web.put("/b", names)))


def test_the_members_of_lists_and_containers_are_followed(crawl, web):
    text = f"""@prefix r: <http://www.w3.org/1999/02/22-rdf-syntax-ns#> .
        <> <{PROV}used> (<b> (<c>)), (), _:bag ; <urn:other> (<e>) .
        _:bag r:_1 <d> ; r:_2 _:bag ."""
    report = crawl(root := web.put("/a", text, "text/turtle"))
    assert statuses(report) == {root: "ok", **{f"{web.url}/{name}": "missing" for name in "bcd"}}


def test_any_other_dropped_triple_shows_in_the_verdict(crawl, web):
    verdict = "Complete, but 1 document could be read only in part. What was read conforms."
    for more in ({"see": "my file"}, {"generated": "2020-01-01"}):
        report = crawl(web.put("/a", entity(None, **more)))
        assert (passed(report), report.summary[0]) == (True, verdict)
    cited = web.put("/page", page({"name": "No context"}), "text/html")
    assert crawl(web.put("/a", entity(cited))).summary[0] == verdict
    named = entity(None, **{"prov:used": None, "prov:actedOnBehalfOf": "The lab"})
    assert crawl(web.put("/a", named)).summary[0] == "Complete, and it conforms."


@pytest.mark.parametrize("form", ["http://{host}/ipfs/{cid}", "http://{cid}.ipfs.{host}/"])
def test_a_gateway_link_is_checked_and_taken_from_any_source(crawl, web, other, domain, form):
    cid = Cid.of(RAW, data := as_bytes(entity(title=domain + form)))
    other.put(f"/ipfs/{cid}", entity(title="forged"))
    link = form.format(host=other.host, cid=cid)
    root, hosts = web.block(entity(link)), [other.host]
    report = crawl(root, allow_hosts=hosts)
    assert (statuses(report)[link], report.stored) == ("corrupt", 0)
    web.keep(cid, data)
    report = crawl(root, allow_hosts=hosts)
    assert passed(report)
    assert grades(report) == {root: "grounded", link: "grounded"}
    assert grades(crawl(web.put("/a", entity(link))))[link] == "published"


def test_a_folder_is_crawled_from_the_gateway_that_its_url_names(crawl, other, tmp_path, domain):
    files = {"index.jsonld": entity("rows%201.csv"), "rows 1.csv": domain}
    root = through(other, other.folder(tmp_path, files))
    report = crawl(root, gateways=[], grounded=True)
    assert passed(report)
    urls = [root, f"{root}/index.jsonld", f"{root}/rows%201.csv"]
    assert grades(report) == dict.fromkeys(urls, "grounded")


def test_the_host_of_a_link_is_guarded_and_asked_for_nothing_else(crawl, web, other, domain):
    cited, apart = (other.block(entity(title=f"{domain}{n}")) for n in range(2))
    root = web.put("/a", entity(link := through(other, cited), apart))
    assert (statuses(crawl(root))[link], other.requests) == ("missing", [])
    assert statuses(crawl(root, allow_hosts=[other.host]))[link] == "ok"
    assert other.asked == [path_of(cited)]


def test_a_cid_is_checked_after_a_redirect_and_for_a_context(crawl, web, domain):
    path = f"/ipfs/{Cid.of(RAW, as_bytes(domain))}"
    forged = web.put(path, entity())
    moved, user = web.redirect("/moved", path), web.put("/b", entity(**{"@context": forged}))
    plain = web.put("/ipfs/kubo", entity())
    report = crawl(root := web.put("/a", entity(moved, user, plain)))
    assert statuses(report) == {root: "ok", moved: "corrupt", user: "corrupt", plain: "ok"}


def test_a_link_that_names_a_file_and_gives_something_else_is_missing(crawl, web):
    home = web.put("/home.html", "<html>Welcome", "text/html")
    marked = web.put("/", page(entity()), "text/html")
    paper = web.put("/paper.pdf", "%PDF-1.7", "application/pdf")
    moves = {"/a.ttl": home, "/b.jsonld": marked, "/c.nt": paper, "/d.json": home, "/e.csv": marked}
    lost = [web.put(path, status=301, Location=to) for path, to in moves.items()]
    lost.append(web.put("/f.ttl", {"error": "Log in"}, "application/json"))
    sound = [home, paper, web.redirect("/10.1/x.2", paper), web.redirect("/g.pdf", paper)]
    sound += [web.put("/empty.ttl", "", "text/turtle"), web.put("/h.json", {}, "application/json")]
    sound.append(web.redirect("/i.ttl", web.put("/new", entity())))
    report = crawl(root := web.put("/root", entity(*lost, *sound)), repair=True)
    assert statuses(report) == dict.fromkeys([root, *sound], "ok") | dict.fromkeys(lost, "missing")
    assert (report.complete, report.patches) == (False, [])


def test_a_source_that_had_facts_is_missing_until_its_copy_is_retracted(crawl, site, web, domain):
    root = web.put("/a", entity(source := web.put("/b", entity(title=domain))))
    copy = crawl(root).documents[1].stored
    web.put("/b", "<html>Log in", "text/html")
    for repair in (False, True):
        report = crawl(root, repair=repair)
        assert (statuses(report)[source], titles(site, domain)) == ("missing", [domain])
    assert f"factmesh retract {copy}" in report.documents[1].mend
    site.client.retract(copy)
    assert passed(crawl(root))


def test_the_report_says_when_the_host_of_a_gateway_link_was_not_checked(
    crawl, web, other, tmp_path, domain
):
    (tmp_path / "large").write_bytes(domain.encode() * 300_000)
    links = [through(other, url) for url in (other.block(domain), other.add(tmp_path / "large"))]
    root, hosts = web.put("/a", entity(*links)), [other.host]
    assert "cache" not in "\n".join(text_of(crawl(root, allow_hosts=hosts)))
    other.pages.clear()
    report = crawl(root, allow_hosts=hosts)
    text = "\n".join(text_of(report))
    assert (passed(report), text.count(f"The copy at {other.url} was not checked.")) == (True, 2)
    assert "not at the named host: 2 gateway links." in text
    other.put(path_of(held := web.block(f"{domain} too")), "forged")
    report = crawl(web.put("/a", entity(through(other, held))), allow_hosts=hosts)
    assert report.documents[1].reason.endswith(f"{other.url} sent other bytes.")


def test_the_advice_fits_an_absent_file_and_an_unpinned_context(crawl, web, tmp_path):
    user = web.put("/b", entity(**{"@context": f"{web.url}/context"}))
    report = crawl(root := web.folder(tmp_path, {"index.jsonld": entity("gone.csv", user)}))
    advice = {one.url: one.mend for one in report.documents}
    assert advice[f"{root}/gone.csv"].startswith("Its folder has no such file.")
    assert "context is pinned" in advice[user]


def test_a_corrupt_secondary_document_makes_a_crawl_incomplete(crawl, web, domain):
    web.put(path_of(aside := web.block(domain)), "forged")
    report = crawl(web.put("/a", entity(see=aside)), secondary=True)
    assert (statuses(report)[aside], report.complete, report.stored) == ("corrupt", False, 0)


@pytest.mark.parametrize("form", ["cid", "gateway", "redirect", "nested"])
def test_a_document_whose_context_is_corrupt_is_corrupt(crawl, web, domain, form):
    cid = Cid.of(RAW, true := as_bytes({"@context": {**CONTEXT, form: f"urn:{domain}"}}))
    web.keep(cid, forged := as_bytes({"@context": CONTEXT}))
    context = {
        "cid": f"ipfs://{cid}",
        "gateway": web.put(f"/ipfs/{cid}", forged),
        "redirect": web.redirect(f"/{domain}", f"/ipfs/{cid}"),
        "nested": web.put(f"/{domain}-outer", {"@context": [f"ipfs://{cid}"]}),
    }[form]
    aside = web.put("/aside", entity(**{"@context": context}))
    report = crawl(root := web.put("/a", entity(see=aside)), secondary=True)
    assert (statuses(report)[aside], report.complete, report.stored) == ("corrupt", False, 0)
    assert "true copy of the context" in report.documents[1].mend
    web.keep(cid, true)
    assert statuses(crawl(root, secondary=True)) == {root: "ok", aside: "ok"}


def test_a_secondary_document_whose_context_is_missing_is_not_required(crawl, web, domain):
    aside = web.put("/aside", entity(**{"@context": f"{web.url}/{domain}"}))
    report = crawl(web.put("/a", entity(see=aside)), secondary=True)
    assert (statuses(report)[aside], passed(report)) == ("unreadable", True)


def test_parts_are_counted_in_the_verdict_or_else_required(crawl, web):
    parts = [{"@id": name} for name in ("a.csv", "b.csv", "cited.csv", "folder/", "#section")]
    crate = entity("cited.csv", see="gone", **{"http://schema.org/hasPart": parts})
    for name in ("a.csv", "cited.csv"):
        web.put(f"/{name}", "rows", "text/csv")
    report = crawl(root := web.put("/crate", crate))
    assert passed(report)
    assert "did not follow 2 parts (hasPart), which --secondary checks" in report.summary[0]
    assert crawl(root, secondary=True).summary[0] == "Incomplete."
    web.put("/b.csv", "rows", "text/csv")
    assert crawl(root, secondary=True).summary[0] == "Complete, and it conforms."
    parts.append({"@id": "my file.csv"})
    assert not crawl(web.put("/crate", crate), secondary=True).complete


def test_dead_secondary_links_do_not_crowd_out_a_missing_part(crawl, web):
    dead = [{"@id": f"dead{number}"} for number in range(30)]
    crate = entity(see=dead, **{"http://schema.org/hasPart": {"@id": "zinc.csv"}})
    crate["http://schema.org/mainEntity"] = crate["http://schema.org/about"] = {"@id": "zinc.csv"}
    report, part = crawl(web.put("/crate", crate), secondary=True), f"{web.url}/zinc.csv"
    assert [one.url for one in report.documents if one.fails_crawl] == [part]
    assert report.summary[:2] == ["Incomplete.", f"At fault: {part} (missing)."]
    lines = list(text_of(report))
    assert (lines[0], lines[-1]) == (f"Missing: {part}", "Incomplete.")


def test_a_missing_part_that_is_also_an_agent_is_no_mere_name(crawl, web):
    crate = entity("zero", by="tool", **{"http://schema.org/hasPart": {"@id": "tool"}})
    report = crawl(web.put("/crate", crate), secondary=True)
    assert (report.summary[1], report.names) == (
        f"At fault: {web.url}/tool (missing), and 1 more.",
        [],
    )


@pytest.mark.parametrize("status", [200, 403, 404])
def test_a_web_folder_is_read_by_its_crate_metadata(crawl, web, status):
    folder = web.put("/rain/", "<html>Index of /rain/", "text/html", status)
    web.put("/rain/ro-crate-metadata.json", entity("gone.csv"), "application/json")
    plain = web.put("/news/", "<html>News", "text/html")
    web.put("/news/ro-crate-metadata.json", "<html>No such page", "text/html")
    found = {folder: "ok", f"{folder}gone.csv": "missing"}
    assert statuses(crawl(folder)) == found
    root = web.put("/a", entity(folder, plain))
    assert statuses(crawl(root)) == {root: "ok", plain: "ok", **found}
