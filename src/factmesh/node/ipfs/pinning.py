"""Keeping a Kubo's pins equal to what is public here, so that the IPFS network can find it."""

import sqlite3
from functools import partial

import trio

from factmesh.crawler.retrieval import Sources
from factmesh.errors import FactmeshError, Refused
from factmesh.ipfs import Cid, MissingBlock
from factmesh.ipfs.car import Block
from factmesh.ipfs.dag import Dag
from factmesh.ipfs.sources import Kubo
from factmesh.node.ipfs.claims import public_positions
from factmesh.node.ipfs.files import roots_of
from factmesh.node.ipfs.outlet import Outlet
from factmesh.replies.crawls import Pinned
from factmesh.store import Database, Log
from factmesh.store.blocks import local_block

_STEP = 500
_PUT_BYTES = 16 << 20
_IDLE_SECONDS = 600
_REST_FACTOR = 10


class Pinning:
    def __init__(self, database: Database, outlet: Outlet, sources: Sources) -> None:
        self._database = database
        self._log = Log(database.reader)
        self._outlet = outlet
        self._sources = sources
        self._turn = trio.Lock()

    async def run(self) -> None:
        """Each round looks at every public entry, so it rests ten times as long as it works."""
        while True:
            committed, began = self._database.committed.next_ring, trio.current_time()
            await self.sync()
            await trio.sleep(max(1, _REST_FACTOR * (trio.current_time() - began)))
            with trio.move_on_after(_IDLE_SECONDS):
                await committed.wait()

    async def sync(self) -> Pinned:
        if not (url := self._sources.settings.kubo):
            raise Refused("No Kubo is set. Put the URL of its RPC in ipfs.kubo in node.toml.")
        async with self._turn, self._sources.session(()) as session:
            kubo = Kubo(session, url)
            try:
                unpinned = await self._unpin_stale(kubo)
                pinned = await self._pin_new(kubo)
            except FactmeshError as error:
                raise type(error)(f"Kubo at {kubo.name}: {error}") from None
        query = "SELECT count(DISTINCT root) FROM pins WHERE kubo = ?"
        return Pinned(
            pinned, unpinned, *self._database.reader.execute(query, (kubo.name,)).fetchone()
        )

    def _wanted(self, position: int) -> set[Cid]:
        entry = self._log.at(position)
        standing, assertion = self._outlet.judge(entry), entry.assertion
        roots = {Cid.read(assertion.cid)} if standing.public else set()
        if standing.with_files:
            roots |= {*map(Cid.read, assertion.header.attachments), *roots_of(assertion)}
        return roots

    async def _unpin_stale(self, kubo: Kubo) -> int:
        db, count = self._database.reader, 0
        pins = db.execute("SELECT position, root FROM pins WHERE kubo = ?", (kubo.name,)).fetchall()
        for position, root in pins:
            await trio.lowlevel.checkpoint()
            if Cid.read(root) not in self._wanted(position):
                query = "SELECT count(*) FROM pins WHERE root = ? AND kubo = ?"
                if db.execute(query, (root, kubo.name)).fetchone() == (1,):
                    await kubo.unpin(Cid.read(root))
                    count += 1
                await self._database.write(partial(_forget, [(kubo.name, position, root)]))
        return count

    async def _pin_new(self, kubo: Kubo) -> int:
        count = after = 0
        query = "SELECT root FROM pins WHERE kubo = ? AND position = ?"
        while positions := public_positions(self._database, after, _STEP):
            rows: list[tuple[str, int, str]] = []
            blocks: list[Block] = []
            for after in positions:
                await trio.lowlevel.checkpoint()
                done = {
                    root for (root,) in self._database.reader.execute(query, (kubo.name, after))
                }
                for root in self._wanted(after):
                    if str(root) not in done and await self._hand_over(kubo, root, blocks):
                        rows.append((kubo.name, after, str(root)))
            if rows:
                await kubo.put(list({Cid.read(root) for _, _, root in rows}), blocks)
                await self._database.write(partial(_note, rows))
                count += len(rows)
        return count

    async def _hand_over(self, kubo: Kubo, root: Cid, blocks: list[Block]) -> bool:
        """Returns whether it is whole. Kubo would search the network for a block that is not."""
        await local_block(self._database, root)
        size = sum(len(data) for _, data in blocks)
        try:
            for block in Dag(self._outlet.get).walk(root):
                blocks.append(block)
                if (size := size + len(block[1])) > _PUT_BYTES:
                    await kubo.put([], blocks)
                    blocks[:], size = [], 0
        except MissingBlock:
            return False
        return True


def _note(rows: list[tuple[str, int, str]], db: sqlite3.Connection) -> None:
    db.executemany("INSERT OR IGNORE INTO pins VALUES (?, ?, ?)", rows)


def _forget(rows: list[tuple[str, int, str]], db: sqlite3.Connection) -> None:
    db.executemany("DELETE FROM pins WHERE (kubo, position, root) = (?, ?, ?)", rows)
