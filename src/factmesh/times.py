"""Instants, held as whole microseconds since 1970 in UTC."""

import re
import time
from datetime import UTC, date, datetime, timedelta

from factmesh.errors import BadRequest, excerpt

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LONGEST_DATE = len("2027-03-01")
_LOST_PLUS = re.compile(r":[0-9.]+ [0-9]{2}(:?[0-9]{2})?$")

SECOND = 1_000_000
FOREVER = 1 << 62
"""Later than any instant, and still an integer to SQLite."""


def now() -> int:
    return time.time_ns() // 1000


def write(instant: int) -> str:
    """The one spelling that is signed: 2027-03-01T09:30:00.000000Z."""
    return (_EPOCH + instant * _MICROSECOND).isoformat(timespec="microseconds")[:-6] + "Z"


def read(text: str) -> int:
    """Read an ISO 8601 time with a zone, or a date, which means 00:00 UTC."""
    text = text.strip().upper()
    try:
        if len(text) <= _LONGEST_DATE:
            moment = datetime.combine(date.fromisoformat(text), _EPOCH.timetz())
        else:
            moment = datetime.fromisoformat(text)
        if moment.tzinfo is None:
            raise BadRequest(f"{text} has no time zone. Add Z for UTC, or an offset like +01:00.")
        return (moment.astimezone(UTC) - _EPOCH) // _MICROSECOND
    except (ValueError, OverflowError):
        hint = " In a URL, write + as %2B." if _LOST_PLUS.search(text) else ""
        raise BadRequest(
            f"{excerpt(text)!r} is not an ISO 8601 time. "
            f"Write 2027-03-01 or 2027-03-01T09:30:00Z.{hint}"
        ) from None


def read_duration(text: str) -> int:
    """Read a span such as 30s, 15m, 1h or 7d."""
    units = {"ms": 1000, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND, "d": 86_400 * SECOND}
    match = re.fullmatch(r"([1-9][0-9]{0,5}) ?(ms|s|m|h|d)", text.strip())
    if not match:
        raise BadRequest(f"{excerpt(text)!r} is not a span of time. Write 30s, 15m, 1h or 7d.")
    return int(match[1]) * units[match[2]]
