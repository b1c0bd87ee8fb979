"""The fetcher, against a server of the test's own on loopback. Nothing else is ever contacted."""

import gzip
import ssl
import threading
import tracemalloc
import zlib
from contextlib import suppress

import httpx
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from factmesh.config.limits import Limits
from factmesh.errors import Refused, TooLarge, Unavailable
from factmesh.fetch import Fetcher, FetchSettings, is_public, wire
from factmesh.fetch.location import Location
from tests.node.certificates import certify
from tests.support import QuietHandler, WebServer


class Handler(QuietHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        status, headers, body = self.server.pages[self.path]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)


class Server(WebServer):
    def __init__(self):
        super().__init__(Handler)
        self.pages, self.requests = {}, []

    def page(self, body=b"{}", status=200, **headers):
        path = f"/{len(self.pages)}"
        self.pages[path] = status, {k.replace("_", "-"): v for k, v in headers.items()}, body
        return f"http://{self.host}{path}"

    async def get(self, url, **limits):
        return await Fetcher(FetchSettings(False, (self.host,)), Limits(**limits)).get(url, "a/b")


@pytest.fixture
def server():
    with Server().serving() as server:
        yield server


@pytest.fixture
def other():
    with Server().serving() as server:
        yield server


def fetcher(*hosts):
    return Fetcher(FetchSettings(allow_hosts=hosts), Limits())


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "127.0.0.1", "10.1.2.3", "172.31.0.1", "192.168.1.1", "169.254.0.1"),
        *("100.64.0.1", "192.0.0.100", "192.0.2.1", "192.88.99.1", "198.18.0.1", "224.0.0.1"),
        *("240.0.0.1", "255.255.255.255", "::", "::1", "fe80::1%lo", "fd00::1", "fec0::1"),
        *("ff0e::1", "2001:db8::1", "3fff::1", "2001::1", "::10.0.0.1", "::ffff:10.0.0.1"),
        *("64:ff9b::10.0.0.1", "64:ff9b:1::1", "2002:a00:1::", "::ffff:0.0.0.0"),
    ],
)
def test_addresses_that_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize(
    "address", ["1.2.3.4", "172.32.0.1", "2a00::1", "::ffff:1.2.3.4", "64:ff9b::1.2.3.4"]
)
def test_addresses_that_are_public(address):
    assert is_public(address)


@given(
    st.sampled_from(
        [
            "http://a.example",
            "https://a.example:443",
            "http://127.0.0.1:81",
            "http://A.xn--zwlf-6qa.example:080",
            "http://a.example:",
        ]
    ),
    st.lists(st.sampled_from([*"/?#%=&~-_. aZé", "/a", "/b.c", "/..", "/.", "?x=1"]), max_size=6),
)
def test_a_url_is_read_as_httpx_reads_it(host, rest):
    url = f"{host}/{''.join(rest)}"
    assert Location.read(url) == Location.of(httpx.URL(url))


async def test_an_allowed_host_is_fetched(server):
    link = '</context>; rel="alternate"'
    url = server.page(b"[1]", Content_Type="Application/JSON; charset=utf-8", Link=link)
    fetched = await server.get(url)
    assert (fetched.url, fetched.media_type, fetched.body) == (url, "application/json", b"[1]")
    assert fetched.links == [{"url": "/context", "rel": "alternate"}]
    assert (server.requests[0]["Accept"], server.requests[0]["Host"]) == ("a/b", server.host)


