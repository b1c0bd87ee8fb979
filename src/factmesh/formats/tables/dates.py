"""Dates, times and zones as people write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from factmesh.errors import Refused, excerpt
from factmesh.formats import times
from factmesh.formats.tables.options import DateOrder

ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
_DAY = re.compile(
    r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?"
    r"([0-9]{1,4}|[A-Z]{3,9})([-/. ])([0-9]{1,2}|[A-Z]{3,9})(?:\2|, )([0-9]{1,4})(?:(?:T|,? )(.+))?"
)
_COMPACT = re.compile(
    r"([0-9]{4})([0-9]{2})([0-9]{2})[T ]?(?:([0-9]{2})([0-9]{2})([0-9]{2})?(.*))?"
)
CLOCK = re.compile(
    r"([0-9]{1,2}):([0-9]{2}|[0-9](?=:))(?::([0-9]{1,2})(?:[.,]([0-9]+))?)? ?(?:([AP]M)\b)? ?(.*)",
    re.IGNORECASE,
)
_OFFSET = re.compile(
    r"(?![+-][0-9]{3}$)(?:UTC|GMT)? ?([+-])([01]?[0-9])(?::?([0-5][0-9]))?(?: UTC)?"
)
"""A bare -300 is left out, as it may be three hours or 300 minutes."""
_HOURS = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2,
    "EET": 2, "EEST": 3, "JST": 9, "KST": 9, "AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10,
    "AEDT": 11, "NZST": 12, "NZDT": 13, "HST": -10, "AKST": -9, "AKDT": -8, "PST": -8, "PDT": -7,
    "MST": -7, "MDT": -6, "CDT": -5, "EST": -5, "EDT": -4,
}  # fmt: skip
_SEVERAL_ZONES = ("CST", "IST", "BST", "AST", "ADT")
_LARGEST_OFFSET = timedelta(hours=14)
_CENTURY_PIVOT = 69  # As in POSIX: 69 is 1969, and 68 is 2068.


class WrittenTime(NamedTuple):
    """A date or a time, with the digits of its fraction of a second."""

    value: datetime
    has_clock: bool = False
    fraction: str = ""

    @property
    def instant(self) -> int:
        """Microseconds since 1970. A time without a zone is in UTC."""
        return times.of(self.value if self.value.tzinfo else self.value.replace(tzinfo=UTC))

    def __str__(self) -> str:
        """The lexical form of an `xsd:dateTime`. It is in UTC if XSD cannot write the offset."""
        value, shift = self.value, self.value.utcoffset()
        if shift and (shift.seconds % 60 or abs(shift) > _LARGEST_OFFSET):
            value = value.astimezone(UTC)
        text = value.isoformat(timespec="seconds")
        offset = text[19:].replace("+00:00", "Z")
        return f"{text[:19]}{self.fraction and '.'}{self.fraction}{offset}"


@lru_cache(256)
def find_zone(name: str) -> tzinfo | None:
    """The zone of an offset, an unambiguous abbreviation or an IANA name."""
    if name.upper() in _HOURS:
        return timezone(timedelta(hours=_HOURS[name.upper()]))
    if match := _OFFSET.fullmatch(name.upper()):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name) if "/" in name else None
    return None


def is_zone(name: str) -> bool:
    return name.upper() in _SEVERAL_ZONES or find_zone(name) is not None


def read_date(
    cell: str, order: DateOrder | None = None, zone: tzinfo | None = None, label: str = ""
) -> WrittenTime | None:
    """Read a date, with or without a time. Returns None if the cell is not one in this order.

    `label` is the zone that another cell gives, and `zone` the one that the user gives.
    """
    text = " ".join(cell.upper().split())
    try:
        if match := _DAY.fullmatch(text):
            day, clock = _day(match[1], match[3], match[4], match[2], order), match[5]
        elif (match := _COMPACT.fullmatch(text)) and (order == "ymd" or "T" in text):
            day = date(*map(int, match.groups()[:3]))
            clock = match[4] and f"{match[4]}:{match[5]}:{match[6] or '00'}{match[7]}"
        else:
            return None
        value, fraction, suffix = _at(day, clock or "0:00")
        if suffix and not is_zone(suffix):
            return None
        value = placed(value, suffix or label, zone)
        if value.tzinfo:
            value.astimezone(UTC)  # It may leave the years that have four digits.
        return WrittenTime(value, bool(clock), fraction)
    except (ValueError, OverflowError):
        return None


def is_date(cell: str) -> bool:
    """Whether a cell is a date in some order."""
    try:
        return any(read_date(cell, order) for order in ORDERS) and not cell.isdigit()
    except Refused:
        return True


def read_clock(cell: str) -> str | None:
    """The lexical form of an `xsd:time`, or None if the cell is not a time of day."""
    moment = read_date(f"2000-01-01 {cell}")
    return str(moment)[11:] if moment and moment.has_clock else None


def _day(first: str, second: str, third: str, mark: str, order: DateOrder | None) -> date:
    if len(first) == 4 and first.isdigit():
        order = "ymd"
    elif first.isalpha():
        order = "mdy"
    elif second.isalpha():
        order = "ymd" if order == "ymd" and len(third) == 2 else "dmy"
    elif mark == "." and len(third) == 4:
        order = order or "dmy"
    if order is None or (mark == " " and (first + second).isdigit()):
        raise ValueError
    parts = dict(zip(order, (first, second, third), strict=True))
    year = int(parts["y"])
    if len(parts["y"]) not in (2, 4) or len(parts["d"]) > 2:
        raise ValueError
    if len(parts["y"]) == 2:
        year += 1900 if year >= _CENTURY_PIVOT else 2000
    return date(year, times.MONTH_NUMBERS.get(parts["m"]) or int(parts["m"]), int(parts["d"]))


def _at(day: date, clock: str) -> tuple[datetime, str, str]:
    """A local time on a day, with its fraction's digits and what follows the time."""
    if not (match := CLOCK.fullmatch(clock)):
        raise ValueError
    hour, minute, second = (int(part or 0) for part in match.groups()[:3])
    fraction, half, suffix = match.groups("")[3:]
    if half and not 1 <= hour <= 12:
        raise ValueError
    if half:
        hour = hour % 12 + 12 * (half == "PM")
    if hour == 24 and not (minute or second or fraction.strip("0")):
        day, hour = day + timedelta(days=1), 0
    micros = int(fraction[:6].ljust(6, "0"))
    value = datetime(day.year, day.month, day.day, hour, minute, second, micros)  # noqa: DTZ001
    return value, fraction, suffix


