"""Content identifiers, and the check of a block against one."""

import hashlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import libipld
from aleph_cid import CidHasher
from blake3 import blake3

from factmesh.errors import BadRequest, NotFound, Refused, excerpt

RAW, DAG_PB, DAG_CBOR, DAG_JSON = 0x55, 0x70, 0x71, 0x0129
CHUNK_BYTES = 256 << 10
BLOCK_BYTES = 2 << 20
"""The largest block that IPFS programs exchange."""

# The one spelling of what `file_cid` returns. The last letter holds two bits of padding.
FILE_CID = re.compile("baf(?:kr|yb)ei[a-h][a-z2-7]{50}[aeimquy4]")

_SHA256 = b"\x12\x20"
_USUAL_STARTS = tuple(bytes([1, codec]) + _SHA256 for codec in (RAW, DAG_PB))
_USUAL_BYTES = 36
_LONGEST_DIGEST = 128
_LONGEST_TEXT = 400
# By multihash prefix. The prefix includes the length, so truncated digests are refused.
_HASHES: dict[bytes, Callable[[bytes], Any]] = {
    _SHA256: hashlib.sha256,
    b"\x13\x40": hashlib.sha512,
    b"\x14\x40": hashlib.sha3_512,
    b"\x16\x20": hashlib.sha3_256,
    b"\x1e\x20": blake3,
    b"\xa0\xe4\x02\x20": partial(hashlib.blake2b, digest_size=32),
    b"\xc0\xe4\x02\x40": hashlib.blake2b,
}


class MissingBlock(NotFound):
    """No source has the block."""

    def __init__(self, cid: "Cid", why: str = "") -> None:
        super().__init__(f"The block {cid} is missing. {why}".strip())
        self.cid = cid
        self.why = why


class BadBlock(Refused):
    """A block's bytes do not match its CID."""


class Cid(NamedTuple):
    """A content identifier: a codec and a multihash."""

    codec: int
    multihash: bytes
    version: int = 1

    @classmethod
    def of(cls, codec: int, data: bytes) -> "Cid":
        return cls(codec, _SHA256 + hashlib.sha256(data).digest())

    @classmethod
    def of_prefix(cls, prefix: bytes, data: bytes) -> "Cid":
        """The CID of `data` under a Bitswap prefix (version, codec, hash). Raises ValueError."""
        version, offset = take_varint(prefix, 0)
        codec, offset = take_varint(prefix, offset)
        if prefix[offset:] not in _HASHES:
            raise ValueError("an unknown hash")
        return cls(codec, prefix[offset:] + _HASHES[prefix[offset:]](data).digest(), version)

    @classmethod
    def read(cls, text: str) -> "Cid":
        try:
            if len(text) > _LONGEST_TEXT:
                raise ValueError
            data = libipld.decode_multibase(f"z{text}" if text.startswith("Qm") else text)[1]
            return cls.from_bytes(data)
        except ValueError:
            hint = " One that starts with Qm is case-sensitive." if text[:2].lower() == "qm" else ""
            raise BadRequest(f"{excerpt(text)!r} is not a CID.{hint}") from None

    @classmethod
    def from_bytes(cls, data: bytes) -> "Cid":
        """Parse a binary CID. Raises ValueError."""
        cid, end = cls.take(data)
        if end < len(data):
            raise ValueError("a CID has bytes after it")
        return cid

    @classmethod
    def take(cls, data: bytes) -> tuple["Cid", int]:
        """Parse the CID at the start of `data`, and return it with its end. Raises ValueError."""
        if data.startswith(_USUAL_STARTS) and len(data) >= _USUAL_BYTES:
            return cls(data[1], data[2:_USUAL_BYTES]), _USUAL_BYTES
        if data.startswith(_SHA256):
            version, codec, start = 0, DAG_PB, 0
        elif data.startswith(b"\x01"):
            version, (codec, start) = 1, take_varint(data, 1)
        else:
            raise ValueError("a CID has an unknown version")
        length, offset = take_varint(data, take_varint(data, start)[1])
        if length > _LONGEST_DIGEST or offset + length > len(data):
            raise ValueError("a CID is cut short or too long")
        return cls(codec, data[start : offset + length], version), offset + length

    def __bytes__(self) -> bytes:
        return b"\x01" + varint(self.codec) + self.multihash if self.version else self.multihash

    def __str__(self) -> str:
        text = libipld.encode_multibase("b" if self.version else "z", bytes(self))
        return text if self.version else text[1:]

    @property
    def prefix(self) -> bytes:
        return varint(self.version) + varint(self.codec) + self._hash_prefix

    @property
    def inline(self) -> bytes | None:
        """The block's bytes if the CID uses the identity hash, else None."""
        return None if self.multihash[0] else self.multihash[len(self._hash_prefix) :]

    @property
    def _hash_prefix(self) -> bytes:
        if self.multihash.startswith(_SHA256):
            return _SHA256
        return self.multihash[: take_varint(self.multihash, take_varint(self.multihash, 0)[1])[1]]

    def check_hash_is_known(self) -> None:
        if self.inline is None and self._hash_prefix not in _HASHES:
            raise Refused(f"{self} uses a hash that is weak or unknown, so it cannot be checked.")

    def matches(self, data: bytes) -> bool:
        name = self._hash_prefix
        if name in _HASHES:
            return bool(name + _HASHES[name](data).digest() == self.multihash)
        self.check_hash_is_known()
        return data == self.inline

    def checked(self, data: bytes) -> bytes:
        if not self.matches(data):
            raise BadBlock(f"The bytes given for {self} do not match that CID.")
        return data


def file_cid(data: bytes) -> str:
    """What `ipfs add --cid-version=1` prints for a file that holds `data`."""
    if len(data) <= CHUNK_BYTES:
        return libipld.encode_cid(b"\x01\x55" + _SHA256 + hashlib.sha256(data).digest())
    hasher = CidHasher.for_ipfs_v1_raw_leaves()
    hasher.update(data)
    return hasher.finalize()


def varint(number: int) -> bytes:
    data = bytearray()
    while number > 0x7F:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*data, number])


def take_varint(data: bytes | bytearray, offset: int) -> tuple[int, int]:
    """Parse the varint at `offset`, and return it with its end. Raises ValueError."""
    number = 0
    for index, byte in enumerate(data[offset : offset + 9]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80 and (byte or not index):
            return number, offset + index + 1
        if not byte:
            break
    raise ValueError("a number is cut short or ill-formed")
