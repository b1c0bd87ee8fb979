"""Literals: how JSON numbers are written, and which literals are ill-typed."""

from decimal import Decimal

from factmesh.assertion.quads import XSD, Quad, literal_parts
from factmesh.errors import excerpt
from factmesh.rdf.json_text import LongNumber, WrittenNumber
from factmesh.rdf.problems import Problems
from factmesh.sparql.lexical import CHECKS

BOOLEAN = f"^^<{XSD}boolean>"
INTEGER = f"^^<{XSD}integer>"
DECIMAL = f"^^<{XSD}decimal>"
DOUBLE = f"^^<{XSD}double>"

_SIGNS = ("positive", "negative", "nonPositive", "nonNegative")
_UNBOUNDED_INTEGERS = {INTEGER, *(f"^^<{XSD}{sign}Integer>" for sign in _SIGNS)}


def number_literal(number: float, datatype: str = "") -> str:
    """Write a number as JSON-LD does, with more digits if its value needs them."""
    if type(number) is int and datatype != DOUBLE and abs(number) < 1e21:
        return f'"{number}"{datatype or INTEGER}'
    if type(number) is float and datatype in ("", DOUBLE) and not number.is_integer():
        return _double(_usual_digits(number) or f"{Decimal(repr(number)):E}", DOUBLE)
    exact = number.exact if isinstance(number, WrittenNumber) else Decimal(repr(number))
    whole_number = exact == exact.to_integral_value()
    if whole_number and datatype != DOUBLE and (exact.adjusted() < 21 or not exact):
        return f'"{int(exact)}"{datatype or INTEGER}'
    if datatype in ("", DOUBLE):
        usual = not isinstance(number, LongNumber) and _usual_digits(number)
        if usual and (isinstance(number, float) or Decimal(usual) == exact):
            exact = Decimal(usual)
    elif abs(exact.adjusted()) < 5000:  # JSON-LD's exponent would be ill-typed in these.
        if whole_number and datatype in _UNBOUNDED_INTEGERS:
            return f'"{exact.to_integral_value():f}"{datatype}'
        if datatype == DECIMAL:
            return f'"{exact:f}"{datatype}'
    return _double(f"{exact:E}", datatype or DOUBLE)


def _usual_digits(number: float) -> str:
    """Sixteen digits, as every JSON-LD processor writes, or "" if they give another double."""
    digits = f"{number:.15E}" if abs(number) < 1e308 else ""
    return digits if digits and float(digits) == number else ""


def _double(scientific: str, datatype: str) -> str:
    mantissa, _, exponent = scientific.partition("E")
    whole, _, fraction = mantissa.partition(".")
    power = int(exponent) if whole[-1] != "0" else 0
    return f'"{whole}.{fraction.rstrip("0") or 0}E{power}"{datatype}'


def check_literals(quads: list[Quad], problems: Problems) -> None:
    """Report ill-typed literals. They are still RDF, so lenient publishing keeps them."""
    for subject, predicate, value, _ in quads:
        if value[0] == '"' and value[-1] == ">":
            text, suffix = literal_parts(value)
            name, fits = CHECKS.get(suffix, ("", None))
            if fits and not fits(text):
                written = excerpt(value.removesuffix(suffix))
                problems.add(f"{written} is not an {name}, in {predicate} of {subject}", text)
