"""Providers that a router names, IPNS and DNSLink. Every server is the test's own."""

import json
import uuid

import pytest
import trio

from factmesh.config.limits import Limits
from factmesh.errors import BadRequest, FactmeshError, Refused
from factmesh.fetch import Fetcher, FetchSession, FetchSettings
from factmesh.fetch.guard import ForbiddenAddress
from factmesh.ipfs import Cid
from factmesh.ipfs.cid import RAW
from factmesh.ipfs.ipns import DnsLinks, IpnsResolver
from factmesh.ipfs.path import IpnsPath
from factmesh.ipfs.providers import ContentRouter, ProviderAddress, Providers
from factmesh.ipfs.settings import IpfsSettings
from tests.crawler.mocks import as_bytes, entity, grades, passed, path_of, serving, statuses, titles
from tests.ipfs.network import RECORD, NameKey, announce, by_bitswap, by_http, serving_dns
from tests.ipfs.peers import peer_that
from tests.ipfs.steps import anyone, cat
from tests.node.steps import PROV, done


@pytest.fixture(scope="module")
def router():
    with serving() as server:
        yield server


@pytest.fixture(scope="module")
def dns():
    with serving_dns() as server:
        yield server


@pytest.fixture(scope="module")
def site(module_site, router, dns):
    yield (site := module_site({"ipfs": {"routers": [router.url], "resolvers": [dns.host]}}))
    site.stop_cleanly()


@pytest.fixture
def web():
    with serving() as server:
        yield server


@pytest.fixture
def crawl(site, domain):
    return lambda url, **order: site.client.crawl_report(
        site.client.start_crawl(url, domain=domain, **order).id
    )


def unique(*cited):
    return entity(*cited, title=uuid.uuid4().hex)


