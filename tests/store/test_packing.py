"""The log stores assertions compressed, gives back the same bytes, and survives damage to them."""

import io
from contextlib import closing
from hashlib import sha256

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from factmesh.assertion import FM, Header, quads, seal
from factmesh.ipfs import file_cid
from factmesh.ipfs.cid import CHUNK_BYTES
from factmesh.store import Database, Log, packing
from factmesh.store.purges import erase
from tests.store.claims import OURS, claim
from tests.support import files_in
from tests.upgrade.test_encodings import RELEASED

HEADER = Header(OURS.site, "d", "0f" * 16, 0)
OWN_TEXTS = st.sampled_from([HEADER.node, HEADER.nonce, OURS.site, "{id}", "\xff\xfe\xfd"])


def holding(text):
    return seal(OURS, HEADER, [("_:a", "<urn:p>", quads.literal(text), "")])


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "log.sqlite")) as database:
        yield database


@given(st.lists(st.text() | OWN_TEXTS).map("".join))
def test_any_file_comes_back_the_same(text):
    assertion = holding(text)
    assert packing.unpack(packing.pack(assertion), OURS.site) == assertion.data


def test_a_prepacked_assertion_is_stored_as_the_whole_one_would_be():
    assertion = holding("text")
    assert packing.packed_columns(packing.prepacked(assertion)) == packing.packed_columns(assertion)


@pytest.mark.parametrize("packed", [True, False])
def test_each_block_of_a_large_file_is_read_alone(packed):
    assertion = holding(f"{HEADER.node}é{OURS.site}" * 7001)
    data = assertion.data
    stored = packing.pack(assertion) if packed else data
    blocks = [data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES)]
    for skip in range(len(blocks) + 1):
        assert list(packing.chunks(io.BytesIO(stored), OURS.site, skip)) == blocks[skip:]
    assert (len(blocks), packing.unpack(stored, OURS.site)) == (4, data)


def test_damage_never_raises_and_never_looks_like_discarded_content():
    assertion = claim(1, 2)
    stored = packing.pack(assertion)
    for at in range(1, len(stored)):
        assert file_cid(packing.unpack(stored[:at], OURS.site)) != assertion.cid
        assert packing.unpack(stored[:at], OURS.site)
        for bit in (1, 32, 64, 128):
            flipped = stored[:at] + bytes([stored[at] ^ bit]) + stored[at + 1 :]
            assert packing.unpack(flipped, OURS.site)


def test_the_packing_of_stored_logs_never_changes():
    assert sha256(packing._DICTIONARY).hexdigest()[:16] == "55769af68db52a06"
    fields = RELEASED[Header] | {"nonce": "0f", "dataset": f"{FM}dataset:0a", "record": "0b"}
    header = msgspec.convert(fields | {"types": ["t", f"{FM}Message"]}, Header)
    fields["types"] = ["t", ":Message"]
    stored = msgspec.msgpack.encode([b"\x0f", *list(fields.values())[4:-2], b"\x0a", b"\x0b"])
    assert packing.pack_header(header) == stored
    for form in (stored, msgspec.msgpack.encode(header)):
        assert packing.unpack_header(form, "s", "d", 1) == header


async def test_an_entry_is_small_and_its_size_is_that_of_its_file(database):
    assertion = claim(*range(7))
    await database.write(lambda db: Log(db).append([assertion]))
    log = Log(database.reader)
    assert (log.at(1).assertion, log.row(1).size) == (assertion, len(assertion.data))
    (stored,) = database.reader.execute("SELECT length(header) + length(data) FROM log").fetchone()
    assert stored < 300


async def test_the_scan_for_purged_content_sees_through_the_compression(database, tmp_path):
    secret = b"confidential " * 20

    def found():
        return any(secret in data for _, data in files_in(tmp_path))

    await database.write(lambda db: Log(db).append([holding(secret.decode())]))
    await database.empty_wal()
    assert (tmp_path / "log.sqlite-wal").stat().st_size == 0
    assert secret not in database.path.read_bytes()
    await database.write(lambda db: erase(db, [Log(db).at(1)], aged=False))
    assert found()
    cid = Log(database.reader).row(1).cid
    assert Log(database.reader).purged_among([cid, "other"]) == {cid}
    await database.erase_traces()
    assert not found()
