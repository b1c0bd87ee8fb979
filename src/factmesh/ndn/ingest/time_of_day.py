"""The columns that give the time of day, beside a date that has none.

Such a row must not be dated at midnight, as a policy's time bounds would then let it through. So
the columns are joined if they can be read in only one way, and otherwise the table is refused.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from factmesh.errors import Refused, excerpt
from factmesh.formats.tables.dates import is_date
from factmesh.formats.tables.time_columns import column_key

_HOUR = re.compile("(utc|gmt|local)?(hour|hourofday|hh|stunde|heure|hora|ora|uur)(utc|gmt|local)?")
_MINUTE = re.compile("minute|minuteofhour|minuto|minuut|mins?|mm|mn|minutes")
_SECOND = re.compile("second|sekunde|seconde|segundo|secs?|ss|seconds")
_MAY_BE_HOUR = re.compile("hr|h|hod|.*(hour|stunde)(?![sln]).*")
_MAY_BE_CLOCK = re.compile(
    "(local|utc|gmt|start|sample|obs)?(time|(uhr)?zeit|tijd|tid|clock|timeofday|tod|hhmm(ss)?)"
    "(local|utc|gmt|lst|hhmm(ss)?)?|(minute|min|second|sec)s?(ofday|(since|after)midnight)"
    "|minute|second|timestamp.*|epoch.*|unix.*"
)
_CLOCK_NAME = re.compile("time|zeit|heure|hora|tijd|^ora$|clock|hour|^tod$|^utc$|^start$")
_OTHER_TIME = re.compile(
    "dura|elapsed|^lap|^run|dauer|total|travel|response|wait|pace|moving|active|screen|sleep|wake"
    "|(^|in|to)bed|^sun|^moon|dawn|dusk|daylight|peak|^(max|min)(imum)?time|(of|at)(max|min)"
    "|updated|modified|export|offset$|^(time)?zone$|^tz$"
)
"""In the name of a length of time, or of a moment that a row for a whole day may report."""
_CLOCK = re.compile(r"(?i)[0-9]{1,2}(:[0-9]|\.[0-9]{2}\.[0-9]{2}\b|h([0-9]{2})?$| ?[AP]\.?M\b)")
_DOTTED = re.compile(r"([0-9]{1,2})\.([0-9]{2})\.([0-9]{2}(?![0-9]).*)")
_WHOLE_HOUR = re.compile(r"(?i)([0-9]{1,2})(?:h([0-9]{2})?|( ?[AP]M))")
_WHOLE = re.compile(r"([0-9]{1,2})(?:[.,]0+)?")
_SECONDS = re.compile(r"([0-9]{1,2})([.,][0-9]+)?")
_NUMBER = re.compile(r"[0-9]+([.,][0-9]+)?")
_HALF = re.compile(r"(?i)[AP]\.?M\.?")
_MIDNIGHT = re.compile(r"[ T]0?0:00(:00(\.0+)?)?$")
_HAS_CLOCK = re.compile(r"[0-9]:[0-9]|[0-9]T[0-9]")
_MISSING = ("", "na", "n/a", "nan", "nat", "null", "none", "-")


def is_bare_day(cell: str) -> bool:
    """Whether a cell is a date with no time of day, or with the midnight that pandas adds."""
    return not _HAS_CLOCK.search(day := _MIDNIGHT.sub("", cell.strip())) and is_date(day)


def day_columns(names: Sequence[str], samples: Sequence[Sequence[str]]) -> list[int]:
    """Return the columns of bare dates. Beside one of them, a `Time` of 10.11.12 is no other."""
    dates = {n: list(filter(is_date, cells)) for n, cells in enumerate(samples)}
    days = [
        n
        for n, cells in dates.items()
        if 2 * len(cells) > len(samples[n]) and all(map(is_bare_day, cells))
    ]
    sure = [
        n
        for n in days
        if not (_CLOCK_NAME.search(column_key(names[n])) and all(map(_CLOCK.match, dates[n])))
    ]
    return sure or days


class TimeOfDay(NamedTuple):
    """The indexes of a date's column, and of those that give its time of day."""

    day: int
    parts: tuple[int, ...]
    """A whole time of day, or else the hour, and then any minute and second."""
    is_split: bool = False
    half: int | None = None
    """The column that says AM or PM."""

    @property
    def columns(self) -> set[int]:
        return {self.day, *self.parts} | ({self.half} if self.half is not None else set())

    def text(self, cells: Sequence[str]) -> str:
        """Return a row's date and time as one text."""
        day, clock = cells[self.day].strip(), cells[self.parts[0]].strip()
        if ":" in day:
            day = _MIDNIGHT.sub("", day)
        if self.is_split:
            clock = _joined([cells[index].strip() for index in self.parts])
        elif ":" not in clock[:3]:
            if is_date(clock) and not _DOTTED.fullmatch(clock):
                return clock
            clock = _with_colons(clock)
        if self.half is None:
            return f"{day} {clock}"
        if not _HALF.fullmatch(half := cells[self.half].strip()):
            raise Refused("It does not say whether its time is AM or PM.")
        return f"{day} {clock} {half.replace('.', '')}"


