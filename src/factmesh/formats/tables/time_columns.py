"""Which column or key gives a row's time, and how that time is read."""

import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from factmesh.errors import Refused, excerpt
from factmesh.formats import times
from factmesh.formats.tables.dates import CLOCK, is_date, is_zone, read_date

TIME_KEYS = ("timestamp", "time", "datetime", "ts", "date")
"""The keys that every site takes for a measurement's time, in order of preference."""
STARTS = ("start", "starttime", "windowstart", "begin", "from")
TIME_NAMES = (
    *("timestamp", "timestamputc", "timeutc", "utc", "unixtime", "datetime", "time", "ts"),
    *STARTS,
    "date",
)
"""The names of time columns, as `column_key` gives them, in order of preference."""
COUNT = re.compile(r"-?[0-9]{1,30}(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
SHORT_COUNT = re.compile(r"[0-9]{1,8}(\.[0-9]+)?")
"""A number that is before March 1973 as seconds since 1970, so that it may mean something else."""
COMPACT_DATE = re.compile(
    r"(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]([0-2][0-9][0-5][0-9]([0-5][0-9])?)?"
)
CLOCK_NAME = re.compile("time|zeit|heure|hora|tijd|^ora$|clock|hour")
_ZONE_NAME = re.compile(r"(?i)(time|zeit|tijd)[\W_]?zone|(utc|gmt|zone|tz)[\W_]?offset")
_TZ = re.compile(r"(?i:(?<![a-z])tz(?![a-z]))|(?<=[a-z])T[Zz]")
"""In the name of a zone, or of a translation or a torque along the z axis."""
_NO_SHIFT = re.compile(
    r"(?i)[+-]?0+([.,:]0+)*|z|(etc/)?(utc|gmt)|(\(utc\) )?coordinated universal time"
)
_MAY_BE_ZONE_NAME = re.compile("tz|zone|offset")
"""Also in the names of readings, such as ozone, hertz and baro_offset."""
_FLAG_NAME = re.compile("qual|flag|status|method|^q[ac]")
"""Under such a name, EST stands for an estimate."""
_CLEAR_ZONE = re.compile(
    r"[+-][01]?[0-9]:[0-5][0-9]|(-0|\+[01])[0-9](00|30|45)|(?i:utc|gmt).*|.+/.+"
)
"""A zone that cannot be a reading, as -1013 can."""
_MAX_OFFSET_HOURS = 14
_SHIFTED = r"(?i:(utc|gmt)[ _]*([+\u2212\u2013-] ?[0-9]|plus|minus))"
_LOCAL = re.compile(
    rf"(?i)lo[ck]al(?!i)|ortszeit|{_SHIFTED}"
    r"|(?<![a-z])([bjkl]st|([cemp]|ae|nz)[sd]t|[ce]es?t|mes?z|hkt|sgt|msk)(?![a-z])"
)
"""In the name of a column whose times are not in UTC."""
_ZONED = re.compile(r"(:|[0-9]T)[0-9.,]+ ?([AP]M ?)?([+-][0-9]|Z|[A-Z]{3})", re.IGNORECASE)
_ZONE_IN_NAME = re.compile(
    r"(?i:(UTC|GMT) ?[+-][0-9:]{1,5}(?![.,]?[0-9]))|Etc/GMT[+-][0-9]+"
    rf"|{_SHIFTED}.*|(US|[A-Z][a-z]+)(/[A-Z][A-Za-z_]+)+"
    r"|UTC|GMT|(?<=[^A-Z])[A-Z]{3,4}(?![A-Za-z])|(?<![a-z])(utc|gmt)|Utc|Gmt|(utc|gmt)$"
)
"""Another abbreviation than UTC must be a later word: REQUEST_TIME and EST_TIME name no zone."""


class TimeColumns(NamedTuple):
    """The indexes of the columns that a table names as its time."""

    time: int
    """A date, a date with a time, or a count since 1970."""
    clock: int | None = None
    """The column that is named as the time, if it has only the time of day."""


def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def find_time_columns(
    names: Sequence[str], samples: Sequence[Sequence[str]], chosen: int | None = None
) -> TimeColumns | None:
    """Find the time by the columns' names and a few of their cells, unless a column is chosen."""
    keys = list(map(column_key, names))

    def mostly(test: Callable[[str], object]) -> list[int]:
        return [n for n, cells in enumerate(samples) if _mostly(test, cells)]

    dated, clocks, counts = mostly(is_date), mostly(_is_clock), mostly(_is_count)
    short = mostly(lambda cell: bool(SHORT_COUNT.fullmatch(cell)))
    named = [keys.index(key) for key in TIME_NAMES if key in keys]
    # A column named `from` may hold anything, and one named `time` may hold durations.
    usable = [n for n in named if n in dated or n in clocks or (n in counts and n not in short)]
    usable.sort(key=lambda n: keys[n] in STARTS)
    unreadable = [n for n in named if keys[n] not in STARTS or not samples[n]]
    doubt = [n for n in named if n in short and keys[n] == "time"]
    has_only_days = dated and not any(":" in cell for n in dated for cell in samples[n])
    if chosen is None and doubt and has_only_days:
        raise Refused(
            f"The column {excerpt(names[doubt[0]])!r} is ambiguous beside a date. Write times of "
            "day as 09:30:00, or name the time with --time-column."
        )
    time = chosen if chosen is not None else usable[0] if usable else _only(names, dated)
    if time is None and (time := next(iter(unreadable), None)) is None:
        return None
    clock = None
    if time in clocks:
        day = keys.index("date") if "date" in keys else _only(names, dated)
        time, clock = (time, None) if day is None else (day, time)
    return TimeColumns(time, clock)


def find_zone_column(
    names: Sequence[str],
    samples: Sequence[Sequence[str]],
    cells: Callable[[int], Iterable[str]],
    last: int,
) -> int | None:
    """Find the zones by their column's name, or as labels just after the time's last column.

    A number such as -5 is a zone only under a name that can mean nothing else.
    """
    for index, (name, some) in enumerate(zip(names, samples, strict=True)):
        if _is_axis(names, index, some):
            continue
        if _ZONE_NAME.search(name):
            is_found = any(map(is_zone, cells(index)))
        elif _TZ.search(name):
            words = [cell for cell in cells(index) if not _is_number(cell)]
            is_found = any(map(is_zone, words)) or _mostly(_is_clear_zone, some)
        else:
            is_hinted = _MAY_BE_ZONE_NAME.search(key := column_key(name))
            follows = index == last + 1 and not _FLAG_NAME.search(key)
            is_found = _mostly(is_zone, some) and bool(
                (is_hinted and any(map(_is_clear_zone, some)))
                or ((is_hinted or follows) and _is_label(some))
            )
        if is_found:
            return index
    return None


def find_unclear_zones(names: Sequence[str], cells: Callable[[int], Iterable[str]]) -> str | None:
    """Return the name of a column that may give other zones than UTC, where none clearly does."""
    for index, name in enumerate(names):
        is_named, is_short = _ZONE_NAME.search(name), _TZ.search(name)
        if not (is_named or is_short or column_key(name) == "zone"):
            continue
        filled = list(filter(None, map(str.strip, cells(index))))
        shifts = [cell for cell in filled if not _NO_SHIFT.fullmatch(cell)]
        if (filled and not shifts) or _is_axis(names, index, filled):
            continue
        if is_named or (is_short and not _mostly(_is_no_offset, shifts)):
            return name
        if _mostly(is_zone, shifts) and all(map(_is_number, shifts)):
            return name
    return None


def _mostly(test: Callable[[str], object], cells: Sequence[str]) -> bool:
    return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)


