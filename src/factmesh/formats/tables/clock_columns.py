"""The columns that give a date its time of day, such as 18.00.00 or an hour and a minute."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from factmesh.errors import Refused, excerpt
from factmesh.formats.tables.dates import CLOCK, is_date
from factmesh.formats.tables.time_columns import (
    CLOCK_NAME,
    COMPACT_DATE,
    SPAN_NAME,
    column_key,
    find_time_columns,
)

_ZONE = "(?:utc|gmt|local|lt|lst|[ecmp][sd]t|ces?t|mes?z)?"
_TIME_NAME = re.compile(
    f"{_ZONE}(?:time|timeofday|clock|clocktime|zeit|uhrzeit|tijd|tid|aika|klo|czas|orario)"
    f"{_ZONE}(?:hhmm(?:ss)?)?"
)
_HOUR_NAME = re.compile(f"{_ZONE}(?:(hour|hourofday|stunde)|heure|hora|ora|uur|godzina){_ZONE}")
"""Its group has the names under which 18.50 may be half past six."""
_DATE_NAME = re.compile("date|datum|data|fecha|dato|day")
_HOUR_WORDS = {"hour", "hr", "hh", "he", "hhmm"}
_MINUTE_NAME = re.compile("(minut[eoa]|minuut|minuten)|min|mins|minutes|mn|mm")
_SECOND_NAME = re.compile("(second[eo]?|sekunde|segundo)|sec|secs|seconds|ss")
_DOTTED = re.compile(
    r"([0-9]{1,2})\.([0-5][0-9])(?:\.([0-5][0-9](?:[.,][0-9]+)?))?( ?[AP]M)?", re.I
)
_DOTTED_END = re.compile(rf"(?:(?<=[0-9] )|(?<=[0-9], )){_DOTTED.pattern}$", re.IGNORECASE)
_WHOLE = re.compile("([0-9]{1,2})(?:[.,]0+)?")
_SMALL = re.compile("[0-9]{1,2}(?:[.,][0-9]+)?")
_MIDNIGHT = re.compile(r"[T ]0?0:00(?::00(?:\.0+)?)?$")
_HALF_DAY = re.compile(r"[ap]\.?m\.?", re.IGNORECASE)
_LAST_HOUR, _NOON, _SIXTY = 24, 12, 60


class RowTimeColumns(NamedTuple):
    """The indexes of the columns that give a row's time: `TimeColumns`, and the clock's parts."""

    time: int
    clock: int | None = None
    zone: int | None = None
    minute: int | None = None
    second: int | None = None

    def joined(self, cells: Sequence[str]) -> str:
        """A row's date and time in one text, with colons in the time of day."""
        day = cells[self.time].strip()
        if self.clock is None:
            return with_colons(day)
        if ":" not in (clock := cells[self.clock].strip()):
            if hour := _WHOLE.fullmatch(clock):
                clock = f"{hour[1]}:{_part(cells, self.minute)}:{_part(cells, self.second)}"
            elif dotted := _DOTTED.fullmatch(clock):
                clock = _colons(dotted)
        return f"{_MIDNIGHT.sub('', day) if ':' in day else day} {clock}"


def _part(cells: Sequence[str], index: int | None) -> str:
    cell = "0" if index is None else cells[index].strip()
    return whole[1] if (whole := _WHOLE.fullmatch(cell)) else cell


def _colons(dotted: re.Match[str]) -> str:
    return f"{dotted[1]}:{dotted[2]}:{dotted[3] or '00'}{dotted[4] or ''}"


def with_colons(cell: str) -> str:
    """A cell with colons in its time, if it is like 13/03/2004 18.00.00."""
    return _DOTTED_END.sub(_colons, cell) if "." in cell and ":" not in cell else cell


