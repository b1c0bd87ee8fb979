"""HTTP sources of blocks: gateways and Kubo. None is trusted, so the caller verifies blocks."""

import base64
import secrets
from collections.abc import Awaitable, Callable
from typing import Protocol
from urllib.parse import urlencode

import httpx
import msgspec

from factmesh.errors import NotFound, Refused, TooLarge, excerpt
from factmesh.fetch import FetchSession
from factmesh.fetch.guard import Origin, read_url
from factmesh.fetch.location import Location
from factmesh.fetch.session import check_status
from factmesh.fetch.wire import HttpConnection
from factmesh.ipfs import car
from factmesh.ipfs.car import Block, CarReader
from factmesh.ipfs.cid import BLOCK_BYTES, Cid

RAW_TYPE = "application/vnd.ipld.raw"
RECORD_TYPE = "application/vnd.ipfs.ipns-record"

Keep = Callable[[list[Block]], Awaitable[bool]]
"""Stores verified blocks, and returns whether more are wanted."""

_ANSWER_BYTES = 256 << 20
_RECORD_BYTES = 10 << 10
_PINS_PER_CALL = 200


class _Pin(msgspec.Struct, rename="pascal"):
    name: str = ""


class _Pins(msgspec.Struct, rename="pascal"):
    keys: dict[str, _Pin] | None = None


class _Value(msgspec.Struct, rename="pascal"):
    extra: bytes


class Source(Protocol):
    """A place that blocks can be fetched from."""

    name: str

    async def block(self, cid: Cid, root: Cid | None = None) -> bytes:
        """Fetch a block. `root` is a block above it whose CID outside sources may learn."""

    async def dag(self, cid: Cid, keep: Keep) -> None:
        """Pass to `keep` as many of the blocks below `cid` as one request yields."""


def host_of(url: str) -> str:
    """The host and port that a fetch session must allow in order to request `url`."""
    return Origin.of(read_url(url)).host_and_port


class OverHttp:
    """A server that is asked for blocks or IPNS records by HTTP."""

    def __init__(self, session: FetchSession, url: str) -> None:
        self.name = str(read_url(url).copy_with(userinfo=b"")).rstrip("/")
        self._session = session

    async def _block(self, _: Location, response: HttpConnection) -> bytes:
        check_status(response)
        return await response.body(BLOCK_BYTES, lambda: TooLarge("It sent over 2 MiB."))

    async def _ipns_record(self, path: str) -> bytes:
        async def take(_: Location, response: HttpConnection) -> bytes:
            check_status(response)
            if response.media_type != RECORD_TYPE:  # A router says so with status 200.
                raise NotFound("It has no record.")
            return await response.body(_RECORD_BYTES, lambda: TooLarge("It sent over 10 KiB."))

        return await self._session.request(self.name + path, {"Accept": RECORD_TYPE}, take)

    async def _car(
        self, path: str, headers: dict[str, str], post: bytes | None, keep: Keep
    ) -> None:
        """Stream a CAR with no time limit. The caller must detect a stall."""

        async def take(_: Location, response: HttpConnection) -> None:
            check_status(response)
            reader = CarReader()
            while data := await response.read():
                if (blocks := list(reader.feed(data))) and not await keep(blocks):
                    return

        await self._session.request(self.name + path, headers, take, post=post, seconds=1e9)


class Gateway(OverHttp):
    """A trustless IPFS gateway."""

    async def block(self, cid: Cid, root: Cid | None = None) -> bytes:
        url = f"{self.name}/ipfs/{cid}?format=raw"
        return await self._session.request(url, {"Accept": RAW_TYPE}, self._block)

    async def dag(self, cid: Cid, keep: Keep) -> None:
        accept = {"Accept": f"{car.MEDIA_TYPE}; version=1; order=dfs; dups=n"}
        await self._car(f"/ipfs/{cid}?format=car&dag-scope=all", accept, None, keep)

    async def ipns_record(self, key: Cid) -> bytes:
        return await self._ipns_record(f"/ipns/{key}?format=ipns-record")


class Kubo(OverHttp):
    """A client for Kubo's RPC API."""

    def __init__(self, session: FetchSession, url: str) -> None:
        super().__init__(session, url)
        parsed = read_url(url)
        secret = base64.b64encode(f"{parsed.username}:{parsed.password}".encode()).decode()
        self._headers = {"Authorization": f"Basic {secret}"} if parsed.userinfo else {}

    async def block(self, cid: Cid, root: Cid | None = None) -> bytes:
        url = f"{self.name}/api/v0/block/get?arg={cid}"
        return await self._session.request(url, self._headers, self._block, post=b"")

    async def dag(self, cid: Cid, keep: Keep) -> None:
        await self._car(f"/api/v0/dag/export?arg={cid}", self._headers, b"", keep)

    async def ipns_record(self, key: Cid) -> bytes:
        url = f"{self.name}/api/v0/routing/get?arg=/ipns/{key}"
        answer = await self._session.request(url, self._headers, self._block, post=b"")
        try:
            return msgspec.json.decode(answer, type=_Value).extra
        except ValueError:
            raise NotFound("It has no record.") from None

    async def put(self, blocks: list[Block]) -> None:
        data = car.car_header([blocks[0][0]])  # Kubo wants a root in every CAR.
        data += b"".join(car.car_section(*block) for block in blocks)
        boundary = secrets.token_hex(16)
        part = f'--{boundary}\r\nContent-Disposition: form-data; name="file"\r\n\r\n'.encode()
        await self._call(
            "dag/import?pin-roots=false&allow-big-block=true",
            part + data + f"\r\n--{boundary}--\r\n".encode(),
            {"Content-Type": f"multipart/form-data; boundary={boundary}"},
        )

    async def pins(self) -> dict[str, str]:
        """The name of each pin, by its CID."""
        names: dict[str, str] = {}
        for kind in ("direct", "recursive"):
            answer = await self._call(f"pin/ls?type={kind}&names=true", b"", {})
            try:
                listed = msgspec.json.decode(answer, type=_Pins).keys or {}
            except ValueError:
                text = excerpt(answer.decode(errors="replace"))
                raise Refused(f"It is not a Kubo's RPC. It answers {text!r}") from None
            names |= {cid: pin.name for cid, pin in listed.items()}
        return names

    async def pin(self, roots: list[str], name: str) -> None:
        """Pin offline, or Kubo would search the network for a block that it has dropped."""
        await self._for_each(f"pin/add?{urlencode({'name': name})}&offline=true&", roots)

    async def unpin(self, roots: list[str]) -> None:
        await self._for_each("pin/rm?", roots)

    async def _for_each(self, command: str, roots: list[str]) -> None:
        for start in range(0, len(roots), _PINS_PER_CALL):
            arguments = urlencode({"arg": roots[start : start + _PINS_PER_CALL]}, doseq=True)
            await self._call(command + arguments, b"", {})

    async def _call(self, command: str, body: bytes, headers: dict[str, str]) -> bytes:
        async def take(_: Location, response: HttpConnection) -> bytes:
            answer = await response.body(_ANSWER_BYTES, lambda: TooLarge("It answers too much."))
            if response.status != httpx.codes.OK:
                text = excerpt(answer.decode(errors="replace").strip(), 200)
                raise Refused(f"It answers {response.status}: {text}")
            return answer

        return await self._session.request(
            f"{self.name}/api/v0/{command}",
            self._headers | headers,
            take,
            post=body,
            seconds=self._session.limits.request_seconds,
        )
