"""Inferring a column's type, and a file's decimal mark, from all of its cells.

Cells are judged by their shape, in which most digits are replaced by 9. A column of a million
numbers has a few dozen shapes, so nothing here runs for each cell.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache, partial
from itertools import islice

from factmesh.errors import Refused, excerpt
from factmesh.formats.tables.numbers import is_accounting, narrow, read_number, split_unit
from factmesh.formats.tables.schema import Field

MISSING = re.compile(r"n[./]?a\.?|nan|null|none|[-–—]+|#n/a|#[a-z/0-9]+[!?]", re.IGNORECASE)
"""Cells that mean a missing value in a column that is not text."""
INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)
ISO_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_TIME = re.compile(
    rf"{ISO_DATE}[T ][0-9]{{2}}:[0-9]{{2}}(:[0-9]{{2}}(\.[0-9]+)?)?"
    "(Z|[+-][0-9]{2}(:?[0-9]{2})?)?"
)
_CODE = re.compile(r"\+[0-9]{7,}|[0-9]+(\.[0-9]+){3}")
_PHONE = re.compile(r"\+?[0-9]{1,3}( [0-9]{3})+|[0-9]{3}(\.[0-9]{3}){2}")
_SPACED = re.compile("[0-9]+( [0-9]{3})+")
_UNGROUPED = re.compile("[0-9]{5,}")
_RARE = 20
_CODE_LENGTHS = range(6, 16)
_BARE_EXPONENT = re.compile("[0-9]+[eE][0-9]+")
_SHAPE = str.maketrans("\x01012345678", "0999999999")
_SAMPLES = 3
_MOST_NAMED = 10
_ENOUGH_WORDS = 100
"""With more different words or units than this, a column is text whatever follows."""

# The kinds of number, by what they show about the decimal mark.
_POINT = ("2.5", "1,234.5")
_COMMA = ("2,5", "2,05", "1.234,5")
_FRACTIONS = (*_POINT, *_COMMA, "1.234", "1,234")
_NUMBERS = ("integer", "1e-3", *_FRACTIONS)


@lru_cache(4096)
def _kinds(shape: str) -> tuple[str, ...]:
    """The kind of a cell. A number's kind is named by an example, and may have traits after it."""
    shape = narrow(shape.strip())
    if not shape or MISSING.fullmatch(shape):
        return ("missing",)
    if shape.lower() in ("true", "false"):
        return ("boolean",)
    if re.fullmatch(ISO_DATE, shape):
        return ("date",)
    if _ISO_TIME.fullmatch(shape):
        return ("datetime",)
    if INFINITY.fullmatch(shape):
        return ("infinity", "double")
    point, comma = read_number(shape, "."), read_number(shape, ",")
    if _CODE.fullmatch(shape):
        return ("code",)
    if not (number := point or comma):
        if parts := split_unit(shape):
            return ("unit", f"unit {parts[1]}", *_kinds(parts[0]))
        return ("limit",) if shape[0] in "<>≤≥" else ("word",)
    traits = ("double",) * bool(number.exponent) + ("padded",) * number.is_padded
    traits += ("plus",) * (shape[0] == "+") + ("negative",) * bool(number.sign)
    traits += ("grouped",) * bool(_PHONE.fullmatch(shape))
    traits += ("spaced",) * bool(_SPACED.fullmatch(shape))
    traits += ("ungrouped",) * bool(_UNGROUPED.fullmatch(shape))
    traits += (f"{len(number.whole)} digits",) * (len(number.whole) in _CODE_LENGTHS)
    if point and comma and point != comma:
        return ("1.234" if "." in shape else "1,234", *traits)
    if point and comma:
        if _BARE_EXPONENT.fullmatch(shape):
            return ("12E3", *traits)
        return (
            "(5)" if is_accounting(shape) else "1e-3" if number.exponent else "integer",
            *traits,
        )
    traits += ("fraction",) * bool(number.fraction)
    if point:
        return ("1,234.5" if "," in shape else "2.5", *traits)
    is_no_list = re.search(",0[0-9]", shape) or number.exponent
    return ("1.234,5" if "." in shape else "2,05" if is_no_list else "2,5", *traits)


