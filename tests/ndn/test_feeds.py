"""Streams that a domain feeds."""

import pytest

from factmesh.assertion import verify
from factmesh.errors import Refused
from tests.ndn.study import Study, rows, settings
from tests.support import wait_for


def test_a_domain_feeds_a_stream_under_the_release_check(new_site):
    partner, site = new_site(), new_site()
    closed, free = (partner.client.publish({"n": n}, domain=n) for n in ("closed", "free"))
    for domain in ("closed", "free"):
        site.client.accept(
            partner.client.offer(site.id, domain, allow_forwarding=domain == "free").ticket
        )
    wait_for("delivery", lambda: site.client.status().assertions == 2)
    site.client.retract(site.client.publish({"n": "withdrawn"}, domain="own"))
    site.client.publish({"n": "passing"}, domain="own", transient=True)
    site.client.publish({"n": "elsewhere"}, domain="other")
    first = site.client.publish({"n": 1}, domain="own")
    streams = [{"name": name, "domain": name, "source": partner.id} for name in ("closed", "free")]
    site.configure(settings(streams=[*streams, {"name": "own", "domain": "own"}]))
    site.restart()
    study = Study(site)

    grant = study.grant("/ann", ["/factmesh"])
    with study.reader(grant) as reader:
        live = (verify(one.row.encode()).cid for one in reader.rows())
        assert {next(live), next(live)} == {first, free}
        site.restart()
        notice = site.client.retract(first)
        assert next(live) == notice
    assert len(study.read(grant)) == 3
    found = {one.name.removeprefix("/factmesh/"): one for one in study.status.streams}
    assert f"{closed} is withheld" in found["closed"].error
    assert (found["own"].rows, found["own"].refused) == (2, 2)
    with pytest.raises(Refused, match="A domain feeds"):
        study.ingest("own", rows(1))
