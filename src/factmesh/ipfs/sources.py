"""Where blocks come from over HTTP. No source is trusted, and the caller checks what it gives."""

import base64
import secrets
from collections.abc import Awaitable, Callable
from typing import Protocol

import httpx
import msgspec
import trio

from factmesh.errors import Refused, TooLarge, Unavailable, excerpt
from factmesh.fetch import Session
from factmesh.fetch.guard import Origin, read_url
from factmesh.fetch.session import check_status
from factmesh.fetch.wire import Wire
from factmesh.ipfs import car
from factmesh.ipfs.car import Block, CarReader
from factmesh.ipfs.cid import BLOCK_BYTES, Cid

RAW_TYPE = "application/vnd.ipld.raw"

Keep = Callable[[list[Block]], Awaitable[bool]]
"""Takes blocks that are checked, and says whether more are welcome."""

_ANSWER_BYTES = 16 << 20


class Source(Protocol):
    name: str

    async def block(self, cid: Cid) -> bytes: ...

    async def dag(self, cid: Cid, keep: Keep) -> None:
        """Give as much as one request yields of all that `cid` links to, however indirectly."""


def host_of(url: str) -> str:
    """What a session must allow for the operator's own `url` to be asked."""
    return Origin.of(read_url(url)).host_and_port


class _OverHttp:
    def __init__(self, session: Session, url: str) -> None:
        self.name = str(read_url(url).copy_with(userinfo=b"")).rstrip("/")
        self._session = session

    async def _block(self, _: httpx.URL, response: Wire) -> bytes:
        check_status(response.status)
        return await response.body(BLOCK_BYTES, lambda: TooLarge("It sent over 2 MiB."))

    async def _car(
        self, path: str, headers: dict[str, str], post: bytes | None, keep: Keep
    ) -> None:
        """It may last long, but it may not stall."""
        seconds = self._session.limits.fetch_seconds

        async def take(_: httpx.URL, response: Wire) -> None:
            check_status(response.status)
            reader = CarReader()
            while data := await response.read():
                if blocks := list(reader.feed(data)):
                    if not await keep(blocks):
                        return
                    patience.deadline = trio.current_time() + seconds

        with trio.move_on_after(seconds) as patience:
            await self._session.request(self.name + path, headers, take, post=post, seconds=1e9)
        if patience.cancelled_caught:
            raise Unavailable(f"It sent no block for {seconds:g} s.")


class Gateway(_OverHttp):
    async def block(self, cid: Cid) -> bytes:
        url = f"{self.name}/ipfs/{cid}?format=raw"
        return await self._session.request(url, {"Accept": RAW_TYPE}, self._block)

    async def dag(self, cid: Cid, keep: Keep) -> None:
        accept = {"Accept": f"{car.MEDIA_TYPE}; version=1; dups=n"}
        await self._car(f"/ipfs/{cid}?format=car&dag-scope=all", accept, None, keep)


class Kubo(_OverHttp):
    def __init__(self, session: Session, url: str) -> None:
        super().__init__(session, url)
        given = read_url(url)
        secret = base64.b64encode(f"{given.username}:{given.password}".encode()).decode()
        self._headers = {"Authorization": f"Basic {secret}"} if given.userinfo else {}

    async def block(self, cid: Cid) -> bytes:
        url = f"{self.name}/api/v0/block/get?arg={cid}"
        return await self._session.request(url, self._headers, self._block, post=b"")

    async def dag(self, cid: Cid, keep: Keep) -> None:
        await self._car(f"/api/v0/dag/export?arg={cid}", self._headers, b"", keep)

    async def put(self, roots: list[Cid], blocks: list[Block]) -> None:
        """Hand over blocks, and have the roots pinned, which must be whole by then."""
        # Kubo wants a root in every CAR, and pins those only when it is asked to.
        data = car.car_header(roots or [blocks[0][0]])
        data += b"".join(car.car_section(*block) for block in blocks)
        mark = secrets.token_hex(16)
        part = f'--{mark}\r\nContent-Disposition: form-data; name="file"\r\n\r\n'.encode()
        answer = await self._call(
            f"dag/import?pin-roots={str(bool(roots)).lower()}",
            part + data + f"\r\n--{mark}--\r\n".encode(),
            {"Content-Type": f"multipart/form-data; boundary={mark}"},
        )
        try:
            pins = [line["Root"] for line in msgspec.json.Decoder().decode_lines(answer)]
            failures = [pin["PinErrorMsg"] for pin in pins if pin["PinErrorMsg"]]
        except (ValueError, KeyError, TypeError):
            raise Refused(f"It answers {excerpt(answer.decode(errors='replace'))}") from None
        if failures or len(pins) < len(set(roots)):
            raise Refused(f"It has not pinned them all. {excerpt(' '.join(failures))}")

    async def unpin(self, root: Cid) -> None:
        try:
            await self._call(f"pin/rm?arg={root}", b"", {})
        except Refused as error:
            if "not pinned" not in str(error):
                raise

    async def _call(self, command: str, body: bytes, headers: dict[str, str]) -> bytes:
        async def take(_: httpx.URL, response: Wire) -> bytes:
            answer = await response.body(_ANSWER_BYTES, lambda: TooLarge("It answers too much."))
            if response.status != httpx.codes.OK:
                said = excerpt(answer.decode(errors="replace").strip(), 200)
                raise Refused(f"It answers {response.status}: {said}")
            return answer

        return await self._session.request(
            f"{self.name}/api/v0/{command}",
            self._headers | headers,
            take,
            post=body,
            seconds=self._session.limits.request_seconds,
        )
