"""Finds the rows of a payload that are already stored, with another time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from factmesh.api.ndn import RowProblem
from factmesh.errors import Refused
from factmesh.formats import times
from factmesh.formats.tables.time_columns import STARTS
from factmesh.ndn.ingest.sensor_csv import SensorRow, SensorTable
from factmesh.ndn.ingest.timestamps import read_moment
from factmesh.ndn.ingest.zones import in_other_zone, read_zone
from factmesh.ndn.producer.ledger import Ledger

_KEEPS = (
    "and keeps that time. To add it at this time too, send it with a new --id, or a new "
    '"id" in the payload.'
)
_OTHER_ZONE = f"This row came before in another zone, {_KEEPS}"
_OTHER_COLUMNS = (
    f"This row came before, when an earlier version read its time from other columns, {_KEEPS}"
)
_FIRST_CLOCKS = (
    *("timestamp", "timestamputc", "timeutc", "utc", "unixtime", "datetime", "time", "ts"),
    *(*STARTS, "date"),
)
"""The first release took a row's time from the first of these columns, and had no zones."""
_HOUR = 3600 * times.SECOND


def redated(
    ledger: Ledger,
    stream: int,
    table: SensorTable,
    rows: Sequence[tuple[SensorRow, bytes]],
    other_zones: set[str],
) -> dict[int, RowProblem]:
    """Return why each such row is refused, by its number. Each row comes with its identity."""
    found: dict[int, RowProblem] = {}
    for first, last, cause in _spans(table, [row for row, _ in rows], other_zones) if rows else ():
        stored = ledger.moments(stream, first, last)
        for row, identity in rows:
            if row.time not in stored.get(identity, (row.time,)):
                found.setdefault(row.row, RowProblem(row.row, row.line, cause))
    return found


def _spans(
    table: SensorTable, rows: list[SensorRow], other_zones: set[str]
) -> Iterator[tuple[int, int, str]]:
    """Yield the other times at which rows may be stored, from first to last, with the cause."""
    moments = [row.time for row in rows]
    for other in map(read_zone, other_zones):
        first, last = (in_other_zone(f(moments), table.clock.given, other) for f in (min, max))
        yield first - _HOUR, last + _HOUR, _OTHER_ZONE
    if earlier := _first_readings(table, rows):
        yield min(earlier) - times.SECOND, max(earlier), _OTHER_COLUMNS


def _first_readings(table: SensorTable, rows: list[SensorRow]) -> list[int]:
    """Return the times that the first release gave to rows, where they differ from today's."""
    column = table.column(*_FIRST_CLOCKS)
    if table.clock.columns == {column}:  # Only a payload's zone can make a difference.
        return []
    column = table.clock.parts.time if column is None else column
    date = table.column("date") if column == table.column("time") else None

    def differing(row: SensorRow) -> int | None:
        cell = row.cells[column]
        for text in (
            (cell,) if date is None else (f"{row.cells[date].strip()} {cell.strip()}", cell)
        ):
            with suppress(Refused):
                return None if (moment := read_moment(text)) == row.time else moment
        return None

    if table.clock.columns == {column} and not (differing(rows[0]) or differing(rows[-1])):
        return []
    return list(filter(None, map(differing, rows)))
