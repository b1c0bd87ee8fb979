"""Truth, comparison, order and arithmetic of terms, by SPARQL 1.1 and XPath."""

import calendar
import math
import operator
from decimal import Decimal
from fractions import Fraction
from typing import Any

from factmesh.assertion.quads import literal_parts
from factmesh.sparql import values as v
from factmesh.sparql.values import NUMBERS, Duration, Moment, NoValue, value

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_WIDEST_ZONE = 14 * 3600
_WHOLE_DOUBLES = 1 << 53
_DURATION_STARTS = [
    Moment(v.midnight(year, month, 1), 0)
    for year, month in ((1696, 9), (1697, 2), (1903, 3), (1903, 7))
]
"""XML Schema orders two durations only if they compare alike from each of these dates."""


def is_true(term: str) -> bool:
    """The effective boolean value."""
    if term is v.TRUE or term is v.FALSE:
        return term is v.TRUE
    kind, data = value(term)
    if kind in NUMBERS or kind in (v.BOOLEAN, v.STRING):
        return bool(data) and not (isinstance(data, float) and math.isnan(data))
    if kind == v.TAGGED:
        return bool(data[0])
    if kind == v.ILL_TYPED and v.KINDS[literal_parts(term)[1]] in (*NUMBERS, v.BOOLEAN):
        return False
    raise NoValue


def promoted(first: v.Value, second: v.Value) -> tuple[str, Any, Any]:
    """Two numbers, as values of the wider of their kinds."""
    kind = first[0] if NUMBERS[first[0]] > NUMBERS[second[0]] else second[0]
    if kind in (v.INTEGER, v.DECIMAL):
        return kind, first[1], second[1]
    return kind, v.as_float(kind, first[1]), v.as_float(kind, second[1])


def compare(left: str, right: str) -> float:
    """Negative, zero or positive, or NaN if a number is NaN. Unlike kinds have no order."""
    first, second = value(left), value(right)
    (kind, a), (other_kind, b) = first, second
    if kind in NUMBERS and other_kind in NUMBERS:
        if kind != other_kind:
            _, a, b = promoted(first, second)
    elif kind != other_kind:
        raise NoValue
    elif kind in v.MOMENTS:
        if (a.zone is None) != (b.zone is None) and abs(a.instant - b.instant) <= _WIDEST_ZONE:
            raise NoValue  # The order depends on the zone that one of them lacks.
        a, b = a.instant, b.instant
    elif kind == v.DURATION:
        ends = [(_later(start, a).local, _later(start, b).local) for start in _DURATION_STARTS]
        if len({(x < y, x > y) for x, y in ends}) > 1:
            raise NoValue
        a, b = ends[0]
    elif kind == v.TAGGED and a[1] == b[1]:
        a, b = a[0], b[0]
    elif kind not in (v.STRING, v.BOOLEAN):
        raise NoValue
    return -1 if a < b else 1 if a > b else 0 if a == b else math.nan


def equal(left: str, right: str) -> bool:
    """SPARQL's `=`. Differing literals of an unknown datatype are an error, not unequal."""
    if left[0] != '"' or right[0] != '"':
        return left == right
    (kind, a), (second, b) = value(left), value(right)
    if (kind in NUMBERS and second in NUMBERS) or (kind == second and kind in v.MOMENTS):
        return compare(left, right) == 0
    if left != right and v.TAGGED not in (kind, second) and {kind, second} & {v.OTHER, v.ILL_TYPED}:
        raise NoValue
    return kind == second and bool(a == b)


def sort_key(term: str | None) -> tuple[Any, ...]:
    """The total order of ORDER BY, MIN and MAX. Equal values have equal keys."""
    if term is None:
        return (0,)
    kind, data = value(term)
    if kind in (v.BLANK, v.IRI):
        return (1, term) if kind == v.BLANK else (2, term[1:-1])
    if kind in NUMBERS:
        return (4,) if isinstance(data, float) and math.isnan(data) else (3, *split_number(data))
    if kind in v.MOMENTS:
        return 5, kind, data.instant
    if kind == v.DURATION:
        return 5, kind, _later(_DURATION_STARTS[0], data).local
    return (5, kind, data) if kind == v.BOOLEAN else (6, *literal_parts(term))


def split_number(number: float | v.Exact) -> tuple[float, float | v.Exact]:
    """The nearest double, and what is left beyond its shortest digits. So 0.1 sorts as 0.1e0."""
    near = v.as_float(v.DOUBLE, number)
    if math.isinf(near):
        return near, number
    if isinstance(number, float) or (isinstance(number, int) and abs(number) < _WHOLE_DOUBLES):
        return near, 0
    return near, number - Fraction(Decimal(repr(near)))


def calculate(sign: str, left: str, right: str) -> str:
    first, second = value(left), value(right)
    if first[0] not in NUMBERS or second[0] not in NUMBERS:
        return _calculate_with_time(sign, left, right)
    kind, a, b = promoted(first, second)
    if sign != "/":
        return v.number(kind, _ARITHMETIC[sign](a, b))
    if kind in (v.FLOAT, v.DOUBLE):
        return v.number(kind, a / b if b else a * math.copysign(math.inf, b))
    if not b:
        raise NoValue
    return v.number(v.DECIMAL, Fraction(a, b))


def _calculate_with_time(sign: str, left: str, right: str) -> str:
    """XPath's sums and differences of dates, times and durations, which SPARQL allows."""
    (kind, a), (second, b) = value(left), value(right)
    if sign not in "+-" or kind not in (v.DATE_TIME, v.DATE, v.TIME, v.DURATION):
        raise NoValue
    if second == v.DURATION:
        span = b if sign == "+" else Duration(-b.months, -b.seconds)
        if kind != v.DURATION:
            return v.moment(kind, _later(a, span))
        alike = v.datatype(left) == v.datatype(right)
        name = left[left.rindex("#") + 1 : -1] if alike else v.DURATION
        return v.duration(name, Duration(a.months + span.months, a.seconds + span.seconds))
    if sign == "-" and kind == second and (a.zone is None) == (b.zone is None):
        return v.duration("dayTimeDuration", Duration(0, a.instant - b.instant))
    raise NoValue


def _later(start: Moment, span: Duration) -> Moment:
    year, month, day, *_ = start.fields()
    year, month = divmod(year * 12 + month - 1 + span.months, 12)
    day = min(day, calendar.monthrange(2000 + year % 400, month + 1)[1])
    return Moment(v.midnight(year, month + 1, day) + start.local % v.DAY + span.seconds, start.zone)