def _is_axis(names: Sequence[str], index: int, cells: Sequence[str]) -> bool:
    """Whether a column is the `tz` of `tx,ty,tz`."""
    if not (match := _TZ.search(name := names[index])):
        return False
    others = {column_key(f"{name[: match.start()]}t{axis}{name[match.end() :]}") for axis in "xy"}
    return others <= set(map(column_key, names)) and (not cells or _mostly(_is_number, cells))


def _is_number(cell: str) -> bool:
    return _is_count(cell.removeprefix("+"))


def _is_clear_zone(cell: str) -> bool:
    return is_zone(cell) and bool(_CLEAR_ZONE.fullmatch(cell))


def _is_no_offset(cell: str) -> bool:
    """Whether a cell is a number that is no zone's offset in hours, minutes or seconds."""
    if not _is_number(cell):
        return False
    number = abs(float(cell.replace(",", ".")))
    return bool(number % (0.25 if number <= _MAX_OFFSET_HOURS else 5))


def zone_in(names: Sequence[str], *indexes: int | None) -> str | None:
    """The zone that the name of one of these columns gives, as `Time (EST)` does."""
    named = (names[index] for index in indexes if index is not None)
    words = (match[0] for name in named for match in _ZONE_IN_NAME.finditer(name))
    return next(filter(is_zone, words), None)


