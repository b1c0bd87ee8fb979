"""Decides which blocks are public, for the gateway, Bitswap, /fact.claims and pinning."""

import sqlite3
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import lru_cache
from typing import NamedTuple

import trio

from factmesh.config.limits import Limits
from factmesh.federation.contracts.public_domains import PublicDomains, TokenBucket
from factmesh.federation.contracts.release_check import ReleaseCheck
from factmesh.formats import times
from factmesh.ipfs import Cid, MissingBlock
from factmesh.ipfs.cid import CHUNK_BYTES
from factmesh.node.ipfs.downloads import Downloads
from factmesh.store import Database, Log, connect
from factmesh.store.blocks import Blocks, cut_large_files
from factmesh.store.log import abridge

_PAUSE_SECONDS = 0.02
_REQUEST_COST = 512
"""The minimum cost of a request against the rate limit, in bytes."""
_SHARE_OF_TIME = 0.5


class PublicStatus(NamedTuple):
    """Whether an assertion and its files are public."""

    public: bool = False
    with_files: bool = False
    """False after a retraction. The assertion itself stays public, because others cite it."""
    withdrawn: bool = False
    cid: str = ""


class PublicBlocks:
    """Serves public blocks by CID, within the rate limit for anonymous clients."""

    def __init__(self, database: Database, site: str, limits: Limits) -> None:
        self._database = database
        self.site = site
        self.downloads = Downloads(limits.peer_silence_seconds)
        self.wants = Counter(held=0, absent=0)
        """Counts of Bitswap requests, by whether the block was available."""
        self._blocks = Blocks(database.reader)
        self._bucket = TokenBucket(limits.public_bytes_per_second)
        self._bytes_per_second = limits.public_bytes_per_second
        self._lock = trio.StrictFIFOLock()
        self._read = 0
        self._cached_status = lru_cache(4096)(self._judge_at)
        self._as_of: object = None

    def _judge_at(self, position: int) -> PublicStatus:
        """Check an entry without reading private content, whose size the timing would reveal."""
        db = self._database.reader
        row = Log(db).row(position)
        if not (row and PublicDomains(db).is_open(row.source, row.domain)):
            return PublicStatus()
        if row.size <= CHUNK_BYTES or ReleaseCheck(db, self.site, times.now()).reads_content(row):
            return self._judge(db, position)
        with closing(connect(self._database.path)) as bare:
            abridge(bare, 0)
            return self._judge(bare, position)

    def _judge(self, db: sqlite3.Connection, position: int) -> PublicStatus:
        entry = Log(db).at(position)
        release = ReleaseCheck(db, self.site, times.now())
        public = release.outlet_denial_reason(entry, public=True) is None
        with_files = public and entry.is_live
        return PublicStatus(public, with_files, bool(entry.notice), entry.assertion.cid)

    def standing(self, position: int) -> PublicStatus:
        """Return an entry's status, cached until the next commit and for at most a second."""
        moment = self._database.committed.next_event, times.now() // times.SECOND
        if moment != self._as_of:
            self._cached_status.cache_clear()
            self._as_of = moment
        return self._cached_status(position)

    def is_public(self, cid: Cid) -> bool:
        owners = self._blocks.owners(cid)
        return any(self.standing(position).public for position in owners.assertions) or any(
            self.standing(position).with_files for position in owners.files
        )

    def get(self, cid: Cid) -> bytes:
        """Return a public block. A private block raises the same error as an unknown one."""
        allowed = cid.inline is not None or self.is_public(cid)
        if not allowed or (data := self._blocks.get(cid)) is None:
            raise MissingBlock(cid, "This site serves only what is in its public domains.")
        self._read += len(data)
        return data

    async def block(self, cid: Cid) -> bytes | None:
        data = None
        await self._database.barrier()
        async with self.throttle():
            with suppress(MissingBlock):
                data = self.get(cid)
        self.wants["absent" if data is None else "held"] += 1
        return data

    @asynccontextmanager
    async def throttle(self) -> AsyncIterator[None]:
        """Rate-limit a short piece of anonymous work, charging for its bytes or its CPU time."""
        await self._database.barrier(recent=True)
        async with self._lock:
            while not self._bucket.has_capacity(times.now()):  # noqa: ASYNC110
                await trio.sleep(_PAUSE_SECONDS)
            await cut_large_files(self._database)
            read, began = self._read, time.thread_time()
            try:
                yield
            finally:
                busy = (time.thread_time() - began) / _SHARE_OF_TIME * self._bytes_per_second
                self._bucket.spend(max(self._read - read + _REQUEST_COST, int(busy)))
