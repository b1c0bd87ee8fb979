"""A router's answers, IPNS records and a DNS server, for tests on loopback."""

import json
import socketserver
import threading
from contextlib import contextmanager

import cbor2
import dns.message
import dns.rcode
import dns.rrset
import libipld
from nacl.signing import SigningKey

from factmesh.ipfs import Cid
from factmesh.ipfs.importer import _field

RECORD = "application/vnd.ipfs.ipns-record"


def by_http(server, **more):
    address = f"/ip4/127.0.0.1/tcp/{server.server_port}/http"
    record = {"Schema": "peer", "ID": str(NameKey().cid), "Addrs": [address]}
    return record | {"Protocols": ["transport-ipfs-gateway-http"]} | more


def by_bitswap(address):
    place, _, peer = address.partition("/p2p/")
    return {"Schema": "peer", "ID": peer, "Addrs": [f"{place}/ws", place]}


def announce(router, url, *records, stream=False):
    path = f"/routing/v1/providers/{url.removeprefix('ipfs://')}"
    if stream:
        router.put(path, "\n".join(map(json.dumps, records)), "application/x-ndjson")
    else:
        router.put(path, {"Providers": records}, "application/json")
    return path


class NameKey:
    def __init__(self):
        self._key = SigningKey.generate()
        public = _field(1, 1) + _field(2, bytes(self._key.verify_key))
        self.cid = Cid(0x72, b"\x00\x24" + public)
        self.url = f"ipns://{libipld.encode_multibase('k', bytes(self.cid))}"
        self.peer = libipld.encode_multibase("z", self.cid.multihash)[1:]

    def record(self, url, sequence=0, until="2999-01-01T00:00:00.000000001Z"):
        fields = {"Value": as_path(url).encode(), "Validity": until.encode(), "ValidityType": 0}
        return self.signed(cbor2.dumps(fields | {"Sequence": sequence, "TTL": 0}, canonical=True))

    def signed(self, data):
        return _field(8, self._key.sign(b"ipns-signature:" + data).signature) + _field(9, data)

    def put(self, router, record):
        router.put(f"/routing/v1/ipns/{self.cid}", record, RECORD)
        return self.url


def as_path(url):
    return "/" + url.replace("://", "/")


class _Answering(socketserver.BaseRequestHandler):
    def handle(self):
        data, socket = self.request
        reply = dns.message.make_response(query := dns.message.from_wire(data))
        self.server.asked.append(name := str(query.question[0].name))
        if texts := self.server.records.get(name):
            reply.answer.append(dns.rrset.from_text_list(name, 60, "IN", "TXT", texts))
        else:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        socket.sendto(reply.to_wire(), self.client_address)


class DnsServer(socketserver.UDPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Answering)
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.records, self.asked = {}, []

    def link(self, domain, *urls):
        """Each record is split into two strings, as a long one must be."""
        texts = [f'"dnslink=" "{as_path(url)}"' for url in urls]
        self.records[f"_dnslink.{domain}."] = ['"v=other"', '"dnslink=/other/x"', *texts]
        return f"ipns://{domain}"


@contextmanager
def serving_dns():
    with DnsServer() as server:
        (thread := threading.Thread(target=server.serve_forever, args=[0.01])).start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
