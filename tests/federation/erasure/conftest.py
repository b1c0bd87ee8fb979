import pytest

from factmesh.formats import times
from tests.federation.erasure.scenes import agree, settle
from tests.simulator.erasure import GRACE, ErasingSite
from tests.simulator.scenes import about


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock past a grace period."""
    now = [times.now()]
    monkeypatch.setattr(times, "now", lambda: now[0])
    return lambda: now.insert(0, now[0] + GRACE)


@pytest.fixture
def chain(wait):
    """Three sites in a row, and the CID of an assertion of the first that they all have."""
    a, b, c = map(ErasingSite, "abc")
    agree(a, b)
    agree(b, c, a, b)
    cid = a.publish("water", about()).cid
    settle(a, b, c)
    return a, b, c, cid
