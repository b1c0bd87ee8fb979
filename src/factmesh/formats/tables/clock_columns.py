"""The columns that give a date its time of day, such as 18.00.00 or an hour and a minute.

Such a row must not be dated at midnight, as a policy's time bounds would then let it through. So
the columns are joined if they can be read in only one way, and otherwise the table is refused.
"""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cache

from factmesh.errors import Refused, excerpt
from factmesh.formats import times
from factmesh.formats.tables.dates import CLOCK, is_date
from factmesh.formats.tables.time_columns import (
    CLOCK_NAME,
    STARTS,
    column_key,
    find_time_columns,
    find_zone_column,
    read_portable_time,
)
from factmesh.formats.tables.time_of_day import (
    DOTTED,
    HALF_DAY,
    SPELLED,
    WHOLE,
    RowTimeColumns,
    has_clock,
    is_day,
    with_colons,
)

_ZONE = "(?:utc|gmt|local|lt|lst|[ecmp][sd]t|ces?t|mes?z)?"
_TIME_NAME = re.compile(
    f"{_ZONE}(?:start)?(?:time|timeofday|tod|clock|clocktime|zeit|uhrzeit|tijd|tid|aika|klo|czas"
    f"|orario){_ZONE}(?:hhmm(?:ss)?)?"
)
_HOUR_NAME = re.compile(f"{_ZONE}(?:hour|hourofday|hh|stunde|heure|hora|ora|uur|godzina){_ZONE}")
_MINUTE_NAME = re.compile("(minut[eoa]|minuut|minuten|minuteofhour)|(min|mn|mm)|mins|minutes")
_SECOND_NAME = re.compile("(second[eo]?|sekunde|segundo)|(sec|ss)|secs|seconds")
"""The first group has the clear names, and the second those that are clear in their place."""
_NEVER_DECIMAL = re.compile("uhrzeit|clock|^klo|hhmm")
_MAY_BE_HOUR = re.compile("hr|h|he|hod|.*(hour|stunde)(?![sln]).*")
_MAY_BE_CLOCK = re.compile(
    "(sample|obs)time|hhmm(ss)?|(minute|min|second|sec)s?(ofday|(since|after)midnight)"
    "|minute|second|timestamp.*|epoch.*|unix.*"
)
_OTHER_TIME = re.compile(
    "dura|elapsed|^lap|^run|dauer|total|travel|response|wait|pace|moving|active|screen|sleep|wake"
    "|(^|in|to)bed|^sun|^moon|dawn|dusk|daylight|peak|^(max|min)(imum)?time|(of|at)(max|min)"
    "|updated|modified|export|offset$|^(time)?zone$|^tz$|perhour|prostunde"
)
"""In the name of a length of time, or of a moment that a row for a whole day may report."""
_DATE_NAME = re.compile("date|datum|data|fecha|dato|day")
_WHOLE_TIME_NAMES = ("timestamp", "datetime", "ts")
_DAY_AND_HOUR = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])([01].|2[0-4])")
_SMALL = re.compile("[0-9]{1,2}(?:[.,][0-9]+)?")
_DIGITS = re.compile("[0-9]{1,9}")
_MISSING = ("", "na", "n/a", "nan", "nat", "null", "none", "-")
_LAST_HOUR, _NOON, _SIXTY = 24, 12, 60
_TWO_DAYS = 2 * 24 * 3600 * times.SECOND
_A_MONTH = 15 * _TWO_DAYS
_ENOUGH_TIMES, _ENOUGH_HOURS = 12, 3
_REWRITE = "Write the date and time in one column named timestamp, as 2027-03-01 09:30:00"


