"""Parses the times in sensor rows to microseconds since 1970. A time with no zone at all is UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from factmesh.errors import Refused, excerpt
from factmesh.formats import times
from factmesh.formats.tables.dates import find_zone, is_date, placed, read_date
from factmesh.formats.tables.options import DateOrder
from factmesh.formats.tables.time_columns import COUNT, read_time
from factmesh.ndn.wire.time_tree import END

_USUAL = re.compile(
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,6})?"
    r"|[1-9][0-9]{9}(?:[0-9]{3})?"
)
"""A time with no zone in ISO 8601, or a count of seconds or milliseconds."""
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)  # noqa: DTZ001
_SMALL_NUMBER = re.compile(r"[+-]?[0-9]{0,8}([.,][0-9]*)?")
_SLASHED = re.compile(r"([0-9]{1,2})[/-]([0-9]{1,2})[/-]([0-9]{2,4})\b")
_COMPACT = re.compile(r"(19|20)[0-9]{12}")
_SPARK = re.compile(r"datetime\(\s*([0-9]{4}(?:\s*,\s*[0-9]{1,6}){2,6})\s*\)")


def needs_order(text: str) -> bool:
    """Whether a text is a date that may put the day or the month first."""
    return bool(_SLASHED.match(text.strip())) and is_date(text)


def read_moment(
    text: str, zone: str | None = None, order: DateOrder | None = None, given: tzinfo | None = None
) -> int:
    """Read a time. `zone` is the one that the row gives, and `given` the one of its payload."""
    instant = _read(text := text.strip(), zone, order, given)
    if not 0 <= instant < END * times.SECOND:
        raise Refused(f"The time {excerpt(text)!r} is not between the years 1970 and 2238.")
    return instant


def _read(
    text: str, zone: str | None, order: DateOrder | None = None, given: tzinfo | None = None
) -> int:
    if zone is None and _USUAL.fullmatch(text):  # Reading its time is much of a row's cost.
        if text.isdigit():
            return int(text.ljust(16, "0"))
        try:
            local = datetime.fromisoformat(text)
            return times.of(placed(local, "", given)) if given else (local - _EPOCH) // _MICROSECOND
        except (ValueError, OverflowError):
            pass
    return _read_any(text, zone, order, given)


def _read_any(
    text: str, zone: str | None, order: DateOrder | None = None, given: tzinfo | None = None
) -> int:
    if not text:
        raise Refused("It has no time.")
    if _SMALL_NUMBER.fullmatch(text):
        raise Refused(
            f"The time {excerpt(text)!r} may be a date, a spreadsheet's day number or a count. "
            "Write it as 2027-03-01 09:30:00."
        )
    if not order and _SLASHED.match(text):
        # Accepting 25/03 but refusing 02/03 would publish a month with gaps.
        raise Refused(
            f"The time {excerpt(text)!r} is in a form that may put the day or the month first. "
            "Write it as 2027-03-01 09:30:00, or give --date-order."
        )
    if _COMPACT.fullmatch(text):
        text = f"{text[:8]}T{text[8:]}"
    is_zoned = given or zone is not None
    label = (zone or "").strip() if given else ""
    written = read_date(text, order, given, label) if order or is_zoned else None
    if written:
        is_placed = written.value.tzinfo or not is_zoned
        return written.instant if is_placed else times.of(_placed(written.value, zone, given))
    if order and _SLASHED.match(text):
        raise Refused(f"The time {excerpt(text)!r} is not a date in the order {order}.")
    instant = read_time(text)
    if not is_zoned or COUNT.fullmatch(text) or text.upper().endswith("UTC"):
        return instant
    with suppress(ValueError, OverflowError):  # Such as a week date, or an hour with no minutes.
        value = datetime.fromisoformat(text.upper())
        return instant if value.tzinfo else times.of(_placed(value, zone, given))
    raise Refused(f"The zone of {excerpt(text)!r} is unclear. Write it as 2027-03-01 09:30:00.")


def _placed(local: datetime, zone: str | None, given: tzinfo | None) -> datetime:
    if given or zone is None:
        return placed(local, (zone or "").strip(), given or UTC)
    zone = zone.strip()
    if not find_zone(zone):
        raise Refused(
            f"The time zone {excerpt(zone)!r} is empty, ambiguous or unknown. Write it as "
            "Europe/Berlin or +01:00, or give --zone."
        )
    return placed(local, zone, None)


def read_window(
    text: str, zone: str | None = None, given: tzinfo | None = None
) -> tuple[int, int] | None:
    """Return the start and end in a printed Spark Row, or None if the text is not one."""
    if len(matches := _SPARK.findall(text)) != 2:
        return None
    try:
        start, end = (
            _from_parts([int(part) for part in match.split(",")], zone, given) for match in matches
        )
    except (ValueError, OverflowError) as error:
        raise Refused(f"Its window is not a valid time: {error}.") from None
    return start, end


def _from_parts(parts: list[Any], zone: str | None, given: tzinfo | None) -> int:
    local = datetime(*parts)  # noqa: DTZ001
    return times.of(_placed(local, zone, given))
