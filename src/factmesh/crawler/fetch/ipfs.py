"""Fetching IPFS content into the local block store."""

from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from factmesh.errors import FactmeshError, NotFound, TooLarge
from factmesh.fetch import FetchSession
from factmesh.fetch.guard import ForbiddenAddress
from factmesh.formats import times
from factmesh.ipfs import Cid, MissingBlock
from factmesh.ipfs.car import Block
from factmesh.ipfs.cid import DAG_PB, RAW
from factmesh.ipfs.dag import Dag, Target, below
from factmesh.ipfs.nodes import File, Folder, decode
from factmesh.ipfs.path import IpfsPath
from factmesh.ipfs.race import Race
from factmesh.ipfs.sources import Gateway, Keep
from factmesh.store import Database
from factmesh.store.blocks import Blocks, keep_blocks, local_block

ABANDONED = 86_400 * times.SECOND
"""The age at which the blocks of an interrupted upload are deleted."""

_UNSAVED_BYTES = 8 << 20
_UNSAVED_SECONDS = 0.5
_MISSES_BEFORE_ALL = 3
_FOLDER_BYTES = 64 << 20
_AT_ONCE = 16
_MOST_SEARCHED = 1000
_MOST_PATHS = 100_000
_BLOCK_COST = 128
"""The bytes charged for each block beside its data, so that empty blocks reach a limit too."""


class LinkedGateway(Gateway):
    """The host of a gateway link. It may serve only files, and a raw block is its own file."""

    def __init__(self, session: FetchSession, url: str) -> None:
        super().__init__(session, url)
        self._served: set[Cid] = set()
        self._forged: set[Cid] = set()

    async def block(self, cid: Cid, root: Cid | None = None) -> bytes:
        data = await self._block_or_file(cid)
        (self._served if cid.matches(data) else self._forged).add(cid)
        return data

    async def dag(self, cid: Cid, keep: Keep) -> None:
        async def note(blocks: list[Block]) -> bool:
            self._served.update(served for served, _ in blocks)
            return await keep(blocks)

        await super().dag(cid, note)

    def caveat(self, blocks: set[Cid]) -> str | None:
        """What to report of a document with these blocks, unless this host served them all."""
        if not (others := blocks - self._served):
            return None
        start = "Its bytes match the CID, but came from this site's cache or another source."
        if others & self._forged:
            return f"{start} {self.name} sent other bytes."
        return f"{start} The copy at {self.name} was not checked."

    async def _block_or_file(self, cid: Cid) -> bytes:
        try:
            return await super().block(cid)
        except NotFound:
            if cid.codec != RAW:
                raise
        return await self._session.request(f"{self.name}/ipfs/{cid}", {}, self._block)


