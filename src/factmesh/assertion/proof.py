"""The W3C Data Integrity proof (`eddsa-rdfc-2022`) that ends an assertion's file.

The key and the signature determine all of the proof's bytes, so nobody can turn a signed file into
a second valid file with another CID.
"""

import re
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

import libipld

from factmesh.assertion.quads import TYPE, Quad
from factmesh.errors import Refused
from factmesh.keys.did import Key, public_key, signature_holds

SEC = "https://w3id.org/security#"
CRYPTOSUITE = "eddsa-rdfc-2022"

_MOST_BYTES = 1024
_FIELDS = re.compile(
    rb'proofValue> "(z[1-9A-HJ-NP-Za-km-z]{64,88})".*\n.*verificationMethod> <(did:key:\w{48})#'
)


class Proof(NamedTuple):
    """The signer's `did:key` and the multibase signature."""

    key: str
    value: str

    @classmethod
    def make(cls, key: Key, signed: bytes) -> "Proof":
        return cls(key.did, libipld.encode_multibase("z", key.sign(_hashes(key.did, signed))))

    @property
    def method(self) -> str:
        return _method(self.key)

    def holds_for(self, signed: bytes) -> bool:
        _, signature = libipld.decode_multibase(self.value)
        return signature_holds(public_key(self.key), _hashes(self.key, signed), signature)

    def lines(self) -> bytes:
        before, after = _template(self.key)
        return before + self.value.encode() + after


def signed_length(data: bytes) -> int:
    """Where a file's proof starts, or 0 if it has none."""
    return data.find(b"\n_:proof ", -_MOST_BYTES) + 1


def detach(data: bytes) -> tuple[bytes, Proof]:
    """Split a file into its signed bytes and its proof."""
    start = signed_length(data)
    if start and (match := _FIELDS.search(data, start)):
        proof = Proof(match[2].decode(), match[1].decode())
        if data[start:] == proof.lines():
            return data[:start], proof
    raise Refused("The file does not end with a proof in the prescribed form.")


def relabelled(dataset: list[Quad]) -> list[Quad]:
    """Restore the proof's prescribed blank node labels, which RDF tools may have changed."""
    blank = {(s, g) for s, _, _, g in dataset if s[0] == g[:1] == "_"}
    if len(blank) != 1:
        return dataset
    return [
        ("_:proof", p, o, "_:proofGraph") if (s, g) in blank else (s, p, o, g)
        for s, p, o, g in dataset
    ]


def _method(did: str) -> str:
    return f"{did}#{did.removeprefix('did:key:')}"


def _options(did: str) -> list[str]:
    return [
        f"{TYPE} <{SEC}DataIntegrityProof>",
        f'<{SEC}cryptosuite> "{CRYPTOSUITE}"^^<{SEC}cryptosuiteString>',
        f"<{SEC}proofPurpose> <{SEC}assertionMethod>",
        f"<{SEC}verificationMethod> <{_method(did)}>",
    ]


@lru_cache(1024)
def _template(did: str) -> tuple[bytes, bytes]:
    members = sorted([*_options(did), f'<{SEC}proofValue> "\0"^^<{SEC}multibase>'])
    before, after = "".join(f"_:proof {member} _:proofGraph .\n" for member in members).split("\0")
    return before.encode(), after.encode()


@lru_cache(1024)
def _options_hash(did: str) -> bytes:
    return sha256("".join(f"_:c14n0 {member} .\n" for member in _options(did)).encode()).digest()


def _hashes(did: str, signed: bytes) -> bytes:
    return _options_hash(did) + sha256(signed).digest()
