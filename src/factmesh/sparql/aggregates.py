"""The aggregates, each a function of the terms of one group."""

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from factmesh.assertion.quads import literal
from factmesh.sparql import values as v
from factmesh.sparql.functions import numeric, text_of
from factmesh.sparql.operators import sort_key

_MOST_DENOMINATORS = 64


def _total(terms: list[str], divisor: int | None = None) -> str:
    return total(list(map(numeric, terms)), divisor, rounded=v.Rounded in map(type, terms))


def total(numbers: list[v.Value], divisor: int | None, *, rounded: bool) -> str:
    """The term for a sum or mean. Doubles are added exactly, so their order does not matter."""
    kinds = {v.DECIMAL if divisor else v.INTEGER, *(kind for kind, _ in numbers)}
    kind = max(kinds, key=v.NUMBERS.__getitem__)
    if endless := [n for _, n in numbers if isinstance(n, float) and not math.isfinite(n)]:
        return v.number(kind, sum(endless))
    sums: dict[int, int] = {}  # By denominator, as adding fractions one by one is slow.
    for _, addend in numbers:
        above, below = addend.as_integer_ratio()
        sums[below] = sums.get(below, 0) + above
    fractions = [Fraction(above, below * (divisor or 1)) for below, above in sums.items()]
    if len(fractions) > _MOST_DENOMINATORS and rounded:
        return v.number(kind, _approximate_sum(fractions))
    return v.number(kind, int(sum(fractions)) if kind == v.INTEGER else sum(fractions))


def _approximate_sum(fractions: list[Fraction]) -> Fraction:
    """A sum to 40 digits or more. An exact one is quadratic, as the denominators multiply."""
    largest = max(map(abs, fractions))
    scale = 10 ** (Decimal(int(1 / largest)).adjusted() + 1) if largest else 1
    total = Fraction(sum(round(part * scale * 10**100) for part in fractions), 10**100)
    return total.limit_denominator(10**40) / scale


def _chosen(choose: Callable[[list[str]], str]) -> Callable[[list[str]], str]:
    def aggregate(terms: list[str]) -> str:
        if not terms:
            raise v.NoValue
        return choose(terms)

    return aggregate


def concatenation(separator: str, terms: list[str]) -> str:
    return literal(separator.join(map(text_of, terms)))


AGGREGATES: dict[str, Callable[[list[str]], str]] = {
    "COUNT": lambda terms: v.number(v.INTEGER, len(terms)),
    "SUM": _total,
    "AVG": lambda terms: _total(terms, len(terms)),
    "MIN": _chosen(lambda terms: min(terms, key=sort_key)),
    "MAX": _chosen(lambda terms: max(terms, key=sort_key)),
    "SAMPLE": _chosen(lambda terms: terms[0]),
}
