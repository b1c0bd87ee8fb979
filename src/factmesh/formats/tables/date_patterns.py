"""Dates and times that are written by a strptime pattern, as a Table Schema's `format` gives."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo

from factmesh.formats.tables.dates import WrittenTime, is_zone, placed

_DIRECTIVE = re.compile("%-?(.)", re.DOTALL)
_ONLY_IN_C = {
    "D": "%m/%d/%y", "F": "%Y-%m-%d", "R": "%H:%M", "T": "%H:%M:%S", "r": "%I:%M:%S %p",
    "e": "%d", "h": "%b", "k": "%H", "l": "%I", "n": " ", "t": " ",
}  # fmt: skip
_WORD = re.compile("[A-Za-z]+")


class DatePattern:
    """A pattern in Python's or C's syntax. Its zone is `%z`, `%Z`, or a fixed word such as Z."""

    def __init__(self, pattern: str) -> None:
        self._pattern = _DIRECTIVE.sub(lambda one: _ONLY_IN_C.get(one[1], f"%{one[1]}"), pattern)
        words = _WORD.findall(_DIRECTIVE.sub(" ", pattern))
        self._fixed_label = next(filter(is_zone, words), "")

    def read(self, cell: str, zone: tzinfo | None, *, zoned: bool) -> WrittenTime | None:
        """Read a cell, or return None if it does not fit.

        If `zoned`, a time without an offset gets the zone that the cell names, or else `zone`.
        """
        pattern, label = self._pattern, self._fixed_label
        if "%Z" in pattern:  # strptime knows only the machine's zone and UTC, and drops both.
            label = next(filter(is_zone, _WORD.findall(cell)), "")
            pattern = pattern.replace("%Z", label)
        with suppress(ValueError, OverflowError, re.error):
            value = datetime.strptime(cell, pattern)  # noqa: DTZ007
            if zoned and not value.tzinfo:
                value = placed(value, label, zone)
            if value.tzinfo:
                value.astimezone(UTC)  # It may leave the years that have four digits.
            return WrittenTime(value, True, f"{value.microsecond:06}".rstrip("0"))
        return None
