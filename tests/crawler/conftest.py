import uuid

import pytest

from tests.crawler.mocks import serving


@pytest.fixture(scope="module")
def site(module_site):
    site = module_site()
    yield site
    assert "Traceback" not in site.output.read_text()


@pytest.fixture
def web():
    with serving() as server:
        yield server


@pytest.fixture
def other():
    with serving() as server:
        yield server


@pytest.fixture
def domain():
    """As a title it also makes a document one that the shared site has not met."""
    return f"d{uuid.uuid4().hex}"


@pytest.fixture
def crawl(site, web, domain):
    def run(url, **order):
        order = {"domain": domain, "gateways": [web.url], "allow_hosts": [web.host], **order}
        return site.client.crawl_report(site.client.start_crawl(url, **order).id)

    return run
