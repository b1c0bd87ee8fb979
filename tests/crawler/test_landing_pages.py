"""A link that redirects to a web page counts only if that page stands for what was cited."""

import pytest

from factmesh.crawler.parse.landing import LandingPage, is_same_page, stands_for_link
from tests.crawler.mocks import entity, page, passed, statuses

HTML = "text/html"
SCHEMA = {"@vocab": "http://schema.org/"}
DOI = "https://doi.org/10.5281/Rain.7"
W3ID = "https://w3id.org/lab/rain"


def test_a_redirect_to_a_page_about_something_else_is_missing(crawl, web):
    own = page({"@context": SCHEMA, "@type": "WebSite", "@id": "", "url": web.url})
    alternate = f'<{web.put("/site", entity())}>; rel="alternate"; type="application/ld+json"'
    pages = [
        web.put("/login", own, HTML),
        web.put("/moved", page(entity()), HTML),
        web.put("/plain", "<html>Log in", HTML),
        web.put("/mislabelled", own, "text/plain"),
        web.put("/linked", "<html>Log in", HTML, Link=alternate),
        web.put(f"/login?next={web.url}/source5", own, HTML),
        web.put("/gone", f"{own}<p>{web.url}/source6 has moved", HTML),
    ]
    lost = [web.redirect(f"/source{n}", url) for n, url in enumerate(pages)]
    lost.append(web.put("/report.html", status=301, Location=web.put("/login.html", own, HTML)))
    lost.append(web.redirect("/v1.2", pages[0]))
    root = web.put("/root", entity(*lost))
    for _ in range(2):
        report = crawl(root)
        assert statuses(report) == {root: "ok", **dict.fromkeys(lost, "missing")}
        assert (report.complete, report.stored) == (False, 0)
    assert all("does not name it" in one.reason for one in report.documents[1:])
    assert not crawl(lost[0]).complete
    assert not crawl(web.put("/a", entity(pages[0], lost[0]))).complete
    assert crawl(root, repair=True).stored == 1


def test_a_page_that_one_link_fails_by_is_still_checked_for_another(crawl, web):
    to = web.put("/record", page(entity(by=None, **{"@id": f"{web.url}/b"})), HTML)
    report = crawl(web.put("/root", entity(web.redirect("/b", to), by=web.redirect("/a", to))))
    assert (report.complete, report.violation_count) == (True, 1)


def test_such_a_page_is_required_only_as_its_link_is(crawl, web):
    lost = web.redirect("/source", web.put("/login", page(entity(by=None)), HTML))
    report = crawl(web.put("/a", entity(by=lost)))
    assert (passed(report), [one.url for one in report.names]) == (True, [lost])
    assert passed(crawl(web.put("/a", entity(see=lost)), secondary=True))
    crate = entity(**{"http://schema.org/hasPart": {"@id": lost}})
    assert not crawl(web.put("/a", crate), secondary=True).complete


def test_a_redirect_to_a_page_that_stands_for_the_source_passes(crawl, web):
    def landing(path, body, **headers):
        to = web.put(f"/record{len(web.pages)}", body, HTML, **headers)
        return web.redirect(path, to)

    described = web.put("/rdf", entity(**{"@id": f"{web.url}/alternate"}))
    web.put("/crate/ro-crate-metadata.json", entity())
    sound = [
        landing("/id", page(entity(**{"@id": f"{web.url}/id#it"}))),
        landing("/same", page({"@context": SCHEMA, "sameAs": f"{web.url}/same"})),
        landing("/10.5281/a", page({"@context": SCHEMA, "identifier": {"value": "10.5281/A"}})),
        landing("/10.5281/b", '<html><meta name="citation_doi" content="10.5281/b">'),
        landing("/header", "<html>Rain", Link=f'<{web.url}/header>; rel="cite-as"'),
        landing(
            "/alternate",
            "<html>Rain",
            Link=f'<{described}>; rel="alternate"; type="application/ld+json"',
        ),
        web.redirect("/folder", web.put("/folder/", page(entity()), HTML)),
        web.put("/old/rain", status=301, Location=web.put("/new/rain", page(entity()), HTML)),
        web.redirect("/to-crate", web.put("/crate/", "<html>Index", HTML)),
    ]
    report = crawl(root := web.put("/root", entity(*sound)))
    assert statuses(report) == dict.fromkeys([root, *sound], "ok")
    assert passed(report)


