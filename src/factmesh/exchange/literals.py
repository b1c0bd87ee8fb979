"""Literals: how JSON numbers are written, and whether a text fits its XML Schema 1.1 datatype."""

import calendar
import json
import re
from collections.abc import Callable
from decimal import Decimal

from factmesh.assertion.quads import RDF, XSD, Quad, literal_parts
from factmesh.errors import excerpt
from factmesh.exchange.flaws import Flaws
from factmesh.exchange.json_text import LongNumber, WrittenNumber

BOOLEAN = f"^^<{XSD}boolean>"
INTEGER = f"^^<{XSD}integer>"
DECIMAL = f"^^<{XSD}decimal>"
DOUBLE = f"^^<{XSD}double>"

_SIGNS = ("positive", "negative", "nonPositive", "nonNegative")
_UNBOUNDED_INTEGERS = {INTEGER, *(f"^^<{XSD}{sign}Integer>" for sign in _SIGNS)}


def number_literal(number: float, datatype: str = "") -> str:
    """As JSON-LD writes a number, but never with fewer digits than keep its value."""
    if type(number) is int and datatype != DOUBLE and abs(number) < 1e21:
        return f'"{number}"{datatype or INTEGER}'
    exact = number.exact if isinstance(number, WrittenNumber) else Decimal(repr(number))
    whole_number = exact == exact.to_integral_value()
    if whole_number and datatype != DOUBLE and (exact.adjusted() < 21 or not exact):
        return f'"{int(exact)}"{datatype or INTEGER}'
    if datatype in ("", DOUBLE):
        if not isinstance(number, LongNumber) and abs(number) < 1e308:
            # Sixteen digits, as every JSON-LD processor writes, so that they verify our exports.
            usual = f"{number:.15E}"
            if float(usual) == number and (isinstance(number, float) or Decimal(usual) == exact):
                exact = Decimal(usual)
    elif abs(exact.adjusted()) < 5000:  # JSON-LD's exponent would be ill-typed in these.
        if whole_number and datatype in _UNBOUNDED_INTEGERS:
            return f'"{exact.to_integral_value():f}"{datatype}'
        if datatype == DECIMAL:
            return f'"{exact:f}"{datatype}'
    mantissa, exponent = f"{exact:E}".split("E")
    whole, _, fraction = mantissa.partition(".")
    power = int(exponent) if exact else 0
    return f'"{whole}.{fraction.rstrip("0") or 0}E{power}"{datatype or DOUBLE}'


def _pattern(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern, re.ASCII).fullmatch


_whole = _pattern(r"[+-]?\d+")


def _between(low: float, high: float) -> Callable[[str], object]:
    return lambda text: _whole(text) and low <= Decimal(text) <= high


def _dated(pattern: str) -> Callable[[str], object]:
    """Also asks whether the month has that day."""
    compiled = re.compile(pattern, re.ASCII)

    def fits(text: str) -> bool:
        if not (match := compiled.fullmatch(text)):
            return False
        year = 2000 + int(match.groupdict().get("year", "0")[-4:]) % 400
        day = int(match["day"])
        return day <= 28 or day <= calendar.monthrange(year, int(match["month"]))[1]

    return fits


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=int, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


_DECIMAL = r"[+-]?(\d+(\.\d*)?|\.\d+)"
_FLOAT = rf"{_DECIMAL}([eE][+-]?\d+)?|[+-]?INF|NaN"
_YEAR = r"(?P<year>-?([1-9]\d{3,}|0\d{3}))"
_MONTH = r"(?P<month>0[1-9]|1[0-2])"
_DAY = r"(?P<day>0[1-9]|[12]\d|3[01])"
_DATE = f"{_YEAR}-{_MONTH}-{_DAY}"
_TIME = r"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?|24:00:00(\.0+)?)"
_ZONE = r"(Z|[+-]((0\d|1[0-3]):[0-5]\d|14:00))"
_MONTHS = r"(\d+Y)?(\d+M)?"
_SECONDS = r"(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?"
_B64 = "[A-Za-z0-9+/] ?"
_ENDLESS = float("inf")

_XSD: dict[str, Callable[[str], object]] = {
    "boolean": _pattern("true|false|1|0"),
    "decimal": _pattern(_DECIMAL),
    "double": _pattern(_FLOAT),
    "float": _pattern(_FLOAT),
    "integer": _whole,
    "positiveInteger": _between(1, _ENDLESS),
    "nonNegativeInteger": _between(0, _ENDLESS),
    "negativeInteger": _between(-_ENDLESS, -1),
    "nonPositiveInteger": _between(-_ENDLESS, 0),
    "date": _dated(f"{_DATE}{_ZONE}?"),
    "dateTime": _dated(f"{_DATE}T{_TIME}{_ZONE}?"),
    "dateTimeStamp": _dated(f"{_DATE}T{_TIME}{_ZONE}"),
    "time": _pattern(f"{_TIME}{_ZONE}?"),
    "gYear": _pattern(f"{_YEAR}{_ZONE}?"),
    "gYearMonth": _pattern(f"{_YEAR}-{_MONTH}{_ZONE}?"),
    "gMonth": _pattern(f"--{_MONTH}{_ZONE}?"),
    "gMonthDay": _dated(f"--{_MONTH}-{_DAY}{_ZONE}?"),
    "gDay": _pattern(f"---{_DAY}{_ZONE}?"),
    "duration": _pattern(f"-?P(?=.){_MONTHS}{_SECONDS}"),
    "yearMonthDuration": _pattern(f"-?P(?=.){_MONTHS}"),
    "dayTimeDuration": _pattern(f"-?P(?=.){_SECONDS}"),
    "hexBinary": _pattern("(?:[0-9A-Fa-f]{2})*+"),
    "base64Binary": _pattern(
        f"(?:(?:{_B64}){{4}})*+(?:(?:{_B64}){{2}}[AEIMQUYcgkosw048] ?=|{_B64}[AQgw] ?= ?=)?(?<! )"
    ),
    "language": _pattern("[A-Za-z]{1,8}(-[A-Za-z0-9]{1,8})*"),
}
for _name, _bits in {"byte": 8, "short": 16, "int": 32, "long": 64}.items():
    _XSD[_name] = _between(-(2 ** (_bits - 1)), 2 ** (_bits - 1) - 1)
    _XSD[f"unsigned{_name.title()}"] = _between(0, 2**_bits - 1)

_CHECKS = {f"^^<{XSD}{name}>": (f"xsd:{name}", fits) for name, fits in _XSD.items()}
_CHECKS[f"^^<{RDF}JSON>"] = ("rdf:JSON", _is_json)


def check_literals(quads: list[Quad], flaws: Flaws) -> None:
    """An ill-typed literal is still RDF, so a lenient publisher keeps it as it is written."""
    for subject, predicate, value, _ in quads:
        if value[0] == '"' and value[-1] == ">":
            text, suffix = literal_parts(value)
            name, fits = _CHECKS.get(suffix, ("", None))
            if fits and not fits(text):
                written = excerpt(value.removesuffix(suffix))
                flaws.add(f"{written} is not an {name}, in {predicate} of {subject}", text)
