import pytest


@pytest.fixture(scope="module")
def site(module_site):
    """One daemon for a module. Nothing that its tests do may put a traceback in its log."""
    site = module_site()
    yield site
    assert site.stop() == 0
    assert "Traceback" not in site.output.read_text()