def _joined(parts: list[str]) -> str:
    hour, minute, second = [*parts, "0", "0"][:3]
    hours, minutes = _WHOLE.fullmatch(hour), _WHOLE.fullmatch(minute)
    if not (hours and minutes and (seconds := _SECONDS.fullmatch(second))):
        raise Refused(
            f"Its time of day {excerpt(':'.join(parts))!r} is not in whole hours and minutes."
        )
    return f"{hours[1]:0>2}:{minutes[1]:0>2}:{seconds[1]:0>2}{seconds[2] or ''}"


def _with_colons(clock: str) -> str:
    if match := _DOTTED.fullmatch(clock):
        return ":".join(match.groups())
    if match := _WHOLE_HOUR.fullmatch(clock):
        return f"{match[1]}:{match[2] or '00'}{match[3] or ''}"
    raise Refused(f"Its time of day {excerpt(clock)!r} is empty or unclear. Write it as 09:30:00.")


class DayColumns:
    """A table's columns beside its bare dates, with a few cells of each. Names may be empty."""

    def __init__(self, names: Sequence[str], samples: Sequence[Sequence[str]], day: int) -> None:
        self._names, self._day = names, day
        self._keys = {n: column_key(name) for n, name in enumerate(names) if n != day}
        self._cells = [[c for c in cells if c.casefold() not in _MISSING] for cells in samples]

    def time_of_day(self) -> TimeOfDay | None:
        """Return the columns to join, or None if each row is for a whole day."""
        rest = [n for n, key in self._keys.items() if not _OTHER_TIME.search(key)]
        clocks = [n for n in rest if self._mostly(n, _CLOCK.match)]
        named = [n for n in clocks if self._is_clock_name(n)]
        hours = [n for n in rest if _HOUR.fullmatch(self._keys[n]) and n not in clocks]
        half = next((n for n in self._keys if self._mostly(n, _HALF.fullmatch)), None)
        named = [n for n in named if self._keys[n] == "time"] or named
        if len(named) > 1 and self._keys[named[0]] in ("start", "starttime"):
            named = named[:1]
        if len(named) > 1 or (len(hours) > 1 and not named):
            raise self._doubt(*named or hours)
        if named:
            if _HOUR.fullmatch(self._keys[named[0]]) and (minutes := self._called(_MINUTE)):
                raise self._doubt(*named, *minutes)
            return TimeOfDay(self._day, (named[0],), half=half)
        if doubts := clocks + [n for n in rest if n not in hours and self._may_tell(n, hours)]:
            raise self._doubt(*doubts)
        return TimeOfDay(self._day, self._parts(hours[0]), True, half) if hours else None

    def _parts(self, hour: int) -> tuple[int, ...]:
        """Return the hour's column, with those of the minute and the second if there are any."""
        if self._cells[hour] and not self._mostly(hour, lambda cell: _is_at_most(cell, 24)):
            raise self._doubt(hour)
        parts = [hour]
        for found in (self._called(_MINUTE), self._called(_SECOND)):
            for index in found:
                is_sure = self._keys[index] in ("minute", "second")
                if not (is_sure or self._may_be_part(index)):
                    continue
                # Min may be a minimum, mm may be rain, and Minutes may be a length of time.
                is_value = self._keys[index] in ("minutes", "seconds", "mins", "secs") or any(
                    key.startswith("max") for key in self._keys.values()
                )
                is_rain = self._keys[index] == "mm" and self._keys[hour] != "hh"
                is_next = index == parts[-1] + 1 and not is_value and not is_rain
                lacks_minute = len(parts) == 1 and _SECOND.fullmatch(self._keys[index])
                if len(found) > 1 or lacks_minute or not (is_sure or is_next):
                    raise self._doubt(index)
                parts.append(index)
        return tuple(parts)

    def _is_clock_name(self, index: int) -> bool:
        key = self._keys[index]
        return bool(_CLOCK_NAME.search(key)) if key else index == self._day + 1

    def _may_be_part(self, index: int) -> bool:
        return all(_is_at_most(cell, 60) for cell in self._cells[index])

    def _may_tell(self, index: int, hours: list[int]) -> bool:
        """Whether a column may give the time of day, in a form that cannot be joined."""
        key = self._keys[index]
        if self._mostly(index, lambda cell: is_date(cell) and not is_bare_day(cell)):
            return True
        if hours and (_MINUTE.fullmatch(key) or _SECOND.fullmatch(key)):
            return False
        if _MAY_BE_CLOCK.fullmatch(key):
            return not self._cells[index] or self._mostly(index, lambda cell: cell[0].isdigit())
        is_hour = _MAY_BE_HOUR.fullmatch(key) and not hours
        return bool(is_hour) and self._mostly(index, _may_be_hour)

    def _called(self, name: re.Pattern[str]) -> list[int]:
        return [n for n, key in self._keys.items() if name.fullmatch(key)]

    def _mostly(self, index: int, test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(cell)) for cell in self._cells[index]) > len(self._cells[index])

    def _doubt(self, *indexes: int) -> Refused:
        listed = " or ".join(repr(excerpt(self._names[n] or str(n + 1))) for n in indexes[:5])
        return Refused(
            f"The dates have no time of day. The column {listed} may give it, but not clearly. "
            "Write the date and time in one column named timestamp, as 2027-03-01 09:30:00."
        )


def _is_at_most(cell: str, most: int) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and float(cell.replace(",", ".")) <= most


def _may_be_hour(cell: str) -> bool:
    return bool(_WHOLE.fullmatch(cell)) and _is_at_most(cell, 24)