def test_public_routers_are_asked_only_beside_a_default_gateway():
    usual = IpfsSettings()
    assert len(usual.routers_beside(usual.gateways, public=True)) == 2
    assert usual.routers_beside(usual.gateways, public=False) == []
    assert usual.routers_beside((), public=True) == []
    assert usual.routers_beside(("https://own.example",), public=True) == []
    own = IpfsSettings(routers=("https://own.example",))
    assert own.routers_beside((), public=False) == ["https://own.example"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_provider_that_announces_only_a_root_gives_all(crawl, router, web, tmp_path, stream):
    root = web.folder(tmp_path, {"index.jsonld": unique("a/b.jsonld"), "a/b.jsonld": unique()})
    before = len(router.asked)
    with serving() as liar:
        liar.put(path_of(root), "wrong")
        odd = [{"Schema": "other"}, 7, by_http(liar, Protocols=["transport-graphsync"])]
        path = announce(router, root, *odd, by_http(liar), by_http(web), stream=stream)
        report = crawl(root, allow_hosts=[web.host, liar.host])
    assert (passed(report), report.stored, liar.asked) == (True, 2, [path_of(root)])
    assert set(grades(report).values()) == {"grounded"}
    assert router.asked[before:] == [path]


def test_the_providers_of_a_root_take_over_from_a_gateway(crawl, router, web, tmp_path):
    root = web.folder(tmp_path, {"index.jsonld": unique()})
    announce(router, root, by_http(web))
    with serving() as gateway:
        gateway.pages = {path_of(root): web.pages[path_of(root)]}
        assert passed(crawl(root, gateways=[gateway.url], allow_hosts=[web.host]))


@pytest.fixture(scope="module")
def busy():
    """It keeps its port, as the site remembers the pause that this port asked for."""
    with serving() as server:
        yield server


def test_a_rate_limited_gateway_does_not_stop_a_crawl(crawl, router, web, busy):
    announce(router, root := web.block(unique(web.block(unique()))), by_http(web))
    busy.put(path_of(root), status=429, Retry_After="900")
    assert passed(crawl(root, gateways=[busy.url], allow_hosts=[web.host]))
    assert len(busy.asked) == 1


def test_a_provider_is_asked_by_bitswap_and_found_by_its_id(crawl, router):
    cid, asked = Cid.of(RAW, data := as_bytes(unique())), []
    with peer_that(lambda wanted: asked.append(wanted) or data) as address:
        record, host = by_bitswap(address), f"127.0.0.1:{address.split('/')[4]}"
        announce(router, str(cid), record | {"Addrs": None})
        router.put(f"/routing/v1/peers/{IpnsPath.of(record['ID'], []).name}", {"Peers": [record]})
        assert (crawl(str(cid)).documents[0].status, asked) == ("missing", [])
        assert passed(crawl(str(cid), allow_hosts=[host]))


def test_a_provider_is_found_by_its_id_beside_one_that_lacks_the_block(crawl, router, web):
    record, root = by_http(web), web.block(unique())
    router.put(f"/routing/v1/peers/{record['ID']}", {"Peers": [record]})
    with serving() as empty:
        announce(router, root, by_http(empty), record | {"Addrs": []})
        assert passed(crawl(root, allow_hosts=[web.host, empty.host]))


async def test_the_guard_refuses_a_private_provider(router, web):
    cid = Cid.read(web.block(unique()).removeprefix("ipfs://"))
    peer = by_bitswap(f"/dns/localhost/tcp/{web.server_port}/p2p/{NameKey().peer}")
    announce(router, str(cid), by_http(web), peer)
    fetcher, dialled = Fetcher(FetchSettings(), Limits()), []
    async with FetchSession(fetcher, [router.host]) as trusted, FetchSession(fetcher) as guarded:
        providers = Providers(ContentRouter(trusted, router.url), guarded, dialled.append)
        with pytest.raises(FactmeshError, match=r"private address.*private address"):
            await providers.block(cid)
    assert (web.requests, dialled) == ([], [])


def test_a_provider_gets_none_of_the_routers_trust(crawl, router):
    announce(router, root := router.block(unique()), by_http(router))
    assert statuses(crawl(root)) == {root: "missing"}
    assert path_of(root) not in router.asked


async def test_addresses_are_read_and_an_endless_search_is_not_awaited(web):
    key, cid = NameKey(), Cid.of(RAW, b"")
    places = ["/dns4/a.example/tcp/443/https", "/dns/a.example/tcp/8/tls/sni/a.example/http"]
    places += ["/ip6/::1/tcp/9", "/dns6/b.example/tcp/9", "/dns/a.example/udp/1/quic-v1"]
    places += [f"/dns/a.example/tcp/7/p2p/{key.peer}/p2p-circuit"]
    places += ["/dns/c.example/https", "/dns/c.example/http", "/dns/d.example"]
    places += ["/ip4/127.0.0.1/tcp/6/tls/sni/e.example/http", "/dns/f.example/tcp/65536"]
    line = json.dumps({"ID": str(key.cid), "Addrs": places}) + "\n"
    path = f"/routing/v1/providers/{cid}"
    web.put(path, line, "application/x-ndjson", Content_Length=9999)
    async with FetchSession(Fetcher(FetchSettings(False), Limits()), [web.host]) as session:
        assert await ContentRouter(session, web.url).providers(cid) == [
            ProviderAddress("a.example", 443, "https"),
            ProviderAddress("a.example", 8, "https"),
            ProviderAddress("c.example", 443, "https"),
            ProviderAddress("c.example", 80, "http"),
            ProviderAddress("e.example", 6, "https"),
            ProviderAddress("b.example", 9, peer=key.peer),
            ProviderAddress("::1", 9, peer=key.peer),
        ]


def test_what_a_private_assertion_cites_is_not_looked_up(crawl, site, router, dns, domain):
    cited = [f"ipfs://{Cid.of(RAW, domain.encode())}", NameKey().url, f"ipns://{domain}.example"]
    message = {"@context": {}, "@id": "urn:a", f"{PROV}used": [{"@id": url} for url in cited]}
    cid, before = site.client.publish(message, domain="private"), (router.asked, list(dns.asked))
    assert [statuses(crawl(cid))[url] for url in cited] == ["refused"] * 3
    assert (router.asked, dns.asked) == before
    assert [statuses(crawl(cid, reveal_links=True))[url] for url in cited] == ["missing"] * 3


def test_a_name_is_followed_to_its_newest_record(crawl, site, router, web, tmp_path, domain):
    key, cited = NameKey(), web.block(unique())
    old, new = (
        web.folder(tmp_path / name, {"index.jsonld": entity(cited, title=domain + name)})
        for name in ("old", "new")
    )
    key.put(router, key.record(old))
    report = crawl(root := web.block(unique(key.url, web.block(unique()))), gateways=[web.url])
    assert passed(report)
    published = {url for url, grade in grades(report).items() if grade == "published"}
    assert (published, len(report.documents)) == ({key.url, f"{key.url}/index.jsonld", cited}, 5)
    assert router.asked.count(f"/routing/v1/ipns/{key.cid}") == 1
    key.put(router, key.record(new, 1))
    assert crawl(root, gateways=[web.url]).stored == 1
    assert titles(site, domain) == [f"{domain}new"]
    with pytest.raises(Refused, match="not trusted"):
        crawl(key.url, grounded=True)
    for url in (f"ipns://{key.peer}/index.jsonld", f"/ipns/{key.cid}/index.jsonld"):
        assert json.loads(cat(site, url))["title"] == f"{domain}new"
    with anyone(site) as http:
        assert http.get(f"/ipfs/ipns/{key.cid}").status_code == 400


def test_an_outdated_source_does_not_turn_a_name_back(new_site, router, web):
    site = new_site({"ipfs": {"routers": [router.url], "gateways": [web.url]}})
    key, urls = NameKey(), [web.block(entity(title=str(number))) for number in range(3)]

    def title_after(number, sequence):
        return json.loads(cat(site, key.put(router, key.record(urls[number], sequence))))["title"]

    assert [title_after(0, 0), title_after(1, 2**63), title_after(0, 0)] == ["0", "1", "1"]
    site.stop()
    site.start().ready()
    assert [title_after(0, 5), title_after(2, 2**63 + 1), title_after(1, 2**63)] == ["1", "2", "2"]


async def test_the_highest_sequence_wins_whoever_answers_first(autojump_clock):
    key, cids = NameKey(), [Cid.of(RAW, bytes([n])) for n in range(3)]

    class Holder:
        name = "holder"

        def __init__(self, sequence, delay):
            self.record, self.delay = key.record(f"ipfs://{cids[sequence]}", sequence), delay

        async def ipns_record(self, _):
            await trio.sleep(self.delay)
            return self.record

    names = IpnsResolver([Holder(0, 0), Holder(2, 0.5), Holder(1, 1), Holder(0, 1e9)], None)
    assert (await names.resolve(IpnsPath.read(key.url))).root == cids[2]


def test_a_record_that_is_forged_or_expired_is_not_followed(crawl, router, web):
    target, keys = web.block(unique()), [NameKey() for _ in range(6)]
    expected = {
        keys[0].put(router, NameKey().record(target)): "corrupt",
        keys[1].put(router, keys[1].record(target).replace(b"2999", b"2998")): "corrupt",
        keys[2].put(router, b"\x0a\x01x" + keys[2].record(target)): "corrupt",
        keys[3].put(router, keys[3].record(target, until="2020-01-01T00:00:00Z")): "missing",
        keys[4].put(router, keys[4].record(keys[4].url)): "unreadable",
        keys[5].url: "missing",
        "ipns://nothing": "unreadable",
    }
    router.put(f"/routing/v1/ipns/{keys[5].cid}", "not found", "text/plain")
    report = crawl(root := web.block(unique(*expected)), gateways=[web.url])
    assert statuses(report) == {root: "ok", **expected}
    assert path_of(target) not in web.asked
    web.put(f"/ipns/{keys[0].cid}?format=ipns-record", keys[0].record(target), RECORD)
    assert passed(crawl(keys[0].url, gateways=[web.url]))


def test_dnslink_is_followed_through_other_names(crawl, router, dns, web, tmp_path):
    folder, key = web.folder(tmp_path, {"a/b/c.jsonld": unique()}), NameKey()
    dns.link("key.example", key.put(router, key.record(f"{folder}/a")))
    url = dns.link("lab.example", "ipns://key.example/b") + "/c.jsonld"
    report = crawl(url, gateways=[web.url])
    assert (passed(report), grades(report)) == (True, {url: "published"})
    two = dns.link("two.example", folder, key.url)
    assert "2 DNSLink records" in crawl(two).documents[0].reason
    assert statuses(crawl("/ipns/none.example")) == {"ipns://none.example": "missing"}


async def test_a_site_that_fetches_nothing_public_asks_no_dns_server():
    with pytest.raises(ForbiddenAddress):
        await DnsLinks([], 1, public=False).target("lab.example")


def test_the_spellings_of_a_name():
    assert IpnsPath.read("IPNS://Bücher.Example./a%20b/../c") == ("xn--bcher-kva.example", ("c",))
    for name in ("", "a", "a..b", "a b.c", str(Cid.of(RAW, b"")), "1" * 99, "\udc80.a"):
        with pytest.raises(BadRequest):
            IpnsPath.of(name, [])


def test_doctor_tries_each_source(new_site, site, router, dns, web):
    web.put("/routing/v1/providers/" + str(Cid.of(RAW, b"")), "<html>", "text/html")
    ipfs = {"gateways": [site.home.api_url(), web.url], "routers": [router.url, web.url]}
    ipfs |= {"peers": [site.client.status().address], "resolvers": [dns.host], "kubo": web.url}
    found = json.loads(done(new_site({"ipfs": ipfs}, start=False).run("doctor", "--json")))
    lines = [(one["state"], web.url in one["detail"]) for one in found if one["subject"] == "ipfs"]
    assert sorted(lines) == [("ok", False)] * 4 + [("warning", True)] * 3, found
