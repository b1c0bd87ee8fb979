"""Reads the time of each row of a payload, from the columns that give it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import tzinfo

from factmesh.errors import Refused, excerpt
from factmesh.formats import times
from factmesh.formats.tables.dates import is_date
from factmesh.formats.tables.options import DateOrder
from factmesh.formats.tables.time_columns import TimeColumns, column_key
from factmesh.ndn.ingest.time_of_day import DayColumns, TimeOfDay, day_columns, is_bare_day
from factmesh.ndn.ingest.timestamps import read_moment
from factmesh.ndn.ingest.zones import says_local, zone_in
from factmesh.ndn.wire.time_tree import DAY

_ZONES = ("timezone", "tz", "utcoffset", "gmtoffset")  # A plain "zone" may be of heart rates.
_OFFSET = re.compile(r"[+-][01][0-9]:?[0-5][0-9]")
_DAY_AND_HOUR = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])([01].|2[0-4])")
_ZONED = re.compile(r":[0-9.,]+ ?([AP]M ?)?([+-][0-9]|Z|[A-Z]{3})")
_WHOLE_TIMES = ("timestamp", "datetime", "ts")


class RowClock:
    """The columns that give a table's times. `samples` are a few cells of each column."""

    def __init__(
        self,
        names: Sequence[str],
        samples: Sequence[Sequence[str]],
        found: TimeColumns,
        given: tzinfo | None,
    ) -> None:
        self.given = given
        """The payload's zone, for the times that have none."""
        self._fixed: tuple[str | None, tzinfo | None] | None = None
        """The zones to read every row with, if the name of the time's column gives one."""
        self._names, self._samples = names, samples
        self._keys = keys = list(map(column_key, names))
        self.time = found.time
        """The column of a date, a date with a time, or a count."""
        self.time_of_day = None if found.clock is None else TimeOfDay(found.time, (found.clock,))
        offsets = (n for n, key in enumerate(keys) if "offset" in key and self._all(n, _OFFSET))
        named = (keys.index(key) for key in _ZONES if key in keys)
        self._zone = next(named, next(offsets, None)) if found.zone is None else found.zone

    def _all(self, index: int, form: re.Pattern[str]) -> bool:
        return bool(self._samples[index]) and all(map(form.fullmatch, self._samples[index]))

    def settle(self, rows: Iterable[list[str]]) -> None:
        """Find the time of day and the zone, and refuse columns that may misdate the rows."""
        self._find_time_of_day(rows)
        parts = self.time_of_day.parts if self.time_of_day else ()
        names = [self._names[index] for index in (*parts, self.time)]
        if label := zone_in(names):
            self._fixed = (None, None) if label.upper() in ("UTC", "GMT") else (label, self.given)
        elif not self.given and self._zone is None:
            name = next(filter(says_local, names), "")
            if name and not all(map(_has_zone, self._samples[(*parts, self.time)[0]])):
                raise Refused(
                    f"The column {excerpt(name)!r} has local times. Name their zone with --zone, "
                    'or with "zone" in the payload.'
                )

    def _find_time_of_day(self, rows: Iterable[list[str]]) -> None:
        if self._all(self.time, _DAY_AND_HOUR):
            raise Refused(
                f"The time {self._samples[self.time][0]} may be a date with its hour, or a count. "
                "Write it as 2027-03-01 09:00:00."
            )
        days = day_columns(self._names, self._samples)
        if self.time not in days:
            self._check_day(days)
            # A column of times that the date has to complete, such as 18.00.00.
            if len(days) != 1 or any(map(_is_whole, self._samples[self.time])):
                return
        day = self.time if self.time in days else days[0]
        if ":" in "".join(self._samples[day]) and not self.time_of_day:
            # Only the first rows may be at midnight, with their hour beside them as a feature.
            cells = (row[day] for row in rows if day < len(row))
            if self._keys[day] in _WHOLE_TIMES or any(
                is_date(cell) and not is_bare_day(cell) for cell in cells
            ):
                return
        if found := DayColumns(self._names, self._samples, day).time_of_day():
            self.time, self.time_of_day = day, found
        elif self.time == day:
            self.time_of_day = None

    def _check_day(self, days: list[int]) -> None:
        """Refuse a time on another day than its date, as when R writes 1970-01-01 18:00:00."""
        if self._keys[self.time] != "time":
            return
        for day in (n for n in days if self._keys[n] == "date"):
            for date, time in zip(self._samples[day], self._samples[self.time], strict=False):
                apart = 0
                with suppress(Refused):
                    apart = abs(read_moment(time) - read_moment(date))
                if apart > 2 * DAY * times.SECOND:
                    raise Refused(
                        f"The time {excerpt(time)!r} is not on the date {excerpt(date)!r} beside "
                        "it. Write it as 09:30:00, or name the right column timestamp."
                    )

    @property
    def columns(self) -> set[int]:
        """The indexes of the columns that give a row's time and zone."""
        parts = self.time_of_day.columns if self.time_of_day else {self.time}
        return parts if self._zone is None else parts | {self._zone}

    def zone(self, cells: list[str]) -> str | None:
        """Return a row's time zone, or None if the table has no column for it."""
        return None if self._zone is None else cells[self._zone]

    def text(self, cells: list[str]) -> str:
        return self.time_of_day.text(cells) if self.time_of_day else cells[self.time]

    def read(self, cells: list[str], order: DateOrder | None) -> int:
        text = self.time_of_day.text(cells) if self.time_of_day else cells[self.time]
        if self._fixed:
            return read_moment(text, self._fixed[0], order, self._fixed[1])
        zone = None if self._zone is None else cells[self._zone]
        return read_moment(text, zone, order, self.given)


def _has_zone(cell: str) -> bool:
    """Whether a cell's time needs no zone, as it has its own or is a count."""
    return bool(_ZONED.search(cell)) or (cell.isdigit() and len(cell) in (10, 13, 16, 19))


def _is_whole(cell: str) -> bool:
    """Whether a cell gives a time with no help from another column."""
    with suppress(Refused):
        read_moment(cell)
        return True
    return ":" in cell and is_date(cell)
