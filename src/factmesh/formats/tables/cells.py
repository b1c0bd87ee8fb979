"""Converting a column's cells to the lexical forms of its type."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, tzinfo
from decimal import Decimal

from factmesh.errors import Refused, excerpt
from factmesh.formats.tables.constraints import ConstraintCheck
from factmesh.formats.tables.date_patterns import DatePattern
from factmesh.formats.tables.dates import read_clock, read_date
from factmesh.formats.tables.numbers import Number, read_number, split_unit, without_words
from factmesh.formats.tables.options import DateOrder
from factmesh.formats.tables.schema import Field
from factmesh.formats.tables.survey import INFINITY, ISO_DATE, MISSING

_WHOLE = "-?(?:0|[1-9][0-9]*+)"
_LEXICAL = {
    "integer": _WHOLE,
    "number": rf"{_WHOLE}(?:\.[0-9]++)?",
    "boolean": "true|false",
    "date": ISO_DATE,
    "datetime": (
        rf"{ISO_DATE}T[0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}(?:\.[0-9]++)?"
        "(?:Z|(?!.00:00)[+-](?:(?:0[0-9]|1[0-3]):[0-5][0-9]|14:00))?"
    ),
    "year": "-?[0-9]{4}",
    "yearmonth": "[0-9]{4}-(?:0[1-9]|1[0-2])",
}
_NOUNS = {
    "integer": "a whole number",
    "boolean": "true or false",
    "datetime": "a date and time",
    "time": "a time of day",
    "yearmonth": "a year and month",
}


def _numbers(missing: Iterable[str], mark: str) -> set[Decimal]:
    """The values of the missing cells that are numbers. One such as 00 is only a spelling."""
    other = "." if mark == "," else ","
    found = (read_number(cell, mark) or read_number(cell, other) for cell in missing)
    return {Decimal(str(number)) for number in found if number and not number.is_padded}


class CellReader:
    """Reads the cells of one column. Each distinct cell of a batch is read at most once.

    With `only_missing`, cells such as NA are missing only if `missing` has them. With `any_words`,
    a number that need not be bare may have other words around it than the usual units.
    """

    def __init__(
        self,
        field: Field,
        missing: frozenset[str],
        mark: str,
        order: DateOrder | None,
        zone: tzinfo | None,
        *,
        only_missing: bool = False,
        any_words: bool = False,
    ) -> None:
        self.field = field
        self._missing = missing
        self._only_missing, self._any_words = only_missing, any_words
        self._mark = field.decimal_char or mark
        self._missing_numbers = _numbers(missing if field.is_numeric else (), self._mark)
        self._order, self._zone = order, zone
        self._pattern = DatePattern(field.format) if field.format and "%" in field.format else None
        self._constraints = field.constraints and ConstraintCheck(field, self._lexical)
        is_plain = not (
            field.constraints or self._pattern or field.true_values or field.false_values
        )
        lexical = _LEXICAL.get(field.type) if not (zone and field.type == "datetime") else None
        self._all_lexical = (
            re.compile(f"(?:(?:{lexical})?\0)*+").fullmatch if is_plain and lexical else None
        )

    def read_all(self, cells: Sequence[str]) -> tuple[Sequence[str | None], dict[str, Refused]]:
        """The cells' values, and the error for each distinct cell that has none."""
        if self.field.is_text and not self.field.constraints:
            ready: Sequence[str] | None = cells
        else:
            ready = self._already_lexical(cells)
        values: dict[str, str | None] = dict.fromkeys(self._missing)
        if ready is None and self._all_lexical:  # Perhaps only cells such as NA are in the way.
            values |= dict.fromkeys(filter(self._is_gap, set(cells)))
            ready = self._already_lexical(list(map(dict.fromkeys(values, "").get, cells, cells)))
        if ready is not None:
            if self._missing_numbers:
                values |= dict.fromkeys(self._missing_by_value(cells, ready))
            return list(map(values.get, cells, ready)), {}
        errors = {}
        for cell in set(cells):
            try:
                values[cell] = self.read(cell)
            except Refused as error:
                errors[cell] = error
        return list(map(values.get, cells)), errors

    def _missing_by_value(self, cells: Sequence[str], ready: Sequence[str]) -> Iterator[str]:
        """Yield the cells such as -200.0 for the missing -200. `ready` has their lexical forms."""
        joined = "\0" + "\0".join(ready) + "\0"
        for number in self._missing_numbers:
            whole, _, fraction = format(number, "f").partition(".")
            digits = fraction.rstrip("0")
            rest = rf"\.{digits}0*" if digits else r"(?:\.0+)?"
            for form in set(re.findall(f"\0({whole if number else '-?0'}{rest})(?=\0)", joined)):
                yield cells[ready.index(form)]

    def _already_lexical(self, cells: Sequence[str]) -> Sequence[str] | None:
        """The cells, if at most one replacement over the whole column makes them lexical forms."""
        if not self._all_lexical:
            return None
        joined = text = "\0".join(cells) + "\0"
        if self.field.is_numeric and self._mark == ",":
            if "." in text:
                return None
            text = text.replace(",", ".")
        elif self.field.type == "datetime":
            text = text.replace(" ", "T").replace("+00\0", "Z\0").replace("+00:00\0", "Z\0")
        if not self._all_lexical(text) or text.count("\0") != len(cells):
            return None
        ready = cells if text == joined else text.split("\0")[:-1]
        if self.field.type in ("date", "datetime"):
            try:
                all(map(datetime.fromisoformat, set(ready) - {""}))
            except ValueError:
                return None
        return ready

    def read(self, cell: str) -> str | None:
        """One cell's lexical form, or None if it is missing."""
        value = None if cell in self._missing else cell if self.field.is_text else self._typed(cell)
        if self._constraints:
            self.check(value, cell)
        return value

    def check(self, value: str | None, cell: str) -> None:
        """Refuse a lexical form that breaks a constraint. `cell` is how it was written."""
        if self._constraints and (breach := self._constraints.breach(value)):
            raise Refused(f"{self._about(cell)} breaks the schema's constraint {breach}.")

    def _about(self, cell: str) -> str:
        return f"{excerpt(cell)!r} in the column {excerpt(self.field.name)!r}"

    def _is_gap(self, cell: str) -> bool:
        """Whether a cell such as NA is missing, though it is not listed as that."""
        if self._only_missing:
            return self.field.type == "number" and cell.lower() == "nan"
        return bool(MISSING.fullmatch(cell))

    def _typed(self, cell: str) -> str | None:
        bare, kind = cell.strip(), self.field.type
        if bare in self._missing:
            return None
        if value := self._lexical(bare):
            is_missing = self._missing_numbers and Decimal(value) in self._missing_numbers
            return None if is_missing else value
        if (number := self._digits(bare)) and Decimal(str(number)) in self._missing_numbers:
            return None  # Such as -99.90 among whole numbers.
        if not bare or self._is_gap(bare):
            return None
        if kind == "number" and INFINITY.fullmatch(bare):
            raise Refused(
                f"{self._about(cell)} is not an exact decimal, which is the column's type. Call it "
                'missing with --na, or give a dataset\'s field "floatNumber": true in --schema.'
            )
        raise Refused(
            f"{self._about(cell)} is not {_NOUNS.get(kind, f'a {kind}')}, which is the column's "
            "type. Fix the cell, call it missing with --na, or keep the column as text with --text."
        )

    def _lexical(self, cell: str) -> str | None:
        field = self.field
        if field.is_numeric:
            return self._number(cell)
        if field.type == "boolean":
            return self._boolean(cell)
        if field.type in ("year", "yearmonth"):
            return cell if re.fullmatch(_LEXICAL[field.type], cell) else None
        zone = self._zone if field.type == "datetime" else None
        zoned = field.type != "date"
        moment = self._pattern.read(cell, zone, zoned=zoned) if self._pattern else None
        if field.type == "time":
            return str(moment)[11:] if moment else read_clock(cell)
        if self._pattern and not (moment or re.match(ISO_DATE, cell)):
            return None  # Workbooks and `get` write ISO 8601. Any other reading would be a guess.
        if not (moment := moment or read_date(cell, self._order, zone)):
            return None
        if field.type == "datetime":
            return str(moment)
        return str(moment)[:10] if str(moment)[11:].strip("0:.") in ("", "Z") else None

    def _boolean(self, cell: str) -> str | None:
        true, false = self.field.true_values, self.field.false_values
        if cell in (true or ()):
            return "true"
        if cell in (false or ()):
            return "false"
        if cell.lower() in ("true", "false"):  # Workbooks and `get` write these.
            return cell.lower()
        return (
            "true" if cell == "1" and not true else "false" if cell == "0" and not false else None
        )

    def _number(self, cell: str) -> str | None:
        field = self.field
        if field.float_number and INFINITY.fullmatch(cell):
            return "-INF" if cell[0] == "-" else "INF"
        bare = cell if field.bare_number else (split_unit(cell) or [cell])[0]
        number = self._digits(bare)
        if not number and self._any_words and not field.bare_number:
            number = self._digits(without_words(cell))
        if not number:
            return None
        if number.is_padded and field.bare_number:
            raise Refused(
                f"{self._about(cell)} would lose its leading zero as a number, which is the "
                "column's type. Keep the column as text, or allow that with --number."
            )
        text = str(number._replace(whole=number.whole.lstrip("0") or "0"))
        if number.exponent and not field.float_number:
            text = format(Decimal(text), "f")
        if field.type == "number":
            return text
        whole, _, fraction = text.partition(".")
        return None if fraction.strip("0") else whole

    def _digits(self, cell: str) -> Number | None:
        text = cell.replace(self.field.group_char or "\0", "")
        if self.field.type == "number" and text[:-1].lstrip("+-").isdigit():
            text = text.removesuffix(self._mark)
        return read_number(text, self._mark)
