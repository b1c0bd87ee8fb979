"""Parses the CSV in a payload.

Rows are published as written, so only their times are interpreted. A bad row, even one with an
unclosed quote, does not affect the others.
"""

import csv
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from factmesh.api.ndn import RowProblem
from factmesh.config.limits import Limits
from factmesh.errors import Refused, excerpt
from factmesh.formats import times
from factmesh.formats.tables.dates import find_order, is_date
from factmesh.formats.tables.delimited import SEPARATORS, split_line
from factmesh.formats.tables.header import kind_of_value
from factmesh.formats.tables.options import DateOrder
from factmesh.formats.tables.time_columns import (
    STARTS,
    TIME_NAMES,
    TimeColumns,
    column_key,
    find_time_columns,
)
from factmesh.formats.tables.time_of_day import with_colons
from factmesh.ndn.ingest.row_clock import RowClock
from factmesh.ndn.ingest.timestamps import needs_order, read_moment, read_window
from factmesh.ndn.ingest.zones import read_zone
from factmesh.ndn.wire.time_tree import DAY, END

ENDS = ("end", "endtime", "windowend", "until", "to")
OPEN_END = END * times.SECOND
"""The end of a window that is still open."""
_NO_END = ("", "nat", "nan", "none", "null", "na", "n/a")
_COUNT_NAME = re.compile(
    r"(timestamp|time|ts|epoch|unix|utc)+([mun]?s|(milli|micro|nano)?(sec|second)?s?)"
)
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|$)")
_TITLE_LINES = 50
_CELL_LINES = 200
_SAMPLE_LINES = 5
_ORDER_SAMPLE = 20
_SEARCHED_COLUMNS = 1000
_HEADER_KEYS = set(TIME_NAMES) - {*STARTS, "date"}


class SensorRow(NamedTuple):
    """A CSV row, with its row and line numbers and its time in microseconds since 1970."""

    row: int
    line: int
    time: int
    text: bytes
    cells: list[str]


def is_moment(cell: str) -> bool:
    try:
        read_moment(cell)
    except Refused:
        return needs_order(cell)
    return True


def _may_differ(cells: list[str]) -> bool:
    """Whether these times may be more than a day apart."""
    if any(map(needs_order, cells)):
        return True
    moments = list(map(read_moment, cells))
    return max(moments) - min(moments) > DAY * times.SECOND


def _by_column(rows: list[list[str]], width: int) -> list[list[str]]:
    """Return each column's cells. Those of a very wide table's later columns are left out."""
    return [
        [row[n].strip() for row in rows if n < min(len(row), _SEARCHED_COLUMNS)]
        for n in range(width)
    ]