class RowTimeFinder:
    """Finds a table's time, and refuses the table if a time of day might be left out of it.

    `samples` has a few cells of each column, and `count` gives all filled cells of one. The user
    has said that the columns `numbers` are readings, and that the columns `texts` are text.
    """

    def __init__(
        self,
        names: Sequence[str],
        samples: Sequence[Sequence[str]],
        count: Callable[[int], Counter[str]],
        numbers: Collection[str] = (),
        texts: Collection[str] = (),
    ) -> None:
        self._names, self._keys = names, [*map(column_key, names)]
        self._samples = [[with_colons(cell.strip()) for cell in cells] for cells in samples]
        self._count, self._readings, self._texts = count, set(numbers), texts

    def find(self, chosen: int | None = None) -> RowTimeColumns | None:
        """The columns of the time. `chosen` is one of them, if the user has named it."""
        columns, samples = range(len(self._names)), self._samples
        if chosen is not None:
            self._readings = {*self._readings, *self._texts} - {self._names[chosen]}
        days = [n for n in columns if self._mostly(n, _is_day)]
        clocks = [n for n in columns if self._may_be_clock(n, days, chosen)]
        hidden = {n for n in clocks if not self._mostly(n, CLOCK.fullmatch)}
        found = find_time_columns(
            ["" if n in hidden else name for n, name in enumerate(self._names)],
            [() if n in hidden else cells for n, cells in enumerate(samples)],
            None if chosen in hidden else chosen,
        )
        if found is None:
            return None
        time, clock, zone = found
        clocks = [n for n in clocks if self._names[n] not in self._readings]
        if clock is None and time in days and self._lacks_time(time, clocks):
            clock = chosen if chosen in clocks else self._only(clocks)
            if clock is None:
                self._check_unused(time)
            elif clock in hidden:
                self._check_clock(clock)
        if chosen is not None and clock is None and self._is_part_only(chosen, hidden):
            raise Refused(
                f"The column {self._name(chosen)!r} has no dates. Give --time-column a column that "
                "has, or add one."
            )
        if clock is None:
            return RowTimeColumns(time, None, zone)
        self._check_half_days(clock)
        minute = self._part_after(clock, _MINUTE_NAME) if self._is_hour(clock) else None
        second = None if minute is None else self._part_after(minute, _SECOND_NAME)
        if minute is not None and not all(map(_WHOLE.fullmatch, samples[clock])):
            raise self._doubt(minute, f"{self._name(clock)!r} has minutes too. Remove one of them")
        return RowTimeColumns(time, clock, zone, minute, second)

    def _name(self, index: int) -> str:
        return excerpt(self._names[index])

    def _mostly(self, index: int, test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(cell)) for cell in self._samples[index]) > len(
            self._samples[index]
        )

    def _words(self, index: int) -> set[str]:
        spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", self._names[index])
        return set(re.split(r"[\W_]+", spaced.casefold()))

    def _is_hour(self, index: int) -> bool:
        return bool(_HOUR_NAME.fullmatch(self._keys[index]) or self._words(index) & _HOUR_WORDS)

    def _is_part_only(self, index: int, hidden: set[int]) -> bool:
        return index in hidden or (self._is_hour(index) and self._mostly(index, _SMALL.fullmatch))

    def _may_be_clock(self, index: int, days: list[int], chosen: int | None) -> bool:
        """Whether a column is named as the time of day of another that has dates."""
        key = self._keys[index]
        if not (CLOCK_NAME.search(key) or _TIME_NAME.fullmatch(key) or self._is_hour(index)):
            return False
        others = [self._keys[n] for n in days if n != index]
        if not others or not self._mostly(index, re.compile("[0-9]").match):
            return False
        is_paired = any(
            key in (d.replace("date", "time"), d.replace("date", "hour")) for d in others
        )
        has_seconds = self._mostly(index, lambda cell: (m := _DOTTED.fullmatch(cell)) and m[3])
        if index in days:  # 10.03.04 may be either.
            is_beside_date = is_paired or any(map(_DATE_NAME.fullmatch, others))
            if not has_seconds or "date" in key or "stamp" in key:
                return False
            if not is_beside_date and all(map(is_date, self._count(index))):
                return False
        elif self._mostly(index, re.compile("[0-9]{9}|[0-9]{4}-").match):  # It is a whole time.
            return False
        is_named = _TIME_NAME.fullmatch(key) or _HOUR_NAME.fullmatch(key) or is_paired
        return bool(is_named or index == chosen or (has_seconds and not SPAN_NAME.search(key)))

    def _lacks_time(self, day: int, clocks: list[int]) -> bool:
        """Whether a column has only dates. Beside a clock, so has one in which all are midnight."""
        if not clocks:
            return not any(":" in cell for cell in self._samples[day])
        return all(map(_is_bare_day, self._samples[day])) and all(
            map(_is_bare_day, self._count(day))
        )

    def _only(self, clocks: list[int]) -> int | None:
        clocks = [n for n in clocks if not self._is_hour(n)] or clocks
        if len(clocks) > 1:
            listed = " or ".join(repr(self._name(n)) for n in clocks[:5])
            raise Refused(f"The time of day may be in {listed}. Name it with --time-column.")
        return next(iter(clocks), None)

    def _doubt(self, index: int, advice: str) -> Refused:
        name, is_text = self._name(index), self._mostly(index, CLOCK.fullmatch)
        other = "is a tag, give --text" if is_text else "holds readings, give --number"
        return Refused(
            f"The column {name!r} is ambiguous beside a date. {advice} or, if it {other} {name!r}."
        )

    def _check_clock(self, index: int) -> None:
        """Refuse a column unless all its numbers are times of day, as 18.75 puts 18.50 in doubt."""
        is_hour, named = self._is_hour(index), _HOUR_NAME.fullmatch(self._keys[index])
        may_be_fraction = is_hour and (not named or named[1])
        for cell in map(str.strip, self._count(index)):
            if is_hour and (whole := _WHOLE.fullmatch(cell)):
                fits = int(whole[1]) <= _LAST_HOUR
            elif dotted := _DOTTED.fullmatch(cell):
                fits = int(dotted[1]) <= _LAST_HOUR and bool(dotted[3] or not may_be_fraction)
            else:  # A word refuses only its row.
                fits = ":" in cell or not cell[:1].isdigit()
            if not fits:
                raise self._doubt(
                    index, f"{excerpt(cell)!r} is no clear time of day. Write times as 09:30:00"
                )

    def _check_half_days(self, clock: int) -> None:
        for index in range(len(self._names)):
            if self._mostly(index, _HALF_DAY.fullmatch) and all(
                0 < int(hour[0]) <= _NOON and not cell.upper().endswith("M")
                for cell in self._count(clock)
                if (hour := re.match("[0-9]{1,2}", cell))
            ):
                raise Refused(
                    f"The column {self._name(index)!r} has the AM or PM of {self._name(clock)!r}. "
                    "Write them in one column, as 9:30 PM."
                )

    def _check_unused(self, day: int) -> None:
        """Refuse dates that repeat beside a column that may tell their times apart."""
        for index, name in enumerate(self._names):
            words = self._words(index)
            if name in self._readings or name in self._texts or not self._samples[index]:
                continue
            if "per" in words or SPAN_NAME.search(self._keys[index]):
                continue
            if self._keys[index] == "minute":
                advice = "Write times as 09:30:00 in a column 'Time'"
            elif self._has_hours(index) or ("time" in words and self._has_clocks(index)):
                advice = f"If it has the time of day, give --time-column {self._name(index)!r}"
            else:
                continue
            if max(self._count(day).values()) > 1:
                raise self._doubt(index, advice)

    def _has_clocks(self, index: int) -> bool:
        return self._mostly(index, lambda cell: CLOCK.fullmatch(cell) or _DOTTED.fullmatch(cell))

    def _has_hours(self, index: int) -> bool:
        """Whether a column such as `hr` may have hours, and not heart rates or home runs."""
        words = self._words(index) & _HOUR_WORDS
        if not words or not self._mostly(index, lambda cell: cell[:1].isdigit()):
            return False
        if "hhmm" in words or self._mostly(index, CLOCK.fullmatch):
            return True
        numbers = [int(m[0]) for cell in self._count(index) if (m := re.match("[0-9]{1,9}", cell))]
        return (0 if "hour" in words else _NOON) < max(numbers, default=0) <= _LAST_HOUR

    def _part_after(self, before: int, named: re.Pattern[str]) -> int | None:
        """The column of the minutes or seconds. A name such as `min` may mean something else."""
        matches = {n: m for n, key in enumerate(self._keys) if (m := named.fullmatch(key))}
        for index in sorted(matches, key=lambda n: not matches[n][1]):
            if self._names[index] in self._readings or not self._samples[index]:
                continue
            form, is_clear = _WHOLE if named is _MINUTE_NAME else _SMALL, matches[index][1]
            cells = [cell for cell in self._count(index) if re.match("-?[0-9]", cell)]
            fits = all(form.fullmatch(c) and float(c.replace(",", ".")) < _SIXTY for c in cells)
            key = self._keys[index]
            is_next = index == before + 1 and (key != "mm" or self._keys[before] == "hh")
            if fits and cells and (is_clear or (is_next and "max" not in self._keys)):
                return index
            if is_clear or (fits and cells):
                part = "Minute" if named is _MINUTE_NAME else "Second"
                raise self._doubt(
                    index, f"If it is part of the time, name it {part!r} and keep it from 0 to 59"
                )
        return None


def _is_day(cell: str) -> bool:
    return is_date(cell) or bool(COMPACT_DATE.fullmatch(cell))


def _is_bare_day(cell: str) -> bool:
    return ":" not in _MIDNIGHT.sub("", with_colons(cell)) and not re.fullmatch("[0-9]{9,}", cell)
