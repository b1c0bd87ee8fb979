"""The time of each row of a series, read with one date order and one unit for the whole column."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from factmesh.errors import Refused, excerpt
from factmesh.formats import times
from factmesh.formats.tables.dates import WrittenTime, is_date, read_date
from factmesh.formats.tables.numbers import read_number
from factmesh.formats.tables.table import Table
from factmesh.formats.tables.time_columns import (
    COMPACT_DATE,
    SHORT_COUNT,
    check_utc,
    read_portable_time,
    two_zones,
    unreadable_time,
    zone_in,
)
from factmesh.formats.tables.time_of_day import RowTimeColumns

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_COMPACT_DAY = re.compile("^([0-9]{4})([0-9]{2})([0-9]{2}) ")
_YEAR_2001 = 10**9
_YEAR_2286 = 10**10
_NOT_SECONDS = {
    "years": re.compile("1[5-9][0-9]{2}|2[01][0-9]{2}"),
    "months": re.compile("(19|20)[0-9]{2}(0[1-9]|1[0-2])"),
    "a spreadsheet's day numbers": re.compile(r"[2-7][0-9]{4}([.,][0-9]+)?"),
}


class RowTimes:
    """Reads the time of a table's rows from these columns."""

    def __init__(self, table: Table, columns: RowTimeColumns) -> None:
        self._table, self._columns = table, columns
        self._name = excerpt(table.names[columns.time])
        self._label = zone_in(table.names, columns.clock, columns.time)
        self._is_utc = (self._label or "").upper() in ("UTC", "GMT")
        if not (self._label or table.zone) and columns.zone is None:
            check_utc(table.names, self._cells, columns.time, columns.clock)
        self._missing = table.missing(table.names[columns.time])
        survey = table.surveys[columns.time]
        self._has_dates = survey.first("date", "datetime") or any(map(is_date, survey.samples))
        table.settle_order([columns.time])
        self._per_second = self._find_unit() if columns.clock is None else 1

    def _cells(self, index: int) -> Iterator[str]:
        return (cell for _, _, cell in self._table.distinct(index))

    def _count(self, cell: str) -> Decimal | None:
        number = (
            ":" not in cell
            and not COMPACT_DATE.fullmatch(cell)
            and read_number(cell, self._table.decimal or ".")
        )
        return Decimal(str(number)) if number else None

    def _find_unit(self) -> int:
        """How many of the column's counts make a second. The largest count decides."""
        extremes: list[tuple[Decimal, int, str]] = []
        meanings = dict(_NOT_SECONDS)
        for _, line, cell in self._table.distinct(self._columns.time):
            if count := self._count(cell):
                seen = [*extremes, (abs(count), line, cell)]
                extremes = [min(seen), max(seen)]
                meanings = {name: form for name, form in meanings.items() if form.fullmatch(cell)}
        if not extremes:
            return 1
        (least, line, cell), (most, _, largest) = extremes
        if meanings and self._table.names[self._columns.time] not in self._table.options.text:
            raise Refused(
                f"The column {self._name!r} seems to hold {next(iter(meanings))}. Write dates like "
                f"2027-03-01 or, if they are seconds since 1970, say --text {self._name}."
            )
        unit = next((unit for unit in (1, 10**3, 10**6) if most < _YEAR_2286 * unit), 10**9)
        if unit > 1 and least >= _YEAR_2001 // 2 and least * 200 < most:
            raise Refused(
                f"Line {line}: the time {excerpt(cell)} is in another unit than "
                f"{excerpt(largest)}. Write the column {self._name!r} in one unit."
            )
        return unit

    def text(self, cells: Sequence[str]) -> str:
        """A row's date and time as written."""
        time, clock = self._columns[:2]
        return (cells[time] if clock is None else f"{cells[time]} {cells[clock]}").strip()

    def read(self, cells: Sequence[str]) -> WrittenTime:
        time, clock, zone = self._columns[:3]
        if cells[time].strip() in self._missing:
            raise Refused(f"The row has no time in the column {self._name!r}.")
        text, table = self._columns.joined(cells), self._table
        if clock is not None and table.options.date_order == "ymd":
            text = _COMPACT_DAY.sub(r"\1-\2-\3 ", text)
        label = self._label or ("" if zone is None else cells[zone].strip())
        moment = read_date(text, table.options.date_order, table.zone, label)
        if moment and zone is not None and not moment.value.tzinfo:
            raise Refused("The row's time zone is empty. Fill it in, or give --zone.")
        if moment and self._label and table.zone and not self._is_utc:
            given = read_date(text, table.options.date_order, table.zone)
            if given and given.instant != moment.instant:
                raise two_zones(self._label)
        if moment:
            return moment
        if self._has_dates and SHORT_COUNT.fullmatch(text):
            instant = None
        elif (count := self._count(text)) is not None:
            instant = int(count * times.SECOND / self._per_second)
        else:  # Such as a week date. Whether it has a zone is not known here.
            instant = (
                None if (label or table.zone) and not self._is_utc else read_portable_time(text)
            )
        try:
            if instant is not None:
                value = _EPOCH + timedelta(microseconds=instant)
                return WrittenTime(value, True, f"{value.microsecond:06}".rstrip("0"))
        except OverflowError:
            pass
        if COMPACT_DATE.fullmatch(cells[time]):
            raise Refused(
                f"The time {cells[time]} may be a count. For a date, give --date-order ymd."
            )
        raise unreadable_time(self.text(cells))
