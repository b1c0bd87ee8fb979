"""The trustless gateway and /fact.claims, as a stranger sees them."""

import socket
import tracemalloc
from contextlib import ExitStack, closing
from urllib.parse import urljoin

import httpx
import libipld
import psutil
import pytest
from libp2p.bitswap.pb.bitswap_pb2 import Message

from factmesh.config.limits import Limits
from factmesh.errors import Refused
from factmesh.ipfs import Cid
from factmesh.ipfs.car import car_header
from factmesh.ipfs.cid import CHUNK_BYTES, DAG_CBOR, DAG_PB
from factmesh.node.ipfs.claims import PAGE
from factmesh.node.ipfs.public_blocks import PublicBlocks
from factmesh.p2p.bitswap import _PeerState, _read
from factmesh.store import Database, Log
from tests.ipfs.steps import (
    anyone,
    car_of,
    cids_in,
    cids_of,
    file_node,
    large_message,
    linking,
    noise,
    raw,
)
from tests.node.maintenance.steps import sql
from tests.node.steps import fresh, message, problem
from tests.support import wait_for

RAW_TYPE, CAR_TYPE = "application/vnd.ipld.raw", "application/vnd.ipld.car"
DATA = bytes(CHUNK_BYTES) + noise(CHUNK_BYTES) + bytes(CHUNK_BYTES) + b"end"
FILE, ZEROS, MIDDLE, _, END = cids_of(DATA)


@pytest.fixture(scope="module")
def root(site, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("folder")).joinpath("file").write_bytes(DATA)
    site.client.open_domain("files")
    return site.client.ipfs_add(folder, domain="files").roots[0]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", [FILE, ZEROS, MIDDLE, END]),
        ("car-dups=y", [FILE, ZEROS, MIDDLE, ZEROS, END]),
        ("dag-scope=entity", [FILE, ZEROS, MIDDLE, END]),
        ("dag-scope=block", [FILE]),
        ("entity-bytes=0:0", [FILE, ZEROS]),
        (f"entity-bytes={CHUNK_BYTES}:{2 * CHUNK_BYTES - 1}", [FILE, MIDDLE]),
        (f"entity-bytes={CHUNK_BYTES}:-4", [FILE, MIDDLE, ZEROS]),
        ("entity-bytes=-3:*", [FILE, END]),
        ("entity-bytes=-9999999:9999999", [FILE, ZEROS, MIDDLE, END]),
        ("entity-bytes=9999999:*", [FILE]),
        ("entity-bytes=5:4", [FILE]),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_a_car_holds_the_path_and_then_what_is_in_scope(stranger, root, query, expected):
    assert cids_in(stranger.get(f"/ipfs/{root}/file?format=car&{query}").content) == [
        root,
        *expected,
    ]


@pytest.mark.parametrize("query", ["dag-scope=entity", "entity-bytes=0:*", "dag-scope=block"])
def test_a_folder_as_an_entity_is_its_listing(stranger, root, query):
    assert cids_in(stranger.get(f"/ipfs/{root}?format=car&{query}").content) == [root]


def test_headers(stranger, root):
    block = stranger.get(f"/ipfs/{END}", headers={"Accept": RAW_TYPE})
    assert (block.content, block.headers["Content-Type"]) == (b"end", RAW_TYPE)
    assert block.headers["Content-Disposition"] == f'attachment; filename="{END}.bin"'
    assert block.headers["Content-Location"] == f"/ipfs/{END}?format=raw"
    assert block.headers["X-Content-Type-Options"] == "nosniff"
    head = stranger.head(f"/ipfs/{END}?format=raw", headers={"Accept": CAR_TYPE})
    assert (head.content, head.headers["Content-Length"]) == (b"", "3")
    known = {"If-None-Match": block.headers["Etag"]}
    assert stranger.get(f"/ipfs/{END}?format=raw", headers=known).status_code == 304
    car = stranger.get(f"/ipfs/{root}", headers={"Accept": f"{CAR_TYPE}; version=1; dups=y"})
    assert car.headers["Content-Type"] == f"{CAR_TYPE}; version=1; order=dfs; dups=y"
    assert car.headers["Content-Location"] == f"/ipfs/{root}?format=car&car-dups=y"
    assert head.headers["Content-Location"] == block.headers["Content-Location"]
    ranked = {"Accept": f"{CAR_TYPE};dups=n;q=0.5, {CAR_TYPE};dups=y"}
    assert stranger.head(f"/ipfs/{root}", headers=ranked).headers["Content-Type"][-1] == "y"
    assert stranger.get(f"/ipfs/{END}", headers={"If-None-Match": "*"}).status_code == 304
    queries = ["", "dag-scope=block", "entity-bytes=0:1", "car-dups=y"]
    tags = {stranger.head(f"/ipfs/{FILE}?format=car&{one}").headers["Etag"] for one in queries}
    assert len(tags) == len(queries)
    assert stranger.get(f"/ipfs/{root}/file").content == DATA