def placed(local: datetime, label: str, zone: tzinfo | None) -> datetime:
    """Give a local time the zone that its label names, or else the user's zone, if any."""
    if label and zone:
        for fold in (0, 1):
            if (value := local.replace(tzinfo=zone, fold=fold)).tzname() == label.upper():
                return value
    if label and not (zone := find_zone(label)):
        raise Refused(
            f"The time zone {excerpt(label)!r} is ambiguous or unknown. Name the place with "
            "--zone, such as America/Chicago."
        )
    value = local.replace(tzinfo=zone)
    if zone and value.utcoffset() != value.replace(fold=1).utcoffset():
        twice = value.astimezone(UTC).astimezone(zone).replace(tzinfo=None) == local
        raise Refused(
            f"{local} {'occurs twice' if twice else 'does not occur'} in {zone}, as the clocks "
            "change. Write the time with its offset."
        )
    return value


def find_order(cells: Iterable[tuple[int, str]]) -> DateOrder | None:
    """The only order of day, month and year that fits all these lines' cells, if any needs one."""
    possible = list(ORDERS)
    needed, narrowed = False, 0
    doubts: dict[tuple[DateOrder, ...], tuple[int, str, dict[DateOrder, date]]] = {}
    for line, cell in cells:
        match = _DAY.fullmatch(" ".join(cell.upper().split()))
        text = match.string[: match.end(4)] if match else ""
        if not (readings := _readings(text)):
            continue
        needed = True
        if not (fitting := [order for order in possible if order in readings]):
            raise Refused(
                f"Line {line}: {excerpt(cell)!r} has its day and month in another order than line "
                f"{narrowed}. Fix the file, or say which order is right with --date-order."
            )
        if fitting != possible:
            possible, narrowed = fitting, line
        for pair in (("dmy", "mdy"), ("dmy", "ymd"), ("mdy", "ymd")):
            if len({readings.get(order) for order in pair}) > 1:
                doubts.setdefault(pair, (line, cell, readings))
    for orders, (line, cell, readings) in doubts.items():
        if set(orders) <= set(possible):
            choices = " or ".join(f"{readings[one]} (--date-order {one})" for one in possible)
            raise Refused(f"Line {line}: {excerpt(cell)!r} is ambiguous. It may be {choices}.")
    return possible[0] if needed else None


@lru_cache(4096)
def _readings(text: str) -> dict[DateOrder, date]:
    """A date's value in each order that fits it. Empty if the date needs no order."""
    if read_date(text):
        return {}
    return {order: found.value.date() for order in ORDERS if (found := read_date(text, order))}
