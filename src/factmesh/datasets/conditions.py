"""Comparing cells by the type of their column: for `--where`, and for sorting by key."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import count
from typing import Any, NamedTuple

from factmesh.datasets.text_conditions import (
    CellTest,
    Doubt,
    exclusion,
    is_word,
    ordering,
    tidied,
    unreadable,
)
from factmesh.errors import BadRequest, Refused, excerpt

Row = Sequence[str | None]

_OPERATORS = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "!==": operator.ne,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_REST = re.compile(r"\s*(<=|>=|!==?|=|<|>)\s*([^\s=<>].*?)\s*", re.DOTALL)
_ANY_CONDITION = re.compile(
    r'\s*+(?:"(.+?)"\s*+|([^<>=!]++))(?:!==|[<>!]=|[<>=])[^=<>].*', re.DOTALL
)
_QUOTED = re.compile(r"""(['"])((?:(?!\1).|\1\1)*+)\1""", re.DOTALL)
_NEEDS_QUOTES = re.compile(r"""^['"]|[=<>]|&&|\|\||\s(?:and|or)\s""", re.IGNORECASE)
_LIST = re.compile(r"[,;|&\t\n，、；]|\s(?:[/+]|nor)\s|^[(\[{]", re.IGNORECASE)
_SHORT_NUMBER = 19
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def _number(text: str) -> int | Decimal:
    if len(text) < _SHORT_NUMBER and text.isdigit():
        return int(text)
    if (number := Decimal(text)).is_nan():
        raise ValueError(text)
    return number


def _instant(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


_VALUES: dict[str, Callable[[str], Any]] = {
    "integer": _number,
    "number": _number,
    "year": _number,
    "boolean": lambda text: _BOOLEANS[text.lower()],
    "date": date.fromisoformat,
    "datetime": _instant,
    "time": lambda text: _instant(f"2000-01-02T{time.fromisoformat(text)}"),
}


def _reader(field: Mapping[str, Any]) -> Callable[[str | None], Any]:
    """A function that gives a cell's value, or None if it is empty or not of the column's type."""
    read = _VALUES.get(field.get("type", "string"), str)

    def value(cell: str | None) -> Any:
        try:
            return None if cell is None else read(cell)
        except (ValueError, KeyError, ArithmeticError):
            return None

    return value


def _cell_key(field: Mapping[str, Any]) -> Callable[[str | None], tuple[Any, ...]]:
    """Orders cells by their values. Empty cells come first, and then those of another type."""
    read = _reader(field)
    return lambda cell: (
        (False, 0, cell or "") if (value := read(cell)) is None else (True, value, cell)
    )


def key_indexes(schema: Mapping[str, Any]) -> list[int]:
    """The columns by which rows are ordered: those of the key, or else all."""
    names = [field["name"] for field in schema["fields"]]
    return [*map(names.index, schema.get("primaryKey") or names)]


def sort_key(schema: Mapping[str, Any]) -> Callable[[Row], tuple[Any, ...]]:
    """Orders rows by the cells of their `key_indexes`."""
    columns = [(index, _cell_key(schema["fields"][index])) for index in key_indexes(schema)]

    def key(row: Row) -> tuple[Any, ...]:
        parts: tuple[Any, ...] = ()
        for index, cell_key in columns:
            parts += cell_key(row[index])
        return parts

    return key


def ranks(field: Mapping[str, Any], cells: Row) -> dict[str | None, int]:
    """For each distinct cell of a column, a number that sorts as `sort_key` sorts the cell."""
    key, read = _cell_key(field), _VALUES.get(field.get("type", "string"))
    filled = [*filter(None, dict.fromkeys(cells))]
    if read is _number:
        is_exact = _sort_numbers(filled)
    else:
        filled.sort()
        is_exact = read is None
    if not is_exact:  # Values are slow to compare, but most are in order by now.
        filled.sort(key=key)
    found: dict[str | None, int] = dict(zip(filled, count(2)))
    found |= {None: 0, "": int(key("") != key(None))}
    return found


def _sort_numbers(cells: list[str]) -> bool:
    """Sort cells as floats, and return whether that order is certain to be exact."""
    try:
        cells.sort(key=float)
    except ValueError:
        return False
    numbers = [*map(float, cells)]
    is_strict = len(numbers) > 1 and all(map(operator.lt, numbers, numbers[1:]))
    return is_strict and math.isfinite(sum(numbers)) and max(map(len, cells)) < _SHORT_NUMBER


class Retyped(NamedTuple):
    """The type that a text column has got since."""

    type: str
    lexical: Callable[[str], str | None] | None = None
    """How that sync would read an old cell, or None if the cells have the type already."""


def cell_tests(
    schema: Mapping[str, Any],
    conditions: Sequence[str],
    retyped: Mapping[str, Retyped] = {},
    *,
    loosely: bool = False,
) -> list[tuple[int, CellTest]]:
    """For each condition `COLUMN OP VALUE`: its column, and a test that no empty cell passes.

    Columns that are `retyped` are compared by that type. `loosely`, `=` ignores case and spacing.
    """
    return [_condition(schema["fields"], text, retyped, loosely) for text in conditions]


def row_filter(
    schema: Mapping[str, Any],
    conditions: Sequence[str],
    retyped: Mapping[str, Retyped] = {},
    *,
    loosely: bool = False,
) -> Callable[[Row], bool]:
    """Whether a row meets all conditions. It raises `BadRequest` if that is in doubt."""
    tests = cell_tests(schema, conditions, retyped, loosely=loosely)

    def meets(row: Row) -> bool:
        doubt = None
        for index, test in tests:
            if (answer := test(row[index])) is False:
                return False
            if answer is not True:
                doubt = answer
        if doubt:
            raise doubt.refusal()
        return True

    return meets


def equals(column: str, value: str) -> str:
    """The condition that a column has exactly this value, whatever characters it holds."""
    escaped = value.replace('"', '""')
    return f'"{column}"="{escaped}"'


def _unquoted(text: str, sign: str) -> str:
    """A condition's value. Text that may be several conditions or values is refused, since as one
    value it would let every row meet `!=`."""
    if quoted := _QUOTED.fullmatch(text):
        return quoted[2].replace(2 * quoted[1], quoted[1])
    if _NEEDS_QUOTES.search(text) or (sign[0] == "!" and _LIST.search(text)):
        raise BadRequest(
            f"{excerpt(text)!r} may be more than one value. Give each condition its own --where; "
            "all must hold. If it is one value, put it in quotes, and double such quotes inside it."
        )
    return text


def _readings(names: Sequence[str], text: str) -> list[tuple[int, int, re.Match[str]]]:
    """For each column with which a condition may start: its length, its index and the rest."""
    return [
        (len(start), index, match)
        for index, name in enumerate(names)
        for start in (name, f'"{name}"')
        if text.lstrip().startswith(start) and (match := _REST.fullmatch(text.lstrip(), len(start)))
    ]


def unknown_column(names: Sequence[str], condition: str) -> str | None:
    """The column of a well-formed condition, if it is not among `names`."""
    match = None if _readings(names, condition) else _ANY_CONDITION.fullmatch(condition)
    return (match[1] or match[2].rstrip()) if match else None


def _condition(
    fields: Sequence[Mapping[str, Any]], text: str, retyped: Mapping[str, Retyped], loosely: bool
) -> tuple[int, CellTest]:
    if not (readings := _readings([field["name"] for field in fields], text)):
        raise BadRequest(
            f"{excerpt(text)!r} is no condition. Write COLUMN OP VALUE, with one of "
            f"{' '.join(_OPERATORS)} and a column among: "
            + excerpt(", ".join(field["name"] for field in fields), 1000)
        )
    _, index, match = max(readings, key=lambda reading: reading[0])
    field, sign, written = fields[index], match[1], _unquoted(match[2], match[1])
    name, compare, read = field["name"], _OPERATORS[sign], _reader(field)
    is_order = sign[0] in "<>"
    if field.get("type") not in _VALUES:
        test = _text_test(name, sign, written, loosely)
        if name in retyped and retyped[name].type in _VALUES:
            test = _as_retyped(name, retyped[name], sign, written, test)
        return index, test
    if (wanted := read(written)) is None:
        raise BadRequest(
            f"The column {field['name']} is of the type {field['type']}, which "
            f"{excerpt(written)!r} is not. Write numbers as 1234.5 and dates as 2027-03-01."
        )

    def typed(cell: str | None) -> bool | Doubt:
        if (value := read(cell)) is None:
            return is_order and cell is not None and unreadable(name, cell)
        return bool(compare(value, wanted))

    return index, typed


def _text_test(column: str, sign: str, written: str, loosely: bool) -> CellTest:
    compare = _OPERATORS[sign]
    if sign[0] in "<>":
        return ordering(column, written, compare)
    if sign == "!=":
        return exclusion(column, written)
    if sign == "=" and loosely:
        folded = tidied(written).casefold()
        return lambda cell: cell is not None and tidied(cell).casefold() == folded
    return lambda cell: cell is not None and compare(cell, written)


def _as_retyped(column: str, new: Retyped, sign: str, written: str, as_text: CellTest) -> CellTest:
    read, compare, is_order = _reader({"type": new.type}), _OPERATORS[sign], sign[0] in "<>"
    if not (is_order or new.lexical):
        raise BadRequest(
            f"The column {excerpt(column)!r} is no longer text, so its cells may be spelt in "
            f"another way than {sign} expects. Make the view again."
        )
    if (wanted := read(written)) is None:
        return as_text

    def test(cell: str | None) -> bool | Doubt:
        try:
            value = read(cell and (new.lexical or str)(cell))
        except Refused:  # A word such as "unknown" has no place in the order of dates or numbers.
            return not (is_order and is_word(cell or "")) and as_text(cell)
        return (sign == "=" and as_text(cell)) if value is None else compare(value, wanted)

    return test
