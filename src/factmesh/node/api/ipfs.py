"""IPFS over HTTP: the operator's files, the trustless gateway and /fact.claims."""

import re
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from hashlib import sha256
from itertools import chain
from typing import Annotated, Literal

import msgspec
import trio
from msgspec import Meta, Struct
from starlette.responses import Response, StreamingResponse

from factmesh import formats
from factmesh.assertion import domain_name
from factmesh.errors import BadRequest, NotAcceptable, Refused, listing
from factmesh.ipfs import Cid, MissingBlock, car
from factmesh.ipfs.car import Block
from factmesh.ipfs.dag import Dag, Target
from factmesh.ipfs.nodes import File, Folder, Symlink, Value, as_json
from factmesh.ipfs.path import IpfsPath
from factmesh.ipfs.settings import HttpUrl
from factmesh.ipfs.sources import RAW_TYPE
from factmesh.ipfs.unixfs import file_parts
from factmesh.node.api.boundary import HEADERS, Call, for_anyone, json_reply, reply
from factmesh.node.ipfs.claims import claims_page
from factmesh.node.ipfs.files import PRIVATE_DOMAIN

_CAR_TYPE = f"{car.MEDIA_TYPE}; version=1; order=dfs; dups=n"
_FILE_TYPE = "application/octet-stream"
_PIECE_BYTES = 256 << 10
_RANGE = re.compile(r"(-?[0-9]{1,18}):(-?[0-9]{1,18}|\*)")


class _Adding(Struct, forbid_unknown_fields=True):
    domain: str = PRIVATE_DOMAIN
    name: Annotated[str, Meta(max_length=1024)] | None = None


class _Reading(Struct, forbid_unknown_fields=True):
    format: Literal["car"] | None = None
    gateway: tuple[HttpUrl, ...] = ()


class _Serving(Struct, rename="kebab"):
    """Clients of gateways send parameters that they expect to be ignored."""

    format: Literal["raw", "car"] | None = None
    dag_scope: Literal["block", "entity", "all"] = "all"
    entity_bytes: str | None = None
    car_version: Literal["1"] = "1"


class _Paging(Struct):
    after: Annotated[int, Meta(ge=0, lt=1 << 62)] = 0


class _Pieces:
    """A body that is read from the store as it is sent."""

    def __init__(
        self, parts: Iterator[bytes], pay: Callable[[int], Awaitable[None]] | None
    ) -> None:
        self._parts = parts
        self._pay = pay

    def __aiter__(self) -> "_Pieces":
        return self

    async def __anext__(self) -> bytes:
        piece = bytearray()
        while len(piece) < _PIECE_BYTES and (part := next(self._parts, None)) is not None:
            piece += part
        await trio.lowlevel.checkpoint()
        if self._pay:
            await self._pay(len(piece))
        if not piece:
            raise StopAsyncIteration
        return bytes(piece)


def _download(
    call: Call, parts: Iterator[bytes], media_type: str, name: str, *, public: bool
) -> Response:
    """No browser may show it, as the page would share an origin with the console."""
    headers = {
        **HEADERS,
        "Content-Disposition": f'attachment; filename="{name}"',
        "Content-Security-Policy": "sandbox",
    }
    if public:
        asked = f"{call.request.scope['raw_path']} {call.request.url.query} {media_type}"
        headers["Etag"] = f'"{name}.{sha256(asked.encode()).hexdigest()[:16]}"'
        headers |= {"Cache-Control": "public, max-age=60", "Vary": "Accept"}
    body = iter(()) if call.request.method == "HEAD" else parts
    pieces = _Pieces(body, call.site.outlet.pay if public else None)
    return StreamingResponse(pieces, 200, headers, media_type)


def _as_car(root: Cid, blocks: Iterator[Block], *, whole: bool) -> Iterator[bytes]:
    """Unless it must be `whole`, it just ends at a block that is missing, as a gateway's does."""
    yield car.car_header([root])
    sent = set()
    try:
        for cid, data in blocks:
            if cid not in sent and cid.inline is None:
                sent.add(cid)
                yield car.car_section(cid, data)
    except Refused:
        if whole:
            raise


def _content(dag: Dag, target: Target) -> Iterator[bytes]:
    match target.node:
        case File():
            return (content for _, _, content in file_parts(target.cid, dag.get))
        case Value(value):
            return iter([as_json(value)])
        case Symlink(place):
            raise BadRequest(f"It is a symlink to {place.decode(errors='replace')}. Ask for that.")
        case Folder():
            names = sorted(dag.listing(target.cid))
    raise BadRequest(listing("It is a folder. Ask for a file in it, or for a CAR:", names, 20))


