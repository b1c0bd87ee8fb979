"""Asking several sources for a block, so that one which lies or stalls costs little.

The source that last gave a good block is asked first. The next is asked as soon as that one fails
or has been silent for a moment, and the first good answer ends the race.
"""

import trio

from factmesh.errors import FactmeshError
from factmesh.ipfs.cid import BadBlock, Cid, MissingBlock
from factmesh.ipfs.sources import Keep, Source

_HEAD_START_SECONDS = 1


class Race:
    def __init__(self, sources: list[Source]) -> None:
        self.liars: set[str] = set()
        self._sources = sources

    async def block(self, cid: Cid) -> bytes:
        cid.check_hash_is_known()
        failures: dict[str, FactmeshError] = {}
        found: list[bytes] = []

        async def ask(source: Source, over: trio.Event | None = None) -> None:
            try:
                data = await source.block(cid)
                if not cid.matches(data):
                    self.liars.add(source.name)
                    raise BadBlock("It sent other bytes.")
            except FactmeshError as error:
                failures[source.name] = error
            else:
                found.append(data)
                self._sources = [source, *(one for one in self._sources if one is not source)]
            if over is not None:
                over.set()
                if found:
                    nursery.cancel_scope.cancel()

        if len(self._sources) == 1:
            await ask(self._sources[0])
        else:
            async with trio.open_nursery() as nursery:
                for source in self._sources:
                    nursery.start_soon(ask, source, over := trio.Event())
                    with trio.move_on_after(_HEAD_START_SECONDS):
                        await over.wait()
        if found:
            return found[0]
        why = " ".join(f"{name}: {error}" for name, error in failures.items())
        if any(isinstance(error, BadBlock) for error in failures.values()):
            raise BadBlock(f"No source gave bytes that match {cid}. {why}")
        raise MissingBlock(cid, why or "This site has no source to ask: see [ipfs] in node.toml.")

    async def dag(self, cid: Cid, keep: Keep) -> None:
        """A short cut that may fail. What it does not bring is then asked for block by block."""
        for source in self._sources[:1]:
            try:
                await source.dag(cid, keep)
            except FactmeshError as error:
                if isinstance(error, BadBlock):
                    self.liars.add(source.name)
