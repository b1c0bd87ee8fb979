"""Parses a published row again, given its stream's columns."""

import csv
import io
import itertools
import re
from contextlib import suppress
from functools import lru_cache

from factmesh.config.limits import Limits
from factmesh.errors import Refused
from factmesh.formats import times
from factmesh.formats.tables.dates import ORDERS
from factmesh.formats.tables.delimited import SEPARATORS
from factmesh.ndn.ingest.sensor_csv import SensorRow, SensorTable
from factmesh.ndn.wire.time_tree import DAY

_LIMITS = Limits(ndn_row_bytes=1 << 30)
_FRACTION = re.compile(r":[0-9]{2}:[0-9]{2}[.,]([0-9]{1,6})")


@lru_cache(256)
def _header(columns: tuple[str, ...], separator: str) -> str:
    csv.writer(text := io.StringIO(), delimiter=separator).writerow(columns)
    return text.getvalue()


class PublishedRows:
    """Parses rows, with the layout of the last row under the same columns if that fits.

    A row's second is the one that it was published with, as its text may be in its sender's zone.
    """

    def __init__(self) -> None:
        self._tables: dict[tuple[str, ...], SensorTable] = {}
        self._untimed = set[tuple[str, ...]]()
        """The columns under which no layout has read the last row's time."""

    def parse(
        self, columns: tuple[str, ...], text: str, second: int
    ) -> tuple[SensorTable, SensorRow] | None:
        """Return a row's table and cells, or None if it does not fit its columns."""
        if last := self._tables.get(columns):
            if row := _timed(last, text, second):
                return last, row
            if columns in self._untimed and (row := _untimed(last, text, second)):
                return last, row
        separators = sorted(SEPARATORS, key=text.count, reverse=True)
        tables = []
        for order, separator in itertools.product((None, *ORDERS), separators):
            with suppress(Refused):
                content = _header(columns, separator) + text
                tables.append(table := SensorTable(content, _LIMITS, order, published=True))
                if row := _timed(table, text, second):
                    self._tables[columns] = table
                    self._untimed.discard(columns)
                    return table, row
        for table in tables:
            if tuple(table.columns) == columns and (row := _untimed(table, text, second)):
                self._tables[columns] = table
                self._untimed.add(columns)
                return table, row
        return None


def _timed(table: SensorTable, text: str, second: int) -> SensorRow | None:
    """Parse a row, if a table reads its time as this second in some zone."""
    try:
        row = table.parse_row(1, 1, text)
    except Refused:
        return None
    if not (shift := second - row.time // times.SECOND):
        return row
    return row._replace(time=row.time + shift * times.SECOND) if abs(shift) < DAY else None


def _untimed(table: SensorTable, text: str, second: int) -> SensorRow | None:
    """Parse a row whose time only its sender's settings could read, such as one in CST."""
    try:
        cells = table.split(text)
    except Refused:
        return None
    fraction = _FRACTION.search(" ".join(cells[index] for index in sorted(table.clock.columns)))
    micros = int(fraction[1].ljust(6, "0")) if fraction else 0
    return SensorRow(1, 1, second * times.SECOND + micros, text.encode(), cells)
