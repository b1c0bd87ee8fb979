"""Expressions as SQL.

Each one is a callback to the evaluator, behind a shortcut in SQL. A shortcut gives either the
evaluator's own result or NULL, which means "ask the evaluator" and never an error.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from factmesh.assertion.quads import XSD
from factmesh.sparql import algebra as a
from factmesh.sparql import values as v
from factmesh.sparql.expressions import SOLUTION, Expressions, Scope, Solve
from factmesh.sparql.graph import Graph
from factmesh.sparql.operators import is_true
from factmesh.sparql.sql import typed_values as typed
from factmesh.sparql.sql.statement import NULL, SqlStatement, Term, Terms, packed
from factmesh.sparql.sql.typed_values import DOUBLE, INSTANT, INTEGER

_LONGEST_SHORTCUT = 4000  # A shortcut repeats its arguments, so nesting would blow it up.
_COMPARISONS = ("=", "!=", "<", ">", "<=", ">=")
_SEARCHES = {"CONTAINS": "contains", "STRSTARTS": "prefix", "STRENDS": "suffix"}
_STARTS = {"ISIRI": "<", "ISURI": "<", "ISBLANK": "_", "ISLITERAL": '"'}
_TIME_FIELDS = {"YEAR": "2:5", "MONTH": "7:8", "DAY": "10:11", "HOURS": "13:14", "MINUTES": "16:17"}
# What means the same in XPath and in RE2, which takes linear time: few escapes, and simple classes.
_PORTABLE_REGEX = re.compile(
    r"""(?:(?:[\w .,:;/@#%&'"=<>!~-]|\\[.?*+(){}\[\]|^$\\-]|\[\^?(?:\w-\w|[\w .,:;/@])+\]|\))
    (?:[?*+]|(?<!\))\{\d(?:,\d?)?\})?|[|^$]|\((?!\?))*+""",
    re.ASCII | re.VERBOSE,
)


class _Shortcut(NamedTuple):
    """What SQL alone can tell of an expression's value."""

    text: str = NULL
    kind: str = NULL
    number: str = NULL
    string: str = NULL
    """The content of a simple literal that needs no escapes."""
    truth: str = NULL


def is_volatile(node: object) -> bool:
    return any(isinstance(n, a.FunctionCall) and n.name in a.NONDETERMINISTIC for n in a.walk(node))


def integer_term(count: str) -> Term:
    """The term for an SQL integer of at most 15 digits."""
    text = f"""('"' || ({count})::BIGINT || '"^^<{XSD}integer>')"""
    return Term(text, str(INTEGER), f"({count})::DOUBLE")


def returned_term(returned: str, kind: str = NULL, number: str = NULL) -> Term:
    """The term for an SQL expression whose value has the format of a callback's result."""
    parts = f"string_split({returned}, chr(10))"
    return Term(f"{parts}[1]", kind, number, f"{parts}[2]")


class ExpressionTranslator:
    """Turns the expressions of one query into SQL. `exists` does so for a pattern in EXISTS."""

    def __init__(
        self, statement: SqlStatement, base: str | None, exists: Callable[[a.Pattern, Terms], str]
    ) -> None:
        self._statement = statement
        self._exists = exists
        self._scope = Scope(Graph(), now=statement.began)
        self._compile = Expressions(_no_patterns, {}, base).compile

    def term(self, node: a.Expression, terms: Terms) -> Term:
        if isinstance(node, str):
            return terms.get(node, Term()) if node[0] == "?" else self.constant(node)
        shortcut, called = self._shortcut(node, terms), self.returned(node, terms)
        if shortcut.text != NULL:
            called = f"coalesce({shortcut.text}, {called})"
        return returned_term(called, shortcut.kind, shortcut.number)

    def returned(self, node: a.Expression, terms: Terms) -> str:
        """SQL that gives the value as a callback does, with no shortcut."""
        return self._called(node, terms, None)

    def constant(self, term: str) -> Term:
        parameter = self._statement.parameter
        kind, number = typed.constant(term) or (NULL, None)
        return Term(
            parameter(term), str(kind), NULL if number is None else parameter(number), certain=True
        )

    def test(self, node: a.Expression, terms: Terms) -> str:
        """The effective boolean value. NULL is an error, where SQL's logic agrees with SPARQL's."""
        match node:
            case a.Exists(pattern):
                return self._exists(pattern, terms)
            case a.FunctionCall("!", (operand,)):
                return f"(NOT {self.test(operand, terms)})"
            case a.FunctionCall("&&" | "||" as name, operands):
                word = " AND " if name == "&&" else " OR "
                return f"({word.join(self.test(operand, terms) for operand in operands)})"
            case a.FunctionCall("BOUND", (name,)):
                return f"({self.term(name, terms).text} IS NOT NULL)"
            case a.FunctionCall("=", (str(left), str(right))) if "<" in (left[0], right[0]):
                return f"({self.term(left, terms).text} = {self.term(right, terms).text})"
        called = self._called(node, terms, lambda term: str(is_true(term)))
        return f"coalesce({self._shortcut(node, terms).truth}, {called} = 'True')"

    def _called(self, node: a.Expression, terms: Terms, finish: Callable[[str], str] | None) -> str:
        """SQL that has the evaluator work out the expression."""
        arguments: dict[str, str] = {}

        def without_patterns(part: a.Expression) -> a.Expression:
            if isinstance(part, a.FunctionCall):
                return a.FunctionCall(part.name, tuple(map(without_patterns, part.arguments)))
            if isinstance(part, a.Exists):
                found = self._exists(part.pattern, terms)
                arguments[part := self._statement.name("?.exists")] = (
                    f"if({found}, '{v.TRUE}', '{v.FALSE}')"
                )
            elif part in terms:
                arguments[part] = terms[part].argument
            return part

        evaluate = self._compile(without_patterns(node))
        if volatile := is_volatile(node):
            without_patterns(SOLUTION)

        def function(values: list[str]) -> str:
            row = {name: term for name, term in zip(arguments, values, strict=False) if term}
            term = evaluate(self._scope, row)
            return finish(term) if finish else term

        return self._statement.callback(function, packed(arguments.values()), pure=not volatile)

    def _shortcut(self, node: a.Expression, terms: Terms) -> _Shortcut:
        if isinstance(node, a.Exists):
            return _Shortcut()
        if isinstance(node, str):
            text, kind, number, *_ = self.term(node, terms)
            simple = f"suffix({text}, '\"') AND NOT contains({text}, '\\')"
            return _Shortcut(text, kind, number, f"if({simple}, {typed.lexical(text)}, NULL)")
        if node.name == "IN":
            return _Shortcut(truth=self._member(node, terms))
        found = self._of_call(node, [self._shortcut(part, terms) for part in node.arguments])
        return _Shortcut(*(part if len(part) < _LONGEST_SHORTCUT else NULL for part in found))

    def _of_call(self, call: a.FunctionCall, parts: list[_Shortcut]) -> _Shortcut:
        name = call.name
        match parts:
            case [left, right] if name in _COMPARISONS:
                return _Shortcut(truth=_compared(name, left, right))
            case [left, right] if name in "+-*/" and NULL not in (left.number, right.number):
                return _calculated(name, left, right)
            case [left, right] if name in _SEARCHES and NULL not in (left.string, right.string):
                return _Shortcut(truth=f"{_SEARCHES[name]}({left.string}, {right.string})")
            case [subject, *_] if name == "REGEX" and subject.string != NULL:
                return _Shortcut(truth=self._matched(subject.string, *call.arguments[1:]))
            case [only] if name in ("LCASE", "UCASE") and only.string != NULL:
                function = "lower" if name == "LCASE" else "upper"
                return _of_string(_if_ascii(only.string, f"{function}({only.string})"))
            case [only] if only.text != NULL:
                return _of_term(name, only)
        return _Shortcut()

    def _member(self, call: a.FunctionCall, terms: Terms) -> str:
        """IN, with a list of constants."""
        listed = [term for term in call.arguments[1:] if isinstance(term, str) and term[0] != "?"]
        if len(listed) < len(call.arguments) - 1:
            return NULL
        subject, parameter = self._shortcut(call.arguments[0], terms), self._statement.parameter
        numbers = [n for kind, n in filter(None, map(typed.constant, listed)) if kind <= DOUBLE]
        if len(numbers) == len(listed) and subject.number != NULL:
            found = f"list_contains({parameter(numbers)}::DOUBLE[], {subject.number})"
            return f"if({subject.kind} <= {DOUBLE}, {found}, NULL)"
        equal_only_to_itself = f"prefix({subject.text}, '<')"
        if all(term[0] == "<" or term[-1] == '"' for term in listed):
            equal_only_to_itself += f" OR suffix({subject.text}, '\"')"
        found = f"list_contains({parameter(listed)}::VARCHAR[], {subject.text})"
        return f"if({equal_only_to_itself}, {found}, NULL)" if subject.text != NULL else NULL

    def _matched(self, string: str, pattern: a.Expression, *flags: a.Expression) -> str:
        is_simple = isinstance(pattern, str) and pattern[0] == pattern[-1] == '"'
        if not is_simple or not _PORTABLE_REGEX.fullmatch(text := v.value(str(pattern))[1]):
            return NULL
        arguments = f"{string}, {self._statement.parameter(text)}"
        if flags == ('"i"',):
            return _if_ascii(string, f"regexp_matches({arguments}, 'i')")
        return NULL if flags else f"regexp_matches({arguments})"


def _no_patterns(_: a.Pattern) -> Solve:
    raise AssertionError("SQL evaluates the patterns of EXISTS")


def _of_string(string: str) -> _Shortcut:
    return _Shortcut(f"('\"' || {string} || '\"')", string=string)


def _of_integer(number: str) -> _Shortcut:
    return _Shortcut(*integer_term(number)[:3])


def _if_ascii(string: str, result: str) -> str:
    return f"if(strlen({string}) = length({string}), {result}, NULL)"


def _of_term(name: str, term: _Shortcut) -> _Shortcut:
    """Plain SQL, with no callback, for a SPARQL function of one argument."""
    text = term.text
    if name in _STARTS:
        return _Shortcut(truth=f"prefix({text}, '{_STARTS[name]}')")
    if name == "STR":
        return _of_string(
            f"""CASE WHEN contains({text}, '\\') THEN NULL
            WHEN prefix({text}, '<') THEN {text}[2:-2]
            WHEN prefix({text}, '"') THEN {typed.lexical(text)} END"""
        )
    if name == "STRLEN" and term.string != NULL:
        return _of_integer(f"length({term.string})")
    if name in _TIME_FIELDS and term.number != NULL:
        field = f"TRY_CAST({text}[{_TIME_FIELDS[name]}] AS INTEGER)"
        kinds = f"{term.kind} IN ({INSTANT}, {typed.LOCAL_TIME}) AND {term.number} IS NOT NULL"
        return _of_integer(f"if({kinds}, {field}, NULL)")
    return _Shortcut()


def _compared(operator: str, left: _Shortcut, right: _Shortcut) -> str:
    ways = [NULL]
    if NULL not in (left.number, right.number):
        alike = f"{left.kind} = {right.kind} OR greatest({left.kind}, {right.kind}) <= {DOUBLE}"
        ways.append(f"if({alike}, {left.number} {operator} {right.number}, NULL)")
    if NULL not in (left.string, right.string):
        ways.append(f"{left.string} {operator} {right.string}")
    if operator in ("=", "!=") and NULL not in (left.text, right.text):
        either_iri = f"prefix({left.text}, '<') OR prefix({right.text}, '<')"
        ways.append(f"if({either_iri}, {left.text} {operator} {right.text}, NULL)")
    return f"coalesce({', '.join(ways[1:] or ways)})"


def _calculated(sign: str, left: _Shortcut, right: _Shortcut) -> _Shortcut:
    """Plain SQL for arithmetic on doubles and small integers. Decimals need the evaluator."""
    kind, result = f"greatest({left.kind}, {right.kind})", f"({left.number} {sign} {right.number})"
    whole = f"WHEN {kind} = {INTEGER} AND abs({result}) < {typed.LARGEST_INTEGER} THEN {result} + 0"
    number = f"""CASE WHEN {kind} = {DOUBLE} AND isfinite({result}) THEN {result}
        {whole if sign != "/" else ""} END"""
    return _Shortcut(kind=kind, number=number)