class IpfsFetcher:
    """Gets blocks from the local store, or else from remote sources, and caches them.

    `spend` is called with the bytes walked, and enforces the job's limit.
    """

    def __init__(
        self,
        database: Database,
        race: Race,
        spend: Callable[[int], None],
        host: LinkedGateway | None = None,
    ) -> None:
        self.race = race
        self.host = host
        """The source that the links name, if they are gateway links."""
        self.dag = Dag(self.get)
        self.failures: dict[Cid, FactmeshError] = {}
        """The error for each block that could not be fetched."""
        self._database = database
        self._blocks = Blocks(database.reader)
        self._spend = spend
        self._unsaved: dict[Cid, bytes] = {}
        """Blocks that are fetched and verified, but not yet on disk."""
        self._unread: dict[Cid, bytes] = {}
        """The first blocks that came ahead of need. They stay in memory until they are read."""
        self._unread_room = 0 if host else _UNSAVED_BYTES  # A crawl may meet many hosts.
        self._fetched: set[Cid] = set()
        self._unsaved_bytes = 0
        self._flushed = trio.current_time()
        self._flushing = trio.Lock()
        self._in_flight: dict[tuple[Cid, bool], trio.Event] = {}
        self._misses: Counter[Cid] = Counter()

    def get(self, cid: Cid) -> bytes:
        if (data := self._unread.pop(cid, None)) is not None:
            return data
        if (data := self._unsaved.get(cid)) is None and (data := self._blocks.get(cid)) is None:
            raise MissingBlock(cid)
        return data

    def has_fetched(self, cid: Cid) -> bool:
        return cid in self._fetched

    async def resolve(self, path: IpfsPath, *, ask: bool = True) -> Target:
        """Resolve a path to its block. Without `ask`, no outside source learns of the path."""
        if path.root.codec == RAW and not path.names:
            return Target(path.root, decode(path.root, await self._obtain(path.root, ask)), ())
        while True:
            try:
                return self.dag.resolve(path)
            except MissingBlock as missing:
                lacking = missing.cid
            if ask and lacking != path.root:
                await self._fetch_folder(path.root)
            await self._obtain(lacking, ask, path.root)

    async def gather(self, target: Target, *, entity: bool, ask: bool = True) -> set[Cid]:
        """Fetch, verify and list a target's blocks. Raises for the first that is unavailable."""
        level, seen = list(dict.fromkeys(below(target.node, entity=entity))), {target.cid}
        shortcut = ask and (isinstance(target.node, File) or not entity)
        while level:
            seen.update(level)
            if shortcut and not await self._has_all(level):
                shortcut = False
                stated = target.node.size if isinstance(target.node, File) else times.FOREVER
                await self._fetch_all(target.cid, 2 * stated + _UNSAVED_BYTES)
            links = await self._links_of(level, entity, ask, (*target.passed, target.cid)[0])
            level = [link for link in dict.fromkeys(links) if link not in seen]
        return seen

    async def listing(self, folder: Target) -> dict[str, Cid]:
        """List a folder that has been gathered. Its shards are joined off the event loop."""
        blocks = {}
        for cid, data in self.dag.walk(folder.cid, entity=True):
            blocks[cid] = data
            await trio.lowlevel.checkpoint()
        return await trio.to_thread.run_sync(Dag(blocks.__getitem__).listing, folder.cid)

    async def paths_in(self, root: Cid, *, ask: bool) -> list[tuple[str, ...]]:
        """The path of all that is below a folder. Raises if that takes too many blocks to tell."""
        paths: list[tuple[str, ...]] = []
        unread: list[tuple[str, ...]] = [()]
        for count, names in enumerate(unread):
            if count > _MOST_SEARCHED or len(paths) > _MOST_PATHS:
                raise TooLarge("The folder is too large to search.")
            target = await self.resolve(IpfsPath(root, names), ask=ask)
            if isinstance(target.node, Folder):
                await self.gather(target, entity=True, ask=ask)
                listing = await self.listing(target)
                paths += [(*names, name) for name in listing]
                unread += [(*names, name) for name, cid in listing.items() if cid.codec == DAG_PB]
        return paths

    async def _links_of(self, level: list[Cid], entity: bool, ask: bool, root: Cid) -> list[Cid]:
        links: list[Cid] = []
        failures: list[FactmeshError] = []
        waiting = iter(level)

        async def work() -> None:
            try:
                for cid in waiting:
                    self._spend(len(data := await self._obtain(cid, ask, root)) + _BLOCK_COST)
                    links.extend(below(decode(cid, data), entity=entity))
                    await trio.lowlevel.checkpoint()
            except FactmeshError as error:
                failures.append(error)
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for _ in level[:_AT_ONCE]:
                nursery.start_soon(work)
        if failures:
            raise failures[0]
        return links

    async def _has_all(self, cids: list[Cid]) -> bool:
        for cid in cids:
            if cid not in self._unsaved and self._blocks.get(cid) is None:
                return False
            await trio.lowlevel.checkpoint()
        return True

    async def _obtain(self, cid: Cid, ask: bool, root: Cid | None = None) -> bytes:
        async def fetch() -> None:
            try:
                data = await self.race.block(cid, root if root and self._may_reveal(root) else None)
            except FactmeshError as error:
                self.failures[cid] = error
            else:
                await self._keep([(cid, data)])

        while (data := self._unsaved.get(cid)) is None:
            if (data := await local_block(self._database, cid)) is not None:
                break
            if not ask:
                raise ForbiddenAddress(f"This site lacks the block {cid}.")
            if cid in self.failures:
                raise self.failures[cid].with_traceback(None)
            await self._once((cid, False), fetch)
        return data

    async def _once(self, key: tuple[Cid, bool], fetch: Callable[[], Awaitable[None]]) -> None:
        """Call `fetch`, or wait for the task that is already fetching `key`."""
        if (other := self._in_flight.get(key)) is not None:
            return await other.wait()
        self._in_flight[key] = trio.Event()
        try:
            return await fetch()
        finally:
            self._in_flight.pop(key).set()

    async def _fetch_folder(self, root: Cid) -> None:
        """Fetch a whole folder in one request, once several paths into it have missed the cache."""
        self._misses[root] += 1
        if self._misses[root] == _MISSES_BEFORE_ALL:
            node = self.dag.node(root)
            if isinstance(node, Folder) and node.stated_size <= _FOLDER_BYTES:
                await self._fetch_all(root, 2 * _FOLDER_BYTES)
        elif (in_flight := self._in_flight.get((root, True))) is not None:
            await in_flight.wait()

    async def _fetch_all(self, root: Cid, budget: int) -> None:
        async def keep(blocks: list[Block]) -> bool:
            nonlocal budget
            budget -= (size := sum(len(data) + _BLOCK_COST for _, data in blocks))
            if size <= self._unread_room:
                self._unread_room -= size
                self._unread.update(blocks)
            await self._keep(blocks)
            return budget > 0

        if self._may_reveal(root):
            await self._once((root, True), partial(self.race.dag, root, keep))

    def _may_reveal(self, root: Cid) -> bool:
        """Whether a root came from outside. That of a locally added folder is never revealed."""
        return root in self._fetched or bool(self._blocks.owners(root).fetched)

    async def _keep(self, blocks: list[Block]) -> None:
        self._unsaved.update(blocks)
        self._fetched.update(cid for cid, _ in blocks)
        self._unsaved_bytes += sum(len(data) + _BLOCK_COST for _, data in blocks)
        due = trio.current_time() > self._flushed + _UNSAVED_SECONDS and not self._flushing.locked()
        if due or self._unsaved_bytes > _UNSAVED_BYTES:
            await self.flush()

    async def flush(self) -> None:
        async with self._flushing:
            if blocks := list(self._unsaved.items()):
                self._unsaved_bytes = 0
                await keep_blocks(self._database, blocks, fetched=True)
                for cid, _ in blocks:
                    del self._unsaved[cid]
            self._flushed = trio.current_time()
