"""The rules of RFC 9309."""

import pytest

from factmesh.crawler.fetch.robots import Robots


@pytest.mark.parametrize(
    ("lines", "allowed", "barred"),
    [
        ("Disallow: /|Allow: /index.html", "/index.html /robots.txt", "/ /a"),
        ("Disallow: /|User-agent: fact|Allow: /|User-agent: factmesh-x|Allow: /", "", "/a"),
        ("Disallow: /a|User-agent: FactMesh/2|User-agent: other|Disallow: /b", "/a", "/b"),
        ("Disallow: /|User-agent: factmesh", "/a", ""),
        ("Disallow: /a|User-agent: *bot|Disallow: /b|Allow: /a", "/b", "/a"),
        ("Disallow: /a|User-agent: other|Disallow: /b|User-agent: *|Disallow: /c", "/b", "/a /c"),
        ("Sitemap: /map||User-agent: other|Disallow: /a # /b|Disallow:", "/b /A", "/a /ab"),
        ("Crawl-delay: 1|User-agent: other|Disallow: /", "/a", ""),
        ("Allow: /a|Disallow: /a/b|Disallow: /c|Allow: /c", "/a/c /c", "/a/bc"),
        ("Disallow: *.gif$|Disallow: /$|Disallow: /*?*=1", "/a.gifs /a%3Fb=1", "/a/.gif / /?b=1"),
        ("Disallow: /ab*b$", "/ab", "/abb /ababb"),
        ("Disallow: /ツ|Disallow: /%62|Disallow: /a/c", "/a%2Fc", "/%e3%83%84 /b /%61/c"),
        ("Disallow: /a-%2A|Disallow: /b-%24|Disallow: /c%2fd", "/a-x /b-", "/a-* /b-$ /c%2Fd"),
    ],
)
def test_rules(lines, allowed, barred):
    robots = Robots(f"Disallow: /|User-agent: *|{lines}".replace("|", "\r").encode(), "factmesh")
    paths = f"{allowed} {barred}".split()
    assert [path for path in paths if robots.allows(path.encode())] == allowed.split()


@pytest.mark.parametrize(("value", "delay"), [("2", 2), (".5 # s", 0.5), ("nan", 0), ("-1", 0)])
def test_crawl_delay(value, delay):
    text = f"User-agent: other\nCrawl-delay: 9\nUser-agent: *\nCrawl-delay: {value}"
    assert Robots(text.encode(), "factmesh").delay == delay