@pytest.mark.parametrize(
    ("variants", "dups"),
    [
        ("order=foo, CAR;order=dfs;dups=y;q=0.5", "y"),
        ("version=3, CAR;dups=y;q=0.5", "y"),
        ('version="1";dups="y"', "y"),
        ("order=foo;dups=y", "y"),
        ("dups=n, CAR;dups=y;q=0", "n"),
    ],
)
def test_the_best_variant_of_a_car_that_can_be_given_is_chosen(stranger, root, variants, dups):
    accept = {"Accept": f"CAR;{variants}".replace("CAR", CAR_TYPE)}
    reply = stranger.head(f"/ipfs/{root}", headers=accept)
    assert reply.headers["Content-Type"] == f"{CAR_TYPE}; version=1; order=dfs; dups={dups}"


def test_a_path_that_ends_inside_a_block_has_only_what_lies_under_it(site, stranger, public):
    absent, one, two = (raw(noise(9)) for _ in range(3))
    links = [bytes(cid) for cid, _ in (absent, one, two)]
    data = libipld.encode_dag_cbor({"a": links[0], "b": {"c": [links[1]], "d": links[2]}})
    site.client.ipfs_import(car_of(top := (Cid.of(DAG_CBOR, data), data), one, two), domain=public)
    assert stranger.get(f"/ipfs/{top[0]}/b?format=car").content == car_of(top, one, two)
    assert stranger.get(f"/ipfs/{top[0]}/b/c?format=car").content == car_of(top, one)


@pytest.mark.parametrize(("codec", "status"), [(DAG_PB, 404), (0x78, 400)])
def test_a_block_that_cannot_be_read_is_given_only_raw(site, stranger, public, codec, status):
    cid = Cid.of(codec, data := b"\xff" * 11 + noise(9))
    site.client.ipfs_import(car_of((cid, data)), domain=public)
    assert stranger.get(f"/ipfs/{cid}?format=raw").content == data
    problem(stranger.get(f"/ipfs/{cid}/a?format=car"), status)


def test_the_probe(stranger):
    assert stranger.get("/ipfs/bafkqaaa?format=raw").content == b""
    assert stranger.get("/ipfs/bafkqaaa?format=car").content == car_header([Cid.read("bafkqaaa")])
    assert stranger.head("/ipfs/bafkqaaa").status_code == 200


def test_refusals(stranger, root):
    for path in ("", "x", f"{root}", f"{FILE}?format=tar", f"{FILE}?format=car&entity-bytes=1"):
        problem(stranger.get(f"/ipfs/{path}"), 400)
    problem(stranger.get(f"/ipfs/{root}/%FF?format=car"), 404)
    for accept in ("text/html", f"{CAR_TYPE};version=2"):
        problem(stranger.get(f"/ipfs/{root}", headers={"Accept": accept}), 406)
    problem(stranger.get(f"/ipfs/{END}", headers={"Service-Worker": "script"}), 400)
    cached = {"Cache-Control": "only-if-cached"}
    problem(stranger.get(f"/ipfs/{raw(noise(9))[0]}", headers=cached), 412)


def test_a_file_with_a_block_missing_is_never_given_as_whole(site, stranger, public):
    here, absent = raw(noise(CHUNK_BYTES)), raw(noise(9))
    node = file_node([(here[0], CHUNK_BYTES), (absent[0], 9)])
    site.client.ipfs_import(car_of(node, here), domain=public)
    with pytest.raises(httpx.RemoteProtocolError):
        stranger.get(f"/ipfs/{node[0]}")
    assert stranger.get(f"/ipfs/{node[0]}?format=car").content == car_of(node, here)


def test_large_assertions_and_attachments_are_served_from_any_block_on(site, stranger, public):
    file = noise(2 * CHUNK_BYTES + 1)
    cid = site.client.publish(large_message(), domain=public, attach=[site.client.add_object(file)])
    for data in (site.client.get(cid, format="nquads"), file):
        first, *leaves = cids_of(data)
        parts = [stranger.get(f"/ipfs/{leaf}?format=raw").content for leaf in leaves]
        assert b"".join(parts) == data
        assert cids_in(stranger.get(f"/ipfs/{first}?format=car").content) == [first, *leaves]
    later = site.client.publish(large_message(), domain=public)
    site.client.ipfs_import(car_of(index := linking(it=Cid.read(later))), domain=public)
    assert stranger.get(f"/ipfs/{index[0]}/it").content == site.client.get(later, format="nquads")