def check_utc(
    names: Sequence[str], cells: Callable[[int], Iterable[str]], time: int, clock: int | None
) -> None:
    """Refuse to take times with no zone as UTC if the name of any column says otherwise."""
    last = time if clock is None else clock
    local = next((name for name in (names[last], names[time]) if _LOCAL.search(name)), None)
    name = local or find_unclear_zones(names, cells)
    if not name or not any(map(_lacks_zone, cells(last))):
        return
    if local:
        raise Refused(
            f"The column {excerpt(name)!r} suggests local times. Name their zone with --zone, "
            "or write each with its offset."
        )
    raise Refused(
        f"The column {excerpt(name)!r} may give the times' zone, but not clearly. Write its zones "
        "as Europe/Berlin or +01:00, or name the zone with --zone, even if it is UTC."
    )


def _lacks_zone(cell: str) -> bool:
    """Whether a cell may be a time, and is neither a count nor written with its zone."""
    if _is_count(cell := cell.strip()):
        return bool(COMPACT_DATE.fullmatch(cell) or SHORT_COUNT.fullmatch(cell.replace(",", ".")))
    return any(map(str.isdigit, cell)) and not _ZONED.search(cell)


def two_zones(label: str) -> Refused:
    return Refused(
        f"The column's name says {excerpt(label)}, and at this time the zone that was given "
        "differs from that. Leave one of them out."
    )


def _only(names: Sequence[str], dated: list[int]) -> int | None:
    if len(dated) > 1:
        listed = " or ".join(repr(excerpt(names[index])) for index in dated[:5])
        raise Refused(f"The time may be in the column {listed}. Name it with --time-column.")
    return next(iter(dated), None)


def _is_clock(cell: str) -> bool:
    return bool(CLOCK.fullmatch(cell.strip()))


def _is_count(cell: str) -> bool:
    return bool(COUNT.fullmatch(cell.strip().replace(",", ".")))


def _is_label(cells: Sequence[str]) -> bool:
    """Whether cells are abbreviations of zones, and not words that only look like some."""
    return all(cell.isupper() and cell.isalpha() for cell in cells) and not (
        set(cells) <= {"WEST", "WET", "Z"}
    )


def read_portable_time(text: str) -> int | None:
    """Read a time that every release reads: a date and time, or a count in the unit of its size."""
    try:
        if COMPACT_DATE.fullmatch(text):
            return None  # 20270301 could be a date or a count.
        if not COUNT.fullmatch(text):
            return times.read_as_typed(text)
        count = Decimal(text) * times.SECOND
        for _ in ("seconds", "milliseconds", "microseconds"):
            count /= 1000 if abs(count) >= 10**11 * times.SECOND else 1
        times.write(instant := int(count))
    except (ValueError, OverflowError):
        return None
    return instant


def read_time(value: Any) -> int:
    """Read a time that stands alone, with no column to show its order or unit."""
    text = str(value).strip()
    instant = read_portable_time(text)
    if instant is None and (moment := read_date(text)):
        instant = moment.instant
    if instant is None:
        raise unreadable_time(text)
    return instant


def unreadable_time(text: str) -> Refused:
    return Refused(
        f"The time {excerpt(text)!r} is ambiguous or unreadable. Write it as "
        "2027-03-01T09:30:00Z, or as seconds since 1970."
    )
