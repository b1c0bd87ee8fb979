"""The times in sensor rows, as microseconds since 1970. One with no zone is in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from factmesh import times
from factmesh.errors import Refused, excerpt
from factmesh.ndn.spans import END
from factmesh.store.points import read_time

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SMALL_NUMBER = re.compile(r"[+-]?[0-9]{0,8}([.,][0-9]*)?")
_SLASHED = re.compile(r"([0-9]{1,2})[/-]([0-9]{1,2})[/-]([0-9]{2,4})\b")
_COMPACT = re.compile(r"(19|20)[0-9]{12}")
_SPARK = re.compile(r"datetime\(\s*([0-9]{4}(?:\s*,\s*[0-9]{1,6}){2,6})\s*\)")
_DAYS = {
    r"\d{4}-\d+-\d+": "%Y-%m-%d",
    r"\d{4}/\d+/\d+": "%Y/%m/%d",
    r"\d+\.\d+\.\d{4}": "%d.%m.%Y",
    r"\d+\s+\w{3}\s+\d{4}": "%d %b %Y",
    r"\d+\s+\w{4,9}\s+\d{4}": "%d %B %Y",
    r"\d+-\w{3}-\d{4}": "%d-%b-%Y",
    r"\w{3}\s+\d+,\s+\d{4}": "%b %d, %Y",
}
_CLOCKS = {
    r"\d+:\d+:\d+": "%H:%M:%S",
    r"\d+:\d+:\d+\.\d+": "%H:%M:%S.%f",
    r"\d+:\d+": "%H:%M",
    r"\d+:\d+:\d+\s+\w\w": "%I:%M:%S %p",
    r"\d+:\d+\s+\w\w": "%I:%M %p",
}
# strptime keeps only five formats compiled, so to try each in turn would take milliseconds.
_SPELLINGS = [f"{day} {clock}" for day in _DAYS.values() for clock in _CLOCKS.values()]
_SHAPES = re.compile("|".join(rf"({day}\s+{clock})" for day in _DAYS for clock in _CLOCKS))


def read_moment(text: str) -> int:
    text = text.strip()
    try:
        if text[4:5] != "-":
            raise ValueError
        instant = _instant(datetime.fromisoformat(text))
    except ValueError:
        instant = _read_unusual(text)
    if not 0 <= instant < END * times.SECOND:
        raise Refused(f"The time {excerpt(text)!r} is not between the years 1970 and 2238.")
    return instant


def _instant(moment: datetime) -> int:
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


def _read_unusual(text: str) -> int:
    if not text:
        raise Refused("It has no time.")
    if _SMALL_NUMBER.fullmatch(text):
        raise Refused(
            f"The time {excerpt(text)!r} may be a date, a spreadsheet's day number or a count. "
            "Write it as 2027-03-01 09:30:00."
        )
    if _SLASHED.match(text):
        # To read 25/03 and refuse 02/03 would publish a month with holes in it.
        raise Refused(
            f"The time {excerpt(text)!r} is in a form that may put the day or the month first. "
            "Write it as 2027-03-01 09:30:00."
        )
    if _COMPACT.fullmatch(text):
        text = f"{text[:8]}T{text[8:]}"
    try:
        return read_time(text)
    except Refused:
        if len(text) < 50 and (shape := _SHAPES.fullmatch(text)) and shape.lastindex:
            with suppress(ValueError):
                spelling = _SPELLINGS[shape.lastindex - 1]
                return _instant(datetime.strptime(text, spelling).replace(tzinfo=UTC))
        raise


def read_window(text: str) -> tuple[int, int] | None:
    """The two times of a printed Spark row, if it is one."""
    if len(found := _SPARK.findall(text)) != 2:
        return None
    try:
        start, end = (_instant(datetime(*map(int, one.split(",")))) for one in found)  # type: ignore[arg-type]  # noqa: DTZ001
    except ValueError as error:
        raise Refused(f"Its window is no time: {error}.") from None
    return start, end
