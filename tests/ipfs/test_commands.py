"""`factmesh ipfs`, on the gateway conformance CARs and on files of our own."""

import json
import os
import re

import pytest

from factmesh.errors import NotFound, Refused, TooLarge
from factmesh.ipfs import file_cid
from tests.ipfs.steps import car_of, cat, cids_in, file_node, noise, output_of, raw
from tests.node.steps import UNKNOWN_CID, done, held, refused
from tests.support import public_data

ASCII, HELLO = b"hello application/vnd.ipld.car\n", b"hello world\n"
CONTENTS = {
    "gateway-raw-block.car": {"dir/ascii.txt": b"hello application/vnd.ipld.raw\n"},
    "dir_listing/fixtures.car": {"ą/ę/file-źł.txt": b"I am a txt file on path with utf8\n"},
    "path_gateway_unixfs/dir-with-files.car": {"ascii-copy.txt": ASCII, "multiblock.txt": 1026},
    "path_gateway_unixfs/dir-with-percent-encoded-filename.car": {
        "Portugal%2C+España=Peninsula Ibérica.txt": b"hello from a percent encoded filename\n"
    },
    "path_gateway_unixfs/symlink.car": {"foo": b"content\n"},
    "path_gateway_dag/dag-pb.car": {
        "foo/bar.txt": b"Hello, world!\n",
        "foo.txt": b"Hello, IPFS!\n",
    },
    "path_gateway_dag/dag-json-traversal.car": {"foo/link/bar": b'{"hello":"this is not a link"}'},
    "path_gateway_dag/dag-cbor-traversal.car": {"foo/link/bar": b'{"hello":"this is not a link"}'},
    "path_gateway_dag/plain-json.car": {"": 26},
    "trustless_gateway_car/dir-with-dag-cbor-with-links.car": {
        "document/files/single": HELLO,
        "document/files/multiblock": 1026,
    },
    "trustless_gateway_car/single-layer-hamt-with-multi-block-files.car": {
        "1.txt": 1026,
        "686.txt": 1026,
        "1000.txt": 1026,
    },
    "trustless_gateway_car/subdir-with-mixed-block-files.car": {"subdir/multiblock.txt": 1026},
    "trustless_gateway_car/subdir-with-two-single-block-files.car": {"subdir/hello.txt": HELLO},
}
INCOMPLETE = "trustless_gateway_car/file-3k-and-3-blocks-missing-block.car"


def described(name):
    """The CAR, and its count of blocks and its root as the data's own notes give them."""
    folder = public_data("ipfs")
    row = re.search(rf"\| {name} \| \d+ \| (\d+) \| `(\w+)`", (folder / "SOURCE.md").read_text())
    return folder / "gateway-conformance" / name, int(row[1]), row[2]


def test_no_car_is_left_out():
    folder = public_data("ipfs") / "gateway-conformance"
    assert {str(one.relative_to(folder)) for one in folder.rglob("*.car")} == {
        *CONTENTS,
        INCOMPLETE,
    }


@pytest.mark.parametrize("name", CONTENTS)
def test_a_car_is_imported_read_and_exported(site, name):
    path, count, root = described(name)
    added = json.loads(done(site.run("ipfs", "import", path, "--json")))
    assert (added["roots"], added["blocks"], added["missing"]) == ([root], count, [])
    for inside, expected in CONTENTS[name].items():
        data = cat(site, f"{root}/{inside}")
        assert (len(data) if isinstance(expected, int) else data) == expected
    exported = b"".join(site.client.ipfs_export(root))
    assert sorted(cids_in(exported)) == sorted(cids_in(path.read_bytes()))


def test_the_missing_block_is_named_and_no_output_is_lost(site, tmp_path):
    path, _, root = described(INCOMPLETE)
    missing = "QmSNLTo6Wv9dfroVaw7MFYjLqf9ho7PKrgsjdzYDtv8h1W"
    imported = site.run("ipfs", "import", path)
    assert done(imported) == root
    assert missing in imported.stderr
    refused(site.run("ipfs", "cat", root), missing)
    (output := tmp_path / "old.car").write_text("kept")
    refused(site.run("ipfs", "export", root, "-o", output), missing)
    assert (list(tmp_path.iterdir()), output.read_text()) == ([output], "kept")


def test_a_file_goes_round_by_pipes_and_by_files(site, tmp_path):
    data = noise(600_000)
    cid = output_of(site, "ipfs", "add", "-", stdin=data).decode().strip()
    assert cid == file_cid(data)
    assert output_of(site, "ipfs", "cat", f"ipfs://{cid}") == data
    done(site.run("ipfs", "export", cid, "-o", tmp_path / "a.car"))
    car = (tmp_path / "a.car").read_bytes()
    assert output_of(site, "ipfs", "export", cid) == car
    before = held(site)
    assert output_of(site, "ipfs", "import", "-", stdin=car).decode().strip() == cid
    assert held(site) == before


def test_odd_names_are_found_by_path_and_by_url(site, tmp_path):
    names = {
        b"a#b?.txt": "a%23b%3F.txt",
        b"%2C": "%252C",
        b"caf\xe9": "caf%E9",
        b"caf\xe8": "caf%E8",
    }
    names |= {b"two\nlines ": "two%0Alines%20", "é".encode(): "é"}
    for name in names:
        (tmp_path / os.fsdecode(name)).write_bytes(name)
    (tmp_path / "link").symlink_to("é")
    (root,) = site.client.ipfs_add(tmp_path).roots
    for name, in_url in names.items():
        assert cat(site, f"/ipfs/{root}/{os.fsdecode(name)}") == name
        assert cat(site, f"ipfs://{root}/{in_url}") == name
    refused(site.run("ipfs", "cat", root), "It is a folder", "a#b?.txt")
    with pytest.raises(Refused, match="symlink to é"):
        cat(site, f"{root}/link")
    with pytest.raises(NotFound, match="There is no 'else'"):
        cat(site, f"{root}/else")


def test_mistakes_get_their_cause_and_store_nothing(site, tmp_path):
    before, block = held(site), raw(noise(9))
    os.mkfifo(tmp_path / "pipe")
    refused(site.run("ipfs", "add", tmp_path), "pipe is a socket, a pipe or a device")
    refused(site.run("ipfs", "add", tmp_path / "none"), "none: No such file")
    refused(site.run("ipfs", "cat", "https://example.org/a"), "not an IPFS path")
    refused(site.run("ipfs", "export", UNKNOWN_CID, "-o", tmp_path / "no/a.car"), "no: No such")
    for car in (b"", b"text, and no CAR\n" * 20, car_of(block)[:-1], car_of((block[0], b"x"))):
        with pytest.raises(Refused, match=r"CAR|do not match"):
            site.client.ipfs_import(car)
    assert held(site) == before


def test_a_file_that_lies_about_its_size_gives_no_byte(site):
    leaf = raw(noise(9))
    for size, error in ((8, "not the part of a file"), (1 << 50, "ipfs_bytes")):
        node = file_node([(leaf[0], 9), (leaf[0], size)])
        site.client.ipfs_import(car_of(node, leaf))
        with pytest.raises(Refused, match=error):
            next(site.client.ipfs_cat(str(node[0])))


def test_the_limit_on_size(new_site):
    site = new_site({"limits": {"ipfs_bytes": 500_000}})
    with pytest.raises(TooLarge, match="ipfs_bytes"):
        site.client.ipfs_add(noise(500_001))
    assert held(site) == 0
