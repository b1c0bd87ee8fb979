"""Removes sensor rows, when a participant withdraws or an age limit is reached."""

import logging
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import NamedTuple

import trio

from factmesh.api.ndn import NdnAgeLimit, NdnPurge
from factmesh.errors import FactmeshError, NotFound, Refused, Unavailable, excerpt
from factmesh.formats import times
from factmesh.formats.tables.delimited import SEPARATORS
from factmesh.ndn.access.attributes import Label
from factmesh.ndn.ingest.columns import are_rivals
from factmesh.ndn.ingest.cutoffs import names_of
from factmesh.ndn.ingest.episodes import EpisodeIndex
from factmesh.ndn.ingest.feeds import fed_streams
from factmesh.ndn.ingest.pipeline import PayloadIngester
from factmesh.ndn.ingest.sensor_csv import OPEN_END
from factmesh.ndn.net.psync_producer import PSyncProducer
from factmesh.ndn.producer import queue, repo
from factmesh.ndn.producer.catalogue import LostRows, StreamRecord
from factmesh.ndn.producer.context import ProducerContext
from factmesh.ndn.producer.ledger import PlainRow
from factmesh.ndn.producer.publisher import RowPublisher, attributes_in_use, remove_content_keys
from factmesh.ndn.producer.removal import remove_rows
from factmesh.ndn.wire import names
from factmesh.ndn.wire.names import Words, begins

_logger = logging.getLogger(__name__)

_SWEEP_SECONDS = 600
_REPO_SECONDS = 120
_LOST_STEPS = 100
"""Lost rows age out in this many steps of their limit, as a follower reads them all for each."""
_LOST = (
    "Rows that a restore has lost cannot be searched. Following sites drop all that may be under "
    "this name: those of streams that are gone here, and of streams that several users share."
)


class _Page(NamedTuple):
    """A page of the ledger, divided into the rows that go and those that stay."""

    stream: StreamRecord
    id: int
    gone: list[PlainRow]
    kept: list[PlainRow]


def _is_under(name: Words, stream: Words, user: str) -> bool:
    return name in names_of(stream, user)


def _is_shared(stream: StreamRecord, rows: list[PlainRow]) -> bool:
    return any(row.user and row.user not in stream.folded for row in rows)


