"""The points in a measurement message. The rule is fixed, so every site finds the same ones.

Each number is a point. Its field is the path of keys that leads to it, its time is the nearest
time key in its object or around it, and its tags are the short strings there.
"""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from factmesh import times
from factmesh.errors import Refused, excerpt

TIME_KEYS = ("timestamp", "time", "datetime", "date", "ts")

_MOST_TAGS = 64
_LONGEST_TEXT = 256
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
_IDENTIFIER = re.compile(r"(?i:(^|[_ .-])(mr|uu)?id)$|[a-z](Id|ID)$")
_YEAR_FIRST = re.compile(r"^([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})\b")
_SHORT_COUNT = re.compile(r"[0-9]{1,8}(\.[0-9]+)?")
_EIGHT_DIGIT_DATE = re.compile(
    r"(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]([0-2][0-9][0-5][0-9]([0-5][0-9])?)?"
)


class Point(NamedTuple):
    field: str
    tags: tuple[tuple[str, str], ...]
    time: int
    value: float


def points_in(document: Any) -> list[Point]:
    return list(_walk(document, "", {}, None))


def time_key(members: dict[str, Any]) -> str | None:
    keys = {
        key.lower(): key for key, value in members.items() if isinstance(value, str | int | float)
    }
    return next((keys[name] for name in TIME_KEYS if name in keys), None)


def read_time(value: Any) -> int:
    """ISO 8601, in UTC if it has no zone, or a count since 1970 in the unit that its size shows."""
    text = str(value).strip()
    try:
        if _EIGHT_DIGIT_DATE.fullmatch(text):
            raise ValueError  # 20270301 could be a date or a count.
        if _NUMBER.fullmatch(text):
            count = Decimal(text) * times.SECOND
            for _ in ("seconds", "milliseconds", "microseconds"):
                count /= 1000 if abs(count) >= 10**11 * times.SECOND else 1
            times.write(instant := int(count))
            return instant
        text = _YEAR_FIRST.sub(lambda day: "{}-{:0>2}-{:0>2}".format(*day.groups()), text)
        moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
        return times.read(moment.replace(tzinfo=moment.tzinfo or UTC).isoformat())
    except (ValueError, OverflowError):
        raise Refused(
            f"The time {excerpt(text)!r} is ambiguous or unreadable. Write it as "
            "2027-03-01T09:30:00Z, or as seconds since 1970."
        ) from None


def _time_under(key: str, value: Any) -> int:
    text = str(value).strip()
    if key.lower() == "date" and _SHORT_COUNT.fullmatch(text):
        raise Refused(
            f"The date {excerpt(text)!r} is ambiguous: it may be a year, a month or a day number. "
            "Write it as 2027-03-01."
        )
    return read_time(value)


def _is_tag(key: str, value: Any) -> bool:
    if isinstance(value, str):
        return not (key == "value" and _NUMBER.fullmatch(value))
    return isinstance(value, int) and bool(_IDENTIFIER.search(key))


def _walk(value: Any, field: str, tags: dict[str, str], time: int | None) -> Iterator[Point]:
    if isinstance(value, list):
        for item in value:
            yield from _walk(item, field, tags, time)
    elif isinstance(value, dict):
        members = {key: one for key, one in value.items() if not key.startswith("@")}
        if key := time_key(members):
            time = _time_under(key, members.pop(key))
        own = {
            key: " ".join(str(members.pop(key)).split())
            for key in list(members)
            if _is_tag(key, members[key])
        }
        tags = tags | {k: v for k, v in own.items() if len(k) + len(v) <= _LONGEST_TEXT}
        if len(tags) > _MOST_TAGS:
            raise Refused(
                f"A measurement can have {_MOST_TAGS} strings around it as tags, not more."
            )
        for key, one in members.items():
            number = float(one) if isinstance(one, str) else one
            yield from _walk(number, f"{field}.{key}" if field else key, tags, time)
    elif isinstance(value, int | float):
        if time is None:
            keys = ", ".join(TIME_KEYS)
            raise Refused(
                f"The measurement {excerpt(field)!r} has no time. Give it one of: {keys}."
            )
        if not -1e308 < value < 1e308 or math.isnan(value) or len(field) > 4 * _LONGEST_TEXT:
            raise Refused(f"The measurement {excerpt(field)!r} is too large for a series.")
        yield Point(field, tuple(sorted(tags.items())), time, float(value))
