import uuid

import pytest

from tests.ipfs.steps import anyone


@pytest.fixture(scope="module")
def site(module_site):
    """Nothing that a module's tests do may put a traceback in its log."""
    site = module_site({"limits": {"public_bytes_per_second": 1 << 30}})
    yield site
    site.stop_cleanly()


@pytest.fixture(scope="module")
def stranger(site):
    with anyone(site) as http:
        yield http


@pytest.fixture
def public(site):
    site.client.open_domain(domain := uuid.uuid4().hex)
    return domain