@pytest.mark.parametrize(
    ("link", "end", "expected"),
    [
        ("http://a.example/x", "https://www.a.example/x/", True),
        ("https://a.example/x", "https://a.example/x/index.html", True),
        ("https://a.example/x.html", "https://a.example/x?lang=en", True),
        ("https://a.example", "https://a.example/en-GB/", True),
        ("https://a.example/zwölf", "https://a.example/zw%C3%B6lf/", True),
        ("https://a.example/x", "https://b.example/x", False),
        ("https://a.example/x", "https://a.example/login/x", False),
        ("https://a.example/?id=1", "https://a.example/index.php?id=1&page=login", False),
        ("https://a.example/view?id=1", "https://a.example/view", False),
    ],
)
def test_which_redirects_keep_to_one_page(link, end, expected):
    assert is_same_page(link, end) is expected


@pytest.mark.parametrize(
    ("path", "end", "html", "expected"),
    [
        ("/x", "/new/x", "<title>Rain</title><p>The error is 2 mm", True),
        ("/sampling-error", "/new/sampling-error", "<h1>Sampling error</h1>", True),
        ("/x", "/login/x", "", False),
        ("/x", "/new/x", "<title>Page not found</title>", False),
        ("/x", "/new/x", "<h1><b>Oops:</b> 404</h1>", False),
        ("/x", "/new/x", '<input type="password">', False),
        ("/x", "/", "", False),
        ("/", "/", "", False),
        ("/view?id=1", "/view", "", False),
    ],
)
def test_which_permanent_redirects_are_moves(path, end, html, expected):
    landing = LandingPage(f"https://a.example{path}", f"https://b.example{end}", html.encode(), ())
    assert stands_for_link(landing._replace(is_permanent=True), []) is expected
    assert not stands_for_link(landing, [])


@pytest.mark.parametrize(
    ("link", "query", "html", "expected"),
    [
        (DOI, "", '<meta name="DC.Identifier" content="doi:10.5281/rain.7">', True),
        (DOI, "", '<link rel="cite-as" href="http://dx.doi.org/10.5281%2Frain.7">', True),
        (DOI, "", "<p>Cite it as <b>10.5281/rain.7</b>.", True),
        (DOI, "", """<div data-record='{"concept": "10.5281/rain.7"}'>""", True),
        (DOI, "", "<p>10.5281/rain.70 and 10.5281/rain.7.1", False),
        (DOI, "", '<input type="password"><input type="hidden" value="10.5281/rain.7">', False),
        (
            DOI,
            "",
            '<input type="password"><meta name="citation_doi" content="10.5281/rain.7">',
            True,
        ),
        (DOI, "?next=%2Fdoi%2F10.5281%2Frain.7", "<p>Log in to see 10.5281/rain.7", False),
        (W3ID, "", f"<dt>Latest version<dd>{W3ID}/<dt>Authors", True),
        (W3ID, "", f"<title>Not found</title><p>There is no {W3ID}", False),
        (DOI, "/not-found", "<p>10.5281/rain.7", False),
        (W3ID, "", f'<body about="{W3ID}#">', True),
        (W3ID, "", f'<meta property="og:url" content="{W3ID}">', True),
        (W3ID, "", f"<p>{W3ID}/2 and {W3ID}fall", False),
        (W3ID, "", f'<a href="{W3ID}">Back</a><script>next = "{W3ID}"</script>', False),
        (W3ID, "", '<link rel="canonical" href="http://["><meta name><link rel>', False),
    ],
)
def test_how_a_page_names_what_it_stands_for(link, query, html, expected):
    landing = LandingPage(link, f"https://host.example/page{query}", html.encode(), ())
    assert stands_for_link(landing, []) is expected
