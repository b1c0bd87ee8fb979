"""Decoding a block as part of a file, a folder or its shard, a symlink or an IPLD value."""

import base64
import json
from dataclasses import dataclass
from typing import Any

import cbor2
import libipld
import msgspec
from google.protobuf.message import DecodeError

from factmesh.errors import BadRequest, Refused
from factmesh.ipfs.cid import DAG_CBOR, DAG_JSON, DAG_PB, RAW, Cid

_LINKLESS = (RAW, 0x51, 0x0200)  # The other two are plain CBOR and plain JSON.
_CID_TAG = 42
_MURMUR3 = 0x22
_DEEPEST = 200
_FANOUTS = [8 << shift for shift in range(8)]


@dataclass(frozen=True, slots=True)
class File:
    """A file or part of one. Its bytes are `data`, then those of `links`, which have `sizes`."""

    data: bytes
    links: tuple[Cid, ...] = ()
    sizes: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return len(self.data) + sum(self.sizes)


@dataclass(frozen=True, slots=True)
class Folder:
    """A folder. With a `fanout` it is a HAMT shard, and each name starts with its slot."""

    entries: dict[str, Cid]
    links: tuple[Cid, ...]
    stated_size: int
    """The total size that the block claims for its entries. It is not verified."""
    fanout: int = 0

    @property
    def slot_width(self) -> int:
        return len(f"{self.fanout - 1:X}") if self.fanout else 0


@dataclass(frozen=True, slots=True)
class Symlink:
    """A UnixFS symbolic link."""

    target: bytes
    links: tuple[Cid, ...] = ()


@dataclass(frozen=True, slots=True)
class Value:
    """dag-json or dag-cbor, as Python values in which a link is a `Cid`."""

    value: Any
    links: tuple[Cid, ...]


Node = File | Folder | Symlink | Value


def decode(cid: Cid, data: bytes) -> Node:
    if cid.codec in _LINKLESS:
        return File(data)
    try:
        if cid.codec == DAG_PB:
            return _unixfs(data)
        if cid.codec in (DAG_CBOR, DAG_JSON):
            links: list[Cid] = []
            is_json = cid.codec == DAG_JSON
            plain = msgspec.json.decode(data) if is_json else _cbor(data)
            value = _with_links(plain, links, is_json, 0)
            return Value(value, tuple(links))
    except (ValueError, DecodeError, cbor2.CBORError, RecursionError, Refused) as error:
        raise Refused(f"The block {cid} is ill-formed: {error}") from None
    raise BadRequest(
        f"The block {cid} has the codec {cid.codec:#x}, whose links this site cannot read. "
        "Add its content as a file."
    )


def _unixfs(block: bytes) -> Node:
    # These load all of libp2p, which would double the memory of the index and of each worker.
    from libp2p.bitswap.pb.dag_pb_pb2 import PBNode  # noqa: PLC0415
    from libp2p.bitswap.pb.unixfs_pb2 import Data  # noqa: PLC0415

    node = PBNode.FromString(block)
    unixfs = Data.FromString(node.Data)
    links = tuple(Cid.from_bytes(link.Hash) for link in node.Links)
    if unixfs.Type in (Data.Directory, Data.HAMTShard):
        sharded = unixfs.Type == Data.HAMTShard
        if sharded and (unixfs.hashType != _MURMUR3 or unixfs.fanout not in _FANOUTS):
            raise ValueError("its shards have an unknown layout.")
        # Of two entries with one name, the first counts.
        named = reversed(list(zip((_text(link.Name) for link in node.Links), links, strict=True)))
        size = sum(link.Tsize for link in node.Links)
        return Folder(dict(named), links, size, unixfs.fanout if sharded else 0)
    if unixfs.Type == Data.Symlink and not links:
        return Symlink(unixfs.Data)
    if unixfs.Type not in (Data.File, Data.Raw) or not node.Data:
        raise ValueError("it is neither a file nor a folder.")
    file = File(unixfs.Data, links, tuple(unixfs.blocksizes))
    if len(file.sizes) != len(links) or unixfs.filesize not in (0, file.size):
        raise ValueError("the sizes of its parts do not add up.")
    if any(link.Name for link in node.Links):
        raise ValueError("the parts of a file have names.")
    return file


def _text(name: str | bytes) -> str:
    """Decode a link's name. Protobuf returns bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="surrogateescape")


def _cbor(data: bytes) -> Any:
    """Decode dag-cbor. libipld validates it, and cbor2 keeps the tags that mark links."""
    libipld.decode_dag_cbor(data)
    return cbor2.loads(data)


def _with_links(value: Any, links: list[Cid], is_json: bool, depth: int) -> Any:
    if depth > _DEEPEST:
        raise ValueError(f"it is nested more than {_DEEPEST} deep.")
    match value:
        case cbor2.CBORTag(tag=tag, value=bytes(data)) if tag == _CID_TAG:
            links.append(Cid.from_bytes(data[1:]))
        case {"/": str(text)} if is_json and len(value) == 1:
            links.append(Cid.read(text))
        case dict():
            return {key: _with_links(v, links, is_json, depth + 1) for key, v in value.items()}
        case list():
            return [_with_links(v, links, is_json, depth + 1) for v in value]
        case _:
            return value
    return links[-1]


def links_in(value: Any) -> tuple[Cid, ...]:
    """The CIDs in a decoded value."""
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return tuple(link for member in members for link in links_in(member))
    return (value,) if isinstance(value, Cid) else ()


def as_json(value: Any, *, json_ld: bool = False) -> bytes:
    """Encode a value as dag-json. With `json_ld`, links are written as ipfs:// IRIs."""

    def plain(node: Any, key: str) -> Any:
        match node:
            case Cid() if json_ld:
                return f"ipfs://{node}" if key.startswith("@") else {"@id": f"ipfs://{node}"}
            case Cid():
                return {"/": str(node)}
            case bytes():
                return {"/": {"bytes": base64.b64encode(node).decode().rstrip("=")}}
            case dict():
                return {name: plain(member, name) for name, member in node.items()}
            case list():
                return [plain(item, key) for item in node]
        return node

    text = json.dumps(plain(value, ""), separators=(",", ":"), sort_keys=True, ensure_ascii=False)
    return text.encode(errors="backslashreplace")
