import pytest

from tests.ndn.study import Study, settings


@pytest.fixture(scope="module")
def study(module_site):
    return Study(module_site(settings(socket="ndn.sock")))


@pytest.fixture
def new_study(new_site):
    return lambda limits=None, **ndn: Study(new_site(settings(limits, **ndn)))