class ColumnSurvey:
    """The kinds of cell in a column, with the first line and cell of each kind."""

    def __init__(self, name: str, missing: frozenset[str], is_text: bool) -> None:
        self.name = name
        self.counts = Counter[str]()
        self.examples: dict[str, tuple[int, str]] = {}
        self.samples: list[str] = []
        self._missing = missing
        self._first_line = sys.maxsize
        self._is_text = is_text

    def see(self, lines: Sequence[int], cells: Sequence[str]) -> None:
        is_earlier = bool(lines) and lines[-1] < self._first_line  # Such as a row held back.
        self._first_line = min([self._first_line, *lines[:1]])
        if is_earlier or len(self.samples) < _SAMPLES:
            new = [cell for cell in dict.fromkeys(cells) if cell not in self._missing]
            both = new + self.samples if is_earlier else self.samples + new
            self.samples = list(dict.fromkeys(both))[:_SAMPLES]
        if self._is_text:
            return
        if len(self._missing) > 1:
            cells = ["" if cell in self._missing else cell for cell in cells]
        text = "\0" + "\0".join(cells)
        for before in "\0-+(,":  # These zeros tell a code or a decimal comma.
            text = text.replace(f"{before}0", f"{before}\1")
        shapes = text[1:].translate(_SHAPE).split("\0")
        if len(shapes) != len(cells):
            shapes = ["?"] * len(cells)
        words = 0
        for shape, count in Counter(shapes).items():
            kinds = _kinds(shape[:400]) if shape else ()
            words += "word" in kinds
            for kind in kinds:
                self.counts[kind] += count
                if kind not in self.examples or lines[-1] < self.examples[kind][0]:
                    index = shapes.index(shape)
                    self.examples[kind] = lines[index], cells[index]
        if self._has("date", "datetime") and not self._has("word"):
            self._check_dates(lines, cells)
        is_prose = words > _ENOUGH_WORDS and self.counts["word"] > self.numbers
        self._is_text = is_prose or len(self.examples) > _ENOUGH_WORDS

    def _check_dates(self, lines: Sequence[int], cells: Sequence[str]) -> None:
        for cell in set(cells):
            try:
                datetime.fromisoformat(cell)
            except ValueError:
                if cell[:1].isdigit() and cell[11:16] != "24:00":
                    self.counts["word"] += 1
                    self.examples.setdefault("word", (lines[cells.index(cell)], cell))

    def _has(self, *kinds: str) -> bool:
        return any(kind in self.examples for kind in kinds)

    @property
    def numbers(self) -> int:
        return sum(self.counts[kind] for kind in _NUMBERS)

    def first(self, *kinds: str) -> tuple[int, str] | None:
        """The first line and cell of any of these kinds."""
        return min((self.examples[kind] for kind in kinds if kind in self.examples), default=None)

    @property
    def units(self) -> set[str]:
        return {kind[5:] for kind in self.examples if kind.startswith("unit ")}

    @property
    def non_number(self) -> tuple[int, str] | None:
        return self.first("word", "unit", "limit", "boolean", "date", "datetime", "code")

    @property
    def is_mostly_numbers(self) -> bool:
        others = sum(self.counts[kind] for kind in ("word", "boolean", "date", "datetime"))
        return self.numbers >= max(others + 2 * self.counts["unit"], 1) and not self._has("code")

    @property
    def odd_date(self) -> tuple[int, str] | None:
        """The first line and cell that is no date, if most of the cells are dates."""
        others = ("word", "unit", "limit", "boolean", "code", *_NUMBERS)
        dates = self.counts["date"] + self.counts["datetime"]
        return self.first(*others) if dates > sum(self.counts[kind] for kind in others) else None

    @property
    def code_or_number(self) -> tuple[int, str] | None:
        """The first line and cell such as +49 or 555 123 456, if the column may hold codes.

        Quantities show themselves by a fraction, by a minus sign, or by differing in length.
        """
        if self._has("fraction", "1.234", "1,234", "negative", "double", "unit", "limit"):
            return None
        if 2 * self.counts["plus"] > self.numbers:
            return self.first("plus")
        long = [count for length in _CODE_LENGTHS if (count := self.counts[f"{length} digits"])]
        alike = sum(long) if len(long) < 3 else max(long)
        return self.first("grouped") if 2 * alike > self.numbers else None

    @property
    def list_or_number(self) -> tuple[int, str] | None:
        """The first line and cell such as 91 267, if the other numbers show no such grouping."""
        spaced = self.counts["spaced"]
        plain = self.counts["integer"] - spaced
        is_rare = plain > 1 if spaced == 1 else plain > _RARE * spaced
        is_odd = self._has("ungrouped") or (is_rare and not self._has(*_FRACTIONS))
        return self.first("spaced") if is_odd else None

    def as_number(self, mark: str | None = None) -> Field:
        """The narrowest numeric type for the numbers among the cells."""
        if self._has("double"):
            return Field(self.name, "number", float_number=True)
        has_fraction = self._has("fraction", "1,234" if mark == "," else "1.234")
        return Field(self.name, "number" if has_fraction else "integer")

    def inferred(self) -> Field:
        kinds = self.examples.keys() - {"missing"}
        if not kinds:
            return Field(self.name, "any")
        if kinds == {"boolean"}:
            return Field(self.name, "boolean")
        if kinds <= {"date", "datetime"}:
            return Field(self.name, "datetime" if "datetime" in kinds else "date")
        # 12E3 is a code, unless the column has other numbers that are not whole.
        is_code = self._has("padded") or (self._has("12E3") and not self._has("1e-3", *_FRACTIONS))
        if self.numbers and not self.non_number and not is_code and not self.code_or_number:
            return self.as_number()
        return Field(self.name, "string")