def _path(call: Call) -> IpfsPath:
    root, *names = call.request.path_params["path"].split("/")
    return IpfsPath.of(root, names)


async def add(call: Call) -> Response:
    """Add the blocks of a CAR, under an assertion whose domain decides who may have them."""
    given = call.parameters(_Adding)
    domain = domain_name(given.domain)
    with tempfile.TemporaryFile(dir=call.site.home.data) as spool:
        async for chunk in call.request.stream():  # MERGE
            spool.write(chunk)
        call._unread = False
        spool.seek(0)
        return json_reply(await call.site.files.add(spool, domain, given.name))


async def read(call: Call) -> Response:
    """Read a file, or export a CAR, from the local store or from the site's sources."""
    given = call.parameters(_Reading)
    dag, target = await call.site.files.fetch(
        _path(call), given.gateway or None, entity=not given.format
    )
    if given.format:
        parts = _as_car(target.cid, dag.walk(target.cid), whole=True)
        return _download(call, parts, _CAR_TYPE, f"{target.cid}.car", public=False)
    if isinstance(target.node, File):  # Find a part of the wrong size before any is sent.
        for _ in file_parts(target.cid, dag.get):
            await trio.lowlevel.checkpoint()
    return _download(call, _content(dag, target), _FILE_TYPE, str(target.cid), public=False)


async def pin(call: Call) -> Response:
    """Have the site's Kubo pin all that is public, and unpin what no longer is."""
    return json_reply(await call.site.pinning.sync())


@for_anyone
async def gateway(call: Call) -> Response:
    """A trustless gateway to what is public here: a raw block, a CAR or a file."""
    outlet, path, given = call.site.outlet, _path(call), call.parameters(_Serving)
    wanted = {"raw": RAW_TYPE, "car": car.MEDIA_TYPE, None: None}[given.format]
    if not (
        wanted := wanted or formats.choose(call.accept(), (_FILE_TYPE, RAW_TYPE, car.MEDIA_TYPE))
    ):
        raise NotAcceptable(f"Ask for {RAW_TYPE} or {car.MEDIA_TYPE}.")
    if await outlet.block(path.root) is None:
        raise MissingBlock(path.root, "This site serves only what is in its public domains.")
    dag = Dag(outlet.get)
    target = dag.resolve(path) if path.names or wanted != RAW_TYPE else None
    if target is None or wanted == RAW_TYPE:
        cid = target.cid if target else path.root
        data = outlet.get(cid)
        response = _download(call, iter([data]), wanted, f"{cid}.bin", public=True)
        response.headers["Content-Length"] = str(len(data))
        return response
    if wanted == _FILE_TYPE:
        return _download(call, _content(dag, target), wanted, str(target.cid), public=True)
    blocks = chain(((cid, dag.get(cid)) for cid in target.passed), _scope(dag, target, given))
    parts = _as_car(path.root, blocks, whole=False)
    return _download(call, parts, _CAR_TYPE, f"{path.root}.car", public=True)


def _scope(dag: Dag, target: Target, given: _Serving) -> Iterator[Block]:
    if given.entity_bytes is not None and isinstance(target.node, File):
        wanted = _range(given.entity_bytes, target.node.size)
        return ((cid, block) for cid, block, _ in file_parts(target.cid, dag.get, wanted))
    if given.dag_scope == "block":
        return iter([(target.cid, dag.get(target.cid))])
    return dag.walk(target.cid, entity=given.dag_scope == "entity" or bool(given.entity_bytes))


def _range(text: str, size: int) -> range:
    if not (match := _RANGE.fullmatch(text)):
        raise BadRequest("Write entity-bytes as FROM:TO, such as 0:1023 or -1024:*.")
    first, last = int(match[1]), size if match[2] == "*" else int(match[2])
    wanted = range(
        max(0, first + size if first < 0 else first), (last + size if last < 0 else last) + 1
    )
    return wanted or range(0)


@for_anyone
async def claims(call: Call) -> Response:
    """The site's public root document, which lists the assertions of its public domains."""
    site = call.site
    page = await claims_page(site.database, site.outlet, site.id, call.parameters(_Paging).after)
    return reply(msgspec.json.encode(page), formats.JSON_LD)


ROUTES = [
    ("POST", "/v1/ipfs", add),
    ("GET", "/v1/ipfs/{path:path}", read),
    ("POST", "/v1/pins", pin),
    ("GET", "/ipfs/{path:path}", gateway),
    ("GET", "/fact.claims", claims),
]