@pytest.mark.parametrize(
    ("headers", "says_goodbye", "is_whole"),
    [({}, True, True), ({}, False, False), ({"Content_Length": "2"}, False, True)],
)
async def test_only_a_length_or_tls_can_end_an_https_body(
    tmp_path, monkeypatch, headers, says_goodbye, is_whole
):
    monkeypatch.setenv("SSL_CERT_FILE", str(certify(tmp_path)))
    monkeypatch.setattr(wire, "_tls", wire._tls.__wrapped__)  # The cached one trusts no test's key.
    server, tls = Server(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    server.socket = tls.wrap_socket(server.socket, server_side=True)

    def shut_down(connection):
        with connection, suppress(OSError):
            if says_goodbye:
                connection.unwrap()

    server.shutdown_request = shut_down
    with server.serving():
        url = server.page(**headers).replace("http", "https")
        if is_whole:
            assert (await server.get(url)).body == b"{}"
        else:
            with pytest.raises(Unavailable, match="hung up"):
                await server.get(url)


async def test_a_host_may_be_allowed_on_every_port(server):
    assert (await fetcher("127.0.0.1").get(server.page(), "a/b")).body == b"{}"


async def test_an_ipv6_host_is_allowed_in_brackets(server):
    mapped = f"[::ffff:127.0.0.1]:{server.server_port}"
    try:
        assert (await fetcher(mapped).get(server.page().replace(server.host, mapped), "a/b")).body
    except Unavailable:
        assert not server.requests  # It passed the guard, on a machine with no IPv6.


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
async def test_a_private_address_is_refused_under_any_name(server, name):
    with pytest.raises(Refused, match="private address"):
        await fetcher().get(server.page().replace("127.0.0.1", name), "a/b")
    assert not server.requests


async def test_a_redirect_to_a_private_address_is_refused(server, other):
    url = server.page(status=302, Location=other.page())
    with pytest.raises(Refused, match="private address"):
        await fetcher(server.host).get(url, "a/b")
    assert (len(server.requests), other.requests) == (1, [])


async def test_with_public_fetching_off_only_allowed_hosts_are_asked(server, other):
    with pytest.raises(Refused, match=r"fetch\.public"):
        await server.get(other.page())
    assert not other.requests


async def test_the_address_that_was_checked_is_the_one_connected_to(server, monkeypatch):
    asked = []

    async def look_up(host, port, **_):
        asked.append(host)
        return [(None, None, None, "", ("127.0.0.1", port))]

    monkeypatch.setattr(trio.socket, "getaddrinfo", look_up)
    await fetcher("localhost").get(server.page().replace("127.0.0.1", "localhost"), "a/b")
    assert asked.count(b"localhost") + asked.count("localhost") == 1
    assert server.requests[0]["Host"] == f"localhost:{server.server_port}"


async def test_a_proxy_in_the_environment_is_not_used(server, other, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://{other.host}")
    monkeypatch.setenv("no_proxy", "")
    await server.get(server.page())
    assert (len(server.requests), other.requests) == (1, [])


async def test_a_local_file_is_not_read_even_by_redirect(server, tmp_path):
    (file := tmp_path / "context.json").write_text("{}")
    for url in (file.as_uri(), server.page(status=302, Location=file.as_uri())):
        with pytest.raises(Refused, match="Only http and https"):
            await server.get(url)


@pytest.mark.parametrize("url", ["", "http://", "http://a:b/", "http://\ud800/"])
async def test_what_is_no_url_is_refused(server, url):
    with pytest.raises(Refused, match="URL"):
        await server.get(url)


async def test_a_port_past_the_last_does_not_wrap_around(server):
    with pytest.raises(Refused, match="no port"):
        await fetcher("127.0.0.1").get(f"http://127.0.0.1:{server.server_port + 65536}/", "a/b")


async def test_the_limit_on_redirects(server):
    last = url = server.page()
    for status in (301, 303, 308):
        url = server.page(status=status, Location=url.rpartition("/")[2])
    assert (await server.get(url, fetch_redirects=3)).url == last
    with pytest.raises(Refused, match="more than 2 times"):
        await server.get(url, fetch_redirects=2)


@pytest.mark.parametrize(
    ("coding", "encode"), [("identity", bytes), ("gzip", gzip.compress), ("deflate", zlib.compress)]
)
async def test_the_limit_on_size(server, coding, encode):
    url = server.page(encode(bytes(1000)), Content_Encoding=coding)
    assert (await server.get(url, fetch_bytes=1000)).body == bytes(1000)
    with pytest.raises(TooLarge, match="fetch_bytes is 999"):
        await server.get(url, fetch_bytes=999)


async def test_an_endless_body_is_cut_off(server):
    with pytest.raises(TooLarge):
        await server.get(server.page(iter(lambda: bytes(4096), None)), fetch_bytes=100_000)


async def test_a_compressed_body_is_not_inflated_past_the_limit(server):
    url = server.page(gzip.compress(bytes(40 << 20)), Content_Encoding="gzip")
    await server.get(server.page())
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            await server.get(url, fetch_bytes=100_000)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        ("gzip, gzip", gzip.compress(gzip.compress(b"{}"))),
        ("gzip", gzip.compress(b"{}")[:-4]),
        ("gzip", gzip.compress(b"{") + gzip.compress(b"}")),
        ("gzip", b"{}"),
    ],
    ids=["nested", "cut", "two members", "plain"],
)
async def test_other_compressed_bodies_are_refused(server, coding, body):
    with pytest.raises(Refused, match="gzip"):
        await server.get(server.page(body, Content_Encoding=coding))


async def test_a_body_that_trickles_is_given_up(server):
    ended = threading.Event()
    url = server.page(iter(lambda: b"" if ended.wait(0.01) else b" ", b""))
    try:
        with pytest.raises(Unavailable, match=r"over 0\.5 s|cannot be reached"):
            await server.get(url, fetch_seconds=0.5)
    finally:
        ended.set()


async def test_a_body_that_is_cut_short_is_not_taken_for_whole(server):
    with pytest.raises(Unavailable, match="cannot be reached"):
        await server.get(server.page(Content_Length="100"))


@pytest.mark.parametrize(
    ("status", "error"), [(404, Refused), (302, Refused), (429, Unavailable), (503, Unavailable)]
)
async def test_a_status_says_whether_to_try_again(server, status, error):
    with pytest.raises(error, match=f"answers {status}"):
        await server.get(server.page(status=status))
