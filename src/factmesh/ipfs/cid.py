"""The identifier that IPFS gives a file."""

import re
from hashlib import sha256

import libipld
from aleph_cid import CidHasher

_CHUNK_BYTES = 256 * 1024
_RAW_SHA256 = b"\x01\x55\x12\x20"

# The one spelling of what `file_cid` returns. The last letter holds two bits of padding.
FILE_CID = re.compile("baf(?:kr|yb)ei[a-h][a-z2-7]{50}[aeimquy4]")


def file_cid(data: bytes) -> str:
    """What `ipfs add --cid-version=1` prints for a file that holds `data`."""
    if len(data) <= _CHUNK_BYTES:
        return libipld.encode_cid(_RAW_SHA256 + sha256(data).digest())
    hasher = CidHasher.for_ipfs_v1_raw_leaves()
    hasher.update(data)
    return hasher.finalize()
