"""Finds the stream and the user of each stay that the first release stored.

That release kept no stay's stream, and overlooked user columns such as `subject`. The ledger has
both, in the stay's own row.
"""

import csv
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

import trio

from factmesh.errors import Refused
from factmesh.formats.tables.delimited import SEPARATORS, split_line
from factmesh.ndn.ingest.episode_store import Episode, json_of, parent_of, source_of
from factmesh.ndn.ingest.episodes import EpisodeIndex
from factmesh.ndn.ingest.received_stays import ReceivedStays
from factmesh.ndn.ingest.sensor_csv import OPEN_END, is_moment
from factmesh.ndn.ingest.timestamps import needs_order, read_moment, read_window
from factmesh.ndn.producer.catalogue import StreamRecord
from factmesh.ndn.producer.ledger import Ledger, PlainRow
from factmesh.ndn.wire.names import Words

_STEP = 2000
_ByFacts = dict[tuple[int, int, str, str], list[Episode]]
"""Episodes by their start, end, kind and value."""


async def complete_old_stays(
    lookup: EpisodeIndex, ledger: Ledger, received: ReceivedStays, streams: Iterable[StreamRecord]
) -> None:
    """Give such stays their stream and user, and record them as received. No row is relabelled."""
    old = lookup.without_source()
    by_facts: _ByFacts = defaultdict(list)
    for one in old:
        by_facts[one.since, one.until, one.kind, one.value].append(one)
    found = defaultdict[Episode, set[Episode]](set)
    for stream in (one for one in streams if old and lookup.is_source(one.folded)):
        for page in ledger.pages(stream.id, 0, OPEN_END):
            for row in ledger.read(page):
                for stored, completed in _stays_of(lookup, stream.folded, row, by_facts):
                    found[stored].add(completed)
            await trio.lowlevel.checkpoint()
    for first in range(0, len(old), _STEP):
        step = old[first : first + _STEP]
        # An outside repo's rows are not in the ledger.
        forms = (found[one] or {one._replace(source=json_of(*source_of(one)))} for one in step)
        new = list(itertools.chain.from_iterable(forms))
        received.add(new, new, "")
        lookup.rewrite(step, new)
        await trio.lowlevel.checkpoint()


def _stays_of(
    lookup: EpisodeIndex, stream: Words, row: PlainRow, by_facts: _ByFacts
) -> Iterator[tuple[Episode, Episode]]:
    """Yield the stored stays that a row gave, each with its completed form."""
    for window in _windows(row.text.decode()):
        stays = [
            one
            for label in row.labels
            for one in by_facts.get((*window, label.kind, label.value), ())
            if one.user in ("", row.user) or not row.user
            if one.reach in (lookup.reach(stream, one.user), json_of(*parent_of(stream)))
        ]
        for one in stays:
            if row.user and not one.user:
                yield one, lookup.with_user(stream, one, row.user)
            else:
                yield one, one._replace(source=json_of(*stream))
        if stays:
            return


def _windows(text: str) -> Iterator[tuple[int, int]]:
    """Yield what may be a row's start and end, read as the first release did: with no zone column.

    Later columns go first, as a row's own time usually precedes its window.
    """
    for separator in (one for one in SEPARATORS if one in text):
        with suppress(csv.Error, Refused):
            cells = split_line(text, separator)
            yield from filter(None, map(read_window, cells))
            moments = [read_moment(cell) for cell in reversed(cells) if _is_readable(cell)]
            yield from ((min(pair), max(pair)) for pair in itertools.combinations(moments, 2))


def _is_readable(cell: str) -> bool:
    return is_moment(cell) and not needs_order(cell)
