"""Blocks, CARs and requests that the IPFS tests share."""

import io
import random
import subprocess
import sys
import uuid

import httpx
import libipld

from factmesh.ipfs import Cid
from factmesh.ipfs.car import car_header, car_section, read_car
from factmesh.ipfs.cid import CHUNK_BYTES, DAG_CBOR, DAG_PB, RAW
from factmesh.ipfs.importer import _field, file_blocks
from tests.node.steps import fresh, message


def noise(size):
    """Bytes that no other test has."""
    return random.Random(uuid.uuid4().int).randbytes(size)


def large_message():
    return message(fresh(), noise(CHUNK_BYTES + 9).hex())


def raw(data):
    return Cid.of(RAW, data), data


def linking(**links):
    data = libipld.encode_dag_cbor({name: bytes(cid) for name, cid in links.items()})
    return Cid.of(DAG_CBOR, data), data


def file_node(parts, padding=b""):
    """From the CID and the stated size of each part."""
    unixfs = _field(1, 2) + b"".join(_field(4, size) for _, size in parts) + _field(15, padding)
    data = b"".join(_field(2, _field(1, bytes(cid))) for cid, _ in parts) + _field(1, unixfs)
    return Cid.of(DAG_PB, data), data


def car_of(*blocks):
    return car_header([blocks[0][0]]) + b"".join(car_section(*block) for block in blocks)


def cids_in(car):
    return [str(cid) for cid, _ in read_car(io.BytesIO(car))[1]]


def cids_of(data):
    return [str(cid) for cid, _ in file_blocks(data)]


def cat(site, url, **options):
    return b"".join(site.client.ipfs_cat(url, **options))


def output_of(site, *arguments, stdin=None):
    """The bytes that a command writes."""
    line = [sys.executable, "-m", "factmesh", "--home", site.home.path, *arguments]
    return subprocess.run(line, input=stdin, capture_output=True, check=True).stdout


def anyone(site):
    return httpx.Client(base_url=site.home.api_url(), timeout=120, trust_env=False)
