"""One spelling for each value, by which repeats such as 1.0 and 1.00 are found."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import MAX_PREC, Context, Decimal

from factmesh.formats.tables.schema import JSON_TYPES, Field

_EXACT = Context(prec=MAX_PREC)
_FRACTION = re.compile(r"\.[0-9]+")
_WHOLE_SECONDS = len("2027-03-01T09:30:00")


def one_spelling(field: Field) -> Callable[[str], str]:
    """A function that gives the same text for a column's lexical forms of the same value."""
    if field.is_numeric:
        return _double if field.float_number else _decimal
    if field.type == "datetime":
        return _instant
    if field.type == "time":
        return lambda cell: _instant(f"2000-01-02T{cell}")
    return _json if field.type in JSON_TYPES else str


def _decimal(cell: str) -> str:
    short = cell.rstrip("0").removesuffix(".") if "." in cell else cell
    return "0" if short == "-0" else short


def _double(cell: str) -> str:
    return str(number.normalize(_EXACT)) if (number := Decimal(cell)) else "0"


def _instant(cell: str) -> str:
    """A time without a zone is in UTC, as it is for conditions and constraints."""
    if len(bare := cell.removesuffix("Z")) == _WHOLE_SECONDS:
        return bare
    try:
        moment = datetime.fromisoformat(cell)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return cell
    fraction = _FRACTION.search(cell)
    return moment.isoformat()[:_WHOLE_SECONDS] + (
        fraction[0].rstrip("0").rstrip(".") if fraction else ""
    )


def _json(cell: str) -> str:
    try:
        return sorted_json(cell)
    except (ValueError, RecursionError):
        return cell


def sorted_json(text: str) -> str:
    return json.dumps(json.loads(text, parse_float=_json_number), sort_keys=True)


def _json_number(text: str) -> int | float:
    return int(number) if (number := float(text)).is_integer() else number
