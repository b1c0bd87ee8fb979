"""What routers and name servers answer."""

import json

import cbor2
import pytest
import trio

from factmesh.errors import NotFound
from factmesh.ipfs import Cid, file_cid
from factmesh.ipfs.ipns import DnsLinks, IpnsResolver
from factmesh.ipfs.path import IpnsPath
from factmesh.ipfs.providers import ContentRouter
from tests.fuzz.mutations import in_bytes, in_json, in_value
from tests.ipfs.network import NameKey

KEY, CID = NameKey(), file_cid(b"a")


class Router:
    """A source of one IPNS record, and a session that gives one response to each request."""

    name, status, headers = "router", 200, ()

    def __init__(self, data, media_type=""):
        self._data, self.media_type = data, media_type

    async def ipns_record(self, _):
        return self._data

    async def request(self, url, _, read):
        self._rest = self._data
        return await read(url, self)

    async def body(self, *_):
        return self._data

    async def read(self):
        data, self._rest = self._rest[:100], self._rest[100:]
        return data


def test_ipns_records(fuzz):
    fields = {"Value": f"/ipfs/{CID}/a/b".encode(), "Validity": b"2999-01-01T00:00:00.000000001Z"}
    fields |= {"ValidityType": 0, "Sequence": 1, "TTL": 0}
    good = KEY.signed(cbor2.dumps(fields, canonical=True))

    def damage(rng, data):
        try:
            body = cbor2.dumps(in_value(rng, fields), canonical=True)
        except UnicodeEncodeError:
            return in_bytes(rng, data)
        return rng.choice((in_bytes(rng, data), *[KEY.signed(body)] * 3))

    def read(data):
        """Beside a good record, with which it is compared, and alone."""
        for records in ((data, good), (data,)):
            resolver = IpnsResolver(list(map(Router, records)), DnsLinks((), 1, public=False))
            assert trio.run(resolver.resolve, IpnsPath.of(str(KEY.cid), [])).root

    fuzz(read, [good], damage)


@pytest.mark.parametrize("media_type", ["application/json", "application/x-ndjson"])
def test_providers(fuzz, media_type):
    addresses = ["/ip4/192.0.2.1/tcp/4001", "/dns/a.example/tcp/443/tls/http", "/ip6/::1/tcp/1"]
    record = {"Schema": "peer", "ID": KEY.peer, "Addrs": addresses, "Protocols": []}
    answer = {"Providers": [record]} if media_type == "application/json" else record

    def read(data):
        router = ContentRouter(Router(data, media_type), "https://router.example")
        if not (found := trio.run(router.providers, Cid.read(CID))):
            raise NotFound("It names no provider.")
        assert all(one.host and (one.scheme or one.peer) for one in found)

    fuzz(read, [json.dumps(answer).encode()], in_json)
