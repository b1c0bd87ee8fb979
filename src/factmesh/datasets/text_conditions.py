"""Conditions on text, which can give another answer than the one that the user means."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from factmesh.errors import BadRequest, Refused, excerpt
from factmesh.formats.tables.dates import ORDERS, read_date
from factmesh.formats.tables.numbers import read_number, split_unit

_DAY = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}")
_YEAR = re.compile("[0-9]{4}")
_MONTH = re.compile(r"([0-9]{4}-[0-9]{2})|[0-9]{1,2}([/.-])[0-9]{4}|[A-Za-z]{3,9} [0-9]{4}")
_DIGIT = re.compile(r"\d")
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_FIXES = {
    "number": "--number for it",
    "date": "--date-order dmy, mdy or ymd",
    "time": "a --schema that gives it the type time",
}


class Doubt(NamedTuple):
    """A cell that may or may not meet a condition. It matters if its row meets all the others.

    `cause` quotes no cell, so it can be logged and stored.
    """

    cause: str
    example: str

    def refusal(self) -> BadRequest:
        return BadRequest(f"{self.cause}\n  {self.example}")


CellTest = Callable[[str | None], bool | Doubt]
Compare = Callable[[Any, Any], bool]


def _without(column: str, cell: str) -> str:
    quoted = excerpt(cell).replace('"', '""')
    return f'{excerpt(column)} != "{quoted}"'


def tidied(text: str) -> str:
    """The text without the differences that nobody sees, such as outer spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    return " ".join(text.split())


def is_word(text: str) -> bool:
    return not _DIGIT.search(text)


def exclusion(column: str, value: str) -> CellTest:
    """The test of `!=`. Other spacing is the same value, and another case is in doubt."""
    wanted = tidied(value)
    folded = wanted.casefold()

    def test(cell: str | None) -> bool | Doubt:
        if cell is None:
            return False
        if (own := tidied(cell)).casefold() != folded:
            return True
        return own != wanted and Doubt(
            f"A cell of the column {excerpt(column)!r} differs only in case from the value that "
            "!= keeps out. Fix the cell, keep it out with a further condition, or write !== to "
            "let it through.",
            f"The cell is {excerpt(cell)!r}, which this keeps out: {_without(column, own)}",
        )

    return test


@lru_cache(4096)
def _meanings(text: str) -> dict[tuple[str, str], Any]:
    """What a text is as a number, a date or a time of day, by each way of reading it."""
    found: dict[tuple[str, str], Any] = {}
    if is_word(text := text.strip()):
        return found
    bare = (split_unit(text) or [text])[0]
    for mark in ".,":
        if number := read_number(bare, mark):
            found["number", mark] = Decimal(str(number))
    with suppress(Refused):
        if month := _MONTH.fullmatch(text):
            day = read_date(f"{text}-01" if month[1] else f"1{month[2] or ' '}{text}", "dmy")
        else:
            day = read_date(f"{text}-01-01") if _YEAR.fullmatch(text) else None
        for order in () if found and not day else ORDERS:
            if moment := day or read_date(text, order):
                found["date", order] = moment.instant
        if not found and (moment := read_date(f"2000-01-02 {text}")):
            found["time", ""] = moment.instant
    return found


def _answers(cell: str, value: str, compare: Compare) -> set[bool]:
    """The answers that the meanings of a cell and a value give."""
    own, wanted = _meanings(cell), _meanings(value)
    units = {parts[1] for parts in map(split_unit, (cell, value)) if parts}
    if len(units) > 1:
        return set()
    return {
        compare(own[way], wanted[other])
        for way in own
        for other in wanted
        if way == other or (way[0] == other[0] and way not in wanted)
    }


def unreadable(column: str, cell: str) -> bool | Doubt:
    """The answer for a cell that is not of the type by which its column is ordered."""
    return bool(_meanings(cell)) and Doubt(
        f"The condition compares the column {excerpt(column)!r} by a type that a cell no longer "
        "has. Sync the table with a --schema that gives the type, or make the view again.",
        f"The cell is {excerpt(cell)!r}.",
    )


def ordering(column: str, value: str, compare: Compare) -> CellTest:
    """The test of `<` and the like. The alphabet decides, unless the value's meaning disagrees."""
    if not (kinds := [kind for kind, _ in _meanings(value)]):
        return lambda cell: cell is not None and compare(cell, value)
    is_day = bool(_DAY.fullmatch(value))

    @lru_cache(4096)
    def test(cell: str | None) -> bool | Doubt:
        if cell is None:
            return False
        answer = compare(cell, value)
        if is_day and _DAY.fullmatch(cell):
            return answer
        if _answers(cell, value, compare) == {answer} or (not answer and is_word(cell)):
            return answer
        kind = next((kind for kind, _ in _meanings(cell) if kind in kinds), kinds[0])
        return Doubt(
            f"The column {excerpt(column)!r} is text, and its alphabetical order is not that of "
            f"{kind}s. Sync the table again with {_FIXES[kind]}, and with --na for cells that mean "
            "a missing value. Any --schema or --text that makes it text must change too.",
            f"One such cell is {excerpt(cell)!r}, which this leaves out: {_without(column, cell)}",
        )

    return test
