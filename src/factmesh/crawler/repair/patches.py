"""Turning a crawl's suggestions into the patches of its report."""

from contextlib import suppress
from operator import attrgetter

from factmesh.api.crawls import Patch
from factmesh.crawler.model.graph import CrawlNode
from factmesh.crawler.parse.parser import FetchedDocument
from factmesh.crawler.parse.sniff import is_turtle
from factmesh.crawler.repair.editing import diff_of, encoding_diff
from factmesh.crawler.repair.suggestions import Relink, Suggestion
from factmesh.exchange.workers.pool import WorkerDied, WorkerPool, WorkerTimeout
from factmesh.ipfs.cid import DAG_PB, RAW

_SOURCE_BYTES = 128 << 20
_DIFF_BYTES = 16 << 20


class Patcher:
    """Keeps the texts of a crawl's documents while they fit, and writes patches for them."""

    def __init__(self, workers: WorkerPool, custody: frozenset[str]) -> None:
        self._workers = workers
        self._custody = custody
        self._sources: dict[CrawlNode, FetchedDocument] = {}
        self._room = _SOURCE_BYTES

    def keep(self, node: CrawlNode, source: FetchedDocument) -> None:
        is_file = node.cid is None or node.cid.codec in (RAW, DAG_PB)
        may_mend = (
            node.text if node.parsed else is_turtle(source.base, source.media_type, source.data)
        )
        if is_file and may_mend and len(source.data) <= self._room:
            self._room -= len(source.data)
            self._sources[node] = source

    async def patches(self, suggested: dict[CrawlNode, list[Suggestion]]) -> list[Patch]:
        patches, room = [], _DIFF_BYTES
        for node, edits in suggested.items():
            diff, made = "", [False] * len(edits)
            if room > 0 and (source := self._sources.get(node)):
                with suppress(WorkerDied, WorkerTimeout):
                    diff, made = await self._workers.call(
                        "message_seconds", diff_of, source, edits, self._custody
                    )
            room -= len(diff)
            patches.append(Patch(node.url, list(map(_described, edits, made)), diff))
        for node in sorted(
            (node for node in self._sources if not node.parsed), key=attrgetter("url")
        ):
            with suppress(WorkerDied, WorkerTimeout):
                diff, links = await self._workers.call(
                    "message_seconds", encoding_diff, self._sources[node], self._custody
                )
                if diff and room > 0:
                    room -= len(diff)
                    patches.append(Patch(node.url, [_described(one, True) for one in links], diff))
        return patches


def _described(edit: Suggestion, made: bool) -> str:
    if isinstance(edit, Relink):
        change = f"Cite {edit.new}" + f" in place of {edit.old}" * (edit.new != edit.old)
    else:
        change = f"Attribute {edit.entity} to {edit.agent}"
    return f"{change}. {edit.reason}" + " The diff lacks this: make it by hand." * (not made)