def find_decimal(columns: Iterable[ColumnSurvey], separator: str, numeric: set[str]) -> str | None:
    """The decimal mark of these columns, or None if no number has a mark.

    `numeric` names the columns that are known to hold numbers, so that 2,5 cannot be a list.
    """
    columns = list(columns)
    if not (doubt := _ambiguous(columns, separator, numeric)):
        return "," if _first(columns, *_COMMA) else "." if _first(columns, *_FRACTIONS) else None
    line, cell = doubt
    other = _first(columns, *(_COMMA if "." in cell and "," not in cell else _POINT))
    beside = f" beside {excerpt(other[1])} on line {other[0]}" if other else ""
    # A mark is offered only if it leaves no cell of these columns unreadable.
    bare = (split_unit(cell) or [cell])[0]
    readings = " or ".join(
        f"{read_number(bare, mark)} (--decimal {mark})"
        for mark, unreadable in ((".", _COMMA), (",", _POINT))
        if not _first(columns, *unreadable)
    )
    advice = f"It may be {readings}." if readings else "No one decimal mark fits both."
    names = [*islice(_ambiguous_columns(columns, separator, numeric), _MOST_NAMED + 1)]
    options = " ".join(f"--text {excerpt(name)!r}" for name in names[:_MOST_NAMED])
    more = ", and likewise for further columns" if names[_MOST_NAMED:] else ""
    raise Refused(
        f"Line {line}: {excerpt(cell)} is ambiguous{beside}. {advice} "
        f"To keep it as written, give {options}{more}."
    )


def _first(columns: list[ColumnSurvey], *kinds: str) -> tuple[int, str] | None:
    return min(filter(None, (column.first(*kinds) for column in columns)), default=None)


def _ambiguous(
    columns: list[ColumnSurvey], separator: str, numeric: set[str]
) -> tuple[int, str] | None:
    """The line and cell that leave the decimal mark of these columns in doubt, if any do."""
    first = partial(_first, columns)
    if comma := first(*_COMMA):
        # A point is dropped as a group's mark only if some number proves that use of it.
        doubt = first(*_POINT) and comma
        doubt = doubt or (None if first("1.234,5") else first("1.234"))
        if not doubt and separator != ";" and not first("2,05", "1.234,5"):
            listed = (
                column.first("2,5")
                for column in columns
                if column.name not in numeric and (separator == "," or column.first("integer"))
            )
            doubt = min(filter(None, listed), default=None)
    elif first(*_POINT):
        mixed = (column.first("1,234") for column in columns if column.first("2.5", "1.234"))
        doubt = None if first("1,234.5") else min(filter(None, mixed), default=None)
    else:
        doubt = first("1,234") or (first("1.234") if separator == ";" else None)
    return doubt


def _ambiguous_columns(
    columns: list[ColumnSurvey], separator: str, numeric: set[str]
) -> Iterator[str]:
    """The names of the columns that must be text for the others to have a clear decimal mark."""
    while doubt := _ambiguous(columns, separator, numeric):
        column = next(one for one in columns if doubt in map(one.first, _FRACTIONS))
        yield column.name
        columns = [one for one in columns if one is not column]


def overrides_comma(columns: Iterable[ColumnSurvey], separator: str, option: str | None) -> bool:
    """Whether columns that are said to have decimal commas plainly have points, as in an export.

    `option` is the mark that the user has given, which settles a cell such as 1.234.
    """
    columns = list(columns)
    if any(column.first(*_COMMA, "1,234") for column in columns):
        return False
    if any(column.first("2.5") for column in columns):
        return True
    doubt = min(filter(None, (column.first("1.234") for column in columns)), default=None)
    if doubt and separator not in ";\t|":
        if option == ".":
            return True
        raise Refused(
            f"Line {doubt[0]}: {doubt[1]} is ambiguous, as no number has the decimal comma that is "
            "expected. Give --decimal . or, if points group thousands, save it with semicolons."
        )
    return False