class RowTimeFinder:
    """Finds a table's time, and refuses the table if a time of day might be left out of it.

    `samples` has a few cells of each column, and `cells` gives all distinct ones of one. The user
    has said that the columns `numbers` are readings, and that the columns `texts` are text.
    """

    def __init__(
        self,
        names: Sequence[str],
        samples: Sequence[Sequence[str]],
        cells: Callable[[int], Collection[str]],
        numbers: Collection[str] = (),
        texts: Collection[str] = (),
    ) -> None:
        self._names, self._keys = names, [*map(column_key, names)]
        self._samples = list(map(_filled, samples))
        self._cells = cache(lambda index: _filled(cells(index)))
        self._readings, self._texts = set(numbers), set(texts)
        self._has_options = True
        self._is_named = False
        """Whether the user has named a column of the time."""

    def find(self, chosen: int | None = None) -> RowTimeColumns | None:
        """The columns of the time. `chosen` is one of them, if the user has named it."""
        if chosen is not None:
            self._readings = (self._readings | self._texts) - {self._names[chosen]}
            self._is_named = True
        return self._find(chosen)

    def around(self, time: int) -> RowTimeColumns:
        """The columns of the time, given one of them, for a sender who can give no options."""
        self._has_options = False
        return self._find(time) or RowTimeColumns(time)

    def _find(self, chosen: int | None) -> RowTimeColumns | None:
        columns, samples = range(len(self._names)), self._samples
        days = [n for n in columns if self._mostly(n, is_day)]
        clocks = [n for n in columns if self._may_be_clock(n, days, chosen)]
        hidden = {n for n in clocks if not self._mostly(n, CLOCK.fullmatch)}
        found = find_time_columns(
            ["" if n in hidden else name for n, name in enumerate(self._names)],
            [() if n in hidden else cells for n, cells in enumerate(samples)],
            None if chosen in hidden else chosen,
        )
        if found is None:
            return None
        time, clock = found
        self._check_whole_time(time, days)
        if time in days:
            clocks = [n for n in clocks if self._names[n] not in self._readings]
            clocks += [] if clock is None or clock in clocks else [clock]
            is_given = self._is_named and chosen in clocks
            beside = self._clock_of(time, [n for n in clocks if n == chosen or not is_given])
            clock = clock if beside is None else beside
        if clock is not None:
            return self._with_parts(time, clock)
        is_part = chosen is not None and self._is_hour(chosen) and self._all(chosen, _SMALL)
        if chosen is not None and self._is_named and (is_part or chosen in hidden):
            raise Refused(
                f"The column {self._name(chosen)!r} has no dates. Give --time-column a column that "
                "has, or add one."
            )
        return RowTimeColumns(time, None, find_zone_column(self._names, samples, self._cells, time))

    def _name(self, index: int) -> str:
        return excerpt(self._names[index] or str(index + 1))

    def _mostly(self, index: int, test: Callable[[str], object]) -> bool:
        cells = self._samples[index]
        return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)

    def _all(self, index: int, form: re.Pattern[str]) -> bool:
        return bool(self._samples[index]) and all(map(form.fullmatch, self._samples[index]))

    def _is_hour(self, index: int) -> bool:
        return any(name.fullmatch(self._keys[index]) for name in (_HOUR_NAME, _MAY_BE_HOUR))

    def _doubt(self, index: int, advice: str) -> Refused:
        name, is_text = self._name(index), not self._mostly(index, _is_number)
        other = "is a tag, give --text" if is_text else "holds readings, give --number"
        other = f"{other} {name!r}" if self._has_options else "is no part of the time, rename it"
        return Refused(
            f"The column {name!r} is ambiguous beside a date. {advice} or, if it {other}."
        )

    def _check_whole_time(self, time: int, days: list[int]) -> None:
        """Refuse 2004031318, and a time on another day than its date, as R writes 1970-01-01."""
        is_in_doubt = self._all(time, _DAY_AND_HOUR) and not self._mostly(time, _is_recent_count)
        if is_in_doubt and self._names[time] not in self._texts:
            raise Refused(
                f"The time {self._samples[time][0]} may be a date with its hour, or a count. "
                "Write it as 2027-03-01 09:00:00"
                + f" or, for a count, give --text {self._name(time)!r}" * self._has_options
                + "."
            )
        if self._keys[time] != "time" or self._is_named:
            return
        for day in (n for n in days if self._keys[n] == "date"):
            for date, cell in zip(self._samples[day], self._samples[time], strict=False):
                start, instant = read_portable_time(date), read_portable_time(cell)
                is_read = ":" in cell and not has_clock(date)
                if is_read and start and instant is not None and abs(instant - start) > _TWO_DAYS:
                    raise Refused(
                        f"The time {excerpt(cell)!r} is not on the date {excerpt(date)!r} beside "
                        "it. Write it as 09:30:00, or name the right column timestamp."
                    )

    def _may_be_clock(self, index: int, days: list[int], chosen: int | None) -> bool:
        """Whether a column is named as the time of day of another that has dates."""
        key, others = self._keys[index], [self._keys[n] for n in days if n != index]
        if not others or (index != chosen and _OTHER_TIME.search(key)):
            return False
        is_paired = any(
            key in (d.replace("date", "time"), d.replace("date", "hour")) for d in others if d
        )
        is_named = bool(_TIME_NAME.fullmatch(key) or _HOUR_NAME.fullmatch(key) or is_paired)
        if not self._mostly(index, _DIGITS.match):
            return is_named and not self._samples[index]
        has_seconds = self._mostly(index, lambda cell: (m := DOTTED.fullmatch(cell)) and m[3])
        if index in days:  # 10.03.04 may be either.
            is_beside_date = is_paired or any(map(_DATE_NAME.fullmatch, others))
            if not has_seconds or "date" in key or "stamp" in key:
                return False
            if not is_beside_date and all(map(is_date, self._cells(index))):
                return False
        elif self._mostly(index, re.compile("[0-9]{9}|[0-9]{4}-").match):  # It is a whole time.
            return False
        is_clock = self._mostly(index, _is_clock)
        if is_named or not key:
            return is_named or (is_clock and index - 1 in days)
        if index == chosen:
            return is_clock or bool(CLOCK_NAME.search(key)) or self._is_hour(index)
        is_placed = has_seconds or index - 1 in days or index + 1 in days
        return is_clock and is_placed and bool(CLOCK_NAME.search(key))

    def _clock_of(self, day: int, clocks: list[int]) -> int | None:
        """The column that has a date's time of day or hour, unless the date has its own."""
        if any(map(has_clock, self._samples[day])):
            return None
        others = [n for n in range(len(self._names)) if n != day and self._may_tell(n, day)]
        if not (clocks or others) or any(has_clock(c) and is_day(c) for c in self._cells(day)):
            return None
        if self._keys[day] in _WHOLE_TIME_NAMES and ":" in "".join(self._samples[day]):
            # Beside a whole time at midnight, one hour may be that of another zone.
            told = (n for n in clocks if re.search("[1-9]", "".join(self._cells(n))))
            clocks, others = [], [n for n in told if len(self._cells(n)) > self._is_hour(n)]
        for is_better in (
            lambda n: self._samples[n],
            lambda n: not (self._is_hour(n) and self._mostly(n, _is_number)),
            lambda n: self._keys[n] == "time",
            lambda n: _TIME_NAME.fullmatch(self._keys[n]) or self._keys[n] == "start",
        ):
            clocks = list(filter(is_better, clocks)) or clocks
        if len(clocks) > 1:
            listed = " or ".join(repr(self._name(n)) for n in clocks[:5])
            advice = "Name it with --time-column" if self._has_options else _REWRITE
            raise Refused(f"The time of day may be in {listed}. {advice}.")
        if clocks and self._is_hour(clocks[0]) and self._mostly(clocks[0], _is_number):
            parts = (_MINUTE_NAME, _SECOND_NAME, _HOUR_NAME, _MAY_BE_HOUR)
            others = [n for n in others if not any(p.fullmatch(self._keys[n]) for p in parts)]
        elif clocks:
            others = []
        for index in others:
            can_name = self._has_options and not _MINUTE_NAME.fullmatch(self._keys[index])
            advice = f"If it has the time of day, give --time-column {self._name(index)!r}"
            raise self._doubt(index, advice if can_name else _REWRITE)
        return next(iter(clocks), None)

    def _may_tell(self, index: int, day: int) -> bool:
        """Whether a column may give the time of day, whatever its name and form leave in doubt."""
        key, name = self._keys[index], self._names[index]
        if name in self._readings or name in self._texts or _OTHER_TIME.search(key):
            return False
        if self._mostly(index, is_date):
            is_end = self._keys[day] in STARTS  # An interval may start at midnight.
            return not (self._is_named or is_end) and self._mostly(index, has_clock)
        if self._mostly(index, _is_clock):
            return True
        if _MAY_BE_CLOCK.fullmatch(key):
            return self._mostly(index, _DIGITS.match)
        return self._is_hour(index) and self._mostly(index, _is_whole_hour)

    def _with_parts(self, day: int, clock: int) -> RowTimeColumns:
        self._check_clock(clock)
        minute = second = None
        if self._is_hour(clock):
            minute = self._part_after(clock, _MINUTE_NAME)
            second = self._part_after(clock if minute is None else minute, _SECOND_NAME)
        has_hours = all(WHOLE.fullmatch(c) for c in self._cells(clock) if _DIGITS.match(c))
        if minute is not None and not has_hours:
            raise self._doubt(minute, f"{self._name(clock)!r} has minutes too. Remove one of them")
        if second is not None and minute is None:
            raise self._doubt(second, "Add a column 'Minute'")
        half = self._half_of(clock)
        last = max(day, clock, minute or 0, second or 0)
        zone = find_zone_column(self._names, self._samples, self._cells, last + (half == last + 1))
        return RowTimeColumns(day, clock, zone, minute, second, half)

    def _check_clock(self, index: int) -> None:
        """Refuse a column unless all its numbers are times of day, as 18.75 puts 18.50 in doubt."""
        is_hour, unclear = self._is_hour(index), []
        for cell in self._cells(index):
            if is_hour and WHOLE.fullmatch(cell):
                fits = _is_whole_hour(cell)
            elif match := DOTTED.fullmatch(cell) or SPELLED.fullmatch(cell):
                fits = int(match[1]) <= _LAST_HOUR
                unclear += [cell] * _is_number(cell)
            else:  # A word refuses only its row.
                fits = ":" in cell or not cell[0].isdigit()
            if not fits:
                raise self._doubt(
                    index, f"{excerpt(cell)!r} is no clear time of day. Write times as 09:30:00"
                )
        if unclear and self._may_be_decimal(index):
            cell = next(cell for cell in unclear if not WHOLE.fullmatch(cell))
            advice = f"{cell!r} may be in decimal hours. Write times as 09:30:00"
            if self._has_options:
                advice += f", give --text {self._name(index)!r} for hours and minutes"
            raise self._doubt(index, advice)

    def _may_be_decimal(self, index: int) -> bool:
        """Whether times such as 18.30 may be 18.3 hours, though no fraction is above 59."""
        if self._names[index] in self._texts or _NEVER_DECIMAL.search(self._keys[index]):
            return False
        found = [match for cell in self._cells(index) if (match := DOTTED.fullmatch(cell))]
        hours, minutes = {one[1] for one in found}, {one[2] for one in found}
        if minutes == {"00"} or any(len(hour) > 1 and hour[0] == "0" for hour in hours):
            return False
        is_long = len(found) >= _ENOUGH_TIMES and len(hours) >= _ENOUGH_HOURS
        return not is_long or minutes <= {"00", "25", "50"}

    def _half_of(self, clock: int) -> int | None:
        """The column that says AM or PM, unless the clock says it or has 24 hours."""
        halves = (n for n in range(len(self._names)) if self._mostly(n, HALF_DAY.fullmatch))
        half = next(halves, None)
        is_needed = half is not None and all(
            int(hour[0]) <= _NOON and not cell.upper().endswith("M")
            for cell in self._cells(clock)
            if (hour := _DIGITS.match(cell))
        )
        return half if is_needed else None

    def _part_after(self, before: int, named: re.Pattern[str]) -> int | None:
        """The column of the minutes or seconds. A name such as `min` may mean something else."""
        matches = {n: m for n, key in enumerate(self._keys) if (m := named.fullmatch(key))}
        for index in sorted(matches, key=lambda n: not matches[n][1]):
            if self._names[index] in self._readings:
                continue
            form, is_clear = WHOLE if named is _MINUTE_NAME else _SMALL, matches[index][1]
            cells = [cell for cell in self._cells(index) if re.match("-?[0-9]", cell)]
            fits = all(form.fullmatch(c) and float(c.replace(",", ".")) < _SIXTY for c in cells)
            is_rain = self._keys[index] == "mm" and self._keys[before] != "hh"
            is_least = any(key.startswith("max") for key in self._keys)
            is_next = index == before + 1 and matches[index][2] and not (is_rain or is_least)
            if fits and (is_clear or (cells and is_next)):
                return index
            if is_clear or (fits and cells):
                part = "Minute" if named is _MINUTE_NAME else "Second"
                raise self._doubt(
                    index, f"If it is part of the time, name it {part!r} and keep it from 0 to 59"
                )
        return None


def _filled(cells: Collection[str]) -> list[str]:
    return [with_colons(cell) for cell in map(str.strip, cells) if cell.casefold() not in _MISSING]


def _is_recent_count(cell: str) -> bool:
    """Whether digits, as seconds since 1970, are about now. From 2030, some look like a date."""
    return cell.isdigit() and abs(int(cell) * times.SECOND - times.now()) < _A_MONTH


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch("[0-9]+([.,][0-9]+)?", cell))


def _is_whole_hour(cell: str) -> bool:
    return bool((whole := WHOLE.fullmatch(cell)) and int(whole[1]) <= _LAST_HOUR)


def _is_clock(cell: str) -> bool:
    """Whether a cell has the form of a time of day, and not that of a number."""
    is_dotted = DOTTED.fullmatch(cell) and not _is_number(cell)
    return bool(CLOCK.fullmatch(cell) or SPELLED.fullmatch(cell) or is_dotted)
