import pytest

from tests.crawler.mocks import serving


@pytest.fixture
def web():
    with serving() as server:
        yield server


@pytest.fixture
def other():
    with serving() as server:
        yield server


@pytest.fixture
def crawl(site, web, domain):
    def run(url, **order):
        order = {"domain": domain, "gateways": [web.url], "allow_hosts": [web.host], **order}
        return site.client.crawl_report(site.client.start_crawl(url, **order).id)

    return run
