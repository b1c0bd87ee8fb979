"""SPARQL results as Python values."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

Value = str | int | float | Decimal | bool
Row = dict[str, Value]

_XSD = "http://www.w3.org/2001/XMLSchema#"
_NATIVE: dict[str, Callable[[str], Value]] = {
    f"{_XSD}integer": int,
    f"{_XSD}decimal": Decimal,
    f"{_XSD}double": float,
    f"{_XSD}float": float,
    f"{_XSD}boolean": {"true": True, "false": False}.__getitem__,
}


def value_of(term: dict[str, Any]) -> Value:
    """A number or a boolean as itself, and an IRI or any other literal as its text."""
    try:
        return _NATIVE[term["datatype"]](term["value"])
    except (KeyError, ValueError, ArithmeticError):
        return str(term["value"])


def rows_of(results: dict[str, Any]) -> list[Row]:
    bindings = results["results"]["bindings"]
    return [{name: value_of(term) for name, term in binding.items()} for binding in bindings]
