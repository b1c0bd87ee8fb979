"""A source that misbehaves is passed over for the next, and nothing false is stored."""

import sqlite3
import threading
from contextlib import closing, contextmanager, suppress
from itertools import count

import pytest

from factmesh.errors import Refused
from factmesh.ipfs import Cid
from factmesh.ipfs.car import car_header, car_section
from factmesh.ipfs.cid import CHUNK_BYTES
from factmesh.ipfs.importer import file_blocks
from tests.ipfs.peers import peer_that
from tests.ipfs.steps import car_of, cat, file_node, noise, raw
from tests.support import QuietHandler, WebServer, wait_for

LIMITS = {"ipfs_bytes": 64 << 20, "fetch_seconds": 200}


@pytest.fixture(scope="module")
def site(module_site):
    return module_site({"limits": LIMITS})


@contextmanager
def gateway(blocks, block=None, car=None):
    """`block` and `car` give the pieces of an answer. A number is a pause."""
    over = threading.Event()

    class Handler(QuietHandler):
        def do_GET(self):
            requests.append(self.path)
            data = dict(blocks)[Cid.read(self.path[6:].partition("?")[0])]
            if "format=car" in self.path:
                pieces = car(blocks) if car else [car_of(*blocks)]
            else:
                pieces = block(data) if block else [data]
            with suppress(OSError):
                self.send_response(200)
                self.end_headers()
                for piece in pieces:
                    if isinstance(piece, bytes):
                        self.wfile.write(piece)
                    elif over.wait(piece):
                        return

    requests = []
    with WebServer(Handler).serving() as server:
        try:
            yield server.url, requests
        finally:
            over.set()


def stored(site):
    with closing(sqlite3.connect(f"{site.home.log.as_uri()}?mode=ro", uri=True)) as db:
        return dict(db.execute("SELECT hash, data FROM blocks"))


def by_hash(blocks):
    return {cid.multihash: data for cid, data in blocks}


def endless(start, piece, pause):
    yield start
    for _ in count():
        yield from (piece(), pause)


BAD_BLOCKS = {
    "lies": lambda data: [data[::-1]],
    "cuts": lambda data: [data[:-1]],
    "stalls": lambda data: [999],
    "trickles": lambda data: endless(b"", lambda: b"x", 0.2),
    "floods": lambda data: endless(data, lambda: bytes(1 << 16), 0),
}
BAD_CARS = {
    "lies": lambda blocks: [car_of(blocks[0], (blocks[1][0], b"false"))],
    "cuts": lambda blocks: [car_of(*blocks)[:-5]],
    "ends early": lambda blocks: [car_of(*blocks[:2])],
    "is no CAR": lambda blocks: [b"<html>Sorry.</html>" * 9],
    "trickles": lambda blocks: endless(car_of(blocks[0]), lambda: car_section(*raw(noise(9))), 0.2),
    "floods": lambda blocks: endless(
        car_of(blocks[0]), lambda: car_section(*raw(noise(99_999))), 0
    ),
    "repeats": lambda blocks: endless(
        car_header([blocks[0][0]]), lambda: car_section(*blocks[1]), 0
    ),
}
WAYS = {f"a block that {how}": {"block": way} for how, way in BAD_BLOCKS.items()}
WAYS |= {f"a CAR that {how}": {"car": way} for how, way in BAD_CARS.items()}


@pytest.mark.parametrize("way", WAYS)
def test_a_bad_gateway_is_passed_over(site, way):
    blocks, before = file_blocks(data := noise(2 * CHUNK_BYTES + 9)), stored(site)
    with gateway(blocks, **WAYS[way]) as (bad, asked), gateway(blocks) as (good, _):
        assert cat(site, str(blocks[0][0]), gateways=[bad, good]) == data
    assert asked
    assert stored(site) == before | by_hash(blocks)


def test_with_only_a_liar_the_error_names_it_and_the_block(site):
    block, before = raw(noise(9)), stored(site)
    with gateway([block], BAD_BLOCKS["lies"]) as (url, _), pytest.raises(Refused) as error:
        cat(site, str(block[0]), gateways=[url])
    assert f"match {block[0]}. {url}: It sent other bytes." in str(error.value)
    assert stored(site) == before


def test_a_file_takes_two_requests_and_then_none(site):
    blocks = file_blocks(data := noise(5 * CHUNK_BYTES))
    with gateway(blocks) as (url, asked):
        for _ in range(2):
            assert cat(site, str(blocks[0][0]), gateways=[url]) == data
            assert len(asked) == 2


def test_a_file_past_the_limit_is_refused_on_its_first_block(site):
    node = file_node([(raw(b"")[0], LIMITS["ipfs_bytes"] + 1)])
    with gateway([node]) as (url, asked), pytest.raises(Refused, match="ipfs_bytes"):
        cat(site, str(node[0]), gateways=[url])
    assert len(asked) == 1


def test_bad_peers_are_passed_over_for_a_good_one(new_site):
    blocks, good = file_blocks(data := noise(2 * CHUNK_BYTES + 9)), new_site()
    good.client.open_domain("open")
    good.client.ipfs_add(data, domain="open")
    with (
        peer_that(lambda _: b"false") as liar,
        peer_that(lambda _: None) as silent,
        peer_that(lambda _: bytes(5 << 20)) as flooding,
    ):
        peers = [liar, silent, flooding, good.client.status().address]
        site = new_site({"limits": LIMITS, "ipfs": {"peers": peers}})
        assert cat(site, str(blocks[0][0])) == data
        assert stored(site) == by_hash(blocks)
        assert site.stop() == 0
    assert "Traceback" not in site.output.read_text()


def test_a_want_that_another_source_has_met_is_cancelled(new_site):
    first, second, cancelled = raw(noise(9)), raw(noise(9)), []
    with peer_that(dict([second]).get, cancelled.append) as peer, gateway([first]) as (url, _):
        site = new_site({"ipfs": {"peers": [peer]}})
        for cid, data in (first, second):
            assert cat(site, str(cid), gateways=[url]) == data
        wait_for("the cancel", lambda: cancelled)
    assert cancelled == [first[0]]


def test_the_cache_is_kept_to_its_limit_and_added_files_stay(new_site):
    site = new_site({"limits": {"cache_bytes": 2 * CHUNK_BYTES}})
    (own,) = site.client.ipfs_add(data := noise(3 * CHUNK_BYTES)).roots
    for _ in range(5):
        with gateway(blocks := file_blocks(noise(CHUNK_BYTES + 9))) as (url, _):
            cat(site, str(blocks[0][0]), gateways=[url])
    assert cat(site, own) == data
    assert sum(map(len, stored(site).values())) < len(data) + 2 * CHUNK_BYTES + 1000
