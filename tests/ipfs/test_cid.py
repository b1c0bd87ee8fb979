import random

import pytest

from factmesh.ipfs import FILE_CID, file_cid
from tests.interop import stranger, vectors


@pytest.mark.parametrize("entry", vectors.listed("ids"), ids=lambda entry: str(entry["zero_bytes"]))
def test_ids_at_the_edges_of_a_leaf_and_of_a_node(entry):
    assert file_cid(bytes(entry["zero_bytes"])) == entry["cid"]


@pytest.mark.parametrize("size", [1, 262143, 262145, 524288, 1_000_000])
def test_ids_agree_with_the_format_page(size):
    data = random.Random(size).randbytes(size)
    assert file_cid(data) == stranger.cid(data)
    assert FILE_CID.fullmatch(file_cid(data))


def test_the_well_known_id_of_the_empty_file():
    assert file_cid(b"") == "bafkreihdwdcefgh4dqkjv67uzcmw7ojee6xedzdetojuzjevtenxquvyku"


def test_other_spellings_of_an_id_do_not_match():
    cid = file_cid(b"")
    assert not any(map(FILE_CID.fullmatch, [cid.upper(), f"{cid[:-1]}v", f"{cid}=", cid[:-1]]))
