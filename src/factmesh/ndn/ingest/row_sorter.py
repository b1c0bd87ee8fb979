"""Sorts a payload's rows into those to publish, with their labels, and those to refuse."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from factmesh.api.ndn import RowProblem
from factmesh.errors import Refused
from factmesh.formats import times
from factmesh.ndn.access.attributes import Label
from factmesh.ndn.ingest.columns import USERS, identity_of, user_of
from factmesh.ndn.ingest.episode_store import Episode
from factmesh.ndn.ingest.episodes import EpisodeIndex, with_own
from factmesh.ndn.ingest.received_stays import ReceivedStays
from factmesh.ndn.ingest.sensor_csv import OPEN_END, SensorRow, SensorTable
from factmesh.ndn.ingest.zones import in_other_zone, read_zone
from factmesh.ndn.producer.catalogue import StreamRecord
from factmesh.ndn.producer.ledger import Ledger, PlainRow

_COVERED = "A purge or an age limit covers it."
_CORRECTED = (
    "This stay came before and was corrected since, so the correction holds. To go back to this "
    'stay, send its row with a new --id, or a new "id" in the payload.'
)
_REDATED = (
    "This row came before in another zone, and keeps that time. To add it at this time too, send "
    'it with a new --id, or a new "id" in the payload.'
)
_HOUR = 3600 * times.SECOND
_NO_LABELS = frozenset[Label]()


class Upload(NamedTuple):
    """A payload that is being published. Its rows up to the number `done` have been."""

    stream: StreamRecord
    id: str
    digest: bytes
    done: int
    cutoff: Callable[[str], int]
    """The time before which a user's rows are refused."""
    other_zones: set[str]
    """The other zones that the stream's rows may have come in. Empty text is UTC."""

    def outlasts(self, stay: Episode) -> bool:
        """Whether a stay, as it was sent, ends after its user's cutoff."""
        return stay.until > self.cutoff(stay.user)


class Step(NamedTuple):
    """Some of a payload's rows, sorted into those to keep, by number, and those to refuse."""

    rows: list[tuple[int, PlainRow]]
    problems: list[RowProblem]
    covered: list[PlainRow]
    """The refused rows that a purge or an age limit covers."""


class RowSorter:
    """Judges a payload's rows against the cutoffs, and the rows and stays that came before."""

    def __init__(self, lookup: EpisodeIndex, ledger: Ledger, received: ReceivedStays) -> None:
        self._lookup = lookup
        self._ledger = ledger
        self._received = received

    def sort(
        self, upload: Upload, table: SensorTable, step: Sequence[SensorRow | RowProblem]
    ) -> Step:
        """Sort a step's rows, store its new stays, and label the rows that are kept."""
        stream, result = upload.stream.folded, Step([], [], [])
        own: dict[int, list[Episode]] = {}
        parsed: list[tuple[SensorRow, PlainRow]] = []
        is_source, user = self._lookup.is_source(stream), table.column(*USERS)
        for record in step:
            if isinstance(record, RowProblem):
                result.problems.append(record)
                continue
            whose = user_of(record.cells, user)
            if is_source:
                try:
                    episodes = self._lookup.episodes(stream, table, record)
                except Refused as error:
                    result.problems.append(RowProblem(record.row, record.line, str(error)))
                    continue
                whose = episodes[0].user
                # A stay that a cutoff covers still corrects those that label the rows after it.
                own[record.row] = episodes if upload.cutoff(whose) < OPEN_END else []
            identity = identity_of(table, record.cells, upload.id)
            parsed.append((record, PlainRow(record.time, record.text, _NO_LABELS, whose, identity)))
        if redated := self._redated(upload, table, [row for _, row in parsed]):
            refused = (record for record, row in parsed if row.identity in redated)
            result.problems.extend(RowProblem(one.row, one.line, _REDATED) for one in refused)
            parsed = [(record, row) for record, row in parsed if row.identity not in redated]
        new, outdated = self._sort_stays(upload, parsed, own) if own else ([], set())
        for record, row in parsed:
            if row.time < upload.cutoff(row.user):
                result.covered.append(row)
                result.problems.append(RowProblem(record.row, record.line, _COVERED))
            elif record.row in outdated:
                result.problems.append(RowProblem(record.row, record.line, _CORRECTED))
            else:
                result.rows.append((record.row, row))
        result.problems.sort(key=lambda problem: problem.row)
        looked_up = self._lookup.labels(stream, [(row.time, row.user) for _, row in result.rows])
        for (number, row), labels in zip(result.rows, looked_up, strict=True):
            row.labels = labels
            if own:
                row.labels = with_own({Label(one.kind, one.value) for one in own[number]}, labels)
        if new:
            self._received.add(self._lookup.add(new, upload.digest, upload.cutoff), upload.id)
        return result

    def _redated(self, upload: Upload, table: SensorTable, rows: list[PlainRow]) -> set[bytes]:
        """Return the identities of the rows that are stored with the time of another zone."""
        found = set[bytes]()
        for other in map(read_zone, upload.other_zones if rows else ()):
            moments = [row.time for row in rows]
            first, last = (in_other_zone(f(moments), table.clock.given, other) for f in (min, max))
            stored = self._ledger.moments(upload.stream.id, first - _HOUR, last + _HOUR)
            found |= {r.identity for r in rows if r.time not in stored.get(r.identity, (r.time,))}
        return found

    def _sort_stays(
        self,
        upload: Upload,
        parsed: list[tuple[SensorRow, PlainRow]],
        own: dict[int, list[Episode]],
    ) -> tuple[list[Episode], set[int]]:
        """Return the new stays, and the numbers of the rows whose stays were corrected since."""
        # Only the ledger knows the stays that came before `received_stays` was kept.
        stored = self._ledger.copies(upload.stream.id, [row for _, row in parsed])
        new, resent, outdated = list[Episode](), list[Episode](), set[int]()
        for record, row in parsed:
            stays = own[record.row]
            is_known = record.row <= upload.done or row.identity in stored
            if not (is_known or all(self._received.has(one, upload.id) for one in stays)):
                new += stays
            elif all(self._lookup.holds(one) for one in stays if upload.outlasts(one)):
                resent += filter(upload.outlasts, stays)
            else:
                outdated.add(record.row)
        # A removed stay is forgotten, so it looks new when it is resent beside its correction.
        starts = {(one.user, one.since) for one in resent if not one.is_open}
        new = [one for one in new if upload.outlasts(one) or (one.user, one.since) not in starts]
        return new, outdated
