"""What anyone may have by CID. The gateway, Bitswap, /fact.claims and pinning all ask here."""

from functools import lru_cache
from typing import NamedTuple

import trio

from factmesh import times
from factmesh.federation.public import Allowance
from factmesh.federation.release import Release
from factmesh.ipfs import Cid, MissingBlock
from factmesh.limits import Limits
from factmesh.store import Database, Entry, Log
from factmesh.store.blocks import Blocks, local_block

_PAUSE_SECONDS = 0.02
_ASKING_COST = 512
"""What a question weighs in bytes, whatever its answer."""


class Standing(NamedTuple):
    public: bool
    with_files: bool
    """A withdrawn assertion stays, as others cite it. The files that it names go."""


class Outlet:
    def __init__(self, database: Database, site: str, limits: Limits) -> None:
        self._database = database
        self._site = site
        self._blocks = Blocks(database.reader)
        self._log = Log(database.reader)
        self._allowance = Allowance(limits.public_bytes_per_second)
        self._standing = lru_cache(4096)(lambda position: self.judge(self._log.at(position)))
        self._as_of: object = None

    def judge(self, entry: Entry) -> Standing:
        release = Release(self._database.reader, self._site, times.now())
        public = release.outlet_objection(entry, public=True) is None
        return Standing(public, public and entry.stands)

    def standing(self, position: int) -> Standing:
        """It is worked out anew after each commit, and each second."""
        moment = self._database.committed.next_ring, times.now() // times.SECOND
        if moment != self._as_of:
            self._standing.cache_clear()
            self._as_of = moment
        return self._standing(position)

    def is_public(self, cid: Cid) -> bool:
        keepers = self._blocks.keepers(cid)
        return any(self.standing(at).public for at in keepers.assertions) or any(
            self.standing(at).with_files for at in keepers.files
        )

    def get(self, cid: Cid) -> bytes:
        """A private block is as missing as one that is not here."""
        allowed = cid.inline is not None or self.is_public(cid)
        if not allowed or (data := self._blocks.get(cid)) is None:
            raise MissingBlock(cid, "This site serves only what is in its public domains.")
        return data

    async def block(self, cid: Cid) -> bytes | None:
        allowed = cid.inline is not None or self.is_public(cid)
        data = await local_block(self._database, cid) if allowed else None
        await self.pay(len(data or b"") + _ASKING_COST)
        return data

    async def pay(self, size: int) -> None:
        """Wait until strangers may be given that much more."""
        while not self._allowance.is_left(times.now()):  # noqa: ASYNC110
            await trio.sleep(_PAUSE_SECONDS)
        self._allowance.spend(size)
