"""Sorts a payload's rows into those to publish, with their labels, and those to refuse."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import trio

from factmesh.api.ndn import RowProblem
from factmesh.errors import Refused
from factmesh.ndn.access.attributes import Label
from factmesh.ndn.ingest.columns import USERS, identity_of, user_of
from factmesh.ndn.ingest.episode_store import Episode, as_sent, in_order
from factmesh.ndn.ingest.episodes import EpisodeIndex, with_own
from factmesh.ndn.ingest.received_stays import ReceivedStays
from factmesh.ndn.ingest.redated import redated
from factmesh.ndn.ingest.sensor_csv import OPEN_END, SensorRow, SensorTable
from factmesh.ndn.ingest.stay_users import StayUsers
from factmesh.ndn.producer.catalogue import StreamRecord
from factmesh.ndn.producer.ledger import Ledger, PlainRow

_COVERED = "A purge or an age limit covers it."
_CORRECTED = (
    "This stay came before and was corrected since, so the correction holds. To go back to this "
    'stay, send its row with a new --id, or a new "id" in the payload.'
)
_STEP_ROWS = 2000
_NO_LABELS = frozenset[Label]()


class PayloadInProgress(NamedTuple):
    """A payload that is being published. Its rows up to the number `done` have been."""

    stream: StreamRecord
    id: str
    digest: bytes
    done: int
    cutoff: Callable[[str], int]
    """The time before which a user's rows are refused."""
    other_zones: set[str]
    """The other zones that the stream's rows may have come in. Empty text is UTC."""


class SortedRows(NamedTuple):
    """Some of a payload's rows, sorted into those to keep, by number, and those to refuse."""

    rows: list[tuple[int, PlainRow]]
    problems: list[RowProblem]
    covered: list[PlainRow]
    """The refused rows that a purge or an age limit covers."""


class _Parsed(NamedTuple):
    """A row that can be read, with the stays that it lists."""

    record: SensorRow
    row: PlainRow
    stays: list[Episode]


def steps(table: SensorTable) -> Iterator[list[SensorRow | RowProblem]]:
    """Yield a table's rows, as many at a time as are handled without a pause."""
    records = iter(table)
    while step := list(itertools.islice(records, _STEP_ROWS)):
        yield step


class RowSorter:
    """Judges a payload's rows against the cutoffs, and the rows and stays that came before."""

    def __init__(self, lookup: EpisodeIndex, ledger: Ledger, received: ReceivedStays) -> None:
        self._lookup = lookup
        self._ledger = ledger
        self._received = received
        self._users = StayUsers(lookup, received)

    async def store_stays(self, upload: PayloadInProgress, table: SensorTable) -> set[int]:
        """Store a payload's new stays. Return the numbers of the rows that were corrected since.

        All rows are read first, as a stay must not correct one that is listed further down.
        """
        stream = upload.stream.folded
        if not self._lookup.is_source(stream):
            return set()
        rows, known = dict[int, list[Episode]](), set[int]()
        for step in steps(table):
            parsed, _ = self._parse(upload, table, step)
            stored = self._ledger.copies(upload.stream.id, [one.row for one in parsed])
            for record, row, stays in parsed:
                rows[record.row] = stays
                if record.row <= upload.done or row.identity in stored:
                    known.add(record.row)
            await trio.lowlevel.checkpoint()
        user = await self._users.settle(stream, [one for stays in rows.values() for one in stays])
        new, listed, outdated = list[Episode](), set[object](), set[int]()
        for count, (number, sent) in enumerate(rows.items(), 1):
            stays = [self._users.filled(stream, one, user) for one in sent]
            listed.update(map(as_sent, stays))
            if number not in known and not all(self._has_come(upload, one, user) for one in stays):
                new += stays
            elif not all(self._lookup.holds(e) for e in stays if e.until > upload.cutoff(e.user)):
                outdated.add(number)
            if not count % _STEP_ROWS:
                await trio.lowlevel.checkpoint()
        new = in_order(new)
        for first in range(0, len(new), _STEP_ROWS):
            added = new[first : first + _STEP_ROWS]
            kept = self._lookup.add(added, upload.digest, upload.cutoff, listed)
            self._received.add(added, kept, upload.id)
            await trio.lowlevel.checkpoint()
        return outdated

    def _has_come(self, upload: PayloadInProgress, stay: Episode, implied_user: str) -> bool:
        """Whether a stay came before, with or without the user that its stream implies."""
        users = {stay.user, ""} if stay.user == implied_user else {stay.user}
        forms = (self._lookup.with_user(upload.stream.folded, stay, user) for user in users)
        return any(self._received.has(one, upload.id, upload.cutoff(stay.user)) for one in forms)

    def sort(
        self,
        upload: PayloadInProgress,
        table: SensorTable,
        step: Sequence[SensorRow | RowProblem],
        outdated: set[int],
    ) -> SortedRows:
        """Sort a step's rows, and label those that are kept. `outdated` is from `store_stays`."""
        parsed, problems = self._parse(upload, table, step)
        result, kept = SortedRows([], problems, []), list[_Parsed]()
        for one in parsed:
            record, row, _ = one
            if row.time < upload.cutoff(row.user):
                result.covered.append(row)
                problems.append(RowProblem(record.row, record.line, _COVERED))
            elif record.row in outdated:
                problems.append(RowProblem(record.row, record.line, _CORRECTED))
            else:
                kept.append(one)
        problems.sort(key=lambda problem: problem.row)
        wanted = [(one.row.time, one.row.user) for one in kept]
        looked_up = self._lookup.labels(upload.stream.folded, wanted)
        for (record, row, stays), labels in zip(kept, looked_up, strict=True):
            row.labels = labels
            if stays:
                row.labels = with_own({Label(one.kind, one.value) for one in stays}, labels)
            result.rows.append((record.row, row))
        return result

    def _parse(
        self, upload: PayloadInProgress, table: SensorTable, step: Sequence[SensorRow | RowProblem]
    ) -> tuple[list[_Parsed], list[RowProblem]]:
        """Read a step's rows. Refuse those that are malformed, or stored with another time."""
        stream, parsed, problems = upload.stream.folded, list[_Parsed](), list[RowProblem]()
        is_source, column = self._lookup.is_source(stream), table.column(*USERS)
        for record in step:
            if isinstance(record, RowProblem):
                problems.append(record)
                continue
            try:
                stays = self._lookup.episodes(stream, table, record) if is_source else []
            except Refused as error:
                problems.append(RowProblem(record.row, record.line, str(error)))
                continue
            user = stays[0].user if stays else user_of(record.cells, column)
            identity = identity_of(table, record.cells, upload.id)
            row = PlainRow(record.time, record.text, _NO_LABELS, user, identity)
            # A stay that a cutoff covers still corrects those that label the rows after it.
            parsed.append(_Parsed(record, row, stays if upload.cutoff(user) < OPEN_END else []))
        rows = [(one.record, one.row.identity) for one in parsed]
        refused = redated(self._ledger, upload.stream.id, table, rows, upload.other_zones)
        problems += refused.values()
        return [one for one in parsed if one.record.row not in refused], problems