class SensorTable:
    """A payload's CSV, with its header and separator detected. Iterate it for the rows.

    If the rows are `published`, their seconds are known, so a doubt about them refuses nothing.
    """

    def __init__(
        self,
        content: str,
        limits: Limits,
        order: DateOrder | None = None,
        zone: str | None = None,
        *,
        published: bool = False,
    ) -> None:
        self.columns: list[str] = []
        """The column names. Empty if there is no header."""
        self.warnings: list[str] = []
        self._content = content.removeprefix("\ufeff")
        self._limits = limits
        self._separator, self._header, self._width = ",", "", 0
        self._time = TimeColumns(0)
        self._offset, self._first_line = 0, 1
        self._find_header()
        self._keys = list(map(column_key, self.columns))
        names = self.columns or [""] * self._width
        samples = _by_column(self._first_rows(self._offset, self._separator), len(names))
        self.clock = RowClock(names, samples, self._time, read_zone(zone))
        with suppress(*[Refused] * published):
            self.clock.settle(self._cells, published=published)
        self.order = order or self._find_order()
        """The order of day, month and year, if it was given or the dates need one."""

    def _find_order(self) -> DateOrder | None:
        """Return the only order that fits all the dates, if the first rows need one."""
        first = itertools.islice(self._dates(), _ORDER_SAMPLE)
        return find_order(self._dates()) if any(needs_order(cell) for _, cell in first) else None

    def _dates(self) -> Iterator[tuple[int, str]]:
        """Yield the cells of the time, start and end columns, with their line numbers."""
        columns = dict.fromkeys((self.clock.parts.time, self.column(*STARTS), self.column(*ENDS)))
        for line, cells in self._split_rows():
            yield from ((line, cells[n]) for n in columns if n is not None and n < len(cells))

    def _cells(self, index: int) -> list[str]:
        """Return the distinct cells of a column, in the rows that have all their cells."""
        rows = (cells for _, cells in self._split_rows() if len(cells) >= self._width)
        return list(dict.fromkeys(cells[index] for cells in rows))

    def _split_rows(self) -> Iterator[tuple[int, list[str]]]:
        for _, line, text in self._texts():
            with suppress(csv.Error):
                yield line, split_line(text, self._separator)

    def _first_rows(self, offset: int, separator: str) -> list[list[str]]:
        """Return the cells of the first few lines after an offset that have any."""
        lines = (line[1] for line in _LINE.finditer(self._content, offset))
        filled = (line for line in lines if line.strip(f' \t"{separator}'))
        rows = []
        for line in itertools.islice(filled, _SAMPLE_LINES):
            with suppress(csv.Error):
                if len(line) <= self._limits.ndn_row_bytes:
                    rows.append(split_line(line, separator))
        return rows

    def column(self, *names: str) -> int | None:
        """Return the index of the first of these columns that exists."""
        keys = map(column_key, names)
        return next((self._keys.index(key) for key in keys if key in self._keys), None)

    def _find_header(self) -> None:
        lines = (item for item in enumerate(_LINE.finditer(self._content), 1) if item[1][1].strip())
        top = list(itertools.islice(lines, _TITLE_LINES))
        for skipped, (number, line) in enumerate(top):
            if len(line[1]) > self._limits.ndn_row_bytes:
                continue
            for separator in sorted(SEPARATORS, key=line[1].count, reverse=True):
                if self._begins_at(line, separator):
                    self._separator = separator
                    self._offset = line.end() if self.columns else line.start()
                    self._first_line = number + bool(self.columns)
                    if skipped and not self.columns:
                        self._check_title(top[skipped - 1][1][1])
                    if skipped:
                        self.warnings.append(f"The text above line {number} is not published.")
                    return
        raise Refused("The CSV has no column of times. Give it a header that names a timestamp.")

    def _check_title(self, title: str) -> None:
        """Refuse a line above rows with no header if it may be their header, and name a user."""
        if 1 < self._width == len(title.split(self._separator)):
            raise Refused(
                f"No column of {excerpt(title)!r} is clearly the time. Name it timestamp."
            )

    def _begins_at(self, line: re.Match[str], separator: str) -> bool:
        """Whether a line is the header or, without a header, the first row. Records the columns."""
        try:
            cells = [cell.strip() for cell in split_line(line[1], separator)]
        except csv.Error:
            return False
        timed = [index for index, cell in enumerate(cells[:2]) if is_moment(cell)]
        if not timed and (found := self._time_columns(cells, line, separator)):
            self._time = found
            self.columns, self._header = cells, line[1]
        elif timed and not self._has_header_after(line):
            if not is_date(cells[timed[0]]) and _may_differ([cells[index] for index in timed]):
                raise Refused(
                    "Either of the first two columns may be the time. "
                    "Give the CSV a header that names a timestamp."
                )
            self._time = TimeColumns(timed[0])
        else:
            return False
        self._width = len(cells)
        return True

    def _time_columns(
        self, cells: list[str], line: re.Match[str], separator: str
    ) -> TimeColumns | None:
        """The time's columns if these cells are a header, by their names or the rows below."""
        names, keys = cells[:_SEARCHED_COLUMNS], list(map(column_key, cells[:_SEARCHED_COLUMNS]))
        named = next((keys.index(key) for key in TIME_NAMES if key in keys), None)
        counts = [index for index, key in enumerate(keys) if _COUNT_NAME.fullmatch(key)]
        if named is None and len(counts) == 1:
            named = counts[0]
        rows = self._first_rows(line.end(), separator)
        if named is None and (
            not rows or len(rows[0]) != len(cells) or any(map(kind_of_value, names))
        ):
            return None
        samples = [list(map(with_colons, column)) for column in _by_column(rows, len(names))]
        try:
            found = find_time_columns(names, samples, named)
        except Refused:  # Several columns hold dates.
            return None if named is None else TimeColumns(named)
        return found if named is not None or (found and is_date(samples[found.time][0])) else None

    def _has_header_after(self, line: re.Match[str]) -> bool:
        """Whether a header follows. A title such as "Exported,2027-03-01" looks like a row."""
        following = itertools.islice(_LINE.finditer(self._content, line.end()), 5)
        return any(
            set(map(column_key, cells)) & _HEADER_KEYS and not any(map(is_moment, cells))
            for cells in (re.split(f"[{SEPARATORS}]", item[1][:999]) for item in following)
        )

    def __iter__(self) -> Iterator[SensorRow | RowProblem]:
        for row, line, text in self._texts():
            try:
                yield self.parse_row(row, line, text)
            except Refused as error:
                yield RowProblem(row, line, str(error))

    def _texts(self) -> Iterator[tuple[int, int, str]]:
        """Yield each row's number, line number and text."""
        content, offset, number, row = self._content, self._offset, self._first_line, 0
        blank = f' \t"{self._separator}'
        while offset < len(content) and (line := _LINE.match(content, offset)):
            text, offset, lines = line[1], line.end(), 1
            if text.strip(blank) and text.removeprefix("\ufeff") != self._header:
                row += 1
                if text.count('"') % 2:
                    text, offset, lines = self._continued(line)
                yield row, number, text
            number += lines

    def _continued(self, first: re.Match[str]) -> tuple[str, int, int]:
        """Join the lines of a quoted cell, unless one of them looks like a row of its own."""
        following = _LINE.finditer(self._content, first.end())
        for count, line in enumerate(itertools.islice(following, _CELL_LINES), 2):
            with suppress(Refused, IndexError):
                if is_moment(self.clock.text(line[1].split(self._separator)).strip('"')):
                    break
            if line[1].count('"') % 2:
                return self._content[first.start() : line.end(1)], line.end(), count
        return first[1], first.end(), 1

    def parse_row(self, row: int, line: int, text: str) -> SensorRow:
        if len(data := text.encode()) > self._limits.ndn_row_bytes:
            raise self._limits.exceeded("ndn_row_bytes", "The row")
        cells = self.split(text)
        return SensorRow(row, line, self.clock.read(cells, self.order), data, cells)

    def split(self, text: str) -> list[str]:
        """Return a row's cells, if it has one for each column."""
        try:
            cells = split_line(text, self._separator)
        except csv.Error as error:
            raise Refused(f"It is not CSV: {error}. Check its quotes.") from None
        extra = len(cells) - self._width
        if extra and (extra < 0 or "".join(cells[self._width :]).strip()):
            raise Refused(
                f"It has {len(cells)} cells, not {self._width}. Give it one for each column, and "
                f"quote each that holds {excerpt(self._separator)!r}."
                + " If rows start with row names, add a name at the header's start."
                * (extra == 1)
            )
        return cells


def window_of(table: SensorTable, row: SensorRow) -> tuple[int, int, int]:
    """Return an episode's start and end, and the index of the last column that gives them."""
    start, end = table.column(*STARTS), table.column(*ENDS)
    zone, given = table.clock.zone(row.cells), table.clock.given
    if start is not None and end is not None:
        if table.clock.parts.clock is not None and start in table.clock.columns:
            raise Refused("Its start and end must each have the date and the time in one cell.")
        is_open = row.cells[end].strip().casefold() in _NO_END
        until = OPEN_END if is_open else read_moment(row.cells[end], zone, table.order, given)
        result = read_moment(row.cells[start], zone, table.order, given), until, end
    else:
        windows = ((read_window(cell, zone, given), index) for index, cell in enumerate(row.cells))
        window, index = next(((window, index) for window, index in windows if window), (None, 0))
        if not window:
            raise Refused("It has no window. Give the columns start and end, or a Spark Row.")
        result = (*window, index)
    if result[0] > result[1]:
        raise Refused("Its window ends before it starts.")
    return result
