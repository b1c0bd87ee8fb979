"""An SQL statement under construction: its parameters, callbacks and relations."""

import itertools
import re
import time
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from factmesh.errors import BadRequest
from factmesh.sparql.values import NoValue, Rounded

NULL = "NULL"
_MEMO_ENTRIES = 1 << 15
_MEMO_CHARACTERS = 500
# Nested paths and EXISTS multiply the SQL at each level, and other queries wait while it is made.
_MOST_NAMES = 30_000
_LONGEST_SQL = 8 << 20
_TOO_COMPLEX = "The query is too complex. Nest it less deeply, or split it."


class Term(NamedTuple):
    """The SQL expressions that stand for one variable or expression."""

    text: str = "(NULL::VARCHAR)"
    kind: str = NULL
    """The kind of `number`. It means nothing in a row where that is NULL."""
    number: str = NULL
    """The term's value as `typed_values` defines it, or NULL where only Python can tell."""
    exact: str = NULL
    """The fraction that a rounded decimal stands for."""
    certain: bool = False
    """Whether it is bound in every row."""

    @property
    def argument(self) -> str:
        """The SQL that passes this term to a callback. It is NULL where the term is unbound."""
        if self.exact == NULL:
            return self.text
        return f"({self.text} || coalesce(chr(10) || {self.exact}, ''))"


Terms = dict[str, Term]


class Relation(NamedTuple):
    """A table of solutions: what follows FROM, and the term of each variable in it."""

    source: str
    terms: Terms


def either(first: Term, second: Term) -> Term:
    """Merge a variable's terms from two compatible solutions, taking whichever is bound."""
    if first.certain or second.certain:
        return max(first, second, key=lambda term: (term.certain, term.number != NULL))
    parts = zip(first[:4], second[:4], strict=True)
    text, _, number, exact = (NULL if a == b == NULL else f"coalesce({a}, {b})" for a, b in parts)
    kind = f"if({first.number} IS NULL, {second.kind}, {first.kind})"
    return Term(text, NULL if number == NULL else kind, number, exact)


def compatible(first: Term, second: Term) -> str:
    """The condition on which two solutions agree about a variable."""
    unbound = [f"{term.text} IS NULL" for term in (first, second) if not term.certain]
    return f"({' OR '.join([f'{first.text} = {second.text}', *unbound])})"


def all_of(conditions: Iterable[str]) -> str:
    return " AND ".join(conditions) or "true"


class SqlStatement:
    """The parameters and callbacks of one SQL statement.

    Whoever runs it must provide `call_back` as the SQL functions `call_back` and, marked as having
    side effects, `call_back_each`.
    """

    def __init__(self) -> None:
        self.began = time.time_ns()
        self._values: dict[str, object] = {}
        self._callbacks: list[Callable[[str], str | None]] = []
        self._numbers = itertools.count()

    def parameter(self, value: object) -> str:
        self._values[name := self.name("p")] = value
        return f"${name}"

    def parameters(self, sql: str) -> dict[str, object]:
        return {name: self._values[name] for name in re.findall(r"\$(p\d+)", sql)}

    def name(self, prefix: str) -> str:
        if (number := next(self._numbers)) > _MOST_NAMES:
            raise BadRequest(_TOO_COMPLEX)
        return f"{prefix}{number}"

    def callback(
        self, function: Callable[[list[str]], str], text: str, *, pure: bool = True
    ) -> str:
        """SQL that calls `function` with the tab-separated terms in `text`. "" is unbound."""

        def call(packed: str) -> str | None:
            try:
                term = function([unpack(term) for term in packed.split("\t")])
            except NoValue:
                return None
            if type(term) is Rounded:
                return f"{term}\n{term.exact.numerator:x}/{term.exact.denominator:x}"
            return term

        memo = lru_cache(_MEMO_ENTRIES)(call) if pure else call
        self._callbacks.append(
            lambda packed: (memo if len(packed) < _MEMO_CHARACTERS else call)(packed)
        )
        return f"call_back{'' if pure else '_each'}({len(self._callbacks) - 1}, {text})"

    def call_back(self, number: int, packed: str) -> str | None:
        return self._callbacks[number](packed)

    def select(self, terms: Terms, *branches: tuple[Terms, str]) -> Relation:
        """A subquery with a column for each part of `terms` that is not NULL.

        Each branch is the terms of one SELECT and its text from FROM on. Several make a UNION ALL.
        """
        alias = self.name("r")
        columns = [
            (n, part) for n, term in terms.items() for part in range(4) if term[part] != NULL
        ]
        selects = []
        for own, rest in branches:
            listed = (
                f"{own.get(n, Term())[part]} AS c{at}" for at, (n, part) in enumerate(columns)
            )
            selects.append(f"(SELECT {', '.join(listed) or 1} {rest})")
        if sum(map(len, selects)) > _LONGEST_SQL:
            raise BadRequest(_TOO_COMPLEX)
        place = {column: f"{alias}.c{at}" for at, column in enumerate(columns)}
        outer = {
            name: Term(*(place.get((name, part), NULL) for part in range(4)), term.certain)  # type: ignore[arg-type,call-arg]
            for name, term in terms.items()
        }
        return Relation(f"({' UNION ALL '.join(selects)}) {alias}", outer)

    def wrap(self, relation: Relation, rest: str = "") -> Relation:
        """The relation as a subquery, with `rest` after its FROM."""
        return self.select(relation.terms, (relation.terms, f"FROM {relation.source} {rest}"))


def unpack(argument: str) -> str:
    """Decode a callback's argument, as `Term.argument` wrote it, into an RDF term."""
    if "\n" not in argument:
        return argument
    text, _, fraction = argument.partition("\n")
    term = Rounded(text)
    term.exact = Fraction(*(int(part, 16) for part in fraction.split("/")))
    return term


def packed(arguments: Iterable[str]) -> str:
    """SQL that joins arguments for a callback."""
    return f"concat({', chr(9), '.join(arguments) or NULL})"
