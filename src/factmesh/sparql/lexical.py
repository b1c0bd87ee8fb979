"""Whether a text fits its XML Schema 1.1 datatype."""

import calendar
import json
import re
from collections.abc import Callable
from decimal import Decimal

from factmesh.assertion.quads import RDF, XSD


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
        if (day := match["day"]) <= "28":
            return True
        year = 2000 + int(match.groupdict().get("year", "0")[-4:]) % 400
        return int(day) <= calendar.monthrange(year, int(match["month"]))[1]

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

CHECKS = {f"^^<{XSD}{name}>": (f"xsd:{name}", fits) for name, fits in _XSD.items()}
CHECKS[f"^^<{RDF}JSON>"] = ("rdf:JSON", _is_json)
"""For the suffix of a literal, the name of its datatype and a test of its text."""
