"""XPath's constructor functions, such as `xsd:integer("7")`."""

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial

from factmesh.assertion.quads import XSD, literal, literal_parts
from factmesh.sparql import values as v
from factmesh.sparql.operators import is_true
from factmesh.sparql.values import NUMBERS, NoValue, value


def _to_string(term: str) -> str:
    kind, data = value(term)
    if kind == v.BLANK:
        raise NoValue
    if kind in NUMBERS or kind == v.BOOLEAN:
        term = v.boolean(data) if kind == v.BOOLEAN else v.number(kind, data)
    elif kind in v.MOMENTS:
        term = v.moment(kind, data)
    elif kind == v.DURATION:
        term = v.duration(term[term.rindex("#") + 1 : -1], data)
    return literal(term[1:-1] if kind == v.IRI else literal_parts(term)[0])


def _cast(name: str, term: str) -> str:
    suffix = v.suffix_of(name)
    wanted, (kind, data) = v.KINDS[suffix], value(term)
    if kind == v.STRING:
        term = literal(data.strip(" \t\r\n"), suffix)
        kind, data = value(term)
    if kind in NUMBERS or kind == v.BOOLEAN:
        if wanted == v.BOOLEAN:
            return v.boolean(is_true(term))
        if wanted in NUMBERS:
            return _to_number(wanted, suffix, kind, data + 0 if kind == v.BOOLEAN else data)
    elif kind == wanted == v.DURATION:
        months = 0 if name == "dayTimeDuration" else data.months
        seconds = 0 if name == "yearMonthDuration" else data.seconds
        return v.duration(name, v.Duration(months, seconds))
    elif wanted in v.MOMENTS and (
        kind in (wanted, v.DATE_TIME) or (kind == v.DATE and wanted != v.TIME)
    ):
        return _retyped(v.moment(wanted, data), suffix)
    raise NoValue


def _to_number(wanted: str, suffix: str, kind: str, data: float | v.Exact) -> str:
    if wanted in (v.FLOAT, v.DOUBLE):
        return v.number(wanted, data)
    if isinstance(data, float) and not math.isfinite(data):
        raise NoValue
    if wanted == v.INTEGER:
        return _retyped(v.number(wanted, int(data)), suffix)
    if isinstance(data, float):  # The digits that are shown, and not those of the binary fraction.
        data = Fraction(Decimal(literal_parts(v.number(kind, data))[0]))
    return v.number(wanted, data)


def _retyped(term: str, suffix: str) -> str:
    text = literal_parts(term)[0]
    if not v.is_well_typed(text, suffix):
        raise NoValue
    return literal(text, suffix)


CASTS: dict[str, Callable[..., str]] = {
    suffix[2:]: partial(_cast, suffix[suffix.index("#") + 1 : -1])
    for suffix, kind in v.KINDS.items()
    if kind != v.OTHER
}
CASTS[f"<{XSD}string>"] = _to_string
