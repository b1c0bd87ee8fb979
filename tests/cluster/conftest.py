import pytest

from tests.cluster.servers import PROGRAM, Nats


@pytest.fixture(scope="session")
def nats_program():
    if not PROGRAM:
        pytest.skip("nats-server is not installed")
    return PROGRAM


@pytest.fixture(scope="session")
def nats(nats_program, tmp_path_factory):
    """One server, for the tests that leave it be."""
    with Nats(tmp_path_factory.mktemp("nats"), 1) as servers:
        yield servers
