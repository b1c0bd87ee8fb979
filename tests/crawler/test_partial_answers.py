"""Answers that claim success, but do not hold the whole document."""

import pytest

from tests.crawler.mocks import TITLE, entity, passed, statuses, titles


@pytest.mark.parametrize(("status", "lines"), [(202, 0), (204, 0), (205, 0), (206, 1)])
def test_a_part_or_a_promise_is_not_taken_for_the_document(crawl, site, web, domain, status, lines):
    whole = [f'<urn:well:{name}> <{TITLE}> "{domain}{name}" .\n' for name in "ab"]
    size, kind = len("".join(whole)), "application/n-triples"
    root = web.put("/root", entity(cited := web.put("/wells", "".join(whole), kind)))
    assert passed(crawl(root))
    part = "".join(whole[:lines])
    web.put("/wells", part, kind, status, Content_Range=f"bytes 0-{size // 2 - 1}/{size}")
    report = crawl(root)
    assert (statuses(report), report.complete) == ({root: "ok", cited: "missing"}, False)
    assert titles(site, domain) == [f"{domain}a", f"{domain}b"]


def test_a_range_that_covers_the_document_is_taken(crawl, site, web, domain):
    text = f'<urn:well:a> <{TITLE}> "{domain}" .\n'
    covered = f"bytes 0-{len(text) - 1}/{len(text)}"
    assert passed(crawl(web.put("/a", text, "application/n-triples", 206, Content_Range=covered)))
    assert titles(site, domain) == [domain]