class Retention:
    """Purges rows and applies age limits. A purge that was interrupted can be run again."""

    def __init__(
        self,
        context: ProducerContext,
        lookup: EpisodeIndex,
        ingester: PayloadIngester,
        psync: PSyncProducer,
    ) -> None:
        self._context = context
        self._lookup = lookup
        self._ingester = ingester
        self._psync = psync
        self._publisher = RowPublisher(context)
        self._cutoffs = ingester.cutoffs
        self._ledger = ingester.ledger

    async def purge(self, text: str, before: str | None, dry_run: bool) -> NdnPurge:
        """Remove the rows under a name: all of them and its streams, or those before a time."""
        name = self._name(text)
        cutoff = OPEN_END if before is None else min(times.read(before), OPEN_END - 1)
        async with self._paused():
            streams = self._sensor_streams(name, "Purge its assertions instead.")
            count, warnings = await self._survey(name, cutoff)
            if has_lost := self._may_have_lost(name, cutoff):
                warnings.append(_LOST)
            if not (streams or count or has_lost or self._cutoffs.purged_before(name)):
                advice = warnings[0] if warnings else "See `factmesh ndn status`."
                raise NotFound(f"There are no such rows under {excerpt(text)}. {advice}")
            if not dry_run:
                self._cutoffs.note_purge(name, cutoff)
                for stream in streams if before is None else ():
                    self._remove_stream(stream)
                self._remove_lost(name, cutoff, cutoff)
                self._context.catalogue.purge_lost_streams()
                await self._remove(name, cutoff)
                self._ingester.forget_withdrawn()
                await self._remove_unused_labels(name)
        scrubbed = not dry_run and self._scrub()
        if self._context.settings.repo:
            warnings.append("The outside repo keeps its packets. Delete them there.")
        return NdnPurge(count, scrubbed, tuple(warnings))

    def _sensor_streams(self, name: Words, advice: str) -> list[StreamRecord]:
        """Return the streams under a name, and refuse if a domain feeds one of them."""
        catalogue = self._context.catalogue
        streams = [one for one in catalogue.streams() if begins(one.folded, name)]
        for stream in filter(catalogue.is_fed, streams):
            raise Refused(f"A domain feeds {names.uri(stream.name)}. {advice}")
        return streams

    async def age_limits(self) -> list[NdnAgeLimit]:
        prefix, limits = self._context.layout.prefix, self._cutoffs.age_limits()
        return [NdnAgeLimit(names.uri(prefix + names.name(*one)), limits[one]) for one in limits]

    async def set_age_limit(self, text: str, age: str | None) -> None:
        name = self._name(text)
        if age is not None and self._context.settings.repo:
            raise Refused("An age limit needs the embedded repo, as an outside one keeps its rows.")
        if age is not None:
            self._sensor_streams(name, "Give the domain an age limit instead.")
        seconds = None if age is None else max(1, times.read_duration(age) // times.SECOND)
        self._cutoffs.set_age_limit(name, seconds)
        await self._expire()

    async def run(self) -> None:
        while True:
            try:
                await self._expire()
            except FactmeshError as error:
                _logger.warning("Sensor rows outlast their age limit: %s", error)
            await trio.sleep(_SWEEP_SECONDS)

    async def _expire(self) -> None:
        removed = 0
        for name, seconds in self._cutoffs.age_limits().items():
            async with self._paused():
                cutoff, catalogue = times.now() - seconds * times.SECOND, self._context.catalogue
                step = max(_SWEEP_SECONDS, seconds // _LOST_STEPS) * times.SECOND
                self._remove_lost(name, cutoff, cutoff + step)
                if cutoff >= (catalogue.lost_after or OPEN_END):
                    catalogue.purge_lost_streams()
                removed += await self._remove(name, cutoff)
        if removed:
            self._scrub()

    def _name(self, text: str) -> Words:
        if not (words := names.stream_words(text)):
            raise Refused("Name a participant or a stream, as in study/p7.")
        return names.folded(self._context.layout.below(words))

    @asynccontextmanager
    async def _paused(self) -> AsyncIterator[None]:
        """Keep new rows back, and wait until the repo has all those that are sealed."""
        context = self._context
        async with self._ingester.paused():
            last = queue.last_item(context.state)
            with trio.move_on_after(_REPO_SECONDS) as waiting:
                while queue.holds_up_to(context.state, last):
                    await context.committed.next_event.wait()
            if waiting.cancelled_caught:
                raise Unavailable("Rows still wait for the NDN repo. See `factmesh ndn status`.")
            yield

    async def _remove(self, name: Words, before: int) -> int:
        """Remove rows and episodes, and return their number."""
        count = await self._remove_rows(name, before)
        count += self._lookup.remove(partial(_is_under, name), before)
        self._ingester.received_stays.remove(partial(_is_under, name), before)
        await self._ingester.relabeller.run()
        return count

    def _lost(self, name: Words, before: int) -> Iterator[tuple[StreamRecord, LostRows]]:
        """Yield the lost rows that may be under a name, and are not purged up to a time yet."""
        catalogue = self._context.catalogue
        for stream in catalogue.streams():
            found = [one for one in catalogue.lost_rows(stream) if one.purged_before < before]
            if found and not catalogue.is_fed(stream) and self._may_be_under(name, stream):
                yield from ((stream, lost) for lost in found)

    def _may_be_under(self, name: Words, stream: StreamRecord) -> bool:
        """Whether a stream is under a name, or has a user column that may put rows there."""
        if begins(stream.folded, name):
            return True
        if not _is_under(name, stream.folded, name[-1]):
            return False
        if pages := self._ledger.pages(stream.id, 0, OPEN_END):
            return _is_shared(stream, self._ledger.read(pages[-1]))
        return self._context.catalogue.was_shared(stream)

    def _may_have_lost(self, name: Words, before: int) -> bool:
        return bool(self._context.catalogue.lost_after) or any(self._lost(name, before))

    def _remove_lost(self, name: Words, due: int, before: int) -> None:
        """Have followers purge the lost rows before `before`, unless they have up to `due`."""
        context = self._context
        for stream, lost in list(self._lost(name, due)):
            bound = OPEN_END if before >= lost.restored else before
            context.keychain.of_stream(stream.name)
            with context.state.writing():
                self._publisher.publish_lost_removal(stream, lost.serials, bound)
                context.catalogue.note_lost_purged(stream, lost, bound)

    def _pages(self, name: Words, before: int) -> Iterator[_Page]:
        """Yield the ledger's pages that may have rows under a name from before a time."""
        for stream in self._context.catalogue.streams():
            if not begins(stream.folded, name[:-1]):
                continue
            is_under = cache(partial(_is_under, name, stream.folded))
            for id_ in self._ledger.pages(stream.id, 0, before - 1):
                page = _Page(stream, id_, [], [])
                for row in self._ledger.read(id_):
                    (page.gone if row.time < before and is_under(row.user) else page.kept).append(
                        row
                    )
                yield page

    async def _survey(self, name: Words, before: int) -> tuple[int, list[str]]:
        """Count the rows to purge, and warn of those that stay and may be the participant's."""
        count, last, depth = 0, name[-1], len(name) - 1
        cell = re.compile(
            rf'(?i)(^|[{SEPARATORS}])[" ]*{re.escape(last)}(\.0)?[" ]*($|[{SEPARATORS}])'
        )
        others = {
            one
            for one in self._context.catalogue.streams()
            if begins(one.folded, name[:-1]) and not begins(one.folded, name)
            if not any(are_rivals(last, word) for word in one.folded[depth : depth + 1])
        }
        doubtful = {one for one in others if last in one.folded[depth:]}
        for stream, _, gone, kept in self._pages(name, before):
            count += len(gone)
            if stream in others and stream not in doubtful:
                unowned = (
                    row for row in kept if row.time < before and row.user in ("", f"{last}.0")
                )
                if any(cell.search(row.text.decode()) for row in unowned):
                    doubtful.add(stream)
            await trio.lowlevel.checkpoint()
        if not doubtful:
            return count, []
        example = names.uri(min(doubtful).name)
        return count, [
            f"Streams that stay, but have {excerpt(last)} in their names or cells: "
            f"{len(doubtful):,}, such as {example}. If that is the participant, purge them too, "
            "or send their rows again with that column named user."
        ]

    async def _remove_rows(self, name: Words, before: int) -> int:
        context, count = self._context, 0
        for stream, page, gone, kept in self._pages(name, before):
            count += len(gone)
            if gone:
                context.keychain.of_stream(stream.name)
                with context.state.writing():
                    remove_rows(context, stream, gone)
                    self._publisher.publish_removal(stream, gone)
                    self._ledger.replace(page, stream.id, kept)
                    context.catalogue.note_removed(stream, len(gone))
                    context.catalogue.note_shared(stream, shared=_is_shared(stream, gone))
            await trio.lowlevel.checkpoint()
        return count

    def _remove_stream(self, stream: StreamRecord) -> None:
        context = self._context
        with context.state.writing():
            self._ledger.clear(stream.id)
            repo.remove_under(context.state, stream.name)
            remove_content_keys(context.state, stream.name)
            context.state.stop_serving(stream.name)
            context.catalogue.remove(stream)
        self._psync.retract(names.manifests(stream.name))

    async def _remove_unused_labels(self, name: Words) -> None:
        """Remove the names of places where only the purged participant has been.

        A stream's content keys outlast its purged rows. So the ledger decides for the streams that
        may have lost rows, and the content keys for the others.
        """
        context, catalogue = self._context, self._context.catalogue
        scanned = {one for one in catalogue.streams() if begins(one.folded, name[:-1])}
        scanned -= {stream for stream, _ in catalogue.unrecorded()}
        kept = set[Label]()
        for stream in scanned:
            for page in self._ledger.pages(stream.id, 0, OPEN_END):
                kept.update(*{row.labels for row in self._ledger.read(page)})
                await trio.lowlevel.checkpoint()
        fed = fed_streams(context.state)
        recorded = {one.name for one in scanned if one.id not in fed}
        used = attributes_in_use(context.state, except_in=recorded)
        catalogue.remove_labels(
            label
            for label in set(catalogue.labels()) - kept
            if not any(one.pseudonyms.has(label) in used for one in context.generations.all)
        )

    def _scrub(self) -> bool:
        erased = [file.erase_free_space() for file in {self._context.state, self._lookup.store}]
        return all(erased)
