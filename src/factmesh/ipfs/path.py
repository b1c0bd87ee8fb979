"""Parsing IPFS and IPNS paths."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import idna
import libipld

from factmesh.errors import BadRequest, excerpt
from factmesh.ipfs.cid import Cid

IPNS_START = re.compile("(?i)^(?:ipns://|/ipns/)")

_LIBP2P_KEY = 0x72
_LONGEST_PEER_ID = 64
_DOMAIN = re.compile(r"(?=.{,244}$)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})+")
_START = re.compile(r"(?i)ipfs://(?:ipfs/)?|(?:dweb:)?/ipfs/|")
_read_root = lru_cache(64)(Cid.read)


class IpfsPath(NamedTuple):
    """A root CID and the path segments below it."""

    root: Cid
    names: tuple[str, ...] = ()

    @classmethod
    def read(cls, text: str) -> "IpfsPath":
        """Parse ipfs://CID/path, /ipfs/CID/path or CID/path."""
        root, segments = _split(_START, text)
        if root.endswith(":"):
            raise BadRequest(f"{excerpt(text)!r} is not an IPFS path. Write ipfs://CID/path.")
        return cls.of(root, segments)

    @classmethod
    def of(cls, root: str, segments: list[str]) -> "IpfsPath":
        return cls(_read_root(root), _normalised(segments))


class IpnsPath(NamedTuple):
    """An IPNS name, which is a key's CID or a domain, and the path segments below it."""

    name: str
    names: tuple[str, ...] = ()

    @classmethod
    def read(cls, text: str) -> "IpnsPath":
        """Parse ipns://NAME/path or /ipns/NAME/path."""
        return cls.of(*_split(IPNS_START, text))

    @classmethod
    def of(cls, name: str, segments: list[str]) -> "IpnsPath":
        if key := key_name(name):
            return cls(str(key), _normalised(segments))
        with suppress(UnicodeError):
            domain = name.removesuffix(".").lower()
            domain = domain if domain.isascii() else idna.encode(domain, uts46=True).decode()
            if _DOMAIN.fullmatch(domain):
                return cls(domain, _normalised(segments))
        raise BadRequest(f"{excerpt(name)!r} is not an IPNS name: neither a key nor a domain.")


def key_name(text: str) -> Cid | None:
    """Parse a peer id, in base58 or as a CID. Returns None for any other text."""
    with suppress(BadRequest, ValueError):
        if text.startswith(("1", "Qm")) and len(text) <= _LONGEST_PEER_ID:
            multihash = libipld.decode_multibase(f"z{text}")[1]
            return Cid.from_bytes(bytes(Cid(_LIBP2P_KEY, multihash)))
        if (cid := Cid.read(text)).codec == _LIBP2P_KEY:
            return cid
    return None


def _split(start: re.Pattern[str], text: str) -> tuple[str, list[str]]:
    text = text.strip().strip("<>").partition("#")[0].partition("?")[0]
    root, *segments = start.sub("", text, 1).split("/")
    return root, [unquote(name, errors="surrogateescape") for name in segments]


def _normalised(segments: list[str]) -> tuple[str, ...]:
    names: list[str] = []
    for name in segments:
        if name == "..":
            del names[-1:]
        elif name not in ("", "."):
            names.append(name)
    return tuple(names)
