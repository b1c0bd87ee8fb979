"""Aggregates as SQL."""

from fractions import Fraction
from functools import partial

from factmesh.sparql import algebra as a
from factmesh.sparql import values as v
from factmesh.sparql.aggregates import AGGREGATES, concatenation, total
from factmesh.sparql.functions import numeric
from factmesh.sparql.sql import typed_values as typed
from factmesh.sparql.sql.expressions import integer_term
from factmesh.sparql.sql.statement import NULL, SqlStatement, Term, packed

_LIMB_BITS = 62


def count(argument: str, *, distinct: bool) -> Term:
    return integer_term(f"count({'DISTINCT ' * distinct}{argument})")._replace(certain=True)


def aggregate(statement: SqlStatement, node: a.Aggregate, term: Term, rank: str | None) -> str:
    """SQL that gives the result as a callback would. COUNT needs no callback, and is not here.

    `rank` is the order of the rows, if they have one.
    """
    if node.name == "SAMPLE":
        return f"any_value({term.argument})"
    if node.name in ("MIN", "MAX"):
        chosen = f"arg_{node.name.lower()}({term.argument}, {typed.order_of(term)})"
        return chosen if term.certain else f"if(count({term.text}) = count(*), {chosen}, NULL)"
    if node.name in ("SUM", "AVG") and not node.distinct and term.number != NULL:
        return _sum(statement, term, mean=node.name == "AVG")
    function = AGGREGATES.get(node.name) or partial(concatenation, node.separator)
    listed = _listed(term, "true", rank, distinct=node.distinct and not rank)

    def finish(terms: list[str]) -> str:
        return function(_bound(list(dict.fromkeys(terms[1:])) if node.distinct else terms[1:]))

    return statement.callback(finish, f"concat({listed})")


def _listed(term: Term, condition: str, rank: str | None = None, *, distinct: bool = False) -> str:
    """The terms of the rows that meet the condition, each after a tab."""
    each = f"if({condition}, concat(chr(9), {term.argument}), NULL)"
    return f"string_agg({'DISTINCT ' * distinct}{each}, ''{f' ORDER BY {rank}' if rank else ''})"


def _bound(terms: list[str]) -> list[str]:
    if not all(terms):
        raise v.NoValue
    return terms


def _sum(statement: SqlStatement, term: Term, *, mean: bool) -> str:
    """SQL adds what it can add exactly, and the evaluator adds the rest to those sums.

    A double of ordinary size is exactly three integers: its whole part, and two for its fraction.
    """
    kind, number = term.kind, term.number
    ordinary = f"abs({number}) < {2.0**_LIMB_BITS} AND (abs({number}) > 1e-20 OR {number} = 0)"
    is_added = f"coalesce({kind} <= {typed.DOUBLE} AND {ordinary}, false)"

    def sum_of(wanted: int, value: str) -> str:
        return f"sum(if({kind} = {wanted} AND {ordinary}, {value}, NULL))"

    sums = [
        integers := sum_of(typed.INTEGER, f"({number})::BIGINT"),
        sum_of(typed.DECIMAL, f"{typed.lexical(term.text)}::DECIMAL(24, 9)"),
    ]
    for _ in range(3):
        sums.append(sum_of(typed.DOUBLE, f"trunc({number})::BIGINT"))
        number = f"(({number} - trunc({number})) * {2.0**_LIMB_BITS})"

    def finish(parts: list[str]) -> str:
        size, whole, decimal, *limbs = parts[:6]
        numbers = [numeric(term) for term in _bound(parts[6:])]
        numbers += [(v.INTEGER, int(whole or 0))]
        numbers += [(v.DECIMAL, Fraction(decimal))] if decimal else []
        scales = (1 << _LIMB_BITS * at for at in range(3))
        numbers += [
            (v.DOUBLE, Fraction(int(n), by)) for n, by in zip(limbs, scales, strict=True) if n
        ]
        return total(numbers, int(size) if mean else None, rounded=v.Rounded in map(type, parts))

    rest = _listed(term, f"NOT {is_added}")
    called = statement.callback(finish, f"concat({packed(['count(*)', *sums])}, {rest})")
    if mean:
        return called
    only_integers = f"bool_and({is_added} AND {kind} = {typed.INTEGER})"
    return f"""if({only_integers}, '"' || {integers} || '"{v.suffix_of(v.INTEGER)}', {called})"""
