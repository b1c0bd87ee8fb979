"""A row's date and time of day, joined from their columns into one text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from factmesh.errors import Refused
from factmesh.formats.tables.dates import is_date
from factmesh.formats.tables.time_columns import COMPACT_DATE

DOTTED = re.compile(
    r"([0-9]{1,2})\.([0-5][0-9])(?:\.([0-5][0-9](?:[.,][0-9]+)?))?( ?[AP]M)?", re.IGNORECASE
)
SPELLED = re.compile(r"([0-9]{1,2})(?:h([0-5][0-9])?|( ?[AP]M))", re.IGNORECASE)
"""Such as 18h30 or 6 PM."""
WHOLE = re.compile("([0-9]{1,2})(?:[.,]0+)?")
HALF_DAY = re.compile(r"[ap]\.?m\.?", re.IGNORECASE)
_DOTTED_END = re.compile(rf"(?:(?<=[0-9] )|(?<=[0-9], )){DOTTED.pattern}$", re.IGNORECASE)
_MIDNIGHT = re.compile(r"[T ](?:0?0:00(?::00(?:\.0+)?)?|12:00(?::00)? ?AM)$")
_HAS_CLOCK = re.compile(":|[0-9]T[0-9]|^[0-9]{9}")


class RowTimeColumns(NamedTuple):
    """The indexes of the columns that give a row's time."""

    time: int
    """A date, a date with a time, or a count since 1970."""
    clock: int | None = None
    """The time of day or its hour, if that has a column of its own."""
    zone: int | None = None
    minute: int | None = None
    second: int | None = None
    half: int | None = None
    """The column that says AM or PM."""

    def joined(self, cells: Sequence[str]) -> str:
        """A row's date and time in one text, with colons in the time of day."""
        day = cells[self.time].strip()
        if self.clock is None:
            return with_colons(day)
        if not (clock := cells[self.clock].strip()):
            raise Refused("The time beside the date is empty. For the day's start, write 00:00.")
        if ":" not in clock:
            if hour := WHOLE.fullmatch(clock):
                clock = f"{hour[1]}:{_part(cells, self.minute)}:{_part(cells, self.second)}"
            elif dotted := DOTTED.fullmatch(clock):
                clock = _colons(dotted)
            elif spelled := SPELLED.fullmatch(clock):
                clock = f"{spelled[1]}:{spelled[2] or '00'}{spelled[3] or ''}"
        if self.half is not None:
            clock = _in_half(clock, cells[self.half].strip())
        return f"{_MIDNIGHT.sub('', day) if ':' in day else day} {clock}"


def _part(cells: Sequence[str], index: int | None) -> str:
    cell = "00" if index is None else cells[index].strip()
    return whole[1].zfill(2) if (whole := WHOLE.fullmatch(cell)) else cell


def _colons(dotted: re.Match[str]) -> str:
    return f"{dotted[1]}:{dotted[2]}:{dotted[3] or '00'}{dotted[4] or ''}"


def _in_half(clock: str, half: str) -> str:
    if not HALF_DAY.fullmatch(half):
        raise Refused("The row does not say whether its time is AM or PM.")
    half = half.replace(".", "").upper()
    return clock if half == "AM" and clock.startswith(("0:", "00:")) else f"{clock} {half}"


def with_colons(cell: str) -> str:
    """A cell with colons in its time, if it is like 13/03/2004 18.00.00."""
    return _DOTTED_END.sub(_colons, cell) if "." in cell and ":" not in cell else cell


def is_day(cell: str) -> bool:
    """Whether a cell is a date, with or without a time, or may be one as 20040313 may."""
    return is_date(cell) or bool(COMPACT_DATE.fullmatch(cell))


def has_clock(cell: str) -> bool:
    """Whether a date has a time of day, other than the midnight that pandas adds."""
    return bool(_HAS_CLOCK.search(_MIDNIGHT.sub("", with_colons(cell.strip()))))
