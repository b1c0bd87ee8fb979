"""The functions that take terms and give a term, by their upper-case names or their IRIs.

Each raises `NoValue` for arguments that it is not defined on.
"""

import hashlib
import math
import operator
import random
import uuid
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any
from urllib.parse import quote

import pyoxigraph as ox

from factmesh.assertion.quads import RDF, XSD, literal, literal_parts
from factmesh.formats import regex
from factmesh.sparql import values as v
from factmesh.sparql.casts import CASTS
from factmesh.sparql.operators import calculate, compare, equal, is_true
from factmesh.sparql.values import NUMBERS, NoValue, boolean, value

Function = Callable[..., str]


def text_of(term: str) -> str:
    if term[0] == "_":
        raise NoValue
    return term[1:-1] if term[0] == "<" else literal_parts(term)[0]


def string(term: str) -> tuple[str, str]:
    """The text and the `@tag`, if any, of a string."""
    if term[0] != '"' or term[-1] == ">":
        raise NoValue
    return literal_parts(term)


def plain(term: str) -> str:
    if term[-1] != '"':
        raise NoValue
    return literal_parts(term)[0]


def numeric(term: str) -> v.Value:
    if (parsed := value(term))[0] not in NUMBERS:
        raise NoValue
    return parsed


def resolve(reference: str, base: str | None) -> str:
    """The term for an IRI that may be relative, and may hold Turtle's escapes."""
    try:
        triple = f"<{reference}> <urn:p> <urn:o> ."
        if ">" not in reference:
            return str(next(ox.parse(triple, ox.RdfFormat.TURTLE, base_iri=base)).subject)
    except SyntaxError:
        pass
    raise NoValue


def language_matches(tag: str, wanted: str) -> bool:
    return bool(tag) if wanted == "*" else f"{tag}-".lower().startswith(f"{wanted}-".lower())


def _language(term: str) -> str:
    if term[0] != '"':
        raise NoValue
    return '""' if term[-1] in '">' else f'"{term[term.rindex("@") + 1 :]}"'


def _compatible(left: str, right: str) -> tuple[str, str]:
    (text, tag), (other, other_tag) = string(left), string(right)
    if other_tag not in ("", tag):
        raise NoValue
    return text, other


def _beside(left: str, right: str, *, after: bool) -> str:
    text, mark = _compatible(left, right)
    if (offset := text.find(mark)) < 0:
        return '""'
    return literal(text[offset + len(mark) :] if after else text[:offset], string(left)[1])


def _recased(change: Callable[[str], str], term: str) -> str:
    text, tag = string(term)
    return literal(change(text), tag)


def _concat(*terms: str) -> str:
    parts = [string(term) for term in terms]
    tags = {tag for _, tag in parts}
    return literal("".join(text for text, _ in parts), tags.pop() if len(tags) == 1 else "")


def _substring(term: str, start: str, length: str | None = None) -> str:
    """SPARQL's SUBSTR. Positions count from 1, and those outside the text select nothing."""
    text, tag = string(term)
    bounds = [numeric(item) for item in (start, length) if item]
    if any(kind != v.INTEGER for kind, _ in bounds):
        raise NoValue
    first = bounds[0][1] - 1
    return literal(text[max(first, 0) : max(first + bounds[1][1], 0) if length else None], tag)


def _regex(term: str, pattern: str, flags: str = '""') -> str:
    try:
        return boolean(regex.matches(string(term)[0], regex.compiled(plain(pattern), plain(flags))))
    except ValueError:
        raise NoValue from None


def _replace(term: str, pattern: str, replacement: str, flags: str = '""') -> str:
    text, tag = string(term)
    try:
        return literal(regex.replace(text, plain(pattern), plain(replacement), plain(flags)), tag)
    except ValueError:
        raise NoValue from None


def _with_language(term: str, tag: str) -> str:
    try:
        return str(ox.Literal(plain(term), language=plain(tag)))
    except ValueError:
        raise NoValue from None


def _with_datatype(term: str, datatype: str) -> str:
    if datatype[0] != "<" or datatype == f"<{RDF}langString>":
        raise NoValue
    return literal(plain(term), "" if datatype == f"<{XSD}string>" else f"^^{datatype}")


def _on_number(change: Callable[[Any], Any], term: str) -> str:
    kind, data = numeric(term)
    return v.number(kind, change(data))


def _whole(change: Callable[[Fraction], int], term: str) -> str:
    kind, data = numeric(term)
    if not isinstance(data, float):
        return v.number(kind, change(data))
    finite = math.isfinite(data)
    return v.number(kind, math.copysign(change(Fraction(data)), data) if finite else data)