def test_fact_claims_comes_in_pages(site, stranger, public):
    lines = [message(fresh()) for _ in range(PAGE + 5)]
    gone, *cids = [one.cid for one in site.client.publish_many(lines, domain=public)]
    notice, url, listed = site.client.retract(gone), f"{stranger.base_url}/fact.claims", []
    while url:
        members = stranger.get(url).json()["members"]
        assert len(members) <= PAGE + 1
        url = None if members[-1].startswith("ipfs:") else urljoin(url, members.pop())
        listed += [one.removeprefix("ipfs://") for one in members]
    assert listed[-len(cids) - 1 :] == [*cids, notice]
    assert gone not in listed


def test_endless_downloads_that_nobody_reads_keep_no_one_out(new_site):
    site = new_site({"limits": {"peer_silence_seconds": 3, "public_bytes_per_second": 1 << 30}})
    blocks, size = [raw(bytes(CHUNK_BYTES))], CHUNK_BYTES
    for _ in range(3):
        blocks.insert(0, file_node([(blocks[0][0], size)] * 1000))
        size *= 1000
    site.client.open_domain("open")
    site.client.ipfs_import(car_of(*blocks), domain="open")
    with anyone(site) as http, ExitStack() as stack:

        def start(query=""):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", http.base_url.port)))
            link.sendall(
                f"GET /ipfs/{blocks[0][0]}{query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
            )
            return link

        repeats = start("?format=car&entity-bytes=0:*")  # All but four of its blocks are.
        assert repeats.recv(12)[-3:] == b"200"
        links = [start() for _ in range(100)]
        assert b"429" in (link.recv(12)[-3:] for link in links)
        assert site.client.publish(message(fresh()))
        url = f"/ipfs/{blocks[-1][0]}"
        wait_for("room", lambda: http.get(url).status_code == 200)
    site.stop_cleanly()


def test_a_client_that_has_stopped_reading_is_cut_off(new_site):
    site = new_site({"limits": {"request_seconds": 2, "public_bytes_per_second": 1 << 30}})
    site.client.open_domain("d")
    (cid,) = site.client.ipfs_add(bytes(32 << 20), domain="d").roots
    daemon, url = psutil.Process(site.process.pid), httpx.URL(site.home.api_url())
    with socket.create_connection((url.host, url.port)) as client:
        client.sendall(f"GET /ipfs/{cid} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert client.recv(12) == b"HTTP/1.1 200"
        ours = client.getsockname()
        wait_for("the cut", lambda: all(one.raddr != ours for one in daemon.net_connections()))
        wait_for("its place", lambda: "factmesh_gateway_downloads 0.0" in site.client.metrics())
    assert "Traceback" not in site.output.read_text()


def test_a_large_assertion_is_judged_without_being_read(site, public):
    cid = site.client.publish(message(fresh(), "x" * (4 << 20)), domain=public)
    with closing(Database(site.home.log)) as database:
        public_blocks, position = (
            PublicBlocks(database, site.id, Limits()),
            Log(database.reader).position_of(cid),
        )
        tracemalloc.start()
        try:
            assert public_blocks.standing(position) == (True, True, False, cid)
            assert tracemalloc.get_traced_memory()[1] < 1 << 20
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("size", [10, 2 * CHUNK_BYTES])
def test_a_copy_of_any_size_is_public_only_under_its_licence(site, new_site, size):
    source, domain = new_site(), f"copies-{size}"
    licence = "https://creativecommons.org/licenses/by/4.0/"
    original = source.client.publish(message(fresh(), "x" * size), domain="water")
    terms = {"licence": licence, "allow_forwarding": True, "allow_public": True}
    site.client.accept(source.client.offer(site.id, "water", **terms).ticket)
    wait_for("it", lambda: site.client.ask(f"ASK {{ GRAPH <ipfs://{original}> {{ ?s ?p ?o }} }}"))
    copy = site.client.republish(original, domain=domain)
    site.client.open_domain(domain)
    with anyone(site) as http:
        assert http.get(f"/ipfs/{copy}").status_code == 404
        site.client.describe_domain(domain, licence=licence)
        assert http.get(f"/ipfs/{copy}").status_code == 200


def test_bitswap_answers_the_most_wanted_first():
    wants = Message()
    for priority in (1, 3, 2):
        wants.wantlist.entries.add(block=bytes([priority]), priority=priority)
    assert [one.cid[0] for one in _read(_PeerState(), wants.SerializeToString())] == [3, 2, 1]


def test_a_car_that_is_refused_leaves_no_block(site):
    blocks = [raw(noise(1 << 20)) for _ in range(17)]
    with pytest.raises(Refused, match="cut short"):
        site.client.ipfs_import(car_of(*blocks)[:-1])
    assert sql(site, "SELECT 1 FROM blocks WHERE hash = ?", blocks[0][0].multihash) == []