def _moment(term: str, kinds: tuple[str, ...] = v.MOMENTS) -> v.Moment:
    kind, data = value(term)
    if kind not in kinds:
        raise NoValue
    assert isinstance(data, v.Moment)
    return data


def _field(index: int, kinds: tuple[str, ...], term: str) -> str:
    field = _moment(term, (v.DATE_TIME, *kinds)).fields()[index]
    return v.number(v.DECIMAL if index == 5 else v.INTEGER, field)


def _timezone(term: str) -> str:
    if (zone := _moment(term).zone) is None:
        raise NoValue
    return v.duration("dayTimeDuration", v.Duration(0, zone))


def _adjust(term: str, offset: str) -> str:
    """The same instant in another zone. A time with no zone is given that zone."""
    moment, (kind, span) = _moment(term), value(offset)
    if kind != v.DURATION or span.months or span.seconds % 60 or abs(span.seconds) > 14 * 3600:
        raise NoValue
    local = moment.local if moment.zone is None else moment.instant + span.seconds
    return v.moment(value(term)[0], v.Moment(local, int(span.seconds)))


def _hash(name: str, term: str) -> str:
    return f'"{hashlib.new(name, plain(term).encode(), usedforsecurity=False).hexdigest()}"'


FUNCTIONS: dict[str, Function] = {
    **CASTS,
    **{sign: partial(calculate, sign) for sign in "+-*/"},
    "=": lambda a, b: boolean(equal(a, b)),
    "!=": lambda a, b: boolean(not equal(a, b)),
    "<": lambda a, b: boolean(compare(a, b) < 0),
    ">": lambda a, b: boolean(compare(a, b) > 0),
    "<=": lambda a, b: boolean(compare(a, b) <= 0),
    ">=": lambda a, b: boolean(compare(a, b) >= 0),
    "!": lambda a: boolean(not is_true(a)),
    "unary -": partial(_on_number, operator.neg),
    "unary +": partial(_on_number, operator.pos),
    "SAMETERM": lambda a, b: boolean(a == b),
    "ISIRI": lambda a: boolean(a[0] == "<"),
    "ISURI": lambda a: boolean(a[0] == "<"),
    "ISBLANK": lambda a: boolean(a[0] == "_"),
    "ISLITERAL": lambda a: boolean(a[0] == '"'),
    "ISNUMERIC": lambda a: boolean(value(a)[0] in NUMBERS),
    "STR": lambda a: literal(text_of(a)),
    "LANG": _language,
    "DATATYPE": v.datatype,
    "STRDT": _with_datatype,
    "STRLANG": _with_language,
    "UUID": lambda: f"<{uuid.uuid4().urn}>",
    "STRUUID": lambda: f'"{uuid.uuid4()}"',
    "STRLEN": lambda a: v.number(v.INTEGER, len(string(a)[0])),
    "SUBSTR": _substring,
    "UCASE": partial(_recased, str.upper),
    "LCASE": partial(_recased, str.lower),
    "STRSTARTS": lambda a, b: boolean(str.startswith(*_compatible(a, b))),
    "STRENDS": lambda a, b: boolean(str.endswith(*_compatible(a, b))),
    "CONTAINS": lambda a, b: boolean(operator.contains(*_compatible(a, b))),
    "STRBEFORE": partial(_beside, after=False),
    "STRAFTER": partial(_beside, after=True),
    "ENCODE_FOR_URI": lambda a: literal(quote(string(a)[0], safe="")),
    "CONCAT": _concat,
    "LANGMATCHES": lambda a, b: boolean(language_matches(plain(a), plain(b))),
    "REGEX": _regex,
    "REPLACE": _replace,
    "ABS": partial(_on_number, abs),
    "ROUND": partial(_whole, lambda exact: math.floor(exact + Fraction(1, 2))),
    "CEIL": partial(_whole, math.ceil),
    "FLOOR": partial(_whole, math.floor),
    "RAND": lambda: v.number(v.DOUBLE, random.random()),
    "YEAR": partial(_field, 0, (v.DATE, "gYear", "gYearMonth")),
    "MONTH": partial(_field, 1, (v.DATE, "gYearMonth", "gMonth", "gMonthDay")),
    "DAY": partial(_field, 2, (v.DATE, "gMonthDay", "gDay")),
    "HOURS": partial(_field, 3, (v.TIME,)),
    "MINUTES": partial(_field, 4, (v.TIME,)),
    "SECONDS": partial(_field, 5, (v.TIME,)),
    "TIMEZONE": _timezone,
    "TZ": lambda a: literal(v.zone_text(_moment(a).zone)),
    "ADJUST": _adjust,
    **{h.upper(): partial(_hash, h) for h in ("md5", "sha1", "sha256", "sha384", "sha512")},
}
